"""stepc explain, against timm's parameters and PyTorch's count of operations."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
import timm
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import cli
import stepc

SMALL = {"model": "resnet8", "img_size": 16, "batch_size": 4, "num_classes": 3}
ODD_NAME = '層 <a&b> "c" \\N [d]'


def size(parameters):
    return sum(parameter.numel() for parameter in parameters)


def drawing(**flags):
    return cli.succeed("explain", dot=True, device="reference", **flags).stdout


def rendered_texts(dot):
    assert shutil.which("dot"), "Graphviz is missing; make test installs it"
    svg = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    assert not svg.stderr
    root = ElementTree.fromstring(svg.stdout)
    width, height = (float(root.get(key).removesuffix("pt")) for key in ("width", "height"))
    return [text.text for text in root.findall(".//{*}text")], width, height


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_counts_are_those_of_pytorch(device):
    with torch.device("meta"):
        model = timm.create_model("resnet18", num_classes=7)
        with FlopCounterMode(display=False) as counter:
            model(torch.empty(3, 3, 32, 32)).sum().backward()
    flags = {"model": "resnet18", "img_size": 32, "batch_size": 3, "num_classes": 7}
    step = cli.report("explain", device=device, **flags)

    assert step["parameters"] == size(model.parameters())
    (optimizer,) = step["optimizers"]
    assert (optimizer["name"], optimizer["algorithm"]) == ("optimizer", "sgd")
    assert optimizer["names"] == [name for name, _ in model.named_parameters()]
    assert step["flops_per_step"] == counter.get_total_flops()
    for key in "kernel_list", "kernel_kinds":
        assert sum(entry["flops"] for entry in step[key]) == step["flops_per_step"]
    assert step["kernels"] == len(step["kernel_list"])
    state = step["memory"]["state"]
    assert state["weights"] == 4 * step["parameters"]
    assert state["buffers"] == sum(buffer.nbytes for buffer in model.buffers())
    assert 0 <= state["optimizer"] - state["weights"] < 200
    assert sum(step["memory"]["arena"].values()) == step["arena_bytes"]
    assert step["compiles"] == len(step["compile_reasons"]) == 1


def test_it_agrees_with_bench():
    explained, timed = cli.report("explain", **SMALL), cli.report("bench", steps=1, **SMALL)
    for key in "kernels", "flops_per_step", "arena_bytes":
        assert explained[key] == timed[key]


def test_update_flags_show():
    model = timm.create_model("convnext_atto", num_classes=5)
    step = cli.report(
        "explain",
        model="convnext_atto",
        num_classes=5,
        img_size=32,
        device="reference",
        opt="adamw",
        group="head.*:opt=sgd,momentum=0",
        freeze="stem.*",
        grad_accum_steps=3,
        model_ema=True,
        precision="bf16",
    )
    head, stages = size(model.head.parameters()), size(model.stages.parameters())
    counts = {group["algorithm"]: group["parameters"] for group in step["optimizers"]}
    assert counts == {"sgd": head, "adamw": stages}
    assert step["frozen"]["names"] == [f"stem.{name}" for name, _ in model.stem.named_parameters()]
    assert step["frozen_parameters"] == size(model.stem.parameters())
    assert (step["precision"], step["accumulate"]) == ("bf16", 3)
    floats = {"optimizer": 2 * stages, "accumulators": head + stages, "ema": head + stages}
    for kind, count in floats.items():
        assert 0 <= step["memory"]["state"][kind] - 4 * count < 300


def test_a_batch_beyond_memory_is_explained_but_not_profiled():
    flags = SMALL | {"batch_size": 10**8}
    assert cli.report("explain", **flags)["arena_bytes"] > 10**12
    assert "--batch-size" in cli.refusal(1, "explain", profile=True, **flags)
    assert "addressed" in cli.refusal(1, "explain", **SMALL | {"batch_size": 10**15})


def test_a_profile_times_every_kernel():
    assert not any("seconds" in kernel for kernel in cli.report("explain", **SMALL)["kernel_list"])
    step = cli.report("explain", profile=True, **SMALL)
    assert step["profiled"]
    for entry in step["kernel_list"] + step["kernel_kinds"]:
        assert entry["gflops"] * entry["seconds"] * 1e9 == pytest.approx(entry["flops"])
    text = cli.succeed("explain", profile=True, **SMALL).stdout
    assert text.count("\n") > step["kernels"]
    assert re.search(r"forward +conv +layer1\.0\.conv1 +4x16x16x16( +[\d.]+){3} +conv", text)


def test_the_summary_is_short_and_kernels_lists_all():
    summary = cli.succeed("explain", model="resnet50", device="reference").stdout
    assert "25,557,032" in summary
    assert summary.count("\n") < 80
    listed = cli.succeed("explain", kernels=True, **SMALL).stdout
    rows = re.findall(r"^  (?:forward|backward|update) ", listed, re.MULTILINE)
    assert len(rows) == cli.report("explain", **SMALL)["kernels"]


def test_the_drawing_of_resnet50_fits_a_page():
    dot = drawing(model="resnet50", freeze="layer1.*")
    texts, width, height = rendered_texts(dot)
    assert width < 2000
    assert height < 1100
    with torch.device("meta"):
        model = timm.create_model("resnet50")
    assert "layer3.1 to layer3.5" in texts
    assert any(f"5 × {size(model.layer3[1].parameters()):,}" in text for text in texts)
    assert f"frozen ({size(model.layer1.parameters()):,})" in texts
    assert " B×2048×7×7" in texts
    # The identity skip of each stage's repeated blocks.
    assert dot.count("penwidth=2") == 4


def test_names_stay_text(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model.add_module(ODD_NAME, nn.Linear(4, 2))
    path = tmp_path / "odd.safetensors"
    stepc.save(model, path, torch.zeros(2, 3, 8, 8))
    assert ODD_NAME in rendered_texts(drawing(model=path))[0]
    step = cli.report("explain", model=path, device="reference")
    assert f"{ODD_NAME}.weight" in step["optimizers"][0]["names"]
    assert ODD_NAME in {kernel["layer"] for kernel in step["kernel_list"]}


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_budget_is_judged_as_a_run_judges_it(accumulate):
    flags = SMALL | {"batch_size": 64, "grad_accum_steps": accumulate}
    plain = cli.report("explain", **flags)
    assert (plain["memory_budget"], plain["recomputed_kernels"]) == (None, 0)
    tight = cli.report("explain", memory_budget="1K", **flags)
    smallest = tight["memory_budget"]["smallest_bytes"]
    assert tight["memory_budget"] == {"bytes": 1024, "met": False, "smallest_bytes": smallest}
    assert tight["recomputed_kernels"] == tight["kernels"] - plain["kernels"] > 0
    ample = cli.report("explain", memory_budget="1G", **flags)["memory_budget"]
    assert ample == {"bytes": 2**30, "met": True, "smallest_bytes": smallest}
    assert "  met, with" in cli.succeed("explain", memory_budget=smallest, **flags).stdout
    cli.succeed("bench", steps=1, memory_budget=smallest, **flags)

    summary = cli.succeed("explain", memory_budget="1K", **flags).stdout
    refusal = cli.refusal(2, "bench", memory_budget="1K", **flags)
    whole, *parts = re.search(r"fits is (\d+M): (\d+) bytes .* and (\d+) for", refusal).groups()
    assert sum(map(int, parts)) == smallest
    assert re.search(f"NOT met.*\n.*--memory-budget {whole}\n", summary)


def test_training_that_diverges_names_an_operation(tmp_path):
    data = cli.make_classes(tmp_path / "data")
    flags = {"opt": "sgd", "lr": 1e30, "sched": "none", "batch_size": 4, "val_fraction": 0}
    result = cli.run("train", data=data, model="resnet8", out=tmp_path / "run", **flags)
    assert result.returncode == 1
    assert re.search(r"loss is not finite.*; \w+ in '[\w.]+' \(forward pass\) first", result.stderr)


@pytest.mark.parametrize("flag", ["json", "profile", "kernels"])
def test_a_drawing_goes_alone(flag):
    assert f"--{flag}" in cli.refusal(2, "explain", dot=True, **SMALL, **{flag: True})
