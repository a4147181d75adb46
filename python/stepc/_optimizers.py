"""Reads torch.optim objects for the library's parameter groups, and lends it their state."""

import ctypes
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer, RMSprop

from . import _native as native
from ._inventory import Inventory
from .errors import InputError, ShapeError, UnsupportedError

_ADAM_OPTIONS = {"betas", "eps", "amsgrad", "decoupled_weight_decay"}
_OPTIONS: dict[type, set[str]] = {
    SGD: {"momentum", "dampening", "nesterov"},
    Adam: _ADAM_OPTIONS,
    AdamW: _ADAM_OPTIONS,
    RMSprop: {"alpha", "eps", "momentum", "centered"},
}
# The last three only choose among PyTorch's implementations.
_COMMON_OPTIONS = {"lr", "weight_decay", "maximize", "foreach", "fused", "capturable"}
_SCALAR_STATE = ("step", "has_momentum")


@dataclass(frozen=True)
class Group:
    """All of a parameter group that is compiled in, as in stepc_parameter_group."""

    algorithm: str
    parameters: tuple[str, ...]
    has_momentum: bool
    has_dampening: bool
    nesterov: bool
    amsgrad: bool
    centered: bool
    maximize: bool

    @property
    def state_keys(self) -> list[str]:
        keys = {
            "step": self.algorithm != "sgd",
            "exp_avg": self.algorithm.startswith("adam"),
            "exp_avg_sq": self.algorithm.startswith("adam"),
            "max_exp_avg_sq": self.amsgrad,
            "square_avg": self.algorithm == "rmsprop",
            "momentum_buffer": self.has_momentum,
            "grad_avg": self.centered,
        }
        return [key for key, is_kept in keys.items() if is_kept]


def as_native(groups: Sequence[Group]) -> native.GroupOptions:
    converted = (native.ParameterGroup * len(groups))()
    for index, group in enumerate(groups):
        names = (ctypes.c_char_p * len(group.parameters))(*map(str.encode, group.parameters))
        fields = vars(group) | {"algorithm": group.algorithm.encode(), "parameters": names}
        converted[index] = native.ParameterGroup(**fields, parameter_count=len(names))
    return native.GroupOptions(converted, len(groups))


@dataclass
class Lease:
    """The tensors for one step. New state reaches the optimizer only if that step succeeds."""

    groups: list[Group] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    new_state: list[tuple[Optimizer, Tensor, str, Tensor]] = field(default_factory=list)


class Optimizers:
    def __init__(self, given: Optimizer | Sequence[Optimizer] | None) -> None:
        listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
        self._optimizers: list[Any] = list(listed)
        self._scalars: dict[str, tuple[ctypes.c_double, Tensor]] = {}
        for optimizer in self._optimizers:
            kind = type(optimizer)
            if kind not in _OPTIONS:
                looks_right = "optimizer" in " ".join(c.__name__ for c in kind.__mro__).lower()
                raise (UnsupportedError if looks_right else InputError)(
                    f"{kind.__module__}.{kind.__name__} is not an optimizer that stepc has; use "
                    "SGD, Adam, AdamW or RMSprop from torch.optim"
                )
        for optimizer, options in self._groups():
            self._check_options(optimizer, options)

    def __bool__(self) -> bool:
        return bool(self._optimizers)

    def _groups(self) -> Iterator[tuple[Optimizer, dict[str, Any]]]:
        return ((o, options) for o in self._optimizers for options in o.param_groups)

    def parameters(self) -> list[Tensor]:
        return [parameter for _, options in self._groups() for parameter in options["params"]]

    @property
    def has_hooks(self) -> bool:
        return any(
            o._optimizer_step_pre_hooks or o._optimizer_step_post_hooks for o in self._optimizers
        )

    @staticmethod
    def _check_options(optimizer: Optimizer, options: dict[str, Any]) -> None:
        """Keys that the optimizer has no default for are the user's own, such as a group's name."""
        for key in optimizer.defaults.keys() - _COMMON_OPTIONS - _OPTIONS[type(optimizer)]:
            if options.get(key):
                raise UnsupportedError(
                    f"{type(optimizer).__name__}'s option {key}={options[key]!r} is not supported"
                )

    def _scalar(self, name: str, value: Any) -> Tensor:
        if name not in self._scalars:
            tensor = torch.zeros((), dtype=torch.float64)
            self._scalars[name] = (ctypes.c_double.from_address(tensor.data_ptr()), tensor)
        self._scalars[name][0].value = float(value)
        return self._scalars[name][1]

    def lease(self, inventory: Inventory, trained: Collection[str]) -> Lease:
        lease = Lease()
        for index, (optimizer, given) in enumerate(self._groups()):
            self._check_options(optimizer, given)
            options = {key: given[key] for key in optimizer.defaults.keys() & given.keys()}
            names = (inventory.name_of(parameter) for parameter in given["params"])
            group = _group_of(optimizer, options, tuple(x for x in names if x in trained))
            lease.groups.append(group)
            prefix = f"optimizer.{index}"
            options |= dict(zip(("beta1", "beta2"), options.get("betas", ()), strict=False))
            for key in (
                "lr",
                "weight_decay",
                "momentum",
                "dampening",
                "eps",
                "alpha",
                "beta1",
                "beta2",
            ):
                if key in options:
                    lease.tensors[f"{prefix}.{key}"] = self._scalar(f"{prefix}.{key}", options[key])
            for name in group.parameters:
                for key, tensor in _state_of(optimizer, group, name, inventory, lease):
                    lease.tensors[f"{prefix}.{key}.{name}"] = tensor
        return lease

    def commit(self, lease: Lease) -> None:
        for optimizer, parameter, key, tensor in lease.new_state:
            optimizer.state[parameter][key] = tensor
        for optimizer in self._optimizers:
            optimizer._opt_called = True  # What a scheduler looks at before it warns of the order.


def _group_of(optimizer: Optimizer, options: dict[str, Any], parameters: tuple[str, ...]) -> Group:
    algorithm = type(optimizer).__name__.lower()
    if "decoupled_weight_decay" in options:
        algorithm = "adamw" if options["decoupled_weight_decay"] else "adam"
    has_momentum = bool(options.get("momentum"))
    return Group(
        algorithm,
        parameters,
        has_momentum,
        has_dampening=has_momentum and bool(options.get("dampening")),
        **{key: bool(options.get(key)) for key in ("nesterov", "amsgrad", "centered", "maximize")},
    )


def _state_of(
    optimizer: Optimizer, group: Group, name: str, inventory: Inventory, lease: Lease
) -> Iterator[tuple[str, Tensor]]:
    parameter = inventory.tensors[name]
    state = optimizer.state.get(parameter, {})
    if group.has_dampening:
        yield "has_momentum", torch.tensor(float(state.get("momentum_buffer") is not None))
    for key in group.state_keys:
        held = state.get(key)
        is_scalar = key in _SCALAR_STATE
        shape, strides = ((), ()) if is_scalar else (parameter.shape, parameter.stride())
        if isinstance(held, Tensor) and held.shape != shape:
            raise ShapeError(
                f"the optimizer's {key} for '{name}' is {list(held.shape)}, not {list(shape)}"
            )
        if isinstance(held, Tensor) and (held.dtype, held.stride()) == (torch.float32, strides):
            yield key, held
            continue
        # State in the parameter's own layout is what the step was compiled for.
        with torch.inference_mode(False):
            tensor = torch.empty_strided(shape, strides, dtype=torch.float32)
            tensor.copy_(torch.as_tensor(0 if held is None else held))
        lease.new_state.append((optimizer, parameter, key, tensor))
        yield key, tensor
