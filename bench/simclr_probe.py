"""Compares a linear probe after SimCLR with the same probe on untrained features.

There are two baselines: untrained weights whose running statistics are 0 and 1, and the same with
statistics fitted to the data. Exits with 1 if SimCLR gains fewer points than asked over the first.
Further flags, such as --opt and --lr, go to the SimCLR run. It takes some minutes.
"""

import argparse
import shlex
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from processes import add_build_option, run_json

FITTING_STEPS = 100  # Each moves the running statistics a tenth of the way.


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--data", default="/usr/share/datasets/fashion-mnist", help="default: %(default)s")
    add("--model", default="resnet8", help="default: %(default)s")
    add("--epochs", type=int, default=3, help="of SimCLR (default: %(default)s)")
    add("--probe-epochs", type=int, default=3, help="default: %(default)s")
    add("--gain", type=float, default=7, help="the points to gain (default: %(default)s)")
    add("--out", type=Path, help="keep the runs in this folder")
    add_build_option(parser)
    return parser.parse_known_args()


def train(options: argparse.Namespace, out: Path, *flags: object) -> dict[str, Any]:
    words = [str(word) for word in ("train", "--data", options.data, *flags, "--out", out)]
    print(f"stepc {shlex.join(words)}", flush=True)
    start = time.perf_counter()
    result = run_json([options.build / "stepc", *words, "--json"])
    print(f"  {result['steps']} steps in {time.perf_counter() - start:.0f} s", flush=True)
    return result


def measure_gains(options: argparse.Namespace, flags: list[str], folder: Path) -> list[float]:
    model = ["--model", options.model]
    simclr = [*model, "--task", "simclr", "--epochs", options.epochs, "--batch-size", 256, *flags]
    probe = ["--freeze-backbone", "--no-aug", "--epochs", options.probe_epochs]
    contrast = train(options, folder / "simclr", *simclr)["contrastive_accuracy"]
    after = train(options, folder / "probe", "--pretrained", folder / "simclr", *probe)["accuracy"]
    before = train(options, folder / "untrained", *model, *probe)["accuracy"]
    still = ["--lr", 0, "--no-aug", "--epochs", 1, "--max-steps", FITTING_STEPS]
    train(options, folder / "statistics", *model, *still)
    fitted = train(options, folder / "fitted", "--pretrained", folder / "statistics", *probe)
    print(f"contrastive accuracy         {contrast:.2%}")
    print(f"probe on untrained features  {before:.2%}")
    print(f"  with fitted statistics     {fitted['accuracy']:.2%}")
    print(f"probe after SimCLR           {after:.2%}")
    return [100 * float(after - baseline) for baseline in (before, fitted["accuracy"])]


def main() -> None:
    options, flags = parse_options()
    with tempfile.TemporaryDirectory() as folder:
        gain, over_fitted = measure_gains(options, flags, options.out or Path(folder))
    print(f"gain                         {gain:.2f} points")
    print(f"gain over fitted statistics  {over_fitted:.2f} points")
    if gain < options.gain:
        sys.exit(f"the first gain is less than {options.gain:g}")


if __name__ == "__main__":
    main()
