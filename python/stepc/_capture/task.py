"""What is to be captured."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .._inventory import Inventory


@dataclass(frozen=True)
class Task:
    run: Callable[..., tuple[Any, Any]]  # From a batch to the loss, or None, and the outputs.
    inventory: Inventory
    trainable: tuple[str, ...]  # None of them, for prediction.
    draws: bool = True  # See Graph.

    @contextlib.contextmanager
    def rehearsal(self) -> Iterator[None]:
        """For running eagerly: undoes writes to buffers and frozen weights, and random draws."""
        tensors = self.inventory.tensors.values()
        kept = [(x, x.clone()) for x in tensors if not x.requires_grad]
        modules = [module for root in self.inventory.roots.values() for module in root.modules()]
        holders = [(held, dict(held)) for m in modules for held in (m._buffers, vars(m))]
        try:
            with torch.random.fork_rng(devices=[]):
                yield
        finally:
            for held, contents in holders:
                held.update(contents)
            for tensor, copy in kept:
                restore(tensor, copy)


def restore(tensor: Tensor, copy: Tensor) -> None:
    if not torch.equal(tensor, copy):
        tensor.detach().copy_(copy)


@contextlib.contextmanager
def in_mode(model: nn.Module, *, training: bool) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.train(training)
        yield
    finally:
        for module, was_training in modes:
            if module.training != was_training:
                module.training = was_training
