"""Reshaping, reordering, cutting and joining."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._graph import Operand, Value
from ..._sizes import Batched, NeedsFixedBatchError, Size, terms_of
from ..table import Call, add_rules, rule

_UNBOUNDED = 1 << 62


def as_size(number: Operand) -> Size:
    if isinstance(number, Value | float):
        raise NeedsFixedBatchError("it uses a position that is no multiple of the batch size")
    return number


def stretched(x: Value, shape: Sequence[Size]) -> Value:
    """Broadcasts as an assignment does, which may drop leading axes of size 1."""
    return x.reshape(x.shape[max(x.rank - len(shape), 0) :]).broadcast(shape)


def _bound(index: Operand, size: Size) -> tuple[bool, Size]:
    """Python's rule for a slice's bound: whether it counts from the end, and how far from there.

    PyTorch's shape for the result is no guide: x[:100] is all of a small batch, not of every one.
    """
    position = as_size(index)
    distance = -position if position < 0 else position
    is_beyond = (isinstance(distance, int) and distance >= _UNBOUNDED) or (
        distance == size or not distance <= size
    )
    return (position >= 0, 0) if is_beyond else (position < 0, position)


def _run(x: Value, axis: int, start: tuple[bool, Size], length: Size, step: int = 1) -> Value:
    size, (from_end, offset) = x.shape[axis], start
    is_whole = step == 1 and all(
        terms_of(n)[1] == terms_of(size)[1] for n in (length, offset or size)
    )
    if (isinstance(size, int) and isinstance(offset, int) and isinstance(length, int)) or is_whole:
        return x.slice(axis, size * from_end + offset, length, step)
    return x.run(axis, x.graph.lift(size * from_end).cast(torch.int64) + offset, length, step)


@rule("slice")
def _slice(call: Call, x: Value, axis: int, start: Any, end: Any, step: int) -> Value:
    size = x.shape[axis]
    first, last = _bound(start or 0, size), _bound(_UNBOUNDED if end is None else end, size)
    if isinstance(size, Batched) and (first[0], last) == (False, (True, 0)) and first[1] < step:
        return _run(x, axis, first, size // step, step)
    span = size * (last[0] - first[0]) + (last[1] - first[1])
    return _run(x, axis, first, -(-span // step), step)


@rule("narrow.default")
def _narrow(call: Call, x: Value, axis: int, start: Operand, length: Operand) -> Value:
    if isinstance(start, Value):
        return x.run(axis, (start < 0).choose(start + x.shape[axis], start), as_size(length))
    return _run(x, axis, (start < 0, as_size(start)), as_size(length))


@rule("select.int")
def _select(call: Call, x: Value, axis: int, index: Operand) -> Value:
    shape = [size for i, size in enumerate(x.shape) if i != axis % x.rank]
    return _narrow(call, x, axis, index, 1).reshape(shape)


def _pieces(x: Value, axis: int, lengths: Sequence[Any]) -> list[Value | None]:
    pieces: list[Value | None] = []
    start: Size = 0
    for length in map(as_size, lengths):
        pieces.append(x.slice(axis, start, length) if length != 0 else None)
        start += length
    return pieces


@rule("split", "split_with_sizes", "unsafe_split")
def _split(call: Call, x: Value, length: Any, axis: int) -> list[Value | None]:
    if isinstance(length, list):
        return _pieces(x, axis, length)
    size, length = x.shape[axis], as_size(length)
    if isinstance(size, Batched):
        return _pieces(x, axis, [length] * int(size // as_size(length)))
    return _pieces(x, axis, [min(length, size - start) for start in range(0, size, length)])


@rule("chunk", "unsafe_chunk")
def _chunk(call: Call, x: Value, count: int, axis: int) -> list[Value | None]:
    size = x.shape[axis]
    return _split(call, x, size // count if isinstance(size, Batched) else -(-size // count), axis)


@rule("cat")
def _concatenate(call: Call, values: list[Value | None], axis: int) -> Value:
    return call.graph.concat([x.cast(call.dtype) for x in values if x is not None], axis)


@rule("stack")
def _stack(call: Call, values: list[Value], axis: int) -> Value:
    shape = list(call.shape)
    shape[axis] = 1
    return _concatenate(call, [x.reshape(shape) for x in values], axis)


@rule("transpose")
def _transpose(call: Call, x: Value, first: int, second: int) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return x.permute(order)


@rule("repeat")
def _repeat(call: Call, x: Value, counts: list[Size]) -> Value:
    x = x.reshape([1] * (len(counts) - x.rank) + list(x.shape))
    for axis, count in enumerate(counts):
        x = repeated(x, axis, as_size(count), interleaved=False)
    return x


def repeated(x: Value, axis: int, count: Size, *, interleaved: bool) -> Value:
    if count == 1:
        return x
    axis %= x.rank
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    narrow, wide = ((size, 1), (size, count)) if interleaved else ((1, size), (count, size))
    x = x.reshape([*before, *narrow, *after]).broadcast([*before, *wide, *after])
    return x.reshape([*before, size * count, *after])


@rule("repeat_interleave.self_int")
def _repeat_interleave(call: Call, x: Value, count: Size, axis: int | None) -> Value:
    x = x.reshape([x.count]) if axis is None else x
    return repeated(x, axis or 0, as_size(count), interleaved=True)


@rule("roll")
def _roll(call: Call, x: Value, shifts: list[Any], axes: list[int]) -> Value:
    x = x if axes and x.rank else x.reshape([x.count])
    for shift, axis in zip(shifts, axes or [0], strict=True):
        size = x.shape[axis]
        if isinstance(size, int) and isinstance(shift, int):
            cut = -shift % size
            x = _concatenate(call, _pieces(x, axis, [cut, size - cut])[::-1], axis)
            continue
        source = (call.graph.iota(size) - shift).cast(torch.float64)
        source -= (source / size).apply("floor") * size
        x = x.apply("gather", axis, source.cast(torch.int64).along(axis, x.rank))
    return x.reshape(call.shape)


def _offsets(x: Value) -> Value:
    """How far each element of x's matrices lies above the diagonal."""
    return x.graph.iota(x.shape[-1]) - x.graph.iota(x.shape[-2]).along(0, 2)


