"""stepc.save, which writes a model as a graph file."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from .._objective import Objective, keras_layers
from ..errors import CompileWarning, InputError
from .contents import write
from .description import describe
from .graphs import capture_evaluation, capture_training, split_example


def _scales_its_input(model: nn.Module) -> bool:
    kinds = {type(layer).__name__ for layer in keras_layers(model)}
    return bool(kinds & {"Rescaling", "Normalization"})


def save(
    model: nn.Module,
    path: str | os.PathLike[str],
    example: Tensor | Sequence[Any],
    *,
    loss: Callable[..., Any] | None = None,
    classes: Iterable[str] | None = None,
    preprocessing: Mapping[str, Any] | None = None,
) -> None:
    """Writes the model's training and evaluation graphs and its weights, for use without Python.

    Args:
        example: an input, or a tuple of them and perhaps the target. Its types and sizes are
            kept, but for the batch size. Without a target, int64 labels [B] are assumed.
        loss: a function of the output and the target. None means cross-entropy.
        classes: a name for each output.
        preprocessing: `mean`, `std`, `crop_pct` and `interpolation`, as timm's
            resolve_data_config gives them. None takes a timm model's own.
    """
    if not isinstance(path, str | os.PathLike) or b"\0" in os.fsencode(path):
        raise InputError(f"the path must be a file's name, not {path!r:.100}")
    objective = Objective(model, loss)
    description = describe(model, classes, preprocessing)
    inputs, target = split_example(objective, example)
    warned: set[str] = set()
    training = capture_training(objective, inputs, target, warned)
    evaluation = capture_evaluation(objective, inputs, warned)
    write(objective, description, training, evaluation, os.fsencode(path))
    if preprocessing is None and _scales_its_input(model):
        message = (
            "this model scales its own input, but the trainer will normalise images as for "
            'ImageNet; for levels of 0 to 255, pass preprocessing={"mean": 0, "std": 1 / 255}'
        )
        warnings.warn(message, CompileWarning, stacklevel=2)
