"""New tensors and copies."""

from collections.abc import Callable

import torch

from ..._graph import WIDENED, Operand, Value
from ..table import Call, add_rules, rule
from .views import stretched


def _filled(fill: Callable[..., Operand]) -> Callable[..., Value]:
    """`fill` picks the value from the arguments."""
    return lambda call, *arguments: call.graph.full(call.shape, fill(*arguments), call.dtype)


@rule("arange")
def _arange(call: Call, *bounds: Operand) -> Value:
    start, step = (0, 1) if len(bounds) == 1 else (bounds[0], (*bounds, 1)[2])
    steps = call.graph.iota(call.shape[0])
    return (steps.cast(torch.float64) if call.dtype.is_floating_point else steps) * step + start


@rule("linspace")
def _linspace(call: Call, start: Operand, end: Operand, count: Operand) -> Value:
    first, last, gaps = (call.graph.lift(x).cast(torch.float64) for x in (start, end, count))
    steps = call.graph.iota(call.shape[0]).cast(torch.float64)
    return first + steps * (last - first) / (gaps - 1).maximum(1)


def _converted(call: Call, x: Value) -> Value:
    """To the result's type. Narrow integers are held in 64 bits, so they wrap around here."""
    if call.dtype in WIDENED and call.dtype_of(x) not in (call.dtype, torch.bool):
        limits, whole = torch.iinfo(call.dtype), x.cast(torch.int64)
        span = limits.max - limits.min + 1
        turns = ((whole - limits.min).cast(torch.float64) / span).apply("floor")
        return whole - turns.cast(torch.int64) * span
    return x if x.dtype == call.dtype else x.cast(call.dtype)


# fmt: off
add_rules({
    "zeros zeros_like new_zeros zero": _filled(lambda *_: 0),
    "empty empty_like new_empty empty_strided empty_permuted": _filled(lambda *_: 0),
    "ones ones_like new_ones": _filled(lambda *_: 1),
    "full full_like new_full scalar_tensor fill": _filled(lambda *arguments: arguments[-1]),
    "eye": lambda call, *_: (
        call.graph.iota(call.shape[0]).along(0, 2).equals(call.graph.iota(call.shape[1]))
    ),
    "to _to_copy type_as prims::convert_element_type": lambda call, x, *_: _converted(call, x),
    "copy": lambda call, x, source, _: stretched(_converted(call, source), x.shape),
    "clone contiguous alias lift_fresh_copy": lambda call, x: x,
    "detach": lambda call, x: x.detach(),
})
# fmt: on
