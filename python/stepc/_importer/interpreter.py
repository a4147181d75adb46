"""Walks an exported graph. It goes on past what it cannot translate, to list it all at once."""

import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from .._batch import Batch
from .._graph import WIDENED, Graph, Value
from .._inventory import Inventory
from .._refusal import Place, Refusal
from .._sizes import NeedsFixedBatchError
from ..errors import InputError, ShapeError, UnsupportedError
from .aliases import Alias, Cell
from .operations import Operations, changes_first_argument, check_representable, is_empty
from .symbols import Symbolic, Symbols
from .table import UnsupportedCase

# Export's notes to itself.
_IGNORED = ("aten::_assert_scalar", "aten::_assert_tensor_metadata", "aten::sym_constrain_range")
Refusals = dict[Refusal, None]


class RefusedError(Exception):
    def __init__(self, refusals: list[Refusal]) -> None:
        self.refusals = refusals


class FixedBatchError(Exception):
    """NeedsFixedBatchError, with the operation and its place."""


@dataclass
class Imported:
    graph: Graph
    symbols: Symbols
    inputs: dict[int, Value] = field(default_factory=dict)  # By the batch's leaf.
    variables: dict[str, Value] = field(default_factory=dict)
    constants: dict[str, Tensor] = field(default_factory=dict)  # Those that the inventory lacks.
    written_inputs: list[int] = field(default_factory=list)
    written: set[str] = field(default_factory=set)
    results: list[Value] = field(default_factory=list)
    result_dtypes: dict[Value, torch.dtype] = field(default_factory=dict)  # As PyTorch has them.

    @property
    def samples_per_symbol(self) -> int:
        return self.symbols.samples_per_symbol


def _place_of(node: Node) -> Place:
    place: Place = node.meta.get("custom", {}).get("place", Place())
    return place


def _aliases_in(tree: Any) -> list[Alias]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Alias)]


def _span_of(tensor: Tensor) -> tuple[int, int]:
    reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (reach + 1) * tensor.element_size()


