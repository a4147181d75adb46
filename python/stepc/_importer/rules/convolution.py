"""Convolution. The library's is 2-D, so a 1-D one gets a height of 1."""

from collections.abc import Sequence

from ..._graph import Value
from ..._sizes import product
from ..table import Call, UnsupportedCase, add_rules, rule


def pair(setting: Sequence[int], rank: int, neutral: int) -> list[int]:
    return [neutral] * (2 - rank) + list(setting) * (rank // len(setting))


def as_images(x: Value, rank: int) -> Value:
    """`rank` counts the spatial axes. The batch axis may be missing."""
    return x.reshape(
        [product(x.shape[: -rank - 1]), x.shape[-rank - 1], *[1] * (2 - rank), *x.shape[-rank:]]
    )


@rule("convolution")
def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: list[int],
    padding: list[int] | str,
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Value:
    rank = weight.rank - 2
    if rank > 2:
        raise UnsupportedCase("3-D convolution")
    images, filters, spacing = (
        as_images(x, rank),
        as_images(weight, rank),
        pair(dilation, rank, 1),
    )
    if isinstance(padding, str):
        totals = [d * (int(k) - 1) for d, k in zip(spacing, filters.shape[2:], strict=True)]
        margins = [total // 2 * (padding == "same") for total in totals]
        for axis, total in enumerate(totals if padding == "same" else ()):
            images = images.apply("pad", axis + 2, 0, total % 2, 0)
    else:
        margins = pair(padding, rank, 0)
    settings = (filters, pair(stride, rank, 1), margins, spacing, groups)
    if transposed:
        result = images.apply("conv_transpose2d", *settings, pair(output_padding, rank, 0))
    else:
        result = images.apply("conv2d", *settings)
    return (result if bias is None else result + bias.along(1, 4)).reshape(call.shape)


# fmt: off
add_rules({
    "conv1d conv2d": lambda call, x, weight, bias, stride, padding, dilation, groups: (
        _convolution(call, x, weight, bias, stride, padding, dilation, False, [0], groups)
    ),
    "conv_transpose1d conv_transpose2d": (
        lambda call, x, weight, bias, stride, padding, extra, groups, dilation:
        _convolution(call, x, weight, bias, stride, padding, dilation, True, extra, groups)
    ),
})
# fmt: on
