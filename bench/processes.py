"""Runs the programs that the benchmarks compare."""

import argparse
import json
import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent

# Keeps freed memory and asks for huge pages, so that PyTorch takes no page faults at each step.
TUNED_ALLOCATOR = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"
    ":glibc.malloc.hugetlb=1"
}


class CommandError(SystemExit):
    """Ends the program with its message, unless it is caught."""


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def add_build_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--build", type=Path, default=BENCH.parent / "build", help="the folder that holds stepc"
    )


def package_environment(build: Path) -> dict[str, str]:
    """Lets a Python process import stepc from this checkout."""
    return {"PYTHONPATH": str(BENCH.parent / "python"), "STEPC_BUILD": str(build.resolve())}


def run(command: Sequence[object], environment: Mapping[str, str] | None = None) -> str:
    """Returns what a command prints, or raises the command's error."""
    words = [str(word) for word in command]
    inherited = {name: value for name, value in os.environ.items() if name not in TUNED_ALLOCATOR}
    try:
        result = subprocess.run(
            words, env=inherited | dict(environment or {}), capture_output=True, text=True
        )
    except OSError as error:
        raise CommandError(f"cannot run {words[0]}: {error.strerror}") from None
    if result.returncode != 0:
        raise CommandError(
            f"{result.stderr}{shlex.join(words)} failed with status {result.returncode}"
        )
    return result.stdout


def run_json(
    command: Sequence[object], environment: Mapping[str, str] | None = None
) -> dict[str, Any]:
    return dict(json.loads(run(command, environment)))
