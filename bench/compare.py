"""Compares training steps of stepc and PyTorch: float32, SGD with momentum, 1,000 classes.

Each measurement has a process of its own, and the contenders take turns, so that a busy spell of
the machine hits them alike. Compile caches are empty in the first round and kept for the others.
"""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from contenders import CONTENDERS, Entry, Job, Json, Runner
from processes import add_build_option, positive
from tables import describe_machine, measure_peak, optional, print_machine, print_table


@dataclass
class Row:
    model: str
    contender: str
    images_per_second: float  # The median of the rounds.
    ratio_to_tuned: float | None
    share_of_peak: float | None
    cold_compile_seconds: float | None
    cached_compile_seconds: float | None
    peak_rss_bytes: int  # The least of the rounds, which spares torch.compile its cold compile.
    rounds: list[Json]


def measure_rounds(
    options: argparse.Namespace, runner: Runner, model: str
) -> dict[str, list[Json]]:
    job = Job(model, options.batch_size, options.img_size, options.steps)
    results: dict[str, list[Json]] = {contender: [] for contender in options.contenders}
    with tempfile.TemporaryDirectory() as caches:
        for index in range(options.rounds):
            for contender in reversed(results) if index % 2 else results:
                entry = Entry(job, contender, options.threads)
                result = runner.measure(entry, Path(caches, contender))
                results[contender].append(result)
                print(
                    f"{model}, round {index + 1} of {options.rounds}, {CONTENDERS[contender]}: "
                    f"{result['images_per_second']:.2f} images/s",
                    file=sys.stderr,
                )
    return results


def summarize(model: str, results: dict[str, list[Json]], batch: int, peak: float) -> list[Row]:
    speeds = {
        contender: statistics.median(result["images_per_second"] for result in rounds)
        for contender, rounds in results.items()
    }
    # All contenders are credited with the same arithmetic, which stepc counts.
    flops = results["stepc"][0]["flops_per_step"] if "stepc" in results else None
    return [
        Row(
            model=model,
            contender=contender,
            images_per_second=speeds[contender],
            ratio_to_tuned=speeds[contender] / speeds["tuned"] if "tuned" in speeds else None,
            share_of_peak=speeds[contender] / batch * flops / peak if flops else None,
            cold_compile_seconds=rounds[0]["compile_seconds"],
            cached_compile_seconds=rounds[-1]["compile_seconds"] if len(rounds) > 1 else None,
            peak_rss_bytes=min(result["peak_rss_bytes"] for result in rounds),
            rounds=rounds,
        )
        for contender, rounds in results.items()
    ]


def format_cells(row: Row) -> dict[str, str]:
    speeds = [result["images_per_second"] for result in row.rounds]
    return {
        "model": row.model,
        "contender": CONTENDERS[row.contender],
        "threads": str(row.rounds[0]["threads"]),
        "images/s": f"{row.images_per_second:.2f}",
        "range": f"{min(speeds):.2f}-{max(speeds):.2f}",
        "vs tuned": optional("{:.2f}x", row.ratio_to_tuned),
        "of peak": optional("{:.0%}", row.share_of_peak),
        "compile": optional("{:.2f} s", row.cold_compile_seconds),
        "cached": optional("{:.2f} s", row.cached_compile_seconds),
        "memory": f"{row.peak_rss_bytes / 1e9:.2f} GB",
    }


def print_report(options: argparse.Namespace, machine: Json, rows: list[Row]) -> None:
    print_machine(machine)
    print(
        f"Batch {options.batch_size}, {options.img_size} px; "
        f"medians of {options.rounds} x {options.steps} steps.\n"
    )
    print_table([format_cells(row) for row in rows])
    imports = [
        row.rounds[0]["import_rss_bytes"] for row in rows if row.contender not in ("stepc", "jax")
    ]
    if imports:
        print(f"\nPyTorch's memory includes {min(imports) / 1e9:.2f} GB for Python and imports.")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--models", nargs="+", default=["resnet50", "convnext_tiny"], help="timm's names")
    usual = [contender for contender in CONTENDERS if contender != "jax"]
    add("--contenders", nargs="+", choices=CONTENDERS, default=usual, help="who runs")
    add("--batch-size", type=positive, default=16, help="images in a step")
    add("--img-size", type=positive, default=224, help="their height and width")
    add("--rounds", type=positive, default=2, help="processes for each model and contender")
    add("--steps", type=positive, default=3, help="timed in each process, after warming up")
    add("--threads", type=positive, help="for all contenders; else each chooses")
    add("--json", action="store_true", help="print every measurement as one JSON object")
    add_build_option(parser)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    peaks = [measure_peak(options.build, options.threads)]
    runner = Runner(options.build, thread_limit=peaks[0]["threads"])
    results = {}
    for model in options.models:
        results[model] = measure_rounds(options, runner, model)
        peaks.append(measure_peak(options.build, options.threads))
    peak = max(peaks, key=lambda measured: measured["flops_per_second"])

    machine = describe_machine(options.build, peak)
    rows = [
        row
        for model, measured in results.items()
        for row in summarize(model, measured, options.batch_size, peak["flops_per_second"])
    ]
    if options.json:
        settings = {name: getattr(options, name) for name in ("batch_size", "img_size", "steps")}
        print(json.dumps({"machine": machine, **settings, "rows": [asdict(row) for row in rows]}))
    else:
        print_report(options, machine, rows)


if __name__ == "__main__":
    main()
