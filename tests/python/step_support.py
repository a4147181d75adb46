"""Tiny models for the tests of the step object, and an eager twin to compare each step with."""

import contextlib
import copy
from collections import OrderedDict
from functools import partial

import torch
import torch.nn.functional as F
from timm.models import model_parameters
from timm.utils import dispatch_clip_grad
from torch import nn

import stepc

CLASSES = 3
momentum_sgd = partial(torch.optim.SGD, lr=0.1, momentum=0.9)
adam = partial(torch.optim.Adam, lr=0.01)
softsign = stepc.custom_op(
    "softsign", lambda x: x / (1 + abs(x)), lambda _, y, dy: dy[0] * (1 - abs(y[0])) ** 2
)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def mlp(**middle):
    torch.manual_seed(0)
    layers = {"body": nn.Linear(4, 6, bias=False), **middle, "act": nn.Tanh()}
    return nn.Sequential(OrderedDict(**layers, head=nn.Linear(6, CLASSES)))


def convnet(**middle):
    torch.manual_seed(0)
    return nn.Sequential(
        OrderedDict(
            conv=nn.Conv2d(3, 4, 3, bias=False),
            norm=nn.BatchNorm2d(4),
            act=nn.Tanh(),
            **middle,
            pool=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            head=nn.Linear(4, CLASSES),
        )
    )


def rows(count=5):
    return torch.randn(count, 4), torch.randint(CLASSES, (count,))


def images(count=5, side=6):
    return torch.randn(count, 3, side, side), torch.randint(CLASSES, (count,))


def compiled(model, make_optimizer=adam, **options):
    """The optimizer and the step."""
    optimizer = make_optimizer(model.parameters())
    return optimizer, stepc.compile(model, F.cross_entropy, optimizer, **options)


def as_list(optimizers):
    return optimizers if isinstance(optimizers, list) else [optimizers]


def eager_step(loss, optimizers):
    loss.backward()
    for optimizer in as_list(optimizers):
        optimizer.step()
        optimizer.zero_grad()


def state_of(*holders):
    return copy.deepcopy([holder.state_dict() for holder in holders])


def assert_same_state(actual, expected):
    """To the bit, and with the same keys in the same order."""
    if isinstance(expected, torch.Tensor):
        assert actual.dtype == expected.dtype
        assert torch.equal(actual, expected)
    elif isinstance(expected, dict):
        assert_same_state(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_state(*pair)
    else:
        assert actual == expected


@contextlib.contextmanager
def unchanged(*holders):
    before, generator = state_of(*holders), torch.get_rng_state()
    yield
    assert_same_state(state_of(*holders), before)
    assert torch.equal(torch.get_rng_state(), generator)


def assert_near(actual, expected, name="", rounding=0.0, tolerance=1e-4):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
    error = (actual.double() - expected.double()).norm()
    assert error <= tolerance * expected.double().norm() + rounding, name


def cross_entropy_of(model, inputs, labels):
    return F.cross_entropy(model(inputs), labels)


def eager_gradients(model, batches, forward=cross_entropy_of):
    """Leaves those of the mean over all samples in `.grad`, and returns each batch's loss."""
    losses = [forward(model, *batch) for batch in batches]
    counts = [len(batch[0]) if len(batches) > 1 else 1 for batch in batches]
    sum(loss * (n / sum(counts)) for loss, n in zip(losses, counts, strict=True)).backward()
    return [loss.detach() for loss in losses]


def eager_clip(model, limit, mode):
    """As timm's train.py does. Returns the norm before, and insists that the limit matters."""
    trained = [x for x in model.parameters() if x.grad is not None]
    tables = {x: x.grad.coalesce() for x in trained if x.grad.is_sparse}
    for parameter in trained:
        parameter.grad = parameter.grad.to_dense()
    before = torch.stack([x.grad.norm() for x in trained])
    dispatch_clip_grad(list(model_parameters(model, exclude_head=mode == "agc")), limit, mode)
    assert (torch.stack([x.grad.norm() for x in trained]) < 0.9 * before).any()
    for table, used in tables.items():
        table.grad = table.grad.sparse_mask(used)
    return before.norm()


def assert_same_optimizers(optimizers, twins, tolerance=1e-4):
    for optimizer, twin in zip(optimizers, twins, strict=True):
        actual, expected = optimizer.state_dict(), twin.state_dict()
        assert actual["param_groups"] == expected["param_groups"]
        assert actual["state"].keys() == expected["state"].keys()
        for index, state in expected["state"].items():
            assert actual["state"][index].keys() == state.keys()
            for key, value in state.items():
                held = actual["state"][index][key]
                if isinstance(value, torch.Tensor):
                    assert_near(held, value.to_dense(), f"{key} of {index}", tolerance=tolerance)
                else:
                    assert (type(held), held) == (type(value), value)


def check_update(
    step, model, optimizers, batches, *, forward=cross_entropy_of, clip=None, tolerance=1e-4
):
    """One update, against PyTorch's from the same state: the losses, each change, the optimizers.

    Flushes if the batches are too few for an update.
    """
    twin, twin_optimizers = copy.deepcopy((model, as_list(optimizers)))
    before = copy.deepcopy(model.state_dict())
    losses = eager_gradients(twin, batches, forward)
    norm = eager_clip(twin, *clip) if clip else None
    for optimizer in twin_optimizers:
        optimizer.step()

    for index, (batch, loss) in enumerate(zip(batches, losses, strict=True)):
        assert index == 0 or not step.updated
        assert_near(step(*batch), loss, "loss", tolerance=tolerance)
    if not step.updated and step.state_dict()["partial_accumulation"]:
        step.flush()
    assert step.updated
    if clip:
        assert_near(step.grad_norm, norm, "grad_norm", tolerance=tolerance)
    assert all(parameter.grad is None for parameter in model.parameters())
    for name, expected in twin.state_dict().items():
        old = before[name]
        rounding = torch.finfo(torch.float32).eps * old.float().norm()  # Of storing the sum.
        assert_near(model.state_dict()[name] - old, expected - old, name, rounding, tolerance)
    assert_same_optimizers(as_list(optimizers), twin_optimizers, tolerance)


def check_step(step, model, optimizers, *batch, forward=cross_entropy_of):
    check_update(step, model, optimizers, [batch], forward=forward)


def reasons(step):
    report = step.report()
    assert report["compiles"] == len(report["compile_reasons"])
    return report["compile_reasons"]
