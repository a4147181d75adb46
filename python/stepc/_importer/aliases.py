"""PyTorch's tensors share memory and are written in place. A graph's values are neither."""

from dataclasses import dataclass, field

import torch

from .._graph import Value, View
from .._refusal import Refusal
from .table import UnsupportedCase


@dataclass(eq=False)
class Cell:
    """The memory that some tensors share, by its present contents."""

    value: Value | None  # None if the library cannot hold it.
    refusals: dict[Refusal, None] = field(default_factory=dict)  # Met on the way to it.
    parameter: str | None = None  # Its name, if it is trained.
    is_read: bool = False


class Alias:
    """A tensor, as a chain of views into a cell."""

    def __init__(self, fake: torch.Tensor, cell: Cell, views: tuple[View, ...] | None = ()):
        self.fake, self.cell = fake, cell
        self._views = views  # None for a view that cannot be looked through again.
        self._base = cell.value
        self._value = cell.value if views == () else None

    def view(self, fake: torch.Tensor, source: Value, result: Value) -> "Alias":
        """`result` is what a rule made of `source`, which was read from this alias."""
        views: list[View] = []
        step = result
        while step is not source and step.view:
            views.insert(0, step.view)
            step = step.view.source
        is_chain = step is source and self._views is not None
        alias = Alias(fake, self.cell, (*(self._views or ()), *views) if is_chain else None)
        alias._value = result
        return alias

    def detached(self) -> "Alias":
        source = self.read()
        return self.view(self.fake, source, source.detach()) if source.has_gradient else self

    def _looks(self) -> list[Value]:
        if self._views is None:
            raise UnsupportedCase("a view of this kind together with a write to its tensor")
        assert self.cell.value is not None
        looks = [self.cell.value]
        for view in self._views:
            looks.append(view.look(looks[-1]))
        return looks

    def read(self) -> Value:
        self.cell.is_read = True
        if self._value is None or self._base is not self.cell.value:
            self._value, self._base = self._looks()[-1], self.cell.value
        return self._value

    def write(self, value: Value) -> None:
        if self.cell.parameter:
            raise UnsupportedCase(f"a write to the trainable parameter '{self.cell.parameter}'")
        sources = self._looks()[:-1]
        for view, source in zip(reversed(self._views or ()), reversed(sources), strict=True):
            value = view.restore(source, value)
        self.cell.value = value
