"""Tiny models for the tests of the step object, and an eager twin to compare each step with."""

import contextlib
import copy
from collections import OrderedDict
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

import stepc

CLASSES = 3
momentum_sgd = partial(torch.optim.SGD, lr=0.1, momentum=0.9)
adam = partial(torch.optim.Adam, lr=0.01)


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


def assert_near(actual, expected, name="", rounding=0.0):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
    error = (actual.double() - expected.double()).norm()
    assert error <= 1e-4 * expected.double().norm() + rounding, name


def cross_entropy_of(model, inputs, labels):
    return F.cross_entropy(model(inputs), labels)


def check_step(step, model, optimizers, *batch, forward=cross_entropy_of):
    """One step, against PyTorch's from the same state: the loss, each change, the optimizers."""
    twin, twin_optimizers = copy.deepcopy((model, as_list(optimizers)))
    before = copy.deepcopy(model.state_dict())
    expected_loss = forward(twin, *batch)
    eager_step(expected_loss, twin_optimizers)

    assert_near(step(*batch), expected_loss.detach(), "loss")
    assert step.updated
    assert all(parameter.grad is None for parameter in model.parameters())
    for name, expected in twin.state_dict().items():
        old = before[name]
        rounding = torch.finfo(torch.float32).eps * old.float().norm()  # Of storing the sum.
        assert_near(model.state_dict()[name] - old, expected - old, name, rounding)
    for optimizer, twin_optimizer in zip(as_list(optimizers), twin_optimizers, strict=True):
        actual, expected = optimizer.state_dict(), twin_optimizer.state_dict()
        assert actual["param_groups"] == expected["param_groups"]
        assert actual["state"].keys() == expected["state"].keys()
        for index, state in expected["state"].items():
            assert actual["state"][index].keys() == state.keys()
            for key, tensor in state.items():
                assert_near(actual["state"][index][key], tensor, f"{key} of {index}")


def reasons(step):
    report = step.report()
    assert report["compiles"] == len(report["compile_reasons"])
    return report["compile_reasons"]
