"""Compares a compiled step with eager PyTorch."""

import contextlib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ._batch import Batch
from ._capture import Task
from ._graph import STEADY_DRAW


@dataclass(frozen=True)
class _Precision:
    dtype: torch.dtype
    loss_tolerance: float
    floor: float  # Some true gradients are zero, so each norm gets this share of the largest added.


_PRECISIONS = {
    "f32": _Precision(torch.float32, loss_tolerance=1e-3, floor=1e-4),
    "f16": _Precision(torch.float16, loss_tolerance=1e-2, floor=1e-2),
    "bf16": _Precision(torch.bfloat16, loss_tolerance=5e-2, floor=3e-2),
}
# One ReLU whose sign differs moves a gradient: PyTorch's float32 ResNet-50 is 1e-2 from float64.
_GRADIENT_TOLERANCE = 5e-2
# In 16 bits many signs differ. So a gradient may also be this many times as far off as PyTorch's
# own is when its products are rounded.
_ROUNDING_MARGIN = 3
_PRODUCTS = ("aten::convolution", "aten::mm", "aten::addmm", "aten::bmm")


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


class _RoundedProducts(TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._dtype = dtype

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        is_rounded = func._schema.name in _PRODUCTS and result.dtype == torch.float32
        return result.copy_(result.to(self._dtype)) if is_rounded else result


@dataclass(frozen=True)
class Verification:
    """True when all agree. Prints as a table."""

    loss_error: float
    gradient_errors: dict[str, float]  # The norm of the difference over the norm of PyTorch's.
    draws_are_off: bool
    loss_limit: float
    gradient_limits: dict[str, float]

    def _rows(self) -> list[tuple[str, float, float]]:
        gradients = ((x, e, self.gradient_limits[x]) for x, e in self.gradient_errors.items())
        return [("loss", self.loss_error, self.loss_limit), *gradients]

    def __bool__(self) -> bool:
        return all(error <= limit for _, error, limit in self._rows())

    def __repr__(self) -> str:
        rows = self._rows()
        width = max(len(name) for name, _, _ in rows)
        lines = [f"{'':{width}}  relative error  limit"]
        lines += [
            f"{name:{width}}  {error:<14.1e}  {limit:.1e}  {'ok' if error <= limit else 'DIFFERS'}"
            for name, error, limit in rows
        ]
        note = ", with random draws turned off in both" if self.draws_are_off else ""
        agreeing = sum(error <= limit for _, error, limit in rows)
        return "\n".join([*lines, f"{agreeing} of {len(rows)} agree with eager PyTorch{note}"])


def _relative_errors(
    actual: Mapping[str, Tensor], expected: Mapping[str, Tensor], share: float
) -> dict[str, float]:
    norms = {name: float(tensor.double().norm()) for name, tensor in expected.items()}
    floor = max(share * max(norms.values()), torch.finfo(torch.float32).tiny)
    return {
        name: float((got.double() - expected[name].double()).norm()) / (norms[name] + floor)
        for name, got in actual.items()
    }


def _run_eagerly(
    task: Task, batch: Batch, names: Collection[str], rounding: torch.dtype | None = None
) -> tuple[Tensor, dict[str, Tensor]]:
    draws = contextlib.nullcontext() if task.draws else _SteadyDraws()  # type: ignore[no-untyped-call]
    with torch.inference_mode(False), task.rehearsal(), torch.enable_grad(), draws:
        with _RoundedProducts(rounding) if rounding else contextlib.nullcontext():
            loss, _ = task.run(*batch.copied_arguments())
        parameters = [task.inventory.tensors[name] for name in names]
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return loss.detach(), {name: x.to_dense() for name, x in zip(names, gradients, strict=True)}


def compare_with_eager(
    task: Task, batch: Batch, loss: Tensor, gradients: Mapping[str, Tensor], precision_name: str
) -> Verification:
    precision = _PRECISIONS[precision_name]
    eager_loss, eager = _run_eagerly(task, batch, gradients)
    limits = dict.fromkeys(gradients, _GRADIENT_TOLERANCE)
    if precision.dtype != torch.float32:
        _, rounded = _run_eagerly(task, batch, gradients, precision.dtype)
        for name, error in _relative_errors(rounded, eager, precision.floor).items():
            limits[name] += _ROUNDING_MARGIN * error if math.isfinite(error) else 0
    return Verification(
        _relative_errors({"loss": loss}, {"loss": eager_loss}, precision.floor)["loss"],
        _relative_errors(gradients, eager, precision.floor),
        draws_are_off=not task.draws,
        loss_limit=precision.loss_tolerance,
        gradient_limits=limits,
    )
