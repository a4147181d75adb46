"""torch.optim's optimizers, options and schedulers in a compiled step."""

import copy
import itertools
import warnings

import pytest
import torch
import torch.nn.functional as F
from timm.optim import Lamb, Lars
from torch import nn
from torch.optim import SGD, Adagrad, Adam, AdamW, RMSprop, lr_scheduler

import stepc
from step_support import (
    check_step,
    compiled,
    cross_entropy_of,
    eager_step,
    mlp,
    momentum_sgd,
    reasons,
    rows,
    state_of,
    unchanged,
)


def combinations(**choices):
    return [dict(zip(choices, x, strict=True)) for x in itertools.product(*choices.values())]


COMMON = {"weight_decay": (0, 0.3), "maximize": (False, True)}
IMPLEMENTATIONS = [{"foreach": True}, {"fused": True}, {"lr": torch.tensor(0.02)}]
OPTIONS = {
    SGD: [
        *combinations(momentum=(0, 0.8), dampening=(0, 0.4), **COMMON),
        *combinations(momentum=(0.8,), nesterov=(True,), **COMMON),
        *({"momentum": 0.5, **options} for options in IMPLEMENTATIONS),
    ],
    Adam: [
        *combinations(amsgrad=(False, True), decoupled_weight_decay=(False, True), **COMMON),
        {"betas": (0.0, 0.3), "amsgrad": True},  # The second moment often falls.
        {"betas": (torch.tensor(0.5), torch.tensor(0.75))},
        {"eps": 0.1},
        *IMPLEMENTATIONS,
    ],
    AdamW: [*combinations(amsgrad=(False, True), **COMMON), {}, *IMPLEMENTATIONS],
    RMSprop: [
        *combinations(momentum=(0, 0.8), centered=(False, True), **COMMON),
        {"alpha": 0.5, "eps": 0.1},
        {"foreach": True},
        {"lr": torch.tensor(0.02)},
    ],
    Adagrad: [
        *combinations(lr_decay=(0, 0.5), **COMMON),
        {"initial_accumulator_value": 2.0, "eps": 0.1},
        *IMPLEMENTATIONS,
    ],
    Lars: [
        *combinations(weight_decay=(0, 0.3), always_adapt=(False, True), trust_coeff=(0.5,)),
        *combinations(momentum=(0.8,), dampening=(0, 0.4), weight_decay=(0.3,), eps=(0.5,)),
        {"momentum": 0.8, "nesterov": True},
        *combinations(trust_clip=(True,), weight_decay=(0.3,), trust_coeff=(0.01, 5)),
    ],
    Lamb: [
        *combinations(weight_decay=(0, 0.3), always_adapt=(False, True)),
        *({"max_grad_norm": limit, "eps": 0.1} for limit in (None, 0.5, 100)),
        *({key: False} for key in ("bias_correction", "grad_averaging")),
        *({key: True} for key in ("trust_clip", "caution", "decoupled_decay")),
        {"decoupled_decay": True, "corrected_weight_decay": True, "betas": (0.5, 0.6)},
    ],
}


class Independent(nn.Module):
    """Many parameters in one small graph, so that each can have an optimizer of its own."""

    def __init__(self, count):
        super().__init__()
        torch.manual_seed(0)
        self.weights = nn.ParameterList(torch.randn(7) for _ in range(count))

    def forward(self, x):
        return sum((weight * x).sin().sum() for weight in self.weights) + 100 * len(self.weights)


def call(model, *batch):
    return model(*batch)


@pytest.mark.parametrize("kind", OPTIONS, ids=lambda kind: kind.__name__)
def test_every_option_matches_pytorch_between_eager_steps(kind):
    model = Independent(len(OPTIONS[kind]))
    optimizers = [
        kind([weight], **{"lr": 0.05, **options})
        for weight, options in zip(model.weights, OPTIONS[kind], strict=True)
    ]
    step = stepc.compile(model, None, optimizers)
    for is_compiled in (True, True, True, False, True, False, True):
        x = torch.randn(3, 7)
        if is_compiled:
            check_step(step, model, optimizers, x, forward=call)
        else:
            eager_step(model(x), optimizers)
    assert (step.report()["compiles"], step.report()["steps"]) == (1, 5)


