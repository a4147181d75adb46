"""Calls that torch.export cannot trace, or only for one batch size, and stand-ins that it can.

A stand-in returns NotImplemented to leave the call as it is.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules import transformer
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils import _pytree as pytree

from .. import _custom


def _is_symbolic(*sizes: Any) -> bool:
    return any(isinstance(size, torch.SymInt | torch.SymFloat) for size in sizes)


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Any:
    if not _is_symbolic(num_classes):
        return NotImplemented
    classes = torch.arange(num_classes)
    # Indexing makes the step refuse a label that is no class, as one_hot would.
    labels = classes.index_select(0, tensor.flatten()).view_as(tensor)
    return (labels.unsqueeze(-1) == classes).long()


def _diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    if not _is_symbolic(offset):
        return NotImplemented
    matrices = input.movedim((dim1, dim2), (-2, -1))
    if offset < 0:
        matrices, offset = matrices.mT, -offset
    return matrices.narrow(-1, offset, matrices.shape[-1] - offset).diagonal(0, -2, -1)


def _diag(input: Tensor, diagonal: int = 0) -> Any:
    if not _is_symbolic(diagonal, *input.shape):
        return NotImplemented
    if input.ndim == 2:
        part = _diagonal(input, diagonal) if _is_symbolic(diagonal) else input.diagonal(diagonal)
        return part.clone()
    distance = diagonal if diagonal >= 0 else -diagonal
    positions = torch.arange(input.shape[0] + distance)
    padded = torch.cat([input, input.new_zeros(distance)]) if distance != 0 else input
    entries = padded[:, None] if diagonal >= 0 else padded
    return torch.where(positions[:, None] + diagonal == positions, entries, input.new_zeros(()))


def _fill_diagonal(self: Tensor, fill_value: float, wrap: bool = False) -> Any:
    if self.ndim != 2 or wrap:
        return NotImplemented
    rows, columns = (torch.arange(size) for size in self.shape)
    return self.masked_fill_(rows[:, None] == columns, fill_value)


def _triangle(keeps: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Any]:
    def triangle(input: Tensor, diagonal: int = 0) -> Any:
        if not _is_symbolic(diagonal):
            return NotImplemented
        rows, columns = (torch.arange(size) for size in input.shape[-2:])
        return torch.where(keeps(columns, rows[:, None] + diagonal), input, input.new_zeros(()))

    return triangle


def _tensor_of_sizes(data: Any, dtype: torch.dtype | None = None, **_: Any) -> Any:
    if not _is_symbolic(*pytree.tree_leaves(data)):
        return NotImplemented
    leaves = pytree.tree_leaves(data)
    has_floats = any(isinstance(leaf, float | torch.SymFloat) for leaf in leaves)
    dtype = dtype or (torch.float32 if has_floats else torch.int64)

    def build(part: Any) -> Tensor:
        if isinstance(part, list | tuple):
            return torch.stack([build(item) for item in part])
        return torch.full((), part, dtype=dtype)

    return build(data)


def _take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Any:
    if dim is None:
        return NotImplemented
    axes = [axis for axis in range(input.ndim) if axis != dim % input.ndim]
    sizes = [list(input.shape), list(indices.shape)]
    for own, other in (sizes, sizes[::-1]):
        for axis in axes:
            own[axis] = other[axis] if own[axis] == 1 else own[axis]
    return input.expand(sizes[0]).gather(dim, indices.expand(sizes[1]))


def _gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Any:
    """PyTorch's own branches on whether a variance is negative."""
    variance = var if isinstance(var, Tensor) else torch.full((), var)
    torch._assert_async((variance >= 0).all(), "a variance is negative")
    if 0 < variance.ndim < input.ndim:
        variance = variance[..., None]
    variance = variance + (variance.clamp(min=eps) - variance).detach()
    losses = (variance.log() + (input - target) ** 2 / variance + full * math.log(math.tau)) / 2
    return losses if reduction == "none" else getattr(losses, reduction)()


def _set_data(self: Tensor, value: Tensor) -> None:
    self.detach().copy_(value.detach())


@contextlib.contextmanager
def traceable_modules() -> Iterator[None]:
    """Batch norm with momentum=None reads its count of batches as a Python number, and
    transformers look at a mask's values, only to choose a faster kernel."""
    usual = _BatchNorm.forward

    def forward(self: Any, x: Tensor) -> Tensor:
        if self.momentum is not None or not (self.training and self.track_running_stats):
            return usual(self, x)
        running = (self.running_mean, self.running_var)
        mean, variance = map(torch.zeros_like, running)
        y = F.batch_norm(x, mean, variance, self.weight, self.bias, True, 1.0, self.eps)
        count = self.num_batches_tracked.add_(1)
        for average, new in zip(running, (mean, variance), strict=True):
            average.add_((new - average) / count)
        return y

    def is_declared_causal(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
        return is_causal is True

    with (
        mock.patch.object(_BatchNorm, "forward", forward),
        mock.patch.object(transformer, "_detect_is_causal_mask", is_declared_causal),
    ):
        yield


def accessor(name: str, method: str) -> Any:
    return getattr(getattr(Tensor, name), method)


GET_DATA, SET_DATA = accessor("data", "__get__"), accessor("data", "__set__")
REWRITES: dict[Any, Callable[..., Any]] = {
    _custom.apply: _custom.traced,
    F.one_hot: _one_hot,
    F.gaussian_nll_loss: _gaussian_nll_loss,
    Tensor.fill_diagonal_: _fill_diagonal,
    GET_DATA: Tensor.detach,
    SET_DATA: _set_data,
    **dict.fromkeys((torch.tensor, torch.as_tensor), _tensor_of_sizes),
    **dict.fromkeys((torch.take_along_dim, Tensor.take_along_dim), _take_along_dim),
    **dict.fromkeys((torch.diag, Tensor.diag), _diag),
    **dict.fromkeys((torch.diagonal, Tensor.diagonal), _diagonal),
    **dict.fromkeys((torch.triu, Tensor.triu), _triangle(torch.ge)),
    **dict.fromkeys((torch.tril, Tensor.tril), _triangle(torch.le)),
}
