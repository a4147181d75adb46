"""Interpolation and padding: linear maps that treat each axis alone.

PyTorch itself gives each axis's weights, by running the operation on a few combs, so its edge
conventions need no second definition here.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._graph import Value
from ..._sizes import product
from ..table import Call, UnsupportedCase, add_rules, rule
from .views import repeated

_MOST_GATHERS = 4  # With more, a matrix product is the cheaper way.
_REACH = {"nearest": 1, "nearest_exact": 1, "bilinear": 2, "bicubic": 4}

Taps = tuple[Tensor, Tensor]  # Positions and their weights, both [new length, taps].


def _probe(operation: Callable[[Tensor], Tensor], length: int, reach: int) -> Taps:
    """`operation` maps [1, channels, length], and each result reads at most `reach` neighbours.

    Each result meets only one tooth of a comb: ones give its weight, and numbers its position.
    """
    # Which neighbour is the nearest depends on rounding, so that is asked in the step's own type.
    dtype = torch.float32 if reach == 1 else torch.float64
    numbers, reach = torch.arange(length), min(reach, length)
    combs = (numbers % reach == torch.arange(reach)[:, None]).to(dtype)
    weights, moments = operation(torch.cat([combs, combs * numbers])[None])[0].T.chunk(2, dim=1)
    return (moments / weights).nan_to_num().round().clamp(0, length - 1).long(), weights


def _mix(call: Call, x: Value, axis: int, positions: Tensor, weights: Tensor) -> Value:
    count, length = len(positions), int(x.shape[axis])
    taps = int((weights != 0).sum(1).max())
    if taps > _MOST_GATHERS:
        matrix = weights.new_zeros(count, length).scatter_add_(1, positions, weights).float()
        shape = [*x.shape[:axis], count, *x.shape[axis + 1 :]]
        lines = x.reshape([product(x.shape[:axis]), length, product(x.shape[axis + 1 :])])
        return call.table(matrix).apply("matmul", lines).reshape(shape)
    heaviest = weights.abs().topk(taps).indices
    positions, weights = positions.gather(1, heaviest), weights.gather(1, heaviest).float()
    positions = torch.where(weights == 0, positions[:, :1], positions)
    terms = []
    for position, weight in zip(positions.T.contiguous(), weights.T.contiguous(), strict=True):
        if torch.equal(position, torch.arange(length).repeat_interleave(count // length)):
            picked = repeated(x, axis, count // length, interleaved=True)
        else:
            picked = x.apply("gather", axis, call.table(position.clone()).along(axis, x.rank))
        if not (weight == 1).all():
            picked *= call.table(weight.clone()).along(axis, x.rank)
        terms.append(picked)
    return sum(terms[1:], terms[0])


def resampled(call: Call, x: Value, axes: Sequence[Taps]) -> Value:
    """Along the last axes. Channels go last meanwhile, as they lie in memory, so that whole pixels
    are copied."""
    first = x.rank - len(axes) - 1
    x = x.move_axis(first, -1)
    for axis, taps in enumerate(axes, first):
        x = _mix(call, x, axis, *taps)
    return x.move_axis(-1, first)


def _interpolation(mode: str, rank: int, *, antialias: bool = False) -> Callable[..., Value]:
    def resize(lines: Tensor, count: int, scale: float | None, align_corners: bool) -> Any:
        if _REACH[mode] == 1:
            name = "upsample_nearest1d" if mode == "nearest" else "_upsample_nearest_exact1d"
            return getattr(torch.ops.aten, name).default(lines, [count], scale)
        resize_planes = getattr(
            torch.ops.aten, f"_upsample_{mode}2d_aa" if antialias else f"upsample_{mode}2d"
        )
        planes = resize_planes.default(lines[:, :, None], [1, count], align_corners, None, scale)
        return planes[:, :, 0]

    def apply(call: Call, x: Value, size: Any, *rest: Any) -> Value:
        align_corners = _REACH[mode] > 1 and rest[0]
        scales: Any = rest[1:] if _REACH[mode] > 1 else rest
        if len(scales) == 1 and not isinstance(scales[0], float):
            scales = scales[0] or [None] * rank
        if _REACH[mode] > 1 and not x.dtype.is_floating_point:
            raise UnsupportedCase("interpolation of integers; convert them to float first")
        axes = []
        for axis, scale in enumerate(scales, -rank):
            length, count = int(x.shape[axis]), int(call.shape[axis])
            widening = math.ceil(length / max(count - 1, 1)) + 1 if antialias else 1
            operation = partial(resize, count=count, scale=scale, align_corners=align_corners)
            axes.append(_probe(operation, length, _REACH[mode] * widening))
        return resampled(call, x, axes)

    return apply


@rule("pad")
def _pad(call: Call, x: Value, amounts: list[Any], mode: str, value: float | None) -> Value:
    pairs = [(int(a), int(b)) for a, b in zip(amounts[::2], amounts[1::2], strict=True)][::-1]
    if mode != "constant":
        axes = [
            _probe(partial(F.pad, pad=margins, mode=mode), int(x.shape[axis]), reach=1)
            for axis, margins in enumerate(pairs, -len(pairs))
        ]
        return resampled(call, x, axes)
    for axis, (before, after) in enumerate(pairs, -len(pairs)):
        if before or after:
            x = x.apply("pad", axis, max(before, 0), max(after, 0), float(value or 0))
            x = x.slice(axis, max(-before, 0), call.shape[axis])
    return x


# fmt: off
add_rules({
    **{f"upsample_nearest{n}d": _interpolation("nearest", n) for n in (1, 2, 3)},
    **{f"_upsample_nearest_exact{n}d": _interpolation("nearest_exact", n) for n in (1, 2, 3)},
    "upsample_linear1d": _interpolation("bilinear", 1),
    "upsample_bilinear2d": _interpolation("bilinear", 2),
    "upsample_trilinear3d": _interpolation("bilinear", 3),
    "upsample_bicubic2d": _interpolation("bicubic", 2),
    "_upsample_bilinear2d_aa": _interpolation("bilinear", 2, antialias=True),
    "_upsample_bicubic2d_aa": _interpolation("bicubic", 2, antialias=True),
    "constant_pad_nd": lambda call, x, amounts, value: _pad(call, x, amounts, "constant", value),
})
# fmt: on
