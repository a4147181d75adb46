"""What is to be captured."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .._inventory import Inventory
from .python_state import PythonState


@dataclass(frozen=True)
class Task:
    run: Callable[..., tuple[Any, Any]]  # From a batch to the loss, or None, and the outputs.
    inventory: Inventory
    trainable: tuple[str, ...]  # None of them, for prediction.
    draws: bool = True  # See Graph.

    @contextlib.contextmanager
    def attributes_kept(self) -> Iterator[None]:
        """Export would leave its stand-ins in new attributes, and copies in place of lists."""
        state = PythonState(self.inventory)
        try:
            yield
        finally:
            state.restore()

    @contextlib.contextmanager
    def tensors_kept(self) -> Iterator[None]:
        """Undoes writes to the model's tensors, and random draws."""
        tensors = self.inventory.tensors.values()
        kept = [(x, x.requires_grad, x.detach(), x.detach().clone()) for x in tensors]
        try:
            with torch.random.fork_rng(devices=[]):
                yield
        finally:
            for tensor, requires_grad, memory, contents in kept:
                if tensor.is_leaf:
                    tensor.data, tensor.requires_grad = memory, requires_grad
                if tensor.layout is torch.strided and not torch.equal(memory, contents):
                    memory.copy_(contents)

    @contextlib.contextmanager
    def rehearsal(self) -> Iterator[None]:
        """For running eagerly without a trace."""
        with self.tensors_kept(), self.attributes_kept():
            yield


@contextlib.contextmanager
def in_mode(model: nn.Module, *, training: bool) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.train(training)
        yield
    finally:
        model.train(modes[0][1])  # An overridden train() may do more than set flags.
        for module, was_training in modes:
            if module.training != was_training:
                module.training = was_training
