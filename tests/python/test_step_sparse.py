"""Embedding(sparse=True), whose rows are updated alone."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import SGD, Adagrad, Adam, SparseAdam

import stepc
from step_support import (
    assert_near,
    assert_same_state,
    check_step,
    check_update,
    eager_step,
    state_of,
    unchanged,
)

ROWS, WIDTH = 12, 3
BY_ROWS = {
    "SGD": partial(SGD, lr=0.5),
    "Adagrad": partial(Adagrad, lr=0.5, lr_decay=0.1, initial_accumulator_value=0.01),
    "SparseAdam": partial(SparseAdam, lr=0.1, betas=(0.5, 0.8), maximize=True),
}


def table(rows=ROWS, **options):
    torch.manual_seed(0)
    return nn.Embedding(rows, WIDTH, sparse=True, **options)


def ids(count):
    """Four to a sample, with repeats, and never all rows."""
    return torch.randint(ROWS // 2, (count, 4)) + torch.randint(ROWS // 2, ())


def once(model, x):
    return (model(x) + 1).sin().square().mean()


def twice(model, x):
    return once(model, x) + (model(x[:, 0]) * model(x[:, 1].flip(0))).mean()


def compiled(model, make_optimizer, forward=once, **options):
    optimizer = make_optimizer(model.parameters())
    return optimizer, stepc.compile(model, None, optimizer, forward=forward, **options)


@pytest.mark.parametrize("kind", BY_ROWS)
def test_updates_match_pytorch_between_eager_steps(kind):
    model = table(padding_idx=5)
    optimizer, step = compiled(model, BY_ROWS[kind], twice)
    for count in (1, 5, 0, 2, 3):
        if count:
            check_step(step, model, optimizer, ids(count), forward=twice)
        else:
            eager_step(twice(model, ids(2)), optimizer)
    assert step.report()["compiles"] == 1
    assert step.verify(ids(3))


@pytest.mark.parametrize("kind", BY_ROWS)
def test_a_step_never_holds_the_whole_gradient(kind):
    sizes = []
    for rows in (1000, 100_000):
        _, step = compiled(table(rows, padding_idx=0), BY_ROWS[kind])
        step(ids(4))
        sizes.append(step.report()["arena_bytes"])
    assert sizes[0] == sizes[1]


def test_padding_does_not_count_as_a_use_of_its_row():
    model = table()
    optimizer, step = compiled(model, SparseAdam)
    step(torch.tensor([[0, 1]]))
    model.padding_idx = 0

    def first_rows():
        moments = map(optimizer.state[model.weight].get, ("exp_avg", "exp_avg_sq"))
        return [x[0].detach().clone() for x in (model.weight, *moments)]

    before = first_rows()
    check_step(step, model, optimizer, torch.tensor([[0, 2], [1, 0]]), forward=once)
    assert_same_state(first_rows(), before)


def test_many_indices_stay_exact_in_16_bits():
    def forward(model, x):
        return model[1](model[0](x)).sin().mean()

    model = nn.Sequential(table(5000, padding_idx=0), nn.Linear(WIDTH, 2))
    x = torch.arange(5000).reshape(-1, 4) * (torch.arange(4) % 2)
    before = model[0].weight.detach().clone()
    optimizer = SparseAdam(model[0].parameters())
    stepc.compile(model, None, optimizer, forward=forward, precision="bf16")(x)
    assert torch.equal((model[0].weight != before).any(1), torch.arange(5000) % 2 == 1)


def test_an_accumulation_updates_the_rows_of_all_its_batches_also_after_loading():
    model = table()
    optimizer, step = compiled(model, BY_ROWS["SparseAdam"], accumulate=3)
    for sizes in ((2, 1, 3), (1, 2)):
        check_update(step, model, optimizer, [(ids(n),) for n in sizes], forward=once)
    step(ids(1))
    twin, twin_optimizer = copy.deepcopy((model, optimizer))
    resumed = stepc.compile(twin, None, twin_optimizer, forward=once, accumulate=3)
    resumed.load_state_dict(step.state_dict())
    step.flush()
    resumed.flush()
    assert_same_state(state_of(twin, twin_optimizer), state_of(model, optimizer))


def tied(model, x):
    return F.cross_entropy(model(x[:, 0]) @ model.weight.T, x[:, 1])


def with_fixed_rows(model, x):
    return (model(x) * model(torch.arange(4))).sin().mean()


@pytest.mark.parametrize(
    ("make_optimizer", "forward"),
    [
        (partial(SGD, lr=0.5, momentum=0.9), once),
        (partial(Adagrad, lr=0.5, weight_decay=0.1), once),
        (partial(Adam, lr=0.1), once),
        (BY_ROWS["SGD"], tied),
        (BY_ROWS["SGD"], with_fixed_rows),
    ],
    ids=["momentum", "decay", "Adam", "tied", "fixed rows"],
)
def test_other_tables_train_with_a_dense_gradient(make_optimizer, forward):
    model, twin = table(), table()
    twin.sparse = False
    _, step = compiled(model, make_optimizer, forward)
    twin_optimizer = make_optimizer(twin.parameters())
    for x in (ids(2), ids(3)):
        step(x)
        eager_step(forward(twin, x), twin_optimizer)
    assert_near(model.weight.detach(), twin.weight.detach())


def test_a_weight_decay_that_is_set_later_reaches_every_row():
    model, x = table(), torch.tensor([[0]])
    optimizer, step = compiled(model, BY_ROWS["SGD"])
    step(x)
    optimizer.param_groups[0]["weight_decay"] = 0.2
    before = model.weight.detach().clone()
    step(x)
    assert_near(model.weight.detach()[1:], before[1:] * 0.9)


def test_sparse_adam_refuses_a_dense_gradient():
    _, step = compiled(table(), SparseAdam, tied)
    with pytest.raises(stepc.InputError, match=r"SparseAdam.*'weight' is dense"):
        step(ids(2))


def test_an_index_out_of_range_changes_nothing():
    model = table(padding_idx=0)
    optimizer, step = compiled(model, SparseAdam)
    step(torch.tensor([[1, 2]]))
    with unchanged(model, optimizer), pytest.raises(stepc.InputError, match=f"holds {ROWS}"):
        step(torch.tensor([[1, ROWS]]))
