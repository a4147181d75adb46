"""stepc.compile, and the step that it returns."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.autograd.graph import increment_version
from torch.optim import Optimizer

from . import _native as native
from ._batch import Batch
from ._capture import Task, in_mode
from ._objective import Objective
from ._optimizers import Lease, Optimizers
from ._program import Machine, Program
from ._runner import CompileLog, Runner
from ._tasks import Tasks
from ._variants import Variants
from ._verify import Verification, compare_with_eager
from .errors import InputError, UnsupportedError

_SEED, _PASSES = "stepc.random.seed", "stepc.random.passes"
_SEED_LIMIT = 1 << 53
_STATE_FORMAT = 1
_NO_LEASE = Lease()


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
        self._model, self._optimizers = objective.model, optimizers
        with torch.inference_mode(False):
            self._random = {
                _SEED: torch.tensor(seed % _SEED_LIMIT, device="cpu"),
                _PASSES: torch.tensor(0, device="cpu"),
            }
        warned: set[str] = set()
        self._tasks = Tasks(objective, optimizers, warned)
        self._variants = {
            function: Variants(allow_unused, warned)
            for function in ("training", "training without draws", "evaluation", "prediction")
        }
        self._log = CompileLog()
        self._runners = {
            purpose: Runner(purpose, machine, self._random, self._log)
            for purpose in ("step", "predict", "gradients")
        }
        self._steps = 0
        self._lock = threading.RLock()

    def __call__(self, *batch: Any) -> Tensor:
        """Runs the forward pass, the gradients and the update, and returns the loss."""
        with self._lock:
            self.updated = False
            given, trains = Batch.of(batch), bool(self._optimizers)
            if trains:
                self._tasks.check_call(given)
            task = self._tasks.training() if trains else self._tasks.evaluation()
            variant = self._variants["training" if trains else "evaluation"].find(task, given)
            lease = self._optimizers.lease(task.inventory, variant.trained)
            program = self._runners["step"].ready(variant, task.inventory, lease)
            runs_before, steps_after = program.report.steps, self._steps + trains
            try:
                program.run(given)
                self._finish(program, lease, steps_after)
            except BaseException:
                # Ctrl-C takes effect after the run has returned, when the weights have moved.
                if program.report.steps > runs_before:
                    self._finish(program, lease, steps_after)
                raise
            return program.read_loss()

    def _finish(self, program: Program, lease: Lease, steps: int) -> None:
        """May be interrupted and run again."""
        self._optimizers.commit(lease)
        self._steps, self.updated = steps, bool(self._optimizers)
        increment_version(self._runners["step"].written)
        self.outputs = program.read_outputs()

    def predict(self, *inputs: Any) -> Any:
        """The model's output in evaluation mode."""
        with self._lock, in_mode(self._model, training=False):
            given, task = Batch.of(inputs), self._tasks.prediction()
            variant = self._variants["prediction"].find(task, given)
            program = self._runners["predict"].ready(variant, task.inventory, _NO_LEASE)
            program.run(given)
            increment_version(self._runners["predict"].written)
            return program.read_outputs()

    def gradients(self, *batch: Any) -> dict[str, Tensor]:
        """The gradient of each trained parameter, by name. Changes no state."""
        with self._lock:
            return self._differentiate(self._tasks.training(), Batch.of(batch))[1]

    def verify(self, *batch: Any) -> Verification:
        """Compares the loss and gradients with eager PyTorch's. Changes no state."""
        with self._lock:
            given, task = Batch.of(batch), self._tasks.training()
            if self._variants["training"].find(task, given).captured.imported.graph.is_random:
                task = replace(task, draws=False)
            return compare_with_eager(task, given, *self._differentiate(task, given))

    def flush(self) -> None:
        """Applies a partial accumulation. There is none, since every call updates."""

    def recompile(self) -> None:
        """Makes the next call capture again, after a change that a call cannot see."""
        with self._lock:
            self._tasks.forget()
            for variants in self._variants.values():
                variants.forget()

    def report(self) -> dict[str, Any]:
        """Counts, times and the reason for each compilation. Sizes are of the latest program."""
        latest = next((x.latest for x in self._runners.values() if x.latest), None)
        native_report = latest.report if latest else native.Report(instruction_set=b"")
        return {
            "compiles": len(self._log.reasons),
            "compile_reasons": list(self._log.reasons),
            "capture_seconds": sum(v.capture_seconds for v in self._variants.values()),
            "compile_seconds": self._log.seconds,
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
        """Restores a result of state_dict()."""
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

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError(
            "a step cannot be copied or pickled; save its state_dict(), and compile a new one"
        )

    def _differentiate(self, task: Task, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        function = "training" if task.draws else "training without draws"
        variant = self._variants[function].find(task, batch)
        imported = variant.captured.imported
        known = task.inventory.tensors | imported.constants | self._random
        copies = {name: known[name].detach().clone() for name in (*imported.written, _PASSES)}
        program = self._runners["gradients"].ready(variant, task.inventory, Lease(state=copies))
        try:
            program.run(batch)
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