@rule("diagonal")
def _diagonal(call: Call, x: Value, offset: int, first: int, second: int) -> Value:
    axes = [first % x.rank, second % x.rank]
    matrices = x.permute([axis for axis in range(x.rank) if axis not in axes] + axes)
    *leading, rows, columns = matrices.shape
    # Where the shorter side depends on the batch size, comparing them asks for a fixed one.
    length = min(rows + min(offset, 0), columns - max(offset, 0))
    steps = call.graph.iota(length)
    positions = (steps + max(-offset, 0)) * columns + steps + max(offset, 0)

    def look(whole: Value) -> Value:
        flat = whole.reshape([*leading, rows * columns])
        return flat.apply("gather", -1, positions.along(-1, flat.rank))

    def restore(whole: Value, new: Value) -> Value:
        last = call.graph.lift(length).cast(torch.int64) - 1
        source = (call.graph.iota(rows) + min(offset, 0)).maximum(0).minimum(last)
        by_row = new.apply("gather", -1, source.along(-1, new.rank)).reshape([*leading, rows, 1])
        return _offsets(whole).equals(offset).choose(by_row, whole)

    return matrices.viewed(look, restore)


def _zero_unless(keeps: Callable[[Value, Any], Value]) -> Callable[..., Value]:
    return lambda call, x, offset: keeps(_offsets(x), offset).choose(x, False)


# fmt: off
add_rules({
    "view.default reshape _unsafe_view view_as reshape_as flatten unflatten squeeze unsqueeze": (
        lambda call, x, *_: x.reshape(call.shape)
    ),
    "expand expand_as broadcast_to": lambda call, x, *_: x.broadcast(call.shape),
    "broadcast_tensors": lambda call, values: [x.broadcast(call.shape) for x in values],
    "permute": lambda call, x, order: x.permute(order),
    "t numpy_T": lambda call, x: x.permute(range(x.rank)[::-1]),
    "unbind": lambda call, x, axis: [_select(call, x, axis, i) for i in range(x.shape[axis])],
    "triu": _zero_unless(Value.__ge__),
    "tril": _zero_unless(Value.__le__),
})
# fmt: on