class _Interpreter:
    def __init__(self, graph: Graph, symbols: Symbols) -> None:
        self.imported = Imported(graph, symbols)
        self._graph, self._symbols = self.imported.graph, symbols
        self._operations = Operations(self._graph, symbols, self._add_table)
        self._tables: dict[Any, Value] = {}
        self._cells: dict[str, Cell] = {}
        self._input_cells: dict[int, Cell] = {}
        self._refusals: Refusals = {}  # Of effects, which count whether or not a result is used.

    # ---- Sources ----

    def _add_constant(self, tensor: Tensor) -> str:
        name = f"stepc.constant.{len(self.imported.constants)}"
        self.imported.constants[name] = tensor
        return name

    def _add_table(self, tensor: Tensor) -> Value:
        with torch.utils._python_dispatch._disable_current_modes():
            key = (tensor.dtype, tensor.shape, tuple(tensor.flatten().tolist()))
        if key not in self._tables:
            self._tables[key] = self._declare(self._add_constant(tensor), "constant", tensor)
        return self._tables[key]

    def _declare(self, name: str, role: str, tensor: Tensor) -> Value:
        value = self._graph.variable(name, role, tensor.dtype, tuple(tensor.shape))
        self.imported.variables[name] = value
        return value

    def variable(self, name: str, role: str, tensor: Tensor, fake: Tensor) -> Alias:
        if name not in self._cells:
            try:
                check_representable(tensor)
                if role == "parameter" and tensor.dtype != torch.float32:
                    raise UnsupportedCase(f"a parameter of {tensor.dtype}; use model.float()")
                trained = name if role == "parameter" else None
                self._cells[name] = Cell(self._declare(name, role, tensor), parameter=trained)
            except UnsupportedCase as case:
                self._cells[name] = Cell(
                    None, {Refusal(str(case), Place(name.rpartition(".")[0])): None}
                )
        return Alias(fake, self._cells[name])

    def constant(self, tensor: Tensor, fake: Tensor) -> Alias:
        return self.variable(self._add_constant(tensor), "constant", tensor, fake)

    def input(self, index: int, name: str, fake: Tensor) -> Alias:
        value = self._graph.call("input", name, fake.dtype, self._symbols.shape(fake))
        self.imported.inputs[index], self._input_cells[index] = value, Cell(value)
        return Alias(fake, self._input_cells[index])

    # ---- Nodes ----

    def run(self, module: GraphModule, operands: Sequence[Any], *, tracks: bool = True) -> Any:
        """`tracks` is False under torch.no_grad."""
        placeholders = iter(operands)
        results: dict[Node, Any] = {}
        for node in module.graph.nodes:
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), results.__getitem__)
            if node.op == "placeholder":
                results[node] = next(placeholders)
            elif node.op == "get_attr":
                results[node] = getattr(module, node.target)
            elif node.op == "call_function":
                results[node] = self._call(node, list(args), dict(kwargs), tracks)
        return args[0]

    def _call(self, node: Node, args: list[Any], kwargs: dict[str, Any], tracks: bool) -> Any:
        target: Any = node.target
        fakes = node.meta.get("val")
        if target is operator.getitem:
            return args[0][args[1]]
        if target.__name__ == "wrap_with_set_grad_enabled":
            return self.run(args[1], args[2:], tracks=args[0])
        if target.__name__ == "wrap_with_autocast" and not (args[0] == "cpu" and args[2]):
            return self.run(args[4], args[5:], tracks=tracks)
        if isinstance(fakes, Symbolic | bool | int | float):
            return fakes
        if isinstance(target, OpOverload) and target._schema.name.startswith(_IGNORED):
            return None

        tracks = tracks and not node.meta.get("custom", {}).get("is_inference")
        place = _place_of(node)
        operands = _aliases_in((args, kwargs))
        inherited: Refusals = {}
        for alias in operands:
            if not is_empty(alias.fake):
                inherited |= alias.cell.refusals
        has_effect = fakes is None or (isinstance(target, OpOverload) and target._schema.is_mutable)
        if any(x.cell.value is None and not is_empty(x.fake) for x in operands):
            results = pytree.tree_map_only(Tensor, self._placeholder, fakes)
        else:
            results = self._translate(node, args, kwargs, tracks)
        if isinstance(results, UnsupportedCase):
            inherited[self._refusal(target, results, place)] = None
            results = pytree.tree_map_only(Tensor, self._placeholder, fakes)
        elif isinstance(results, list):
            results = [
                self._placeholder(fake, self._refusal(target, result, place))
                if isinstance(result, UnsupportedCase)
                else result
                for result, fake in zip(results, fakes or (), strict=True)
            ]
        for alias in _aliases_in(results):
            alias.cell.refusals |= inherited
        if has_effect:
            self._refusals |= inherited
        return results

    @staticmethod
    def _refusal(target: Any, case: UnsupportedCase, place: Place) -> Refusal:
        return Refusal(str(case) if case.stands_alone else f"{target}: {case}", place)

    def _placeholder(self, fake: Tensor, *refusals: Refusal) -> Alias:
        try:
            check_representable(fake)
            value = self._graph.full(self._symbols.shape(fake), 0, fake.dtype)
        except (UnsupportedCase, NeedsFixedBatchError):
            value = None
        return Alias(fake, Cell(value, dict.fromkeys(refusals)))

    def _translate(self, node: Node, args: list[Any], kwargs: dict[str, Any], tracks: bool) -> Any:
        target: Any = node.target
        place, fakes = _place_of(node), node.meta.get("val")
        if not isinstance(target, OpOverload):
            name = target.__name__.removeprefix("wrap_with_")
            return UnsupportedCase(f"torch.{name} is not supported", stands_alone=True)
        self._graph.set_scope(place.module)
        try:
            for fake in pytree.tree_leaves(fakes):
                if isinstance(fake, Tensor):
                    self._symbols.shape(fake)
            apply = self._operations.apply if tracks else partial(self._apply_untracked, node)
            return apply(target, args, kwargs, fakes)
        except UnsupportedCase as case:
            return case
        except NeedsFixedBatchError as error:
            raise FixedBatchError(f"of {target} {place}\n({error})") from None
        except (ShapeError, UnsupportedError) as error:
            detail = str(error).removeprefix(f"{place.module}: ")
            if isinstance(error, ShapeError) and not self._symbols.is_fixed:
                raise FixedBatchError(f"of {target} {place}\n({detail})") from None
            return UnsupportedCase(detail)
        except InputError as error:
            raise InputError(f"{error}\n    {place}") from None
        except Exception as error:
            raise RuntimeError(
                f"a bug in stepc, while importing {target} {place}\n{type(error).__name__}: {error}"
            ) from error

    def _apply_untracked(
        self, node: Node, op: OpOverload, args: list[Any], kwargs: dict[str, Any], fakes: Any
    ) -> Any:
        def detached(alias: Alias) -> Alias:
            return alias if alias.cell.value is None else alias.detached()

        cut_args, cut_kwargs = pytree.tree_map_only(Alias, detached, (args, kwargs))
        result = self._operations.apply(op, cut_args, cut_kwargs, fakes)
        # The graph goes on to name the tensor by this node, and the tensor keeps its gradient.
        is_same = changes_first_argument(op) or "returns_operand" in node.meta.get("custom", ())
        return args[0] if is_same and torch.Tag.inplace_view not in op.tags else result

    # ---- Effects ----

    def _refuse_overlaps(self, tensors: dict[str, Tensor]) -> None:
        """Each variable has a cell of its own, so none would see a write to another."""
        spans = {x: _span_of(tensors[x]) for x in self.imported.variables if self._cells.get(x)}
        for name in self.imported.written:
            begin, end = spans[name]
            for other, span in spans.items():
                if (
                    other != name
                    and self._cells[other].is_read
                    and begin < span[1]
                    and span[0] < end
                ):
                    self._refusals[
                        Refusal(f"a write to '{name}', whose memory '{other}' shares")
                    ] = None

    def finish(self, results: Sequence[Alias], tensors: dict[str, Tensor]) -> Imported:
        imported = self.imported
        self._graph.set_scope("")
        for alias in results:
            self._refusals |= alias.cell.refusals
        for name, cell in self._cells.items():
            if cell.value is not None and cell.value is not imported.variables[name]:
                self._refusals |= cell.refusals
                self._graph.effect("assign", imported.variables[name], cell.value)
                imported.written.add(name)
                if (tensors | imported.constants)[name].dtype in WIDENED:
                    self._refusals[Refusal(f"a write to '{name}'; make it int64")] = None
        self._refuse_overlaps(tensors | imported.constants)
        imported.written_inputs = [
            index for index, x in self._input_cells.items() if x.value is not imported.inputs[index]
        ]
        if self._refusals:
            raise RefusedError(list(self._refusals))
        for alias in results:
            try:
                imported.results.append(alias.read().apply("reshape", alias.read().shape))
            except UnsupportedCase as case:
                raise RefusedError([Refusal(str(case))]) from None
            imported.result_dtypes[imported.results[-1]] = alias.fake.dtype
        return imported


