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


def largest(x: Value, axes: list[int]) -> Value:
    check_fits_float32(x)
    return x.cast(torch.float32).apply("max", axes, True)


def negated(x: Value) -> Value:
    return -(x.cast(torch.int64) if x.dtype == torch.bool else x)


def _root(x: Value) -> Value:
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
        spread = (_root(spread) if deviation else spread).reshape(call.shape)
        mean = x.apply("moments_mean", axes, True).reshape(call.shape)
        return (spread, mean) if with_mean else spread

    return apply


def norm(x: Value, power: float, axes: list[int]) -> Value:
    """Keeps the axes."""
    size, is_zero = x.apply("abs"), x.equals(0)
    if power == 2:
        return _root((x * x).sum(axes, keep=True))
    if math.isinf(power):
        return largest(size, axes) if power > 0 else -largest(-size, axes)
    if power in (0, 1):
        return (size if power else (~is_zero).cast(x.dtype)).sum(axes, keep=True)
    terms = is_zero.choose(0 if power > 0 else math.inf, is_zero.choose(1, size) ** power)
    total = terms.sum(axes, keep=True)
    return total.equals(0).choose(0, total.equals(0).choose(1, total) ** (1 / power))


@rule("linalg_vector_norm", "norm.Scalar", "norm.ScalarOpt_dim")
def _vector_norm(call: Call, x: Value, power: float | None, axes: Axes = None, *_: Any) -> Value:
    power = 2 if power is None else power
    return norm(x.cast(call.dtype), power, axes_of(x, axes)).reshape(call.shape)


@rule("cdist")
def _distances(call: Call, a: Value, b: Value, power: float, *_: Any) -> Value:
    rows = a.reshape([*a.shape[:-1], 1, a.shape[-1]])
    differences = rows - b.reshape([*b.shape[:-2], 1, *b.shape[-2:]])
    return norm(differences, power, [-1]).reshape(call.shape)


@rule("cosine_similarity")
def _cosine_similarity(call: Call, a: Value, b: Value, axis: int, epsilon: float) -> Value:
    """PyTorch bounds the lengths out of its gradient's sight."""
    pair = [x.cast(call.dtype) for x in (a, b)]
    shape = (pair[0] + pair[1]).shape or (1,)
    pair = [x.broadcast(shape) for x in pair]
    lengths = [norm(x, 2, [axis]) for x in pair]
    a, b = (x / n.maximum(epsilon).with_gradient_of(n) for x, n in zip(pair, lengths, strict=True))
    return (a * b).sum([axis])


def _log_sum_exp(x: Value, axes: list[int]) -> Value:
    peak = largest(x.detach().cast(torch.float32), axes)
    shift = peak.apply("abs").equals(math.inf).choose(0, peak)
    return (x - shift).apply("exp").sum(axes, keep=True).apply("log") + shift


def _any(call: Call, x: Value, axes: Axes = None, *_: Any) -> Value:
    over = [] if axes == [] else axes_of(x, axes)
    return (largest(x.cast(torch.bool), over) > 0).reshape(call.shape)


def _product(x: Value, axes: list[int]) -> Value:
    """By halving, so that the gradient needs no division and is right at zeros."""
    for axis in axes:
        while (length := int(x.shape[axis])) > 1:
            half = (length + 1) // 2
            rest = x.slice(axis, half, length - half).apply("pad", axis, 0, length % 2, 1)
            x = x.slice(axis, 0, half) * rest
    return x


def _running(combine: Callable[[Value, Value], Value], neutral: int) -> Callable[..., Value]:
    """By doubling, which keeps infinities to the elements that follow them."""

    def apply(call: Call, x: Value, axis: int) -> Value:
        x = x.cast(call.dtype)
        length, reach = int(x.shape[axis]) if x.rank else 1, 1
        while reach < length:
            x = combine(x, x.slice(axis, 0, length - reach).apply("pad", axis, reach, 0, neutral))
            reach *= 2
        return x

    return apply


# fmt: off
add_rules({
    "mean": lambda call, x, axes=None, *_: (
        x.cast(call.dtype).mean(axes_of(x, axes)).reshape(call.shape)
    ),
    "amax max.default": _reduction(largest),
    "amin min.default": _reduction(lambda x, axes: -largest(negated(x), axes)),
    "prod": lambda call, x, *axes: _reduction(_product)(call, x.cast(call.dtype), *axes),
    "cumsum": _running(Value.__add__, 0),
    "cumprod": _running(Value.__mul__, 1),
    "any": _any,
    "all _is_all_true": lambda call, x, *axes: ~_any(call, ~x.cast(torch.bool), *axes),
    "logsumexp": _reduction(_log_sum_exp),
    "var": _moments(deviation=False, with_mean=False),
    "std": _moments(deviation=True, with_mean=False),
    "var_mean": _moments(deviation=False, with_mean=True),
    "std_mean": _moments(deviation=True, with_mean=True),
})
# fmt: on
