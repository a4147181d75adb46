"""The commands on graph files, compared with the PyTorch models that were saved."""

import shutil

import keras
import numpy as np
import pytest
import timm
import timm.data
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

import cli
import graph_files
import stepc

SIZE, RATE = 12, 0.5
PLAIN = {"mean": 0.5, "std": 0.25, "crop_pct": 1}
IMAGE = torch.zeros(1, 3, SIZE, SIZE)
# One step on the whole set, so that the order of the samples does not matter.
ONE_STEP = {
    "epochs": 1,
    "batch_size": 100,
    "val_fraction": 0,
    "no_aug": True,
    "opt": "sgd",
    "lr": RATE,
    "weight_decay": 0,
    "sched": "none",
    "device": "reference",
}


class Awkward(nn.Module):
    """Ties, a frozen weight, tables that differ by mode, and state that no graph reads."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3, stride=2, bias=False), nn.BatchNorm2d(4)
        self.first, self.second, self.head = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3)
        self.second.weight, self.again = self.first.weight, self.first
        self.head.bias.requires_grad_(False)
        self.register_buffer("scale", torch.tensor([1.0, 2, 3, 4]), persistent=False)
        self.register_buffer("unread", torch.tensor([1.5, 2], dtype=torch.float16))
        self.register_buffer("narrow", torch.tensor([7], dtype=torch.int32))

    def forward(self, x):
        x = self.norm(self.conv(x)).tanh().mean((2, 3)) * self.scale
        x = self.again(self.second(self.first(x).tanh()).tanh())
        return self.head(x) + torch.tensor([0.5, 0, -1] if self.training else [-1, 0.25, 0])


class Branching(nn.Linear):
    def forward(self, x):
        y = super().forward(x.flatten(1))
        return y if 1 < x.shape[0] <= 20 else -y


def awkward():
    torch.manual_seed(0)
    return Awkward()


def flat(inputs=3 * SIZE * SIZE, outputs=3):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, outputs))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph-files")
    cli.make_classes(folder / "data")
    cli.make_classes(folder / "strangers", classes=("a", "z"))
    stepc.save(awkward(), folder / "awkward.stepc", IMAGE, classes=list("cab"), preprocessing=PLAIN)
    stepc.save(flat(outputs=5), folder / "five.stepc", IMAGE)
    return folder


def samples(folder, classes=cli.CLASSES):
    paths = sorted((folder / "data").glob("*/*"))
    pixels = torch.tensor(np.stack([Image.open(path) for path in paths])) / 255
    labels = torch.tensor([classes.index(path.parent.name) for path in paths])
    return paths, ((pixels - 0.5) / 0.25).permute(0, 3, 1, 2), labels


def train(folder, model, out, **flags):
    return cli.report("train", data=folder / "data", model=model, out=out, **ONE_STEP | flags)


def expect_the_same_step(model, loss, result, run):
    loss.backward()
    torch.optim.SGD(model.parameters(), RATE).step()
    assert result["train_loss"] == pytest.approx(loss.item(), rel=1e-5)
    expected, saved = model.state_dict(), load_file(run / "model.safetensors")
    torch.testing.assert_close(saved, dict(expected), check_dtype=False)
    model.load_state_dict(saved, strict=True)


def expect_predictions(run, paths, probabilities, **flags):
    classes = cli.config(run)["classes"]
    rows = cli.predictions(run, *paths, topk=len(classes), **flags)
    found = {(row["file"], row["label"]): float(row["probability"]) for row in rows}
    actual = torch.tensor([[found[str(path), name] for name in classes] for path in paths])
    torch.testing.assert_close(actual, probabilities, rtol=1e-4, atol=1e-6)


def test_a_run_matches_pytorch_and_outlives_its_file(folder, tmp_path):
    file, run = shutil.copy(folder / "awkward.stepc", tmp_path), tmp_path / "run"
    result = train(folder, file, run, smoothing=0.2, device="cpu")
    (tmp_path / "awkward.stepc").unlink()
    model, (paths, images, labels) = awkward(), samples(folder, "cab")
    loss = F.cross_entropy(model(images), labels, label_smoothing=0.2)
    expect_the_same_step(model, loss, result, run)
    logits = model.eval()(images)
    expect_predictions(run, paths, logits.softmax(1))
    score = cli.report("eval", run, data=folder / "data")
    assert score["loss"] == pytest.approx(F.cross_entropy(logits, labels).item(), rel=1e-5)
    assert not graph_files.read(run / "graph.stepc")[2].keys() & model.state_dict().keys()

    # Each way to go on from those weights takes PyTorch's second step.
    model.train().zero_grad()
    F.cross_entropy(model(images), labels).backward()
    torch.optim.SGD(model.parameters(), RATE).step()
    file = folder / "awkward.stepc"
    for start, flags in (
        (file, {"pretrained": run}),
        (file, {"pretrained": run / "model.safetensors"}),
        (run, {}),
    ):
        out = run if start == run else tmp_path / "next"
        train(folder, start, out, smoothing=0, overwrite=True, **flags)
        saved = load_file(out / "model.safetensors")
        torch.testing.assert_close(saved, dict(model.state_dict()), check_dtype=False)

    train(folder, "resnet8", run, overwrite=True, device="cpu")
    assert "graph.stepc" not in cli.contents(run)


def test_a_stored_loss_trains_a_grey_model(folder, tmp_path):
    model, loss = flat(SIZE * SIZE), nn.CrossEntropyLoss(torch.tensor([1.0, 2, 4]))
    file, run = tmp_path / "grey.stepc", tmp_path / "run"
    stepc.save(model, file, IMAGE[:, :1], loss=loss, preprocessing=PLAIN)
    _, images, labels = samples(folder)
    grey = torch.einsum("bchw,c->bhw", images, torch.tensor([0.299, 0.587, 0.114]))
    expect_the_same_step(model, loss(model(grey), labels), train(folder, file, run), run)
    assert cli.config(run)["in_chans"] == 1
    told = cli.succeed("bench", model=file, smoothing=0.1, steps=1, device="reference")
    assert "--smoothing does not apply" in told.stderr
    assert "at 12x12" in told.stdout
    assert "take one number" in cli.refusal(2, "predict", run, folder / "data", mean=(0, 0.5, 1))


@pytest.mark.parametrize("one_hot", [False, True], ids=["default loss", "Keras's loss"])
def test_a_keras_model_with_probabilities_and_a_regulariser(folder, tmp_path, one_hot):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((SIZE, SIZE, 3)),
            layers.Conv2D(4, 3, activation="tanh", kernel_regularizer=keras.regularizers.L2(0.1)),
            layers.GlobalAveragePooling2D(),
            layers.Dense(3, activation="softmax"),
        ]
    )
    paths, images, labels = samples(folder)
    images = images.permute(0, 2, 3, 1)
    file, run = tmp_path / "keras.stepc", tmp_path / "run"
    loss = keras.losses.CategoricalCrossentropy() if one_hot else None
    example = (images, F.one_hot(labels).float()) if one_hot else images
    stepc.save(model, file, example, loss=loss, preprocessing=PLAIN)
    result = train(folder, file, run, smoothing=0)
    expected = F.nll_loss(model(images).log(), labels) + sum(model.losses)
    expect_the_same_step(model, expected, result, run)
    expect_predictions(run, paths, model(images), device="reference")


def test_a_timm_model_brings_its_preprocessing_and_its_head(folder, tmp_path):
    def create(classes):
        return timm.create_model("test_vit", num_classes=classes, img_size=16, depth=1)

    model, donor, file, run = create(3), create(7), tmp_path / "vit.stepc", tmp_path / "run"
    config = timm.data.resolve_data_config(model=model)
    stepc.save(model, file, torch.zeros(1, 3, 16, 16), preprocessing=config)
    given = graph_files.read(file)[1]["preprocessing"]
    stepc.save(model, file, torch.zeros(1, 3, 16, 16))
    assert graph_files.read(file)[1]["preprocessing"] == given

    save_file(donor.state_dict(), tmp_path / "donor.safetensors")
    train(folder, file, run, pretrained=tmp_path / "donor.safetensors", lr=0)
    used = cli.config(run)["preprocessing"]
    assert used == {key: given.get(key, [3, 16, 16]) for key in used}
    assert (used["mean"], used["crop_pct"]) == (list(config["mean"]), config["crop_pct"])
    expected = donor.state_dict() | model.head.state_dict(prefix="head.")
    torch.testing.assert_close(load_file(run / "model.safetensors"), dict(expected))


def test_the_batch_sizes_of_another_branch_are_never_run(folder, tmp_path):
    torch.manual_seed(0)
    model, file, run = Branching(3 * SIZE * SIZE, 3), tmp_path / "model.stepc", tmp_path / "run"
    stepc.save(model, file, IMAGE, preprocessing=PLAIN)
    train(folder, file, run, lr=0)
    paths, images, _ = samples(folder)
    expect_predictions(run, paths[:1], model(images)[:1].softmax(1), device="reference")
    flags = {"model": file, "device": "reference"}
    assert "another branch" in cli.refusal(2, "bench", batch_size=1, **flags)
    assert "above a batch of 20" in cli.run("bench", batch_size=21, **flags).stderr


def test_dropout_follows_the_seed_and_only_in_training(folder, tmp_path):
    model, file, run = flat().insert(1, nn.Dropout()), tmp_path / "model.stepc", tmp_path / "run"
    stepc.save(model, file, IMAGE, preprocessing=PLAIN)
    first, again, other = (
        train(folder, file, run, lr=0, seed=seed, overwrite=True)["train_loss"]
        for seed in (1, 1, 2)
    )
    assert first == again != pytest.approx(other, rel=1e-4)
    paths, images, _ = samples(folder)
    expect_predictions(run, paths, model.eval()(images).softmax(1), device="reference")


def test_spare_outputs_need_num_classes(folder, tmp_path):
    train(folder, folder / "five.stepc", tmp_path, num_classes=5)
    assert cli.config(tmp_path)["classes"] == ["a", "b", "c", "3", "4"]
    assert "takes 12x12" in cli.refusal(2, "eval", tmp_path, data=folder / "data", img_size=16)
    assert "give the run's folder" in cli.refusal(2, "bench", model=tmp_path / "graph.stepc")
    (tmp_path / "graph.stepc").unlink()
    assert "graph.stepc: No such file" in cli.refusal(2, "predict", tmp_path, folder / "data")


@pytest.mark.parametrize(
    ("flags", "fragment"),
    [
        ({"img_size": 16}, "--img-size is 16, but the graph of Awkward takes 12x12"),
        ({"num_classes": 4}, "--num-classes is 4, but the graph of Awkward has 3"),
        ({"drop": 0.1}, "--drop cannot change"),
        ({"drop_path": 0.1}, "--drop-path cannot change"),
        ({"weights": "last"}, "none come from a run"),
        ({"data": "strangers"}, "the class 'z', but the outputs of Awkward are named 'c', 'a'"),
        ({"model": "five.stepc"}, "the data has 3 classes, but the graph of Sequential has 5"),
        ({"model": "nothing.stepc"}, "nothing.stepc: No such file"),
        ({"pretrained": "five.stepc"}, "do not fit the model"),
    ],
)
def test_flags_that_do_not_fit_the_graph(folder, tmp_path, monkeypatch, flags, fragment):
    monkeypatch.chdir(folder)
    flags = {"data": "data", "model": "awkward.stepc", "out": tmp_path / "run"} | flags
    assert fragment in cli.refusal(2, "train", **flags)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("model", "example", "loss", "fragment"),
    [
        (nn.Linear(4, 3), torch.zeros(1, 4), None, "has float32 [B, 4]"),
        (flat(outputs=1), (IMAGE, torch.zeros(1, 1)), F.mse_loss, "at least 2 classes"),
    ],
)
def test_the_trainer_takes_only_image_classifiers(tmp_path, model, example, loss, fragment):
    stepc.save(model, tmp_path / "model.stepc", example, loss=loss)
    assert fragment in cli.refusal(2, "bench", model=tmp_path / "model.stepc")


def change_a_stride(metadata, _):
    metadata["stepc_graph"] = metadata["stepc_graph"].replace("[2,2]", "[3,3]")


@pytest.mark.parametrize(
    ("change", "fragment"),
    [
        (lambda metadata, _: metadata.update(stepc_graph_format="2"), "from a newer stepc"),
        (change_a_stride, "damaged or edited"),
        (lambda _, tensors: tensors.pop("scale"), "no tensor for variable 'scale'"),
        (lambda _, tensors: tensors.update(scale=torch.ones(5)), "'scale' is not float32 [4]"),
        (lambda _, tensors: tensors.update(more=torch.ones(5)), "'more' is no variable"),
    ],
)
def test_an_edited_file_is_refused(folder, tmp_path, change, fragment):
    file = graph_files.edit(folder / "awkward.stepc", tmp_path / "edited.stepc", change)
    message = cli.refusal(2, "bench", model=file)
    assert fragment in message
    assert "edited.stepc" in message


def test_a_graph_file_in_the_run_folder_is_never_replaced(folder, tmp_path):
    file = shutil.copy(folder / "awkward.stepc", tmp_path / "graph.stepc")
    flags = {"data": folder / "data", "model": file, "out": tmp_path, "overwrite": True}
    assert "will not replace it" in cli.refusal(2, "train", **flags)
    assert file.read_bytes() == (folder / "awkward.stepc").read_bytes()
