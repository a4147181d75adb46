"""Sees each call of the user's code before torch.export does."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from .._inventory import Memory, memory_of
from .._refusal import Refusal
from .rewrites import REWRITES
from .watch import Findings, Locator


class Interceptor(TorchFunctionMode):
    """Export swaps a module's tensors for stand-ins. Keras and others keep references of their own,
    which would become constants that get no gradient, so those are matched by their memory."""

    def __init__(self, findings: Findings, locate: Locator) -> None:
        super().__init__()
        self._findings, self._locate = findings, locate
        self._stand_ins: dict[int | Memory, Tensor] = {}
        self._strays: dict[int, tuple[Tensor, bytes]] = {}
        self.lengths: list[Any] = []  # The first size of each input.

    def add_stand_in(self, tensor: Tensor, stand_in: Tensor) -> None:
        self._stand_ins[id(tensor)] = stand_in
        if tensor.layout is torch.strided:
            self._stand_ins.setdefault(memory_of(tensor), stand_in)

    def restore_strays(self) -> None:
        """Export really performs writes to tensors that belong to no module."""
        for address, (_, contents) in self._strays.items():
            if ctypes.string_at(address, len(contents)) != contents:
                ctypes.memmove(address, contents, len(contents))

    def traced(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, FakeTensor):
            return tensor
        if id(tensor) in self._stand_ins:
            return self._stand_ins[id(tensor)]
        if tensor.layout is not torch.strided or not tensor.is_cpu:
            return tensor
        if tensor.grad_fn is not None and torch.is_grad_enabled():
            self._refuse("a tensor computed from parameters before the step; compute it inside")
        stand_in = self._stand_ins.get(memory_of(tensor))
        if stand_in is not None:
            return stand_in if tensor.requires_grad else stand_in.detach()
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._strays and storage.nbytes():
            contents = ctypes.string_at(storage.data_ptr(), storage.nbytes())
            self._strays[storage.data_ptr()] = (tensor, contents)
        return tensor

    def _refuse(self, what: str) -> None:
        self._findings.refusals.append(Refusal(what, self._locate()))

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = pytree.tree_map_only(Tensor, self.traced, (args, kwargs or {}))
        if func is Tensor.register_hook:
            self._refuse("a hook on a tensor's gradient")
        result = REWRITES[func](*args, **kwargs) if func in REWRITES else NotImplemented
        if result is NotImplemented:
            result = func(*args, **kwargs)
        self._mark_new_nodes(returns_operand=bool(args) and result is args[0])
        for index, size in enumerate(self.lengths):
            if isinstance(size, torch.SymInt) and size.node.expr.is_number:
                self._findings.fixed_at.setdefault(index, self._locate())
                self.lengths[index] = None
        return result

    def _mark_new_nodes(self, *, returns_operand: bool) -> None:
        """Export's own traces leave out every function that is not named `forward`."""
        mode: Any = get_proxy_mode()
        place = None
        for node in reversed(mode.tracer.graph.nodes if mode else ()):
            if node.op == "placeholder" or "place" in node.meta.get("custom", ()):
                break
            node.meta["custom"] = {"returns_operand": True} if returns_operand and not place else {}
            place = node.meta["custom"]["place"] = place or self._locate()
