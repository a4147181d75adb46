"""What a step returns, and its methods besides the call."""

import copy

import pytest
import torch
import torch.nn.functional as F
from timm.utils import adaptive_clip_grad
from torch import nn

import stepc
from step_support import (
    adam,
    assert_near,
    assert_same_state,
    check_step,
    compiled,
    convnet,
    cross_entropy_of,
    images,
    mlp,
    momentum_sgd,
    reasons,
    rows,
    state_of,
    unchanged,
)


def test_returned_tensors_are_never_overwritten():
    model = mlp()
    _, step = compiled(model)
    assert (step.outputs, step.updated, step.grad_norm) == (None, False, None)
    kept = []
    for count in (5, 5, 40, 2):
        x, labels = rows(count)
        expected = model(x).detach()
        loss = step(x, labels)
        assert (loss.shape, loss.dtype, loss.requires_grad) == ((), torch.float32, False)
        assert_near(step.outputs, expected)
        results = [loss, step.outputs, step.predict(x), *step.gradients(x, labels).values()]
        kept += [(tensor, tensor.clone()) for tensor in results]
    del step
    assert all(torch.equal(*pair) for pair in kept)


@pytest.mark.filterwarnings("ignore:the code writes to batch")
def test_inputs_may_have_any_strides_and_are_only_read():
    model = nn.Sequential(nn.ReLU(inplace=True), mlp())
    _, step = compiled(model)
    for x in (torch.randn(4, 5).T, torch.randn(5, 8)[:, ::2], torch.randn(4).expand(5, 4)):
        labels, original = torch.randint(3, (10,))[::2], x.clone()
        expected = cross_entropy_of(model, x.clone(), labels).detach()
        assert_near(step(x, labels), expected)
        assert torch.equal(x, original)


def test_gradients_verify_and_predict_match_pytorch_and_change_nothing():
    model = convnet()
    model.act.eval()
    optimizer, step = compiled(model)
    for _ in range(2):
        x, labels = images()
        twin = copy.deepcopy(model)
        predicted = copy.deepcopy(model).eval()(x).detach()
        cross_entropy_of(twin, x, labels).backward()
        with unchanged(model, optimizer, step):
            gradients = step.gradients(x, labels)
            verification = step.verify(x, labels)
            assert_near(step.predict(x), predicted)
        assert list(gradients) == [name for name, _ in twin.named_parameters()]
        for name, parameter in twin.named_parameters():
            assert_near(gradients[name], parameter.grad, name)
        assert verification
        assert "6 of 6 agree" in str(verification)
        assert [name for name, module in model.named_modules() if not module.training] == ["act"]
        check_step(step, model, optimizer, x, labels)
    assert reasons(step) == [f"{x}: the first call" for x in ("gradients", "predict", "step")]


def test_verify_is_false_for_a_wrong_gradient_and_a_wrong_loss():
    model, hidden = mlp(), [0.0]
    model.head.bias.register_hook(lambda gradient: gradient * 1.2)
    step = stepc.compile(model, lambda x, y: F.cross_entropy(x, y) + hidden[0], None)
    with pytest.warns(stepc.CompileWarning, match="hooks"):
        verification = step.verify(*rows())

    def differing(table):
        return [line.split()[0] for line in str(table).splitlines() if "DIFFERS" in line]

    assert not verification
    assert differing(verification) == ["head.bias"]
    hidden[0] = 0.1
    assert differing(step.verify(*rows())) == ["loss", "head.bias"]


def test_with_dropout_verify_agrees_and_gradients_are_the_next_steps():
    model = mlp(dropout=nn.Dropout(0.5))
    optimizer, step = compiled(model, lambda x: torch.optim.SGD(x, lr=1.0))
    batch = rows()
    step(*batch)
    with unchanged(model, optimizer, step):
        verification, gradients = step.verify(*batch), step.gradients(*batch)
        step.predict(batch[0])
    assert verification
    assert "random draws turned off" in str(verification)
    before = model.body.weight.detach().clone()
    step(*batch)
    assert_near(before - model.body.weight.detach(), gradients["body.weight"])


