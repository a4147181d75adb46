"""Watches the user's code while torch.export runs it, for all that the graph would hide."""

import contextlib
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock
from warnings import WarningMessage

import torch
from torch.autograd.function import BackwardCFunction

from .._inventory import Inventory, walk
from .._refusal import Place, Refusal, is_users


@dataclass
class Findings:
    refusals: list[Refusal] = field(default_factory=list)
    warnings: list[WarningMessage] = field(default_factory=list)
    conditions: list[tuple[Any, bool]] = field(default_factory=list)  # On sizes, and how each fell.
    fixed_at: dict[int, Place] = field(default_factory=dict)  # Where a leaf's length became fixed.
    first_fixed_at: Place | None = None  # Where any size was first taken as a plain number.
    changed: list[str] = field(default_factory=list)  # Python values that the code changed.


class Locator:
    """Tells which module and line of the user's code is running."""

    def __init__(self, inventory: Inventory) -> None:
        self._paths = {id(module): prefix.rstrip(".") for prefix, module in walk(inventory.roots)}
        self._thread = threading.get_ident()

    def is_capturing(self) -> bool:
        """Patches apply to every thread, but watch only this one."""
        return threading.get_ident() == self._thread

    def __call__(self) -> Place:
        return self.among(list(traceback.walk_stack(sys._getframe(1))))

    def among(self, frames: list[Any]) -> Place:
        """The frames go outward, and end at the capture, before the code that called stepc."""
        inside = []
        for frame, line in frames:
            if frame.f_code.co_name == "_run_watched":
                break
            inside.append((frame, line))
        calls = (frame for frame, _ in inside if frame.f_code.co_name == "_call_impl")
        paths = (self._paths.get(id(frame.f_locals.get("self"))) for frame in calls)
        return Place.among(inside, next((path for path in paths if path is not None), ""))


@contextlib.contextmanager
def custom_gradients(findings: Findings, locate: Locator) -> Iterator[None]:
    """Export would inline the forward of an autograd.Function and lose its backward."""
    applied: list[tuple[Any, Place]] = []

    def note(context: Any) -> None:
        if torch.is_grad_enabled() and locate.is_capturing():
            applied.append((context, locate()))

    try:
        with mock.patch.object(BackwardCFunction, "__init__", note):
            yield
    finally:
        for context, place in applied:
            name = context._forward_cls.__name__
            if name != "BackwardHookFunction" and any(context.needs_input_grad):
                what = (
                    f"the torch.autograd.Function {name}, whose backward would be lost; write it "
                    "with plain operations and detach() or as a stepc.custom_op, or turn "
                    "checkpointing off"
                )
                findings.refusals.append(Refusal(what, place))


@contextlib.contextmanager
def size_conditions(findings: Findings, locate: Locator) -> Iterator[None]:
    """Export assumes a batch above 1, and decides `if n == 1` without leaving a trace."""

    def noting(decide: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def decided(size: Any) -> Any:
            expression = size.node.expr
            outcome = decide(size)
            if expression.free_symbols and not size.node.expr.free_symbols:
                findings.first_fixed_at = findings.first_fixed_at or locate()
            elif isinstance(outcome, bool) and is_users(sys._getframe(1).f_code.co_filename):
                findings.conditions.append((expression, outcome))
            return outcome

        return decided

    watched = [(torch.SymBool, "__bool__"), (torch.SymFloat, "__float__")]
    watched += [(torch.SymInt, name) for name in ("__bool__", "__int__", "__index__")]
    with contextlib.ExitStack() as patches:
        for kind, name in watched:
            patches.enter_context(mock.patch.object(kind, name, noting(getattr(kind, name))))
        yield
