"""Random operations: their distributions, and their agreement with PyTorch when draws are off."""

import functools
import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stepc
from torch_cases import SEEDS, recording_rules, unused_rules

CHANNELS, LENGTH = 64, 6


def attention(x):
    """Each result is one weight of an even attention, after dropout."""
    zeros = torch.zeros_like(x)
    identity = torch.eye(CHANNELS).expand(x.shape[0], -1, -1)
    return F.scaled_dot_product_attention(zeros, zeros, identity, dropout_p=0.25)[..., :LENGTH]


# Each takes ones of [B, CHANNELS, LENGTH].
# fmt: off
DRAWS = {
    "dropout": lambda x: nn.Dropout(0.3)(x),
    "dropout in place": lambda x: F.dropout(x * 2, 0.8, inplace=True),
    "dropout of channels": lambda x: nn.Dropout1d(0.4)(x),
    "dropout of planes": lambda x: nn.Dropout2d(0.6)(x.unflatten(2, (2, 3))).flatten(2),
    "dropout of volumes": lambda x: nn.Dropout3d(0.2)(x[..., None, None]).flatten(2),
    "all or nothing": lambda x: F.dropout(x, 1) + F.dropout(x, 0) + F.dropout(x, 0.5, False),
    "alpha dropout": lambda x: nn.AlphaDropout(0.2)(x),
    "alpha dropout of channels": lambda x: nn.FeatureAlphaDropout(0.3)(x),
    "attention": attention,
    "rrelu": lambda x: nn.RReLU(0.1, 0.5)(-x),
    "gumbel softmax": lambda x: F.gumbel_softmax(x * torch.arange(LENGTH), tau=2),
    "bernoulli": lambda x: torch.bernoulli(x.detach() * 0.2),
    "bernoulli_": lambda x: torch.empty_like(x).bernoulli_(0.9),
    "rand": lambda x: torch.rand(x.shape),
    "rand_like": lambda x: torch.rand_like(x),
    "randn": lambda x: torch.randn(x.shape),
    "randn_like": lambda x: torch.randn_like(x),
    "uniform_": lambda x: torch.empty_like(x).uniform_(-2, 5),
    "normal_": lambda x: torch.empty_like(x).normal_(3, 0.5),
    "normal": lambda x: torch.normal(x.detach(), 2.0),
    "exponential_": lambda x: torch.empty_like(x).exponential_(3),
    "randint": lambda x: torch.randint(-2, 5, x.shape),
    "randint_like": lambda x: torch.randint_like(x, 3),
    "randperm": lambda x: torch.randperm(x.shape[0])[:, None, None].expand_as(x),
}
# fmt: on
WHOLE_CHANNELS = [name for name in DRAWS if name.endswith(("channels", "planes", "volumes"))]


class Draws(nn.Module):
    """The gradient of each scale is the sum of the results that it scales."""

    def __init__(self):
        super().__init__()
        self.scales = nn.ParameterDict({name: torch.ones(CHANNELS, LENGTH) for name in DRAWS})

    def forward(self, x):
        results = {name: draw(x * self.scales[name].detach()) for name, draw in DRAWS.items()}
        return sum((results[name] * self.scales[name]).sum() for name in DRAWS), results


def ones(batch):
    return torch.ones(batch, CHANNELS, LENGTH)


@functools.cache
def compiled(seed):
    """The step, its results for a large batch, and the rules that it used."""
    model = Draws()
    step = stepc.compile(model, None, torch.optim.SGD(model.parameters(), lr=0), seed=seed)
    with recording_rules() as used, warnings.catch_warnings():
        warnings.simplefilter("error", stepc.CompileWarning)
        for batch in (3, 1, 200):
            step(ones(batch))
    assert step.report()["compiles"] == 1
    return step, step.outputs, used


def largest_gap(a, b):
    """Between the distribution functions of two samples, as in the Kolmogorov-Smirnov test."""
    a, b = (x.flatten().double().round(decimals=4).sort().values for x in (a, b))
    points = torch.cat([a, b])
    below_a, below_b = (torch.searchsorted(x, points, right=True) / len(x) for x in (a, b))
    return float((below_a - below_b).abs().max())


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", DRAWS)
def test_distribution_is_pytorchs(name, seed):
    torch.manual_seed(seed)
    got, want = compiled(seed)[1][name], DRAWS[name](ones(200))
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    # Equal distributions are further apart than this once in a million times.
    assert largest_gap(got, want) < 2.7 * math.sqrt(2 / (200 * CHANNELS))


@pytest.mark.parametrize("name", WHOLE_CHANNELS)
def test_channels_are_dropped_whole_and_apart(name):
    result = compiled(0)[1][name]
    assert torch.equal(result, result[..., :1].expand_as(result))
    assert len(result[..., 0].unique(dim=0)) == len(result)


def test_each_step_draws_anew():
    step, earlier, _ = compiled(0)
    step(ones(200))
    same = [name for name in DRAWS if torch.equal(earlier[name], step.outputs[name])]
    assert same == ["all or nothing"]


def test_verify_turns_the_same_draws_off_in_both():
    verification = compiled(0)[0].verify(ones(3))
    assert max(verification.gradient_errors.values()) < 1e-4, verification


def test_the_gradient_uses_the_forward_mask():
    model = nn.Sequential(nn.Linear(1, 500, bias=False), nn.Dropout(0.5))
    before = model[0].weight.detach().clone()
    step = stepc.compile(model, lambda y, _: y.sum(), torch.optim.SGD(model.parameters(), lr=1))
    step(torch.ones(1, 1), torch.zeros(1))
    torch.testing.assert_close(before - model[0].weight, (step.outputs.T != 0) * 2.0)


def test_every_rule_is_used():
    assert unused_rules("random", compiled(0)[2]) == []
