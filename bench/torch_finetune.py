"""Repeats a run of `stepc train` in PyTorch, or scores its weights there. Prints JSON."""

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from timm.data.dataset import ImageDataset
from timm.data.transforms_factory import create_transform
from timm.optim._param_groups import param_groups_weight_decay
from torch.utils.data import DataLoader

Json = dict[str, Any]
Loader = DataLoader[tuple[torch.Tensor, int]]

# The parts of stepc's recipe that no flag sets.
CROP_AREA = (0.35, 1.0)
SMALL_IMAGE_SIZE = 128


def has_small_images(dataset: ImageDataset) -> bool:
    sizes = {Image.open(path).size for path in dataset.filenames(absolute=True)}
    return len(sizes) == 1 and max(*sizes.pop()) <= SMALL_IMAGE_SIZE


def make_loader(config: Json, split: str, workers: int) -> Loader:
    flags = config["flags"]
    augments = split == "train" and not flags.get("no-aug")
    random_crop = {"interpolation": "random", "scale": CROP_AREA, "color_jitter": None}
    preprocessing = config["preprocessing"] | (random_crop if augments else {})
    dataset = ImageDataset(
        str(Path(flags["data"], split)),
        class_map={name: index for index, name in enumerate(config["classes"])},
        transform=create_transform(is_training=augments, **preprocessing),
    )
    if augments and has_small_images(dataset):
        sys.exit("stepc augments small images in another way than photos: pass --no-aug")
    return DataLoader(
        dataset,
        flags["batch-size"],
        shuffle=split == "train",
        num_workers=workers,
        persistent_workers=workers > 0,
    )


def make_model(config: Json, **options: Any) -> torch.nn.Module:
    model: torch.nn.Module = timm.create_model(
        config["model"], num_classes=config["num_classes"], **options
    )
    return model.to(memory_format=torch.channels_last)


def make_optimizer(model: torch.nn.Module, flags: Json) -> torch.optim.Optimizer:
    groups = param_groups_weight_decay(model, flags["weight-decay"])
    if flags["opt"] == "adamw":
        return torch.optim.AdamW(groups, flags["lr"], fused=True)
    nesterov = flags["opt"] == "nesterov"
    return torch.optim.SGD(groups, flags["lr"], flags["momentum"], nesterov=nesterov, fused=True)


def rate_share(flags: Json, steps_in_epoch: int, step: int) -> float:
    warmup = math.floor(flags["warmup-epochs"] * steps_in_epoch + 0.5)
    if step < warmup:
        return float((step + 1) / warmup)
    progress = (step - warmup) / max(flags["epochs"] * steps_in_epoch - warmup, 1)
    return (1 + math.cos(math.pi * progress)) / 2 if flags["sched"] == "cosine" else 1


def forward(model: torch.nn.Module, images: torch.Tensor) -> torch.Tensor:
    logits: torch.Tensor = model(images.contiguous(memory_format=torch.channels_last))
    return logits


def accuracy(model: torch.nn.Module, loader: Loader) -> float:
    model.eval()
    with torch.inference_mode():
        hits = [forward(model, images).argmax(1) == labels for images, labels in loader]
    return float(torch.cat(hits).double().mean())


def train(config: Json, workers: int) -> list[float]:
    """Returns the validation accuracy after each epoch."""
    flags = config["flags"]
    torch.manual_seed(flags["seed"])
    model = make_model(
        config,
        pretrained=True,
        pretrained_cfg_overlay={"file": flags["pretrained"]},
        drop_rate=flags["drop"],
        drop_path_rate=flags["drop-path"],
    )
    training, validation = (make_loader(config, split, workers) for split in ("train", "val"))
    optimizer = make_optimizer(model, flags)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: rate_share(flags, len(training), step)
    )
    accuracies = []
    for _ in range(flags["epochs"]):
        model.train()
        for images, labels in training:
            logits = forward(model, images)
            loss = F.cross_entropy(logits, labels, label_smoothing=flags["smoothing"])
            torch.autograd.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        accuracies.append(accuracy(model, validation))
    return accuracies


def score(config: Json, weights: Path) -> float:
    model = make_model(config)
    model.load_state_dict(load_file(weights), strict=True)
    return accuracy(model, make_loader(config, "val", workers=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("train", "score"))
    parser.add_argument("run", type=Path)
    parser.add_argument("--workers", type=int, default=0)
    options = parser.parse_args()

    config = json.loads((options.run / "config.json").read_text())
    torch.set_flush_denormal(True)  # As stepc does. Threads inherit it, so it comes first.
    torch.set_num_threads(config["flags"].get("threads") or torch.get_num_threads())
    if options.action == "train":
        print(json.dumps({"accuracies": train(config, options.workers)}))
    else:
        print(json.dumps({"accuracy": score(config, options.run / "model.safetensors")}))


if __name__ == "__main__":
    main()
