"""The table of ATen operations, and what a rule in it is given.

A rule takes a Call and then the operation's arguments in the order of its schema, with defaults
filled in; keyword-only ones come by name if the rule names them. Tensors arrive as values, and
symbolic integers as sizes, or as scalar values if they are none. The importer casts the result to
PyTorch's type and checks its shape. In-place forms use the rule of the plain form. What has no
rule, or whose rule returns NotImplemented, is decomposed by PyTorch.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import torch

from .._graph import Graph, Value
from .._sizes import Shape


class UnsupportedCase(Exception):  # noqa: N818
    """Raised by a rule, or returned in place of one result, which is then refused only if used."""

    def __init__(self, detail: str, *, stands_alone: bool = False) -> None:
        super().__init__(detail)
        self.stands_alone = stands_alone  # The message needs no operation's name before it.


class Call(Protocol):
    @property
    def graph(self) -> Graph: ...

    @property
    def shape(self) -> Shape:
        """Of PyTorch's first result."""

    @property
    def dtype(self) -> torch.dtype:
        """Of PyTorch's first result."""

    def dtype_of(self, argument: Value) -> torch.dtype:
        """As PyTorch has it, which tells int32 from int64."""

    def table(self, tensor: torch.Tensor) -> Value:
        """A constant that the rule has computed with PyTorch."""

    def write(self, argument: Value, value: Value) -> None:
        """For operations that change an argument on the side."""


Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Names are like "add" for all overloads, "max.dim" for one, or "prims::iota"."""

    def register(function: Rule) -> Rule:
        for name in names:
            assert name not in RULES, f"{name} has two rules"
            RULES[name] = function
        return function

    return register


def add_rules(rules: dict[str, Callable[..., Any]]) -> None:
    """Each key holds names that are set apart by spaces."""
    for names, function in rules.items():
        rule(*names.split())(function)
