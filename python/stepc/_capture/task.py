"""What is to be captured."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .._inventory import Inventory, attributes_of, walk


@dataclass(frozen=True)
class Task:
    run: Callable[..., tuple[Any, Any]]  # From a batch to the loss, or None, and the outputs.
    inventory: Inventory
    trainable: tuple[str, ...]  # None of them, for prediction.
    draws: bool = True  # See Graph.

    @contextlib.contextmanager
    def attributes_kept(self) -> Iterator[None]:
        """Export would leave its stand-ins in new attributes, and copies in place of lists."""
        modules = [module for _, module in walk(self.inventory.roots)]
        containers: list[Any] = [vars(module) for module in modules]
        containers += [m._buffers for m in modules if type(m._buffers) is dict]
        containers += [x for m in modules for _, x in attributes_of(m) if type(x) in (list, dict)]
        kept = [(container, container.copy()) for container in containers]
        try:
            yield
        finally:
            for container, contents in kept:
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(contents)

    @contextlib.contextmanager
    def rehearsal(self) -> Iterator[None]:
        """For running eagerly: undoes what that does to the model, and its random draws."""
        kept = [(x, x.detach(), x.detach().clone()) for x in self.inventory.tensors.values()]
        try:
            with self.attributes_kept(), torch.random.fork_rng(devices=[]):
                yield
        finally:
            for tensor, memory, contents in kept:
                tensor.data = memory
                if tensor.layout is torch.strided and not torch.equal(memory, contents):
                    memory.copy_(contents)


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
