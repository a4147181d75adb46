"""Reductions, ordering and losses, against PyTorch."""

import math

import torch
import torch.nn.functional as F
from torch import nn

import stepc
from torch_cases import cases, check, for_each, rules_used_by, unused_rules

REDUCTIONS = ("none", "mean", "sum")


def signs(x):
    return (x > 0).type_as(x) * 2 - 1


# fmt: off
TABLES = {
    "reductions": cases(
        lambda x: (x.sum(), x.sum((0, 2)), x.sum(-1, True)),
        lambda x: (x.mean(), x.mean((2, 3), True), x.mean(0)),
        lambda u: u[:, None].expand(-1, 3, -1).sum((1, 2)),
        lambda ints, mask: (ints.sum(1), mask.sum()),
        lambda ints, mask: (mask.sum(0, dtype=torch.float32), ints.amax(2)),
        lambda mask, kinks: (mask.any(), mask.all(1), kinks.all(-1, True), mask.any((0, 1))),
        lambda ties: (ties.amax((2, 3)), ties.amin(1), ties.max(), ties.min()),
        lambda s, extremes: (s.logsumexp((0, 1)), extremes.logsumexp(-1, True)),
        lambda share, kinks, ints: (share.prod(2), kinks.prod(1, True), ints.prod(1)),
        lambda s, kinks, mask: (s.cumsum(-1), kinks.cumprod(1), mask.cumsum(2), s.diff()),
        lambda x: (x.var(), x.var(1), x.std((2, 3), keepdim=True), x.std(False), x.var(2, False)),
        lambda x: torch.std_mean(x, (1, 2, 3), correction=0),
        lambda x: torch.var_mean(x, (0, 2), correction=2),
        lambda x: (torch.std_mean(x), torch.var_mean(x, 1, True, True)),
        lambda kinks: torch.std_mean(kinks[..., None].expand(-1, -1, -1, 4), 3),
        lambda s: [s.norm(power, 2) for power in (1, 2, 3, 0.5, math.inf, -math.inf, 0)],
        lambda ties: [ties.norm(power, 1) for power in (1, 2, 3, math.inf)],
        lambda s: (s.norm(), torch.linalg.norm(s, dim=(1, 2))),
        lambda s: (torch.ops.aten.norm(s), s.dist(s * s)),
        lambda s: torch.ops.aten.norm(s, 2, [1], True),
        lambda s: (F.normalize(s), F.normalize(s, 1, -1), F.normalize(s - s.detach(), eps=0.5)),
        lambda s, t, vector: (nn.CosineSimilarity()(s, t), F.cosine_similarity(s, vector, -1, 7.0)),
        lambda u, v, s: (torch.cdist(u, v), torch.cdist(u, u), torch.cdist(s, s.flip(2), 1)),
        lambda u, v: nn.PairwiseDistance()(u, v),
        lambda u, v: torch.distributions.Normal(u, v.exp()).log_prob(v),
        lambda u, v: torch.distributions.Categorical(logits=u + v).entropy(),
        lambda u, v: [F.gaussian_nll_loss(u, v, u * u, True, 0.5, r) for r in REDUCTIONS],
        lambda u, v: F.gaussian_nll_loss(u, v, u[:, 0].exp()),
    ),
    "ordering": cases(
        lambda ties: (ties.max(1), ties.min(-1, True), ties.max(0)),
        lambda ties, ints: (ties.argmax(), ties.argmin(2), ints.argmax(1, True)),
        lambda specials: (specials.detach().max(2), specials.detach().argmin(1)),
        lambda s: (s.topk(3), s.topk(2, 1, largest=False), s.topk(9)),
        lambda u, v: ((u @ v.T).topk(1), u.sort(0), u.argsort(descending=True)),
        lambda kinks: (kinks.sort(stable=True), kinks.sort(stable=True, dim=1, descending=True)),
        lambda specials: specials.detach().sort(stable=True),
        lambda specials: [specials.detach().topk(3, largest=top).values for top in (True, False)],
    ),
    "classification losses": cases(
        lambda s, label: [F.cross_entropy(s[..., 0], label, reduction=r) for r in REDUCTIONS],
        lambda s, labels: nn.CrossEntropyLoss(ignore_index=1, label_smoothing=0.1)(s, labels),
        lambda s, labels, gains: F.cross_entropy(s, labels, gains.detach(), ignore_index=0),
        lambda x, pixel_labels, gains: [
            F.cross_entropy(x, pixel_labels, gains.detach(), None, 2, None, r, 0.2)
            for r in REDUCTIONS
        ],
        lambda s, labels: F.cross_entropy(s, labels.masked_fill(labels == 0, -100)),
        lambda s, t: F.cross_entropy(s, t.softmax(1)),
        lambda s, share, gains: F.cross_entropy(s, share, gains.detach(), label_smoothing=0.3),
        lambda u, v: F.cross_entropy(u @ v.T / 9, torch.arange(u.shape[0]), label_smoothing=0.1),
        lambda vector, picks: F.cross_entropy(vector, picks[0]),
        lambda s, labels, gains: nn.NLLLoss(gains.detach(), reduction="sum")(s, labels),
        lambda s, label: torch.ops.aten.nll_loss(s[..., 0], label),
        lambda x, pixel_labels: torch.ops.aten.nll_loss2d(x.contiguous(), pixel_labels),
        lambda extremes, share: nn.BCEWithLogitsLoss()(extremes, share),
        lambda s, share, vector: F.binary_cross_entropy_with_logits(
            s, share, vector.detach(), pos_weight=vector.detach().abs(), reduction="none"
        ),
        lambda share, t, vector: nn.BCELoss(vector.detach())(share, t.sigmoid()),
        lambda kinks, mask: F.binary_cross_entropy(kinks.abs() / 8, mask.type_as(kinks)),
        lambda s, share: nn.KLDivLoss(reduction="batchmean")(s.log_softmax(1), share),
        lambda s, kinks: F.kl_div(s, kinks.detach().relu(), reduction="sum"),
        lambda s, t: F.kl_div(s, t, reduction="none", log_target=True),
    ),
    "other losses": cases(
        lambda s, t: [nn.MSELoss(reduction=r)(s, t) for r in REDUCTIONS],
        lambda kinks, kinks2: nn.L1Loss()(kinks, kinks2),
        lambda kinks, kinks2: nn.SmoothL1Loss(beta=0.5)(kinks, kinks2),
        lambda kinks, kinks2: nn.HuberLoss("none", 1.5)(kinks, kinks2),
        lambda s, positive: nn.PoissonNLLLoss(full=True)(s, positive.detach()),
        lambda s, t: (nn.SoftMarginLoss()(s, signs(t)), nn.HingeEmbeddingLoss()(s, signs(t))),
        lambda u, v: nn.MarginRankingLoss(0.5)(u, v, signs(u.flip(1))),
        lambda u, v: nn.CosineEmbeddingLoss(-0.2)(u, v, signs(u[:, 0])),
        lambda s: nn.TripletMarginLoss(swap=True)(*s.unbind(1)[:3]),
        lambda u, v: nn.MultiLabelSoftMarginLoss()(u, (v > 0).type_as(u)),
        lambda u, column: nn.MultiMarginLoss(p=2)(u, column),
    ),
}
# fmt: on


@for_each(TABLES)
def test_matches_pytorch(table, seed):
    check(table, seed)


def test_a_deviation_and_a_norm_of_zero_have_the_gradient_zero():
    model = nn.ParameterDict({"equal": torch.full((4,), 0.3), "zeros": torch.zeros(4)})
    step = stepc.compile(model, None, None, forward=lambda m: m["equal"].std() + m["zeros"].norm())
    assert [x.tolist() for x in step.gradients().values()] == [[0] * 4] * 2


def test_every_rule_is_used():
    assert unused_rules("reductions", rules_used_by(TABLES)) == []
