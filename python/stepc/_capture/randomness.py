"""Random numbers that the step cannot draw itself, and which would be the same in every step."""

import contextlib
import functools
import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import torch

from .._refusal import Refusal
from ..errors import CompileWarning
from .watch import Findings, Locator

_DRAW = (
    "a draw from Python's or NumPy's random numbers, which would be the same in every step; use "
    "torch.rand, or draw outside and pass the result as an argument"
)
SEEDING = "a generator or seed of its own; draws follow stepc.compile's seed"


def _states(values: Iterable[Any]) -> list[str]:
    numpy = sys.modules.get("numpy")
    states = []
    for value in values:
        if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            states.append(str(value.getstate()))
        elif numpy and isinstance(value, numpy.random.Generator):
            states.append(str(value.bit_generator.state))
        elif numpy and isinstance(value, numpy.random.RandomState):
            states.append(str(value.get_state(legacy=False)))
    return states


def _shared_generators() -> dict[Any, Any]:
    """By the module whose functions are its methods."""
    numpy = sys.modules.get("numpy")
    modules = [random, numpy.random] if numpy else [random]
    return {module: module.shuffle.__self__ for module in modules}


@contextlib.contextmanager
def _keras_draws_from_torch() -> Iterator[None]:
    """Keras seeds a generator from a variable for each draw. Fixed seeds stay, to be refused."""
    backend: Any = sys.modules.get("keras.src.backend.torch.random")
    with contextlib.ExitStack() as patches:
        if usual := getattr(backend, "torch_seed_generator", None):
            patches.enter_context(
                mock.patch.object(
                    backend,
                    "torch_seed_generator",
                    lambda seed: usual(seed) if isinstance(seed, int) else None,
                )
            )
        yield


@contextlib.contextmanager
def foreign_randomness(findings: Findings, locate: Locator, held: list[Any]) -> Iterator[None]:
    """`held` are the values in the model, among which may be generators."""

    def refusing(what: str, function: Callable[..., Any], *, if_unseeded: bool = False) -> Any:
        @functools.wraps(function)
        def refused(*args: Any, **kwargs: Any) -> Any:
            if locate.is_capturing() and not (if_unseeded and (args or kwargs)):
                findings.refusals.append(Refusal(what, locate()))
            return None if what is SEEDING and locate.is_capturing() else function(*args, **kwargs)

        return refused

    shared = _shared_generators()
    replacements = [(torch, "manual_seed", refusing(SEEDING, torch.manual_seed))]
    for module, generator in shared.items():
        for name, value in list(vars(module).items()):
            is_draw = getattr(value, "__self__", None) is generator and "state" not in name
            if is_draw or name == "default_rng":
                replacements.append((module, name, refusing(_DRAW, value, if_unseeded=not is_draw)))
    before = _states(held), _states(shared.values())
    with contextlib.ExitStack() as patches, _keras_draws_from_torch():
        for replacement in replacements:
            patches.enter_context(mock.patch.object(*replacement))
        yield
    if any(refusal.what is _DRAW for refusal in findings.refusals):
        return
    # Functions that were imported by name get past the patches, and so do other threads.
    has_drawn = _states(shared.values()) != before[1]
    if _states(held) != before[0] or (has_drawn and threading.active_count() == 1):
        findings.refusals.append(Refusal(_DRAW))
    elif has_drawn:
        message = f"unless it came from another thread, the code has {_DRAW}"
        warnings.warn(message, CompileWarning, stacklevel=1)
