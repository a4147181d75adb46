"""Sums, extremes, moments and norms."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._graph import Value
from ..._sizes import product
from ..table import Call, add_rules, rule
from .indexing import check_fits_float32

Axes = Sequence[int] | int | None


def axes_of(x: Value, axes: Axes) -> list[int]:
    """None of them means all."""
    listed = [axes] if isinstance(axes, int) else axes
    return sorted(axis % x.rank for axis in listed or range(x.rank)) if x.rank else []


def _reduction(reduce: Callable[[Value, list[int]], Value]) -> Callable[..., Value]:
    """`reduce` keeps the axes. PyTorch's shape tells whether to drop them."""

    def apply(call: Call, x: Value, axes: Axes = None, *_: Any) -> Value:
        return reduce(x, axes_of(x, axes)).reshape(call.shape)

    return apply


@rule("sum")
def _sum(call: Call, x: Value, axes: Axes = None, *_: Any) -> Value:
    if call.dtype.is_floating_point:
        x = x.cast(call.dtype)
    elif x.dtype != torch.bool:
        x = x.cast(torch.int64)
        bound = x.apply("abs").cast(torch.float32).sum(axes_of(x, axes))
        (bound < 1 << 24).check(bound, "stepc adds integers exactly only up to a total of 2^24")
    total = x if x.dtype.is_floating_point else x.cast(torch.float32)
    return total.sum(axes_of(x, axes)).reshape(call.shape)


def _largest(x: Value, axes: list[int]) -> Value:
    check_fits_float32(x)
    return x.cast(torch.float32).apply("max", axes, True)


def _negated(x: Value) -> Value:
    return -(x.cast(torch.int64) if x.dtype == torch.bool else x)


def _position_of_largest(x: Value, axis: int) -> Value:
    """The first, if there are several."""
    is_largest = x.equals(_largest(x, [axis])) | ~x.equals(x)
    backward = -x.graph.iota(x.shape[axis]).along(axis, x.rank).cast(torch.float32)
    return (-is_largest.choose(backward, -math.inf).apply("max", [axis], True)).cast(torch.int64)


def _extreme(order: Callable[[Value], Value]) -> Callable[..., list[Value]]:
    def apply(call: Call, x: Value, axis: int | None, keep: bool) -> list[Value]:
        if axis is None or x.rank == 0:
            x, axis = x.reshape([x.count]), 0
        position = _position_of_largest(order(x).detach(), axis)
        return [
            result.reshape(call.shape) for result in (x.apply("gather", axis, position), position)
        ]

    return apply


def root(x: Value) -> Value:
    """A square root whose gradient at 0 is 0, as in PyTorch's norms and deviations."""
    is_zero = x.equals(0)
    return is_zero.choose(0, is_zero.choose(1, x).apply("sqrt"))


def _moments(*, deviation: bool, with_mean: bool) -> Callable[..., Any]:
    def apply(call: Call, x: Value, *given: Any, correction: float | None = None) -> Any:
        if given and isinstance(given[0], bool):
            given = (None, *given)
        axes = axes_of(x, given[0] if given else None)
        correction = float(given[1]) if len(given) > 1 else 1 if correction is None else correction
        spread = x.apply("moments_variance", axes, True)
        if correction:
            count = call.graph.lift(product(x.shape[axis] for axis in axes)).cast(torch.float64)
            spread *= (count / (count - correction).maximum(0)).cast(torch.float32)
        spread = (root(spread) if deviation else spread).reshape(call.shape)
        mean = x.apply("moments_mean", axes, True).reshape(call.shape)
        return (spread, mean) if with_mean else spread

    return apply


@rule("linalg_vector_norm", "norm.Scalar", "norm.ScalarOpt_dim")
def _norm(call: Call, x: Value, power: float | None, axes: Axes = None, *_: Any) -> Value:
    over, size = axes_of(x, axes), x.apply("abs")
    if power in (2, None):
        norm = root((x * x).sum(over))
    elif power in (math.inf, -math.inf):
        norm = _largest(size, over) if power == math.inf else -_largest(-size, over)
    elif power in (0, 1):
        norm = (size if power else (~x.equals(0)).cast(x.dtype)).sum(over)
    else:
        is_zero = x.equals(0)
        total = is_zero.choose(0 if power > 0 else math.inf, is_zero.choose(1, size) ** power).sum(
            over
        )
        norm = total.equals(0).choose(0, total.equals(0).choose(1, total) ** (1 / power))
    return norm.reshape(call.shape)


def _log_sum_exp(x: Value, axes: list[int]) -> Value:
    largest = _largest(x.detach().cast(torch.float32), axes)
    shift = largest.apply("abs").equals(math.inf).choose(0, largest)
    return (x - shift).apply("exp").sum(axes, keep=True).apply("log") + shift


def _any(x: Value, axes: list[int]) -> Value:
    return _largest(x.cast(torch.bool), axes) > 0


@rule("cumsum")
def _cumulative_sum(call: Call, x: Value, axis: int) -> Value:
    """By doubling, which keeps infinities to the elements that follow them."""
    x = x.cast(call.dtype)
    length, reach = int(x.shape[axis]) if x.rank else 1, 1
    while reach < length:
        x += x.slice(axis, 0, length - reach).apply("pad", axis, reach, 0, 0)
        reach *= 2
    return x


# fmt: off
add_rules({
    "mean": _reduction(lambda x, axes: (
        x if x.dtype.is_floating_point else x.cast(torch.float32)
    ).mean(axes, keep=True)),
    "amax max.default": _reduction(_largest),
    "amin min.default": _reduction(lambda x, axes: -_largest(_negated(x), axes)),
    "max.dim": _extreme(lambda x: x),
    "min.dim": _extreme(_negated),
    "argmax": lambda call, *arguments: _extreme(lambda x: x)(call, *arguments)[1],
    "argmin": lambda call, *arguments: _extreme(_negated)(call, *arguments)[1],
    "any": _reduction(_any),
    "all": _reduction(lambda x, axes: ~_any(~x.cast(torch.bool), axes)),
    "logsumexp": _reduction(_log_sum_exp),
    "var": _moments(deviation=False, with_mean=False),
    "std": _moments(deviation=True, with_mean=False),
    "var_mean": _moments(deviation=False, with_mean=True),
    "std_mean": _moments(deviation=True, with_mean=True),
})
# fmt: on
