"""One compiled step of the library, running on the memory of PyTorch's tensors."""

import ctypes
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from . import _native as native
from ._batch import Batch
from ._capture import Captured
from ._graph import DTYPES, Value, stored_dtype
from ._sizes import shape_at
from .errors import UnsupportedError


@dataclass(frozen=True)
class Machine:
    device: str
    threads: int


def _is_dense(tensor: Tensor) -> bool:
    """Its axes lie in some order with no gaps."""
    order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    return tensor.is_contiguous() or tensor.permute(order).is_contiguous()


def _check_written(tensors: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if not _is_dense(tensor):
            raise UnsupportedError(f"'{name}' has gaps in its memory; make it contiguous")
    ordered = sorted(tensors.items(), key=lambda item: item[1].data_ptr())
    for (name, tensor), (next_name, following) in pairwise(ordered):
        if tensor.data_ptr() + tensor.nbytes > following.data_ptr():
            raise UnsupportedError(
                f"'{name}' and '{next_name}' are two tensors on the same memory; to tie them, "
                "give both modules the same Parameter"
            )


class Program:
    """`tensors` holds every variable by name, of which the step changes those in `written`."""

    def __init__(
        self,
        captured: Captured,
        optimizer: native.Optimizer | None,
        machine: Machine,
        tensors: Mapping[str, Tensor],
        written: Collection[str],
    ) -> None:
        self.captured = captured
        _check_written({name: tensors[name] for name in written})
        self._copied = {
            name
            for name, tensor in tensors.items()
            if stored_dtype(tensor.dtype) != tensor.dtype or not _is_dense(tensor)
        }
        self._state = native.Handle(native.state_create(0), native.state_free)
        self._addresses: dict[str, int] = {}
        held = self._attach(tensors)
        graph = captured.imported.graph
        options = native.StepOptions(device=machine.device.encode(), threads=machine.threads)
        if optimizer is not None and captured.loss is not None:
            options.loss, options.optimizer = graph.address_of(captured.loss), optimizer
            options.allow_unused = True  # The caller has dealt with those.
        address = ctypes.c_void_p()
        native.compile_step(graph.handle, self._state, options, address)
        del held
        self._step = native.Handle(address.value, native.step_free, borrowed=self._state)
        self.report: native.Report = native.step_report(self._step).contents

    def _attach(self, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        """Returns the copies that must outlive the run."""
        copies = []
        for name, tensor in tensors.items():
            if name in self._copied:
                copies.append(tensor.detach().to(stored_dtype(tensor.dtype)).contiguous())
            held = copies[-1] if name in self._copied else tensor
            if self._addresses.get(name) != held.data_ptr():
                described = native.Tensor(
                    name=name.encode(),
                    role=native.ROLES["buffer"],
                    dtype=DTYPES.index(held.dtype),
                    rank=held.ndim,
                    sizes=tuple(held.shape),
                    strides=held.stride(),
                    data=held.data_ptr(),
                )
                native.state_attach(self._state, described)
                self._addresses[name] = held.data_ptr()
        return copies

    def run(self, batch: Batch, tensors: Mapping[str, Tensor]) -> None:
        held = self._attach(tensors)
        inputs = [batch.tensor(index) for index in self.captured.imported.inputs]
        pointers = (ctypes.c_void_p * len(inputs))(*(tensor.data_ptr() for tensor in inputs))
        self._symbol = self.captured.symbol_for(batch)
        native.step_run(self._step, self._symbol, pointers, len(inputs))
        del held

    def read(self, output: str, like: Value) -> Tensor:
        """A copy of an output of the last run."""
        tensor = torch.empty(shape_at(like.shape, self._symbol), dtype=like.dtype, device="cpu")
        source = native.step_output(self._step, output.encode())
        ctypes.memmove(tensor.data_ptr(), source, tensor.nbytes)
        return tensor.to(self.captured.imported.result_dtypes.get(like, like.dtype))

    def read_loss(self) -> Tensor:
        assert self.captured.loss is not None
        return self.read("loss", self.captured.loss)

    def read_outputs(self) -> Any:
        leaves = [
            self.read(f"output.{index}", leaf) if isinstance(leaf, Value) else leaf
            for index, leaf in enumerate(self.captured.outputs)
        ]
        return pytree.tree_unflatten(leaves, self.captured.output_structure)

    def release_memory(self) -> None:
        native.step_release_memory(self._step)


def declare_outputs(captured: Captured) -> None:
    graph = captured.imported.graph
    if captured.loss is not None:
        graph.effect("output", "loss", captured.loss)
    for index, leaf in enumerate(captured.outputs):
        if isinstance(leaf, Value):
            graph.effect("output", f"output.{index}", leaf)
