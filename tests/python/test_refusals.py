"""What cannot be compiled is refused, all at once and with its place."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import stepc
from step_support import Apply
from stepc._importer.table import RULES


def step_through(*functions):
    model = nn.Sequential(
        nn.Linear(4, 4), *(f if isinstance(f, nn.Module) else Apply(f) for f in functions)
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    return stepc.compile(model, lambda y, _: y.square().mean(), optimizer), model


def refusal_of(*functions):
    step, model = step_through(*functions)
    before = [parameter.clone() for parameter in model.parameters()]
    with pytest.raises(stepc.UnsupportedError) as caught:
        step(torch.ones(3, 4), None)
    assert all(map(torch.equal, before, model.parameters()))
    return str(caught.value)


def spectrum(x):
    return torch.fft.fft(x).abs()


def gamma(x):
    return torch.lgamma(x)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x

    @staticmethod
    def backward(context, gradient):
        return -gradient


def test_every_unsupported_operation_is_listed_with_its_module_and_line():
    text = refusal_of(spectrum, nn.Sequential(Apply(gamma)), Reverse.apply, gamma)
    line = spectrum.__code__.co_firstlineno + 1
    assert f"in module '1' at {__file__}:{line}: return torch.fft.fft(x).abs()" in text
    assert text.index("aten.lgamma") < text.index("module '2.0'") < text.index("module '4'")
    assert "torch.autograd.Function Reverse" in text
    assert "stepc.custom_op" in text
    assert text.count("\n- ") == 3


def test_an_unsupported_operation_whose_result_is_unused_does_no_harm():
    step, _ = step_through(lambda x: (gamma(x), x.tanh())[1])
    assert step.verify(torch.ones(3, 4), None)


def masked_view(x):
    return x[~torch.eye(x.shape[0], 4, dtype=torch.bool)].view(x.shape[0], -1)


def branch_on_values(x):
    return x if x.sum() > 0 else -x


def scaled_by_item(x):
    return x * x.sum().item()


@pytest.mark.parametrize(
    ("function", "line"),
    [(masked_view, "x[~torch.eye"), (branch_on_values, "x.sum() > 0"), (scaled_by_item, "item()")],
)
def test_dependence_on_values_is_refused_with_its_line_and_a_rewrite(function, line):
    what, place = refusal_of(function).splitlines()[1:3]
    assert "masked_fill" in what
    assert __file__ in place
    assert line in place


def test_a_custom_gradient_is_refused_only_where_a_gradient_passes():
    assert "Function CheckpointFunction" in refusal_of(
        lambda x: checkpoint(torch.tanh, x, use_reentrant=True)
    )
    step, model = step_through(Reverse.apply)
    x = torch.ones(3, 4)
    torch.testing.assert_close(step.predict(x), model(x))
    step, _ = step_through(lambda x: x * Reverse.apply(x.detach()))
    assert step.verify(x, None)


def test_checkpointing_without_a_function_compiles():
    step, _ = step_through(lambda x: checkpoint(torch.tanh, x, use_reentrant=False))
    assert step.verify(torch.ones(3, 4), None)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class PlainAverage(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = torch.zeros(4)

    def forward(self, x):
        self.mean = 0.9 * self.mean + x.detach().mean(0)
        return x - self.mean


class ClipsItsWeight(nn.Linear):
    def forward(self, x):
        self.weight.data.clamp_(-0.1, 0.1)
        return super().forward(x)


class OwnGenerator(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = np.random.default_rng(0)

    def forward(self, x):
        return x * self.generator.random()


class StartsFromItsFirstBatch(nn.Module):
    def __init__(self):
        super().__init__()
        self.is_ready = False
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, x):
        if not self.is_ready:
            self.mean.copy_(x.detach().mean(0))
            self.is_ready = True
        return x - self.mean


class Remembers(nn.Module):
    def __init__(self, memory, remember):
        super().__init__()
        self.memory, self.remember = memory, remember

    def forward(self, x):
        return x + self.remember(self, x.detach().mean(0))


def lazy_average(module, new):
    module.memory = new if module.memory is None else 0.9 * module.memory + 0.1 * new
    return module.memory


def bank(module, new):
    module.memory.items.append(new)
    return sum(module.memory.items)


def count_samples(module, _):
    module.memory["seen"] += 1
    return module.memory["seen"]


class SharesMemory(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("whole", torch.zeros(8))
        self.part = self.whole[:4]

    def forward(self, x):
        self.whole.add_(1)
        return x * self.part


class SwapsData(SharesMemory):
    def forward(self, x):
        old = self.whole.data
        self.whole.data = old + 1
        return x * old[:4]


def seeded(x):
    torch.manual_seed(1)
    return x * torch.rand(4)


def hooked(x):
    x.register_hook(lambda gradient: -gradient)
    return x


def in_bfloat16(x):
    with torch.autocast("cpu"):
        return (x @ x.T).float()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x * random.random(), "random numbers"),
        (lambda x: x * np.random.beta(1, 1), "random numbers"),  # noqa: NPY002
        (OwnGenerator(), "random numbers"),
        (lambda x: x * np.random.default_rng().random(), "random numbers"),
        (seeded, "seed of its own"),
        (lambda x: x * torch.rand(4, generator=torch.Generator()), "seed of its own"),
        (Counter(), "for the next in 1.calls"),
        (PlainAverage(), "for the next in 1.mean"),
        (StartsFromItsFirstBatch(), "for the next in 1.is_ready"),
        (Remembers(None, lazy_average), "for the next in 1.memory"),
        (Remembers(SimpleNamespace(items=[]), bank), "for the next in 1.memory.items[0]"),
        (Remembers({"seen": 0}, count_samples), "for the next in 1.memory['seen']"),
        (SharesMemory(), "whose memory '1.part' shares"),
        (SwapsData(), "old .data"),
        (lambda x: torch.autograd.grad(x.sin().sum(), x, create_graph=True)[0], "takes itself"),
        (ClipsItsWeight(4, 4), "trainable parameter '1.weight'"),
        (hooked, "hook on a tensor's gradient"),
        (in_bfloat16, "autocast"),
        (lambda x: x.half().float(), "torch.float16"),
        (lambda x: x * torch.from_numpy(x.detach().numpy() + 1), "cannot follow"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(function, cause):
    assert cause in refusal_of(function)


def test_a_first_call_made_beforehand_settles_the_state():
    step, model = step_through(StartsFromItsFirstBatch())
    model(torch.zeros(2, 4))
    assert step.verify(torch.ones(3, 4), None)


def test_a_tensor_computed_from_parameters_beforehand_is_refused():
    model = nn.Linear(4, 4)
    transposed = model.weight.T
    step = stepc.compile(
        model, lambda y, x: (y + x @ transposed).sum(), torch.optim.SGD(model.parameters())
    )
    with pytest.raises(stepc.UnsupportedError, match="computed from parameters before"):
        step(torch.ones(3, 4), torch.ones(3, 4))


def test_the_users_own_exception_is_not_relabelled():
    step, _ = step_through(lambda x: {}["missing"])
    with pytest.raises(KeyError, match="missing"):
        step(torch.ones(3, 4), None)


def test_an_internal_failure_keeps_its_message(monkeypatch):
    def broken(call, x):
        raise TypeError("bytes where text was due")

    monkeypatch.setitem(RULES, "tanh", broken)
    step, _ = step_through(torch.tanh)
    with pytest.raises(RuntimeError, match=r"(?s)bug in stepc.*tanh.*bytes where text was due"):
        step(torch.ones(3, 4), None)


def test_names_in_any_script_work():
    model = nn.Sequential()
    model.add_module('層 %s "é"', nn.Linear(4, 4))
    model.add_module("норма", nn.BatchNorm1d(4))
    step = stepc.compile(model, nn.MSELoss(), torch.optim.Adam(model.parameters()))
    x = torch.randn(3, 4)
    assert list(step.gradients(x, x)) == [name for name, _ in model.named_parameters()]
    step(x, x)
    with pytest.raises(stepc.ShapeError, match="норма: batch norm"):
        step(x[:1], x[:1])
