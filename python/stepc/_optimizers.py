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
from ._snapshot import Snapshot, are_identical
from .errors import InputError, ShapeError, UnsupportedError

# Options whose values a step reads as it runs.
_NUMBERS: dict[type, tuple[str, ...]] = {
    SGD: ("lr", "weight_decay", "momentum", "dampening"),
    Adam: ("lr", "weight_decay", "eps", "betas"),
    AdamW: ("lr", "weight_decay", "eps", "betas"),
    RMSprop: ("lr", "weight_decay", "eps", "alpha", "momentum"),
}
# Options of which it is compiled in whether they are on.
_SWITCHES: dict[type, tuple[str, ...]] = {
    SGD: ("maximize", "momentum", "dampening", "nesterov"),
    Adam: ("maximize", "amsgrad", "decoupled_weight_decay"),
    AdamW: ("maximize", "amsgrad", "decoupled_weight_decay"),
    RMSprop: ("maximize", "momentum", "centered"),
}
# These only choose among PyTorch's implementations.
_IGNORED = ("foreach", "fused", "capturable")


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


def as_native(groups: Sequence[Group]) -> native.Optimizer:
    converted = (native.ParameterGroup * len(groups))()
    for index, group in enumerate(groups):
        names = (ctypes.c_char_p * len(group.parameters))(*map(str.encode, group.parameters))
        fields = vars(group) | {"algorithm": group.algorithm.encode(), "parameters": names}
        converted[index] = native.ParameterGroup(**fields, parameter_count=len(names))
    options = native.GroupOptions(converted, len(groups))
    optimizer: native.Optimizer = native.groups(options)
    optimizer.borrowed = options
    return optimizer


@dataclass(eq=False)
class Lease:
    """The tensors for a step. New state reaches the optimizer only if that step succeeds."""

    groups: tuple[Group, ...] = ()
    numbers: dict[str, Tensor] = field(default_factory=dict)
    state: dict[str, Tensor] = field(default_factory=dict)
    new_state: list[tuple[Optimizer, Tensor, str, Tensor]] = field(default_factory=list)


def _check_kind(optimizer: object) -> None:
    kind = type(optimizer)
    if kind in _NUMBERS:
        return
    # Keras's optimizers, and wrappers of PyTorch's, have no common base.
    if any("optimizer" in base.__name__.lower() for base in kind.__mro__):
        raise UnsupportedError(
            f"stepc does not have the optimizer {kind.__module__}.{kind.__name__}; use SGD, Adam, "
            "AdamW or RMSprop from torch.optim, and not a subclass"
        )
    given = f"the class {optimizer.__name__}" if isinstance(optimizer, type) else kind.__name__
    raise InputError(
        f"the optimizer must be a torch.optim object, a list of them or None, not {given}"
    )


class _GroupReader:
    """Copies the numbers of the parameter group at one position to where steps read them."""

    def __init__(self, optimizer: Optimizer, index: int) -> None:
        kind = type(optimizer)
        self.optimizer, self.prefix = optimizer, f"optimizer.{index}"
        self._numbers, self._switches = _NUMBERS[kind], _SWITCHES[kind]
        # Keys that the optimizer has no default for are the user's own, such as a group's name.
        self._refused = optimizer.defaults.keys() - {*self._numbers, *self._switches, *_IGNORED}
        names = " ".join(self._numbers).replace("betas", "beta1 beta2").split()
        self._values = (ctypes.c_double * len(names))()
        tensors = torch.frombuffer(self._values, dtype=torch.float64)
        self.tensors = {f"{self.prefix}.{name}": tensors[i] for i, name in enumerate(names)}

    def read(self, options: dict[str, Any]) -> list[str]:
        """Returns the switches that are on."""
        name = type(self.optimizer).__name__
        for key in self._refused:
            if options.get(key):
                raise UnsupportedError(f"{name}'s option {key}={options[key]!r} is not supported")
        for index, key in enumerate(self._numbers):
            try:
                if key == "betas":
                    self._values[index], self._values[index + 1] = options[key]
                else:
                    self._values[index] = options[key]
            except (KeyError, TypeError, ValueError):
                wanted = "two numbers" if key == "betas" else "a number"
                raise InputError(
                    f"{name}'s option {key} must be {wanted}, not {options.get(key)!r}"
                ) from None
        return [key for key in self._switches if options.get(key)]


