"""Finds or builds the program for a call, and keeps it bound to the current tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor

from . import _native as native
from ._inventory import Inventory
from ._optimizers import Lease, as_native
from ._program import Machine, Program
from ._snapshot import Snapshot, are_identical
from ._variants import Variant


@dataclass
class CompileLog:
    reasons: list[str] = field(default_factory=list)
    seconds: float = 0.0


class Runner:
    """For one purpose: "step", "predict" or "gradients". Only its latest program holds an arena."""

    def __init__(
        self, purpose: str, machine: Machine, random: Mapping[str, Tensor], log: CompileLog
    ) -> None:
        self._purpose, self._machine, self._random, self._log = purpose, machine, random, log
        self.latest: Program | None = None
        self.written: list[Tensor] = []  # The model's tensors that the latest program changes.
        self._sources: tuple[object, ...] = ()
        self._constants = Snapshot(())

    def ready(self, variant: Variant, inventory: Inventory, lease: Lease) -> Program:
        """The lease's state stands in for any tensor of the same name."""
        sources = (variant, inventory, lease)
        if self.latest and are_identical(sources, self._sources) and self._constants.holds():
            return self.latest
        self._sources = ()
        imported = variant.captured.imported
        known = inventory.tensors | imported.constants
        tensors = {name: known[name] for name in imported.variables}
        tensors |= {**self._random, **lease.numbers, **lease.state}
        written = [*imported.written, *(variant.trained if lease.groups else ())]
        key = (self._purpose, lease.groups)
        if key in variant.programs:
            program = variant.programs[key]
            program.bind(tensors)
        else:
            optimizer = self._optimizer_for(lease)
            program = Program(
                variant.captured, optimizer, self._machine, tensors, {*written, *lease.state}
            )
            self._record(variant, program)
            variant.programs[key] = program
        if self.latest and self.latest is not program:
            self.latest.release_memory()
        self.latest, self.written = program, [tensors[name] for name in written]
        self._constants = Snapshot(imported.constants.values())
        self._sources = sources
        return program

    def _optimizer_for(self, lease: Lease) -> native.Optimizer | None:
        if self._purpose == "gradients":
            optimizer: native.Optimizer = native.gradient_outputs()
            return optimizer
        return as_native(lease.groups) if lease.groups else None

    def _record(self, variant: Variant, program: Program) -> None:
        has_like = any(purpose == self._purpose for purpose, _ in variant.programs)
        reason = "the optimizer's groups or options changed" if has_like else variant.reason
        self._log.reasons.append(f"{self._purpose}: {reason}")
        self._log.seconds += program.report.compile_seconds
