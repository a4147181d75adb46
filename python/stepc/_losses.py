"""Losses that work in eager PyTorch too, and compile once for any batch size."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .errors import InputError, ShapeError


def nt_xent(z1: Tensor, z2: Tensor, temperature: float | Tensor = 0.5) -> Tensor:
    """SimCLR's loss for two views [B, D] of the same samples, which need not be normalised.

    Each of the 2B rows must pick its other view by cosine similarity. The result is the mean of
    their cross-entropies.
    """
    if z1.ndim != 2 or z1.shape != z2.shape:
        raise ShapeError(f"nt_xent needs two views [B, D], not {[*z1.shape]} and {[*z2.shape]}")
    if not isinstance(temperature, Tensor) and not temperature > 0:
        raise InputError(f"nt_xent's temperature must be above 0, not {temperature!r}")
    z = F.normalize(torch.cat([z1, z2]), dim=1)
    rows = torch.arange(z.shape[0], device=z.device)
    logits = (z @ z.T / temperature).masked_fill(rows[:, None] == rows, -torch.inf)
    samples = torch.arange(z1.shape[0], device=z.device)
    return F.cross_entropy(logits, torch.cat([samples + z1.shape[0], samples]))
