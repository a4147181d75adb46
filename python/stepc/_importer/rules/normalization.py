"""Batch, instance, layer, group and RMS normalization."""

from typing import Any

import torch

from ..._graph import Value
from ..._sizes import Batched, product
from ..table import Call, rule


def _affine(x: Value, weight: Value | None, bias: Value | None, axis: int | None = None) -> Value:
    def placed(factor: Value) -> Value:
        return factor if axis is None else factor.along(axis, x.rank)

    scaled = x if weight is None else x * placed(weight)
    return scaled if bias is None else scaled + placed(bias)


def _track(
    call: Call, x: Value, axes: list[int], mean: Value, variance: Value, momentum: float
) -> None:
    """Moves running statistics toward those over `axes`, averaged over the samples."""
    count = call.graph.lift(product(x.shape[axis] for axis in axes)).cast(torch.float64)
    unbias = (count / (count - 1)).cast(torch.float32)
    moments = (
        x.apply("moments_mean", axes, False),
        x.apply("moments_variance", axes, False) * unbias,
    )
    for running, new in zip((mean, variance), moments, strict=True):
        target = new if 0 in axes else new.mean([0])
        call.write(running, running * (1 - momentum) + target * momentum)


def _by_channel(over_samples: bool) -> Any:
    def apply(
        call: Call,
        x: Value,
        weight: Value | None,
        bias: Value | None,
        mean: Value | None,
        variance: Value | None,
        uses_batch: bool,
        momentum: float,
        epsilon: float,
        *_: Any,
    ) -> Value:
        if not uses_batch:
            assert mean is not None
            assert variance is not None
            scale = (1 if weight is None else weight) / (variance + epsilon).apply("sqrt")
            return _affine(x - mean.along(1, x.rank), scale, bias, axis=1)
        axes = [0] * over_samples + list(range(2, x.rank))
        count = product(x.shape[axis] for axis in axes)
        if isinstance(count, Batched) and count.coefficient == 1:
            reason = "batch norm needs more than one value in each channel to train"
            call.graph.effect("require_batch", 2, reason)
        if mean is not None and variance is not None:
            _track(call, x, axes, mean, variance, momentum)
        return _affine(x.apply("normalize", axes, epsilon), weight, bias, axis=1)

    return apply


rule("batch_norm")(_by_channel(over_samples=True))
rule("instance_norm")(_by_channel(over_samples=False))


@rule("layer_norm")
def _layer_norm(
    call: Call,
    x: Value,
    shape: list[int],
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
    *_: Any,
) -> Value:
    return _affine(x.apply("normalize", range(-len(shape), 0), epsilon), weight, bias)


@rule("group_norm")
def _group_norm(
    call: Call,
    x: Value,
    groups: int,
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
    *_: Any,
) -> Value:
    grouped = x.reshape([x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])
    normalized = grouped.apply("normalize", range(2, grouped.rank), epsilon)
    return _affine(normalized.reshape(x.shape), weight, bias, axis=1)


@rule("rms_norm")
def _rms_norm(
    call: Call, x: Value, shape: list[int], weight: Value | None, epsilon: float | None
) -> Value:
    square = (x * x).mean(range(-len(shape), 0), keep=True)
    square += torch.finfo(torch.float32).eps if epsilon is None else epsilon
    return _affine(x * (1 / square.apply("sqrt")), weight, None)
