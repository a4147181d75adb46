"""stepc.compile, and the step that it returns."""

import threading
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from . import _native as native
from ._batch import Batch
from ._capture import Task, in_mode
from ._inventory import Inventory
from ._objective import Objective, is_keras_model
from ._optimizers import Optimizers, as_native
from ._program import Machine, Program
from ._refusal import stack_level
from ._variants import Variant, Variants
from ._verify import Verification, compare_with_eager
from .errors import CompileWarning, InputError, MissingGradientError, UnsupportedError

_SEED, _PASSES = "stepc.random.seed", "stepc.random.passes"
_SEED_LIMIT = 1 << 53
_STATE_FORMAT = 1


class Step:
    """A training step that compiles itself on its first call. Make one with stepc.compile."""

    def __init__(
        self,
        objective: Objective,
        optimizers: Optimizers,
        machine: Machine,
        seed: int,
        allow_unused: bool,
    ) -> None:
        self.outputs: Any = None
        """The model's output in the last call."""
        self.updated = False
        """Whether the last call moved the weights."""
        self.grad_norm: Tensor | None = None
        """None, since gradients are not clipped."""
        self._objective, self._optimizers, self._machine = objective, optimizers, machine
        self._random = {_SEED: torch.tensor(seed % _SEED_LIMIT), _PASSES: torch.tensor(0)}
        self._warned: set[str] = set()
        self._variants = {
            function: Variants(allow_unused, self._warned)
            for function in ("loss", "loss without draws", "prediction")
        }
        self._latest: dict[str, Program] = {}  # By purpose. Only these hold working memory.
        self._reasons: list[str] = []
        self._compile_seconds = 0.0
        self._steps = 0
        self._lock = threading.RLock()

    def __call__(self, *batch: Any) -> Tensor:
        """Runs the forward pass, the gradients and the update, and returns the loss."""
        with self._lock:
            self.updated = False
            given = Batch.of(batch)
            task = self._loss_task() if self._optimizers else self._task(self._objective.minimised)
            variant = self._variants["loss"].find(task, given)
            lease = self._optimizers.lease(task.inventory, variant.trained)
            tensors = self._tensors_of(variant, task.inventory) | lease.tensors
            written = [*variant.captured.imported.written, *variant.trained]
            program = variant.programs.get(key := tuple(lease.groups))
            if program is None:
                groups = as_native(lease.groups)
                optimizer = native.groups(groups) if self._optimizers else None
                program = self._build("step", variant, key, optimizer, tensors, written)
            self._make_latest("step", program)
            steps_before = program.report.steps
            try:
                program.run(given, tensors)
            finally:
                # Ctrl-C takes effect when the run returns, and by then the step is complete.
                if program.report.steps > steps_before:
                    self._optimizers.commit(lease)
                    self._steps += 1
                    self.updated = bool(self._optimizers)
                    torch.autograd.graph.increment_version([tensors[name] for name in written])
            self.outputs = program.read_outputs()
            return program.read_loss()

    def predict(self, *inputs: Any) -> Any:
        """The model's output in evaluation mode."""
        with self._lock, in_mode(self._objective.model, training=False):
            given, task = Batch.of(inputs), self._task(self._objective.predicted)
            variant = self._variants["prediction"].find(task, given)
            tensors = self._tensors_of(variant, task.inventory)
            program = variant.programs.get("predict") or self._build(
                "predict", variant, "predict", None, tensors, variant.captured.imported.written
            )
            self._make_latest("predict", program)
            program.run(given, tensors)
            return program.read_outputs()

    def gradients(self, *batch: Any) -> dict[str, Tensor]:
        """The gradient of each trained parameter, by name. Changes no state."""
        with self._lock:
            return self._differentiate(self._loss_task(), Batch.of(batch))[1]

    def verify(self, *batch: Any) -> Verification:
        """Compares the loss and gradients with eager PyTorch's. Changes no state."""
        with self._lock:
            given, task = Batch.of(batch), self._loss_task()
            if self._variants["loss"].find(task, given).captured.imported.graph.is_random:
                task = replace(task, draws=False)
            return compare_with_eager(task, given, *self._differentiate(task, given))

    def flush(self) -> None:
        """Applies a partial accumulation. There is none, since every call updates."""

    def recompile(self) -> None:
        """Makes the next call capture again, after a change that a call cannot see."""
        with self._lock:
            for variants in self._variants.values():
                variants.forget()

    def report(self) -> dict[str, Any]:
        """Counts, times and the reason for each compilation. Sizes are of the latest program."""
        latest = self._latest.get("step") or self._latest.get("predict")
        native_report = latest.report if latest else native.Report(instruction_set=b"")
        return {
            "compiles": len(self._reasons),
            "compile_reasons": list(self._reasons),
            "capture_seconds": sum(v.capture_seconds for v in self._variants.values()),
            "compile_seconds": self._compile_seconds,
            "steps": self._steps,
            "skipped_steps": 0,
            "loss_scale": 1.0,
            "kernels": native_report.kernels,
            "arena_bytes": native_report.arena_bytes,
            "flops_per_step": native_report.flops,
            "instruction_set": native_report.instruction_set.decode(),
            "threads": native_report.threads,
        }

    def state_dict(self) -> dict[str, Any]:
        """What resuming needs besides the model's and the optimizer's own state."""
        seed, passes = int(self._random[_SEED]), int(self._random[_PASSES])
        return {
            "format": _STATE_FORMAT,
            "seed": seed,
            "random_passes": passes,
            "steps": self._steps,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        keys = list(self.state_dict())
        values = [state.get(key) if isinstance(state, Mapping) else None for key in keys]
        if isinstance(values[0], int) and values[0] > _STATE_FORMAT:
            raise InputError(f"this state has format {values[0]}, from a newer stepc")
        if not all(isinstance(value, int) and 0 <= value < _SEED_LIMIT for value in values):
            raise InputError(f"this is no result of step.state_dict(), which has the keys {keys}")
        with self._lock:
            self._random[_SEED].fill_(state["seed"])
            self._random[_PASSES].fill_(state["random_passes"])
            self._steps = state["steps"]

    def _task(self, run: Callable[..., tuple[Any, Any]]) -> Task:
        return Task(run, Inventory(self._objective.roots, self._optimizers.parameters()), ())

    def _loss_task(self) -> Task:
        task = self._task(self._objective.minimised)
        inventory, model = task.inventory, self._objective.model
        candidates = self._optimizers.parameters() if self._optimizers else model.parameters()
        trainable = dict.fromkeys(inventory.name_of(x) for x in candidates if x.requires_grad)
        if not trainable:
            raise MissingGradientError(
                "there is nothing to train: no parameter requires a gradient"
            )
        if self._optimizers.has_hooks:
            self._warn(
                "optimizer hooks", "the optimizer's step hooks do not run in a compiled step"
            )
        if is_keras_model(model) and not model.training:
            self._warn(
                "Keras mode",
                "this Keras model is trained with training=False, since it is in evaluation mode, "
                "as its predict() and evaluate() leave it; call model.train() if that is not meant",
            )
        return replace(task, trainable=tuple(trainable))

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(message, CompileWarning, stacklevel=stack_level())

    def _tensors_of(self, variant: Variant, inventory: Inventory) -> dict[str, Tensor]:
        imported = variant.captured.imported
        known = inventory.tensors | imported.constants
        return {name: known[name] for name in imported.variables} | self._random

    def _build(
        self,
        purpose: str,
        variant: Variant,
        key: Hashable,
        optimizer: native.Optimizer | None,
        tensors: Mapping[str, Tensor],
        written: Sequence[str] | set[str],
    ) -> Program:
        program = Program(variant.captured, optimizer, self._machine, tensors, written)
        has_like = any(isinstance(old, tuple) for old in variant.programs) and purpose == "step"
        otherwise = "the optimizer's groups or options changed" if has_like else "the first call"
        self._reasons.append(f"{purpose}: {variant.reason or otherwise}")
        self._compile_seconds += program.report.compile_seconds
        variant.programs[key], variant.reason = program, None
        return program

    def _make_latest(self, purpose: str, program: Program) -> None:
        previous = self._latest.get(purpose, program)
        if previous is not program:
            previous.release_memory()
        self._latest[purpose] = program

    def _differentiate(self, task: Task, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        variant = self._variants["loss" if task.draws else "loss without draws"].find(task, batch)
        imported = variant.captured.imported
        tensors = self._tensors_of(variant, task.inventory)
        tensors |= {name: tensors[name].detach().clone() for name in (*imported.written, _PASSES)}
        program = variant.programs.get("gradients") or self._build(
            "gradients", variant, "gradients", native.gradient_outputs(), tensors, ()
        )
        try:
            program.run(batch, tensors)
            return program.read_loss(), {
                name: program.read(f"gradient.{name}", imported.variables[name])
                for name in variant.trained
            }
        finally:
            program.release_memory()


def compile(
    model: nn.Module,
    loss: Callable[..., Any] | None,
    optimizer: Optimizer | Sequence[Optimizer] | None,
    *,
    forward: Callable[..., Any] | None = None,
    precision: str = "f32",
    clip_grad: float | None = None,
    clip_mode: str = "norm",
    accumulate: int = 1,
    memory_budget: int | str | None = None,
    allow_unused: bool = False,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    comm: Any = None,
    sync_bn: bool = False,
) -> Step:
    """Returns `step(*inputs, target)`, which minimises `loss(model(*inputs), target)`.

    With `loss=None` it minimises `forward(model, *batch)`, or else `model(*batch)`, which returns
    the loss or `(loss, outputs)`. The model and the optimizer keep the state, so use them as usual.

    Args:
        optimizer: SGD, Adam, AdamW or RMSprop, a list of them, or None to train nothing.
        allow_unused: leaves parameters that the loss does not reach alone, instead of refusing.
        seed: of dropout and other random draws. None draws it from PyTorch's generator.
        threads: None uses every core that the process may. Results do not depend on it.
        device: "cpu", or "reference" for a slow interpreter that computes in float64.

    The other options accept only their defaults.
    """
    reserved = {
        "precision": (precision, "f32"),
        "clip_grad": (clip_grad, None),
        "clip_mode": (clip_mode, "norm"),
        "accumulate": (accumulate, 1),
        "memory_budget": (memory_budget, None),
        "comm": (comm, None),
        "sync_bn": (sync_bn, False),
    }
    if refused := [f"{key}={given!r}" for key, (given, only) in reserved.items() if given != only]:
        raise UnsupportedError(f"this version of stepc does not support {', '.join(refused)}")
    if str(device) not in ("cpu", "reference"):
        raise UnsupportedError(f"this version of stepc has no device {device!r}; use 'cpu'")
    if threads is not None and not (isinstance(threads, int) and 1 <= threads < 1 << 31):
        raise InputError(f"threads must be a positive integer or None, not {threads!r}")
    if seed is not None and not isinstance(seed, int):
        raise InputError(f"seed must be an integer or None, not {seed!r}")
    return Step(
        Objective(model, loss, forward),
        Optimizers(optimizer),
        Machine(str(device), threads or 0),
        seed if seed is not None else int(torch.randint(_SEED_LIMIT, ())),
        allow_unused,
    )
