"""Interpolation, padding and adaptive averages: linear maps that treat each axis alone.

PyTorch itself gives each axis's matrix, by running the operation on an identity, so its edge
conventions need no second definition here.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._graph import Value
from ..._sizes import product
from ..table import Call, add_rules, rule
from .views import repeated

_MOST_TAPS = 4  # With more, a matrix product is the cheaper way.

# From the number of a spatial axis and [1, channels, length] to [1, channels, new length].
Probe = Callable[[int, Tensor], Tensor]


def _mix(call: Call, x: Value, axis: int, matrix: Tensor) -> Value:
    """`matrix` is [new length, length]."""
    count, length = matrix.shape
    if count % length == 0 and torch.equal(
        matrix, torch.eye(length).repeat_interleave(count // length, dim=0)
    ):
        return repeated(x, axis, count // length, interleaved=True)
    taps = int((matrix != 0).sum(1).max())
    if taps > _MOST_TAPS:
        shape = [*x.shape[:axis], count, *x.shape[axis + 1 :]]
        lines = x.reshape([product(x.shape[:axis]), length, product(x.shape[axis + 1 :])])
        return call.table(matrix.contiguous()).apply("matmul", lines).reshape(shape)
    positions = matrix.abs().topk(taps).indices
    weights = matrix.gather(1, positions)
    positions = torch.where(weights == 0, positions[:, :1], positions)
    terms = []
    for tap in range(taps):
        position, weight = (call.table(t[:, tap].clone()) for t in (positions, weights))
        picked = x.apply("gather", axis, position.along(axis, x.rank))
        is_copy = bool((weights[:, tap] == 1).all())
        terms.append(picked if is_copy else picked * weight.along(axis, x.rank))
    return sum(terms[1:], terms[0])


def _resampled(call: Call, x: Value, rank: int, probe: Probe) -> Value:
    """Channels go last meanwhile, as they lie in memory, so that whole pixels are copied."""
    first = x.rank - rank - 1
    x = x.move_axis(first, -1)
    for index in range(rank):
        identity = torch.eye(int(x.shape[first + index]))
        x = _mix(call, x, first + index, probe(index, identity[None])[0].T)
    return x.move_axis(-1, first)


def _interpolation(mode: str, rank: int, *, antialias: bool = False) -> Callable[..., Value]:
    def apply(call: Call, x: Value, size: Any, *rest: Any) -> Value:
        align_corners, *given = rest if mode in ("linear", "bicubic") else (None, *rest)
        scales = (
            (given[0] or [None] * rank)
            if len(given) == 1 and not isinstance(given[0], float)
            else given
        )

        def probe(index: int, lines: Tensor) -> Tensor:
            length, scale = int(call.shape[index - rank]), scales[index]
            if mode.startswith("nearest"):
                name = (
                    "_upsample_nearest_exact1d" if mode == "nearest-exact" else "upsample_nearest1d"
                )
                result: Tensor = getattr(torch.ops.aten, name)(lines, [length], scale)
                return result
            kind = "bilinear" if mode == "linear" else mode
            name = f"_upsample_{kind}2d_aa" if antialias else f"upsample_{kind}2d"
            planes = getattr(torch.ops.aten, name).default(
                lines[:, :, None], [1, length], align_corners, None, scale
            )
            return torch.Tensor.squeeze(planes, 2)

        return _resampled(call, x, rank, probe)

    return apply


def _adaptive_averages(call: Call, x: Value, sizes: Sequence[int]) -> Value:
    rank = len(sizes)
    lengths = [int(length) for length in x.shape[-rank:]]
    if all(size == 1 for size in sizes):
        return x.mean(range(-rank, 0), keep=True)
    if x.rank == 4 and rank == 2 and not any(n % m for n, m in zip(lengths, sizes, strict=True)):
        window = [length // size for length, size in zip(lengths, sizes, strict=True)]
        return x.apply("avg_pool2d", window, window, [0, 0], False, False)
    return _resampled(call, x, rank, lambda i, lines: F.adaptive_avg_pool1d(lines, sizes[i]))


@rule("pad")
def _pad(call: Call, x: Value, amounts: list[Any], mode: str, value: float | None) -> Value:
    pairs = [(int(a), int(b)) for a, b in zip(amounts[::2], amounts[1::2], strict=True)]
    if mode != "constant":
        return _resampled(call, x, len(pairs), lambda i, lines: F.pad(lines, pairs[-1 - i], mode))
    for index, (before, after) in enumerate(pairs):
        axis = -1 - index
        x = x.apply("pad", axis, max(before, 0), max(after, 0), value or 0)
        x = x.slice(axis, max(-before, 0), call.shape[axis])
    return x


def _padding(mode: str) -> Callable[..., Value]:
    return lambda call, x, amounts, value=None: _pad(call, x, amounts, mode, value)


# fmt: off
add_rules({
    **{f"upsample_nearest{n}d": _interpolation("nearest", n) for n in (1, 2, 3)},
    **{f"_upsample_nearest_exact{n}d": _interpolation("nearest-exact", n) for n in (1, 2, 3)},
    "upsample_linear1d": _interpolation("linear", 1),
    "upsample_bilinear2d": _interpolation("linear", 2),
    "upsample_trilinear3d": _interpolation("linear", 3),
    "upsample_bicubic2d": _interpolation("bicubic", 2),
    "_upsample_bilinear2d_aa": _interpolation("linear", 2, antialias=True),
    "_upsample_bicubic2d_aa": _interpolation("bicubic", 2, antialias=True),
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d "
    "_adaptive_avg_pool2d _adaptive_avg_pool3d": _adaptive_averages,
    "constant_pad_nd": _padding("constant"),
    "reflection_pad1d reflection_pad2d reflection_pad3d": _padding("reflect"),
    "replication_pad1d replication_pad2d replication_pad3d": _padding("replicate"),
})
# fmt: on
