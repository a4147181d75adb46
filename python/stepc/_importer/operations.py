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
from .._sizes import NeedsFixedBatchError, Shape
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


def _plain_name(op: OpOverload) -> str:
    """add for add_, and __or__ for __ior__."""
    name = name_of(op)
    if not changes_first_argument(op):
        return name
    return f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")


def _plain_form(op: OpOverload) -> OpOverload | None:
    plain = _plain_name(op)
    packet = getattr(torch.ops.aten, plain, None) if plain != name_of(op) else None
    return getattr(packet, op._overloadname, None)


def _form_without_out(op: OpOverload) -> OpOverload | None:
    def signature(form: OpOverload) -> list[tuple[str, str]]:
        return [(x.name, str(x.type)) for x in form._schema.arguments if not x.is_out]

    forms = (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads())
    return next(
        (x for x in forms if not x._schema.is_mutable and signature(x) == signature(op)), None
    )


def _rule_for(op: OpOverload) -> Callable[..., Any] | None:
    names = (name_of(op), _plain_name(op))
    keys = (key for name in names for key in (f"{name}.{op._overloadname}", name))
    return next((RULES[key] for key in keys if key in RULES), None)


def _definition_of(op: OpOverload) -> Callable[..., Any] | None:
    """Decompositions end in `prims`, which in turn are defined by ATen's operations."""
    if op._can_decompose():
        return op.decompose
    return decomposition_table.get(op) or getattr(op, "impl_aten", None)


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
            return self._apply_into(op, args, kwargs, fakes)
        function = _rule_for(op)
        result = self._apply_rule(function, op, args, kwargs, fakes) if function else NotImplemented
        return self._decompose(op, args, kwargs, fakes) if result is NotImplemented else result

    def _apply_into(
        self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], fakes: Any
    ) -> Alias:
        """The out= form, which spectral norm uses."""
        plain, named = _form_without_out(op), dict(kwargs)
        out = named.pop("out", None)
        if plain is None or out is None or out.cell.value is None:
            raise UnsupportedCase("the out= form; assign the result instead")
        with fakes.fake_mode, enable_python_dispatcher(), torch.no_grad():
            fake_args, fake_named = pytree.tree_map_only(Alias, lambda x: x.fake, (args, named))
            fake = plain(*fake_args, **fake_named)
        if self.symbols.shape(fake) != out.read().shape:
            raise UnsupportedCase("an out= tensor of another shape; assign the result instead")
        return self._write(op, out, self.apply(plain, args, named, fake))

    def _write(self, op: OpOverload, target: Alias, result: Alias | UnsupportedCase) -> Alias:
        if isinstance(result, UnsupportedCase):
            raise result
        target.write(self._conform(op, result.read(), target.fake))
        return target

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
            if fakes.dtype in WIDENED[:3] and _plain_name(op) in _MAY_OVERFLOW:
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
            return self._alias(op, call.arguments, values, fakes)
        return [self._alias(op, call.arguments, *pair) for pair in zip(values, fakes, strict=True)]

    def _conform(self, op: OpOverload, value: Value, fake: Tensor) -> Value:
        shape = self.symbols.shape(fake)
        if value.shape != shape:
            raise AssertionError(f"the rule for {op} gave {value}, not shape {list(shape)}")
        return value if value.dtype == stored_dtype(fake.dtype) else value.cast(fake.dtype)

    def _alias(
        self, op: OpOverload, sources: list[tuple[Value, Alias]], value: Any, fake: Tensor
    ) -> Any:
        if isinstance(value, UnsupportedCase):
            return value
        if is_empty(fake):
            return UnsupportedCase("a tensor without elements")
        value = self._conform(op, value, fake)
        for source, alias in sources:
            if _shares_memory(fake, alias.fake):
                return alias.view(fake, source, value)
        return Alias(fake, Cell(value))

    def _decompose(
        self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], fakes: Any
    ) -> Any:
        plain = _plain_form(op)
        if plain is not None and torch.Tag.inplace_view not in op.tags:
            return self._write(op, args[0], self.apply(plain, args, kwargs, args[0].fake))
        definition, results = _definition_of(op), NotImplemented
        tracer = _Tracer(self)
        if definition is not None and self._depth < _DEEPEST_DECOMPOSITION:
            self._depth += 1
            try:
                results = tracer.follow(definition, args, kwargs, fakes)
            finally:
                self._depth -= 1
        missing = UnsupportedCase(f"{op} is not supported", stands_alone=self._depth == 0)
        if results is NotImplemented:
            raise missing
        self.symbols.check_still_open()
        operands = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Alias)]

        def handed_over(result: Any, fake: Any) -> Any:
            """The operation, and not its definition, says which results are views."""
            alias = tracer.find(result) if isinstance(fake, Tensor) else result
            if not isinstance(alias, Alias):
                return missing if str(alias) == str(missing) else alias  # It went in a circle.
            if is_empty(fake):
                return UnsupportedCase("a tensor without elements")
            value = self._conform(op, alias.read(), fake)
            viewed = [x for x in operands if _shares_memory(fake, x.fake)]
            if not viewed:
                return Alias(fake, Cell(value))
            source = alias if any(x.cell is alias.cell for x in viewed) else viewed[0]
            return source.view(fake, source.read(), value)

        if isinstance(fakes, Tensor):
            return handed_over(results, fakes)
        return fakes and [handed_over(*pair) for pair in zip(results, fakes, strict=True)]


