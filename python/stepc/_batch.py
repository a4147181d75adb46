"""The arguments of one call, flattened."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ._graph import DTYPES, stored_dtype
from .errors import InputError

_CONSTANTS = (bool, int, str, type(None), torch.dtype)


def _is_numpy(leaf: Any) -> bool:
    return type(leaf).__module__ == "numpy"


def _plain(tree: Any) -> Any:
    """Mappings that PyTorch does not look into, such as a tokenizer's output, become dicts."""
    return pytree.tree_map_only(Mapping, lambda leaf: _plain(dict(leaf)), tree)


def _checked(name: str, leaf: Any) -> Any:
    if _is_numpy(leaf) and leaf.ndim == 0:
        leaf = leaf.item()
    if isinstance(leaf, (float, *_CONSTANTS)):
        return leaf
    if not isinstance(leaf, Tensor):
        hint = "convert it with torch.from_numpy" if _is_numpy(leaf) else "pass tensors or numbers"
        raise InputError(f"{name} is of type {type(leaf).__name__}; {hint}")
    if not leaf.is_cpu or leaf.layout is not torch.strided:
        raise InputError(f"{name} must be a dense tensor on the CPU")
    if stored_dtype(leaf.dtype) not in DTYPES:
        raise InputError(f"{name} is {leaf.dtype}, but stepc computes in float32; use .float()")
    if leaf.numel() == 0:
        raise InputError(f"{name} is empty: its shape is {list(leaf.shape)}")
    return leaf


@dataclass(frozen=True)
class Batch:
    names: list[str]
    leaves: list[Any]
    structure: pytree.TreeSpec

    @staticmethod
    def of(arguments: tuple[Any, ...]) -> "Batch":
        found, structure = pytree.tree_flatten_with_path(_plain(arguments))
        names = [f"batch{pytree.keystr(path)}" for path, _ in found]
        leaves = [_checked(name, leaf) for name, (_, leaf) in zip(names, found, strict=True)]
        return Batch(names, leaves, structure)

    @property
    def size(self) -> int:
        """The length of the first tensor that has one."""
        lengths = (x.shape[0] for x in self.leaves if isinstance(x, Tensor) and x.ndim)
        return next(lengths, 1)

    def describe(self, index: int) -> Hashable:
        leaf = self.leaves[index]
        return f"{leaf.dtype} {list(leaf.shape)}" if isinstance(leaf, Tensor) else leaf

    def copied_arguments(self) -> tuple[Any, ...]:
        """For eager code, which may write to them."""
        leaves = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in self.leaves]
        return tuple(pytree.tree_unflatten(leaves, self.structure))

    def tensor(self, index: int) -> Tensor:
        """A tensor or a float, as the step takes it."""
        leaf = self.leaves[index]
        if not isinstance(leaf, Tensor):
            return torch.tensor(leaf, dtype=torch.float32)
        return leaf.detach().to(stored_dtype(leaf.dtype)).resolve_neg().contiguous()
