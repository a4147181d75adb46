"""Whole models through stepc.compile: three steps against eager PyTorch, with one compilation."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from timm.models.nfnet import NormFreeNet, model_cfgs
from torch import nn

import stepc
from parity import compare, wake_up
from peers import create_model
from step_support import check_update

CLASSES, SIZE = 10, 64
# One flipped ReLU moves a deep network's gradients by about 1e-2. Smooth networks have no excuse.
TIGHT, DEEP_RELU = 1e-4, 5e-2


def images(count):
    return torch.randn(count, 3, SIZE, SIZE)


def assert_matches(errors, tolerance):
    assert errors.compiles == 1
    assert errors.loss[0] <= TIGHT, errors
    assert errors.of_tensors[0] <= tolerance, errors
    assert errors.near_zero[0] <= DEEP_RELU, errors


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("resnet50", DEEP_RELU),
        ("convnext_tiny", TIGHT),
        ("nf_resnet50", DEEP_RELU),
        ("dm_nfnet_f0", TIGHT),
        ("tf_efficientnet_b0", TIGHT),
        ("mobilenetv3_small_100", DEEP_RELU),
        ("vit_tiny_patch16_224", TIGHT),
    ],
)
def test_timm_model(name, tolerance):
    options = {"img_size": SIZE} if name.startswith("vit") else {}
    model = wake_up(create_model(name, num_classes=CLASSES, **options))
    batches = [(images(count), torch.randint(CLASSES, (count,))) for count in (4, 3, 5)]
    assert_matches(compare(model, F.cross_entropy, batches), tolerance)


@pytest.mark.parametrize("name", ["nf_resnet50", "dm_nfnet_f0"])
def test_nfnet_blocks_with_adaptive_clipping_a_frozen_stem_and_in_evaluation(name):
    """timm standardises weights by batch_norm(training=True), whatever the mode."""
    torch.manual_seed(0)
    small = {"depths": (1, 2), "channels": (32, 64), "stem_chs": 16, "num_features": 32}
    config = replace(model_cfgs[name], **small, group_size=model_cfgs[name].group_size and 8)
    model = wake_up(NormFreeNet(config, num_classes=CLASSES))
    model.stem.requires_grad_(False).eval()
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    step = stepc.compile(model, F.cross_entropy, optimizer, clip_grad=0.01, clip_mode="agc")
    x, labels = torch.randn(3, 3, 18, 18), torch.arange(3)
    check_update(step, model, optimizer, [(x, labels)], clip=(0.01, "agc"), tolerance=TIGHT)
    torch.testing.assert_close(step.predict(x), model.eval()(x), rtol=TIGHT, atol=TIGHT)


def convolutions(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
        nn.Conv2d(outputs, outputs, 3, padding=1),
        nn.GroupNorm(2, outputs),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    """Goes up once by a transposed convolution and once by interpolation, over odd sizes."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(convolutions(*widths) for widths in ((3, 8), (8, 16), (16, 32)))
        self.transposed = nn.ConvTranspose2d(32, 16, 2, stride=2)
        self.up = nn.ModuleList([convolutions(32, 16), convolutions(24, 8)])
        self.head = nn.Conv2d(8, CLASSES, 1)

    def forward(self, x):
        top = self.down[0](x)
        middle = self.down[1](F.max_pool2d(top, 2))
        x = self.transposed(self.down[2](F.max_pool2d(middle, 2)))
        x = F.pad(x, [0, middle.shape[3] - x.shape[3], 0, middle.shape[2] - x.shape[2]])
        x = self.up[0](torch.cat([middle, x], dim=1))
        x = F.interpolate(x, size=top.shape[2:], mode="bilinear", align_corners=True)
        return self.head(self.up[1](torch.cat([top, x], dim=1)))


def test_u_net():
    torch.manual_seed(0)
    batches = [(torch.randn(n, 3, 30, 37), torch.randint(CLASSES, (n, 30, 37))) for n in (1, 5, 2)]
    loss = nn.CrossEntropyLoss(weight=torch.rand(CLASSES), ignore_index=0)
    assert_matches(compare(wake_up(UNet()), loss, batches), DEEP_RELU)


def test_drop_path_and_evaluation():
    model = create_model("convnext_atto", num_classes=CLASSES, drop_path_rate=0.5, drop_rate=0.2)
    for name, parameter in model.named_parameters():
        if name.endswith("gamma"):
            nn.init.constant_(parameter, 0.5)
    step = stepc.compile(model, F.cross_entropy, torch.optim.SGD(model.parameters(), lr=0))
    x, labels = images(3), torch.arange(3)
    assert len({step(x, labels).item() for _ in range(3)}) == 3
    assert step.verify(x, labels)
    torch.testing.assert_close(step.predict(x), model.eval()(x), rtol=TIGHT, atol=TIGHT)
