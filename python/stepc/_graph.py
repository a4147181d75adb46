"""A graph of the library, built through its by-name entry point, and the values in it."""

import ctypes
import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from . import _native as native
from ._callbacks import Callbacks
from ._custom import CustomOp
from ._sizes import Batched, NeedsFixedBatchError, Shape, Size, product, size_of, terms_of
from .errors import Error

DTYPES: list[torch.dtype] = [getattr(torch, name) for name in native.DTYPES]
WIDENED = (torch.uint8, torch.int8, torch.int16, torch.int32)  # Held as int64.
STEADY_DRAW = 0.5
_EXACT_IN_FLOAT64 = 1 << 53
Number = bool | int | float | Batched


def stored_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.int64 if dtype in WIDENED else dtype


def _encode(argument: Any) -> Any:
    if isinstance(argument, Value):
        return argument.number
    if isinstance(argument, Batched):
        return terms_of(argument)
    if isinstance(argument, torch.dtype):
        return str(stored_dtype(argument)).removeprefix("torch.")
    if isinstance(argument, list | tuple | range):
        return [_encode(item) for item in argument]
    if isinstance(argument, float) and not math.isfinite(argument):
        return str(argument)
    return argument


class Graph:
    """`calls` holds the JSON of all that was built, which is what a graph file stores.

    Without `draws`, random masks keep everything and random numbers are STEADY_DRAW, which lets
    the graph be compared with another implementation.
    """

    def __init__(self, *, draws: bool = True) -> None:
        self._draws = draws
        self.is_random = False
        self.calls: list[str] = []
        self.callbacks = Callbacks()
        # By the number of its first output, each custom call with the numbers of its inputs.
        self._custom: dict[int, tuple[native.CustomOp, list[int]]] = {}
        self._scope = ""
        self._build_anew()

    def _build_anew(self) -> None:
        self.handle = native.Handle(native.graph_create(), native.graph_free)
        self._script = native.Handle(
            native.script_create(self.handle), native.script_free, borrowed=self.handle
        )
        self._addresses: list[int] = []
        while (number := len(self._addresses)) < len(self.calls):
            if number in self._custom:
                self._addresses += self._add_custom(*self._custom[number])
            else:
                self._addresses.append(
                    native.script_call(self._script, self.calls[number].encode())
                )

    def _raise_failure(self) -> None:
        """The graph stays usable, to find more faults."""
        try:
            native.graph_status(self.handle)
        except Error:
            self._build_anew()
            raise

    def effect(self, builder: str, *arguments: Any) -> None:
        """Calls a builder."""
        call = json.dumps([builder, *map(_encode, arguments)], separators=(",", ":"))
        address = native.script_call(self._script, call.encode())
        if not address:
            self._raise_failure()
        self.calls.append(call)
        self._addresses.append(address)

    def call(self, builder: str, *arguments: Any) -> "Value":
        self.effect(builder, *arguments)
        operands = arguments[0] if builder == "concat" else arguments
        return self._result(len(self.calls) - 1, () if builder == "detach" else operands)

    def _result(self, number: int, operands: Sequence[Any]) -> "Value":
        """Its gradient goes to the values among `operands`."""
        address = self._addresses[number]
        shape, dtype = native.shape_of(address), DTYPES[native.dtype_of(address)]
        sources = [x for x in operands if isinstance(x, Value) and x.has_gradient]
        sources *= dtype.is_floating_point
        for source in sources:
            source.uses += 1
        sizes = tuple(size_of(dim.coefficient, dim.powers[0]) for dim in shape.dims[: shape.rank])
        return Value(self, number, sizes, dtype, has_gradient=bool(sources))

    def _add_custom(self, described: native.CustomOp, inputs: Sequence[int]) -> list[int]:
        addresses = (ctypes.c_void_p * len(inputs))(*(self._addresses[x] for x in inputs))
        outputs = (ctypes.c_void_p * described.output_count)()
        with self.callbacks.allowed():
            native.custom(self.handle, described, addresses, outputs)
        for address in outputs:
            native.script_add(self._script, address)
        return list(outputs)

    def custom(
        self, op: CustomOp, inputs: Sequence["Value"], like: Sequence["Value"]
    ) -> list["Value"]:
        """The outputs have the types and shapes of `like`."""
        types = [
            native.Type(DTYPES.index(x.dtype), native.shape_of(self.address_of(x))) for x in like
        ]
        call = self.callbacks.describe(op, len(inputs), types), [x.number for x in inputs]
        addresses, first = self._add_custom(*call), len(self.calls)
        self._raise_failure()
        self._custom[first] = call
        self.calls += [json.dumps(["custom", op.name])] * len(like)
        self._addresses += addresses
        varying = [x for index, x in enumerate(inputs) if index not in op.constant_inputs]
        return [
            self._result(first + index, () if index in op.constant_outputs else varying)
            for index in range(len(like))
        ]

    def set_scope(self, scope: str) -> None:
        """Names the layer in the library's messages. Declare variables with no scope."""
        if scope != self._scope:
            if self._scope:
                self.effect("pop_scope")
            if scope:
                self.effect("push_scope", scope)
            self._scope = scope

    def variable(self, name: str, role: str, dtype: torch.dtype, shape: Sequence[Size]) -> "Value":
        scope = self._scope
        self.set_scope("")
        value = self.call("variable", name, role, dtype, shape)
        value.has_gradient = role == "parameter"
        self.set_scope(scope)
        return value

    def address_of(self, value: "Value") -> int:
        address: int = self._addresses[value.number]
        return address

    def find_reached(self, loss: "Value", values: Sequence["Value"]) -> list[bool]:
        addresses = (ctypes.c_void_p * len(values))(*map(self.address_of, values))
        reached = (ctypes.c_bool * len(values))()
        native.find_reached(self.handle, self.address_of(loss), addresses, len(values), reached)
        return list(reached)

    def lift(self, operand: "Operand") -> "Value":
        """A number becomes a scalar that takes the type of what it is combined with."""
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, Batched):
            size = self.call("size", Batched(abs(operand.coefficient), operand.power))
            return size if operand.coefficient > 0 else -size
        if isinstance(operand, int) and _EXACT_IN_FLOAT64 < abs(operand) <= 1 << 63:
            high, low = (self.lift(part).cast(torch.int64) for part in divmod(operand, 1 << 32))
            return high * (1 << 32) + low
        constant = self.call("constant", float(operand))
        return constant.cast(torch.bool) if isinstance(operand, bool) else constant

    def full(self, shape: Sequence[Size], fill: "Operand", dtype: torch.dtype) -> "Value":
        return self.lift(fill).cast(dtype).broadcast(shape)

    def iota(self, size: Size) -> "Value":
        return self.call("iota", size)

    def uniform(self, shape: Sequence[Size]) -> "Value":
        if not self._draws:
            return self.full(shape, STEADY_DRAW, torch.float32)
        self.is_random = True
        return self.call("uniform", shape)

    def normal(self, shape: Sequence[Size]) -> "Value":
        if not self._draws:
            return self.uniform(shape)
        self.is_random = True
        return self.call("normal", shape)

    def mask(self, shape: Sequence[Size], probability: "Operand") -> "Value":
        """Float32 ones with that probability, and otherwise zeros."""
        if not self._draws:
            return self.full(shape, 1, torch.float32)
        return (self.uniform(shape) < probability).cast(torch.float32)

    def concat(self, values: Sequence["Value"], axis: int) -> "Value":
        return self.call("concat", values, axis)


