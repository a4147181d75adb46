"""Times a sparse step on a large table against a small one, for each optimizer that has one."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import SGD, Adagrad, Optimizer, SparseAdam

import stepc

CLASSES = 10
STEPS_IN_A_TURN = 20


class Classifier(nn.Module):
    """So little besides the table that the table decides the time."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.table = nn.Embedding(rows, width, sparse=True)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, words: Tensor) -> Tensor:
        logits: Tensor = self.head(self.table(words).mean(1))
        return logits


def build_timer(
    kind: Callable[..., Optimizer], rows: int, options: argparse.Namespace
) -> Callable[[], float]:
    """The table and the optimizer's state are written in full when they are made, so no timed step
    meets a page fault."""
    model = Classifier(rows, options.width)
    optimizers = [kind(model.table.parameters(), lr=0.01), SGD(model.head.parameters(), lr=0.01)]
    step = stepc.compile(model, F.cross_entropy, optimizers, threads=options.threads)

    def time_step() -> float:
        words = torch.randint(rows, (options.batch_size, options.words))
        labels = torch.randint(CLASSES, (options.batch_size,))
        start = time.perf_counter()
        step(words, labels)
        return time.perf_counter() - start

    return time_step


def compare(kind: Callable[..., Optimizer], options: argparse.Namespace) -> list[float]:
    """The tables take turns, so that both meet the same noise, and the first turn warms up. A turn
    counts its best step, which no other process has interrupted. Every step draws new rows."""
    timers = [build_timer(kind, rows, options) for rows in options.rows]
    turns = [
        [min(timer() for _ in range(STEPS_IN_A_TURN)) for timer in timers]
        for _ in range(1 + options.turns)
    ]
    return [statistics.median(column) for column in zip(*turns[1:], strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[100_000, 10_000_000])
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--words", type=int, default=16, help="rows that each sample looks up")
    parser.add_argument("--turns", type=int, default=25)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"| optimizer | {options.rows[0]:,} rows | {options.rows[1]:,} rows | ratio |")
    print("| --- | --- | --- | --- |")
    for kind in (SGD, Adagrad, SparseAdam):
        small, large = compare(kind, options)
        cells = f"{1e3 * small:.2f} ms | {1e3 * large:.2f} ms | {large / small:.2f}"
        print(f"| {kind.__name__} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
