"""What a step's model and optimizer amount to right now, worked out again only after a change."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from ._batch import Batch
from ._capture import Task
from ._inventory import Inventory
from ._objective import Objective, is_keras_model
from ._optimizers import Optimizers
from ._refusal import stack_level
from ._snapshot import ModelSnapshot, are_identical
from .errors import CompileWarning, MissingGradientError


class Tasks:
    """Each method returns the same object for as long as that is still right."""

    def __init__(self, objective: Objective, optimizers: Optimizers, warned: set[str]) -> None:
        self._objective, self._optimizers, self._warned = objective, optimizers, warned
        self._kept: dict[str, tuple[Task, list[Any], ModelSnapshot]] = {}

    def prediction(self) -> Task:
        return self._current("prediction", lambda x: Task(self._objective.predicted, x, ()))

    def evaluation(self) -> Task:
        """The loss, with nothing to train."""
        return self._current("evaluation", lambda x: Task(self._objective.minimised, x, ()))

    def training(self) -> Task:
        if self._optimizers.has_hooks:
            self._warn(
                "optimizer hooks", "the optimizer's step hooks do not run in a compiled step"
            )
        return self._current("training", self._new_training)

    def check_call(self, batch: Batch) -> None:
        """Warns of training that is probably not what the caller means."""
        if not (torch.is_grad_enabled() or self._objective.model.training):
            self._warn(
                "validation",
                "this call trains the model, even in evaluation mode and under no_grad; to "
                "validate, use step.predict(), or a step compiled with optimizer=None",
            )
        for index, leaf in enumerate(batch.leaves):
            if getattr(leaf, "grad_fn", None) is not None:
                self._warn(
                    "history",
                    f"{batch.names[index]} was computed from parameters that get no gradient from "
                    "this step; move that computation into the model, or detach it",
                )

    def _current(self, kind: str, make: Callable[[Inventory], Task]) -> Task:
        parameters = self._optimizers.parameters()
        if kind in self._kept:
            task, old_parameters, snapshot = self._kept[kind]
            if are_identical(parameters, old_parameters) and snapshot.holds():
                return task
        task = make(Inventory(self._objective.roots, parameters, self._objective.helpers))
        self._kept[kind] = task, parameters, ModelSnapshot(task.inventory)
        return task

    def _new_training(self, inventory: Inventory) -> Task:
        model = self._objective.model
        candidates = self._optimizers.parameters() or [
            parameter for root in inventory.roots.values() for parameter in root.parameters()
        ]
        trainable = dict.fromkeys(inventory.name_of(x) for x in candidates if x.requires_grad)
        if not trainable:
            raise MissingGradientError(
                "there is nothing to train: no parameter requires a gradient"
            )
        if is_keras_model(model) and not model.training:
            self._warn(
                "Keras mode",
                "this Keras model is trained with training=False, since it is in evaluation mode, "
                "as its predict() and evaluate() leave it; call model.train() if that is not meant",
            )
        return Task(self._objective.minimised, inventory, tuple(trainable))

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            warnings.warn(message, CompileWarning, stacklevel=stack_level())
            self._warned.add(topic)

    def forget(self) -> None:
        self._kept.clear()
