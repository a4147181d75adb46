"""The measurements of bench/targets.py, and the file that keeps them."""

import json
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from contenders import Entry, Json

Rounds = list[Json]
Quantity = Callable[[Rounds], float | None]


@dataclass
class Results:
    settings: Json
    machine: Json
    # Both are by the entry's text. A round also says in which `run` it was made, and whether its
    # compile `cache` was "empty", "full", or "shared" with other models.
    rounds: dict[str, Rounds] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def load(path: Path) -> "Results":
        return Results(**json.loads(path.read_text()))

    def save(self, path: Path) -> None:
        """An interruption leaves the earlier file whole."""
        partial = path.with_name(f"{path.name}.partial")
        partial.write_text(json.dumps(asdict(self), indent=1))
        partial.replace(path)

    def of(self, entry: Entry) -> Rounds:
        return self.rounds.get(str(entry), [])

    def add(self, entry: Entry, result: Json) -> None:
        self.rounds.setdefault(str(entry), []).append(result)
        self.failures.pop(str(entry), None)

    def forget(self, entry: Entry) -> None:
        self.rounds.pop(str(entry), None)


def median_of(key: str, cache: str | None = None) -> Quantity:
    def quantity(rounds: Rounds) -> float | None:
        chosen = [result for result in rounds if cache in (None, result["cache"])]
        values: list[float] = [result[key] for result in chosen if result.get(key) is not None]
        return statistics.median(values) if values else None

    return quantity


step_seconds = median_of("step_seconds")
peak_rss_bytes = median_of("peak_rss_bytes")
arena_bytes = median_of("arena_bytes")
flops_per_step = median_of("flops_per_step")
last_loss = median_of("loss")
cold_compile_seconds = median_of("compile_seconds", "empty")
cached_compile_seconds = median_of("compile_seconds", "full")
cached_seconds_after_capture = median_of("compile_seconds_after_capture", "full")
