"""How far results are from the expected ones."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

# Some true gradients are zero, so each tensor's norm gets this share of the largest norm added.
FLOOR = 1e-4


def relative_errors(
    actual: Mapping[str, ArrayLike], expected: Mapping[str, ArrayLike]
) -> dict[str, float]:
    """For each expected tensor, the norm of the error over the tensor's norm plus the floor.

    NaN and infinities must match exactly, or the error is infinite. They count in no norm.
    """
    differences, norms = {}, {}
    for name, tensor in expected.items():
        want = np.asarray(tensor, np.float64)
        got = np.asarray(actual[name], np.float64)
        assert got.shape == want.shape, f"{name} has shape {got.shape}, not {want.shape}"
        finite = np.isfinite(want)
        norms[name] = np.linalg.norm(want[finite])
        if np.isfinite(got[finite]).all() and np.array_equal(
            got[~finite], want[~finite], equal_nan=True
        ):
            differences[name] = np.linalg.norm(got[finite] - want[finite])
        else:
            differences[name] = np.inf
    floor = max(FLOOR * max(norms.values()), np.finfo(np.float32).tiny)
    return {name: float(differences[name] / (norms[name] + floor)) for name in expected}


def assert_close(
    actual: Mapping[str, ArrayLike], expected: Mapping[str, ArrayLike], tolerance: float
) -> None:
    """Compares tensors of one kind, such as all gradients, and names the worst offenders."""
    errors = relative_errors(actual, expected)
    wrong = sorted((name for name in errors if errors[name] > tolerance), key=errors.__getitem__)
    worst = ", ".join(f"{name} by {errors[name]:.2g}" for name in reversed(wrong[-10:]))
    assert not wrong, f"{len(wrong)} of {len(errors)} tensors are off by over {tolerance}: {worst}"
