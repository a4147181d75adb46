"""The graphs that a step has captured so far, and why each was needed."""

import time
import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import torch

from ._batch import Batch
from ._capture import Captured, Task, capture
from ._program import Program, declare_outputs
from ._refusal import stack_level
from .errors import CompileWarning, MissingGradientError

_MOST_KEPT = 64
_CAPTURES_BEFORE_WARNING = 10
_MOST_CHANGES_LISTED = 3
_LOOSE = "optimizer.parameters."


@dataclass(eq=False)
class Variant:
    settings: Mapping[str, Hashable]
    captured: Captured
    # The trainable parameters that the loss reaches, in order, and whether each gradient is sparse.
    trained: dict[str, bool]
    reason: str
    programs: dict[tuple[str, Hashable], Program] = field(default_factory=dict)  # By purpose.


def _changes(old: Mapping[str, Hashable], new: Mapping[str, Hashable]) -> str:
    changed = [key for key in {**old, **new} if old.get(key, ...) != new.get(key, ...)]
    told = [
        f"{key} changed from {old.get(key)!r} to {new.get(key)!r}"
        for key in changed[:_MOST_CHANGES_LISTED]
    ]
    more = len(changed) - len(told)
    return "; ".join(told) + (f"; and {more} more" if more else "")


def find_trained(captured: Captured, trainable: tuple[str, ...], allow_unused: bool) -> list[str]:
    if captured.loss is None:
        return []
    variables = captured.imported.variables
    declared = [name for name in trainable if name in variables]
    found = captured.imported.graph.find_reached(captured.loss, [variables[x] for x in declared])
    reached = [name for name, is_reached in zip(declared, found, strict=True) if is_reached]
    missing = sorted(set(trainable) - set(reached), key=trainable.index)
    if missing and not (allow_unused and reached):
        stale = (
            f" Those named '{_LOOSE}N' are in the optimizer but not in the model: if you replaced "
            "a layer or loaded with assign=True, make the optimizer afterwards."
        )
        raise MissingGradientError(
            f"no gradient reaches {', '.join(map(repr, missing))}: the loss does not use "
            f"{'them' if len(missing) > 1 else 'it'}, or only through detach, no_grad or a "
            "comparison. If that is intended, call requires_grad_(False) or pass allow_unused=True."
            + stale
            * any(name.startswith(_LOOSE) for name in missing)
        )
    return reached


class Variants:
    """Of one function. `warned` is shared by all that belong to one step."""

    def __init__(
        self, allow_unused: bool, warned: set[str], reason: str = "the first call"
    ) -> None:
        self._allow_unused, self._warned = allow_unused, warned
        self._kept: list[Variant] = []  # The most recently used comes first.
        self._task: Task | None = None
        self._settings: Mapping[str, Hashable] = {}  # Of that task.
        self._captures = 0
        self._reason_when_empty = reason
        self.capture_seconds = 0.0

    def forget(self) -> None:
        self._kept.clear()
        self._reason_when_empty = "recompile() was called"

    def _settings_of(self, task: Task) -> Mapping[str, Hashable]:
        autocast = torch.is_autocast_enabled("cpu")
        if task is not self._task or autocast != self._settings["autocast"]:
            self._task = None
            self._settings = task.inventory.settings | {
                "the trained set": task.trainable,
                "the set with hooks": tuple(task.inventory.hooked),
                "autocast": autocast,
            }
            self._task = task
        return self._settings

    def find(self, task: Task, batch: Batch) -> Variant:
        settings = self._settings_of(task)
        for index, variant in enumerate(self._kept):
            if variant.settings is not settings and variant.settings == settings:
                variant.settings = settings  # So that the next comparison is quick.
            if variant.settings is settings and variant.captured.mismatch(batch) is None:
                self._kept[: index + 1] = [variant, *self._kept[:index]]
                return variant
        start = time.perf_counter()
        with torch.inference_mode(False):
            captured = capture(task, batch, self._warned)
        self.capture_seconds += time.perf_counter() - start
        trained = {
            name: captured.imported.variables[name].has_sparse_gradient
            for name in find_trained(captured, task.trainable, self._allow_unused)
        }
        declare_outputs(captured)
        variant = Variant(settings, captured, trained, self._reason(settings, batch))
        self._kept = [variant, *self._kept[: _MOST_KEPT - 1]]
        self._captures += 1
        if self._captures == _CAPTURES_BEFORE_WARNING and not self._warned & {"batch", "floats"}:
            message = f"this step keeps being compiled again, now because {variant.reason}"
            warnings.warn(message, CompileWarning, stacklevel=stack_level())
        return variant

    def _reason(self, settings: Mapping[str, Hashable], batch: Batch) -> str:
        if not self._kept:
            return self._reason_when_empty
        last = self._kept[0]
        without_set = [{**x, "the trained set": None} for x in (last.settings, settings)]
        reasons = (_changes(*without_set), last.captured.mismatch(batch))
        return "; ".join(filter(None, reasons)) or "the optimizer's parameters changed"
