"""Every pair of features in one step, against eager PyTorch."""

from collections import namedtuple
from itertools import combinations, product

import pytest
import torch
import torch.nn.functional as F
from timm.optim import Lars
from torch import nn
from torch.optim import SGD, Adagrad, AdamW, SparseAdam
from torch.optim.lr_scheduler import ExponentialLR, LambdaLR

import stepc
from step_support import CLASSES, check_update, softsign

FEATURES = {
    "precision": ("f32", "f16", "bf16"),
    "clip": (None, "norm", "value", "agc"),
    "accumulate": (1, 3),
    **dict.fromkeys(("optimizers", "schedules", "frozen", "sparse", "custom"), (0, 1)),
}
Case = namedtuple("Case", FEATURES)
CASES = [
    Case("f32", None, 1, 0, 0, 0, 0, 0),
    Case("f16", None, 3, 1, 1, 1, 1, 1),
    Case("bf16", None, 1, 1, 0, 1, 0, 1),
    Case("f32", "norm", 3, 1, 0, 0, 1, 1),
    Case("f16", "norm", 1, 0, 1, 1, 0, 0),
    Case("bf16", "norm", 3, 1, 1, 0, 1, 0),
    Case("f32", "value", 1, 1, 1, 1, 1, 0),
    Case("f16", "value", 3, 0, 0, 0, 0, 1),
    Case("bf16", "value", 3, 0, 1, 1, 1, 1),
    Case("f32", "agc", 3, 0, 1, 1, 0, 1),
    Case("f16", "agc", 1, 1, 0, 0, 1, 0),
    Case("bf16", "agc", 1, 0, 0, 1, 1, 1),
]
LIMITS = {"norm": 0.1, "value": 0.02, "agc": 0.01}
TOLERANCES = {"f32": 1e-4, "f16": 1e-2, "bf16": 8e-2}  # The latter two are 20 roundings.
WORDS = 40


def test_the_cases_cover_every_pair():
    for first, second in combinations(FEATURES, 2):
        covered = {(getattr(case, first), getattr(case, second)) for case in CASES}
        assert covered == set(product(FEATURES[first], FEATURES[second])), (first, second)


class Model(nn.Module):
    def __init__(self, case):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(WORDS, 8, sparse=bool(case.sparse))
        self.stem = nn.Sequential(nn.Conv1d(8, 8, 2, bias=False), nn.BatchNorm1d(8), nn.GELU())
        self.body = nn.Linear(8, 16)
        self.activation = softsign if case.custom else F.softsign
        self.head = nn.Linear(16, CLASSES)
        if case.frozen:
            self.stem.requires_grad_(False).eval()

    def forward(self, words):
        return self.head(self.activation(self.body(self.stem(self.table(words).mT).mean(2))))


def optimizers_of(model, case):
    """With a large epsilon, since the sign of a gradient near 0 would be a matter of rounding."""
    table, stem, body, head = (list(child.parameters()) for child in model.children())
    if not case.optimizers:
        return [SGD([{"params": table + stem}, {"params": body + head}], lr=0.5)]
    return [
        AdamW(stem, lr=0.05, eps=0.1),
        Lars(body, lr=0.5, momentum=0.9, weight_decay=0.01, trust_coeff=0.1),
        SGD(head, lr=0.3, momentum=0.9),
        (SparseAdam if case.sparse else Adagrad)(table, lr=0.2, eps=0.1),
    ]


def schedulers_of(optimizers):
    if len(optimizers) == 1:
        return [LambdaLR(optimizers[0], [lambda t: 0.5**t, lambda t: 1 + t / 2])]
    return [ExponentialLR(x, 0.4 + index / 3) for index, x in enumerate(optimizers)]


@pytest.mark.filterwarnings("error::stepc.CompileWarning", "error:.*lr_scheduler")
@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case)))
def test_features_compose(case):
    model = Model(case)
    optimizers = optimizers_of(model, case)
    schedulers = schedulers_of(optimizers) if case.schedules else []
    options = {"clip_grad": LIMITS[case.clip], "clip_mode": case.clip} if case.clip else {}
    clip = tuple(options.values())
    options |= {"precision": case.precision, "accumulate": case.accumulate}
    step = stepc.compile(model, F.cross_entropy, optimizers, **options)
    for sizes in ((6, 3, 4), (3, 7), (4, 4, 5)):
        batches = [
            (torch.randint(WORDS, (n, 4)), torch.randint(CLASSES, (n,)))
            for n in sizes[: case.accumulate]
        ]
        check_update(
            step, model, optimizers, batches, clip=clip, tolerance=TOLERANCES[case.precision]
        )
        for scheduler in schedulers:
            scheduler.step()
    report = step.report()
    assert (report["compiles"], report["steps"], report["precision"]) == (1, 3, case.precision)
    tables = [name for group in report["optimizers"] for name in group["sparse"]]
    assert tables == ["table.weight"] * case.sparse
    assert len(report["custom_operations"]) == case.custom