@dataclass(frozen=True)
class View:
    """How a value looks into `source`: enough to repeat the look, and to write through it."""

    source: "Value"
    look: Callable[["Value"], "Value"]
    restore: Callable[["Value", "Value"], "Value"]  # From the old source and the view's new value.


def _binary(builder: str, *, swapped: bool = False) -> Callable[["Value", "Operand"], "Value"]:
    def method(self: "Value", other: "Operand") -> "Value":
        operands = (self, self.graph.lift(other))
        return self.graph.call(builder, *(operands[::-1] if swapped else operands))

    return method


@dataclass(eq=False, repr=False)
class Value:
    """Operators broadcast and promote as in PyTorch. `==` is identity: use `equals`."""

    graph: Graph
    number: int
    shape: Shape
    dtype: torch.dtype
    has_gradient: bool  # It depends on a trainable parameter.
    view: View | None = None
    uses: int = 0  # Those that can pass a gradient back to it,
    sparse_uses: tuple[Size, ...] = ()  # and of those by Embedding(sparse=True), how many rows.

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swapped=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", swapped=True)
    __lt__, __gt__ = _binary("less"), _binary("less", swapped=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", swapped=True)
    __and__ = _binary("logical_and")
    equals, maximum, minimum = _binary("equal"), _binary("maximum"), _binary("minimum")

    def __repr__(self) -> str:
        return f"Value({self.dtype}, {list(self.shape)})"

    def __index__(self) -> int:
        """Also serves bool() and float(). Rules get a scalar for a number such as B - 1."""
        if self.rank:
            raise TypeError("a value holds no numbers until the step runs")
        raise NeedsFixedBatchError("it needs a plain number that depends on the batch size")

    def __bool__(self) -> bool:
        return bool(self.__index__())

    def __neg__(self) -> "Value":
        return self.apply("neg")

    def __invert__(self) -> "Value":
        return self.apply("logical_not")

    def __or__(self, other: "Value") -> "Value":
        return ~(~self & ~other)

    @property
    def has_sparse_gradient(self) -> bool:
        """The library lists all rows along one axis, so they must grow alike with the batch."""
        powers = {terms_of(count)[1] for count in self.sparse_uses}
        return self.uses == len(self.sparse_uses) and len(powers) == 1

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Size:
        return product(self.shape)

    def apply(self, builder: str, *arguments: Any) -> "Value":
        """Any builder that takes this value first, such as x.apply("softmax", -1)."""
        return self.graph.call(builder, self, *arguments)

    def cast(self, dtype: torch.dtype) -> "Value":
        return self.apply("cast", dtype)

    def choose(self, if_true: "Operand", if_false: "Operand") -> "Value":
        return self.apply("where", self.graph.lift(if_true), self.graph.lift(if_false))

    def sum(self, axes: Iterable[int], keep: bool = False) -> "Value":
        return self.apply("sum", list(axes), keep)

    def mean(self, axes: Iterable[int], keep: bool = False) -> "Value":
        return self.apply("mean", list(axes), keep)

    def check(self, shown: "Value", message: str) -> None:
        """Fails the step with an InputError unless all of this is true."""
        self.graph.effect("check", self, shown, message)

    def viewed(
        self, look: Callable[["Value"], "Value"], restore: Callable[["Value", "Value"], "Value"]
    ) -> "Value":
        result = look(self)
        result.view = View(self, look, restore)
        return result

    def reshape(self, shape: Sequence[Size]) -> "Value":
        return self.viewed(
            lambda x: x.apply("reshape", shape), lambda old, new: new.reshape(old.shape)
        )

    def permute(self, order: Sequence[int]) -> "Value":
        axes = [axis % self.rank for axis in order]
        inverse = sorted(range(self.rank), key=axes.__getitem__)
        return self.viewed(lambda x: x.apply("permute", axes), lambda _, new: new.permute(inverse))

    def move_axis(self, source: int, destination: int) -> "Value":
        order = list(range(self.rank))
        order.insert(destination % self.rank, order.pop(source))
        return self.permute(order)

    def broadcast(self, shape: Sequence[Size]) -> "Value":
        # PyTorch refuses to write to a view that really repeats.
        return self.viewed(
            lambda x: x.apply("broadcast", shape), lambda old, new: new.reshape(old.shape)
        )

    def detach(self) -> "Value":
        """The view shares the numbers of its source, but each keeps its own gradient's path."""
        written: list[Value] = []

        def look(x: Value) -> Value:
            return x.with_gradient_of(written[-1]) if written else x.apply("detach")

        def restore(old: Value, new: Value) -> Value:
            written.append(new)
            return new.with_gradient_of(old)

        return self.viewed(look, restore)

    def with_gradient_of(self, other: "Value") -> "Value":
        """These numbers, whose gradient goes to `other` instead."""
        if not other.has_gradient:
            return self.apply("detach")
        finite = (other.apply("abs") < math.inf).choose(other, 0)
        return self.apply("detach") + (finite - finite.apply("detach"))

    def slice(self, axis: int, start: Size, length: Size, step: int = 1) -> "Value":
        return self.viewed(
            lambda x: x.apply("slice", axis, start, length, step),
            lambda old, new: old.overwritten(new, axis, start, step),
        )

    def run(self, axis: int, start: "Operand", length: Size, step: int = 1) -> "Value":
        """A slice that need not be whole batches, at the price of a copy."""
        positions = (self.graph.iota(length) * step + start).along(axis, self.rank)
        return self.viewed(
            lambda x: x.apply("gather", axis, positions),
            lambda old, new: old._interleaved(new, axis, start, step),
        )

    def along(self, axis: int, rank: int) -> "Value":
        """This vector, shaped to broadcast along one axis of a tensor of `rank` axes."""
        return self.reshape([self.count if i == axis % rank else 1 for i in range(rank)])

    def overwritten(self, part: "Value", axis: int, start: Size, step: int = 1) -> "Value":
        """A copy in which `part` replaces a slice."""
        length = part.shape[axis]
        if step > 1 or isinstance(self.shape[axis], Batched) != isinstance(length, Batched):
            return self._interleaved(part, axis, start, step)
        rest = self.shape[axis] - start - length
        before = [self.slice(axis, 0, start)] if start != 0 else []
        after = [self.slice(axis, start + length, rest)] if rest != 0 else []
        return self.graph.concat([*before, part, *after], axis)

    def _interleaved(self, part: "Value", axis: int, start: "Operand", step: int) -> "Value":
        offset = self.graph.iota(self.shape[axis]) - start
        position = (offset.cast(torch.float64) / step).apply("floor").cast(torch.int64)
        is_new = (position * step).equals(offset) & (position >= 0) & (position < part.shape[axis])
        source = is_new.choose(position, 0).along(axis, self.rank)
        return is_new.along(axis, self.rank).choose(part.apply("gather", axis, source), self)


Operand = Value | Number
