"""Gradients that are known by arithmetic, and what operations refuse."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stepc
from stepc._importer.table import RULES
from torch_cases import FAMILIES, module_of

FILTERS = torch.randn(8, 2, 3, generator=torch.Generator().manual_seed(0))
SIGNAL = torch.linspace(-1, 1, 40).view(1, 8, 5)
CROSS = torch.tensor([[0.0, 1], [1, 0]])


def separate_convolutions_gradient():
    x = SIGNAL.clone().requires_grad_()
    sum(
        F.conv1d(*pair).sum() for pair in zip(x.chunk(4, 1), FILTERS.chunk(4), strict=True)
    ).backward()
    return x.grad


def covered_by_strided_windows():
    counts = torch.tensor([1.0, 1, 2, 2, 1, 2, 2, 1, 1, 1, 0])
    return 3 * counts.outer(counts).expand(1, 2, 11, 11)


# The input, the function, and the gradient of the sum of its result.
# fmt: off
KNOWN = {
    "grouped convolution": (
        SIGNAL, lambda x: F.conv1d(x, FILTERS, groups=4), separate_convolutions_gradient()
    ),
    "strided convolution": (
        torch.ones(1, 2, 11, 11),
        lambda x: F.conv2d(x, torch.ones(3, 2, 5, 5), stride=3, padding=1),
        covered_by_strided_windows(),
    ),
    "ceil mode": (
        [[1, 2, 3, 4]], lambda x: F.avg_pool1d(x, 3, 2, 0, True), [[1 / 3, 1 / 3, 5 / 6, 1 / 2]]
    ),
    "overlapping maxima": ([[0, 5, 0]], lambda x: F.max_pool1d(x, 2, 1), [[0, 2, 0]]),
    "tied maxima": (CROSS[None], lambda x: F.max_pool2d(x, 2), [[[0, 1], [0, 0]]]),
    "tied maxima, transposed": (CROSS[None], lambda x: F.max_pool2d(x.mT, 2), [[[0, 0], [1, 0]]]),
    "deviation of equal values": ([0.7] * 4, torch.std, [0] * 4),
    "norm of zeros": ([0] * 4, torch.norm, [0] * 4),
    "softplus": ([100], F.softplus, [1]),
    "batch norm far from zero": (
        [[9999], [10001]] * 4, lambda x: F.batch_norm(x, None, None, training=True), [[0]] * 8
    ),
}
# fmt: on


def floats(numbers):
    return torch.as_tensor(numbers, dtype=torch.float32).clone()


@functools.cache
def known_results():
    def forward(model, _):
        results = {name: function(model[name]) for name, (_, function, _) in KNOWN.items()}
        return sum(result.sum() for result in results.values()), results

    model = nn.ParameterDict({name: floats(row[0]) for name, row in KNOWN.items()})
    step = stepc.compile(model, None, None, forward=forward)
    step(torch.zeros(2))
    return step.outputs, step.gradients(torch.zeros(2))


@pytest.mark.parametrize("name", KNOWN)
def test_known_gradient(name):
    torch.testing.assert_close(known_results()[1][name], floats(KNOWN[name][2]))


def test_values_that_overflow_or_cancel_when_computed_naively():
    results = known_results()[0]
    assert results["softplus"] == 100
    expected = floats([[-1], [1]] * 4)
    torch.testing.assert_close(results["batch norm far from zero"], expected, rtol=0, atol=1e-3)


def compile_and_run(function, *batch):
    model = nn.Linear(1, 1)
    step = stepc.compile(model, None, None, forward=lambda m, *x: (m.bias, function(*x)))
    step(*batch)
    return step


# Words of the refusal, and code that is given floats of [B, 4, 4].
# fmt: off
REFUSED = {
    "3-D convolution": lambda x: F.conv3d(x[:, None, None], torch.ones(1, 1, 1, 1, 1)),
    "scale_grad_by_freq": lambda x: F.embedding(x.long(), x[0], scale_grad_by_freq=True),
    "embedding_bag": lambda x: F.embedding_bag(x[0].long(), x[0]),
    "bitwise arithmetic on integers": lambda x: x.long() & 5,
    "arithmetic in torch.uint8": lambda x: x.to(torch.uint8) + 200,
    "torch.float16": lambda x: x.half().float(),
    "float64": lambda x: x.double().sum(),
    "aten.view.dtype": lambda x: x.view(torch.int32),
    "as_strided": lambda x: x.as_strided((2, 2), (1, 1)),
    "sorting more than": lambda x: x.repeat(1, 1, 2000).sort(),
    "interpolation of integers": lambda x: F.interpolate(x[:, None].byte(), 7, mode="bilinear"),
    "a view of this kind": lambda x: x.clone().unfold(1, 2, 2).mul_(2),
    "the limit is 8": lambda x: x[(None,) * 6],
    "aten.lgamma": lambda x: x.lgamma(),
    "aten.digamma": lambda x: x.clone().digamma_(),
    "aten.fft_rfft": lambda x: torch.fft.rfft(x).abs(),
    "aten.linalg_inv": lambda x: x.inverse() + torch.linalg.inv(x),
    "aten.scatter_reduce": lambda x: x.scatter_reduce(1, x.long(), x, "amax"),
    "aten.multinomial": lambda x: torch.multinomial(x[0], 1),
}
# fmt: on


def test_everything_unsupported_is_named_at_once():
    x = torch.eye(4).repeat(3, 1, 1)
    with pytest.raises(stepc.UnsupportedError) as caught:
        compile_and_run(lambda x: [function(x) for function in REFUSED.values()], x)
    causes = "\n".join(line for line in str(caught.value).splitlines() if line.startswith("- "))
    assert [words for words in REFUSED if words not in causes] == []


# Words of the error, code that is given two integers, and a second integer that is bad for it.
# fmt: off
CHECKED = {
    "an index does not fit a size of 3": (lambda i: torch.ones(3)[i], -4),
    "a label is not from 0 to 2": (lambda i: F.one_hot(i, 3), 3),
    "a label is not a class index": (lambda i: F.cross_entropy(torch.ones(i.shape[0], 3), i), -1),
    "needs values from 0 to 1": (lambda i: F.binary_cross_entropy(i.float(), i * 0.0), 2),
    "divided by zero": (lambda i: 7 // i, 0),
    "only up to a total of 2": (lambda i: i.sum(), 1 << 24),
    "only for integers below 2": (lambda i: i.max(), 1 << 24),
    "ones only": (lambda i: torch._assert_async((i == 1).all(), "ones only"), 2),
}
# fmt: on


@functools.cache
def checking_step():
    def run_each(*inputs):
        return [function(i) for (function, _), i in zip(CHECKED.values(), inputs, strict=True)]

    return compile_and_run(run_each, *(torch.tensor([1, 1]) for _ in CHECKED))


@pytest.mark.parametrize("words", CHECKED)
def test_bad_values_fail_the_step(words):
    batch = [torch.tensor([1, bad if key == words else 1]) for key, (_, bad) in CHECKED.items()]
    with pytest.raises(stepc.InputError, match=words):
        checking_step()(*batch)


def test_every_module_of_rules_has_a_test_file():
    assert set(map(module_of, RULES)) == {name for names in FAMILIES.values() for name in names}