class Optimizers:
    def __init__(self, given: Optimizer | Sequence[Optimizer] | None) -> None:
        listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
        if given is not None and not listed:
            raise InputError("the list of optimizers is empty; pass None to train nothing")
        self._optimizers: list[Any] = list(listed)
        for optimizer in self._optimizers:
            _check_kind(optimizer)
        self._readers: list[_GroupReader] = []
        self._kept: tuple[Lease, list[list[str]], list[object], Snapshot] | None = None
        self._read_options()

    def __bool__(self) -> bool:
        return bool(self._optimizers)

    def _groups(self) -> list[tuple[Optimizer, dict[str, Any]]]:
        return [(o, options) for o in self._optimizers for options in o.param_groups]

    def parameters(self) -> list[Tensor]:
        return [parameter for _, options in self._groups() for parameter in options["params"]]

    @property
    def has_hooks(self) -> bool:
        return any(
            o._optimizer_step_pre_hooks or o._optimizer_step_post_hooks for o in self._optimizers
        )

    def _read_options(self) -> list[list[str]]:
        groups = self._groups()
        if not are_identical([o for o, _ in groups], [x.optimizer for x in self._readers]):
            self._kept = None
            self._readers = [_GroupReader(o, index) for index, (o, _) in enumerate(groups)]
        return [x.read(options) for x, (_, options) in zip(self._readers, groups, strict=True)]

    def lease(self, inventory: Inventory, trained: Collection[str]) -> Lease:
        """The same object as last time, with current numbers, if nothing else has changed."""
        switches = self._read_options()
        containers = [options["params"] for _, options in self._groups()]
        containers += [optimizer.state for optimizer in self._optimizers]
        sources = [inventory, trained, *containers]
        if self._kept:
            lease, old_switches, old_sources, snapshot = self._kept
            if (
                switches == old_switches
                and are_identical(sources, old_sources)
                and snapshot.holds()
            ):
                return lease
        self._kept = None
        lease = self._new_lease(inventory, trained, switches)
        if not lease.new_state:
            containers += [held for o in self._optimizers for held in o.state.values()]
            self._kept = lease, switches, sources, Snapshot(lease.state.values(), containers)
        return lease

    def _new_lease(
        self, inventory: Inventory, trained: Collection[str], switches: list[list[str]]
    ) -> Lease:
        lease, seen = Lease(), set()
        for reader, (optimizer, options), on in zip(
            self._readers, self._groups(), switches, strict=True
        ):
            names = tuple(x for x in map(inventory.name_of, options["params"]) if x in trained)
            group = _group_of(optimizer, on, names)
            lease.groups += (group,)
            lease.numbers |= reader.tensors
            for name in names:
                if name in seen:
                    raise UnsupportedError(
                        f"'{name}' is listed twice among the optimizers' parameters; list it once"
                    )
                seen.add(name)
                for key, tensor in _state_of(optimizer, group, name, inventory, lease):
                    lease.state[f"{reader.prefix}.{key}.{name}"] = tensor
        return lease

    def commit(self, lease: Lease) -> None:
        for optimizer, parameter, key, tensor in lease.new_state:
            optimizer.state[parameter][key] = tensor
        for optimizer in self._optimizers:
            optimizer._opt_called = True  # What a scheduler looks at before it warns of the order.


def _group_of(optimizer: Optimizer, on: list[str], parameters: tuple[str, ...]) -> Group:
    algorithm = type(optimizer).__name__.lower()
    if "decoupled_weight_decay" in optimizer.defaults:
        algorithm = "adamw" if "decoupled_weight_decay" in on else "adam"
    return Group(
        algorithm,
        parameters,
        has_momentum="momentum" in on,
        has_dampening="momentum" in on and "dampening" in on,
        **{key: key in on for key in ("nesterov", "amsgrad", "centered", "maximize")},
    )


def _new_tensor(shape: Sequence[int], strides: Sequence[int], value: Any) -> Tensor:
    with torch.inference_mode(False), torch.no_grad():
        tensor = torch.empty_strided(shape, strides, dtype=torch.float32, device="cpu")
        return tensor.copy_(value) if isinstance(value, Tensor) else tensor.fill_(value or 0)


def _state_of(
    optimizer: Optimizer, group: Group, name: str, inventory: Inventory, lease: Lease
) -> Iterator[tuple[str, Tensor]]:
    parameter = inventory.tensors[name]
    state = optimizer.state.get(parameter, {})
    if group.has_dampening:
        yield "has_momentum", _new_tensor((), (), state.get("momentum_buffer") is not None)
    for key in group.state_keys:
        held = state.get(key)
        shape, strides = ((), ()) if key == "step" else (parameter.shape, parameter.stride())
        if isinstance(held, Tensor) and held.shape != shape:
            raise ShapeError(
                f"the optimizer's {key} for '{name}' is {list(held.shape)}, not {list(shape)}"
            )
        if isinstance(held, Tensor) and held.layout is not torch.strided:
            held = held.to_dense()  # SGD's momentum, after an eager step with sparse gradients.
        elif (
            isinstance(held, Tensor)
            and held.is_cpu
            and (held.dtype, held.stride()) == (torch.float32, strides)
        ):
            yield key, held
            continue
        # State in the parameter's own layout is what the step was compiled for.
        tensor = _new_tensor(shape, strides, held)
        lease.new_state.append((optimizer, parameter, key, tensor))
        yield key, tensor
