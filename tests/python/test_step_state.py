"""The model and the optimizer hold the state, and a step works on their memory."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stepc
from step_support import (
    adam,
    assert_near,
    assert_same_state,
    check_step,
    compiled,
    convnet,
    cross_entropy_of,
    images,
    mlp,
    momentum_sgd,
    reasons,
    rows,
    state_of,
    unchanged,
)


def test_every_kind_of_write_takes_effect_without_compiling():
    model = convnet()
    optimizer, step = compiled(model)
    step(*images())
    early_model, early_optimizer = state_of(model, optimizer)
    weight, norm = model.head.weight, model.norm
    writes = [
        lambda: model.load_state_dict(early_model),
        lambda: optimizer.load_state_dict(copy.deepcopy(early_optimizer)),
        lambda: weight.data.mul_(2),
        lambda: norm.reset_running_stats(),
        lambda: setattr(weight, "data", torch.randn_like(weight)),
        lambda: setattr(norm, "running_mean", torch.randn(4)),
        lambda: model.share_memory(),
        lambda: model.double().float(),
        lambda: optimizer.state[weight]["exp_avg"].zero_(),
        lambda: optimizer.state[weight].update(exp_avg=torch.randn_like(weight)),
        lambda: optimizer.state[weight].update(exp_avg=torch.randn(4, 3).T),
        lambda: setattr(optimizer.state[weight]["exp_avg_sq"], "data", torch.rand_like(weight)),
        lambda: optimizer.state.pop(weight),
        lambda: setattr(optimizer, "state", type(optimizer.state)(dict)),
    ]
    for write in writes:
        step(*images())
        step(*images())  # By now the step reuses all that it can.
        write()
        check_step(step, model, optimizer, *images())
    assert len(reasons(step)) == 1


def test_state_dicts_taken_earlier_stay_current():
    model = convnet()
    optimizer, step = compiled(model)
    step(*images())
    live = [model.state_dict(), optimizer.state_dict()]
    step(*images())
    assert_same_state(live, state_of(model, optimizer))
    assert live[0]["norm.num_batches_tracked"] == live[1]["state"][0]["step"] == 2


def test_assigned_parameters_train_once_the_optimizer_has_them():
    model = mlp()
    optimizer, step = compiled(model)
    batch = rows()
    step(*batch)
    model.load_state_dict({k: v * 2 for k, v in model.state_dict().items()}, assign=True)
    told = "in the optimizer but not in the model.*assign=True"
    with unchanged(model, optimizer), pytest.raises(stepc.MissingGradientError, match=told):
        step(*batch)
    assert_near(step.predict(batch[0]), model(batch[0]).detach())
    optimizer.param_groups[0]["params"] = list(model.parameters())
    optimizer.state.clear()
    check_step(step, model, optimizer, *batch)
    assert [reason.split(":")[0] for reason in reasons(step)] == ["step", "predict"]


def test_channels_last_parameters_keep_their_strides():
    model = convnet()
    optimizer, step = compiled(model)
    step(*images())
    model.to(memory_format=torch.channels_last)
    weight = model.conv.weight
    layout = weight.data_ptr(), weight.stride()
    for _ in range(2):
        x, labels = images()
        check_step(step, model, optimizer, x.to(memory_format=torch.channels_last), labels)
    assert (weight.data_ptr(), weight.stride()) == layout
    assert optimizer.state[weight]["exp_avg"].stride() == weight.stride() == (27, 1, 9, 3)
    assert "conv.weight" in reasons(step)[1]


def tied():
    model = mlp(first=nn.Linear(6, 6), between=nn.Tanh(), second=nn.Linear(6, 6))
    model.second.weight = model.first.weight
    return model


def test_tied_weights_are_one_parameter_also_after_loading():
    model = tied()
    optimizer, step = compiled(model)
    for _ in range(3):
        check_step(step, model, optimizer, *rows())
    assert len(optimizer.state) == 6
    file = io.BytesIO()
    torch.save(state_of(model, optimizer), file)
    file.seek(0)

    model = tied()
    optimizer, step = compiled(model)
    for holder, state in zip((model, optimizer), torch.load(file), strict=True):
        holder.load_state_dict(state)
    check_step(step, model, optimizer, *rows())
    assert model.second.weight is model.first.weight
    assert optimizer.state[model.first.weight]["step"] == 4


@pytest.mark.parametrize("earlier_steps", [0, 2])
def test_two_parameters_on_one_memory_are_refused(earlier_steps):
    model = mlp(first=nn.Linear(6, 6), second=nn.Linear(6, 6))
    optimizer, step = compiled(model, device="reference")
    batch = rows()
    for _ in range(earlier_steps):
        step(*batch)
    model.second.weight.data = model.first.weight.data
    with unchanged(model, optimizer), pytest.raises(stepc.UnsupportedError, match="same memory"):
        step(*batch)
    model.second.weight.data = model.first.weight.data.clone()
    check_step(step, model, optimizer, *batch)


def test_buffers_that_need_a_copy_stay_current():
    class Offset(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("narrow", torch.arange(6, dtype=torch.int32))
            self.register_buffer("gapped", torch.ones(12)[::2])

        def forward(self, x):
            return x * self.gapped + self.narrow / 10

    model = mlp(offset=Offset())
    optimizer, step = compiled(model, momentum_sgd)
    for _ in range(4):
        check_step(step, model, optimizer, *rows())
        model.offset.narrow.add_(1)
        model.offset.gapped.mul_(0.7)


class TemperedLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, logits, labels):
        return F.cross_entropy(logits * self.scale, labels)


@pytest.mark.parametrize("is_closure", [False, True])
def test_parameters_of_the_loss_are_trained(is_closure):
    both = nn.ModuleDict({"model": mlp(), "loss": TemperedLoss()})
    optimizer = adam(both.parameters())
    scale = both.loss.scale
    loss = (lambda x, y: F.cross_entropy(x * scale, y)) if is_closure else both.loss
    step = stepc.compile(both.model, loss, optimizer)
    for _ in range(3):
        check_step(step, both, optimizer, *rows(), forward=lambda m, x, y: m.loss(m.model(x), y))
    assert scale != 2


def test_a_tensor_of_a_closure_stays_current():
    model, weights = mlp(), torch.ones(3)
    optimizer = momentum_sgd(model.parameters())

    def forward(model, x, labels):
        return F.cross_entropy(model(x), labels, weights)

    step = stepc.compile(model, None, optimizer, forward=forward)
    for turn in range(6):
        check_step(step, model, optimizer, *rows(16), forward=forward)
        if turn % 2:
            weights.data = torch.rand(3) + 0.1
        else:
            weights.uniform_(0.1, 1)


def with_spares():
    model = mlp()
    model.head.spare = nn.Linear(2, 2)
    model.body.scale = nn.Parameter(torch.ones(1))
    return model


def test_each_parameter_without_a_gradient_is_named():
    model = with_spares()
    optimizer, step = compiled(model)
    batch = rows()
    with unchanged(model, optimizer), pytest.raises(stepc.MissingGradientError) as caught:
        step(*batch)
    named = {name for name, _ in model.named_parameters() if f"'{name}'" in str(caught.value)}
    assert named == {"body.scale", "head.spare.weight", "head.spare.bias"}


def test_allow_unused_leaves_them_without_decay_or_state():
    model = with_spares()
    optimizer, step = compiled(model, torch.optim.AdamW, allow_unused=True)
    for _ in range(2):
        check_step(step, model, optimizer, *rows())
    assert list(step.gradients(*rows())) == ["body.weight", "head.weight", "head.bias"]


def test_a_frozen_model_is_refused():
    _, step = compiled(mlp().requires_grad_(False), allow_unused=True)
    with pytest.raises(stepc.MissingGradientError, match="nothing to train"):
        step(*rows())


def test_autograd_notices_that_a_step_has_moved_the_weights():
    model = mlp()
    _, step = compiled(model)
    pending = cross_entropy_of(model, *rows())
    step(*rows())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        pending.backward()
