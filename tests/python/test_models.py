"""The built-in models against timm's: variables, initialisation, and whole steps."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from timm.layers import DropPath
from timm.models import model_parameters
from timm.utils.agc import adaptive_clip_grad

import nn_binding as nn
from accuracy import assert_close
from binding import Graph, State, Step
from c_api import BATCH, ClipMode, Clipping, Role, make_patterns
from peers import arrays, copy_to_state, create_model, random_tensor, randomise_vectors

RESNETS = [f"resnet{depth}" for depth in (8, 18, 34, 50, 101, 152)]
CONVNEXTS = [f"convnext_{size}" for size in ("atto", "tiny", "small", "base", "large", "xlarge")]
NFNETS = ["nf_resnet50", *(f"dm_nfnet_f{size}" for size in range(4))]
MODELS = RESNETS + CONVNEXTS + NFNETS
CLASSES = 10
SMOOTHING = 0.1
# The rate is absurd so that even the smallest change dwarfs the rounding of a float32 weight.
SGD = {"lr": 256.0, "momentum": 0.9, "weight_decay": 1e-4}

# One flipped ReLU moves a deep network's gradients by about 1e-2. Smooth networks have no excuse.
TIGHT, DEEP_RELU = 1e-4, 5e-2


def build(name, size=32, channels=3, classes=CLASSES, **options):
    graph = Graph()
    images = graph.input("images", (BATCH, channels, size, size))
    logits = nn.model(graph, name, images, nn.ModelOptions(classes, **options))
    graph.output("logits", logits)
    return graph, logits


def compile_training(name, size, optimizer=None, device="cpu", threads=0, clip=0, **options):
    graph, logits = build(name, size, training=True, **options)
    loss = nn.cross_entropy(graph, logits, graph.input("labels", (BATCH,), np.int64), SMOOTHING)
    update = nn.Update(rate=SGD["lr"], weight_decay=SGD["weight_decay"])
    optimizer = optimizer or nn.sgd(update, momentum=SGD["momentum"])
    state = State()
    clipping = Clipping(clip, ClipMode.ADAPTIVE, make_patterns("head.fc.*")) if clip else Clipping()
    return state, Step(
        graph, state, loss=loss, optimizer=optimizer, device=device, threads=threads, clip=clipping
    )


def create_peer(name, classes=CLASSES, **options):
    """In float64, but for models with grouped convolutions, which PyTorch then runs very slowly."""
    peer = randomise_vectors(create_model(name, num_classes=classes, **options))
    return peer if name in CONVNEXTS + NFNETS[1:] else peer.double()


def forward(peer, images):
    return peer(images.to(next(peer.parameters()).dtype))


def random_batch(batch, size):
    return random_tensor(batch, 3, size, size, seed=batch), torch.arange(batch) * 3 % CLASSES


def clip_as_timm(peer, limit):
    """Clipping hides a gradient's scale, so a fair test has both kinds of tensor."""
    clipped = model_parameters(peer, exclude_head=True)
    norms = [parameter.grad.norm() for parameter in clipped]
    adaptive_clip_grad(clipped, limit)
    cut = sum(bool(x.grad.norm() < 0.9 * norm) for x, norm in zip(clipped, norms, strict=True))
    assert 0.1 < cut / len(clipped) < 0.9


def assert_same_step(peer, state, step, batch, size, tolerance, clip=0):
    """Starts both sides from the peer's weights and compares what one SGD step changes."""
    copy_to_state(peer, state)
    for name in state.names(Role.PROGRESS):
        if ".momentum_buffer." in name:
            state[name] = 0
    before = arrays(peer)
    images, labels = random_batch(batch, size)
    outputs = step.run(images.numpy(), labels.numpy())

    peer.zero_grad()
    logits = forward(peer, images)
    loss = F.cross_entropy(logits, labels, label_smoothing=SMOOTHING)
    loss.backward()
    if clip:
        clip_as_timm(peer, clip)
    torch.optim.SGD(peer.parameters(), **SGD).step()

    assert step.loss == pytest.approx(loss.item(), rel=TIGHT)
    assert_close(outputs, {"logits": logits.detach()}, TIGHT)
    after = arrays(peer)
    for role, allowed in ((Role.BUFFER, TIGHT), (Role.PARAMETER, tolerance)):
        if names := state.names(role):
            actual = {name: state[name] - before[name] for name in names}
            assert_close(actual, {name: after[name] - before[name] for name in names}, allowed)
    peer.load_state_dict({name: torch.from_numpy(array) for name, array in before.items()})


