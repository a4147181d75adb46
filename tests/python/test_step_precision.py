"""Steps in 16 bits, and the loss scale of f16."""

import copy
import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from timm.models import ConvNeXt
from torch import nn
from torch.optim import SGD, AdamW
from torch.optim.lr_scheduler import CosineAnnealingLR, StepLR

import stepc
from parity import wake_up
from step_support import (
    adam,
    assert_near,
    assert_same_state,
    compiled,
    convnet,
    cross_entropy_of,
    eager_gradients,
    images,
    mlp,
    momentum_sgd,
    rows,
    state_of,
    unchanged,
)

FIRST_SCALE = 2**15


def set_loss_scale(step, scale):
    step.load_state_dict(step.state_dict() | {"loss_scale": scale})


def counts(step):
    return tuple(map(step.report().get, ("steps", "skipped_steps", "loss_scale")))


def magnified(model, x, labels, factor):
    return cross_entropy_of(model, x, labels) * factor


def test_clipping_sees_the_unscaled_gradient():
    model = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(model.weight)
    step = stepc.compile(
        model, lambda y, _: y.sum(), SGD(model.parameters(), lr=1), precision="f16", clip_grad=1
    )
    set_loss_scale(step, 1024)
    step(torch.tensor([[3.0, 4.0]]), None)
    assert_near(model.weight.detach(), torch.tensor([[-0.6, -0.8]]))
    assert (step.grad_norm, counts(step)) == (5, (1, 0, 1024))


@pytest.mark.parametrize("accumulate", [1, 2])
def test_two_overflows_halve_the_scale_twice_and_move_nothing_else(accumulate):
    model = convnet()
    optimizer = adam(model.parameters())
    scheduler = StepLR(optimizer, 1)
    options = {"forward": magnified, "precision": "f16", "accumulate": accumulate}
    step, batch = stepc.compile(model, None, optimizer, **options), images()

    def attempt(factor):
        for index in range(accumulate):
            step(*batch, factor if index == accumulate - 1 else 1.0)
            if step.updated:
                scheduler.step()

    with unchanged(model, optimizer, scheduler):
        attempt(1e8)
        attempt(1e8)
    assert not optimizer.state
    assert counts(step) == (0, 2, FIRST_SCALE / 4)
    attempt(1.0)
    assert optimizer.state[model.head.bias]["step"] == scheduler.last_epoch == 1
    with unchanged(model, optimizer, scheduler):
        attempt(1e8)
    assert counts(step) == (1, 3, FIRST_SCALE / 8)


def test_a_scheduler_does_not_warn_after_a_skip():
    model = mlp()
    optimizer = adam(model.parameters())
    scheduler = StepLR(optimizer, 1)
    step = stepc.compile(model, None, optimizer, forward=magnified, precision="f16")
    step(*rows(), math.inf)
    assert not step.updated
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        scheduler.step()


def test_both_optimizers_skip_when_one_sees_an_overflow():
    def forward(model, x, labels, offset):
        """The root's gradient at 0 is infinite, though the loss is not."""
        bias = model.head.bias
        return cross_entropy_of(model, x, labels) + (bias - bias.detach() + offset).sqrt().sum()

    model, batch = mlp(), rows()
    optimizers = [adam(model.body.parameters()), momentum_sgd(model.head.parameters())]
    step = stepc.compile(model, None, optimizers, forward=forward, precision="f16")
    step(*batch, 4.0)
    with unchanged(model, *optimizers):
        assert step(*batch, 0.0).isfinite()
    assert (step.updated, counts(step)) == (False, (1, 1, FIRST_SCALE / 2))


def test_a_softmax_masked_by_a_huge_number():
    def forward(model, x, mask):
        shares = (model(x) + mask * -1e10).softmax(1)
        return shares[:, 0].sum(), shares

    model = nn.Linear(3, 3, bias=False)
    nn.init.eye_(model.weight)
    step = stepc.compile(model, None, SGD(model.parameters(), 1), forward=forward, precision="f16")
    x = torch.tensor([[1.0, 2, 3]])
    step(x, torch.tensor([[0.0, 0, 1]]))
    assert step.outputs[0].tolist() == pytest.approx([0.269, 0.731, 0], abs=1e-3)
    gradient = torch.tensor([[1.0], [-1], [0]]) * 0.269 * 0.731 * x
    assert_near(torch.eye(3) - model.weight.detach(), gradient, tolerance=5e-3)


def test_layer_norm_of_zeros_with_a_tiny_epsilon():
    model = nn.Sequential(nn.Linear(10, 10, bias=False), nn.LayerNorm(10, eps=1e-12))
    optimizer, zeros = SGD(model.parameters(), lr=0), torch.zeros(1, 10)
    step = stepc.compile(model, F.mse_loss, optimizer, precision="f16")
    assert step(zeros, zeros) == 0
    assert step.updated
    assert torch.equal(step.outputs, zeros)
    assert torch.equal(step.predict(zeros), zeros)


def test_a_loss_that_is_always_nan_skips_a_bounded_number_of_times():
    model = convnet()
    optimizer, step = compiled(model, precision="f16")
    x, labels = images()
    with unchanged(model, optimizer):
        for _ in range(15 + 8):
            assert step(x * torch.nan, labels).isnan()
        with unchanged(step), pytest.raises(stepc.NumericError, match="not finite"):
            step(x * torch.nan, labels)
        with pytest.raises(stepc.NumericError):
            step.gradients(x * torch.nan, labels)
    assert counts(step) == (0, 23, 2**-8)


