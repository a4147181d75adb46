"""SimCLR, the linear probe and embeddings from the command line."""

import json
import math
import shutil
import subprocess
import sys

import numpy as np
import pytest
import timm
import timm.data
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

import cli
import stepc
from accuracy import assert_close
from build_folder import REPOSITORY, built
from peers import create_model

SIMCLR = {"task": "simclr", "model": "resnet8"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run on 16 plain images, each of its own colour, and labelled images beside it."""
    folder = tmp_path_factory.mktemp("simclr")
    (folder / "plain").mkdir()
    random = np.random.default_rng(0)
    for index in range(16):
        stripes = np.sin(np.arange(12) * (0.2 + index % 4 * 0.6))[:, None, None] * np.ones((12, 3))
        pixels = (stripes if index % 8 < 4 else stripes.transpose(1, 0, 2)) * 40
        pixels = pixels + random.integers(40, 216, 3)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"plain/{index:02}.png")
    cli.make_classes(folder / "data/train", 4)
    cli.make_classes(folder / "data/val", 2, seed=1)
    flags = {"epochs": 80, "batch_size": 16, "mean": 0.4, "json": True}
    result = cli.succeed("train", data=folder / "plain", out=folder / "run", **SIMCLR, **flags)
    (folder / "result.json").write_text(result.stdout)
    (folder / "log.txt").write_text(result.stderr)
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


def features(run, paths, model=None):
    """What timm makes of the run's weights and preprocessing."""
    config, weights = cli.config(run), load_file(run / "model.safetensors")
    if model is None:
        model = create_model("resnet8")
        model.fc = nn.Identity()
        weights = {name: tensor for name, tensor in weights.items() if not name.startswith("fc.")}
    model.load_state_dict(weights, strict=True)
    transform = timm.data.create_transform(**config["preprocessing"])
    with torch.no_grad():
        return model.eval()(torch.stack([transform(Image.open(p).convert("RGB")) for p in paths]))


def test_simclr_learns_from_plain_images(folder):
    result, rows = json.loads((folder / "result.json").read_text()), cli.metrics(folder / "run")
    assert (result["steps"], result["compiles"], result["accuracy"]) == (80, 1, None)
    assert result["contrastive_accuracy"] == rows[-1]["contrastive_accuracy"]
    # Chance is 1 in 31, with a loss of log(31).
    assert np.mean([row["contrastive_accuracy"] for row in rows[-10:]]) > 0.4
    assert np.mean([row["train_loss"] for row in rows[-10:]]) < 0.6 * math.log(31)
    assert (folder / "log.txt").read_text().count("contrastive accuracy") == 80
    config = cli.config(folder / "run")
    assert (config["task"], config["num_classes"], config["classes"]) == ("simclr", 0, [])
    assert (config["flags"]["opt"], config["flags"]["temperature"]) == ("lars", 0.2)


def test_a_high_temperature_makes_all_views_alike(folder, out):
    """Each of the 2B anchors then picks evenly among the 2B - 1 others."""
    flags = {"temperature": 1e6, "epochs": 1, "batch_size": 7}
    result = cli.report("train", data=folder / "plain", out=out, **SIMCLR, **flags)
    assert (result["steps"], result["compiles"]) == (3, 1)
    assert result["train_loss"] == pytest.approx((14 * math.log(13) + 2 * math.log(3)) / 16, 1e-5)


def test_threads_change_nothing_and_labels_are_not_read(folder, tmp_path):
    flat = tmp_path / "flat"
    flat.mkdir()
    for path in folder.glob("data/train/*/*"):
        shutil.copy(path, flat / f"{path.parent.name}{path.name}")

    def weights(data, threads, seed):
        out = tmp_path / f"run-{threads}-{seed}"
        cli.succeed("train", data=data, out=out, epochs=2, threads=threads, seed=seed, **SIMCLR)
        return (out / "model.safetensors").read_bytes()

    assert weights(folder / "data", 1, 5) == weights(flat, 3, 5) != weights(flat, 1, 6)


def test_grey_images_without_labels_and_a_lone_last_one(tmp_path, out):
    data = cli.make_idx(tmp_path / "idx", "train", 17)
    next(data.glob("*labels*")).unlink()
    result = cli.succeed("train", data=data, out=out, epochs=1, batch_size=16, **SIMCLR)
    assert "joins the last batch, which has 17" in result.stderr
    assert "after step 1" in result.stdout


def test_a_fraction_can_be_left_out_for_the_probe(folder, out):
    flags = {"val_fraction": 0.25, "epochs": 1}
    log = cli.succeed("train", data=folder / "data", out=out, **SIMCLR, **flags).stderr
    assert log.startswith("9 training images")


def test_a_backbone_says_what_it_is_for(folder):
    run, data = folder / "run", folder / "data"
    for message in cli.refusal(2, "eval", run, data=data), cli.refusal(2, "predict", run, data):
        assert f"--pretrained {run} --freeze-backbone" in message
        assert "--embeddings FILE" in message


def test_the_probe_trains_a_new_head_on_fixed_features(folder, out, tmp_path):
    flags = {"data": folder / "data", "pretrained": folder / "run", "freeze_backbone": True}
    flags |= {"opt": "sgd", "momentum": 0, "sched": "none"}
    flags |= {"no_aug": True, "batch_size": 12, "epochs": 1, "drop_path": 0.5}
    cli.succeed("train", out=tmp_path / "start", lr=0, **flags)
    assert cli.report("train", out=out, lr=0.1, **flags)["samples"] == 6
    assert cli.config(out)["preprocessing"] == cli.config(folder / "run")["preprocessing"]
    backbone, saved = (load_file(run / "model.safetensors") for run in (folder / "run", out))
    assert saved.keys() - backbone.keys() == {"fc.weight", "fc.bias"}
    assert all(torch.equal(backbone[name], saved[name]) for name in backbone)

    start = load_file(tmp_path / "start/model.safetensors")
    head = {name: start[name].requires_grad_() for name in ("fc.weight", "fc.bias")}
    paths = sorted(folder.glob("data/train/*/*"))
    logits = F.linear(features(folder / "run", paths), *head.values())
    F.cross_entropy(logits, torch.arange(12) // 4).backward()
    moved = {name: saved[name] - head[name].detach() for name in head}
    assert_close(moved, {name: -0.1 * head[name].grad for name in head}, 1e-4)

    rows = cli.predictions(out, *paths, embeddings=tmp_path / "e.npy", batch_size=5)
    assert rows == cli.predictions(out, *paths, batch_size=5)
    assert_close({"e": np.load(tmp_path / "e.npy")}, {"e": features(out, paths)}, 1e-4)


def test_timm_loads_the_backbone_and_gives_the_same_embeddings(folder, out, tmp_path):
    """Starts from a classifier's weights, whose head is left behind, and uses every feature."""
    start = create_model("convnext_atto", num_classes=5).state_dict()
    save_file(start, tmp_path / "start.safetensors")
    flags = {"model": "convnext_atto", "pretrained": tmp_path / "start.safetensors"}
    flags |= {"img_size": 32, "max_steps": 1, "model_ema": True, "drop_path": 0.1}
    flags |= {"precision": "bf16", "clip_grad": 0.1, "clip_mode": "agc", "grad_accum_steps": 2}
    flags |= {"group": "projector.*:opt=adamw", "freeze": ["stem.*", "stages.[012].*"]}
    cli.succeed("train", task="simclr", data=folder / "plain", out=out, **flags)
    config = cli.config(out)
    model = timm.create_model(config["model"], num_classes=config["num_classes"])
    model.load_state_dict(load_file(out / "ema.safetensors"), strict=True)
    assert torch.equal(model.stem[0].weight, start["stem.0.weight"])
    assert not torch.equal(model.head.norm.weight, start["head.norm.weight"])

    paths = sorted(folder.glob("plain/*"))
    listed = cli.succeed("predict", out, folder / "plain", embeddings=tmp_path / "e.npy").stdout
    assert listed.splitlines() == ["file", *map(str, paths)]
    embeddings = np.load(tmp_path / "e.npy")
    assert embeddings.dtype == np.float32
    assert_close({"e": embeddings}, {"e": features(out, paths, model)}, 1e-2)


def test_a_failed_prediction_keeps_the_old_embeddings(folder, tmp_path):
    target = tmp_path / "e.npy"
    np.save(target, np.ones(3))
    before = cli.contents(tmp_path)
    broken = {"CC": "no-such-compiler"}
    cli.refusal(
        1, "predict", folder / "run", folder / "plain", embeddings=target, environment=broken
    )
    assert cli.contents(tmp_path) == before
    cli.succeed("predict", folder / "run", folder / "plain", embeddings=target)
    assert np.load(target).shape == (16, 64)


def test_a_graph_file_has_no_features(folder, tmp_path, out):
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 12 * 12, 3))
    stepc.save(model, tmp_path / "flat.stepc", torch.zeros(1, 3, 12, 12))
    flags = {"data": folder / "data", "model": tmp_path / "flat.stepc", "out": out, "epochs": 1}
    assert "--task simclr needs a built-in" in cli.refusal(2, "train", task="simclr", **flags)
    cli.succeed("train", **flags)
    message = cli.refusal(2, "predict", out, folder / "plain", embeddings=tmp_path / "e.npy")
    assert "--embeddings needs a built-in" in message


