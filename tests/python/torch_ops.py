"""The builders of stepc/ops.h in PyTorch, so that one expression runs on both."""

import contextlib

import numpy as np
import torch
import torch.nn.functional as F

from c_api import BATCH


def resolve(sizes, batch):
    return tuple(size if size > 0 else size // BATCH * batch for size in sizes)


def or_else(pair, default):
    return tuple(size or fallback for size, fallback in zip(pair, default, strict=True))


@contextlib.contextmanager
def default_to_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


class TorchOps:
    """PyTorch's default type stands in for float32. Unlisted names are PyTorch's own."""

    def __init__(self, batch):
        self.batch = batch

    def __getattr__(self, name):
        return getattr(torch, name, None) or getattr(F, name)

    def constant(self, value):
        return torch.tensor(value)

    def size(self, size):
        return torch.tensor(*resolve([size], self.batch))

    def iota(self, size):
        return torch.arange(*resolve([size], self.batch))

    def equal(self, a, b):
        return a == b

    def cast(self, x, dtype):
        named = getattr(torch, np.dtype(dtype).name)
        return x.to(torch.get_default_dtype() if named is torch.float32 else named)

    def softplus(self, x):
        return F.softplus(x, threshold=50)  # The default of 20 is exact only in float32.

    def reshape(self, x, sizes):
        return x.reshape(resolve(sizes, self.batch))

    def broadcast(self, x, sizes):
        return x.expand(resolve(sizes, self.batch))

    def slice(self, x, axis, start, length, step):
        start, length = resolve((start, length), self.batch)
        return x.movedim(axis, 0)[start::step][:length].movedim(0, axis)

    def pad(self, x, axis, before, after, value):
        return F.pad(x.movedim(axis, -1), (before, after), value=value).movedim(-1, axis)

    def gather(self, x, axis, indices):
        return x.take_along_dim(indices, axis)

    def scatter_add(self, x, axis, indices, length):
        sizes = [*x.shape]
        (sizes[axis],) = resolve([length], self.batch)
        return x.new_zeros(sizes).scatter_add(axis, indices.expand_as(x), x)

    def sum(self, x, axes, keep):
        return x.sum(axes, keep) if axes else x

    def mean(self, x, axes, keep):
        return x.mean(axes, keep) if axes else x

    def max(self, x, axes, keep):
        return x.amax(axes, keep) if axes else x

    def mean_and_variance(self, x, axes, keep):
        return x.mean(axes, keep), x.var(axes, correction=0, keepdim=keep)

    def normalize(self, x, axes, epsilon):
        mean, variance = self.mean_and_variance(x, axes, True)
        return (x - mean) / torch.sqrt(variance + epsilon)

    def conv2d(self, x, weight, options):
        stride, dilation = or_else(options.stride, (1, 1)), or_else(options.dilation, (1, 1))
        return F.conv2d(x, weight, None, stride, [*options.padding], dilation, options.groups or 1)

    def conv_transpose2d(self, x, weight, options, *extra):
        stride, dilation = or_else(options.stride, (1, 1)), or_else(options.dilation, (1, 1))
        padding, groups = [*options.padding], options.groups or 1
        return F.conv_transpose2d(x, weight, None, stride, padding, extra, groups, dilation)

    def max_pool2d(self, x, options):
        dilation = or_else(options.dilation, (1, 1))
        return F.max_pool2d(x, *self._window(options), dilation, options.ceil_mode)

    def avg_pool2d(self, x, options):
        padding_counts = not options.exclude_padding
        return F.avg_pool2d(x, *self._window(options), options.ceil_mode, padding_counts)

    @staticmethod
    def _window(options):
        return [*options.window], or_else(options.stride, options.window), [*options.padding]