class _Tracer(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Follows a decomposition on fake tensors, and applies each operation that it calls."""

    def __init__(self, operations: Operations) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._operations = operations
        self._known: dict[int, tuple[Tensor, Alias | UnsupportedCase]] = {}
        self._own_error: Exception | None = None  # As opposed to one of PyTorch's.

    def follow(
        self, definition: Callable[..., Any], args: Sequence[Any], kwargs: Any, fakes: Any
    ) -> Any:
        fake_args, fake_kwargs = pytree.tree_map_only(Alias, self._enter, (list(args), kwargs))
        fake_mode = torch._guards.detect_fake_mode([fake_args, fakes])
        assert fake_mode is not None
        had_onednn = torch._C._get_mkldnn_enabled()
        torch._C._set_mkldnn_enabled(False)  # Or else an LSTM would end in one of its kernels.
        try:
            with fake_mode, enable_python_dispatcher(), torch.no_grad(), self:
                return definition(*fake_args, **fake_kwargs)
        except Exception as error:
            if self._own_error is not None:
                raise self._own_error from None
            reason = str(error).strip().partition("\n")[0]
            if self._operations.symbols.is_fixed:
                raise UnsupportedCase(f"PyTorch cannot decompose it ({reason})") from error
            raise NeedsFixedBatchError(f"PyTorch's definition of it fails: {reason}") from error
        finally:
            torch._C._set_mkldnn_enabled(had_onednn)

    def _enter(self, alias: Alias) -> Tensor:
        fake = alias.fake.detach()  # One fake may stand behind two aliases.
        self._known[id(fake)] = (fake, alias)
        return fake

    def find(self, fake: Tensor) -> Alias | UnsupportedCase:
        if is_empty(fake):
            return Alias(fake, Cell(None))
        if id(fake) in self._known:
            return self._known[id(fake)][1]
        constant = getattr(fake, "constant", fake)
        if constant is None:
            return UnsupportedCase("a tensor that its decomposition makes out of sight")
        return Alias(fake, Cell(self._operations.add_table(constant)))

    def _alias_of(self, fake: Tensor) -> Alias:
        alias = self.find(fake)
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
        except Exception as error:
            if func._schema.is_mutable or not isinstance(error, UnsupportedCase):
                self._own_error = error
                raise
            applied = [error] * len(results)
        known = [x for x in pytree.tree_leaves(applied) if isinstance(x, Alias | UnsupportedCase)]
        for fake, alias in zip(results, known, strict=True):
            self._known[id(fake)] = (fake, alias)
        return fakes
