"""What a step carries from call to call besides the model's and the optimizer's state."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._options import Options
from .errors import InputError

PASSES, LOSS_SCALE = "stepc.random.passes", "stepc.loss_scale"
SEED_LIMIT = 1 << 53
_SEED = "stepc.random.seed"
_FIRST_LOSS_SCALE = 2.0**15
_STATE_FORMAT = 1
_COUNTS = ("format", "seed", "random_passes", "steps")  # What every release has saved.
_PARTIAL = {"options": dict, "parameters": dict, "tables": list, "statistics": list}


@dataclass(frozen=True)
class Declared:
    """A variable that the library adds for itself, such as a counter or an accumulator."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    first_value: float


def _scalar(value: float, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(value, dtype=dtype, device="cpu")


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and 0 <= value < SEED_LIMIT


class Progress:
    """All training programs of a step run on these tensors."""

    def __init__(self, options: Options, seed: int) -> None:
        self._options = options
        self.random = {
            _SEED: _scalar(seed % SEED_LIMIT, torch.int64),
            PASSES: _scalar(0, torch.int64),
        }
        self.steps = self.skipped_steps = 0
        self.partial: dict[str, Any] | None = None  # What an unfinished accumulation holds.
        self.variables = self._with_loss_scale({}, _FIRST_LOSS_SCALE)  # A new dict after loading.
        self._first_values: dict[str, float] = {}

    def _with_loss_scale(self, variables: dict[str, Tensor], scale: float) -> dict[str, Tensor]:
        if self._options.scales_loss:
            variables[LOSS_SCALE] = _scalar(scale, torch.float64)
        return variables

    @property
    def loss_scale(self) -> float:
        return float(self.variables.get(LOSS_SCALE, 1))

    def lend(self, wanted: Mapping[str, Declared]) -> dict[str, Tensor]:
        """Each in the layout that this program was compiled for."""
        for name, declared in wanted.items():
            self._first_values[name] = declared.first_value
            held = self.variables.get(name)
            if held is not None and (held.dtype, held.shape) != (declared.dtype, declared.shape):
                held = None  # It was for a parameter that has since been replaced.
            if held is None or held.stride() != declared.strides:
                with torch.inference_mode(False):
                    new = torch.empty_strided(
                        declared.shape, declared.strides, dtype=declared.dtype, device="cpu"
                    )
                    new.fill_(declared.first_value) if held is None else new.copy_(held)
                self.variables[name] = new
        return {name: self.variables[name] for name in wanted}

    def lend_sums(self, parameters: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The accumulators, which are quickest in their parameters' layouts."""
        return self.lend(
            {
                f"stepc.accumulated.{name}": Declared(x.dtype, tuple(x.shape), x.stride(), 0)
                for name, x in parameters.items()
            }
        )

    def _is_needed(self, name: str, tensor: Tensor) -> bool:
        if tensor.ndim:
            return self.partial is not None
        return name != LOSS_SCALE and tensor.item() != self._first_values.get(name)

    def state_dict(self) -> dict[str, Any]:
        return {
            "format": _STATE_FORMAT,
            "seed": int(self.random[_SEED]),
            "random_passes": int(self.random[PASSES]),
            "steps": self.steps,
            "skipped_steps": self.skipped_steps,
            "loss_scale": self.loss_scale if self._options.scales_loss else None,
            "partial_accumulation": copy.deepcopy(self.partial),
            "variables": {
                name: tensor.clone()
                for name, tensor in sorted(self.variables.items())
                if self._is_needed(name, tensor)
            },
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._check(state)
        with torch.inference_mode(False):
            variables = {name: x.detach().clone() for name, x in state.get("variables", {}).items()}
        scale = state.get("loss_scale") or _FIRST_LOSS_SCALE
        self.variables = self._with_loss_scale(variables, scale)
        self.partial = copy.deepcopy(state.get("partial_accumulation"))
        self.random[_SEED].fill_(state["seed"])
        self.random[PASSES].fill_(state["random_passes"])
        self.steps, self.skipped_steps = state["steps"], state.get("skipped_steps", 0)

    def _check(self, state: Mapping[str, Any]) -> None:
        given = state if isinstance(state, Mapping) else {}
        if isinstance(given.get("format"), int) and given["format"] > _STATE_FORMAT:
            raise InputError(f"this state has format {given['format']}, from a newer stepc")
        variables, partial = given.get("variables", {}), given.get("partial_accumulation")
        has_partial = isinstance(partial, dict) and all(
            isinstance(partial.get(key), kind) for key, kind in _PARTIAL.items()
        )
        if not (
            all(map(_is_count, [*map(given.get, _COUNTS), given.get("skipped_steps", 0)]))
            and isinstance(variables, Mapping)
            and all(isinstance(x, Tensor) and x.is_cpu for x in variables.values())
            and (partial is None or has_partial)
        ):
            raise InputError(
                f"this is no result of step.state_dict(), which has the keys {[*self.state_dict()]}"
            )
        known = [*self.state_dict()]
        if unknown := [key for key in given if key not in known]:
            raise InputError(f"this state has the unknown keys {unknown}; a step's are {known}")
        scale = given.get("loss_scale")
        if scale is not None and not (isinstance(scale, int | float) and 0 < scale < float("inf")):
            raise InputError(f"loss_scale must be a finite number above 0, not {scale!r}")
        if partial is not None and partial["options"] != self.accumulation_options:
            raise InputError(
                f"this state holds a partial accumulation for {partial['options']}, but the step "
                f"has {self.accumulation_options}; call step.flush() before saving"
            )

    @property
    def accumulation_options(self) -> dict[str, Any]:
        return {"precision": self._options.precision, "accumulate": int(self._options.accumulate)}
