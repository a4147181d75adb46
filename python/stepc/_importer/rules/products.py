"""Matrix products and attention."""

import math
from typing import Any

import torch

from ..._graph import Value
from ..._sizes import Size, product
from ..table import Call, add_rules, rule
from .activations import softmax_of_masked
from .randomness import dropped
from .views import repeated


def _matmul(a: Value, b: Value) -> Value:
    """Leaves an axis of size 1 where an operand is a vector."""
    left = a.reshape([1, *a.shape]) if a.rank == 1 else a
    return left.apply("matmul", b.reshape([*b.shape, 1]) if b.rank == 1 else b)


@rule("linear")
def _linear(call: Call, x: Value, weight: Value, bias: Value | None) -> Value:
    result = _matmul(x, weight.permute(range(weight.rank)[::-1])).reshape(call.shape)
    return result if bias is None else result + bias


@rule("addmm", "baddbmm", "addmv")
def _add_product(
    call: Call, x: Value, a: Value, b: Value, *, beta: float = 1, alpha: float = 1
) -> Value:
    result = _matmul(a, b).reshape(call.shape) * alpha
    return result + x * beta if beta else result


@rule("scaled_dot_product_attention")
def _attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if enable_gqa:
        key, value = (
            repeated(x, -3, query.shape[-3] // x.shape[-3], interleaved=True) for x in (key, value)
        )
    scale = int(query.shape[-1]) ** -0.5 if scale is None else scale
    scores = query.apply("matmul", key.move_axis(-1, -2)) * scale
    if is_causal:
        rows, columns = map(call.graph.iota, scores.shape[-2:])
        scores = (columns <= rows.along(0, 2)).choose(scores, -math.inf)
    if mask is None:
        weights = scores.apply("softmax", -1)
    else:
        masked = mask.choose(scores, -math.inf) if mask.dtype == torch.bool else scores + mask
        weights = softmax_of_masked(masked, -1)
    return dropped(weights, dropout).apply("matmul", value)


class _Labelled:
    """An operand of einsum, with a label for each axis."""

    def __init__(self, value: Value, labels: list[str]) -> None:
        self.value, self.labels = value, labels
        self.sizes = dict(zip(labels, value.shape, strict=True))

    def keeping(self, wanted: set[str]) -> "_Labelled":
        """Sums over the other axes, and drops those of size 1, which broadcast."""
        kept = [label for label in self.labels if label in wanted and self.sizes[label] != 1]
        summed = [i for i, x in enumerate(self.labels) if x not in kept and self.sizes[x] != 1]
        value = self.value.sum(summed) if summed else self.value
        return _Labelled(value.reshape([self.sizes[label] for label in kept]), kept)

    def grouped(self, *groups: list[str]) -> Value:
        order = [self.labels.index(label) for group in groups for label in group]
        sizes: list[Size] = [product(self.sizes[label] for label in group) for group in groups]
        return self.value.permute(order).reshape(sizes)

    def times(self, other: "_Labelled", wanted: set[str]) -> "_Labelled":
        a, b = self.keeping(wanted | set(other.labels)), other.keeping(wanted | set(self.labels))
        a, b = a.keeping(wanted | set(b.labels)), b.keeping(wanted | set(a.labels))
        shared = [label for label in a.labels if label in b.labels and label in wanted]
        summed = [label for label in a.labels if label not in wanted]
        rows = [label for label in a.labels if label not in b.labels]
        columns = [label for label in b.labels if label not in a.labels]
        stack = [[label] for label in shared] if len(shared) <= 2 else [shared]
        left, right = a.grouped(*stack, rows, summed), b.grouped(*stack, summed, columns)
        result = left.apply("matmul", right) if summed else left * right
        labels = shared + rows + columns
        return _Labelled(result.reshape([(a.sizes | b.sizes)[x] for x in labels]), labels)


def _labels(term: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from its end."""
    before, dots, after = term.partition("...")
    hidden = rank - len(before) - len(after) if dots else 0
    return [*before, *map(str, range(-hidden, 0)), *after]


@rule("einsum")
def _einsum(call: Call, equation: str, values: list[Value]) -> Any:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow:
        once = sorted(label for label in inputs if label.isalpha() and inputs.count(label) == 1)
        output = "..." + "".join(once)
    terms = [_labels(term, x.rank) for term, x in zip(inputs.split(","), values, strict=True)]
    if any(len(set(labels)) < len(labels) for labels in terms):
        return NotImplemented  # PyTorch's own definition takes the diagonals.
    wanted = _labels(output, len(call.shape))
    result, *rest = map(_Labelled, values, terms)
    for index, operand in enumerate(rest):
        result = result.times(operand, set(wanted).union(*terms[index + 2 :]))
    result = result.keeping(set(wanted))
    return result.grouped([x for x in wanted if x in result.labels]).reshape(call.shape)


add_rules({"matmul mm bmm mv dot": lambda call, a, b: _matmul(a, b).reshape(call.shape)})