def test_dampening_continues_from_an_eager_first_step_and_restarts_without_state():
    model = mlp()
    optimizer, step = compiled(model, lambda x: SGD(x, lr=0.1, momentum=0.9, dampening=0.5))
    eager_step(cross_entropy_of(model, *rows()), optimizer)
    for forget in (lambda: None, optimizer.state.clear, optimizer.state[model.head.bias].clear):
        forget()
        check_step(step, model, optimizer, *rows())
        check_step(step, model, optimizer, *rows())
    optimizer.state[model.head.bias]["momentum_buffer"] = None
    check_step(step, model, optimizer, *rows())
    assert len(reasons(step)) == 1


def test_groups_of_several_optimizers_and_one_added_later():
    model = mlp(norm=nn.LayerNorm(6))
    groups = [
        {"params": [model.head.weight], "name": "head", "momentum": "not Adam's"},
        {"params": []},
        {"params": [model.head.bias], "lr": 0.2, "betas": (0.5, 0.6), "weight_decay": 0},
    ]
    optimizers = [AdamW(groups, lr=0.01), momentum_sgd(model.norm.named_parameters())]
    step = stepc.compile(model, F.cross_entropy, optimizers)

    def forward(twin, *batch):
        if len(optimizers[0].param_groups) == 3:
            twin.body.requires_grad_(False)
        return cross_entropy_of(twin, *batch)

    for _ in range(3):
        check_step(step, model, optimizers, *rows(), forward=forward)
    optimizers[0].add_param_group({"params": model.body.parameters(), "amsgrad": True})
    for _ in range(3):
        check_step(step, model, optimizers, *rows(), forward=forward)
    assert optimizers[0].state[model.body.weight]["step"] == 3
    assert optimizers[0].state[model.head.bias]["step"] == 6
    assert reasons(step)[1:] == ["step: the optimizer's parameters changed"]


def test_a_switch_compiles_again_once():
    model = mlp()
    optimizer, step = compiled(model, momentum_sgd)
    for momentum in (0.9, 0.9, 0.0, 0.5, 0.0):
        optimizer.param_groups[0]["momentum"] = momentum
        check_step(step, model, optimizer, *rows())
    assert reasons(step)[1:] == ["step: the optimizer's groups or options changed"]


@pytest.mark.parametrize("rate", [0.01, torch.tensor(0.01)], ids=["float", "tensor"])
def test_a_scheduler_moves_rate_and_betas_without_compiling_or_warning(rate):
    model = mlp()
    optimizer, step = compiled(model, lambda x: Adam(x, lr=copy.copy(rate)))
    scheduler = lr_scheduler.OneCycleLR(optimizer, max_lr=0.1, total_steps=30)
    seen = set()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(6):
            check_step(step, model, optimizer, *rows())
            scheduler.step()
            seen.add((float(optimizer.param_groups[0]["lr"]), optimizer.param_groups[0]["betas"]))
    assert len({lr for lr, _ in seen}) == len({betas for _, betas in seen}) == 6
    assert len(reasons(step)) == 1


def test_each_lamb_limits_the_norm_of_its_own_groups_and_counts_while_they_are_frozen():
    model = mlp(norm=nn.LayerNorm(6))
    groups = [{"params": model.body.parameters()}, {"params": model.head.parameters(), "lr": 0.1}]
    optimizers = [Lamb(x, max_grad_norm=0.01, eps=0.01) for x in (groups, model.norm.parameters())]
    step = stepc.compile(model, F.cross_entropy, optimizers)
    for is_trained in (False, True, True):
        model.body.requires_grad_(is_trained)
        check_step(step, model, optimizers, *rows())
    optimizers[0].load_state_dict(*state_of(optimizers[0]))
    check_step(step, model, optimizers, *rows())
    assert optimizers[0].param_groups[0]["step"] == 4


