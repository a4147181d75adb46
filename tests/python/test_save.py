"""What stepc.save puts in a graph file, and what it refuses."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stepc
from graph_files import calls_of, read, roles

X = torch.zeros(1, 4)


class Wrapped(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.linear, self.function = nn.Linear(4, 3), function

    def forward(self, x):
        return self.function(self.linear(x))


class TwoInputs(nn.Linear):
    def forward(self, a, b):
        return super().forward(a * b)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.stepc"


@pytest.mark.parametrize(("training", "updated"), [(True, {"1"}), (False, {"1", "2"})])
def test_modes_are_kept_only_inside_a_training_model(path, training, updated):
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.BatchNorm1d(3)).train(training)
    model[2].eval()
    model[0].bias.requires_grad_(False)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    stepc.save(model, path, X)
    assert [layer.training for layer in model] == [training, training, False]
    _, graphs, tensors = read(path)
    torch.testing.assert_close(tensors, before, rtol=0, atol=0)
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)

    calls = graphs["training"]["calls"]
    assert {calls[call[0]][1][0] for call in calls_of(graphs["training"], "assign")} == updated
    assert not calls_of(graphs["evaluation"], "assign")
    trained = {name for name, role in roles(graphs["training"]).items() if role == "parameter"}
    assert trained == {name for name, x in model.named_parameters() if x.requires_grad}


@pytest.mark.parametrize(
    ("model", "example", "loss", "types"),
    [
        (TwoInputs(4, 3), (X, X), F.cross_entropy, ["float32", "float32", "int64"]),
        (nn.Linear(4, 4), [X, X], F.mse_loss, ["float32", "float32"]),
        (nn.Linear(4, 3), (X, torch.tensor([0])), None, ["float32"]),
    ],
    ids=["two inputs", "a target", "labels for the default loss"],
)
def test_the_target_is_told_from_the_inputs(path, model, example, loss, types):
    stepc.save(model, path, example, loss=loss)
    graph = read(path)[1]["training"]
    inputs = calls_of(graph, "input")
    assert [dtype for _, dtype, _ in inputs] == types
    assert all(shape[0] == [1, 1] for _, _, shape in inputs)
    assert ("loss" in graph) == (loss is not None)


def with_unused_parameter():
    model = Wrapped(torch.relu)
    model.spare = nn.Parameter(torch.ones(1))
    return model


@pytest.mark.parametrize(
    ("model", "options", "error", "fragment"),
    [
        (with_unused_parameter(), {}, stepc.MissingGradientError, "'spare'"),
        (nn.Linear(4, 3).requires_grad_(False), {}, stepc.MissingGradientError, "nothing to train"),
        (Wrapped(lambda y: y / len(y)), {}, stepc.UnsupportedError, "holds only for 2, because"),
        (
            Wrapped(lambda y: y if y.shape[0] % 2 else -y),
            {},
            stepc.UnsupportedError,
            "holds only for 2",
        ),
        (
            Wrapped(lambda y: y[: y.shape[0] // 2]),
            {"example": torch.zeros(4, 4)},
            stepc.UnsupportedError,
            "multiple of 2",
        ),
        (Wrapped(lambda y: y[..., None]), {}, stepc.ShapeError, r"must be float32 \[B, classes\]"),
        (None, {"classes": ["a", "b"]}, stepc.InputError, "2 class names, but the model has 3"),
        (None, {"classes": ["a", "b", "a"]}, stepc.InputError, "'a' twice"),
        (None, {"classes": {"a": 0, "b": 1, "c": 2}}, stepc.InputError, "list of names, not dict"),
        (None, {"preprocessing": {"means": 0}}, stepc.InputError, "no key 'means'"),
        (None, {"preprocessing": {"mean": "red"}}, stepc.InputError, "finite numbers"),
        (None, {"preprocessing": {"std": 0}}, stepc.InputError, "above 0"),
        (None, {"example": ()}, stepc.InputError, "must be a batch"),
        (None, {"loss": nn.Bilinear(3, 3, 1)}, stepc.UnsupportedError, "move 'loss.weight'"),
    ],
)
def test_a_refusal_leaves_the_old_file(path, model, options, error, fragment):
    path.write_text("old")
    with pytest.raises(error, match=fragment):
        stepc.save(model or nn.Linear(4, 3), path, **{"example": X} | options)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_missing_folder_is_named(path):
    with pytest.raises(stepc.Error, match="nowhere"):
        stepc.save(nn.Linear(4, 3), path.parent / "nowhere/model.stepc", X)


def test_state_that_a_run_would_lose_is_pointed_out(path):
    model = Wrapped(lambda y: y * model.calls.add_(1))
    model.register_buffer("calls", torch.zeros(()), persistent=False)
    model.register_buffer("nothing", torch.zeros(0))
    with pytest.warns(stepc.CompileWarning) as caught:
        stepc.save(model, path, X)
    assert [str(warning.message).partition(":")[0] for warning in caught] == ["nothing", "calls"]
