"""Sizes as the library has them: a number, or a number times a power of the batch size."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


class NeedsFixedBatchError(Exception):
    """The step can be compiled, but only for one batch size at a time."""


@dataclass(frozen=True)
class Batched:
    """Raises NeedsFixedBatchError for a result of no such form, or a comparison that B decides."""

    coefficient: int
    power: int = 1

    def __repr__(self) -> str:
        symbol = "B" if self.power == 1 else f"B^{self.power}"
        return symbol if self.coefficient == 1 else f"{self.coefficient}*{symbol}"

    def __mul__(self, other: "Size") -> "Size":
        coefficient, power = terms_of(other)
        return size_of(self.coefficient * coefficient, self.power + power)

    def __floordiv__(self, other: "Size") -> "Size":
        coefficient, power = terms_of(other)
        if self.coefficient % coefficient or power > self.power:
            raise NeedsFixedBatchError(f"it divides {self} by {other}")
        return size_of(self.coefficient // coefficient, self.power - power)

    def __rfloordiv__(self, other: int) -> "Size":
        raise NeedsFixedBatchError(f"it divides {other} by {self}")

    def __add__(self, other: "Size") -> "Size":
        coefficient, power = terms_of(other)
        if coefficient and power != self.power:
            raise NeedsFixedBatchError(f"it needs a size of {self} + {other}")
        return size_of(self.coefficient + coefficient, self.power)

    def __neg__(self) -> "Batched":
        return Batched(-self.coefficient, self.power)

    def __sub__(self, other: "Size") -> "Size":
        return self + -other

    def __rsub__(self, other: "Size") -> "Size":
        return -self + other

    def __index__(self) -> int:
        raise NeedsFixedBatchError(f"it needs {self} as a plain number")

    def _exceeds(self, other: "Size") -> bool:
        """Whether self > other, if that is the same for every batch."""
        coefficient, power = terms_of(other)
        in_one = self.coefficient > coefficient
        ahead = self.coefficient > 0 if self.power > power or not coefficient else coefficient < 0
        if self.power != power and in_one != ahead:
            raise NeedsFixedBatchError(f"it compares {self} with {other}")
        return in_one

    def __lt__(self, other: "Size") -> bool:
        return (-self)._exceeds(-other)

    def __gt__(self, other: "Size") -> bool:
        return self._exceeds(other)

    def __le__(self, other: "Size") -> bool:
        return not self > other

    def __ge__(self, other: "Size") -> bool:
        return not self < other

    __rmul__ = __mul__
    __radd__ = __add__


Size = int | Batched
Shape = tuple[Size, ...]


def terms_of(size: Size) -> tuple[int, int]:
    return (size.coefficient, size.power) if isinstance(size, Batched) else (size, 0)


def size_of(coefficient: int, power: int) -> Size:
    return Batched(coefficient, power) if coefficient and power else coefficient


def product(sizes: Iterable[Size]) -> Size:
    terms = [terms_of(size) for size in sizes]
    return size_of(math.prod(c for c, _ in terms), sum(power for _, power in terms))


def shape_at(shape: Shape, batch: int) -> tuple[int, ...]:
    return tuple(coefficient * batch**power for coefficient, power in map(terms_of, shape))
