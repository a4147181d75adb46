"""New tensors, copies and random draws."""

from collections.abc import Callable
from typing import Any

import torch

from ..._graph import Operand, Value
from ..table import Call, add_rules, rule


def _filled(fill: Callable[..., Operand]) -> Callable[..., Value]:
    """`fill` picks the value from the arguments."""
    return lambda call, *arguments: call.graph.full(call.shape, fill(*arguments), call.dtype)


@rule("arange")
def _arange(call: Call, *bounds: Operand) -> Value:
    start, step = (0, 1) if len(bounds) == 1 else (bounds[0], (*bounds, 1)[2])
    steps = call.graph.iota(call.shape[0])
    return (steps.cast(torch.float64) if call.dtype.is_floating_point else steps) * step + start


@rule("linspace")
def _linspace(call: Call, start: Operand, end: Operand, count: Any) -> Value:
    first, last, gaps = (call.graph.lift(x).cast(torch.float64) for x in (start, end, count))
    return first + call.graph.iota(count).cast(torch.float64) * (last - first) / (gaps - 1).maximum(
        1
    )


@rule("to", "_to_copy", "type_as", "prims::convert_element_type")
def _convert(call: Call, x: Value, *_: Any) -> Value:
    return x if x.dtype == call.dtype else x.cast(call.dtype)


def dropped(x: Value, rate: float, shape: Any = None) -> Value:
    if rate == 0:
        return x
    return x * (x.graph.mask(shape or x.shape, 1 - rate) * (1 / (1 - rate) if rate < 1 else 0))


@rule("feature_dropout")
def _feature_dropout(call: Call, x: Value, rate: float, training: bool) -> Value:
    return dropped(x, rate * training, [*x.shape[:2], *[1] * (x.rank - 2)])


@rule("bernoulli")
def _bernoulli(call: Call, x: Value, probability: Operand | None = None) -> Value:
    return call.graph.mask(x.shape, x if probability is None else probability)


@rule("normal_", "normal_functional")
def _normal(call: Call, x: Value, mean: float, deviation: float) -> Value:
    return call.graph.normal(x.shape) * deviation + mean


# fmt: off
add_rules({
    "zeros zeros_like new_zeros zero": _filled(lambda *_: 0),
    "empty empty_like new_empty empty_strided new_empty_strided": _filled(lambda *_: 0),
    "ones ones_like new_ones": _filled(lambda *_: 1),
    "full full_like new_full scalar_tensor fill": _filled(lambda *arguments: arguments[-1]),
    "eye": lambda call, *_: (
        call.graph.iota(call.shape[0]).along(0, 2).equals(call.graph.iota(call.shape[1]))
    ),
    "copy": lambda call, x, source, _: source.cast(x.dtype).broadcast(x.shape),
    "clone contiguous alias lift_fresh lift_fresh_copy positive resolve_conj resolve_neg": (
        lambda call, x: x
    ),
    "detach": lambda call, x: x.detach(),

    "dropout": lambda call, x, rate, training: dropped(x, rate * training),
    "rand rand_like": lambda call, *_: call.graph.uniform(call.shape),
    "randn randn_like": lambda call, *_: call.graph.normal(call.shape),
    "uniform": lambda call, x, low, high: call.graph.uniform(x.shape) * (high - low) + low,
})
# fmt: on
