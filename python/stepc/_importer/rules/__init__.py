"""Importing these fills the table: one module for each family of operations."""

from . import (
    activations,
    creation,
    elementwise,
    indexing,
    losses,
    normalization,
    products,
    reductions,
    resampling,
    views,
    windows,
)

__all__ = [
    "activations",
    "creation",
    "elementwise",
    "indexing",
    "losses",
    "normalization",
    "products",
    "reductions",
    "resampling",
    "views",
    "windows",
]
