"""Dropout and random draws. They follow the step's seed, not PyTorch's generator."""

from collections.abc import Sequence
from typing import Any

import torch

from ..._graph import STEADY_DRAW, Operand, Value
from ..._sizes import Size
from ..table import Call, rule
from .activations import leaky
from .ordering import sorting_order


def dropped(x: Value, rate: float, shape: Sequence[Size] | None = None) -> Value:
    if rate == 0:
        return x
    return x * (x.graph.mask(shape or x.shape, 1 - rate) * (1 / (1 - rate) if rate < 1 else 0))


@rule("feature_dropout")
def _feature_dropout(call: Call, x: Value, rate: float, training: bool) -> Value:
    return dropped(x, rate * training, [*x.shape[:2], *[1] * (x.rank - 2)])


@rule("bernoulli")
def _bernoulli(call: Call, x: Value, probability: Operand | None = None) -> Value:
    return call.graph.mask(x.shape, x if probability is None else probability)


def _uniform(call: Call, low: Operand, high: Operand) -> Value:
    return call.graph.uniform(call.shape) * (call.graph.lift(high) - low) + low


@rule("normal")
def _normal(call: Call, mean: Operand, deviation: Operand, *_: Any) -> Value:
    """As in PyTorch, the mean and the deviation get no gradient."""
    return (call.graph.normal(call.shape) * deviation + mean).detach()


def _integers(call: Call, *bounds: Operand) -> Value:
    low, high = (call.graph.lift(x).cast(torch.int64) for x in (0, *bounds)[-2:])
    share = call.graph.uniform(call.shape).cast(torch.float64)
    # One draw has 24 bits, which would favour some of many integers.
    share += (call.graph.uniform(call.shape).cast(torch.float64) - STEADY_DRAW) * 2**-24
    offset = (share - share.apply("floor")) * (high - low).cast(torch.float64)
    return low + offset.cast(torch.int64)


@rule("rrelu")
def _randomly_leaky(
    call: Call, x: Value, low: float, high: float, training: bool, *_: Any
) -> Value:
    return leaky(x, _uniform(call, low, high) if training else (low + high) / 2)


@rule("rand", "rand_like")
def _standard_uniform(call: Call, *_: Any) -> Value:
    return call.graph.uniform(call.shape)


@rule("randn", "randn_like")
def _standard_normal(call: Call, *_: Any) -> Value:
    return call.graph.normal(call.shape)


@rule("exponential")
def _exponential(call: Call, x: Value, rate: float) -> Value:
    # A draw of exactly 0 would make Gumbel noise infinite.
    return -(-call.graph.uniform(x.shape).maximum(2**-25)).apply("log1p") / rate


@rule("randperm")
def _permutation(call: Call, *_: Any) -> Value:
    return sorting_order(call.graph.uniform(call.shape), 0, descending=False)


rule("dropout")(lambda call, x, rate, training: dropped(x, rate * training))
rule("uniform")(lambda call, x, low, high: _uniform(call, low, high))
rule("normal_")(lambda call, x, mean, deviation: _normal(call, mean, deviation))
rule("randint")(lambda call, *arguments: _integers(call, *arguments[:-1]))
rule("randint_like")(lambda call, x, *bounds: _integers(call, *bounds))
