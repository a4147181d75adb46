"""Losses. The rest are PyTorch's own decompositions."""

from typing import Any

import torch

from ..._graph import Value
from ...errors import InputError
from ..table import Call, rule
from .indexing import check_integers

_NONE, _MEAN, _SUM = range(3)


def _reduced(losses: Value, reduction: int) -> Value:
    if reduction == _NONE:
        return losses
    return (losses.mean if reduction == _MEAN else losses.sum)(range(losses.rank))


def _of_labels(
    call: Call,
    scores: Value,
    labels: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    smoothing: float = 0,
) -> Value:
    """`scores` are log-probabilities, with the classes on axis 1 unless that is the only one."""
    check_integers(call, labels, "class labels", torch.uint8)
    axis = min(scores.rank - 1, 1)
    classes = scores.shape[axis]
    counts = ~labels.equals(ignored)
    limit = f"from 0 to {classes - 1}" if isinstance(classes, int) else f"below {classes}"
    (~counts | ((labels >= 0) & (labels < classes))).check(
        labels, f"a label is not a class index {limit}"
    )
    chosen = labels.reshape([*labels.shape[:axis], 1, *labels.shape[axis:]])
    is_label = call.graph.iota(classes).along(axis, scores.rank).equals(chosen)
    weights = None if weight is None else weight.along(axis, scores.rank)
    weighted = scores if weights is None else scores * weights
    # Selecting, unlike multiplying by a one-hot row, is safe from scores of -inf.
    losses = is_label.choose(weighted, 0).sum([axis]) * (smoothing - 1)
    if smoothing:
        losses -= weighted.mean([axis]) * smoothing
    losses = counts.choose(losses, 0)
    if reduction != _MEAN:
        return _reduced(losses, reduction)
    shares = 1.0 if weights is None else is_label.choose(weights, 0).sum([axis])
    return _reduced(losses, _SUM) / _reduced(counts.choose(shares, 0).cast(torch.float32), _SUM)


rule("nll_loss", "nll_loss2d", "nll_loss_nd")(_of_labels)


@rule("cross_entropy_loss")
def _cross_entropy(
    call: Call,
    logits: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    smoothing: float,
) -> Value:
    axis = min(logits.rank - 1, 1)
    scores = logits.apply("log_softmax", axis)
    if target.shape != logits.shape:
        return _of_labels(call, scores, target, weight, reduction, ignored, smoothing)
    shares = target.cast(torch.float32)
    if smoothing:
        shares = shares * (1 - smoothing) + call.graph.lift(smoothing) / logits.shape[axis]
    if weight is not None:
        shares *= weight.along(axis, logits.rank)
    return _reduced(-(scores * shares).sum([axis]), reduction)


def _check_floats(target: Value) -> None:
    if not target.dtype.is_floating_point:
        raise InputError(f"the target must be float32, not {target.dtype}")


def _difference(x: Value, target: Value) -> Value:
    return x - target.cast(x.dtype)


@rule("mse_loss")
def _squared_error(call: Call, x: Value, target: Value, reduction: int) -> Value:
    error = _difference(x, target)
    return _reduced(error * error, reduction)


@rule("smooth_l1_loss", "l1_loss")
def _smooth_l1(call: Call, x: Value, target: Value, reduction: int, beta: float = 0) -> Value:
    error = _difference(x, target)
    size = error.apply("abs")
    curved = (size < beta).choose(error * error * (0.5 / beta), size - beta / 2) if beta else size
    return _reduced(curved, reduction)


@rule("huber_loss")
def _huber(call: Call, x: Value, target: Value, reduction: int, delta: float) -> Value:
    return _smooth_l1(call, x, target, reduction, delta) * delta


@rule("binary_cross_entropy_with_logits")
def _binary_of_logits(
    call: Call, x: Value, target: Value, weight: Any, positive_weight: Any, reduction: int
) -> Value:
    _check_floats(target)
    target = target.cast(x.dtype)
    surprise = (-x).apply("softplus")
    if positive_weight is not None:
        surprise *= (positive_weight - 1) * target + 1
    losses = (1 - target) * x + surprise
    return _reduced(losses if weight is None else losses * weight, reduction)


@rule("binary_cross_entropy")
def _binary(call: Call, x: Value, target: Value, weight: Any, reduction: int) -> Value:
    """PyTorch bounds the logarithms, and the gradient in another way, so they are built apart."""
    _check_floats(target)
    for value in (x, target):
        ((value >= 0) & (value <= 1)).check(value, "binary cross-entropy needs values from 0 to 1")
    p = x.detach()
    of_yes, of_no = (log.maximum(-100) for log in (p.apply("log"), (-p).apply("log1p")))
    losses = (target - 1) * of_no - target * of_yes
    losses += (x - p) * ((p - target.detach()) / (p * (1 - p)).maximum(1e-12))
    return _reduced(losses if weight is None else losses * weight, reduction)
