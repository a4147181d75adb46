"""Importing these fills the table: one module for each family of operations."""

from . import (
    activations,
    convolution,
    creation,
    custom,
    elementwise,
    indexing,
    losses,
    normalization,
    ordering,
    pooling,
    products,
    randomness,
    reductions,
    resampling,
    transcendental,
    views,
)

__all__ = [
    "activations",
    "convolution",
    "creation",
    "custom",
    "elementwise",
    "indexing",
    "losses",
    "normalization",
    "ordering",
    "pooling",
    "products",
    "randomness",
    "reductions",
    "resampling",
    "transcendental",
    "views",
]
