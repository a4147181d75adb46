"""The Python values that a model's code can change as it runs: attributes, and what they hold."""

import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .._inventory import Inventory, attributes_of, walk

_DEEPEST = 4
_LONGEST = 4096
_NUMBERS = (bool, int, float, str)
_NOT_LOOKED_INTO = (sys.stdlib_module_names - {"argparse", "types"}) | {"keras", "numpy", "torch"}
_ABSENT = object()


def _container_of(value: Any) -> Any:
    if isinstance(value, list | tuple | dict | deque):
        return value if len(value) <= _LONGEST else None
    is_plain = type(value).__module__.partition(".")[0] not in _NOT_LOOKED_INTO
    is_plain &= not isinstance(value, nn.Module | Tensor | type)
    return getattr(value, "__dict__", None) if is_plain else None


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and isinstance(old, _NUMBERS) and old == new)


def is_close(first: Any, second: Any) -> bool:
    """Objects other than numbers and tensors count as equal."""
    if not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        is_number = isinstance(first, _NUMBERS) and first == first
        return type(first) is type(second) and (not is_number or first == second)
    if (first.shape, first.dtype, first.layout) != (second.shape, second.dtype, second.layout):
        return False
    return first.layout is not torch.strided or torch.allclose(first, second, equal_nan=True)


class PythonState:
    """As it is now. `values` holds it by path."""

    def __init__(self, inventory: Inventory) -> None:
        self.values: dict[str, Any] = {}
        self._kept: dict[int, tuple[Any, Any]] = {}
        for prefix, module in walk(inventory.roots):
            self._add_owner(prefix, module)
            self._keep(module._buffers)
            for key, buffer in module._buffers.items():
                self.values[prefix + key] = buffer
        for name, helper in inventory.helpers.items():
            self._add_owner(f"{name}.", helper)

    def _add_owner(self, prefix: str, owner: object) -> None:
        self._keep(vars(owner))
        self._keep(vars(owner).get("_losses"))  # Keras's notes are no state, but hold stand-ins.
        for key, value in attributes_of(owner):
            self._add(prefix + key, value, _DEEPEST)

    def _keep(self, container: Any) -> None:
        if isinstance(container, dict | list | deque):
            copy = dict(container) if isinstance(container, dict) else list(container)
            self._kept[id(container)] = (container, copy)

    def _add(self, path: str, value: Any, depth: int) -> None:
        container = _container_of(value) if depth else None
        if container is None:
            self.values[path] = value
        elif id(container) not in self._kept:
            self._keep(container)
            for key, item in self._items(container):
                step = f"[{key!r}]" if container is value else f".{key}"
                self._add(path + step, item, depth - 1)

    @staticmethod
    def _items(container: Any) -> Iterator[tuple[Any, Any]]:
        return iter(
            list(container.items() if isinstance(container, dict) else enumerate(container))
        )

    def changes_to(self, later: "PythonState") -> list[str]:
        return [
            path
            for path in self.values | later.values
            if not _is_same(self.values.get(path, _ABSENT), later.values.get(path, _ABSENT))
        ]

    def restore(self) -> None:
        for container, copy in self._kept.values():
            now, then = list(self._items(container)), list(self._items(copy))
            if [(key, id(x)) for key, x in now] != [(key, id(x)) for key, x in then]:
                container.clear()
                (container.update if isinstance(container, dict) else container.extend)(copy)
