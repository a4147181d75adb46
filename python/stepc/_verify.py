"""Compares a compiled step with eager PyTorch."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ._batch import Batch
from ._capture import Task
from ._graph import STEADY_DRAW


@dataclass(frozen=True)
class Tolerance:
    loss: float
    gradient: float
    floor: float  # Some true gradients are zero, so each norm gets this share of the largest added.


# One ReLU whose sign differs moves a gradient: PyTorch's float32 ResNet-50 is 1e-2 from float64.
TOLERANCES = {
    "f32": Tolerance(loss=1e-3, gradient=5e-2, floor=1e-4),
    "f16": Tolerance(loss=5e-3, gradient=1e-1, floor=1e-2),
    "bf16": Tolerance(loss=3e-2, gradient=3e-1, floor=3e-2),
}


def _steady(operation: str, given: Mapping[str, Any]) -> Any:
    """What a random operation gives without draws, from its arguments by name."""
    match operation.removesuffix("_").removesuffix("_like"):
        case "bernoulli":
            return 1
        case "rand" | "randn":
            return STEADY_DRAW
        case "uniform":
            return given["from"] + STEADY_DRAW * (given["to"] - given["from"])
        case "normal":
            return given["mean"] + STEADY_DRAW * given["std"]
        case "exponential":
            return -math.log1p(-STEADY_DRAW) / given["lambd"]
        case "randperm":
            return torch.arange(given["n"])
        case "randint" | "random" if (high := given.get("high", given.get("to"))) is not None:
            low = given.get("low", given.get("from", 0))
            return low + int(STEADY_DRAW * (high - low))
    return None


class _SteadyDraws(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Makes PyTorch's random operations give what a graph without draws does."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **(kwargs or {}))
        parameters = func._schema.arguments
        given = {x.name: x.default_value for x in parameters if x.has_default_value()}
        given |= {x.name: value for x, value in zip(parameters, args, strict=False)}
        given |= kwargs or {}
        operation = func._schema.name.removeprefix("aten::")
        if operation.startswith("rrelu_with_noise") and given["training"]:
            slope = given["lower"] + STEADY_DRAW * (given["upper"] - given["lower"])
            return func(given["self"], given["noise"], slope, slope, True)
        steady, result = _steady(operation, given), func(*args, **(kwargs or {}))
        return result if steady is None else result.copy_(torch.as_tensor(steady))


@dataclass(frozen=True)
class Verification:
    """True when all agree. Prints as a table."""

    loss_error: float
    gradient_errors: dict[str, float]  # The norm of the difference over the norm of PyTorch's.
    draws_are_off: bool
    precision: str = "f32"

    def _rows(self) -> list[tuple[str, float, bool]]:
        most = TOLERANCES[self.precision]
        gradients = ((x, e, e <= most.gradient) for x, e in self.gradient_errors.items())
        return [("loss", self.loss_error, self.loss_error <= most.loss), *gradients]

    def __bool__(self) -> bool:
        return all(agrees for _, _, agrees in self._rows())

    def __repr__(self) -> str:
        rows = self._rows()
        width = max(len(name) for name, _, _ in rows)
        lines = [f"{'':{width}}  relative error"]
        lines += [f"{x:{width}}  {e:.1e}  {'ok' if agrees else 'DIFFERS'}" for x, e, agrees in rows]
        note = ", with random draws turned off in both" if self.draws_are_off else ""
        note += f", within the rounding of {self.precision}" * (self.precision != "f32")
        agreeing = sum(agrees for _, _, agrees in rows)
        return "\n".join([*lines, f"{agreeing} of {len(rows)} agree with eager PyTorch{note}"])


def _relative_errors(
    actual: Mapping[str, Tensor], expected: Sequence[Tensor], share: float
) -> dict[str, float]:
    norms = [float(tensor.double().norm()) for tensor in expected]
    floor = max(share * max(norms), torch.finfo(torch.float32).tiny)
    return {
        name: float((got.double() - want.double()).norm()) / (norm + floor)
        for (name, got), want, norm in zip(actual.items(), expected, norms, strict=True)
    }


def compare_with_eager(
    task: Task, batch: Batch, loss: Tensor, gradients: Mapping[str, Tensor], precision: str
) -> Verification:
    draws = contextlib.nullcontext() if task.draws else _SteadyDraws()  # type: ignore[no-untyped-call]
    with torch.inference_mode(False), task.rehearsal(), torch.enable_grad(), draws:
        eager_loss, _ = task.run(*batch.copied_arguments())
        parameters = [task.inventory.tensors[name] for name in gradients]
        eager = torch.autograd.grad(eager_loss, parameters, materialize_grads=True)
    floor = TOLERANCES[precision].floor
    return Verification(
        _relative_errors({"loss": loss}, [eager_loss.detach()], floor)["loss"],
        _relative_errors(gradients, [gradient.to_dense() for gradient in eager], floor),
        draws_are_off=not task.draws,
        precision=precision,
    )