def test_verify_agrees_on_other_random_draws():
    class Noisy(nn.Module):
        def forward(self, x):
            x = x * torch.empty_like(x).uniform_(0.5, 2) + torch.empty_like(x).normal_(1, 0.2)
            x = x + torch.rand_like(x) * torch.randn(6) + torch.empty_like(x).exponential_(2)
            x = x * torch.randint(1, 4, (6,)) - torch.normal(x.detach(), 3.0) - 4
            return F.rrelu(x[:, torch.randperm(6)], training=True) / 4

    _, step = compiled(mlp(noisy=Noisy()), device="reference")
    assert step.verify(*rows())


def masks(seed):
    model = nn.Sequential(nn.Linear(1, 64), nn.Dropout(0.5))
    step = stepc.compile(model, F.mse_loss, torch.optim.SGD(model.parameters(), lr=0), seed=seed)
    drawn = []
    for _ in range(5):
        step(torch.ones(8, 1), torch.zeros(8, 64))
        drawn.append(step.outputs != 0)
    return torch.stack(drawn)


def test_dropout_draws_new_masks_that_the_seed_repeats():
    first = masks(seed=1)
    assert len(first.flatten(0, 1).unique(dim=0)) == 5 * 8
    assert 0.45 < first.float().mean() < 0.55
    assert torch.equal(masks(seed=1), first)
    assert not torch.equal(masks(seed=2), first)


def test_no_seed_draws_one_from_pytorch():
    model = mlp()

    def drawn():
        return compiled(model)[1].state_dict()["seed"]

    torch.manual_seed(5)
    first, second = drawn(), drawn()
    torch.manual_seed(5)
    assert drawn() == first != second


def test_predictions_that_draw_get_new_numbers():
    class Noisy(nn.Module):
        def forward(self, x):
            return F.dropout(x, training=True)

    step = stepc.compile(Noisy(), None, None, seed=0, device="reference")
    assert not torch.equal(step.predict(torch.ones(2, 64)), step.predict(torch.ones(2, 64)))


def test_without_an_optimizer_a_call_only_gives_the_loss():
    model = convnet().eval()
    step = stepc.compile(model, F.cross_entropy, None)
    x, labels = images()
    with unchanged(model, step):
        assert_near(step(x, labels), cross_entropy_of(model, x, labels).detach())
        assert_near(step.outputs, model(x).detach())
        assert_near(stepc.compile(model, None, None, seed=0).predict(x), model(x).detach())
    assert not step.updated


def test_the_report_counts():
    model = mlp()
    optimizer, step = compiled(model, threads=1)
    expected = {"compiles": 0, "steps": 0, "skipped_steps": 0, "loss_scale": 1, "kernels": 0}
    assert step.report().items() >= (expected | {"arena_bytes": 0}).items()
    step(*rows(5))
    small = step.report()
    step(*rows(5000))
    with unchanged(model, optimizer, step):
        step.flush()
    report = step.report()
    assert (report["compiles"], report["steps"], report["threads"]) == (1, 2, 1)
    assert report["kernels"] == small["kernels"] > 0
    assert report["arena_bytes"] > small["arena_bytes"] > 0
    assert report["flops_per_step"] == 2 * 5000 * (2 * 4 * 6 + 3 * 6 * 3)


def test_the_report_explains_the_program():
    model = convnet()
    optimizers = [adam(model[:2].parameters()), momentum_sgd(model.head.parameters())]
    step = stepc.compile(model, F.cross_entropy, optimizers)
    step(*images())
    report = step.report()
    groups = [(x["algorithm"], x["parameters"], x["names"]) for x in report["optimizers"]]
    assert groups == [
        ("adam", 4 * 27 + 8, ["conv.weight", "norm.weight", "norm.bias"]),
        ("sgd", 15, ["head.weight", "head.bias"]),
    ]
    assert len(report["kernel_list"]) == report["kernels"]
    assert sum(report["memory"]["arena"].values()) == report["arena_bytes"]
    assert not any("seconds" in kernel for kernel in report["kernel_list"])
    step.profile()
    step(*images())
    assert all("seconds" in kernel for kernel in step.report()["kernel_list"])


