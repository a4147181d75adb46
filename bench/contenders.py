"""Measures one contender at one job, in a process of its own."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from processes import BENCH, TUNED_ALLOCATOR, CommandError, package_environment, run_json

CONTENDERS = {
    "stepc": "stepc",
    "python": "stepc.compile",
    "tuned": "PyTorch eager, tuned allocator",
    "stock": "PyTorch eager, stock allocator",
    "compile": "torch.compile, tuned allocator",
    "jax": "JAX",
}
STACK = "stack"  # The model of bench/stack.c, which only stepc runs.
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
JAX_PYTHON = USER_CACHE / "stepc-dev" / "jax" / "bin" / "python"

Json = dict[str, Any]


@dataclass(frozen=True)
class Job:
    model: str
    batch_size: int
    img_size: int
    steps: int = field(compare=False)
    task: str = "classify"  # Or "simclr" or "eval".
    blocks: int = 0  # Of the stack.

    def __str__(self) -> str:
        model = f"{self.model} of {self.blocks} blocks" if self.blocks else self.model
        task = {"classify": "", "simclr": "SimCLR on ", "eval": "evaluation of "}[self.task]
        return f"{task}{model}, batch {self.batch_size}, {self.img_size} px"


@dataclass(frozen=True)
class Entry:
    """A contender at a job. The fields after `threads` are for `stepc bench` alone."""

    job: Job
    contender: str
    threads: int | None = None
    precision: str = "f32"
    instruction_set: str | None = None
    has_budget: bool = False

    @property
    def variation(self) -> list[str]:
        words = [
            f"--threads {self.threads}" if self.threads else None,
            self.precision if self.precision != "f32" else None,
            self.instruction_set,
            "--memory-budget" if self.has_budget else None,
        ]
        return [word for word in words if word]

    @property
    def name(self) -> str:
        return ", ".join([CONTENDERS[self.contender], *self.variation])

    def __str__(self) -> str:
        return f"{self.job}: {self.name}"


def job_flags(entry: Entry) -> list[object]:
    job = entry.job
    flags: list[object] = ["--model", job.model, "--steps", job.steps]
    flags += ["--batch-size", job.batch_size, "--img-size", job.img_size]
    return flags + (["--threads", entry.threads] if entry.threads else [])


@dataclass
class Runner:
    build: Path
    thread_limit: int  # PyTorch does not see a container's quota.

    def measure(self, entry: Entry, cache: Path, memory_budget: int | None = None) -> Json:
        """What the contender compiles goes to the folder `cache`."""
        cache.mkdir(exist_ok=True)
        if entry.contender == "stepc":
            result = self._run_stepc(entry, cache, memory_budget)
        elif entry.contender == "jax":
            result = self._run_jax(entry)
        else:
            result = self._run_torch(entry, cache)
        return result | {"images_per_second": entry.job.batch_size / result["step_seconds"]}

    def _run_stepc(self, entry: Entry, cache: Path, memory_budget: int | None) -> Json:
        job = entry.job
        environment = {"STEPC_CACHE": str(cache)}
        environment |= {"STEPC_ISA": entry.instruction_set} if entry.instruction_set else {}
        if job.model == STACK:
            sizes = [job.blocks, job.batch_size, job.img_size, job.steps]
            return run_json([self.build / "bench_stack", *sizes], environment)
        flags = [*job_flags(entry), "--precision", entry.precision]
        flags += ["--eval"] if job.task == "eval" else ["--task", job.task]
        flags += ["--memory-budget", memory_budget] if memory_budget else []
        return run_json([self.build / "stepc", "bench", *flags, "--json"], environment)

    def _run_torch(self, entry: Entry, cache: Path) -> Json:
        flags = [*job_flags(entry), "--task", entry.job.task, "--thread-limit", self.thread_limit]
        flags += {"compile": ["--compile"], "python": ["--stepc"]}.get(entry.contender, [])
        # Inductor keeps precompiled headers in the temporary folder, wherever its cache is.
        environment = {"TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor", "TMPDIR": str(cache)}
        environment |= {"STEPC_CACHE": f"{cache}/stepc", **package_environment(self.build)}
        environment |= TUNED_ALLOCATOR if entry.contender in ("tuned", "compile") else {}
        # Lets Inductor fold batch norm into the weights, and pack them once.
        environment |= {"TORCHINDUCTOR_FREEZING": "1"} if entry.job.task == "eval" else {}
        return run_json([sys.executable, BENCH / "torch_step.py", *flags], environment)

    def _run_jax(self, entry: Entry) -> Json:
        if not JAX_PYTHON.exists():
            raise CommandError(f"JAX is absent: `make bench-jax` installs it for {JAX_PYTHON}")
        command = [JAX_PYTHON, BENCH / "jax_step.py", *job_flags(entry)]
        return run_json(command, {"JAX_PLATFORMS": "cpu", **TUNED_ALLOCATOR})
