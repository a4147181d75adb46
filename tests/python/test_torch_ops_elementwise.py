"""Arithmetic, logic, activations and new tensors, against PyTorch."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from torch_cases import cases, check, for_each, layer, rules_used_by, unused_rules

# fmt: off
TABLES = {
    "arithmetic": cases(
        lambda s, t, vector: (s + t, s - vector, s * t, -s, 2 - s, torch.add(s, t, alpha=-3)),
        lambda s, positive: (s / positive, 3 / positive, s.sub(positive, alpha=0.5)),
        lambda s, u: s * u[:, None].expand_as(s),
        lambda s, positive: (positive**s, 2**s, s**2, s**3, s**4, s**1, s**0, s.square()),
        lambda positive: [positive**power for power in (0.5, -0.5, -1, -2, 1.7)],
        lambda positive: (positive.sqrt(), positive.rsqrt(), positive.reciprocal()),
        lambda kinks: (kinks.detach() // 1.5, kinks % 1.5),
        lambda kinks: (kinks.fmod(-2), kinks.div(2, rounding_mode="trunc")),
        lambda s, positive: (s % positive, s.div(positive, rounding_mode="floor")),
        lambda kinks: (kinks.floor(), kinks.ceil(), kinks.trunc(), kinks.round(), kinks.frac()),
        lambda kinks: (kinks.abs(), kinks.sign() * kinks, kinks.sgn()),
        lambda kinks, kinks2: (kinks.maximum(kinks2), kinks.minimum(kinks2)),
        lambda kinks, kinks2: (torch.max(kinks, kinks2), torch.min(kinks, kinks2)),
        lambda kinks: (kinks.clamp(-1, 3), kinks.clamp_min(0)),
        lambda kinks: (kinks.clamp_max(1), kinks.clip(1, -1)),
        lambda kinks, kinks2: (kinks.clamp(kinks2, kinks2 + 1), kinks.clamp(max=kinks2)),
        lambda s, t, share: (s.lerp(t, share), s.lerp(t, 0.8), s.addcmul(t, share, value=2)),
        lambda s, t, positive: s.addcdiv(t, positive, value=-0.5),
        lambda s, t, mask: (torch.where(mask, s, t), torch.where(mask, s, 0)),
        lambda s, mask: s.masked_fill(mask, -2),
        lambda s, mask: (torch.where(mask, 2.0, s), torch.where(mask, 1.0, -1.0)),
        lambda s: (s / s.shape[0], s * (s.shape[0] - 1), s * s.shape[0] ** -0.5),
    ),
    "functions": cases(
        lambda s: (s.exp(), s.exp2(), s.sin(), s.cos(), s.tanh(), s.erf(), s.sinh(), s.cosh()),
        lambda positive: (positive.log(), positive.log2(), positive.log10(), positive.log1p()),
        lambda s: (s.expm1(), (s * 1e-6).expm1()),
        lambda share: (share.tan(), share.asin(), (-share).acos(), share.atanh(), share.logit()),
        lambda extremes, positive: (extremes.atan(), extremes.asinh(), (positive + 1).acosh()),
        lambda s, t: (s.atan2(t), s.hypot(t), s.logaddexp(t)),
        lambda s, positive: torch.xlogy(s, positive),
    ),
    "integers and booleans": cases(
        lambda ints, ints2: (ints + ints2, ints * 3, ints / ints2, ints * 0.5, ints.abs(), ints**2),
        lambda ints, ints2: (ints // ints2, ints % ints2, ints.fmod(ints2), ints**5),
        lambda ints, ints2: (ints.div(ints2, rounding_mode="trunc"), ints.clamp(0, 2), ints.exp2()),
        lambda ints: (ints.round(), ints.sign(), ints.clamp(min=0.5), ints < 2.5, ints == 2.0),
        lambda kinks, kinks2: (kinks == kinks2, kinks != 0, kinks < kinks2, kinks <= 1),
        lambda kinks, ints: (kinks > ints, kinks >= 0.5),
        lambda specials: [f(specials.detach()) for f in (torch.isnan, torch.isinf, torch.isfinite)],
        lambda specials: specials.detach().nan_to_num(1.0, 2.0, -3.0),
        lambda mask, mask2: (mask & mask2, mask | mask2, mask ^ mask2, ~mask, mask + mask2),
        lambda mask, mask2: (mask.bitwise_and(mask2), mask.bitwise_or(mask2)),
        lambda mask, mask2: mask.bitwise_xor(mask2),
        lambda mask, kinks: (mask.logical_and(kinks), mask.logical_or(kinks), kinks.logical_not()),
        lambda ints: (ints & 3, torch._assert_async((ints != 0).all())),
        lambda s: torch.ops.prims.convert_element_type(s.detach(), torch.bool),
        lambda s: torch.ops.aten._to_copy(s),
        lambda s: torch.ops.aten.alias(s),
        lambda mask, kinks: (mask.logical_xor(kinks), mask * kinks, mask > (kinks > 0)),
        lambda s, ints: (s.long(), s.int(), ints.bool(), ints.type_as(s), ints.to(torch.uint8)),
        lambda s, ints: ((s.double() * 2).float(), (ints * 50).to(torch.int8)),
        lambda ints, mask: ints.masked_fill(mask, torch.iinfo(torch.int64).max) - 1,
    ),
    "activations": cases(
        lambda kinks: (nn.ReLU()(kinks), nn.ReLU6()(kinks), F.relu6(kinks)),
        lambda kinks: (nn.Hardtanh()(kinks), F.hardtanh(kinks, -0.5, 3)),
        lambda kinks, s: nn.Hardswish()(torch.cat([kinks, s], 1)),
        lambda kinks, s: nn.Hardsigmoid()(torch.cat([kinks, s], 1)),
        lambda kinks: (nn.LeakyReLU(0.2)(kinks), nn.RReLU().eval()(kinks)),
        lambda kinks: (nn.ELU(0.7)(kinks), nn.SELU()(kinks), nn.CELU(1.3)(kinks)),
        lambda kinks: (nn.Hardshrink()(kinks), nn.Threshold(0.5, -2)(kinks)),
        lambda kinks: (nn.Softshrink()(kinks), nn.Softsign()(kinks), nn.Tanhshrink()(kinks)),
        layer(lambda c: nn.PReLU(c), "kinks"),
        layer(lambda: nn.PReLU(), "u"),
        lambda s: (nn.GELU()(s), nn.GELU("tanh")(s), nn.SiLU()(s), nn.Mish()(s), nn.Tanh()(s)),
        lambda s: (nn.Sigmoid()(s), nn.LogSigmoid()(s), nn.Softplus()(s), nn.Softplus(2, 3)(s)),
        lambda extremes: [f(extremes) for f in (F.softplus, F.logsigmoid, F.mish, F.silu, F.elu)],
        lambda extremes: (F.gelu(extremes, approximate="tanh"), extremes.log_softmax(1)),
        lambda s: nn.GLU()(s[..., 1:]),
        lambda x: (nn.Softmax(-1)(x), nn.Softmin(2)(x), nn.Softmax2d()(x), nn.LogSoftmax(0)(x)),
        lambda s, mask: torch._safe_softmax(s.masked_fill(mask, -math.inf), 1),
        lambda s: (torch._softmax(s, 1, False), torch._log_softmax(s, 2, False)),
    ),
    "in place": cases(
        lambda s, t: s.add_(t, alpha=2).mul_(3).sub_(1).div_(2).neg_().clamp_(-3, 3),
        lambda s, t, mask: s.masked_fill_(mask, 2).addcmul_(t, t).lerp_(t, 0.25),
        lambda kinks: (nn.ReLU(inplace=True)(kinks), kinks),
        lambda kinks: (nn.Hardswish(inplace=True)(kinks), kinks),
        lambda kinks: (nn.ReLU6(inplace=True)(kinks), kinks),
        lambda s: (nn.SiLU(inplace=True)(s), s),
        lambda s: (nn.SELU(inplace=True)(s), s),
        lambda s: (nn.Threshold(0, 1, inplace=True)(s), s),
        lambda mask, mask2: (mask.clone().__ior__(mask2), mask.clone().logical_not_()),
        lambda s, t, vector: (s.copy_(vector), t.detach().zero_(), t),
        lambda s: (s.clone().fill_(2), s.unsqueeze_(1).transpose_(1, 2).squeeze_(2)),
    ),
    "new tensors": cases(
        lambda u: (torch.zeros(u.shape), torch.ones(2, 3), torch.full((u.shape[0],), 7)),
        lambda u: (torch.zeros_like(u), torch.ones_like(u), torch.full_like(u, -math.inf) < u),
        lambda u: (u.new_zeros(3), u.new_ones(u.shape[0]), u.new_full((2,), 0.5)),
        lambda u: (torch.empty(3).fill_(1), torch.empty_like(u).copy_(u), u.new_empty(2).zero_()),
        lambda: (torch.empty_strided((2, 3), (1, 2)).fill_(3), torch.scalar_tensor(2.5)),
        lambda: torch.empty_permuted((2, 3), (1, 0)).fill_(3),
        lambda u: (torch.arange(u.shape[0]), torch.arange(2, 9, 3), torch.arange(0.5, 2, 0.25)),
        lambda: (torch.linspace(-1, 2, 1), torch.linspace(0, 9, 4), torch.logspace(0, 1, 3)),
        lambda u: (torch.eye(u.shape[0]), torch.eye(2, 5, dtype=torch.bool)),
        lambda u: (u[:, :2] * torch.tensor([1.0, 2.0]), u.clone(), u.contiguous()),
        lambda u: (u.detach(), u[...]),
        lambda u, vector: torch.meshgrid(u[:, 0], vector, indexing="ij"),
        lambda vector: torch.meshgrid(torch.arange(3.0), vector, indexing="xy"),
    ),
}
# fmt: on


@for_each(TABLES)
def test_matches_pytorch(table, seed):
    check(table, seed)


def test_every_rule_is_used():
    assert unused_rules("elementwise", rules_used_by(TABLES)) == []