def test_the_report_counts_frozen_parameters_and_sorts_the_state():
    model = convnet()
    model.conv.requires_grad_(False)
    step = stepc.compile(model, F.cross_entropy, adam(model.head.parameters()), accumulate=2)
    step(*images())
    report = step.report()
    frozen, trained = 4 * 27 + 8, 15
    names = ["conv.weight", "norm.weight", "norm.bias"]
    assert report["frozen"] == {"parameters": frozen, "names": names}
    assert (report["parameters"], report["frozen_parameters"]) == (frozen + trained, frozen)
    state = report["memory"]["state"]
    assert state["weights"] == 4 * (frozen + trained)
    assert state["buffers"] == sum(buffer.nbytes for buffer in model.buffers())
    assert state["optimizer"] >= 2 * 4 * trained
    assert state["accumulators"] >= 4 * trained


@pytest.mark.parametrize("head", ["last module", "get_classifier"])
def test_adaptive_clipping_leaves_out_only_the_head(head):
    model = mlp()
    model.head = nn.Linear(6, 3, bias=False)
    if head == "get_classifier":
        model.get_classifier = lambda: model.body
    twin, batch = copy.deepcopy(model), rows()
    compiled(model, momentum_sgd, clip_grad=1e-3, clip_mode="agc")[1](*batch)
    cross_entropy_of(twin, *batch).backward()
    adaptive_clip_grad((twin.head if head == "get_classifier" else twin.body).parameters(), 1e-3)
    momentum_sgd(twin.parameters()).step()
    for actual, expected in zip(model.parameters(), twin.parameters(), strict=True):
        assert_near(actual.detach(), expected.detach(), tolerance=1e-6)


@pytest.mark.filterwarnings("error::stepc.CompileWarning")
def test_clipping_without_effect_warns_once():
    with pytest.warns(stepc.CompileWarning, match="without clip_grad"):
        compiled(mlp(), clip_mode="value")
    model = nn.Linear(4, 3)
    _, step = compiled(model, clip_grad=0.01, clip_mode="agc", device="reference")
    with pytest.warns(stepc.CompileWarning, match="nothing else is trained"):
        step(*rows())
    model.bias.requires_grad_(False)
    step(*rows())
    assert step.report()["compiles"] == 2


def test_a_memory_budget_shrinks_the_arena_and_keeps_the_results():
    def trained(**options):
        torch.manual_seed(0)
        layers = (layer for _ in range(8) for layer in (nn.Linear(6, 6), nn.Tanh()))
        model = mlp(deep=nn.Sequential(*layers))
        optimizer, step = compiled(model, **options)
        step(*batch)
        return model, optimizer, step

    batch = rows(20_000)
    *expected, free = trained()
    budget = free.report()["arena_bytes"] * 3 // 4
    model, optimizer, step = trained(memory_budget=f"{budget // 1024}K")
    assert step.report()["arena_bytes"] < budget
    assert_same_state(state_of(model, optimizer), state_of(*expected))
    assert_same_state(step.gradients(*batch), free.gradients(*batch))
    report = step.report()
    assert free.report().items() >= {"memory_budget": None, "recomputed_kernels": 0}.items()
    assert report["recomputed_kernels"] == report["kernels"] - free.report()["kernels"] > 0
    assert report["memory_budget"]["met"]
    assert report["memory_budget"]["smallest_bytes"] < report["memory_budget"]["bytes"] <= budget
    larger = rows(200_000)
    with unchanged(model, optimizer, step), pytest.raises(stepc.InputError, match="budget"):
        step(*larger)


def test_a_state_dict_of_the_first_release_loads():
    _, step = compiled(mlp(), precision="f16", accumulate=2)
    step(*rows())
    step.load_state_dict({"format": 1, "seed": 3, "random_passes": 4, "steps": 5})
    assert step.state_dict().items() >= {"seed": 3, "random_passes": 4, "steps": 5}.items()
    step(*rows())
    assert (step.updated, step.report()["loss_scale"]) == (False, 2**15)


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"format": 2}, "newer stepc"),
        ({"steps": None}, "keys"),
        ({"random_passes": -1}, "keys"),
        ({"variables": {"stepc.x": 1}}, "keys"),
        ({"partial_accumulation": {}}, "keys"),
        ({"los_scale": 8}, r"unknown keys \['los_scale'\]"),
        ({"loss_scale": 0}, "loss_scale must be"),
    ],
)
def test_a_foreign_state_dict_is_refused(change, told):
    _, step = compiled(mlp())
    with unchanged(step), pytest.raises(stepc.InputError, match=told):
        step.load_state_dict(step.state_dict() | {"seed": 3} | change)
