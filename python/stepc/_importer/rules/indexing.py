"""Reading and writing at positions that tensors give."""

from typing import Any

import torch

from ..._graph import Operand, Value
from ..._sizes import Size, product
from ...errors import InputError
from ..table import Call, UnsupportedCase, rule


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


def _cropped(x: Value, like: Value, but: int | None = None) -> Value:
    for axis, size in enumerate(like.shape):
        if but is None or axis != but % x.rank:
            x = x.slice(axis, 0, size)
    return x


@rule("embedding")
def _embedding(
    call: Call, weight: Value, indices: Value, padding: int, by_frequency: bool, sparse: bool
) -> Value:
    if by_frequency:
        raise UnsupportedCase("scale_grad_by_freq")
    check_integers(call, indices, "the indices of an embedding", torch.int32)
    rows = take(weight, 0, indices)
    if padding < 0:
        return rows
    return indices.reshape([*indices.shape, 1]).equals(padding).choose(rows.detach(), rows)


@rule("index_select")
def _index_select(call: Call, x: Value, axis: int, indices: Value) -> Value:
    return take(x.reshape(x.shape or [1]), axis, indices).reshape(call.shape)


@rule("gather")
def _gather(call: Call, x: Value, axis: int, indices: Value) -> Value:
    return _cropped(x, indices, but=axis).apply("gather", axis, indices)


@rule("one_hot")
def _one_hot(call: Call, labels: Value, classes: int) -> Value:
    check_integers(call, labels, "the labels of one_hot")
    ((labels >= 0) & (labels < classes)).check(labels, f"a label is not from 0 to {classes - 1}")
    return labels.reshape([*labels.shape, 1]).equals(call.graph.iota(classes))


class _Indexed:
    """x[indices] as rows of a table [before, rows, after], in which the indexed axes are one."""

    def __init__(self, x: Value, indices: list[Value | None]) -> None:
        axes = [axis for axis, index in enumerate(indices) if index is not None]
        if any(index is not None and index.dtype == torch.bool for index in indices):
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
        while values.rank > self.table.rank - 1 + self.positions.rank:
            values = values.reshape(values.shape[1:])
        values = values.broadcast([*self._before, *self.positions.shape, *self._after])
        values = values.reshape([*self._before, self.positions.count, *self._after])
        positions = self.positions.along(self.axis, self.table.rank)
        table = scattered(self.table, self.axis, positions, values, accumulate)
        inverse = sorted(range(len(self._order)), key=self._order.__getitem__)
        return table.reshape(self._moved_shape).permute(inverse)


def scattered(x: Value, axis: int, indices: Value, values: Value, accumulate: bool) -> Value:
    """`indices` stretch over the values. Unless they accumulate, equal indices leave their mean,
    where PyTorch leaves any one of them."""

    def sums(terms: Value) -> Value:
        return terms.cast(torch.float32).apply("scatter_add", axis, indices, x.shape[axis])

    if x.dtype != torch.float32:
        check_fits_float32(values)
    if accumulate:
        return x + sums(values).cast(x.dtype)
    counts = sums(x.graph.full(indices.shape, 1, torch.float32))
    return (counts > 0).choose((sums(values) / counts.maximum(1)).cast(x.dtype), x)


def check_fits_float32(x: Value) -> None:
    if x.dtype == torch.float64:
        raise UnsupportedCase("this works on float32, not float64")
    if x.dtype == torch.int64:
        (x.apply("abs") <= 1 << 24).check(x, "stepc does this exactly only for integers up to 2^24")


@rule("index.Tensor", "_unsafe_index")
def _index(call: Call, x: Value, indices: list[Value | None]) -> Value:
    indexed = _Indexed(x, indices)
    return take(indexed.table, indexed.axis, indexed.positions)


@rule("index_put", "_unsafe_index_put")
def _index_put(
    call: Call, x: Value, indices: list[Value | None], values: Value, accumulate: bool
) -> Value:
    *skipped, mask = indices
    values = values.cast(x.dtype)
    if mask is not None and mask.dtype == torch.bool and all(i is None for i in skipped):
        trailing = x.rank - len(skipped) - mask.rank
        if product(values.shape[: max(values.rank - trailing, 0)]) == 1:
            values = values.reshape(values.shape[max(values.rank - trailing, 0) :])
            mask = mask.reshape([*mask.shape, *[1] * trailing])
            return mask.choose(x + values if accumulate else values, x)
    return _Indexed(x, indices).put(values, accumulate)


def _scatter(
    call: Call, x: Value, axis: int, indices: Value, source: Operand, accumulate: bool
) -> Value:
    values = call.graph.lift(source).cast(x.dtype)
    values = _cropped(values, indices) if values.rank else values.broadcast(indices.shape)
    parts = [x]
    others = [other for other in range(x.rank) if other != axis % x.rank]
    for other in others:
        parts.append(parts[-1].slice(other, 0, indices.shape[other]))
    result = scattered(parts.pop(), axis, indices, values, accumulate)
    for other in reversed(others):
        result = parts.pop().overwritten(result, other, 0)
    return result


@rule("scatter.src", "scatter.value")
def _scatter_over(call: Call, x: Value, axis: int, indices: Value, source: Operand) -> Value:
    return _scatter(call, x, axis, indices, source, accumulate=False)


@rule("scatter_add")
def _scatter_add(call: Call, x: Value, axis: int, indices: Value, source: Value) -> Value:
    return _scatter(call, x, axis, indices, source, accumulate=True)


@rule("flip")
def _flip(call: Call, x: Value, axes: list[int]) -> Value:
    for axis in axes if x.rank else ():
        x = take(x, axis, -call.graph.iota(x.shape[axis]) + x.shape[axis] - 1)
    return x
