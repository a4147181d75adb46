"""A fine-tuning loop as people write it."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

import stepc
from step_support import CLASSES, assert_same_state, convnet, reasons, state_of

EPOCHS, UNFREEZE_AT, BATCH = 6, 2, 16


def dataset(count, seed):
    """The class is the brightest channel."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % CLASSES
    pictures = torch.randn(count, 3, 6, 6, generator=generator) + F.one_hot(labels)[..., None, None]
    return [{"image": x, "label": y} for x, y in zip(pictures, labels, strict=True)]


def forward(model, batch):
    logits = model(batch["image"])
    return F.cross_entropy(logits, batch["label"], label_smoothing=0.1), logits


class Trainer:
    def __init__(self, seed):
        self.model = convnet(dropout=nn.Dropout(0.2))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.05)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, EPOCHS * 5)
        self.step = stepc.compile(self.model, None, self.optimizer, forward=forward, seed=seed)
        self.scheduler = scheduler
        self.parts = (self.model, self.optimizer, self.scheduler, self.step)

    def epoch(self, number):
        """The losses, the training accuracy and the validation accuracy."""
        self.model.train().conv.requires_grad_(number >= UNFREEZE_AT)
        training, validation = dataset(70, seed=0), dataset(33, seed=1)
        order = torch.Generator().manual_seed(number)
        losses, right, validated = [], 0, 0
        for batch in DataLoader(training, BATCH, shuffle=True, generator=order):
            losses.append(self.step(batch).item())
            self.scheduler.step()
            right += (self.step.outputs.argmax(1) == batch["label"]).sum().item()
        self.model.eval()
        with torch.no_grad():
            for batch in DataLoader(validation, BATCH):
                guesses = self.step.predict(batch["image"]).argmax(1)
                assert torch.equal(guesses, self.model(batch["image"]).argmax(1))
                validated += (guesses == batch["label"]).sum().item()
        return losses, right / len(training), validated / len(validation)


def test_an_ordinary_loop_learns_and_resumes_to_the_bit(tmp_path):
    trainer = Trainer(seed=1)
    first_filters = trainer.model.conv.weight.detach().clone()
    history = []
    for epoch in range(EPOCHS):
        assert torch.equal(trainer.model.conv.weight, first_filters) == (epoch <= UNFREEZE_AT)
        if epoch == 1:
            torch.save([part.state_dict() for part in trainer.parts], tmp_path / "checkpoint.pt")
        history.append(trainer.epoch(epoch))
    assert history[0][1] < 0.7 < 0.95 < min(history[-1][1:])
    assert trainer.step.report()["steps"] == EPOCHS * 5
    assert [reason for reason in reasons(trainer.step) if reason.startswith("step")] == [
        "step: the first call",
        "step: conv.weight.requires_grad changed from False to True",
    ]

    resumed = Trainer(seed=2)
    for part, state in zip(resumed.parts, torch.load(tmp_path / "checkpoint.pt"), strict=True):
        part.load_state_dict(state)
    assert [resumed.epoch(epoch) for epoch in range(1, EPOCHS)] == history[1:]
    assert_same_state(state_of(*resumed.parts), state_of(*trainer.parts))
