"""Layers, residual blocks and losses against PyTorch in float64: values and every gradient."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from timm.layers import LayerNorm2d, ScaledStdConv2d, ScaledStdConv2dSame
from timm.models.resnet import Bottleneck, downsample_conv
from torch import nn

import nn_binding as layers
from accuracy import assert_close
from binding import Graph, State, Step, output_gradients
from c_api import BATCH, ConvOptions
from peers import arrays, copy_to_state, random_tensor, randomise_vectors

on_each_device = pytest.mark.parametrize(
    ("device", "tolerance"), [("reference", 1e-6), ("cpu", 1e-4)]
)


def translate(graph, name, module, x):
    """Builds the stepc layers that do what `module` does, under its names."""
    if isinstance(module, nn.Linear):
        weights = layers.WeightOptions(no_bias=module.bias is None)
        return layers.linear(graph, name, x, module.out_features, weights)
    if isinstance(module, nn.Conv2d):
        is_same = isinstance(module, ScaledStdConv2dSame)
        padding = (0, 0) if is_same else module.padding
        options = layers.ConvolutionOptions(
            module.kernel_size,
            ConvOptions(module.stride, padding, module.dilation, module.groups),
            layers.WeightOptions(no_bias=module.bias is None),
            is_same,
        )
        if not hasattr(module, "gain"):
            return layers.convolution(graph, name, x, module.out_channels, options)
        gamma = module.scale * module.weight[0].numel() ** 0.5
        scaled = layers.ScaledStdOptions(options, gamma, module.eps)
        return layers.scaled_std_convolution(graph, name, x, module.out_channels, scaled)
    if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
        options = layers.BatchNormOptions(module.training, module.momentum, module.eps)
        return layers.batch_norm(graph, name, x, options)
    if isinstance(module, nn.LayerNorm):
        axis = 1 if isinstance(module, LayerNorm2d) else -1
        return layers.layer_norm(graph, name, x, axis, module.eps)

    def chain(x, *children):
        for child in children:
            x = translate(graph, f"{name}.{child}", module.get_submodule(child), x)
        return x

    assert isinstance(module, Bottleneck)
    branch = graph.relu(chain(x, "conv1", "bn1"))
    branch = chain(graph.relu(chain(branch, "conv2", "bn2")), "conv3", "bn3")
    shortcut = chain(x, "downsample.0", "downsample.1") if module.downsample else x
    return graph.relu(graph.add(branch, shortcut))


MODULES = {
    "linear": (lambda: nn.Linear(7, 19), (7,)),
    "linear over pixels": (lambda: nn.Linear(18, 5, bias=False), (3, 2, 18)),
    "convolution": (lambda: nn.Conv2d(3, 17, 3, 2, 1), (3, 9, 8)),
    "uneven convolution": (lambda: nn.Conv2d(6, 4, (3, 2), (2, 1), (0, 1), (1, 2), 2), (6, 7, 5)),
    "depthwise": (lambda: nn.Conv2d(20, 20, 7, padding=3, groups=20), (20, 5, 5)),
    "standardised": (lambda: ScaledStdConv2d(5, 18, 3, 2, gamma=1.7, eps=1e-2), (5, 6, 7)),
    "standardised, same": (
        lambda: ScaledStdConv2dSame(6, 4, 3, 2, groups=2, bias=False),
        (6, 8, 7),
    ),
    "same with an even kernel": (
        lambda: ScaledStdConv2dSame(3, 5, (4, 2), (1, 3), dilation=(1, 2)),
        (3, 5, 10),
    ),
    "same with nothing missing": (lambda: ScaledStdConv2dSame(7, 5, 1, 3), (7, 6, 5)),
    "batch norm of features": (lambda: nn.BatchNorm1d(9, 1e-2, 0.3), (9,)),
    "batch norm of sequences": (lambda: nn.BatchNorm1d(9), (9, 4)),
    "batch norm of images": (lambda: nn.BatchNorm2d(19), (19, 3, 4)),
    "batch norm in evaluation": (lambda: nn.BatchNorm2d(19, 1e-2).eval(), (19, 3, 4)),
    "layer norm": (lambda: nn.LayerNorm(21, 1e-2), (3, 21)),
    "layer norm of channels": (lambda: LayerNorm2d(21), (21, 2, 3)),
    "bottleneck": (lambda: Bottleneck(64, 16), (64, 6, 6)),
    "strided bottleneck": (
        lambda: Bottleneck(32, 16, 2, downsample_conv(32, 64, 1, 2)),
        (32, 7, 7),
    ),
}


def assert_same_gradients(outputs, parameters, tolerance):
    expected = {f"gradient/{name}": parameter.grad for name, parameter in parameters.items()}
    assert_close(outputs, expected, tolerance)


class ProbedInput:
    """The input `data + noise * probe` on both sides, where `probe` is a parameter of zeros.

    Its gradient shows the input's. Without the noise, batch norm would make it zero.
    """

    def __init__(self, graph, data):
        sizes, noise = data.shape[1:], random_tensor(*data.shape, seed=2)
        x, weights = (graph.input(name, (BATCH, *sizes)) for name in ("x", "noise"))
        self.value = graph.add(x, graph.mul(weights, graph.parameter("probe", sizes)))
        self.arrays = data.numpy(), noise.numpy()
        self.probe = torch.zeros(sizes, dtype=torch.float64, requires_grad=True)
        self.tensor = data + noise * self.probe


@on_each_device
@pytest.mark.parametrize("case", MODULES)
def test_module(case, device, tolerance):
    create, sizes = MODULES[case]
    torch.manual_seed(0)
    peer = randomise_vectors(nn.ModuleDict({"m": create()})).double()
    graph, state = Graph(), State()
    x = ProbedInput(graph, random_tensor(5, *sizes))
    y = translate(graph, "m", peer.m, x.value)
    graph.output("y", y)

    state.declare(graph)
    copy_to_state(peer, state)
    expected = peer.m(x.tensor)
    upstream = random_tensor(*expected.shape, seed=1)
    (expected * upstream).sum().backward()

    weighted = graph.mul(y, graph.input("upstream", (BATCH, *upstream.shape[1:])))
    loss = graph.sum(weighted, range(upstream.ndim), False)
    step = Step(graph, state, loss=loss, optimizer=output_gradients, device=device)
    outputs = step.run(*x.arrays, upstream.numpy())
    assert_close(outputs, {"y": expected.detach()}, tolerance)
    assert_same_gradients(outputs, dict(peer.named_parameters(), probe=x.probe), tolerance)
    assert_close(state, arrays(peer), tolerance)
    assert state.names(layers.MODEL_ROLES) == ["probe", *peer.state_dict()]


@on_each_device
@pytest.mark.parametrize("classes", [1, 10, 1000])
@pytest.mark.parametrize("smoothing", [0, 0.1, 1])
def test_cross_entropy(classes, smoothing, device, tolerance):
    graph = Graph()
    x = ProbedInput(graph, 4 * random_tensor(7, classes))
    loss = layers.cross_entropy(
        graph, x.value, graph.input("labels", (BATCH,), np.int64), smoothing
    )
    step = Step(graph, State(), loss=loss, optimizer=output_gradients, device=device)

    labels = torch.arange(7) * 333 % classes
    expected = F.cross_entropy(x.tensor, labels, label_smoothing=smoothing)
    expected.backward()
    outputs = step.run(*x.arrays, labels.numpy())
    assert step.loss == pytest.approx(expected.item(), rel=tolerance)
    assert_same_gradients(outputs, {"probe": x.probe}, tolerance)


@on_each_device
def test_mean_squared_error(device, tolerance):
    graph = Graph()
    x = ProbedInput(graph, random_tensor(4, 3, 5))
    loss = layers.mean_squared_error(graph, x.value, graph.input("target", (BATCH, 3, 5)))
    step = Step(graph, State(), loss=loss, optimizer=output_gradients, device=device)

    target = random_tensor(4, 3, 5, seed=1)
    expected = F.mse_loss(x.tensor, target)
    expected.backward()
    outputs = step.run(*x.arrays, target.numpy())
    assert step.loss == pytest.approx(expected.item(), rel=tolerance)
    assert_same_gradients(outputs, {"probe": x.probe}, tolerance)


def test_default_initialisation_is_pytorchs():
    peer = nn.ModuleDict({"fc": nn.Linear(50, 4000), "conv": nn.Conv2d(8, 4000, 3, groups=2)})
    graph, state = Graph(), State()
    translate(graph, "fc", peer.fc, graph.input("rows", (BATCH, 50)))
    translate(graph, "conv", peer.conv, graph.input("images", (BATCH, 8, 3, 3)))
    state.declare(graph)
    for name, expected in arrays(peer).items():
        assert np.abs(state[name]).max() == pytest.approx(np.abs(expected).max(), rel=0.01), name
        assert state[name].std() == pytest.approx(expected.std(), rel=0.06), name
