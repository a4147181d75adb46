"""Accumulating gradients over calls, and clipping them."""

import copy
import io
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stepc
from step_support import (
    assert_near,
    assert_same_state,
    check_update,
    compiled,
    convnet,
    cross_entropy_of,
    eager_step,
    images,
    mlp,
    momentum_sgd,
    reasons,
    rows,
    state_of,
    unchanged,
)


@pytest.mark.parametrize(("limit", "mode"), [(0.05, "norm"), (0.01, "value"), (0.01, "agc")])
def test_clipping_is_timms(limit, mode):
    model = convnet()
    optimizer, step = compiled(model, momentum_sgd, clip_grad=limit, clip_mode=mode)
    assert step.grad_norm is None
    for count in (5, 3):
        check_update(step, model, optimizer, [images(count)], clip=(limit, mode))
    model.head.bias.requires_grad_(False)  # The head is still the last two parameters.
    check_update(step, model, optimizer, [images()], clip=(limit, mode))


def test_the_last_update_of_an_epoch_is_the_mean_over_its_own_samples():
    model, (x, labels) = mlp(), rows(10)
    twin = copy.deepcopy(model)
    twin_optimizer = momentum_sgd(twin.parameters())
    for part in (slice(8), slice(8, 10)):
        eager_step(cross_entropy_of(twin, x[part], labels[part]), twin_optimizer)
    _, step = compiled(model, momentum_sgd, accumulate=4)
    updated = []
    for batch in zip(x.split(2), labels.split(2), strict=True):
        step(*batch)
        updated.append(step.updated)
    for _ in range(2):
        step.flush()
        updated.append(step.updated)
    assert updated == [False, False, False, True, False, True, False]
    assert (step.report()["steps"], step.report()["compiles"]) == (2, 1)
    for actual, expected in zip(model.parameters(), twin.parameters(), strict=True):
        assert_near(actual.detach(), expected.detach(), tolerance=1e-6)


def by_length(model, x, labels):
    return F.cross_entropy(model(x), labels, reduction="sum") / len(x)


def by_halves(model, x, labels):
    half = x.shape[0] // 2
    return cross_entropy_of(model, torch.cat([x[:half], -x[half:]]), labels)


@pytest.mark.filterwarnings("ignore::stepc.CompileWarning")
@pytest.mark.parametrize(("forward", "compiles"), [(by_length, 3), (by_halves, 2)])
def test_micro_batches_weigh_by_their_samples_across_programs(forward, compiles):
    model = mlp(norm=nn.BatchNorm1d(6))
    optimizer = momentum_sgd(model.parameters())
    step = stepc.compile(model, None, optimizer, forward=forward, accumulate=3)
    for sizes in ((8, 3, 4), (3, 8), (4,)):
        check_update(step, model, optimizer, [rows(n) for n in sizes], forward=forward)
    assert len(reasons(step)) == compiles


def test_accumulating_leaves_the_optimizer_alone_and_its_scheduler_quiet():
    model = mlp()
    optimizer, step = compiled(model, accumulate=2)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    for _ in range(2):
        batch = rows()
        with unchanged(model, optimizer):
            step(*batch)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            scheduler.step()
        step(*batch)
    assert optimizer.state[model.head.bias]["step"] == 2


@pytest.mark.parametrize("flushes", [False, True], ids=["call", "flush"])
def test_an_update_uses_the_options_of_its_moment(flushes):
    model, batch = mlp(), rows()
    optimizer, step = compiled(model, lambda x: torch.optim.SGD(x, lr=9), accumulate=2)
    before, gradient = model.head.bias.detach().clone(), step.gradients(*batch)["head.bias"]
    step(*batch)
    optimizer.param_groups[0].update(lr=0.5, momentum=0.9, nesterov=True)
    step.flush() if flushes else step(*batch)
    assert_near(before - model.head.bias.detach(), 0.5 * 1.9 * gradient)


def test_a_failed_call_keeps_what_has_been_accumulated():
    model, (x, labels) = convnet(), images()
    optimizer, step = compiled(model, accumulate=2)
    step(x, labels)
    for bad, error in ((x, labels + 9), stepc.InputError), ((x / 0, labels), stepc.NumericError):
        with unchanged(model, optimizer, step), pytest.raises(error):
            step(*bad)
    step(x, labels)
    assert step.updated


@pytest.mark.parametrize("rest", [0, 2], ids=["flush", "calls"])
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_a_partial_accumulation_resumes_to_the_bit(precision, rest):
    def new():
        model = convnet(dropout=nn.Dropout(0.3))
        return model, *compiled(model, accumulate=3, precision=precision, clip_grad=0.1)

    def finish(step):
        for batch in batches[4 : 4 + rest]:
            step(*batch)
        step.flush()

    unbroken, resumed, file = new(), new(), io.BytesIO()
    batches = [images(count) for count in (4, 2, 5, 3, 6, 2)]
    for batch in batches[:4]:
        unbroken[2](*batch)
    saved = [part.state_dict() for part in unbroken]
    torch.save(saved, file)
    file.seek(0)
    for part, state in zip(resumed, torch.load(file), strict=True):
        part.load_state_dict(state)
    finish(unbroken[2])
    finish(resumed[2])
    assert resumed[2].report()["steps"] == 2
    assert_same_state(state_of(*resumed), state_of(*unbroken))
    assert saved[2]["variables"].keys() > unbroken[2].state_dict()["variables"].keys()


def test_a_partial_accumulation_needs_the_same_options():
    _, step = compiled(mlp(), accumulate=2)
    step(*rows())
    _, other = compiled(mlp())
    with unchanged(other), pytest.raises(stepc.InputError, match=r"'accumulate': 2.*flush"):
        other.load_state_dict(step.state_dict())
    step.flush()
    other.load_state_dict(step.state_dict())
    assert other.report()["steps"] == 1


def test_freezing_within_an_accumulation_is_refused_until_it_is_flushed():
    model, batch = mlp(), rows()
    optimizer, step = compiled(model, accumulate=2)
    step(*batch)
    model.body.requires_grad_(False)
    told = r"'body.weight'.*flush"
    with unchanged(model, optimizer, step), pytest.raises(stepc.UnsupportedError, match=told):
        step(*batch)
    step.flush()
    assert optimizer.state[model.body.weight]["step"] == 1
    for is_trained in (False, True):
        model.body.requires_grad_(is_trained)
        check_update(step, model, optimizer, [rows(), rows()])


def test_sums_follow_a_change_of_layout_and_a_new_head():
    model = convnet()
    optimizer, step = compiled(model, momentum_sgd, accumulate=2)
    check_update(step, model, optimizer, [images(), images()])
    model.to(memory_format=torch.channels_last)
    model.head = nn.Linear(4, 7)
    optimizer.param_groups[0]["params"][-2:] = model.head.parameters()
    for old in [x for x in optimizer.state if all(x is not y for y in model.parameters())]:
        del optimizer.state[old]
    check_update(step, model, optimizer, [images(), images()])
