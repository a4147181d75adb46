"""What compiles a step again, and what does not."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stepc
from step_support import (
    assert_near,
    check_step,
    compiled,
    convnet,
    images,
    mlp,
    momentum_sgd,
    reasons,
    rows,
)


def test_a_first_batch_of_one_compiles_for_all_sizes():
    model = convnet()
    optimizer, step = compiled(model)
    assert reasons(step) == []
    for count in (1, 5, 2, 33, 1):
        check_step(step, model, optimizer, *images(count))
    assert reasons(step) == ["step: the first call"]


def test_each_change_has_its_reason_and_earlier_graphs_are_kept():
    model = convnet()
    optimizer, step = compiled(model, momentum_sgd)

    def run(side=6, training=True, trains_conv=True, momentum=0.1):
        model.norm.train(training).momentum = momentum
        model.conv.requires_grad_(trains_conv)
        for _ in range(2):
            check_step(step, model, optimizer, *images(side=side))

    changes = {
        "batch[0] is now torch.float32 [5, 3, 8, 8]": {"side": 8},
        "norm.training changed from True to False": {"training": False},
        "conv.weight.requires_grad changed from True to False": {"trains_conv": False},
        "norm.momentum changed from 0.1 to 0.5": {"momentum": 0.5},
    }
    for _ in range(2):
        for change in changes.values():
            run()
            run(**change)
        assert reasons(step)[1:] == [f"step: {reason}" for reason in changes]


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.nested = {"factors": ([1.0],)}
        self.array = np.array(1.0)
        self.function = torch.sin
        self.listed = [torch.zeros(6)]

    def forward(self, x):
        factor = self.nested["factors"][0][-1] * float(self.array) * getattr(self, "late", 1)
        return self.function(x + self.listed[0]) * factor


class Negated(Scale):
    def forward(self, x):
        return -super().forward(x)


@pytest.mark.filterwarnings("ignore:this step keeps being compiled")
def test_no_change_to_a_module_is_missed():
    model = mlp(scale=Scale())
    step = stepc.compile(model, F.cross_entropy, None, device="reference")
    scale, (x, labels) = model.scale, rows()
    changes = [
        lambda: scale.nested["factors"][0].__setitem__(0, 2.0),
        lambda: scale.nested["factors"][0].append(3.0),
        lambda: scale.array.fill(0.5),
        lambda: setattr(scale.listed[0], "data", torch.randn(6)),
        lambda: setattr(scale, "late", 2),
        lambda: setattr(scale, "function", torch.cos),
        lambda: setattr(scale, "__class__", Negated),
        lambda: setattr(model, "act", nn.Sigmoid()),
        lambda: model.append(nn.Tanh()),
        lambda: setattr(model.body, "bias", nn.Parameter(torch.randn(6))),
        lambda: setattr(model.body.weight, "data", model.body.weight.data.view(4, 6).T),
    ]
    step(x, labels)
    for count, change in enumerate(changes, start=2):
        step(x, labels)
        change()
        assert_near(step(x, labels), F.cross_entropy(model(x), labels).detach())
        assert len(reasons(step)) == count


def test_a_hook_added_later_gets_a_warning():
    model = mlp()
    _, step = compiled(model)
    step(*rows())
    model.head.weight.register_hook(lambda gradient: gradient * 2)
    with pytest.warns(stepc.CompileWarning, match=r"head.weight.*never run"):
        step(*rows())


def test_autocast_is_refused_in_a_later_call_too():
    _, step = compiled(mlp())
    step(*rows())
    with torch.autocast("cpu"), pytest.raises(stepc.UnsupportedError, match="autocast"):
        step(*rows())
    step(*rows())
    assert len(reasons(step)) == 1


def test_recompile_sees_what_a_call_cannot():
    model, hidden = mlp(), {"smoothing": 0.0}
    optimizer = momentum_sgd(model.parameters())

    def forward(model, x, labels):
        return F.cross_entropy(model(x), labels, label_smoothing=hidden["smoothing"])

    step = stepc.compile(model, None, optimizer, forward=forward)
    step(*rows())
    hidden["smoothing"] = 0.5
    step.recompile()
    check_step(step, model, optimizer, *rows(), forward=forward)
    assert reasons(step) == ["step: the first call", "step: recompile() was called"]


def mixed(model, batch, share, *rest):
    logits = model(batch["x"]) * batch["scales"][0]
    first, second = batch["labels"]
    loss = share * F.cross_entropy(logits, first) + (1 - share) * F.cross_entropy(logits, second)
    return loss * sum(rest, 1), {"logits": logits, "more": (logits.argmax(1), "text")}


def test_nested_batches_floats_at_run_time_and_integers_as_constants():
    model = mlp()
    optimizer = momentum_sgd(model.parameters())
    step = stepc.compile(model, None, optimizer, forward=mixed)

    def run(count, share, *rest):
        x, labels = rows(count)
        batch = {"x": x, "labels": (labels, labels.flip(0)), "scales": [share + 1], "none": None}
        logits = mixed(copy.deepcopy(model), batch, share)[1]["logits"].detach()
        check_step(step, model, optimizer, batch, share, *rest, forward=lambda *x: mixed(*x)[0])
        assert_near(step.outputs["logits"], logits)
        assert torch.equal(step.outputs["more"][0], logits.argmax(1))
        assert step.outputs["more"][1] == "text"

    for count, share in [(4, 1.0), (7, 0.3), (1, 0.0), (4, np.float64(0.6))]:
        run(count, share)
    assert len(reasons(step)) == 1
    for integer in (2, 3, 2):
        run(4, 0.5, integer)
    assert reasons(step)[1:] == [
        "step: the arguments are nested in another way",
        "step: batch[2] is now 3",
    ]
