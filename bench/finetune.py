"""Fine-tunes a model with `stepc train`, then with the same recipe in PyTorch, and compares.

Further flags, such as --epochs and --seed, go to `stepc train`, and PyTorch reads them from the
run. The two draw different heads, orders and crops, so their accuracies differ by chance too.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from processes import BENCH, TUNED_ALLOCATOR, add_build_option, run, run_json


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="class folders of photos, in train/ and val/")
    add("--pretrained", type=Path, required=True, help="timm's weights, as safetensors")
    add("--model", default="resnet18", help="default: %(default)s")
    add("--out", type=Path, help="keep stepc's run in this folder")
    add("--workers", type=int, default=1, help="of PyTorch's data loader (default: %(default)s)")
    add_build_option(parser)
    options, flags = parser.parse_known_args()
    if not all((options.data / split).is_dir() for split in ("train", "val")):
        parser.error(f"{options.data} needs the folders train and val")
    for flag in ("--max-steps", "--val-data", "--val-fraction", "--skip-bad-files"):
        if any(word.partition("=")[0] == flag for word in flags):
            parser.error(f"the PyTorch side has no {flag}")
    return options, flags


def print_row(name: str, accuracies: list[float], seconds: float) -> None:
    print(f"{name:8} best {max(accuracies):.2%}, last {accuracies[-1]:.2%}, {seconds:.1f} s in all")


def compare(options: argparse.Namespace, flags: list[str], out: Path) -> None:
    start = time.perf_counter()
    command = [options.build / "stepc", "train", "--model", options.model, "--out", out]
    run([*command, "--data", options.data, "--pretrained", options.pretrained, *flags])
    epochs = (out / "metrics.jsonl").read_text().splitlines()
    accuracies = [json.loads(epoch)["val_accuracy"] for epoch in epochs]
    print_row("stepc", accuracies, time.perf_counter() - start)

    start = time.perf_counter()
    peer = [sys.executable, BENCH / "torch_finetune.py"]
    trained = run_json([*peer, "train", out, "--workers", options.workers], TUNED_ALLOCATOR)
    print_row("PyTorch", trained["accuracies"], time.perf_counter() - start)

    scored = run_json([*peer, "score", out])
    print(f"timm loads stepc's last weights with strict=True and scores {scored['accuracy']:.2%}")


def main() -> None:
    options, flags = parse_options()
    with tempfile.TemporaryDirectory() as folder:
        compare(options, flags, options.out or Path(folder, "run"))


if __name__ == "__main__":
    main()
