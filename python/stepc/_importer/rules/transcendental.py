"""Exponentials, logarithms and trigonometry, from the few functions that the library has."""

import math
from collections.abc import Callable

from ..._graph import Value
from ..table import add_rules
from .elementwise import operands

_HUGE = 1e18  # Its square is still a float32.


def expm1(x: Value) -> Value:
    """Keeps the digits of small results, which exp(x) - 1 loses."""
    is_small = x.apply("abs") < 0.5
    half = (is_small.choose(x, 0) * 0.5).apply("tanh")
    return is_small.choose(2 * half / (1 - half), x.apply("exp") - 1)


def _finite(x: Value) -> Value:
    return x.minimum(_HUGE).maximum(-_HUGE)


def _angle(y: Value, x: Value) -> Value:
    """Starts within 0.08 of the angle. Adding the tangent of the error cubes that error."""
    x, y = _finite(x), _finite(y)
    x = (x.equals(0) & y.equals(0)).choose(1, x)
    turned = (1 - x / (x.apply("abs") + y.apply("abs"))) * (math.pi / 2)
    angle = (y < 0).choose(-turned, turned)
    for _ in range(2):
        angle = angle.detach()
        sine, cosine = angle.apply("sin"), angle.apply("cos")
        angle += (y * cosine - x * sine) / (x * cosine + y * sine)
    return angle


def _other_side(x: Value) -> Value:
    """Of a right triangle whose longest side is 1."""
    return ((1 - x) * (1 + x)).apply("sqrt")


def _asinh(x: Value) -> Value:
    size = (x < 0).choose(-x, x)
    bounded = _finite(size)
    result = (size + size * (bounded / (1 + (1 + bounded * bounded).apply("sqrt")))).apply("log1p")
    return (x < 0).choose(-result, result)


def _hypot(x: Value, y: Value) -> Value:
    scale = _finite(x.apply("abs").maximum(y.apply("abs")).maximum(1 / _HUGE)).detach()
    return ((x / scale) ** 2 + (y / scale) ** 2).apply("sqrt") * scale


def _builder(name: str) -> Callable[[Value], Value]:
    return lambda x: x.apply(name)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: _builder(name) for name in ("exp", "log", "log1p", "sin", "cos", "tanh", "erf")},
    "expm1": expm1,
    "exp2": lambda x: (x * math.log(2)).apply("exp"),
    "log2": lambda x: x.apply("log") / math.log(2),
    "log10": lambda x: x.apply("log") / math.log(10),
    "tan": lambda x: x.apply("sin") / x.apply("cos"),
    "asin": lambda x: _angle(x, _other_side(x)),
    "acos": lambda x: _angle(_other_side(x), x),
    "atan": lambda x: _angle(x, x.graph.lift(1).cast(x.dtype)),
    "atan2": _angle,
    "hypot": _hypot,
    "sinh": lambda x: (expm1(x) - expm1(-x)) * 0.5,
    "cosh": lambda x: (x.apply("exp") + (-x).apply("exp")) * 0.5,
    "asinh": _asinh,
    "acosh": lambda x: (x - 1 + (x - 1).apply("sqrt") * (x + 1).apply("sqrt")).apply("log1p"),
    "atanh": lambda x: (x.apply("log1p") - (-x).apply("log1p")) * 0.5,
}


def _of_floats(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda call, *given: function(*operands(call, *given))


add_rules({name: _of_floats(function) for name, function in _FUNCTIONS.items()})
