"""Convolution, pooling, padding and interpolation, against PyTorch."""

import torch
import torch.nn.functional as F
from torch import nn

from torch_cases import cases, check, for_each, layer, rules_used_by, unused_rules


def unpooled(unpool, pool, x, *settings):
    return unpool(*pool(x, *settings, return_indices=True), *settings, output_size=x.shape)


def shifts(x, count):
    """What fractional pooling would draw."""
    return (x.detach().flatten(2)[..., :count] * 7).frac().abs()


# fmt: off
TABLES = {
    "convolution": cases(
        layer(lambda c: nn.Conv1d(c, 4, 3, stride=2, padding=2, dilation=2), "s"),
        layer(lambda c: nn.Conv1d(c, 2 * c, 4, padding="same", groups=c), "s"),
        layer(lambda c: nn.Conv1d(c, 2, 3, padding=2, padding_mode="circular"), "s"),
        layer(lambda h: nn.Conv1d(h, 2, 3, padding="valid"), "matrix"),
        layer(lambda c: nn.Conv2d(c, 7, (3, 2), (2, 1), (1, 2), (1, 2)), "x"),
        layer(lambda c: nn.Conv2d(c, 4, (2, 3), padding="same", dilation=(3, 2), bias=False), "x"),
        layer(lambda c: nn.Conv2d(c, c, 3, padding=1, groups=c, padding_mode="reflect"), "x"),
        layer(lambda c: nn.Conv2d(c, 2, 2, padding="same", padding_mode="replicate"), "x"),
        layer(lambda c: nn.Conv2d(c, 4, 1), lambda m, s: m(s[:, :, None].expand(-1, -1, 3, -1))),
        layer(lambda c: nn.ConvTranspose1d(c, 2, 3, 2, 1, 1, dilation=2), "s"),
        layer(lambda c: nn.ConvTranspose2d(c, 2 * c, (2, 3), (2, 3), (0, 1), (1, 2), c), "x"),
        layer(lambda c: nn.utils.parametrizations.weight_norm(nn.Conv2d(c, 4, 3)), "x"),
        lambda x, y: torch.convolution(x, y[:1, :, :2, :2], None, [1], [0], [1], False, [0], 1),
        lambda x: nn.Unfold((2, 3), dilation=(2, 1), padding=1, stride=2)(x),
        lambda x, h, w: nn.Fold((h, w), 3, padding=1, stride=2)(F.unfold(x, 3, 1, 1, 2) * 2),
    ),
    "max pooling": cases(
        lambda kinks: nn.MaxPool1d(3, 2, 1)(kinks),
        lambda kinks: F.max_pool1d(kinks, 2, None, 1, 2, True, True),
        lambda ties: nn.MaxPool2d(2, ceil_mode=True)(ties),
        lambda ties: F.max_pool2d(ties, (3, 2), 1, 1, (1, 2)),
        lambda ties: nn.MaxPool2d(3, 2, 1, 2, return_indices=True, ceil_mode=True)(ties),
        lambda tied_volume: nn.MaxPool3d((2, 3, 2), (1, 2, 3), (1, 0, 1))(tied_volume),
        lambda tied_volume: F.max_pool3d(tied_volume, 2, ceil_mode=True, return_indices=True),
        lambda s: F.max_pool2d(s, 2),
        lambda kinks: nn.AdaptiveMaxPool1d(4, return_indices=True)(kinks),
        lambda ties: (nn.AdaptiveMaxPool2d(1)(ties), F.adaptive_max_pool2d(ties, (3, 20), True)),
        lambda tied_volume: nn.AdaptiveMaxPool3d((2, None, 4), True)(tied_volume),
        lambda x, y: F.fractional_max_pool2d(x, (2, 3), (4, 5), None, True, shifts(y, 2)),
        lambda s: unpooled(F.max_unpool1d, F.max_pool1d, s, 2),
        lambda x: unpooled(F.max_unpool2d, F.max_pool2d, x, 3, 2, 1),
        lambda volume: unpooled(F.max_unpool3d, F.max_pool3d, volume, 2),
    ),
    "one batch size at a time": cases(
        lambda volume: F.fractional_max_pool3d(volume, 2, (2, 3, 4), None, True, shifts(volume, 3)),
        batches=(3, 6), compiles=2,
    ),
    "average pooling": cases(
        lambda s: (nn.AvgPool1d(4, 3, 1, True)(s), F.avg_pool1d(s, 3, 2, 1, False, False)),
        lambda x: (nn.AvgPool2d(2, ceil_mode=True)(x), F.avg_pool2d(x, (3, 4), 2, 1, True, False)),
        lambda x: nn.AvgPool2d(3, 2, 1, True, divisor_override=2)(x),
        lambda x: F.avg_pool2d(x, 5, divisor_override=1),
        lambda volume: nn.AvgPool3d((2, 3, 4), 2, 1, ceil_mode=True)(volume),
        lambda volume: F.avg_pool3d(volume, 3, 2, 1, False, False),
        lambda volume: F.avg_pool3d(volume, 2, divisor_override=3),
        lambda s: (nn.AdaptiveAvgPool1d(1)(s), F.adaptive_avg_pool1d(s, 2)),
        lambda s: F.adaptive_avg_pool1d(s, 20),
        lambda x: (nn.AdaptiveAvgPool2d(1)(x), nn.AdaptiveAvgPool2d((3, None))(x)),
        lambda x: F.adaptive_avg_pool2d(x[..., 1:, 1:], 2),
        lambda volume: nn.AdaptiveAvgPool3d((2, 1, 4))(volume),
        lambda s, x: (nn.LPPool1d(2, 3)(s), nn.LPPool2d(4, 2, 1)(x)),
        lambda volume: nn.LPPool3d(2, 2)(volume),
    ),
    "padding": cases(
        lambda x, ints: (nn.ZeroPad2d(1)(x), F.pad(ints, (1, 2), value=3)),
        lambda mask: F.pad(mask, (0, 1)),
        lambda x: (F.pad(x, (2, -1, -2, 3, 1, 0), value=-1.5), F.pad(x, (1, 0, 0, 0, 0, 0, 0, 0))),
        lambda s: (nn.ReflectionPad1d((3, 1))(s), nn.ReplicationPad1d((-1, 4))(s)),
        lambda s: nn.CircularPad1d(2)(s),
        lambda x: (nn.ReflectionPad2d((1, 2, 3, 0))(x), nn.ReplicationPad2d(2)(x)),
        lambda x: nn.CircularPad2d(1)(x),
        lambda volume: nn.ReflectionPad3d(1)(volume),
        lambda volume: nn.ReplicationPad3d((1, 0, 0, 2, 1, 1))(volume),
        lambda u: (F.pad(u, (2, 2), "reflect"), torch.constant_pad_nd(u, (1, 1), 2)),
        dtype=torch.float64,
    ),
    "interpolation": cases(
        lambda s: [
            F.interpolate(s, 23, mode=mode) for mode in ("nearest", "nearest-exact", "linear")
        ],
        lambda s: F.interpolate(s, None, 1.7, "linear"),
        lambda s: F.interpolate(s, 4, None, "linear", True),
        lambda x: (nn.Upsample(scale_factor=2)(x), F.interpolate(x, None, (1.6, 0.7))),
        lambda x: F.interpolate(x, (5, 20), mode="nearest-exact"),
        lambda x: F.interpolate(x, 4, mode="area"),
        lambda x: (nn.Upsample(None, 2, "bilinear")(x), nn.UpsamplingBilinear2d((1, 20))(x)),
        lambda x: [
            F.interpolate(x, None, (0.6, 1.3), "bilinear", False, again) for again in (False, True)
        ],
        lambda x: F.interpolate(x, None, 1.5, "bicubic"),
        lambda x: F.interpolate(x, (4, 20), None, "bicubic", True),
        lambda x: F.interpolate(x, (3, 20), mode="bilinear", antialias=True),
        lambda x: F.interpolate(x, scale_factor=(1.4, 0.3), mode="bicubic", antialias=True),
        lambda volume: [
            F.interpolate(volume, (3, 8, 4), mode=mode) for mode in ("nearest", "nearest-exact")
        ],
        lambda volume: F.interpolate(volume, scale_factor=(1.5, 0.5, 1), mode="trilinear"),
        lambda x, y: F.grid_sample(x, y[:, 0, :, :8].unflatten(2, (4, 2)) / 2),
        lambda x, y: (
            F.grid_sample(x, y[:, 0, :, :8].unflatten(2, (4, 2)), "bilinear", "reflection")
        ),
        lambda u: F.interpolate(u.repeat(1, 900)[:, None], None, 0.75, "linear"),
        dtype=torch.float64,
    ),
}
# fmt: on


@for_each(TABLES)
def test_matches_pytorch(table, seed):
    check(table, seed)


def test_every_rule_is_used():
    assert unused_rules("windows", rules_used_by(TABLES)) == []
