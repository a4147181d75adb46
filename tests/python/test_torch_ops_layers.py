"""Normalization, products, attention and recurrent layers, against PyTorch."""

import torch
import torch.nn.functional as F
from torch import nn

from torch_cases import cases, check, for_each, layer, rules_used_by, unused_rules

attend = F.scaled_dot_product_attention


def encoder(**options):
    return nn.TransformerEncoderLayer(8, 2, 12, dropout=0.0, batch_first=True, **options)


def tokens(s):
    return s[..., :8]


def causal(length):
    return nn.Transformer.generate_square_subsequent_mask(length)


def padded(mask):
    """Which tokens to ignore: never the first."""
    return mask[..., 0] & (torch.arange(mask.shape[1]) > 0)


# fmt: off
TABLES = {
    "normalization": cases(
        layer(lambda c: nn.BatchNorm1d(c), "s"),
        layer(lambda c: nn.BatchNorm2d(c, 1e-3, 0.3), "x"),
        layer(lambda c: nn.BatchNorm2d(c).eval(), "x"),
        layer(lambda c: nn.BatchNorm2d(c, affine=False, track_running_stats=False), "x"),
        layer(lambda c: nn.BatchNorm2d(c), lambda m, x, y: m(x) + m(y)),
        layer(lambda c: nn.BatchNorm2d(c, momentum=None), "x"),
        layer(lambda c: nn.BatchNorm3d(c), "volume"),
        layer(lambda c: nn.InstanceNorm1d(c), "s"),
        layer(lambda c: nn.InstanceNorm2d(c, affine=True, track_running_stats=True), "x"),
        layer(lambda c: nn.InstanceNorm3d(c, track_running_stats=True).eval(), "volume"),
        layer(lambda w: nn.LayerNorm(w), "s"),
        layer(lambda h, w: nn.LayerNorm((h, w), 0.1, bias=False), "x"),
        layer(lambda c: nn.GroupNorm(2, 2 * c), lambda m, x, y: m(torch.cat([x, y], 1))),
        layer(lambda w: nn.GroupNorm(1, w, affine=False), "u"),
        layer(lambda w: nn.RMSNorm(w), "s"),
        lambda x: F.rms_norm(x, x.shape[2:], eps=0.5),
        lambda s, x: (nn.LocalResponseNorm(2, 0.5)(s), nn.LocalResponseNorm(3, 0.1, 0.5, 2)(x)),
        layer(lambda w: nn.utils.parametrizations.weight_norm(nn.Linear(w, 3), dim=1), "u"),
        layer(lambda w: nn.utils.parametrizations.spectral_norm(nn.Linear(w, 3)), "u"),
    ),
    "batch norm over features": cases(layer(lambda w: nn.BatchNorm1d(w), "u"), batches=(3, 6)),
    "products": cases(
        lambda s, t, matrix, vector: (s @ matrix.T, s @ t.mT, s @ vector, vector @ s.mT),
        lambda u, v, vector: (u.mm(v.T), u.T @ v, u.mv(vector)),
        lambda u, vector: (vector.dot(vector), u[:, 0].outer(vector)),
        lambda x, s: x @ s[..., None],
        lambda s, t: (s.bmm(t.mT), s[..., :1].baddbmm(s, t.mT, beta=0.5, alpha=2)),
        lambda u, matrix: matrix[:, 0].addmm(u, matrix.T),
        lambda u, vector: u[:, 0].addmv(u, vector, beta=0),
        layer(lambda w: nn.Linear(w, 5), "x"),
        layer(lambda w: nn.Bilinear(w, w, 3), "u v"),
        lambda s, t: (torch.einsum("bcw,bdw->bdc", s, t), torch.einsum("acw,bcw", s, t)),
        lambda x, s, matrix: torch.einsum("bchw,bcv,hv->wb", x, s, matrix),
        lambda x, y: (torch.einsum("...i,...i->...", x, y), torch.einsum("b...w->w...", x)),
        lambda s, c: torch.einsum("bii->bi", s[..., :c]),
        lambda s, u: torch.einsum("bcw,bcw->b", s, u[:, None]),
        lambda x, matrix: torch.tensordot(x, matrix),
    ),
    "attention": cases(
        lambda x, y, z: attend(x, y[:, :, :5], z[:, :, :5, :4]),
        lambda x, y, z: attend(x[:, :, :4], y, z, is_causal=True, scale=0.1),
        lambda x, y, z, h: attend(x, y, z, y[:, :1, :, :1].detach().mT > 1),
        lambda s, t, c: attend(s, t, t, torch.ones(c, c, dtype=torch.bool).tril(-1)),
        lambda s, t, matrix, c: attend(s, t, t, matrix[:c, :c] + causal(c)),
        lambda x, y, z: attend(torch.cat([x, x * 0.5], 1), y, z, enable_gqa=True),
        layer(
            lambda: nn.MultiheadAttention(8, 2), lambda m, s: m(*[tokens(s).transpose(0, 1)] * 3)
        ),
        layer(
            lambda w: nn.MultiheadAttention(8, 4, 0, True, True, True, w, w, batch_first=True),
            lambda m, s, t, mask: m(tokens(s), t, t, padded(mask), need_weights=False),
        ),
    ),
    "transformers": cases(
        layer(lambda: encoder(), lambda m, s, c: m(tokens(s), causal(c), is_causal=True)),
        layer(
            lambda: encoder(activation="gelu", norm_first=True).eval(),
            lambda m, s, mask: m(tokens(s), src_key_padding_mask=padded(mask)),
        ),
    ),
    "recurrent": cases(
        layer(
            lambda w: nn.LSTM(w, 4, batch_first=True, bidirectional=True), lambda m, s: m(s[:, :2])
        ),
        layer(lambda w: nn.GRU(w, 4, 2), lambda m, s: m(s[:, :2].transpose(0, 1))),
        layer(lambda w: nn.RNN(w, 4, batch_first=True), lambda m, s: m(s[:, :2])),
        layer(lambda w: nn.LSTMCell(w, 4), lambda m, u, v: m(u, (v[:, :4], v[:, 4:8]))),
        layer(lambda w: nn.GRUCell(w, 4), "u"),
    ),
}
# fmt: on


@for_each(TABLES)
def test_matches_pytorch(table, seed):
    check(table, seed)


def test_every_rule_is_used():
    assert unused_rules("layers", rules_used_by(TABLES)) == []
