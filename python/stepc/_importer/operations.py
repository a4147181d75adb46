"""Applies one ATen operation to aliases: by its rule, or else through PyTorch's decomposition."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from .._graph import DTYPES, WIDENED, Graph, Value, stored_dtype
from .._native import MAX_RANK
from .._sizes import Shape
from .aliases import Alias, Cell
from .symbols import Symbolic, Symbols
from .table import RULES, UnsupportedCase

_DEEPEST_DECOMPOSITION = 24
# Narrow integers are held in 64 bits, so arithmetic on them would not wrap around.
_MAY_OVERFLOW = {"add", "sub", "rsub", "mul", "neg", "pow", "abs", "square", "bitwise_not"}


def name_of(op: OpOverload) -> str:
    return str(op._schema.name).removeprefix("aten::")


def changes_first_argument(op: OpOverload) -> bool:
    first = op._schema.arguments[0].alias_info if op._schema.arguments else None
    return first is not None and first.is_write


def _plain_form(op: OpOverload) -> OpOverload | None:
    """add for add_, if there is such an operation."""
    name = name_of(op)
    plain = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(torch.ops.aten, plain, None) if plain != name else None
    return getattr(packet, op._overloadname, None)


def _rule_for(op: OpOverload) -> Callable[..., Any] | None:
    name = name_of(op)
    names = [name]
    if changes_first_argument(op):
        names.append(f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_"))
    keys = (key for name in names for key in (f"{name}.{op._overloadname}", name))
    return next((RULES[key] for key in keys if key in RULES), None)


@functools.cache
def _parameters_of(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def check_representable(fake: Tensor) -> None:
    if stored_dtype(fake.dtype) not in DTYPES:
        raise UnsupportedCase(f"a tensor of {fake.dtype}; stepc computes in float32")
    if fake.ndim > MAX_RANK:
        raise UnsupportedCase(f"a tensor of {fake.ndim} axes; the limit is {MAX_RANK}")
    if is_empty(fake):
        raise UnsupportedCase("a tensor without elements")
    if fake.layout is not torch.strided or fake.device.type != "cpu":
        raise UnsupportedCase("a tensor that is sparse or not on the CPU")


def is_empty(fake: Tensor) -> bool:
    return any(isinstance(size, int) and size == 0 for size in fake.shape)


def _shares_memory(a: Tensor, b: Tensor) -> bool:
    return bool(a.untyped_storage()._cdata == b.untyped_storage()._cdata)


@dataclass
class _Call:
    operations: "Operations"
    results: list[Any]
    arguments: list[tuple[Value, Alias]] = field(default_factory=list)

    @property
    def graph(self) -> Graph:
        return self.operations.graph

    @property
    def shape(self) -> Shape:
        return self.operations.symbols.shape(self.results[0])

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self.results[0].dtype
        return dtype

    def _alias_of(self, argument: Value) -> Alias:
        return next(alias for value, alias in self.arguments if value is argument)

    def dtype_of(self, argument: Value) -> torch.dtype:
        return self._alias_of(argument).fake.dtype

    def table(self, tensor: Tensor) -> Value:
        return self.operations.add_table(tensor)

    def write(self, argument: Value, value: Value) -> None:
        self._alias_of(argument).write(value.detach().cast(argument.dtype))

    def convert(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self.convert(item) for item in argument]
        if isinstance(argument, Symbolic):
            return self.operations.symbols.operand(self.graph, argument)
        if not isinstance(argument, Alias):
            return argument
        if is_empty(argument.fake):
            return None
        if argument.cell.value is None:
            raise UnsupportedCase(next(iter(argument.cell.refusals)).what, stands_alone=True)
        self.arguments.append((argument.read(), argument))
        return self.arguments[-1][0]


class Operations:
    """Results come in the structure of `fakes`, with an Alias or an UnsupportedCase for each
    tensor. Empty tensors reach rules as None, and only joins may be given any."""

    def __init__(self, graph: Graph, symbols: Symbols, add_table: Callable[[Tensor], Value]):
        self.graph, self.symbols, self.add_table = graph, symbols, add_table
        self._depth = 0

    def apply(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], fakes: Any) -> Any:
        if any(argument.is_out for argument in op._schema.arguments):
            raise UnsupportedCase("the out= form; assign the result instead")
        function = _rule_for(op)
        result = self._apply_rule(function, op, args, kwargs, fakes) if function else NotImplemented
        return self._decompose(op, args, kwargs, fakes) if result is NotImplemented else result

    def _apply_rule(
        self,
        function: Callable[..., Any],
        op: OpOverload,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        fakes: Any,
    ) -> Any:
        call = _Call(self, list(fakes) if isinstance(fakes, list | tuple) else [fakes])
        if isinstance(fakes, Tensor):
            check_representable(fakes)
            if fakes.dtype in WIDENED[:3] and name_of(op).removesuffix("_") in _MAY_OVERFLOW:
                raise UnsupportedCase(f"arithmetic in {fakes.dtype}; convert it to float first")
        positional, named = [], {}
        for index, parameter in enumerate(op._schema.arguments):
            given = args[index] if index < len(args) else kwargs.get(parameter.name)
            if index >= len(args) and parameter.name not in kwargs:
                given = parameter.default_value
            if isinstance(given, Alias) and is_empty(given.fake):
                raise UnsupportedCase("a tensor without elements")
            if not parameter.kwarg_only:
                positional.append(call.convert(given))
            elif parameter.name in _parameters_of(function):
                named[parameter.name] = call.convert(given)
        with torch.utils._python_dispatch._disable_current_modes():
            values = function(call, *positional, **named)
        if values is NotImplemented or fakes is None:
            return values
        if changes_first_argument(op) and torch.Tag.inplace_view not in op.tags:
            args[0].write(self._conform(op, values, args[0].fake))
            return args[0]
        if isinstance(fakes, Tensor):
            return self._alias(op, call, values, fakes)
        return [self._alias(op, call, *pair) for pair in zip(values, fakes, strict=True)]

    def _conform(self, op: OpOverload, value: Value, fake: Tensor) -> Value:
        shape = self.symbols.shape(fake)
        if value.shape != shape:
            raise AssertionError(f"the rule for {op} gave {value}, not shape {list(shape)}")
        return value if value.dtype == stored_dtype(fake.dtype) else value.cast(fake.dtype)

    def _alias(self, op: OpOverload, call: _Call, value: Any, fake: Tensor) -> Any:
        if isinstance(value, UnsupportedCase):
            return value
        if is_empty(fake):
            return UnsupportedCase("a tensor without elements")
        value = self._conform(op, value, fake)
        for source, alias in call.arguments[:1]:
            if _shares_memory(fake, alias.fake):
                return alias.view(fake, source, value)
        return Alias(fake, Cell(value))

    def _decompose(
        self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], fakes: Any
    ) -> Any:
        plain = _plain_form(op) if changes_first_argument(op) else None
        if plain is not None and torch.Tag.inplace_view not in op.tags:
            args[0].write(self.apply(plain, args, kwargs, args[0].fake).read())
            return args[0]
        definition = op.decompose if op._can_decompose() else decomposition_table.get(op)
        if definition is None or self._depth == _DEEPEST_DECOMPOSITION:
            raise UnsupportedCase(f"{op} is not supported", stands_alone=self._depth == 0)
        tracer = _Tracer(self)
        fake_args, fake_kwargs = pytree.tree_map_only(Alias, tracer.enter, (list(args), kwargs))
        fake_mode = torch._guards.detect_fake_mode([fake_args, fakes])
        assert fake_mode is not None
        self._depth += 1
        try:
            with fake_mode, enable_python_dispatcher(), torch.no_grad(), tracer:
                results = definition(*fake_args, **fake_kwargs)
        finally:
            self._depth -= 1
        if results is NotImplemented:
            raise UnsupportedCase(f"{op} is not supported", stands_alone=self._depth == 0)
        self.symbols.check_still_open()
        if isinstance(fakes, Tensor):
            return tracer.leave(results, fakes)
        return fakes and [tracer.leave(*pair) for pair in zip(results, fakes, strict=True)]


class _Tracer(TorchDispatchMode):
    """Follows a decomposition on fake tensors, and applies each operation that it calls."""

    def __init__(self, operations: Operations) -> None:
        super().__init__()
        self._operations = operations
        self._known: dict[int, tuple[Tensor, Alias | UnsupportedCase]] = {}

    def enter(self, alias: Alias) -> Tensor:
        fake = alias.fake.detach()  # One fake may stand behind two aliases.
        self._known[id(fake)] = (fake, alias)
        return fake

    def leave(self, result: Any, fake: Any) -> Any:
        """Hands the alias over to the fake that the caller knows."""
        if not isinstance(result, Tensor):
            return result
        alias = self._known[id(result)][1]
        if isinstance(alias, UnsupportedCase):
            return alias
        return alias.view(fake, alias.read(), alias.read())

    def _alias_of(self, fake: Tensor) -> Alias:
        if id(fake) not in self._known:
            constant = getattr(fake, "constant", fake)
            if constant is None:
                raise UnsupportedCase("a tensor that its decomposition makes out of sight")
            return Alias(fake, Cell(self._operations.add_table(constant)))
        alias = self._known[id(fake)][1]
        if isinstance(alias, UnsupportedCase):
            raise alias
        return alias

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        fakes = func(*args, **(kwargs or {}))
        results = [x for x in pytree.tree_leaves(fakes) if isinstance(x, Tensor)]
        if not results and func._schema.returns:
            return fakes  # A question about sizes or devices.
        try:
            aliases, named = pytree.tree_map_only(Tensor, self._alias_of, (args, kwargs or {}))
            applied = self._operations.apply(func, aliases, named, fakes)
        except UnsupportedCase as case:
            if func._schema.is_mutable:
                raise
            applied = [case] * len(results)
        known = [x for x in pytree.tree_leaves(applied) if isinstance(x, Alias | UnsupportedCase)]
        for fake, alias in zip(results, known, strict=True):
            self._known[id(fake)] = (fake, alias)
        return fakes
