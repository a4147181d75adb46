"""Compares training steps of stepc and PyTorch: float32, SGD with momentum, 1,000 classes.

Each measurement has a process of its own, and the contenders take turns, so that a busy spell of
the machine hits them alike. Compile caches are empty in the first round and kept for the others.
"""

import argparse
import json
import os
import platform
import statistics
import sys
import tempfile
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from processes import BENCH, TUNED_ALLOCATOR, add_build_option, package_environment, run, run_json

CONTENDERS = {
    "stepc": "stepc",
    "python": "stepc.compile",
    "tuned": "PyTorch eager, tuned allocator",
    "stock": "PyTorch eager, stock allocator",
    "compile": "torch.compile, tuned allocator",
}
Json = dict[str, Any]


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


def measure(options: argparse.Namespace, model: str, contender: str, caches: str) -> Json:
    flags: list[object] = ["--model", model, "--steps", options.steps]
    flags += ["--batch-size", options.batch_size, "--img-size", options.img_size]
    flags += ["--threads", options.threads] if options.threads else []
    if contender == "stepc":
        command = [options.build / "stepc", "bench", *flags, "--json"]
        return run_json(command, {"STEPC_CACHE": f"{caches}/stepc"})

    flags += ["--thread-limit", options.thread_limit]
    flags += {"compile": ["--compile"], "python": ["--stepc"]}.get(contender, [])
    # Inductor keeps precompiled headers in the temporary folder, wherever its cache is.
    environment = {"TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor", "TMPDIR": caches}
    environment |= {"STEPC_CACHE": f"{caches}/python", **package_environment(options.build)}
    environment |= TUNED_ALLOCATOR if contender in ("tuned", "compile") else {}
    return run_json([sys.executable, BENCH / "torch_step.py", *flags], environment)


def measure_rounds(options: argparse.Namespace, model: str) -> dict[str, list[Json]]:
    results: dict[str, list[Json]] = {contender: [] for contender in options.contenders}
    with tempfile.TemporaryDirectory() as caches:
        for index in range(options.rounds):
            for contender in reversed(results) if index % 2 else results:
                result = measure(options, model, contender, caches)
                result["images_per_second"] = options.batch_size / result["step_seconds"]
                results[contender].append(result)
                print(
                    f"{model}, round {index + 1} of {options.rounds}, {CONTENDERS[contender]}: "
                    f"{result['images_per_second']:.2f} images/s",
                    file=sys.stderr,
                )
    return results


def measure_peak(options: argparse.Namespace) -> Json:
    return run_json([options.build / "fma_peak", *([options.threads] if options.threads else [])])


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


def describe_machine(options: argparse.Namespace, peak: Json) -> Json:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    huge_pages = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    setting = huge_pages.read_text() if huge_pages.exists() else "[absent]"
    return {
        "cpu": names[0] if names else platform.machine(),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "huge_pages": setting.partition("[")[2].partition("]")[0],
        "fma_peak": peak,
        "versions": [
            run([options.build / "stepc", "--version"]).strip(),
            f"PyTorch {version('torch')}",
            f"timm {version('timm')}",
            " ".join(platform.libc_ver()),
            run([*os.environ.get("CC", "cc").split(), "--version"]).splitlines()[0],
        ],
    }


def format_cells(row: Row) -> dict[str, str]:
    def optional(form: str, value: float | None) -> str:
        return "" if value is None else form.format(value)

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


def print_table(rows: list[Row]) -> None:
    """Prints Markdown that also reads well in a terminal."""
    body = [format_cells(row) for row in rows]
    widths = {title: max(len(title), *(len(cells[title]) for cells in body)) for title in body[0]}
    heading = {title: title for title in widths}
    rule = {title: "-" * width for title, width in widths.items()}
    for cells in (heading, rule, *body):
        print("|", " | ".join(cells[title].ljust(widths[title]) for title in widths), "|")


def print_report(options: argparse.Namespace, machine: Json, rows: list[Row]) -> None:
    peak = machine["fma_peak"]
    print(
        f"{machine['cpu']}, {machine['memory_bytes'] / 1e9:.0f} GB, huge pages: "
        f"{machine['huge_pages']}. FMA peak {peak['flops_per_second'] / 1e9:.0f} GFLOP/s "
        f"({peak['instruction_set']}, {peak['threads']} threads).\n"
        f"{', '.join(machine['versions'])}.\n"
        f"Batch {options.batch_size}, {options.img_size} px; "
        f"medians of {options.rounds} x {options.steps} steps.\n"
    )
    print_table(rows)
    imports = [row.rounds[0]["import_rss_bytes"] for row in rows if row.contender != "stepc"]
    if imports:
        print(f"\nPyTorch's memory includes {min(imports) / 1e9:.2f} GB for Python and imports.")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--models", nargs="+", default=["resnet50", "convnext_tiny"], help="timm's names")
    add("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="who runs")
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
    peaks = [measure_peak(options)]
    options.thread_limit = peaks[0]["threads"]  # PyTorch does not see a container's quota.
    results = {}
    for model in options.models:
        results[model] = measure_rounds(options, model)
        peaks.append(measure_peak(options))
    peak = max(peaks, key=lambda measured: measured["flops_per_second"])

    machine = describe_machine(options, peak)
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