def test_lists_every_model():
    assert list(nn.built_in_models()) == MODELS


@pytest.mark.parametrize("name", MODELS)
def test_variables_are_timms(name):
    with torch.device("meta"):
        peer = create_model(name, num_classes=CLASSES, in_chans=2)
    state = State()
    state.declare(build(name, channels=2)[0])
    assert state.names(nn.MODEL_ROLES) == list(peer.state_dict())
    assert state.names(Role.PARAMETER) == [key for key, _ in peer.named_parameters()]
    for key, expected in peer.state_dict().items():
        actual = torch.from_numpy(state[key])
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), key
    info = nn.built_in_models()[name]
    assert peer.get_submodule(info.stem.decode()).in_channels == 2
    assert peer.get_submodule(info.head.decode()).out_features == CLASSES
    assert peer.get_submodule(info.head.decode()).in_features == info.features


@pytest.mark.parametrize("name", ["resnet8", "resnet18", "resnet50", *CONVNEXTS[:2], *NFNETS[:2]])
def test_initialisation_is_timms(name):
    """The other sizes repeat the blocks of these."""
    state = State()
    state.declare(build(name, classes=1000)[0])
    for key, expected in arrays(create_model(name)).items():
        actual, spread = state[key], expected.std(dtype=np.float64)
        if np.ptp(expected) == 0:
            np.testing.assert_array_equal(actual, expected, key)
            continue
        error = 6 * spread / math.sqrt(expected.size)
        assert actual.mean() == pytest.approx(0, abs=error), key
        assert actual.std() == pytest.approx(spread, abs=error), key
        # With the spread, this tells a uniform distribution from a normal one.
        assert np.abs(actual).mean() == pytest.approx(np.abs(expected).mean(), abs=error), key


@pytest.mark.parametrize(
    ("name", "size", "device", "tolerance"),
    [
        ("resnet8", 12, "reference", TIGHT),
        ("convnext_atto", 32, "reference", TIGHT),
        ("resnet8", 12, "cpu", TIGHT),
        ("resnet18", 64, "cpu", DEEP_RELU),
        ("resnet50", 64, "cpu", DEEP_RELU),
        ("convnext_tiny", 64, "cpu", TIGHT),
    ],
)
def test_one_step_matches_timm(name, size, device, tolerance):
    state, step = compile_training(name, size, device=device)
    assert_same_step(create_peer(name), state, step, 4, size, tolerance)


@pytest.mark.parametrize(
    ("name", "size", "tolerance"), [("resnet8", 16, DEEP_RELU), ("convnext_atto", 36, TIGHT)]
)
def test_one_compile_serves_every_batch(name, size, tolerance, monkeypatch, tmp_path):
    peer = create_peer(name)
    state, step = compile_training(name, size)
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    monkeypatch.setenv("STEPC_CACHE", str(tmp_path / "empty-cache"))
    for batch in (1, 7, 64):
        assert_same_step(peer, state, step, batch, size, tolerance)


@pytest.mark.parametrize("name", ["resnet50", "convnext_tiny"])
def test_threads_give_the_same_bits(name):
    peer = create_peer(name)
    images, labels = random_batch(7, 64)
    results = []
    for threads in (1, 2, 5):
        state, step = compile_training(name, 64, threads=threads)
        assert step.report.threads == threads
        copy_to_state(peer, state)
        step.run(images.numpy(), labels.numpy())
        results.append({key: hash(state[key].tobytes()) for key in state.names()})
    assert results[0] == results[1] == results[2]


