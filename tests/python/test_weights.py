"""Files that pass between stepc and the safetensors package."""

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from timm.models import adapt_input_conv

import nn_binding as nn
from binding import Graph, State
from c_api import BATCH, StepcError
from peers import arrays, create_model, randomise_vectors


def declare(name, classes, channels=3):
    graph, state = Graph(), State()
    images = graph.input("images", (BATCH, channels, 32, 32))
    nn.model(graph, name, images, nn.ModelOptions(classes))
    state.declare(graph)
    return state


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


@pytest.mark.parametrize("name", ["resnet18", "convnext_atto"])
def test_round_trip_through_timm(name, path):
    state, peer = declare(name, 7), create_model(name, num_classes=7)
    nn.save_weights(state, path)
    peer.load_state_dict(load_file(path), strict=True)
    with safe_open(path, "pt") as file:
        assert file.metadata() == {"format": "pt", "stepc_format": "1"}
    for key, array in arrays(peer).items():
        np.testing.assert_array_equal(state[key], array, strict=True)

    save_file(randomise_vectors(peer).state_dict(), path)
    nn.load_weights(state, path)
    for key, array in arrays(peer).items():
        np.testing.assert_array_equal(state[key], array, strict=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_converts_floats(dtype, path):
    every_pattern = torch.arange(-(2**15), 2**15, dtype=torch.int16)
    wide = dtype == torch.float64
    stored = every_pattern.double().div(300).sinh() if wide else every_pattern.view(dtype)
    save_file({"w": stored}, path)
    graph, state = Graph(), State()
    graph.parameter("w", stored.shape)
    state.declare(graph)
    nn.load_weights(state, path)
    np.testing.assert_array_equal(state["w"], stored.float().numpy())


@pytest.mark.parametrize("name", ["resnet18", "convnext_atto"])
def test_adapts_to_grey_images_and_other_classes(name, path):
    info = nn.built_in_models()[name]
    published = randomise_vectors(create_model(name)).state_dict()
    # Old checkpoints have no batch counters.
    save_file({key: value for key, value in published.items() if value.ndim > 0}, path)
    state = declare(name, 5, channels=1)
    stem, head = f"{info.stem.decode()}.weight", f"{info.head.decode()}.weight"
    fresh_head = state[head]

    report = nn.load_weights(state, path, head=info.head, stem=info.stem)
    assert (report.head_replaced, report.file_classes, report.stem_summed) == (True, 1000, True)
    np.testing.assert_array_equal(state[head], fresh_head)
    np.testing.assert_allclose(state[stem], adapt_input_conv(1, published[stem]), atol=1e-7)


def test_weights_of_another_model_give_a_short_error(path):
    save_file(create_model("resnet18").state_dict(), path)
    with pytest.raises(StepcError, match=r"wrong shape.*conv1.weight.*unexpected.*\.\.\.$"):
        nn.load_weights(declare("resnet8", 10), path, head=b"fc")
