"""Times training steps of a timm model on random data, and prints JSON like `stepc bench`."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import timm
import torch
import torch.nn.functional as F

import stepc

CLASSES = 1000
# The first step compiles and creates the momentum, so the heap has its full size after the second.
WARM_UP_STEPS = 2


def peak_rss_bytes() -> int:
    """Unlike getrusage, this leaves out what the parent held when it started this process."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def build_stepc_step(options: argparse.Namespace) -> Callable[[], object]:
    """The model and the images as users have them, in PyTorch's default layout."""
    model = timm.create_model(options.model, num_classes=CLASSES).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    images = torch.randn(options.batch_size, 3, options.img_size, options.img_size)
    labels = torch.randint(CLASSES, (options.batch_size,))
    step = stepc.compile(model, F.cross_entropy, optimizer, threads=options.threads)
    return lambda: step(images, labels)


def build_step(options: argparse.Namespace) -> Callable[[], object]:
    model = timm.create_model(options.model, num_classes=CLASSES).train()
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, fused=True)
    images = torch.randn(options.batch_size, 3, options.img_size, options.img_size)
    images = images.contiguous(memory_format=torch.channels_last)
    labels = torch.randint(CLASSES, (options.batch_size,))

    def eager_loss(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(model(images), labels)

    loss = torch.compile(eager_loss, fullgraph=True) if options.compile else eager_loss

    def step() -> None:
        torch.autograd.backward(loss(images, labels))
        optimizer.step()
        optimizer.zero_grad()

    return step


def seconds_of(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    for flag in ("--batch-size", "--img-size", "--steps"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--threads", type=int, help="default: PyTorch's choice, up to the limit")
    parser.add_argument("--thread-limit", type=int, required=True, help="the cores granted")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--stepc", action="store_true")
    options = parser.parse_args()

    torch.set_flush_denormal(True)  # As stepc does. Threads inherit it, so it comes first.
    torch.set_num_threads(options.threads or min(torch.get_num_threads(), options.thread_limit))
    torch.manual_seed(0)
    import_rss_bytes = peak_rss_bytes()

    step = (build_stepc_step if options.stepc else build_step)(options)
    times = [seconds_of(step) for _ in range(WARM_UP_STEPS + options.steps)]
    step_seconds = statistics.median(times[WARM_UP_STEPS:])
    result = {
        "step_seconds": step_seconds,
        "compile_seconds": times[0] - step_seconds if options.compile or options.stepc else None,
        "peak_rss_bytes": peak_rss_bytes(),
        "import_rss_bytes": import_rss_bytes,
        "threads": torch.get_num_threads(),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
