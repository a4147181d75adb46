"""The optimizer classes that the library has, and what each keeps in its groups and its state."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from . import _native as native
from .errors import InputError, UnsupportedError


@dataclass(frozen=True)
class Algorithm:
    name: str
    numbers: str  # Options whose values a step reads as it runs.
    switches: str  # Options of which it is compiled in whether they are on.
    state: str = ""  # What each parameter has, whatever the switches.


_ADAM = Algorithm(
    "adam",
    "lr weight_decay eps betas",
    "maximize amsgrad decoupled_weight_decay",
    "step exp_avg exp_avg_sq",
)
_ALGORITHMS = {
    "torch.optim.SGD": Algorithm(
        "sgd",
        "lr weight_decay momentum dampening",
        "maximize momentum dampening nesterov weight_decay",
    ),
    "torch.optim.Adam": _ADAM,
    "torch.optim.AdamW": _ADAM,
    "torch.optim.SparseAdam": Algorithm("sparse_adam", "lr eps betas", "maximize", _ADAM.state),
    "torch.optim.RMSprop": Algorithm(
        "rmsprop",
        "lr weight_decay eps alpha momentum",
        "maximize momentum centered",
        "step square_avg",
    ),
    "torch.optim.Adagrad": Algorithm(
        "adagrad",
        "lr weight_decay eps lr_decay",
        "maximize weight_decay initial_accumulator_value",
        "step sum",
    ),
    "timm.optim.Lars": Algorithm(
        "lars",
        "lr weight_decay momentum dampening eps trust_coeff",
        "momentum dampening nesterov trust_clip always_adapt",
    ),
    "timm.optim.Lamb": Algorithm(
        "lamb",
        "lr weight_decay eps max_grad_norm max_lr_snapshot betas",
        "max_grad_norm trust_clip always_adapt bias_correction grad_averaging caution "
        "decoupled_decay corrected_weight_decay",
        "exp_avg exp_avg_sq",
    ),
}


def algorithm_of(optimizer: object) -> Algorithm:
    kind = type(optimizer)
    for path, algorithm in _ALGORITHMS.items():
        module, _, name = path.rpartition(".")
        if kind is getattr(sys.modules.get(module), name, None):
            return algorithm
    # Keras's optimizers, and wrappers of PyTorch's, have no common base.
    if any("optimizer" in base.__name__.lower() for base in kind.__mro__):
        raise UnsupportedError(
            f"stepc does not have the optimizer {kind.__module__}.{kind.__name__}; use one of "
            f"{', '.join(_ALGORITHMS)}, and not a subclass"
        )
    given = f"the class {optimizer.__name__}" if isinstance(optimizer, type) else kind.__name__
    raise InputError(
        f"the optimizer must be a torch.optim object, a list of them or None, not {given}"
    )


@dataclass(frozen=True)
class Group:
    """All of a parameter group that is compiled in."""

    algorithm: Algorithm
    parameters: tuple[str, ...]
    tables: tuple[str, ...]  # Those among them that are updated by rows.
    switches: frozenset[str]  # Those that are on.
    owner: int  # The number of its optimizer, from 1.

    @staticmethod
    def of(
        algorithm: Algorithm, on: Sequence[str], trained: dict[str, bool], owner: int
    ) -> "Group":
        """`trained` tells of each parameter whether its gradient is sparse in PyTorch."""
        if algorithm.name == "sparse_adam" and not all(trained.values()):
            dense = ", ".join(repr(name) for name, is_sparse in trained.items() if not is_sparse)
            raise InputError(
                f"SparseAdam needs sparse gradients, but that of {dense} is dense. Use Adam, or "
                "read it only by Embedding(sparse=True), with indices that all grow with the batch "
                "or all do not"
            )
        # Momentum and decay move every row.
        by_rows = algorithm.name in ("sgd", "adagrad", "sparse_adam") and not (
            {"momentum", "weight_decay"} & set(on)
        )
        tables = tuple(name for name, is_sparse in trained.items() if is_sparse and by_rows)
        switches = set(on) - {"weight_decay", "initial_accumulator_value"}
        if "momentum" not in switches:
            switches.discard("dampening")
        return Group(algorithm, tuple(trained), tables, frozenset(switches), owner)

    @property
    def state_keys(self) -> list[str]:
        extra = {"amsgrad": "max_exp_avg_sq", "momentum": "momentum_buffer", "centered": "grad_avg"}
        return self.algorithm.state.split() + [x for on, x in extra.items() if on in self.switches]

    def as_native(self) -> native.ParameterGroup:
        on, is_lamb = self.switches, self.algorithm.name == "lamb"
        same = {name: True for name, *_ in native.ParameterGroup._fields_ if name in on}
        return native.ParameterGroup(
            algorithm=b"adamw" if "decoupled_weight_decay" in on else self.algorithm.name.encode(),
            parameters=native.strings(self.parameters),
            parameter_count=len(self.parameters),
            has_momentum="momentum" in on,
            has_dampening="dampening" in on,
            no_bias_correction=is_lamb and "bias_correction" not in on,
            no_grad_averaging=is_lamb and "grad_averaging" not in on,
            norm_set=self.owner if "max_grad_norm" in on else 0,
            **same,
        )


def as_native(groups: Sequence[Group]) -> native.Optimizer:
    converted = (native.ParameterGroup * len(groups))(*map(Group.as_native, groups))
    options = native.GroupOptions(converted, len(groups))
    optimizer: native.Optimizer = native.groups(options)
    optimizer.borrowed = options
    return optimizer
