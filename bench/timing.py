"""What the programs that time one contender have in common. Needs only the standard library."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

CLASSES = 1000
RATE = 1e-3
MOMENTUM = 0.9


def add_job_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True)
    for flag in ("--batch-size", "--img-size", "--steps"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--threads", type=int, help="default: the contender's choice")


def peak_rss_bytes() -> int:
    """Unlike getrusage, this leaves out what the parent held when it started this process."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def seconds_of(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start
