"""Runs the stepc command, and makes small data sets for it."""

import csv
import gzip
import io
import json
import os
import struct
import subprocess

import numpy as np
from PIL import Image

from build_folder import built

CLASSES = ("a", "b", "c")


def command(*arguments, **flags):
    """Turns `batch_size=4, no_aug=True` into `--batch-size 4 --no-aug`.

    A tuple gives a flag several values, and a list repeats the flag.
    """
    words = [built("stepc"), *arguments]
    for name, value in flags.items():
        for item in value if isinstance(value, list) else [value]:
            values = () if item is True else item if isinstance(item, tuple) else (item,)
            words += [f"--{name.replace('_', '-')}", *values]
    return [str(word) for word in words]


def run(*arguments, environment=None, **flags):
    return subprocess.run(
        command(*arguments, **flags),
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (environment or {}),
    )


def succeed(*arguments, **flags):
    result = run(*arguments, **flags)
    assert result.returncode == 0, result.stderr
    return result


def report(*arguments, **flags):
    return json.loads(succeed(*arguments, json=True, **flags).stdout)


def refusal(status, *arguments, **flags):
    """The message of a command that fails with `status` and prints nothing else."""
    result = run(*arguments, **flags)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert result.stderr.startswith("stepc: error: ")
    assert result.stderr.count("\n") == 1, result.stderr
    return result.stderr


def predictions(*arguments, **flags):
    output = succeed("predict", *arguments, **flags).stdout
    assert output.startswith("file,label,probability\n")
    return list(csv.DictReader(io.StringIO(output)))


def config(folder):
    return json.loads((folder / "config.json").read_text(encoding="utf-8"))


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def make_classes(folder, count=6, classes=CLASSES, size=(12, 12), suffix="png", seed=0):
    """`count` noisy images for each class, whose own colour shows through."""
    random = np.random.default_rng(seed)
    for label, name in enumerate(classes):
        (folder / name).mkdir(parents=True)
        for index in range(count):
            pixels = random.integers(0, 128, (size[1], size[0], 3), np.uint8)
            pixels[..., label % 3] += 127
            Image.fromarray(pixels).save(folder / name / f"{index}.{suffix}")
    return folder


def make_idx(folder, split, count, size=(12, 12)):
    """Grey images whose brightness gives one of three labels."""
    labels = np.arange(count, dtype=np.uint8) % 3
    noise = np.random.default_rng(count).integers(0, 40, (count, size[1], size[0]), np.uint8)
    folder.mkdir(exist_ok=True)
    for kind, array in ("images", noise + 100 * labels[:, None, None]), ("labels", labels):
        header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
        path = folder / f"{split}-{kind}-idx{array.ndim}-ubyte.gz"
        path.write_bytes(gzip.compress(header + array.tobytes()))
    return folder