def share_masks(peer, batch):
    """Gives the peer's drop paths and dropout the draws of stepc's first step."""
    paths = [module for module in peer.modules() if isinstance(module, DropPath)]
    masked = [(module, module.drop_prob, (BATCH, 1, 1, 1)) for module in paths]
    dropouts = [m for m in peer.modules() if isinstance(m, torch.nn.Dropout) and m.p > 0]
    masked += [(module, module.p, (BATCH, peer.num_features)) for module in dropouts]
    graph = Graph()
    for index, (_, _, shape) in enumerate(masked):
        graph.output(str(index), graph.uniform(shape))
    draws = Step(graph, State(), device="reference").run(batch=batch)
    for (module, rate, _), draw in zip(masked, draws.values(), strict=True):
        mask = torch.from_numpy((draw >= rate) / (1 - rate))
        module.forward = lambda x, mask=mask: x * mask.to(x.dtype)


@pytest.mark.parametrize("layer_scale", [True, False])
@pytest.mark.parametrize("drop", [0, 0.5])
def test_convnext_with_and_without_masks_and_layer_scale(drop, layer_scale):
    peer = create_peer("convnext_atto", drop_rate=drop / 2, drop_path_rate=drop)
    if not layer_scale:  # create_model ignores ls_init_value=None.
        for block in (block for stage in peer.stages for block in stage.blocks):
            block.gamma = None
    if drop:
        share_masks(peer, 7)
    options = {"drop": drop / 2, "drop_path": drop, "no_layer_scale": not layer_scale}
    state, step = compile_training("convnext_atto", 36, **options)
    assert state.names(Role.PARAMETER) == list(peer.state_dict())
    assert_same_step(peer, state, step, 7, 36, TIGHT)


def test_resnet_with_drop_path():
    peer = create_peer("resnet18", drop_path_rate=0.5)
    share_masks(peer, 7)
    state, step = compile_training("resnet18", 40, drop_path=0.5)
    assert_same_step(peer, state, step, 7, 40, DEEP_RELU)


@pytest.mark.parametrize(
    ("name", "size", "tolerance"), [("nf_resnet50", 40, DEEP_RELU), ("dm_nfnet_f0", 38, TIGHT)]
)
def test_nfnet_matches_timm_after_a_clipped_step(name, size, tolerance):
    """The maps are even at some strides and odd at others, which SAME pads differently."""
    peer = create_peer(name, drop_rate=0.2, drop_path_rate=0.3)
    share_masks(peer, 3)
    state, step = compile_training(name, size, clip=0.01, drop=0.2, drop_path=0.3)
    assert_same_step(peer, state, step, 3, size, tolerance, clip=0.01)


@pytest.mark.parametrize(
    ("name", "classes"),
    [*itertools.product(["resnet18", "convnext_atto"], [CLASSES, 0]), ("nf_resnet50", 0)],
)
def test_evaluation_matches_timm(name, classes):
    peer = create_peer(name, classes, in_chans=1).eval()
    state = State()
    step = Step(build(name, 45, channels=1, classes=classes, drop=0.5, drop_path=0.5)[0], state)
    copy_to_state(peer, state)
    images = random_tensor(3, 1, 45, 45)
    assert_close(step.run(images.numpy()), {"logits": forward(peer, images).detach()}, TIGHT)
    assert_close(state, arrays(peer), 0)


def test_convnext_xlarge_gives_each_parameter_a_gradient():
    """At rate 0 with no decay, the first momentum is the gradient, however small it is."""
    optimizer = nn.sgd(nn.Update(rate=0), momentum=0.9)
    state, step = compile_training("convnext_xlarge", 32, optimizer, drop_path=0.1)
    images, labels = random_batch(4, 32)
    step.run(images.numpy(), labels.numpy())
    assert math.isfinite(step.loss)
    assert len(state.names(Role.PARAMETER)) == 344
    for name in state.names(Role.PARAMETER):
        gradient = state[f"optimizer.momentum_buffer.{name}"]
        assert np.isfinite(gradient).all(), name
        assert gradient.any(), name
