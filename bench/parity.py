"""Compares compiled training steps with eager PyTorch's, each from the same state."""

import copy
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

import stepc

# The rate is absurd so that even the smallest change dwarfs the rounding of a float32 weight.
SGD: dict[str, Any] = {"lr": 256.0, "momentum": 0.9, "weight_decay": 1e-4}
# Some true gradients are zero, so each norm gets this share of the largest added.
FLOOR = 1e-4
LONGEST_MOVE = 0.1


@dataclass
class Errors:
    """The worst of all steps: the norm of a tensor's error, over its norm, and the tensor."""

    loss: tuple[float, str] = (0.0, "")
    gradients: tuple[float, str] = (0.0, "")
    weights: tuple[float, str] = (0.0, "")  # Of their change, as are the next two.
    momentum: tuple[float, str] = (0.0, "")
    statistics: tuple[float, str] = (0.0, "")
    # Tensors below the floor, such as the gradient of a bias before batch norm, are all rounding.
    near_zero: tuple[float, str] = (0.0, "")
    compiles: int = 0  # Of the training step.

    def note(self, kind: str, actual: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
        norms = {name: float(tensor.double().norm()) for name, tensor in expected.items()}
        floor = max(FLOOR * max(norms.values(), default=0), torch.finfo(torch.float32).tiny)
        for name, tensor in expected.items():
            error = (actual[name].double() - tensor).norm() / (norms[name] + floor)
            field = kind if norms[name] >= floor else "near_zero"
            worst = max(getattr(self, field), (float(error.nan_to_num(nan=torch.inf)), name))
            setattr(self, field, worst)

    @property
    def of_tensors(self) -> tuple[float, str]:
        return max(self.gradients, self.weights, self.momentum, self.statistics)


def wake_up(model: nn.Module) -> nn.Module:
    """Fresh residual scales are about 0, which would hide whole branches. Also stops dropout."""
    generator = torch.Generator().manual_seed(1)
    for name, parameter in model.named_parameters():
        values = parameter.detach()
        if parameter.requires_grad and bool((values == values.flatten()[0]).all()):
            is_scale = values.squeeze().ndim <= 1 and not name.endswith(("bias", "beta"))
            bounds = (0.25, 0.75) if is_scale else (-0.1, 0.1)
            values.uniform_(*bounds, generator=generator)
    for module in model.modules():
        for rate in ("p", "drop_prob", "drop_rate", "dropout", "attention_dropout"):
            if isinstance(vars(module).get(rate), float) and vars(module)[rate] < 1:
                setattr(module, rate, 0.0)
    return model


def _copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def compare(
    model: nn.Module,
    loss: Callable[..., Tensor],
    batches: Iterable[tuple[Tensor, Tensor]],
    eager_loss: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> Errors:
    """Trajectories drift apart, so both sides take each step from PyTorch's state."""
    trained = {name: x for name, x in model.named_parameters() if x.requires_grad}
    optimizer = torch.optim.SGD(trained.values(), **SGD)
    for parameter in trained.values():
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    step = stepc.compile(model, loss, optimizer)

    saved = model.state_dict().keys()  # Other buffers are caches.

    def state() -> dict[str, dict[str, Tensor]]:
        tensors = {**dict(model.named_parameters()), **dict(model.named_buffers())}
        return {
            "weights": dict(trained),
            "momentum": {x: optimizer.state[p]["momentum_buffer"] for x, p in trained.items()},
            "statistics": {
                name: x
                for name, x in tensors.items()
                if name in saved and name not in trained and x.dtype != torch.bool
            },
        }

    def changes_since(before: dict[str, dict[str, Tensor]]) -> dict[str, dict[str, Tensor]]:
        return {
            kind: {name: x.detach() - before[kind][name] for name, x in tensors.items()}
            for kind, tensors in state().items()
        }

    errors = Errors()
    for inputs, target in batches:
        before = {kind: _copies(tensors) for kind, tensors in state().items()}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", stepc.CompileWarning)
            gradients = step.gradients(inputs, target)
            value = step(inputs, target)
        changes = changes_since(before)
        for kind, tensors in state().items():
            for name, tensor in tensors.items():
                tensor.detach().copy_(before[kind][name])

        expected = eager_loss(inputs, target) if eager_loss else loss(model(inputs), target)
        torch.autograd.backward(expected)
        errors.note("loss", {"loss": value}, {"loss": expected.detach()})
        errors.note(
            "gradients", gradients, {x: p.grad for x, p in trained.items() if p.grad is not None}
        )
        optimizer.step()
        optimizer.zero_grad()
        expected_changes = changes_since(before)
        for kind in changes:
            errors.note(kind, changes[kind], expected_changes[kind])

        # Only a sane part of the absurd move is kept for the next step.
        moves = expected_changes["weights"]
        share = LONGEST_MOVE / float(torch.stack([x.norm() for x in moves.values()]).norm())
        for name, parameter in trained.items():
            parameter.detach().copy_(before["weights"][name] + share * moves[name])
    errors.compiles = sum(x.startswith("step") for x in step.report()["compile_reasons"])
    return errors


class Float64Judge:
    """Tells how far the worst gradient of one batch is from PyTorch's in float64."""

    def __init__(
        self, model: nn.Module, loss: Callable[..., Tensor], inputs: Tensor, target: Tensor
    ) -> None:
        self._model, self._loss, self._inputs, self._target = model, loss, inputs, target
        self._exact = self._eager_gradients(torch.float64)

    def _eager_gradients(self, dtype: torch.dtype) -> dict[str, Tensor]:
        peer = copy.deepcopy(self._model).to(dtype)
        torch.autograd.backward(self._loss(peer(self._inputs.to(dtype)), self._target))
        return {name: x.grad for name, x in peer.named_parameters() if x.grad is not None}

    def _error_of(self, gradients: Mapping[str, Tensor]) -> float:
        errors = Errors()
        errors.note("gradients", gradients, self._exact)
        return max(errors.gradients, errors.near_zero)[0]

    def pytorch(self) -> float:
        return self._error_of(self._eager_gradients(torch.float32))

    def stepc(self, device: str) -> float:
        step = stepc.compile(self._model, self._loss, None, device=device)
        return self._error_of(step.gradients(self._inputs, self._target))
