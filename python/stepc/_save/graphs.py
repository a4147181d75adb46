"""Captures the two graphs of a file, each for a whole range of batch sizes."""

import contextlib
import inspect
import json
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .._batch import Batch
from .._capture import Captured, Task, capture, in_mode
from .._graph import Value
from .._inventory import Inventory
from .._objective import Objective, is_keras_model
from .._refusal import stack_level
from .._sizes import Batched
from .._variants import find_trained
from ..errors import InputError, MissingGradientError, ShapeError, UnsupportedError

_TRIED_BATCHES = (*range(1, 1025), *(1 << power for power in range(11, 21)))
_ANY_BATCH = "a graph file serves any batch size, but this model's graph"


@dataclass(frozen=True)
class SavedGraph:
    captured: Captured
    json: dict[str, Any]


def _takes(model: nn.Module, count: int) -> bool:
    """Whether the model can be called with so many inputs."""
    if is_keras_model(model):
        return count == len(getattr(model, "inputs", None) or [None])
    try:
        inspect.signature(model.forward).bind(*range(count))
    except TypeError:
        return False
    return True


def split_example(objective: Objective, example: Any) -> tuple[tuple[Any, ...], Any]:
    """The inputs, and the target or None."""
    given = Batch.of(tuple(example) if isinstance(example, tuple | list) else (example,))
    if not any(isinstance(leaf, Tensor) and leaf.ndim for leaf in given.leaves):
        raise InputError("the example must be a batch: a tensor, or a tuple of them")
    # A graph for one sample would take every branch that is special to one sample.
    arguments = pytree.tree_map_only(
        lambda x: given.size == 1 and isinstance(x, Tensor) and x.shape[:1] == (1,),
        lambda x: torch.cat([x.detach()] * 2),
        given.copied_arguments(),
    )
    count, model = len(arguments), objective.model
    last = arguments[-1]
    is_labels = isinstance(last, Tensor) and last.ndim == 1 and last.dtype == torch.int64
    may_be_target = objective.loss is not None or is_labels or not _takes(model, count)
    if count > 1 and may_be_target and _takes(model, count - 1):
        return arguments[:-1], arguments[-1]
    return arguments, None


def _limit_batch(captured: Captured, example: int) -> None:
    """Makes the graph refuse the batch sizes for which the model's code does something else."""

    def reach(sizes: Iterable[int]) -> int:
        return [example, *takewhile(captured.holds_for, sizes)][-1]

    least = reach(size for size in reversed(_TRIED_BATCHES) if size < example)
    most = reach(size for size in _TRIED_BATCHES if size > example)
    if least == most:
        raise UnsupportedError(f"{_ANY_BATCH} branches on it, and holds only for {example}")
    graph = captured.imported.graph
    if least > 1:
        graph.effect("require_batch", least, "the model's code takes another branch for fewer")
    if most < _TRIED_BATCHES[-1]:
        size = graph.lift(Batched(1))
        (size <= most).check(size, f"the model's code takes another branch above a batch of {most}")


def _capture(task: Task, arguments: tuple[Any, ...], warned: set[str]) -> SavedGraph:
    batch = Batch.of(arguments)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        captured = capture(task, batch, warned)
    imported = captured.imported
    if custom := ", ".join(map(repr, dict.fromkeys(imported.graph.callbacks.names))):
        raise UnsupportedError(
            f"a graph file cannot hold the Python code of the custom operation {custom}; write it "
            "with PyTorch's operations"
        )
    if imported.symbols.is_fixed:
        notes = (str(x.message).partition("batch size, because")[2] for x in caught)
        because = next((f", because{note}" for note in notes if note), "")
        raise UnsupportedError(f"{_ANY_BATCH} holds only for {batch.size}{because}")
    if imported.samples_per_symbol != 1:
        raise UnsupportedError(f"{_ANY_BATCH} needs a multiple of {imported.samples_per_symbol}")
    for warning in caught:
        warnings.warn(warning.message, stacklevel=stack_level())
    _limit_batch(captured, batch.size)
    outputs = [leaf.number for leaf in captured.outputs if isinstance(leaf, Value)]
    if not outputs:
        raise InputError("the model returns no tensor")
    calls = [json.loads(call) for call in imported.graph.calls]
    return SavedGraph(captured, {"outputs": outputs, "calls": calls})


def _with_penalty(objective: Objective, *inputs: Any) -> tuple[Tensor | None, Any]:
    """What a Keras model's regularisers add to the cross-entropy, and the outputs."""
    _, outputs = objective.predicted(*inputs)
    penalties: Any = objective.model.losses if is_keras_model(objective.model) else ()
    return torch.stack([x.sum() for x in penalties]).sum() if penalties else None, outputs


def _training_task(objective: Objective, run: Callable[..., tuple[Any, Any]]) -> Task:
    inventory = Inventory(objective.roots, helpers=objective.helpers)
    parameters = objective.model.parameters()
    trainable = dict.fromkeys(inventory.name_of(x) for x in parameters if x.requires_grad)
    if not trainable:
        raise MissingGradientError("there is nothing to train: no parameter requires a gradient")
    for name, tensor in inventory.tensors.items():
        if isinstance(tensor, nn.Parameter) and tensor.requires_grad and name not in trainable:
            raise UnsupportedError(
                f"a graph file trains only the model's parameters; move '{name}' into the model, "
                "or call requires_grad_(False) on it"
            )
    return Task(run, inventory, tuple(trainable))


def _check_reached(captured: Captured, task: Task, has_loss: bool) -> None:
    if not has_loss:
        # The cross-entropy reaches what a sum of the first output does.
        first = next(leaf for leaf in captured.outputs if isinstance(leaf, Value))
        total = first.cast(torch.float32).sum(range(first.rank))
        captured = replace(captured, loss=total if captured.loss is None else total + captured.loss)
    try:
        find_trained(captured, task.trainable, allow_unused=False)
    except MissingGradientError as error:
        raise MissingGradientError(str(error).replace(" or pass allow_unused=True", "")) from None


def capture_training(
    objective: Objective, inputs: tuple[Any, ...], target: Any, warned: set[str]
) -> SavedGraph:
    model, has_loss = objective.model, objective.loss is not None
    if has_loss:
        labels = torch.zeros(Batch.of(inputs).size, dtype=torch.int64)
        inputs = (*inputs, labels if target is None else target)
    # Inside a model that is training, layers in evaluation mode were put there on purpose.
    with contextlib.nullcontext() if model.training else in_mode(model, training=True):
        run = objective.minimised if has_loss else partial(_with_penalty, objective)
        task = _training_task(objective, run)
        try:
            saved = _capture(task, inputs, warned)
        except (InputError, ShapeError) as error:
            if has_loss and target is None:
                error.args = (f"{error}\nFor a target other than labels, add one to the example.",)
            raise
    _check_reached(saved.captured, task, has_loss)
    if saved.captured.loss is not None:
        saved.json["loss" if has_loss else "penalty"] = saved.captured.loss.number
    return saved


def capture_evaluation(
    objective: Objective, inputs: tuple[Any, ...], warned: set[str]
) -> SavedGraph:
    with in_mode(objective.model, training=False):
        return _capture(
            Task(objective.predicted, Inventory(objective.roots, helpers=objective.helpers), ()),
            inputs,
            warned,
        )