def test_bf16_has_no_scale_and_fails_at_once():
    model = mlp()
    optimizer, step = compiled(model, precision="bf16")
    x, labels = rows()
    with unchanged(model, optimizer, step), pytest.raises(stepc.NumericError):
        step(x * torch.nan, labels)
    assert counts(step) == (0, 0, 1)


def test_the_count_of_good_steps_survives_a_checkpoint_and_a_new_program():
    model, batch = mlp(), rows()
    optimizer, step = compiled(model, lambda x: SGD(x, lr=0), precision="f16")
    set_loss_scale(step, 8)
    for _ in range(1998):
        step(*batch)
    resumed = stepc.compile(model, F.cross_entropy, optimizer, precision="f16")
    resumed.load_state_dict(step.state_dict())
    resumed(*batch)
    assert counts(resumed) == (1999, 0, 8)
    model.body.requires_grad_(False)
    resumed(*batch)
    assert counts(resumed) == (2000, 0, 16)


@pytest.mark.parametrize(("precision", "tolerance"), [("f16", 1e-2), ("bf16", 8e-2)])
def test_gradients_verify_and_predict_round_and_change_nothing(precision, tolerance):
    model, (x, labels) = convnet(), images(side=12)
    twin = copy.deepcopy(model)
    magnified(twin, x, labels, 1e3).backward()  # Enough to overflow at the first scale.
    optimizer = adam(model.parameters())
    options = {"forward": magnified, "precision": precision, "clip_grad": 0.1, "accumulate": 2}
    step = stepc.compile(model, None, optimizer, **options)
    step(x, labels, 1.0)
    with unchanged(model, optimizer, step):
        gradients, predicted = step.gradients(x, labels, 1e3), step.predict(x)
        verification = step.verify(x, labels, 1e3)
    for name, parameter in twin.named_parameters():
        assert_near(gradients[name], parameter.grad, name, tolerance=tolerance)
    assert_near(predicted, model.eval()(x).detach(), tolerance=tolerance)
    assert verification
    assert max(verification.gradient_errors.values()) > tolerance / 1000


@pytest.mark.filterwarnings("ignore::stepc.CompileWarning")
@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_verify_still_finds_a_wrong_gradient(precision):
    model = mlp()
    model.head.bias.register_hook(lambda gradient: gradient * 2)
    assert not compiled(model, precision=precision)[1].verify(*rows())


def test_verify_allows_for_the_relus_that_rounding_flips():
    torch.manual_seed(0)
    block = (nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU())
    layers = [copy.deepcopy(layer) for _ in range(8) for layer in block]
    _, step = compiled(nn.Sequential(nn.Linear(4, 64), *layers, nn.Linear(64, 3)), precision="bf16")
    verification = step.verify(*rows(64))
    assert verification
    assert max(verification.gradient_errors.values()) > 5e-2


def test_convnext_follows_the_float32_curve_with_everything_on():
    updates, sizes, limit = 40, (8, 5), 1.0
    torch.manual_seed(0)
    model = wake_up(ConvNeXt(depths=(1, 1, 2, 1), dims=(16, 32, 48, 64), num_classes=4))
    twin, patterns = copy.deepcopy(model), torch.randn(4, 3, 32, 32)

    def batch_of(count):
        labels = torch.randint(4, (count,))
        return 0.3 * patterns[labels] + torch.randn(count, 3, 32, 32), labels

    def training_of(model):
        backbone = AdamW([*model.stem.parameters(), *model.stages.parameters()], lr=5e-4)
        head = SGD(model.head.parameters(), lr=0.02, momentum=0.9)
        return [backbone, head], [CosineAnnealingLR(backbone, updates), StepLR(head, 15, 0.5)]

    (optimizers, schedulers), eager_parts = training_of(model), training_of(twin)
    options = {"precision": "f16", "clip_grad": limit, "accumulate": len(sizes)}
    step = stepc.compile(model, F.cross_entropy, optimizers, **options)
    curve, eager_curve, norms = [], [], []
    while len(curve) < updates:
        batches = list(map(batch_of, sizes))
        losses = [step(*batch) for batch in batches]
        if not step.updated:
            continue
        curve.append(sum(losses) / 2)
        twin.zero_grad()
        eager_curve.append(sum(eager_gradients(twin, batches)) / 2)
        norms.append(nn.utils.clip_grad_norm_(twin.parameters(), limit))
        for part in (*schedulers, *eager_parts[0], *eager_parts[1]):
            part.step()
    torch.testing.assert_close(torch.stack(curve), torch.stack(eager_curve), rtol=0.02, atol=0.005)
    assert sum(eager_curve[-5:]) < sum(eager_curve[:5]) / 2
    assert sum(norm > limit for norm in norms) > updates / 2
    assert (step.report()["compiles"], step.report()["steps"]) == (1, updates)
    assert_same_state(state_of(*schedulers), state_of(*eager_parts[1]))


def test_predict_passes_an_overflow_on_as_documented():
    model, x = mlp(second=torch.nn.Linear(6, 6))[:2], torch.full((2, 4), 1e7)
    assert not stepc.compile(model, None, None, precision="f16").predict(x).isfinite().any()
    assert stepc.compile(model, None, None, precision="bf16").predict(x).isfinite().all()
