"""Views, joins, indexing and writes through them, against PyTorch."""

import torch
import torch.nn.functional as F
from torch import nn

from torch_cases import cases, check, for_each, layer, rules_used_by, unused_rules


def assigned(x, index, value):
    x[index] = value
    return x


def after(_, *tensors):
    """The tensors, once the first argument has written to one of them."""
    return tensors


def rows(x):
    return torch.arange(x.shape[0])


def doubled(x):
    return torch.cat([x, x * 2])


aten = torch.ops.aten
ALL, ODD = slice(None), slice(1, None, 2)

# fmt: off
TABLES = {
    "views": cases(
        lambda x, c: (x.reshape(-1, c), x.flatten(1)),
        lambda x: (x.flatten(), x.contiguous().view(x.shape[0], -1)),
        lambda x, c, h: x.flatten(1, 2).unflatten(1, (h, c)),
        lambda s, t: (s.mT.reshape_as(t), s.contiguous().view_as(t)),
        lambda s: (s[:, None].squeeze(1), s.ravel()),
        lambda x, u: (x.permute(2, 0, 3, 1), x.transpose(0, 2), x.movedim(1, -1), u.t(), u.T),
        lambda u, s: (u[:, None].expand(-1, 3, -1), u.broadcast_to(2, *u.shape)),
        lambda s, vector: (torch.broadcast_tensors(s, vector), vector.expand_as(s)),
        lambda x: (x[:, 1:, ::2, -5:-1], x[..., 2:100:3], x[:, -1]),
        lambda x: (x[..., -100:2], x.narrow(2, -3, 2)),
        lambda u: (u[0], u[-1], u[:1], u[-1:], u[u.shape[0] - 1]),
        lambda u: (doubled(u)[: u.shape[0]], doubled(u)[u.shape[0] :], doubled(u)[-u.shape[0] :]),
        lambda u: (doubled(u)[::2], doubled(u)[1::2]),
        lambda s: (s.split(4, -1), s.split([1, s.shape[1] - 1], 1), s.chunk(2, 2), s.unbind(1)),
        lambda u: (doubled(u).chunk(2), doubled(u).split(u.shape[0]), u.tensor_split(3, 1)),
        lambda s, t, ints: (torch.cat([s, t[:, :2], s[:, :0]], 1), torch.cat([ints, s])),
        lambda s, t: (torch.stack([s, t]), torch.stack([s, t], -1), torch.hstack([s, t])),
        lambda u: (u.repeat(2, 1, 3), u.tile(2), u.repeat_interleave(2, 0), u.repeat_interleave(3)),
        lambda u, vector: vector.repeat(u.shape[0], 1),
        lambda s: (s.roll((1, -2), (1, 2)), s.roll(1, 0), s.roll(5)),
        lambda s: (s.flip(0, 2), s.rot90(1, (1, 2))),
        lambda u: doubled(u).roll(u.shape[0], 0),
        lambda s, u, v: (s.triu(1), s.tril(), (u @ v.T).diagonal()),
        lambda s, u: (s.diagonal(-1, 2, 1), u.diag_embed()),
        lambda s: (s.unsafe_chunk(2, 2), s.unsafe_split(2, 1)),
        lambda s: aten._unsafe_view(s.contiguous(), [-1]),
        lambda x: (x.unfold(2, 3, 2), x.unfold(-1, 4, 4)),
        lambda x: nn.PixelShuffle(2)(x.repeat(1, 4, 1, 1)),
        lambda x: nn.PixelUnshuffle(2)(x[..., 1:, 1:]),
        lambda x, y: nn.ChannelShuffle(2)(torch.cat([x, y], 1)),
    ),
    "indexing": cases(
        lambda s, picks: (s[..., picks], s[:, [0, -1, 0]], s.index_select(2, picks)),
        lambda s, label, column: (s[rows(s), label], s[rows(s), :, column], s[:, label, column]),
        lambda x, picks: x[:, picks[:, None] % 2, :, picks - 3],
        lambda s, columns: (s.gather(2, columns[:, :2, :5]), s.gather(1, columns[:1] % 2)),
        lambda label, labels, c: (F.one_hot(label, c), F.one_hot(labels, c + 2)),
        layer(lambda w: nn.Embedding(w, 6), "columns"),
        layer(lambda c: nn.Embedding(c, 6, padding_idx=1), lambda m, labels: m(labels.int())),
        lambda s, t, columns: s.scatter(2, columns, t),
        lambda s, columns: s.scatter(2, columns[:, :2, :3], 1.5),
        lambda s, columns: s.scatter_add(2, columns, s * s),
        lambda ints, ints2, columns: ints.scatter_add(2, columns, ints2),
        lambda s, t, picks, h: s.index_add(2, picks[:5], t[..., :5], alpha=2),
        lambda s, picks: (aten._unsafe_index(s, [None, None, picks]), s.index_fill(2, -picks, -1)),
        lambda matrix, u, label: aten._unsafe_index_put(matrix, [label], u, True),
        lambda matrix, u, label: matrix.index_add(0, label, u),
        lambda s, t, picks: s.index_fill(2, picks, t.mean()),
        lambda s, t, picks: s.index_copy(2, picks[:1], t[..., :1]),
        lambda u, v, column: u.index_put((rows(u), column), v[:, 0], accumulate=True),
    ),
    "assignment": cases(
        lambda s, t: assigned(s, (ALL, slice(1, 3)), t[:, :2]),
        lambda s, t: assigned(s, (..., ODD), t[..., ODD] * 2),
        lambda s, vector: assigned(assigned(s, (ALL, -1), vector), (..., 0), 3.0),
        lambda u, vector: assigned(assigned(u, 0, vector), -1, 2.0),
        lambda u, v: assigned(doubled(u), ODD, v),
        lambda s, mask: assigned(s, mask, 0.5),
        lambda s, mask, vector: assigned(s, mask[..., 0], vector),
        lambda u, column: assigned(u, (rows(u), column), 1.0),
        lambda matrix, u, label: assigned(matrix, label, u),
        lambda s, t: after(torch.mul(t.detach()[:, 0], 2, out=s.detach()[:, 1]), s),
        lambda s, t: (s.detach().add_(t), s),
        lambda s, t: (assigned(s[:, 1:].detach(), (ALL, 0), t[:, 0]), s),
        lambda s, t: after(s[:, 1].mul_(2).add_(t[:, 0]), s),
        lambda s: after(s.chunk(2, 2)[0].detach().mul_(2), s),
        lambda s: after((flat := (s := s.contiguous()).flatten(1))[:, 3:8].relu_(), s, flat),
        lambda s: after((part := s.mT[:, 2:]), part, s.mul_(3)),
        lambda s: after(s.diagonal(1, 1, 2).mul_(2), s),
        lambda u, v: (u @ v.T).fill_diagonal_(-5),
        lambda s: after(s.mT.flatten(1)[:, :2].mul_(2), s),
        lambda s: after([copy.add_(1) for copy in (s.clone(), s.repeat(1, 1, 1), s.roll(0, 1))], s),
        lambda s: after(
            [copy.add_(1) for copy in (F.pad(s, (0, 0)), torch.cat([s]), s.flip([]))], s
        ),
        lambda s, vector: after(
            (wide := torch.broadcast_tensors(s, vector)[1]), wide, vector.mul_(2)
        ),
    ),
    "one batch size at a time": cases(
        lambda u: (u[:4], u[1:], u[-4:], u[::3]),
        lambda u: (u.split(2), u.unbind(), u.cumsum(0), F.pad(u, (0, 0, 1, 0))),
        lambda s, columns: s.take_along_dim(columns, 2),
        batches=(3, 6), compiles=2,
    ),
    "a slice that is all of a small batch": cases(lambda u: u[:4], batches=(3, 6), compiles=2),
    "a slice that is part of a large batch": cases(lambda u: u[-4:], batches=(6, 3), compiles=2),
}
# fmt: on


@for_each(TABLES)
def test_matches_pytorch(table, seed):
    check(table, seed)


def test_every_rule_is_used():
    assert unused_rules("indexing", rules_used_by(TABLES)) == []
