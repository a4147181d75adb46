"""The parts of a benchmark's report: the machine, and tables."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

from contenders import Json
from processes import run, run_json


def measure_peak(build: Path, threads: int | None = None) -> Json:
    return run_json([build / "fma_peak", *([threads] if threads else [])])


def describe_machine(build: Path, peak: Json) -> Json:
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
            run([build / "stepc", "--version"]).strip(),
            f"PyTorch {version('torch')}",
            f"timm {version('timm')}",
            " ".join(platform.libc_ver()),
            run([*os.environ.get("CC", "cc").split(), "--version"]).splitlines()[0],
        ],
    }


def print_machine(machine: Json) -> None:
    peak = machine["fma_peak"]
    print(
        f"{machine['cpu']}, {machine['memory_bytes'] / 1e9:.0f} GB, huge pages: "
        f"{machine['huge_pages']}. FMA peak {peak['flops_per_second'] / 1e9:.0f} GFLOP/s "
        f"({peak['instruction_set']}, {peak['threads']} threads).\n"
        f"{', '.join(machine['versions'])}."
    )


def optional(form: str, value: float | None) -> str:
    return "" if value is None else form.format(value)


def print_table(body: list[dict[str, str]]) -> None:
    """Prints Markdown that also reads well in a terminal."""
    widths = {title: max(len(title), *(len(cells[title]) for cells in body)) for title in body[0]}
    heading = {title: title for title in widths}
    rule = {title: "-" * width for title, width in widths.items()}
    for cells in (heading, rule, *body):
        print("|", " | ".join(cells[title].ljust(widths[title]) for title in widths), "|")
