"""What `stepc bench` offers to bench/targets.py."""

import math

import pytest

import cli

FLAGS = {"model": "resnet8", "img_size": 8, "batch_size": 4, "num_classes": 10}


def test_evaluation_is_one_forward_pass():
    # The stem, then each stage's 3x3 convolutions and shortcut, then the head.
    products = 64 * 27 * 16 + 64 * 2 * 9 * 16 * 16 + 64 * 10
    for pixels, inputs, width in ((16, 16, 32), (4, 32, 64)):
        products += pixels * width * (9 * inputs + 9 * width + inputs)
    result = cli.report("bench", eval=True, steps=1, **FLAGS)
    assert result["flops_per_step"] == 2 * 4 * products
    assert result["images_per_second"] == pytest.approx(4 / result["step_seconds"])
    assert result["loss"] is None


def test_evaluation_refuses_to_accumulate():
    assert "--grad-accum-steps" in cli.refusal(2, "bench", eval=True, grad_accum_steps=2, **FLAGS)


def test_the_loss_is_that_of_the_last_step():
    early, late = (cli.report("bench", steps=steps, **FLAGS) for steps in (1, 30))
    assert early["loss"] == pytest.approx(math.log(10), abs=0.7)
    assert late["loss"] < early["loss"]
    assert late["skipped_steps"] == 0
