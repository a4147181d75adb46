"""PyTorch's symbolic sizes, in terms of the one batch symbol that a graph has."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy
import torch

from .._graph import Graph, Operand, Value
from .._sizes import NeedsFixedBatchError, Shape, Size, size_of
from .table import UnsupportedCase

DATA_DEPENDENT = (
    "a shape, number or branch that depends on the values in a tensor, as with x[mask], "
    "nonzero(), item() or `if x > 0`; keep the shape and use torch.where or masked_fill, as in "
    "s.masked_fill(mask, float('-inf')) for s[~mask].view(n, -1)"
)
Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool

_B = sympy.Symbol("B", integer=True, positive=True)


def _floor_divide(a: Value, b: Value) -> Value:
    return (a / b).apply("floor")


def _fold(combine: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda *terms: functools.reduce(combine, terms)


# By the name of the SymPy function, on float64 scalars.
_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "Add": _fold(Value.__add__),
    "Mul": _fold(Value.__mul__),
    "Max": _fold(Value.maximum),
    "Min": _fold(Value.minimum),
    "ToFloat": lambda x: x,
    "OpaqueUnaryFn_sqrt": lambda x: x.apply("sqrt"),
    **{name: _fold(Value.__pow__) for name in ("Pow", "FloatPow", "PowByNatural")},
    **{name: _fold(Value.__truediv__) for name in ("IntTrueDiv", "FloatTrueDiv")},
    **{name: _fold(_floor_divide) for name in ("FloorDiv", "CleanDiv")},
    **{name: _fold(lambda a, b: a - _floor_divide(a, b) * b) for name in ("Mod", "PythonMod")},
}


def _expression(size: int | Symbolic) -> Any:
    return size.node.expr if isinstance(size, Symbolic) else sympy.Integer(size)


def _example_value(size: Any, symbol: Any) -> int:
    environment = size.node.shape_env
    name = "backed_var_to_val" if hasattr(environment, "backed_var_to_val") else "var_to_val"
    return int(getattr(environment, name)[symbol])


class Symbols:
    """`lengths` are the first sizes of the inputs; the first of them is the batch size."""

    def __init__(self, lengths: Sequence[int | torch.SymInt], all_sizes: Iterable[Any]) -> None:
        self._first = lengths[0] if lengths else 1

        self._shares: dict[Any, Any] = {}  # Each symbol, in terms of B samples.
        batch = self._hint(self._first)
        for length in lengths:
            for symbol in _expression(length).free_symbols:
                size = _example_value(length, symbol)
                follows = size == batch or symbol in _expression(self._first).free_symbols
                self._shares[symbol] = _B * sympy.Rational(size, batch) if follows else size
        self.samples_per_symbol = self._common_divisor(all_sizes, batch)
        self._converted: dict[Any, Any] = {}

    @staticmethod
    def _hint(size: Any) -> int:
        return size if isinstance(size, int) else int(size.node.hint)

    def _common_divisor(self, sizes: Iterable[Any], batch: int) -> int:
        """Code that halves its batch compiles once for all even batches."""
        divisors = {sympy.fraction(share)[1] for share in self._shares.values()}
        for expression in {_expression(size) for size in sizes}:
            for part in expression.subs(self._shares).atoms(sympy.Function):
                if type(part).__name__ == "FloorDiv" and part.args[1].is_Integer:
                    divisors.add(part.args[1])
        return math.lcm(*(int(divisor) for divisor in divisors if batch % divisor == 0))

    @property
    def is_fixed(self) -> bool:
        return bool(_expression(self._first).is_number)

    def check_still_open(self) -> None:
        if self.is_fixed and self._shares:
            raise NeedsFixedBatchError("PyTorch's definition of it fixes the batch size")

    def _in_terms_of_batch(self, size: int | Symbolic) -> Any:
        expression = _expression(size)
        if expression not in self._converted:
            if expression.free_symbols - self._shares.keys():
                raise UnsupportedCase(DATA_DEPENDENT, stands_alone=True)
            in_samples = expression.subs(self._shares)
            self._converted[expression] = in_samples.subs(_B, self.samples_per_symbol * _B)
        return self._converted[expression]

    def size(self, size: int | Symbolic) -> Size:
        if isinstance(size, int):
            return size
        expression = self._in_terms_of_batch(size)
        coefficient, power = expression.as_coeff_exponent(_B)
        if not (coefficient.is_Integer and power.is_Integer and power >= 0):
            raise NeedsFixedBatchError(f"it makes a size of {expression}, for a batch of B")
        return size_of(int(coefficient), int(power))

    def shape(self, tensor: torch.Tensor) -> Shape:
        return tuple(map(self.size, tensor.shape))

    def operand(self, graph: Graph, number: Symbolic) -> Operand:
        """A size if it is one, and otherwise a scalar that the step computes."""
        expression = self._in_terms_of_batch(number)
        if isinstance(number, torch.SymBool):
            if expression.free_symbols:
                raise NeedsFixedBatchError(f"it depends on whether {expression}")
            return bool(expression)
        if isinstance(number, torch.SymFloat):
            return self._compute(graph, expression).cast(torch.float32)
        try:
            return self.size(number)
        except NeedsFixedBatchError:
            return self._compute(graph, expression).cast(torch.int64)

    def _compute(self, graph: Graph, expression: Any) -> Value:
        if expression.is_number or expression == _B:
            number = float(expression) if expression.is_number else size_of(1, 1)
            return graph.lift(number).cast(torch.float64)
        if type(expression).__name__ not in _ARITHMETIC:
            raise NeedsFixedBatchError(f"it computes {expression}, for a batch of B")
        terms = (self._compute(graph, term) for term in expression.args)
        return _ARITHMETIC[type(expression).__name__](*terms)

    def conditions_as_test(self, conditions: Iterable[tuple[Any, bool]]) -> Callable[[int], bool]:
        """Whether all of them fall the same way for a batch of some number of samples."""
        asked = {(expression.subs(self._shares), outcome) for expression, outcome in conditions}
        relevant = [pair for pair in asked if pair[0].free_symbols == {_B}]
        return functools.cache(
            lambda samples: all(bool(test.subs(_B, samples)) == was for test, was in relevant)
        )