def _symbols_of(module: GraphModule, inputs: Sequence[Tensor]) -> Symbols:
    graphs = [child.graph for child in module.modules() if isinstance(child, GraphModule)]
    fakes = pytree.tree_leaves([node.meta.get("val") for graph in graphs for node in graph.nodes])
    sizes = (size for fake in fakes if isinstance(fake, Tensor) for size in fake.shape)
    return Symbols([x.shape[0] for x in inputs if x.ndim], sizes)


def import_graph(
    graph: Graph,
    module: GraphModule,
    sources: Sequence[str | Tensor | int],
    inventory: Inventory,
    trainable: Collection[str],
    batch: Batch,
) -> Imported:
    """A source is a name in the inventory, a constant, or the number of a leaf of the batch."""
    fakes = [node.meta["val"] for node in module.graph.nodes if node.op == "placeholder"]
    pairs = list(zip(sources, fakes, strict=True))
    interpreter = _Interpreter(
        graph, _symbols_of(module, [x for s, x in pairs if isinstance(s, int)])
    )
    roles = dict.fromkeys(inventory.unsaved, "constant") | dict.fromkeys(trainable, "parameter")
    operands = []
    for source, fake in pairs:
        if isinstance(source, str):
            role = roles.get(source, "buffer")
            operands.append(interpreter.variable(source, role, inventory.tensors[source], fake))
        elif isinstance(source, Tensor):
            operands.append(interpreter.constant(source, fake))
        else:
            try:
                operands.append(interpreter.input(source, batch.names[source], fake))
            except NeedsFixedBatchError as error:
                raise FixedBatchError(f"of the shape of {batch.names[source]} ({error})") from None
    return interpreter.finish(interpreter.run(module, operands), inventory.tensors)
