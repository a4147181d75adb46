"""The positions of extremes, the top few, and sorting."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ..._graph import Value
from ..._sizes import Size
from ..table import Call, UnsupportedCase, add_rules, rule
from .indexing import positions_along
from .reductions import largest, negated

_MOST_SEARCHES = 8  # For a longer top, sorting makes the smaller graph.
_LONGEST_SORT = 4096  # It compares all pairs.


def first_where(is_wanted: Value, positions: Value, axis: int) -> Value:
    """The least of the wanted float32 positions."""
    return -is_wanted.choose(-positions, -math.inf).apply("max", [axis], True)


def _search(keys: Value, axis: int, count: int) -> Value:
    """The positions of the largest keys, one search for each. NaN leads, and then earlier ones."""
    positions, is_nan = positions_along(keys, axis), ~keys.equals(keys)
    is_left = keys.graph.lift(True)
    found: list[Value] = []
    for _ in range(count):
        left = is_left.choose(keys.cast(torch.float32), -math.inf) if found else keys
        is_best = is_left & (left.equals(largest(left, [axis])) | is_nan)
        found.append(first_where(is_best, positions, axis))
        is_left &= ~positions.equals(found[-1])
    return keys.graph.concat(found, axis).cast(torch.int64)


def sorting_order(keys: Value, axis: int, *, descending: bool) -> Value:
    """Stable, with NaN as the largest. A key's rank is the count of those that go before it."""
    keys = keys.detach().move_axis(axis, -1)
    *leading, length = keys.shape
    if isinstance(length, int) and length > _LONGEST_SORT:
        raise UnsupportedCase(f"sorting more than {_LONGEST_SORT} elements")
    keys = keys.cast(torch.int64) if keys.dtype == torch.bool else keys
    own, other = keys.reshape([*leading, length, 1]), keys.reshape([*leading, 1, length])

    def is_less(a: Value, b: Value) -> Value:
        return a.equals(a) & ~(b <= a)

    first, second = (own, other) if descending else (other, own)
    positions = positions_along(keys, -1)
    is_earlier = positions.along(1, 2) < positions.along(0, 2)
    goes_before = is_less(first, second) | (is_earlier & ~is_less(second, first))
    ranks = goes_before.cast(torch.float32).sum([-1]).cast(torch.int64)
    order = positions.broadcast(keys.shape).apply("scatter_add", -1, ranks, length)
    return order.cast(torch.int64).move_axis(-1, axis)


def _picked(call: Call, x: Value, axis: int, positions: Value) -> list[Value]:
    return [y.reshape(call.shape) for y in (x.apply("gather", axis, positions), positions)]


@rule("topk")
def _top(call: Call, x: Value, count: Size, axis: int, is_largest: bool, *_: Any) -> list[Value]:
    x = x.reshape(x.shape or [1])
    if isinstance(count, int) and count <= _MOST_SEARCHES:
        if not isinstance(x.shape[axis], int) and count > 1:
            fits = call.graph.lift(x.shape[axis]) >= count
            fits.check(call.graph.lift(x.shape[axis]), f"the batch is too small for a top {count}")
        keys = x if is_largest else negated(x)
        if x.dtype.is_floating_point and not is_largest:
            keys = x.equals(x).choose(keys, -math.inf)  # NaN counts as the largest here too.
        return _picked(call, x, axis, _search(keys.detach(), axis, count))
    order = sorting_order(x, axis, descending=is_largest)
    return _picked(call, x, axis, order.run(axis, 0, count))


@rule("sort")
def _sort(call: Call, x: Value, *given: Any, dim: int = -1, descending: bool = False) -> Any:
    """One overload takes its settings by position, and the stable one by name."""
    axis, descending = given or (dim, descending)
    x = x.reshape(x.shape or [1])
    return _picked(call, x, axis, sorting_order(x, axis, descending=descending))


def _extreme(order: Callable[[Value], Value]) -> Callable[..., list[Value]]:
    def apply(call: Call, x: Value, axis: int | None, keep: bool) -> list[Value]:
        if axis is None or x.rank == 0:
            x, axis = x.reshape([x.count]), 0
        return _picked(call, x, axis, _search(order(x).detach(), axis, 1))

    return apply


# fmt: off
add_rules({
    "max.dim": _extreme(lambda x: x),
    "min.dim": _extreme(negated),
    "argmax": lambda call, *arguments: _extreme(lambda x: x)(call, *arguments)[1],
    "argmin": lambda call, *arguments: _extreme(negated)(call, *arguments)[1],
})
# fmt: on
