"""Times steps of a timm model on random data, and prints JSON like `stepc bench`."""

import argparse
import json
import statistics
from collections.abc import Callable
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.optim.lars import Lars
from torch import Tensor, nn

import stepc
from timing import CLASSES, MOMENTUM, RATE, add_job_options, peak_rss_bytes, seconds_of

# The first step compiles and creates the momentum, so the heap has its full size after the second.
WARM_UP_STEPS = 2
# As in `stepc bench --task simclr`.
MIN_PROJECTOR_WIDTH, PROJECTION_WIDTH, TEMPERATURE, LARS_DECAY = 512, 128, 0.2, 1e-6

Step = Callable[[], object]


def random_images(options: argparse.Namespace, views: int = 1) -> Tensor:
    return torch.randn(views * options.batch_size, 3, options.img_size, options.img_size)


def to_channels_last(model: Any, images: Tensor) -> Tensor:
    model.to(memory_format=torch.channels_last)
    return images.contiguous(memory_format=torch.channels_last)


def compiled(options: argparse.Namespace, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compile(function, fullgraph=True) if options.compile else function


def descend(loss: Callable[[], Tensor], optimizer: torch.optim.Optimizer) -> Step:
    def step() -> None:
        torch.autograd.backward(loss())
        optimizer.step()
        optimizer.zero_grad()

    return step


def build_training(options: argparse.Namespace) -> Step:
    model = timm.create_model(options.model, num_classes=CLASSES).train()
    images = to_channels_last(model, random_images(options))
    labels = torch.randint(CLASSES, (options.batch_size,))
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE, momentum=MOMENTUM, fused=True)
    loss = compiled(options, lambda images, labels: F.cross_entropy(model(images), labels))
    return descend(lambda: loss(images, labels), optimizer)


def nt_xent(projections: Tensor) -> Tensor:
    count = projections.shape[0]
    unit = F.normalize(projections)
    rows = torch.arange(count)
    logits = (unit @ unit.T / TEMPERATURE).masked_fill(rows[:, None] == rows, -torch.inf)
    return F.cross_entropy(logits, (rows + count // 2) % count)


def build_simclr(options: argparse.Namespace) -> Step:
    backbone: Any = timm.create_model(options.model, num_classes=0)
    hidden = max(backbone.num_features, MIN_PROJECTOR_WIDTH)
    model = nn.Sequential(
        backbone,
        nn.Linear(backbone.num_features, hidden, bias=False),
        nn.BatchNorm1d(hidden),
        nn.ReLU(),
        nn.Linear(hidden, PROJECTION_WIDTH),
    ).train()
    views = to_channels_last(model, random_images(options, views=2))
    weights = {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": LARS_DECAY}
    biases_and_norms = {"params": [p for p in model.parameters() if p.ndim <= 1]}
    optimizer = Lars([weights, biases_and_norms], lr=RATE, momentum=MOMENTUM)
    loss = compiled(options, lambda views: nt_xent(model(views)))
    return descend(lambda: loss(views), optimizer)


def build_evaluation(options: argparse.Namespace) -> Step:
    model = timm.create_model(options.model, num_classes=CLASSES).eval()
    images = to_channels_last(model, random_images(options))
    forward = compiled(options, model)

    def step() -> Tensor:
        with torch.inference_mode():
            return forward(images)

    return step


TASKS = {"classify": build_training, "simclr": build_simclr, "eval": build_evaluation}


def time_steps(options: argparse.Namespace, step: Step) -> dict[str, Any]:
    times = [seconds_of(step) for _ in range(WARM_UP_STEPS + options.steps)]
    step_seconds = statistics.median(times[WARM_UP_STEPS:])
    return {
        "step_seconds": step_seconds,
        "compile_seconds": times[0] - step_seconds if options.compile or options.stepc else None,
        "peak_rss_bytes": peak_rss_bytes(),
    }


def time_stepc(options: argparse.Namespace) -> dict[str, Any]:
    """The model and the images as users have them, in PyTorch's default layout."""
    model = timm.create_model(options.model, num_classes=CLASSES).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE, momentum=MOMENTUM)
    images, labels = random_images(options), torch.randint(CLASSES, (options.batch_size,))
    step = stepc.compile(model, F.cross_entropy, optimizer, threads=options.threads)
    result = time_steps(options, lambda: step(images, labels))
    report = step.report()
    result["compile_seconds_after_capture"] = report["compile_seconds"]
    return result | {key: report[key] for key in ("flops_per_step", "arena_bytes")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_job_options(parser)
    parser.add_argument("--task", choices=TASKS, default="classify")
    parser.add_argument("--thread-limit", type=int, required=True, help="the cores granted")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--stepc", action="store_true")
    options = parser.parse_args()
    if options.stepc and options.task != "classify":
        parser.error("--stepc times only --task classify")

    torch.set_flush_denormal(True)  # As stepc does. Threads inherit it, so it comes first.
    torch.set_num_threads(options.threads or min(torch.get_num_threads(), options.thread_limit))
    torch.manual_seed(0)
    process = {"import_rss_bytes": peak_rss_bytes(), "threads": torch.get_num_threads()}
    if options.stepc:
        print(json.dumps(time_stepc(options) | process))
    else:
        print(json.dumps(time_steps(options, TASKS[options.task](options)) | process))


if __name__ == "__main__":
    main()
