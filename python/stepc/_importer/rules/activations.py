"""Activation functions, with PyTorch's gradients at their kinks."""

import math
from collections.abc import Callable

import torch

from ..._graph import Operand, Value
from ..table import Call, add_rules, rule
from .transcendental import expm1


def _bounded(x: Value, low: float, high: float) -> Value:
    """With no gradient at the bounds."""
    return (x <= low).choose(low, (x >= high).choose(high, x))


def leaky(x: Value, slope: Operand) -> Value:
    return (x > 0).choose(x, x * slope)


def _elu(x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    is_linear = x > 0
    curved = expm1(is_linear.choose(0, x) * input_scale) * (alpha * scale)
    return is_linear.choose(x * scale, curved)


@rule("gelu")
def _gelu(call: Call, x: Value, *, approximate: str = "none") -> Value:
    if approximate == "none":
        return x.apply("gelu")
    inner = (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)
    return x * (inner.apply("tanh") * 0.5 + 0.5)


@rule("softplus")
def _softplus(call: Call, x: Value, beta: float, threshold: float) -> Value:
    if (beta, threshold) == (1, 20):
        return x.apply("softplus")
    return (x * beta > threshold).choose(x, (x * beta).apply("softplus") / beta)


def _softmax(builder: str) -> Callable[..., Value]:
    def apply(call: Call, x: Value, axis: int, *_: object) -> Value:
        x = x.cast(call.dtype)
        return x.reshape(x.shape or [1]).apply(builder, axis).reshape(x.shape)

    return apply


def softmax_of_masked(x: Value, axis: int) -> Value:
    """Zeros for a row in which everything is masked."""
    is_empty = x.detach().apply("max", [axis], True).equals(-math.inf)
    return is_empty.choose(0, is_empty.choose(0, x).apply("softmax", axis))


# fmt: off
add_rules({
    "relu": lambda call, x: x.apply("relu"),
    "sigmoid": lambda call, x: x.apply("sigmoid"),
    "silu": lambda call, x: x * x.apply("sigmoid"),
    "mish": lambda call, x: x * x.apply("softplus").apply("tanh"),
    "log_sigmoid": lambda call, x: -(-x).apply("softplus"),
    "relu6": lambda call, x: _bounded(x, 0, 6),
    "hardtanh": lambda call, x, low, high: _bounded(x, low, high),
    "hardsigmoid": lambda call, x: (x <= -3).choose(0, (x >= 3).choose(1, x * (1 / 6) + 0.5)),
    "hardswish": lambda call, x: (x <= -3).choose(0, (x >= 3).choose(x, x * (x * (1 / 6) + 0.5))),
    "leaky_relu": lambda call, x, slope: leaky(x, slope),
    "prelu": lambda call, x, w: leaky(x, w.along(1, x.rank) if w.count != 1 else w.reshape([])),
    "elu": lambda call, x, alpha, scale, input_scale: _elu(x, alpha, scale, input_scale),
    "celu": lambda call, x, alpha: _elu(x, alpha, 1, 1 / alpha),
    "softmax _softmax": _softmax("softmax"),
    "log_softmax _log_softmax": _softmax("log_softmax"),
    "_safe_softmax": lambda call, x, axis, dtype: softmax_of_masked(x.cast(torch.float32), axis),
})
# fmt: on
