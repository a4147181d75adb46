"""Reading and writing at positions that tensors give."""

import math
from typing import Any

import torch

from ..._graph import Operand, Value
from ..._sizes import Batched, Size, product
from ...errors import InputError
from ..table import Call, UnsupportedCase, rule
from .views import stretched

_FLOAT32_BITS = 24


def check_integers(call: Call, indices: Value, what: str, *accepted: torch.dtype) -> None:
    if call.dtype_of(indices) not in (torch.int64, *accepted):
        raise InputError(f"{what} must be int64, not {call.dtype_of(indices)}")


def take(x: Value, axis: int, indices: Value) -> Value:
    """Replaces the axis by the axes of `indices`."""
    axis %= x.rank
    picked = x.apply("gather", axis, indices.reshape([indices.count]).along(axis, x.rank))
    return picked.reshape([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def _from_front(indices: Value, size: Size) -> Value:
    ((indices < size) & (indices >= -size)).check(
        indices, f"an index does not fit a size of {size}"
    )
    return (indices < 0).choose(indices + size, indices)


def _front(x: Value, axis: int, length: Size) -> Value:
    is_alike = isinstance(length, Batched) == isinstance(x.shape[axis], Batched)
    return x.slice(axis, 0, length) if is_alike else x.run(axis, 0, length)


def _cropped(x: Value, like: Value, but: int | None = None) -> Value:
    for axis, size in enumerate(like.shape):
        if but is None or axis != but % x.rank:
            x = _front(x, axis, size)
    return x


@rule("embedding")
def _embedding(
    call: Call, weight: Value, indices: Value, padding: int, by_frequency: bool, sparse: bool
) -> Value:
    if by_frequency:
        raise UnsupportedCase("scale_grad_by_freq")
    check_integers(call, indices, "the indices of an embedding", torch.int32)
    weight.sparse_uses += (indices.count,) * sparse
    if padding < 0:
        return take(weight, 0, indices)
    is_padding = indices.equals(padding)
    rows = take(weight, 0, _replaced_by_another(indices, is_padding) if sparse else indices)
    fixed = take(weight.detach(), 0, indices) if sparse else rows.detach()
    return is_padding.reshape([*indices.shape, 1]).choose(fixed, rows)


def _replaced_by_another(indices: Value, is_padding: Value) -> Value:
    """A row that is looked up counts as used, even if its gradient is zero."""
    flat = indices.reshape([indices.count])
    positions = is_padding.reshape(flat.shape).choose(0, positions_along(flat, 0))
    last = positions.apply("max", [0], True).cast(torch.int64)
    return is_padding.choose(flat.apply("gather", 0, last).reshape([]), indices)


@rule("index_select")
def _index_select(call: Call, x: Value, axis: int, indices: Value) -> Value:
    return take(x.reshape(x.shape or [1]), axis, indices).reshape(call.shape)


@rule("gather")
def _gather(call: Call, x: Value, axis: int, indices: Value) -> Value:
    x, indices = (tensor.reshape(tensor.shape or [1]) for tensor in (x, indices))
    return _cropped(x, indices, but=axis).apply("gather", axis, indices).reshape(call.shape)


@rule("one_hot")
def _one_hot(call: Call, labels: Value, classes: int) -> Value:
    check_integers(call, labels, "the labels of one_hot")
    ((labels >= 0) & (labels < classes)).check(labels, f"a label is not from 0 to {classes - 1}")
    return labels.reshape([*labels.shape, 1]).equals(call.graph.iota(classes))


def _is_mask(call: Call, index: Value | None) -> bool:
    return index is not None and call.dtype_of(index) in (torch.bool, torch.uint8)


class _Indexed:
    """x[indices] as rows of a table [before, rows, after], in which the indexed axes are one."""

    def __init__(self, call: Call, x: Value, indices: list[Value | None]) -> None:
        axes = [axis for axis, index in enumerate(indices) if index is not None]
        if any(_is_mask(call, index) for index in indices):
            raise UnsupportedCase("indexing with a mask; use torch.where or masked_fill")
        self.axis = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        others = [axis for axis in range(x.rank) if axis not in axes]
        self._order = others[: self.axis] + axes + others[self.axis :]
        moved = x.permute(self._order)
        self._moved_shape = moved.shape
        self.rows = product(x.shape[axis] for axis in axes)
        self._before, self._after = moved.shape[: self.axis], moved.shape[self.axis + len(axes) :]
        self.table = moved.reshape([*self._before, self.rows, *self._after])
        position: Any = 0
        for axis, index in enumerate(indices):
            if index is not None:
                position = _from_front(index, x.shape[axis]) + position * x.shape[axis]
        self.positions: Value = position

    def put(self, values: Value, accumulate: bool) -> Value:
        if values.count == 1 and not (accumulate or values.has_gradient):
            values = values.reshape([])
        else:
            values = stretched(values, [*self._before, *self.positions.shape, *self._after])
            values = values.reshape([*self._before, self.positions.count, *self._after])
        positions = self.positions.along(self.axis, self.table.rank)
        table = scattered(self.table, self.axis, positions, values, accumulate)
        inverse = sorted(range(len(self._order)), key=self._order.__getitem__)
        return table.reshape(self._moved_shape).permute(inverse)


def _last_writers(indices: Value, axis: int, length: Size) -> Value:
    """For each of `length` places, 1 + the last position along `axis` that names it, or else 0.

    The library can only add at an index. So the positions compete one octal digit at a time, with
    weights so far apart that a sum tells whether a higher digit is in it.
    """
    graph, count = indices.graph, indices.shape[axis]
    position = positions_along(indices, axis)
    is_ahead = graph.full(indices.shape, True, torch.bool)
    bits = (count - 1).bit_length() if isinstance(count, int) else _FLOAT32_BITS
    for place in reversed(range(0, bits, 3)):
        upper = (position * 0.5**place).apply("floor")
        digit = upper - (upper * 0.125).apply("floor") * 8
        weight = is_ahead.choose(((digit - 4) * 18).apply("exp"), 0)
        total = weight.apply("scatter_add", axis, indices, length).apply("gather", axis, indices)
        is_ahead = total < weight * math.exp(17.3)  # Above 2^24, and below exp(18).
    return is_ahead.choose(position + 1, 0).apply("scatter_add", axis, indices, length)


def scattered(x: Value, axis: int, indices: Value, values: Value, accumulate: bool) -> Value:
    """`indices` stretch over the values. Where they repeat, as in PyTorch, the last value stays
    and each gets the gradient."""
    length = x.shape[axis]

    def sums(terms: Value) -> Value:
        return terms.cast(torch.float32).apply("scatter_add", axis, indices, length)

    if accumulate:
        if x.dtype == torch.int64:
            check_fits_float32(sums(values.apply("abs")).cast(torch.int64))
        else:
            check_fits_float32(values)
        return x + sums(values).cast(x.dtype) if x.dtype != torch.bool else x | (sums(values) > 0)
    if values.count == 1 and not values.has_gradient:
        return (sums(x.graph.full(indices.shape, 1, torch.float32)) > 0).choose(values, x)
    writers = _last_writers(indices, axis, length).cast(torch.int64)
    written = values.detach().apply("gather", axis, (writers - 1).maximum(0))
    if values.has_gradient:
        written = written.with_gradient_of(sums(values))
    return (writers > 0).choose(written, x)


def positions_along(x: Value, axis: int) -> Value:
    """In float32, which the library can reduce."""
    size = x.shape[axis]
    if isinstance(size, Batched):
        check_fits_float32(x.graph.lift(size))
    elif size > 1 << _FLOAT32_BITS:
        raise UnsupportedCase("an axis of over 2^24 elements")
    return x.graph.iota(size).along(axis, x.rank).cast(torch.float32)


def check_fits_float32(x: Value) -> None:
    if x.dtype == torch.float64:
        raise UnsupportedCase("this works on float32, not float64")
    if x.dtype == torch.int64:
        is_exact = x.apply("abs") < 1 << _FLOAT32_BITS
        is_exact.check(x, "stepc does this exactly only for integers below 2^24")


@rule("index.Tensor", "_unsafe_index")
def _index(call: Call, x: Value, indices: list[Value | None]) -> Value:
    indexed = _Indexed(call, x, indices)
    return take(indexed.table, indexed.axis, indexed.positions)


@rule("index_put", "_unsafe_index_put")
def _index_put(
    call: Call, x: Value, indices: list[Value | None], values: Value, accumulate: bool
) -> Value:
    *skipped, mask = indices
    values = values.cast(x.dtype)
    if mask is not None and _is_mask(call, mask) and all(i is None for i in skipped):
        trailing = x.rank - len(skipped) - mask.rank
        if product(values.shape[: max(values.rank - trailing, 0)]) == 1:
            values = values.reshape(values.shape[max(values.rank - trailing, 0) :])
            mask = mask.cast(torch.bool).reshape([*mask.shape, *[1] * trailing])
            return mask.choose(x + values if accumulate else values, x)
    return _Indexed(call, x, indices).put(values, accumulate)


def _scatter(
    call: Call, x: Value, axis: int, indices: Value, source: Operand, accumulate: bool
) -> Value:
    values = call.graph.lift(source).cast(x.dtype)
    x, indices = (tensor.reshape(tensor.shape or [1]) for tensor in (x, indices))
    if values.rank or accumulate or values.has_gradient:
        values = _cropped(values.reshape(values.shape or [1]), indices)
    parts = [x]
    others = [other for other in range(x.rank) if other != axis % x.rank]
    for other in others:
        parts.append(_front(parts[-1], other, indices.shape[other]))
    result = scattered(parts.pop(), axis, indices, values, accumulate)
    for other in reversed(others):
        result = parts.pop().overwritten(result, other, 0)
    return result.reshape(call.shape)


@rule("scatter.src", "scatter.value")
def _scatter_over(call: Call, x: Value, axis: int, indices: Value, source: Operand) -> Value:
    return _scatter(call, x, axis, indices, source, accumulate=False)


@rule("scatter_add")
def _scatter_add(call: Call, x: Value, axis: int, indices: Value, source: Value) -> Value:
    return _scatter(call, x, axis, indices, source, accumulate=True)


@rule("index_fill")
def _index_fill(call: Call, x: Value, axis: int, indices: Value, fill: Operand) -> Value:
    """Unlike an assignment, it counts a repeated index once in the gradient."""
    x = x.reshape(x.shape or [1])
    named = _from_front(indices.reshape([indices.count]), x.shape[axis])
    is_named = scattered(
        call.graph.full([x.shape[axis]], False, torch.bool), 0, named, call.graph.lift(True), False
    )
    filled = is_named.along(axis, x.rank).choose(call.graph.lift(fill).cast(x.dtype), x)
    return filled.reshape(call.shape)


@rule("unfold")
def _unfold(call: Call, x: Value, axis: int, size: int, step: int) -> Value:
    x = x.reshape(x.shape or [1])
    axis %= x.rank
    starts = call.graph.iota((int(x.shape[axis]) - int(size)) // step + 1) * step
    windows = take(x, axis, starts.along(0, 2) + call.graph.iota(size))
    return windows.move_axis(axis + 1, -1).reshape(call.shape)


@rule("flip")
def _flip(call: Call, x: Value, axes: list[int]) -> Value:
    for axis in axes if x.rank else ():
        x = take(x, axis, -call.graph.iota(x.shape[axis]) + x.shape[axis] - 1)
    return x
