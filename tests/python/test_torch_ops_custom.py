"""stepc.custom_op, eagerly and in a step."""

import copy
import gc
import signal

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stepc
from step_support import (
    Apply,
    assert_near,
    check_step,
    compiled,
    mlp,
    momentum_sgd,
    reasons,
    rows,
    softsign,
    unchanged,
)
from stepc import InputError, ShapeError

pytestmark = pytest.mark.filterwarnings("error")


def mix(x, weight, shift, repeats):
    """Pairwise products [B, B], the rows twice [2B, 6], each row's largest place, and its sum."""
    y = x * weight + shift * repeats[:, None]
    return y @ y.T, np.concatenate([y, 2 * y]), y.argmax(1), y.sum(1)


def mix_gradient(inputs, outputs, gradients):
    x, weight, _, _ = inputs
    y, (products, doubled, place, total) = outputs[1][: len(x)], gradients
    assert place is total is None
    dy = (products + products.T) @ y + doubled[: len(x)] + 2 * doubled[len(x) :]
    return dy * weight, (dy * x).sum(0), None, None


def mix_in_pytorch(x, weight, shift, repeats):
    y = x * weight + (torch.as_tensor(shift).detach() * repeats[:, None])
    return y @ y.T, torch.cat([y, 2 * y]), y.argmax(1), y.sum(1).detach()


MIX = stepc.custom_op(
    "混合",
    mix,
    mix_gradient,
    shape=lambda x, *_: [(x[0], x[0]), (2 * x[0], x[1]), x[:1], x[:1]],
    dtype=[np.float32, torch.float32, torch.int64, "float32"],
    constant_inputs=[2],
    constant_outputs=[3],
)


def through(op, *, uses_all=True):
    def forward(model, x, labels, shift):
        y = model.body(x)
        products, doubled, place, total = op(y, model.norm.weight, shift + y.mean(), labels.int())
        loss = F.cross_entropy(model.head(model.norm(doubled)), labels.repeat(2))
        return loss + (products.sin().mean(1) * (place + total)).mean() if uses_all else loss

    return forward


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("uses_all", [True, False])
def test_several_inputs_and_outputs_at_any_batch_size(uses_all, device):
    model = mlp(norm=nn.LayerNorm(6))
    optimizer = momentum_sgd(model.parameters())
    forward, plain = (through(op, uses_all=uses_all) for op in (MIX, mix_in_pytorch))
    step = stepc.compile(model, None, optimizer, forward=forward, device=device)
    for count in (1, 5, 3):
        check_step(step, model, optimizer, *rows(count), count / 10, forward=plain)
    assert len(reasons(step)) == 1
    assert max(step.verify(*rows(), 0.5).gradient_errors.values()) < 1e-4


def test_the_report_counts_calls_and_predict_and_copies_work():
    model = copy.deepcopy(mlp(first=Apply(softsign), second=Apply(softsign)))
    _, step = compiled(model)
    x, labels = rows()
    for _ in range(3):
        step(x, labels)
    [line] = step.report()["custom_operations"]
    assert (line["name"], line["calls"]) == ("softsign", 3 * 2 * 2)
    assert line["seconds"] > 0
    expected = model.head(model.act(F.softsign(F.softsign(model.body(x)))))
    assert_near(step.predict(x), expected.detach())


def test_an_operation_made_inside_the_model_lives_on_and_may_keep_its_arrays():
    kept = []

    def layer(x):
        op = stepc.custom_op("negate", lambda a: kept.append(a) or -a, lambda _, __, dy: -dy[0])
        return op(x)

    model, (x, labels) = mlp(negate=Apply(layer)), rows()
    expected = model.body(x).detach()
    optimizer, step = compiled(model)
    step(x, labels)
    gc.collect()
    check_step(step, model, optimizer, *rows(500))
    assert_near(torch.from_numpy(kept[0]), expected)


@pytest.fixture
def faulty():
    """A model, its optimizer, its step, and what replaces the results of its callbacks."""
    faults = {}
    op = stepc.custom_op(
        "faulty",
        lambda x: faults.get("forward", np.copy)(x),
        lambda _, __, dy: faults.get("gradient", np.copy)(dy[0]),
    )
    model = mlp(norm=nn.BatchNorm1d(6), faulty=Apply(op))
    return model, *compiled(model), faults


