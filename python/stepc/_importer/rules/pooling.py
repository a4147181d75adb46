"""Pooling. What the library's 2-D windows do not cover is done one axis after another."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._graph import Value
from ..._sizes import Batched, product
from ..table import Call, add_rules, rule
from .convolution import as_images, pair
from .indexing import positions_along, scattered
from .ordering import first_where
from .resampling import resampled

# The positions that each result reads along one axis, [results, taps], and which of them count.
# Those that do not count repeat one that does.
Windows = tuple[Tensor, Tensor]


def _windows(starts: Tensor, ends: Tensor, taps: int, spacing: int = 1) -> Windows:
    """A start may lie before 0, in the padding."""
    positions = starts[:, None] + torch.arange(taps) * spacing
    first, last = starts % spacing, ends - 1 - (ends - 1 - starts) % spacing
    inside = positions.clamp(first.maximum(starts)[:, None], last[:, None])
    return inside, inside == positions


def _sliding_windows(call: Call, x: Value, rank: int, *settings: Sequence[int]) -> list[Windows]:
    """The settings are the window, the stride, the padding and the dilation."""
    windows = []
    for axis in range(-rank, 0):
        taps, stride, padding, spacing = ((list(setting) * rank)[axis] for setting in settings)
        starts = torch.arange(int(call.shape[axis])) * stride - padding
        ends = (starts + (taps - 1) * spacing + 1).clamp(max=int(x.shape[axis]))
        windows.append(_windows(starts, ends, taps, spacing))
    return windows


def _adaptive_windows(length: int, count: int) -> Windows:
    starts = torch.arange(count) * length // count
    ends = -(-torch.arange(1, count + 1) * length // count)
    return _windows(starts, ends, int((ends - starts).max()))


def _pooled(call: Call, x: Value, rank: int, pool: Callable[..., Value]) -> Value:
    """`pool` takes images, and a function from a setting and its neutral value to a pair."""
    if isinstance(x.shape[-rank - 1], Batched):  # The library's channels cannot be the batch.
        x = x.reshape([*x.shape[:-rank], 1, *x.shape[-rank:]])
    if rank < 3:
        return pool(as_images(x, rank), lambda s, one: pair(s, rank, one)).reshape(call.shape)
    # Planes first, then depth, which keeps the first maximum in reading order.
    stacks = product(x.shape[:-3])
    planes = pool(x.reshape([stacks, *x.shape[-3:]]), lambda s, _: (list(s) * 3)[-2:])
    columns = planes.reshape([stacks, 1, x.shape[-3], product(planes.shape[2:])])
    return pool(columns, lambda s, neutral: [s[0], neutral]).reshape(call.shape)


def _max_pool(rank: int, *, with_indices: bool) -> Callable[..., Any]:
    def apply(call: Call, x: Value, window: Any, stride: Any, padding: Any, *rest: Any) -> Any:
        (dilation, ceil_mode), stride = rest, stride or window

        def pool(images: Value, pick: Any) -> Value:
            settings = (pick(window, 1), pick(stride, 1), pick(padding, 0))
            return images.apply("max_pool2d", *settings, ceil_mode, pick(dilation, 1))

        maxima = _pooled(call, x, rank, pool)
        if not with_indices:
            return maxima
        windows = _sliding_windows(call, x, rank, window, stride, padding, dilation)
        return maxima, _maxima_at(call, x, _as_values(call, x, windows))[1]

    return apply


def _average_pool(rank: int) -> Callable[..., Value]:
    def apply(call: Call, x: Value, window: Any, stride: Any, padding: Any, *rest: Any) -> Value:
        (ceil_mode, counts_padding, divisor), stride = (*rest, None)[:3], stride or window
        if divisor is not None:
            windows = _sliding_windows(call, x, rank, window, stride, padding, [1])
            sums = resampled(call, x, [(at, counts.float()) for at, counts in windows])
            return sums * (1 / int(divisor))

        def pool(images: Value, pick: Any) -> Value:
            settings = (pick(window, 1), pick(stride, 1), pick(padding, 0))
            return images.apply("avg_pool2d", *settings, ceil_mode, not counts_padding)

        return _pooled(call, x, rank, pool)

    return apply


def _as_values(call: Call, x: Value, windows: list[Windows]) -> list[Value | None]:
    """None for windows that lie side by side, which need no copy."""
    return [
        None
        if at.flatten().tolist() == list(range(x.shape[axis]))
        else call.table(at.flatten()).along(axis, x.rank)
        for axis, (at, _) in enumerate(windows, -len(windows))
    ]


def _maxima_at(call: Call, x: Value, positions: list[Value | None]) -> tuple[Value, Value]:
    """With their indices. Each of the last axes has the positions of all its windows in a row."""
    rank = len(positions)
    indices = positions_along(x.reshape([*x.shape[:-rank], product(x.shape[-rank:])]), -1)
    indices = indices.reshape(x.shape[-rank:]).broadcast(x.shape)
    for axis in range(-1, -rank - 1, -1):
        if positions[axis] is not None:
            x, indices = (t.apply("gather", axis, positions[axis]) for t in (x, indices))
        shape, count = list(x.shape), call.shape[axis]
        taps, before, after = shape[axis] // count, shape[:axis], shape[axis:][1:]
        x, indices = (
            t.reshape([product(before) * count, 1, taps, product(after)]) for t in (x, indices)
        )
        maxima = x.apply("max_pool2d", [taps, 1], [taps, 1], [0, 0], False, [1, 1])
        indices = first_where(x.equals(maxima) | ~x.equals(x), indices, 2)
        x, indices = (t.reshape([*before, count, *after]) for t in (maxima, indices))
    return x, indices


def _adaptive(call: Call, x: Value, rank: int) -> list[Windows]:
    return [_adaptive_windows(int(x.shape[i]), int(call.shape[i])) for i in range(-rank, 0)]


@rule("adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d")
def _adaptive_maxima(call: Call, x: Value, sizes: list[int]) -> tuple[Value, Value]:
    return _maxima_at(call, x, _as_values(call, x, _adaptive(call, x, len(sizes))))


@rule("adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d")
def _adaptive_averages(call: Call, x: Value, sizes: list[int]) -> Value:
    rank = len(sizes)
    if all(size == 1 for size in sizes):
        return x.mean(range(-rank, 0), keep=True)
    lengths = [int(length) for length in x.shape[-rank:]]
    if x.rank == 4 and rank == 2 and not any(n % m for n, m in zip(lengths, sizes, strict=True)):
        window = [length // size for length, size in zip(lengths, sizes, strict=True)]
        return x.apply("avg_pool2d", window, window, [0, 0], False, False)
    windows = _adaptive(call, x, rank)
    return resampled(
        call, x, [(at, counts.float() / counts.sum(1, True)) for at, counts in windows]
    )


@rule("fractional_max_pool2d", "fractional_max_pool3d")
def _fractional_maxima(
    call: Call, x: Value, window: list[int], sizes: list[int], draws: Value
) -> tuple[Value, Value]:
    """`draws` shift the windows of each sample and channel. In 2-D the width's comes first."""
    rank = len(sizes)
    positions: list[Value | None] = []
    for index, (taps, count) in enumerate(zip(window, sizes, strict=True)):
        last = int(x.shape[index - rank]) - taps
        stride = last / max(count - 1, 1)
        draw = (
            draws.detach()
            .slice(-1, 1 - index if rank == 2 else index, 1)
            .reshape([*draws.shape[:-1], 1, 1])
        )
        number = call.graph.iota(count).along(0, 2)
        starts = ((draw + number) * stride).apply("floor") - (draw * stride).apply("floor")
        starts = number.equals(count - 1).choose(last, starts.cast(torch.int64))
        spread = [count * taps if axis == index else 1 for axis in range(rank)]
        positions.append((starts + call.graph.iota(taps)).reshape([*x.shape[:-rank], *spread]))
    return _maxima_at(call, x, positions)


@rule("max_unpool2d", "max_unpool3d")
def _unpool(call: Call, x: Value, indices: Value, sizes: list[int], *_: Any) -> Value:
    leading = x.shape[: -len(sizes)]
    x, indices = (t.reshape([*leading, product(x.shape[len(leading) :])]) for t in (x, indices))
    zeros = call.graph.full([*leading, product(sizes)], 0, x.dtype)
    return scattered(zeros, -1, indices, x, accumulate=False).reshape(call.shape)


# fmt: off
add_rules({
    **{f"max_pool{n}d": _max_pool(n, with_indices=False) for n in (1, 2, 3)},
    **{f"max_pool{n}d_with_indices": _max_pool(n, with_indices=True) for n in (1, 2, 3)},
    **{f"avg_pool{n}d": _average_pool(n) for n in (1, 2, 3)},
})
# fmt: on
