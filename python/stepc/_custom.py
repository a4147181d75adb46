"""stepc.custom_op: an operation on NumPy arrays, in eager PyTorch and under capture."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.overrides import handle_torch_function, has_torch_function

from ._native import MAX_CUSTOM_TENSORS
from .errors import InputError, ShapeError, UnsupportedError

# NumPy's kinds of type that convert to each type of result.
_KINDS = {torch.float32: "f", torch.float64: "f", torch.int64: "iu", torch.bool: "b"}


def _copies(tensors: Sequence[Tensor | None]) -> tuple[Any, ...]:
    """The callback may keep them, and an exception's traceback will."""
    return tuple(None if x is None else x.detach().resolve_neg().numpy().copy() for x in tensors)


@dataclass(frozen=True, eq=False)
class CustomOp:
    """Call it with tensors. Make one with stepc.custom_op."""

    name: str
    forward: Callable[..., Any]
    gradient: Callable[..., Any] | None
    shape: Callable[..., Any] | None
    dtypes: tuple[torch.dtype, ...] | torch.dtype
    constant_inputs: frozenset[int]
    constant_outputs: frozenset[int]

    def __call__(self, *inputs: Tensor | float) -> Any:
        if not 1 <= len(inputs) <= MAX_CUSTOM_TENSORS:
            raise InputError(f"{self} takes 1 to {MAX_CUSTOM_TENSORS} inputs, not {len(inputs)}")
        outputs = apply(self, *map(self._as_tensor, inputs))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def __repr__(self) -> str:
        return f"the custom operation '{self.name}'"

    def __deepcopy__(self, _: object) -> "CustomOp":
        return self

    def _as_tensor(self, given: Any) -> Tensor:
        if isinstance(given, bool | int | float | torch.SymInt | torch.SymFloat):
            return torch.full((), given)
        if not isinstance(given, Tensor):
            raise InputError(f"{self} takes tensors and numbers, not a {type(given).__name__}")
        return given if given.is_floating_point() or given.dtype == torch.bool else given.long()

    def new_outputs(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Zeros, as the shape rule has them."""
        given = [tuple(x.shape) for x in inputs]
        ruled = self.shape(*given) if self.shape else given[0]
        has_several = isinstance(ruled, list | tuple) and all(
            isinstance(x, list | tuple) for x in ruled or [None]
        )
        shapes = ruled if has_several else [ruled]
        if len(shapes) > MAX_CUSTOM_TENSORS or not all(
            isinstance(shape, list | tuple)
            and all(isinstance(n, torch.SymInt) or (isinstance(n, int) and n > 0) for n in shape)
            for shape in shapes
        ):
            raise ShapeError(
                f"the shape rule of {self} must return a tuple of positive sizes, or up to "
                f"{MAX_CUSTOM_TENSORS} such tuples, not {ruled!r}"
            )
        dtypes = self.dtypes if isinstance(self.dtypes, tuple) else [self.dtypes] * len(shapes)
        if len(dtypes) != len(shapes):
            raise InputError(f"{self} has {len(shapes)} shapes but {len(dtypes)} types")
        for what, count in (("constant_inputs", len(inputs)), ("constant_outputs", len(shapes))):
            if beyond := sorted(getattr(self, what) - set(range(count))):
                raise InputError(f"{what} of {self} has {beyond}, but there are only {count}")
        return [torch.zeros(shape, dtype=x) for shape, x in zip(shapes, dtypes, strict=True)]

    def run_forward(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self._store("forward", "output", self.forward(*_copies(inputs)), outputs)

    def run_gradient(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        output_gradients: Sequence[Tensor | None],
        input_gradients: Sequence[Tensor | None],
    ) -> None:
        if self.gradient is None:
            raise UnsupportedError(f"{self} has no gradient")
        results = self.gradient(*map(_copies, (inputs, outputs, output_gradients)))
        self._store("gradient", "input", results, input_gradients)

    def _store(
        self, callback: str, each: str, returned: Any, targets: Sequence[Tensor | None]
    ) -> None:
        import numpy as np  # Nothing else in the package needs it.

        results = returned if isinstance(returned, list | tuple) else [returned]
        if len(results) != len(targets):
            wanted = "1 result" if len(targets) == 1 else f"{len(targets)} results"
            raise ShapeError(
                f"the {callback} of {self} must return {wanted}, one for each {each}, "
                f"not {len(results)}"
            )
        for index, (result, target) in enumerate(zip(results, targets, strict=True)):
            if target is None:
                continue
            array, what = np.asarray(result), f"result {index} of the {callback} of {self}"
            if array.dtype.kind not in _KINDS[target.dtype]:
                given = type(result).__name__ if array.dtype == object else array.dtype
                raise InputError(f"{what} must be an array of {target.numpy().dtype}, not {given}")
            if array.shape != target.shape:
                raise ShapeError(f"{what} must be {[*target.shape]}, not {[*array.shape]}")
            target.numpy()[...] = array


def _are_differentiable(tensors: Sequence[Tensor], constant: Collection[int]) -> list[bool]:
    return [x.is_floating_point() and index not in constant for index, x in enumerate(tensors)]


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, op: CustomOp, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = op.new_outputs(inputs)
        op.run_forward(inputs, outputs)
        context.op, context.input_count = op, len(inputs)
        context.varies = _are_differentiable(outputs, op.constant_outputs)
        context.save_for_backward(*inputs, *outputs)
        pairs = zip(outputs, context.varies, strict=True)
        context.mark_non_differentiable(*(x for x, varies in pairs if not varies))
        return tuple(outputs)

    @staticmethod
    @once_differentiable
    def backward(context: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        op, saved, count = context.op, context.saved_tensors, context.input_count
        inputs, outputs = saved[:count], saved[count:]
        pairs = zip(inputs, _are_differentiable(inputs, op.constant_inputs), strict=True)
        results = [torch.zeros_like(x) if varies else None for x, varies in pairs]
        known = [x if varies else None for x, varies in zip(given, context.varies, strict=True)]
        op.run_gradient(inputs, outputs, known, results)
        return None, *results


def apply(op: CustomOp, *inputs: Tensor) -> Sequence[Tensor]:
    """Capture sees this call, and makes `traced` of it."""
    outputs: Sequence[Tensor]
    if has_torch_function(inputs):
        outputs = handle_torch_function(apply, inputs, op, *inputs)
    else:
        cut = (x.detach() if index in op.constant_inputs else x for index, x in enumerate(inputs))
        outputs = _Eager.apply(op, *cut)
    return outputs


# ---- Under capture, a call is one node that names its operation by a number ----

_library = torch.library.Library("stepc", "DEF")  # type: ignore[no-untyped-call]
_library.define("custom(int number, Tensor[] inputs, Tensor[] like) -> Tensor[]")  # type: ignore[no-untyped-call]
torch.library.register_fake(
    "stepc::custom", lambda number, inputs, like: [*map(torch.empty_like, like)], lib=_library
)
NUMBERED: list[CustomOp] = []


def traced(op: CustomOp, *inputs: Tensor) -> Any:
    NUMBERED.append(op)
    return torch.ops.stepc.custom(len(NUMBERED) - 1, list(inputs), op.new_outputs(inputs))


@contextlib.contextmanager
def numbering() -> Iterator[None]:
    """Around one capture at a time."""
    first = len(NUMBERED)
    try:
        yield
    finally:
        del NUMBERED[first:]


def _dtype_of(given: Any) -> torch.dtype:
    name = getattr(given, "__name__", str(given)).removeprefix("torch.")
    for dtype in _KINDS:
        if str(dtype) == f"torch.{name}":
            return dtype
    raise InputError(f"dtype must be float32, float64, int64 or bool, not {given!r}")


def custom_op(
    name: str,
    forward: Callable[..., Any],
    gradient: Callable[..., Any] | None = None,
    *,
    shape: Callable[..., Any] | None = None,
    dtype: Any = torch.float32,
    constant_inputs: Collection[int] = (),
    constant_outputs: Collection[int] = (),
) -> CustomOp:
    """Makes an operation on tensors from functions on NumPy arrays.

    Args:
        name: for reports and errors.
        forward: `forward(*inputs)` returns an array, or a tuple of them.
        gradient: `gradient(inputs, outputs, output_gradients)` takes three tuples, and returns a
            gradient for each input. What is not differentiable has None.
        shape: `shape(*input_shapes)` returns the output's shape, or a list of shapes. The batch
            size in them may be symbolic. None gives one output in the first input's shape.
        dtype: of every output, or a list with one for each.
        constant_inputs, constant_outputs: positions of those that are not differentiable.
            Integers and booleans never are.
    """
    if not isinstance(name, str) or not name or "\0" in name:
        raise InputError(f"a custom operation's name must be text, not {name!r}")
    for what, given in (("forward", forward), ("gradient", gradient), ("shape", shape)):
        if not callable(given) and (given is not None or what == "forward"):
            raise InputError(f"{what} of '{name}' must be a function, not {given!r}")
    positions = (constant_inputs, constant_outputs)
    if not all(isinstance(x, Collection) and all(type(i) is int for i in x) for x in positions):
        raise InputError(f"the constant inputs and outputs of '{name}' must be lists of positions")
    dtypes = tuple(map(_dtype_of, dtype)) if isinstance(dtype, list | tuple) else _dtype_of(dtype)
    return CustomOp(name, forward, gradient, shape, dtypes, *map(frozenset, positions))
