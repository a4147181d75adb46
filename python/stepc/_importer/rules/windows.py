"""Convolution and pooling. The library's are 2-D, so 1-D ones get a height of 1."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._graph import Value
from ..._sizes import product
from ..table import Call, UnsupportedCase, add_rules, rule


def _pair(setting: Sequence[int], rank: int, neutral: int) -> list[int]:
    return [neutral] * (2 - rank) + list(setting) * (rank // len(setting))


def _as_images(x: Value, rank: int) -> Value:
    """`rank` counts the spatial axes. The batch axis may be missing."""
    return x.reshape(
        [product(x.shape[: -rank - 1]), x.shape[-rank - 1], *[1] * (2 - rank), *x.shape[-rank:]]
    )


@rule("convolution")
def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: list[int],
    padding: list[int] | str,
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Value:
    rank = weight.rank - 2
    if rank > 2:
        raise UnsupportedCase("3-D convolution")
    images, filters, spacing = (
        _as_images(x, rank),
        _as_images(weight, rank),
        _pair(dilation, rank, 1),
    )
    if isinstance(padding, str):
        totals = [d * (int(k) - 1) for d, k in zip(spacing, filters.shape[2:], strict=True)]
        margins = [total // 2 * (padding == "same") for total in totals]
        for axis, total in enumerate(totals if padding == "same" else ()):
            images = images.apply("pad", axis + 2, 0, total % 2, 0)
    else:
        margins = _pair(padding, rank, 0)
    settings = (filters, _pair(stride, rank, 1), margins, spacing, groups)
    if transposed:
        result = images.apply("conv_transpose2d", *settings, _pair(output_padding, rank, 0))
    else:
        result = images.apply("conv2d", *settings)
    return (result if bias is None else result + bias.along(1, 4)).reshape(call.shape)


def _pool(rank: int, pool: Callable[..., Value]) -> Callable[..., Value]:
    """`pool` takes images, and a function that gives the pair for a setting."""

    def apply(
        call: Call, x: Value, window: list[int], stride: list[int], padding: list[int], *rest: Any
    ) -> Value:
        def settings(pick: Callable[[list[int], int], list[int]]) -> list[Any]:
            return [pick, pick(window, 1), pick(stride or window, 1), pick(padding, 0), *rest]

        if rank < 3:
            images = _as_images(x, rank)
            return pool(images, *settings(lambda s, n: _pair(s, rank, n))).reshape(call.shape)
        # Planes first, then depth, which keeps the first maximum in reading order.
        stacks = product(x.shape[:-3])
        planes = x.reshape([stacks, *x.shape[-3:]])
        planes = pool(planes, *settings(lambda s, _: (list(s) * 3)[-2:]))
        columns = planes.reshape([stacks, 1, x.shape[-3], product(planes.shape[2:])])
        return pool(columns, *settings(lambda s, neutral: [s[0], neutral])).reshape(call.shape)

    return apply


def _maxima(x: Value, pick: Any, window: Any, stride: Any, padding: Any, *rest: Any) -> Value:
    dilation, ceil_mode = rest
    return x.apply("max_pool2d", window, stride, padding, ceil_mode, pick(dilation, 1))


def _averages(x: Value, pick: Any, window: Any, stride: Any, padding: Any, *rest: Any) -> Value:
    ceil_mode, counts_padding, divisor = (*rest, None)[:3]
    if divisor is not None:
        raise UnsupportedCase("divisor_override")
    return x.apply("avg_pool2d", window, stride, padding, ceil_mode, not counts_padding)


def _with_indices(values: Callable[..., Value]) -> Callable[..., Any]:
    return lambda *arguments: (values(*arguments), UnsupportedCase("the indices of the maxima"))


def _adaptive_maxima(call: Call, x: Value, sizes: list[int]) -> Value:
    """One axis after another, from the last, with each window filled up by its last element."""
    for axis in range(-1, -len(sizes) - 1, -1):
        length, count = int(x.shape[axis]), sizes[axis]
        starts = torch.arange(count) * length // count
        ends = -(-torch.arange(1, count + 1) * length // count)
        width = int((ends - starts).max())
        if length % count:
            positions = torch.minimum(starts[:, None] + torch.arange(width), ends[:, None] - 1)
            x = x.apply("gather", axis, call.table(positions.flatten()).along(axis, x.rank))
        shape = list(x.shape)
        columns = x.reshape([product(shape[:axis]), 1, shape[axis], product(shape[axis:][1:])])
        shape[axis] = count
        x = columns.apply("max_pool2d", [width, 1], [width, 1], [0, 0], False, [1, 1]).reshape(
            shape
        )
    return x


# fmt: off
add_rules({
    "conv1d conv2d conv3d": lambda call, x, weight, bias, stride, padding, dilation, groups: (
        _convolution(call, x, weight, bias, stride, padding, dilation, False, [0], groups)
    ),
    "conv_transpose1d conv_transpose2d conv_transpose3d": (
        lambda call, x, weight, bias, stride, padding, extra, groups, dilation:
        _convolution(call, x, weight, bias, stride, padding, dilation, True, extra, groups)
    ),
    **{f"max_pool{n}d": _pool(n, _maxima) for n in (1, 2, 3)},
    **{f"max_pool{n}d_with_indices": _with_indices(_pool(n, _maxima)) for n in (1, 2, 3)},
    **{f"avg_pool{n}d": _pool(n, _averages) for n in (1, 2, 3)},
    "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d": _with_indices(_adaptive_maxima),
})
# fmt: on
