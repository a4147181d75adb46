"""Arithmetic, comparisons and logic."""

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


def expm1(x: Value) -> Value:
    """Keeps the digits of small results, which exp(x) - 1 loses."""
    is_small = x.apply("abs") < 0.5
    half = (is_small.choose(x, 0) * 0.5).apply("tanh")
    return is_small.choose(2 * half / (1 - half), x.apply("exp") - 1)


def _sign(x: Value) -> Value:
    sign = (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)
    return sign + floor(x.apply("tanh") * 0) if x.has_gradient else sign  # A gradient of zero.


def _whole_quotient(call: Call, a: Operand, b: Operand, rounded: Callable[[Value], Value]) -> Value:
    x, y = operands(call, a, b)
    return rounded(x.cast(torch.float64) / y.cast(torch.float64)).cast(x.dtype)


@rule("div", "divide", "true_divide")
def _divide(call: Call, a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return Value.__truediv__(*operands(call, a, b))
    return _whole_quotient(call, a, b, floor if rounding_mode == "floor" else _truncate)


def _remainder(rounded: Callable[[Value], Value]) -> Callable[..., Value]:
    def apply(call: Call, a: Operand, b: Operand) -> Value:
        x, y = operands(call, a, b)
        return x - _whole_quotient(call, a, b, rounded).detach() * y

    return apply


@rule("pow")
def _power(call: Call, base: Operand, exponent: Operand) -> Value:
    x, y = operands(call, base, exponent)
    if isinstance(exponent, int | float) and exponent in _SIMPLE_POWERS:
        return _SIMPLE_POWERS[exponent](x)
    return x**y if call.dtype.is_floating_point else x.cast(torch.float64) ** y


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
    below = floor(x)
    rest, is_odd = (x - below).detach(), (below - 2 * floor(below * 0.5)).equals(1)
    return below + ((rest > 0.5) | (rest.equals(0.5) & is_odd))


@rule("clamp", "clip")
def clamp(call: Call, x: Value, low: Operand | None, high: Operand | None) -> Value:
    """Unlike maximum and minimum, it gives x the whole gradient at a bound."""
    [x] = operands(call, x)
    x = x if low is None else (x < low).choose(low, x)
    return x if high is None else (x > high).choose(high, x)


@rule("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def _where(call: Call, condition: Value, a: Operand, b: Operand) -> Value:
    return condition.cast(torch.bool).choose(*(call.graph.lift(x).cast(call.dtype) for x in (a, b)))


@rule("_assert_async")
def _assert(call: Call, condition: Value, message: str = "an assertion fails") -> Any:
    condition.cast(torch.bool).check(condition, message)


# fmt: off
add_rules({
    **{name: _builder(name) for name in ("neg", "abs", "sqrt", "exp", "log", "log1p")},
    **{name: _builder(name) for name in ("sin", "cos", "tanh", "erf")},
    "add": lambda call, a, b, alpha=1: operands(call, a)[0] + _scaled(call, b, alpha),
    "sub subtract": lambda call, a, b, alpha=1: operands(call, a)[0] - _scaled(call, b, alpha),
    "rsub": lambda call, a, b, alpha=1: operands(call, b)[0] - _scaled(call, a, alpha),
    "mul multiply": _arithmetic(Value.__mul__),
    "maximum max.other": _arithmetic(Value.maximum),
    "minimum min.other": _arithmetic(Value.minimum),
    "floor_divide": lambda call, a, b: _whole_quotient(call, a, b, floor),
    "remainder": _remainder(floor),
    "fmod": _remainder(_truncate),
    "square": lambda call, x: _power(call, x, 2),
    "rsqrt": lambda call, x: _power(call, x, -0.5),
    "reciprocal": lambda call, x: _power(call, x, -1),
    "expm1": lambda call, x: expm1(*operands(call, x)),
    "exp2": lambda call, x: (x * math.log(2)).apply("exp"),
    "log2": lambda call, x: x.apply("log") / math.log(2),
    "log10": lambda call, x: x.apply("log") / math.log(10),
    "tan": lambda call, x: x.apply("sin") / x.apply("cos"),
    "floor": lambda call, x: floor(x),
    "ceil": lambda call, x: -floor(-x),
    "trunc": lambda call, x: _truncate(x),
    "sign sgn": lambda call, x: _sign(*operands(call, x)),
    "clamp_min": lambda call, x, low: clamp(call, x, low, None),
    "clamp_max": lambda call, x, high: clamp(call, x, None, high),
    "masked_fill": lambda call, x, mask, fill: _where(call, mask, fill, x),

    "eq": _comparison(Value.equals),
    "ne not_equal": _comparison(lambda a, b: ~a.equals(b)),
    "lt less": _comparison(Value.__lt__),
    "le less_equal": _comparison(Value.__le__),
    "gt greater": _comparison(Value.__gt__),
    "ge greater_equal": _comparison(Value.__ge__),
    "isnan": lambda call, x: ~x.equals(x),
    "isinf": lambda call, x: x.cast(torch.float64).apply("abs").equals(math.inf),
    "isfinite": lambda call, x: x.cast(torch.float64).apply("abs") < math.inf,

    "logical_and": _logic(Value.__and__, takes_numbers=True),
    "logical_or": _logic(Value.__or__, takes_numbers=True),
    "logical_xor": _logic(lambda a, b: ~a.equals(b), takes_numbers=True),
    "logical_not": _logic(Value.__invert__, takes_numbers=True),
    "bitwise_and __and__": _logic(Value.__and__, takes_numbers=False),
    "bitwise_or __or__": _logic(Value.__or__, takes_numbers=False),
    "bitwise_xor __xor__": _logic(lambda a, b: ~a.equals(b), takes_numbers=False),
    "bitwise_not": _logic(Value.__invert__, takes_numbers=False),
})
# fmt: on
