"""Small immutable values that the parts hand to each other."""

from collections.abc import Callable
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

Bound: TypeAlias = Literal["compute", "memory"]
Progress: TypeAlias = Callable[[float], None]
"""Told the share of a long job that is done, from 0 to 1."""


class Work(Struct, frozen=True):
    """Arithmetic and traffic. A multiply-accumulate is two operations."""

    operations: int = 0
    moved_bytes: int = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(self.operations + other.operations, self.moved_bytes + other.moved_bytes)

    def __mul__(self, times: int) -> "Work":
        return Work(self.operations * times, self.moved_bytes * times)


class Roofline(Struct, frozen=True):
    """The most arithmetic and traffic that a device sustains."""

    operations_per_s: Annotated[float, Meta(gt=0)]
    bytes_per_s: Annotated[float, Meta(gt=0)]

    def time_s(self, work: Work) -> float:
        """Return the least time in which `work` can be done."""
        return max(work.operations / self.operations_per_s, work.moved_bytes / self.bytes_per_s)

    def bound(self, work: Work) -> Bound:
        """Return the roof that `work` meets first."""
        arithmetic_s = work.operations / self.operations_per_s
        return "compute" if arithmetic_s > work.moved_bytes / self.bytes_per_s else "memory"