@pytest.mark.parametrize("callback", ["forward", "gradient"])
def test_an_exception_fails_the_step_as_itself(callback, faulty):
    model, optimizer, step, faults = faulty
    batch = rows()
    for error in (KeyError("mine"), KeyboardInterrupt(), SystemExit(3)):

        def fail(_, error=error):
            raise error

        faults[callback] = fail
        with unchanged(model, optimizer, step), pytest.raises(type(error)) as caught:
            step(*batch)
        assert caught.value is error
        assert caught.traceback[-1].name == "fail"
        faults.clear()
        check_step(step, model, optimizer, *batch)


def test_a_signal_between_callbacks_fails_the_step_too(faulty, monkeypatch):
    """Python runs its handler on the way into the next callback."""
    model, optimizer, step, _ = faulty
    batch, run = rows(), stepc._native.step_run

    def expire(*_):
        raise TimeoutError

    def signalled(*arguments):
        signal.raise_signal(signal.SIGUSR1)
        run(*arguments)
        pytest.fail("the step went on")

    previous = signal.signal(signal.SIGUSR1, expire)
    try:
        monkeypatch.setattr(stepc._native, "step_run", signalled)
        with unchanged(model, optimizer, step), pytest.raises(TimeoutError):
            step(*batch)
        assert signal.getsignal(signal.SIGUSR1) is expire
    finally:
        signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("callback", ["forward", "gradient"])
def test_wrong_results_are_named_eagerly_and_in_a_step(callback, faulty):
    model, optimizer, step, faults = faulty
    x, labels = rows()
    for fault, error, told in [
        (lambda a: a[0], ShapeError, r"must be \[5, 6\], not \[6\]"),
        (lambda a: (a, a), ShapeError, "must return 1 result,"),
        (lambda a: a.astype(int), InputError, "must be an array of float32, not int64"),
        (lambda _: None, InputError, "must be an array of float32, not NoneType"),
    ]:
        faults[callback], told = fault, f"{callback} of the custom operation 'faulty' {told}"
        with unchanged(model, optimizer, step), pytest.raises(error, match=told):
            step(x, labels)
        with pytest.raises(error, match=told):
            model(x).sum().backward()


def test_a_callback_cannot_run_its_own_step(faulty):
    model, optimizer, step, faults = faulty
    batch = rows()
    faults["forward"] = lambda _: step(*batch)
    with unchanged(model, optimizer, step), pytest.raises(InputError, match="that is running it"):
        step(*batch)


def test_without_a_gradient_it_works_only_where_none_is_needed():
    op = stepc.custom_op("rounded", np.round)
    model = nn.Sequential(Apply(op), mlp())
    optimizer, step = compiled(model)
    check_step(step, model, optimizer, *rows())
    _, step = compiled(mlp(rounded=Apply(op)))
    with pytest.raises(stepc.UnsupportedError, match="rounded"):
        step(*rows())


@pytest.mark.parametrize(
    ("options", "error", "told"),
    [
        ({"shape": lambda x: x[0]}, ShapeError, "shape rule of the custom operation 'wrong'"),
        ({"shape": lambda x: (x[0], -1)}, ShapeError, "positive sizes"),
        ({"shape": lambda x: {}["mine"]}, KeyError, "mine"),
        ({"shape": (5, 6)}, InputError, "shape of 'wrong' must be a function"),
        ({"dtype": torch.float16}, InputError, "dtype must be"),
        ({"dtype": [torch.float32] * 2}, InputError, "1 shapes but 2 types"),
        ({"constant_inputs": [1]}, InputError, r"constant_inputs .* has \[1\]"),
        ({"constant_outputs": 0}, InputError, "lists of positions"),
    ],
)
def test_a_wrong_declaration_is_named(options, error, told):
    with pytest.raises(error, match=told):
        compiled(mlp(wrong=Apply(stepc.custom_op("wrong", np.copy, **options))))[1](*rows())


def test_a_refusal_after_it_is_still_listed():
    _, step = compiled(mlp(own=Apply(softsign), other=Apply(torch.lgamma), more=Apply(softsign)))
    with pytest.raises(stepc.UnsupportedError, match="lgamma"):
        step(*rows())


def test_saving_refuses_it_by_name(tmp_path):
    with pytest.raises(stepc.UnsupportedError, match="custom operation 'softsign'"):
        stepc.save(mlp(own=Apply(softsign)), tmp_path / "model.stepc", rows()[0])
    assert not any(tmp_path.iterdir())
