"""Arithmetic, comparisons and logic."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ..._graph import Operand, Value
from ..table import Call, UnsupportedCase, add_rules, rule


def operands(call: Call, *given: Operand) -> list[Value]:
    """In the result's type, but booleans as integers, which the importer turns back."""
    dtype = torch.int64 if call.dtype == torch.bool else call.dtype
    return [call.graph.lift(operand).cast(dtype) for operand in given]


def _scaled(call: Call, x: Operand, factor: Operand) -> Value:
    [value] = operands(call, x)
    return value if factor == 1 else value * factor


def _arithmetic(combine: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda call, a, b: combine(*operands(call, a, b))


def _comparison(compare: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def apply(call: Call, *given: Operand) -> Value:
        a, b = (call.graph.lift(x) for x in given)
        return compare(*(x.cast(torch.int64) if x.dtype == torch.bool else x for x in (a, b)))

    return apply


def _logic(combine: Callable[..., Value], *, takes_numbers: bool) -> Callable[..., Value]:
    def apply(call: Call, *given: Operand) -> Value:
        if call.dtype != torch.bool and not takes_numbers:
            raise UnsupportedCase("bitwise arithmetic on integers")
        return combine(*(call.graph.lift(x).cast(torch.bool) for x in given))

    return apply


def _builder(name: str) -> Callable[..., Value]:
    return lambda call, x: operands(call, x)[0].apply(name)


def floor(x: Value) -> Value:
    return x.apply("floor") if x.dtype.is_floating_point else x


def _truncate(x: Value) -> Value:
    return (x < 0).choose(-floor(-x), floor(x))


def _sign(x: Value) -> Value:
    sign = (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)
    return sign + floor(x.apply("tanh") * 0) if x.has_gradient else sign  # A gradient of zero.


def _whole_quotient(call: Call, a: Operand, b: Operand, rounded: Callable[[Value], Value]) -> Value:
    """In float64, where a quotient just below a whole number stays below it."""
    x, y = operands(call, a, b)
    if not call.dtype.is_floating_point and (isinstance(b, Value) or b == 0):
        (~y.equals(0)).check(y, "an integer is divided by zero")
    return rounded(x.cast(torch.float64) / y.cast(torch.float64))


@rule("div")
def _divide(call: Call, a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor" or not call.dtype.is_floating_point:
        return _whole_quotient(call, a, b, floor if rounding_mode == "floor" else _truncate)
    quotient = Value.__truediv__(*operands(call, a, b))
    return _truncate(quotient) if rounding_mode else quotient


def _remainder(rounded: Callable[[Value], Value]) -> Callable[..., Value]:
    def apply(call: Call, a: Operand, b: Operand) -> Value:
        dtype = torch.float64 if call.dtype.is_floating_point else torch.int64
        x, y = (operand.cast(dtype) for operand in operands(call, a, b))
        return x - _whole_quotient(call, a, b, rounded).detach().cast(dtype) * y

    return apply


@rule("pow")
def _power(call: Call, base: Operand, exponent: Operand) -> Value:
    x, y = operands(call, base, exponent)
    if isinstance(exponent, int | float) and exponent in _SIMPLE_POWERS:
        return _SIMPLE_POWERS[exponent](x)
    if call.dtype.is_floating_point:
        return x**y
    power = x.cast(torch.float64) ** y
    return _truncate(power + _sign(power) * 0.25)  # It may be just short of a whole number.


_SIMPLE_POWERS: dict[float, Callable[[Value], Value]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    0.5: lambda x: x.apply("sqrt"),
    -0.5: lambda x: 1 / x.apply("sqrt"),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@rule("round.default")
def _round(call: Call, x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return x
    below = floor(x)
    rest, is_odd = (x - below).detach(), (below - 2 * floor(below * 0.5)).equals(1)
    return below + ((rest > 0.5) | (rest.equals(0.5) & is_odd))


@functools.cache
def _share_at_bound(bound_is_tensor: bool) -> float:
    """The share of the gradient that clamp passes at a bound. PyTorch's versions differ in it."""
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), requires_grad=True)
        clamped = x.clamp(min=x.detach()) if bound_is_tensor else x.clamp(min=0)
        return float(torch.autograd.grad(clamped, x)[0])


@rule("clamp")
def _clamp(call: Call, x: Value, low: Operand | None, high: Operand | None) -> Value:
    [x] = operands(call, x)
    for bound, extreme in ((low, Value.maximum), (high, Value.minimum)):
        if bound is not None:
            share, [limit] = _share_at_bound(isinstance(bound, Value)), operands(call, bound)
            below, above = (x, limit) if extreme is Value.maximum else (limit, x)
            is_out = below < above if share else below <= above
            x = extreme(x, limit) if share == 0.5 else is_out.choose(limit, x)
    return x


@rule("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def _where(call: Call, condition: Value, a: Operand, b: Operand) -> Value:
    return condition.cast(torch.bool).choose(*(call.graph.lift(x).cast(call.dtype) for x in (a, b)))


@rule("bitwise_and", "__and__")
def _and(call: Call, a: Operand, b: Operand) -> Value:
    if call.dtype != torch.bool and isinstance(b, int) and b >= 0 and b & (b + 1) == 0:
        return _remainder(floor)(call, a, b + 1)  # The lowest bits.
    return _logic(Value.__and__, takes_numbers=False)(call, a, b)


@rule("_assert_async")
def _assert(call: Call, condition: Value, message: str = "an assertion fails") -> Any:
    condition.cast(torch.bool).check(condition, message)


# fmt: off
add_rules({
    **{name: _builder(name) for name in ("neg", "abs", "sqrt")},
    "add": lambda call, a, b, alpha=1: operands(call, a)[0] + _scaled(call, b, alpha),
    "sub": lambda call, a, b, alpha=1: operands(call, a)[0] - _scaled(call, b, alpha),
    "rsub": lambda call, a, b, alpha=1: operands(call, b)[0] - _scaled(call, a, alpha),
    "mul": _arithmetic(Value.__mul__),
    "maximum max.other": _arithmetic(Value.maximum),
    "minimum min.other": _arithmetic(Value.minimum),
    "floor_divide": lambda call, a, b: _whole_quotient(call, a, b, floor),
    "remainder": _remainder(floor),
    "fmod": _remainder(_truncate),
    "square": lambda call, x: _power(call, x, 2),
    "rsqrt": lambda call, x: _power(call, x, -0.5),
    "reciprocal": lambda call, x: _power(call, x, -1),
    "floor": lambda call, x: floor(x),
    "ceil": lambda call, x: -floor(-x),
    "trunc": lambda call, x: _truncate(x),
    "sign sgn": lambda call, x: _sign(*operands(call, x)),
    "clamp_min": lambda call, x, low: _clamp(call, x, low, None),
    "clamp_max": lambda call, x, high: _clamp(call, x, None, high),
    "masked_fill": lambda call, x, mask, fill: _where(call, mask, fill, x),

    "eq": _comparison(Value.equals),
    "ne": _comparison(lambda a, b: ~a.equals(b)),
    "lt": _comparison(Value.__lt__),
    "le": _comparison(Value.__le__),
    "gt": _comparison(Value.__gt__),
    "ge": _comparison(Value.__ge__),
    "isnan": lambda call, x: ~x.equals(x),
    "isinf": lambda call, x: x.cast(torch.float64).apply("abs").equals(math.inf),
    "isfinite": lambda call, x: x.cast(torch.float64).apply("abs") < math.inf,

    "logical_and": _logic(Value.__and__, takes_numbers=True),
    "logical_or": _logic(Value.__or__, takes_numbers=True),
    "logical_xor": _logic(lambda a, b: ~a.equals(b), takes_numbers=True),
    "logical_not": _logic(Value.__invert__, takes_numbers=True),
    "bitwise_or __or__": _logic(Value.__or__, takes_numbers=False),
    "bitwise_xor __xor__": _logic(lambda a, b: ~a.equals(b), takes_numbers=False),
    "bitwise_not": _logic(Value.__invert__, takes_numbers=False),
})
# fmt: on
