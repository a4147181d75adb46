"""What a step minimises and what it predicts, for PyTorch's conventions and for Keras's."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from .errors import InputError, ShapeError


def _is_keras(thing: object, base: str) -> bool:
    keras = sys.modules.get("keras")
    return keras is not None and isinstance(thing, getattr(keras, base))


def is_keras_model(model: object) -> bool:
    return _is_keras(model, "Layer")


def keras_layers(model: Any) -> list[Any]:
    return list(model._flatten_layers(include_self=False)) if is_keras_model(model) else []


def _takes_target_first(function: Any) -> bool:
    """Keras's loss functions, and those that people write like them."""
    try:
        names = list(inspect.signature(getattr(function, "forward", function)).parameters)
    except (TypeError, ValueError):
        return False
    return names[:1] == ["y_true"]


def _as_loss(loss: Any) -> Tensor:
    if not isinstance(loss, Tensor) or not loss.is_floating_point():
        kind = loss.dtype if isinstance(loss, Tensor) else f"a Python {type(loss).__name__}"
        raise InputError(f"the loss must be a float tensor, not {str(kind).replace('SymF', 'f')}")
    if not all(isinstance(size, int) and size == 1 for size in loss.shape):
        raise ShapeError(
            f"the loss must be one number, but has rank {loss.ndim}; take its mean, and in a pair "
            "put it before the outputs"
        )
    return loss.reshape(()).to(torch.float32)


@dataclass(frozen=True)
class Objective:
    model: nn.Module
    loss: Callable[..., Any] | None
    forward: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.model, nn.Module):
            hint = "; set KERAS_BACKEND=torch before importing Keras" * is_keras_model(self.model)
            raise InputError(
                f"the model must be a torch.nn.Module, not {type(self.model).__name__}{hint}"
            )
        for name, function in (("loss", self.loss), ("forward", self.forward)):
            if function is not None and (not callable(function) or isinstance(function, type)):
                raise InputError(f"{name} must be a function or an instance, not {function!r}")
        if self.loss is not None and self.forward is not None:
            raise InputError("forward= computes the loss itself, so pass None as the loss")

    @property
    def roots(self) -> dict[str, nn.Module]:
        """The modules whose tensors and modes a step follows, by the prefix of their names."""
        owners = (getattr(f, "__self__", f) for f in (self.loss, self.forward))
        prefix = "loss" if not hasattr(self.model, "loss") else "stepc.loss"
        modules = [self.model, *(owner for owner in owners if isinstance(owner, nn.Module))]
        return dict(zip(("", prefix), modules, strict=False))

    @property
    def helpers(self) -> dict[str, object]:
        """Objects with fields besides the modules: the loss or the forward function, and Keras's
        layers, which it does not make submodules."""
        layers = keras_layers(self.model)
        given = {"loss": self.loss, "forward": self.forward}
        owners = {name: getattr(f, "__self__", f) for name, f in given.items()}
        return {layer.name: layer for layer in layers} | {
            name: owner
            for name, owner in owners.items()
            if hasattr(owner, "__dict__") and not isinstance(owner, nn.Module | type | ModuleType)
        }

    def _call_model(self, *inputs: Any) -> Any:
        if not is_keras_model(self.model):
            return self.model(*inputs)
        # Keras ignores the module's mode, and takes several inputs as one list.
        is_list = len(inputs) > 1 and len(getattr(self.model, "inputs", None) or ()) > 1
        return self.model(*([list(inputs)] if is_list else inputs), training=self.model.training)

    def _compare(self, outputs: Any, target: Any) -> Any:
        assert self.loss is not None
        if _is_keras(self.loss, "Loss"):
            return self.loss(target, outputs)
        if _takes_target_first(self.loss):
            return self.loss(target, outputs).mean()
        return self.loss(outputs, target)

    def minimised(self, *batch: Any) -> tuple[Tensor, Any]:
        """The loss and the outputs."""
        if self.loss is not None:
            if len(batch) < 2:
                raise InputError(
                    "the step takes the model's inputs and then the target; unpack a loader's "
                    "batch, as in step(*batch)"
                )
            outputs = self._call_model(*batch[:-1])
            loss = self._compare(outputs, batch[-1])
        else:
            result = self.forward(self.model, *batch) if self.forward else self._call_model(*batch)
            is_pair = isinstance(result, tuple | list) and len(result) == 2
            loss, outputs = result if is_pair else (result, None)
        if is_keras_model(self.model) and self.forward is None:
            penalties: Any = self.model.losses
            loss = sum((penalty.sum() for penalty in penalties), loss)
        return _as_loss(loss), outputs

    def predicted(self, *inputs: Any) -> tuple[None, Any]:
        return None, self._call_model(*inputs)