def test_adagrad_starts_a_later_group_as_pytorch_does():
    model = mlp()
    optimizer = Adagrad(model.head.parameters(), initial_accumulator_value=0.5)
    optimizer.add_param_group({"params": model.body.parameters(), "initial_accumulator_value": 2})
    check_step(stepc.compile(model, F.cross_entropy, optimizer), model, optimizer, *rows())


class CustomAdam(Adam):
    pass


@pytest.mark.parametrize(
    "kind", [torch.optim.Adadelta, torch.optim.NAdam, torch.optim.LBFGS, CustomAdam]
)
def test_other_optimizers_are_refused_by_name(kind):
    with pytest.raises(stepc.UnsupportedError, match=kind.__name__):
        compiled(mlp(), kind)


@pytest.mark.parametrize(("given", "told"), [(Adam, "class Adam"), ("adam", "str"), ([], "empty")])
def test_what_is_no_optimizer_is_refused(given, told):
    with pytest.raises(stepc.InputError, match=told):
        stepc.compile(mlp(), F.cross_entropy, given)


def test_an_unknown_option_is_refused_by_name():
    with pytest.raises(stepc.UnsupportedError, match="Adam's option differentiable=True"):
        compiled(mlp(), lambda x: Adam(x, differentiable=True))


def test_a_bad_option_set_later_changes_nothing():
    model = mlp()
    optimizer, step = compiled(model)
    batch = rows()
    step(*batch)
    good = dict(optimizer.param_groups[0])
    for key, value, error, told in [
        ("lr", -0.1, stepc.InputError, "lr must be finite and at least 0"),
        ("lr", float("inf"), stepc.InputError, "lr must be finite"),
        ("lr", "1e-3", stepc.InputError, "lr must be a number, not '1e-3'"),
        ("betas", (0.9, 1.0), stepc.InputError, "beta2 must be at least 0 and below 1"),
        ("betas", 0.9, stepc.InputError, "betas must be two numbers"),
        ("differentiable", True, stepc.UnsupportedError, "differentiable"),
    ]:
        optimizer.param_groups[0][key] = value
        with unchanged(model, optimizer, step), pytest.raises(error, match=told):
            step(*batch)
        optimizer.param_groups[0].update(good)
    check_step(step, model, optimizer, *batch)


def test_state_of_another_shape_or_optimizer_is_refused():
    model = mlp()
    optimizer, step = compiled(model)
    batch = rows()
    step(*batch)
    optimizer.state[model.head.bias]["exp_avg"] = torch.zeros(9)
    with unchanged(model), pytest.raises(stepc.ShapeError, match=r"exp_avg for 'head.bias'"):
        step(*batch)
    optimizer.load_state_dict(*state_of(momentum_sgd(model.parameters())))
    with unchanged(model), pytest.raises(stepc.InputError, match="Adam's option eps"):
        step(*batch)


def test_a_parameter_in_two_optimizers_is_refused():
    model = mlp()
    step = stepc.compile(model, F.cross_entropy, [Adam(model.parameters()), SGD([model.head.bias])])
    with pytest.raises(stepc.UnsupportedError, match=r"'head.bias' is listed twice") as caught:
        step(*rows())
    assert isinstance(caught.value, stepc.InputError)


def test_step_hooks_get_one_warning():
    optimizer, step = compiled(mlp())
    optimizer.register_step_post_hook(lambda *_: None)
    with pytest.warns(stepc.CompileWarning, match="step hooks") as caught:
        [step(*rows()) for _ in range(2)]
    assert [warning.filename for warning in caught] == [__file__]
