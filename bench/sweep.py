"""Compares three compiled steps with eager PyTorch's, on the smallest model of each family.

Families with no member of up to 30 million parameters are left out. Prints a Markdown table,
and fails if any model compiles to a different result.
"""

import argparse
import contextlib
import copy
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import timm
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

import parity
import stepc

CLASSES = 10
BATCHES = (3, 2, 4)
SMALL_IMAGE = 128
MOST_PARAMETERS = 30e6
TOLERANCE = 5e-2
LOSS_TOLERANCE = 1e-3
REFERENCE_TOLERANCE = 1e-4
ROUNDING_MARGIN = 4
TORCHVISION = "torchvision/"


def size_of(create: Callable[[str], nn.Module], name: str) -> float:
    with contextlib.suppress(Exception), torch.device("meta"):
        return sum(parameter.numel() for parameter in create(name).parameters())
    return torch.inf  # Some cannot be built without memory.


def families() -> Iterator[dict[str, float]]:
    """The number of parameters of each member."""
    for family in timm.list_modules():
        names = timm.list_models(module=family, exclude_filters="test_*")
        yield {name: size_of(timm.create_model, name) for name in names}
    by_module: dict[str, list[str]] = {}
    for name in torchvision.models.list_models(torchvision.models):
        by_module.setdefault(torchvision.models.get_model_builder(name).__module__, []).append(name)
    for names in by_module.values():
        yield {TORCHVISION + name: size_of(torchvision.models.get_model, name) for name in names}


def smallest_members() -> Iterator[str]:
    for sizes in families():
        if sizes and min(sizes.values()) <= MOST_PARAMETERS:
            yield min(sizes, key=sizes.__getitem__)


def create(name: str) -> tuple[nn.Module, int]:
    """The model, and the size of image to give it."""
    if name.startswith(TORCHVISION):
        short = name.removeprefix(TORCHVISION)
        size = 299 if "inception" in short else 224 if "vit" in short else SMALL_IMAGE
        return torchvision.models.get_model(short, num_classes=CLASSES), size
    model = timm.create_model(name, num_classes=CLASSES)
    config: Any = model.pretrained_cfg
    smallest = max(config.get("min_input_size", (0,))[-1], SMALL_IMAGE)
    try:
        with torch.no_grad():
            copy.deepcopy(model)(torch.zeros(2, 3, smallest, smallest))
    except (AssertionError, RuntimeError, ValueError):
        return model, config["input_size"][-1]
    return model, smallest


def loss_of(outputs: Tensor | tuple[Tensor, ...], labels: Tensor) -> Tensor:
    heads = outputs if isinstance(outputs, tuple) else (outputs,)
    return torch.stack([F.cross_entropy(head, labels) for head in heads]).sum()


def try_model(name: str) -> tuple[str, str]:
    """The verdict, and its details."""
    torch.manual_seed(0)
    model, size = create(name)
    batches = [(torch.randn(n, 3, size, size), torch.randint(CLASSES, (n,))) for n in BATCHES]
    try:
        errors = parity.compare(parity.wake_up(model), loss_of, batches)
    except stepc.Error as error:
        causes = [line[2:] for line in str(error).splitlines() if line.startswith("- ")]
        return "refused", "; ".join(cause[:100] for cause in causes or [str(error)])
    worst, _ = max(errors.of_tensors, errors.near_zero)
    details = f"{worst:.0e}" + f", {errors.compiles} compiles" * (errors.compiles > 1)
    if max(errors.loss, errors.statistics)[0] > TOLERANCE:
        return "DIFFERS", f"loss {errors.loss}, statistics {errors.statistics}"
    if worst <= TOLERANCE and errors.loss[0] <= LOSS_TOLERANCE:
        return "matches", details
    judge = parity.Float64Judge(model, loss_of, *batches[0])
    ours, theirs = judge.stepc("cpu"), judge.pytorch()
    details += f"; from float64, stepc is {ours:.0e} and PyTorch {theirs:.0e}"
    if theirs > TOLERANCE / ROUNDING_MARGIN and ours <= ROUNDING_MARGIN * theirs:
        return "rounding", details
    # A ReLU may flip on one side only. The slow float64 device has no such luck.
    exact = judge.stepc("reference")
    details += f"; the reference device {exact:.0e}"
    return "rounding" if exact <= REFERENCE_TOLERANCE else "DIFFERS", details


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"timm's names, or {TORCHVISION}NAME")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    verdicts: Counter[str] = Counter()
    print("| model | result | worst tensor, or cause |\n| --- | --- | --- |")
    for name in options.models or smallest_members():
        verdict, details = try_model(name)
        verdicts[verdict] += 1
        print(f"| `{name}` | {verdict} | {details} |", flush=True)
    print("\n" + ", ".join(f"{verdict}: {count}" for verdict, count in verdicts.items()))
    return int("DIFFERS" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
