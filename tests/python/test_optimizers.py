"""Optimizers and schedules against torch.optim, over several steps with given gradients."""

import functools

import numpy as np
import pytest
import torch
from timm.optim import param_groups_weight_decay
from torch.optim import SGD, AdamW, lr_scheduler

import nn_binding as nn
from accuracy import assert_close
from binding import Graph, State, Step
from peers import arrays, copy_to_state, random_tensor

STEPS = 12
RATE = 0.25
DECAY = 0.3

# Each has stepc's optimizer and PyTorch's.
OPTIMIZERS = {
    "plain": (nn.sgd, SGD),
    "momentum": (functools.partial(nn.sgd, momentum=0.9), functools.partial(SGD, momentum=0.9)),
    "nesterov": (
        functools.partial(nn.sgd, momentum=0.8, nesterov=True),
        functools.partial(SGD, momentum=0.8, nesterov=True),
    ),
    "adamw": (nn.adamw, AdamW),
    "tuned adamw": (
        functools.partial(nn.adamw, beta1=0.7, beta2=0.95, epsilon=0.1),
        functools.partial(AdamW, betas=(0.7, 0.95), eps=0.1),
    ),
}


def create_weights():
    """A matrix, a norm's scale, a scalar, and a bias that only its name gives away."""
    shapes = {"weight": (5, 7), "scale": (19,), "gain": (), "bias": (2, 3)}
    layer = torch.nn.ParameterDict({name: random_tensor(*shape) for name, shape in shapes.items()})
    return torch.nn.ModuleDict({"layer": layer})


def compile_given_gradients(peer, optimizer, device):
    """A step whose inputs are the gradients of the peer's parameters."""
    graph, state = Graph(), State()
    loss = graph.constant(0)
    for name, tensor in peer.named_parameters():
        gradient = graph.input(f"gradient of {name}", tensor.shape)
        product = graph.mul(graph.parameter(name, tensor.shape), gradient)
        loss = graph.add(loss, graph.sum(product, range(tensor.ndim), False))
    return state, Step(graph, state, loss=loss, optimizer=optimizer, device=device)


def warm_up_then_cosine(optimizer):
    warm_up = lr_scheduler.LinearLR(optimizer, start_factor=1 / 4, total_iters=3)
    cosine = lr_scheduler.CosineAnnealingLR(optimizer, STEPS - 4, eta_min=0.05)
    return lr_scheduler.SequentialLR(optimizer, [warm_up, cosine], milestones=[4])


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("skips_decay", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_matches_torch(name, skips_decay, device):
    ours, theirs = OPTIMIZERS[name]
    peer = create_weights()
    groups = param_groups_weight_decay(peer, DECAY) if skips_decay else peer.parameters()
    optimizer = theirs(groups, lr=RATE, weight_decay=DECAY)
    scheduler = warm_up_then_cosine(optimizer)
    schedule = nn.Schedule(cosine=True, warmup_steps=4, total_steps=STEPS, final_rate=0.05)
    update = nn.Update(RATE, schedule, DECAY, skips_decay)
    state, step = compile_given_gradients(peer, ours(update), device)

    for index in range(STEPS):
        copy_to_state(peer, state)
        before = arrays(peer)
        for parameter in peer.parameters():
            parameter.grad = random_tensor(*parameter.shape, seed=index + 1)
        step.run(*(parameter.grad.numpy() for parameter in peer.parameters()))
        rate = step.read("optimizer.current_rate", (), np.float64)
        assert rate == pytest.approx(scheduler.get_last_lr()[0], rel=1e-12)
        optimizer.step()
        scheduler.step()
        expected = {key: after - before[key] for key, after in arrays(peer).items()}
        assert_close({key: state[key] - before[key] for key in before}, expected, 1e-4)

    moments = {
        f"optimizer.{kind}.{key}": moment
        for key, parameter in peer.named_parameters()
        for kind, moment in optimizer.state[parameter].items()
        if kind != "step"
    }
    assert_close(state, {**moments, "optimizer.step": STEPS}, 1e-5)