def test_bench_times_both_views():
    flags = {"model": "resnet8", "img_size": 12, "steps": 1}
    pairs = cli.report("bench", task="simclr", batch_size=3, **flags)
    singles = cli.report("bench", batch_size=6, **flags)
    assert pairs["flops_per_step"] == pytest.approx(singles["flops_per_step"], 0.05)


def test_more_images_without_labels_suggest_the_task(folder, out):
    flags = {"data": folder / "plain", "out": out}
    assert "add --task simclr" in cli.refusal(2, "train", pretrained=folder / "run", **flags)
    assert "simclr" not in cli.refusal(2, "train", model="resnet8", **flags).split(" has ")[-1]


def test_the_probe_script_fits_only_the_statistics_of_its_second_baseline(folder, out):
    flags = ["--data", folder / "data", "--epochs=1", "--probe-epochs=1", "--gain=-100"]
    flags += ["--out", out, "--build", built("stepc").parent]
    command = [sys.executable, REPOSITORY / "bench/simclr_probe.py", *flags]
    assert subprocess.check_output(command, text=True).count(" points\n") == 2
    plain, fitted = (load_file(out / run / "model.safetensors") for run in ("untrained", "fitted"))
    assert torch.equal(plain["conv1.weight"], fitted["conv1.weight"])
    assert not plain["bn1.running_mean"].any()
    assert fitted["bn1.running_mean"].all()
