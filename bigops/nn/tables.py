"""Layers that take Tables apart, or combine their entries. Keys count from 1, and axes from 0."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, ClassVar

from bigops import functional as fn
from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import as_values
from bigops.core.table import Key, Table
from bigops.core.types import normalise_axis
from bigops.functional.statistics import widen_for_sum
from bigops.modules import Module

__all__ = [
    "MM",
    "MV",
    "CAddTable",
    "CAveTable",
    "CDivTable",
    "CMaxTable",
    "CMinTable",
    "CMulTable",
    "CSubTable",
    "CosineDistance",
    "DotProduct",
    "FlattenTable",
    "JoinTable",
    "NarrowTable",
    "Pack",
    "SelectTable",
    "SplitTable",
]


def table_of(input: Any) -> Table:
    if not isinstance(input, Table):
        raise GraphError("takes a Table, but got one tensor. Pass T(a, b, ...).")
    return input


def entry_at(input: Any, key: Key) -> Any:
    """The entry at a key, or at a negative position from the end."""
    table = table_of(input)
    if not isinstance(key, str) and -len(table) <= key < 0:
        return table.values()[key]
    if key not in table:
        raise GraphError(f"the Table has no entry {key!r}. Use one of its keys: {table.keys()}.")
    return table[key]


@dataclass(frozen=True)
class _Fold(Module):
    combine: ClassVar[Callable[..., Value]]

    def build(self, first: Value, *others: Value) -> Value:
        return reduce(type(self).combine, as_values(first, *others))


class CAddTable(_Fold):
    """The elementwise sum of all entries."""

    combine = fn.add


class CAveTable(CAddTable):
    """The elementwise mean of all entries."""

    def build(self, first: Value, *others: Value) -> Value:
        entries = [widen_for_sum(x, "float64") for x in as_values(first, *others)]
        return super().build(*entries) / len(entries)


class CMulTable(_Fold):
    """The elementwise product of all entries."""

    combine = fn.multiply


class CMaxTable(_Fold):
    """The elementwise largest of all entries. At a tie the first gets the gradient."""

    combine = partial(fn.maximum, ties="first")


class CMinTable(_Fold):
    """The elementwise smallest of all entries. At a tie the first gets the gradient."""

    combine = partial(fn.minimum, ties="first")


@dataclass(frozen=True)
class CSubTable(Module):
    """``x - y``."""

    def build(self, x: Value, y: Value) -> Value:
        return x - y


@dataclass(frozen=True)
class CDivTable(Module):
    """``x / y``."""

    def build(self, x: Value, y: Value) -> Value:
        return x / y


def _axis(dimension: int, n_input_dims: int, x: Value) -> int:
    batched = dimension >= 0 and n_input_dims > 0 and x.ndim == n_input_dims + 1
    return normalise_axis(dimension + batched, x.ndim)


@dataclass(frozen=True)
class JoinTable(Module):
    """All entries joined along `dimension`, which skips a batch axis at rank `n_input_dims` + 1."""

    dimension: int
    n_input_dims: int = -1

    def build(self, first: Value, *others: Value) -> Value:
        return fn.concat([first, *others], _axis(self.dimension, self.n_input_dims, first))


@dataclass(frozen=True)
class Pack(Module):
    """All entries stacked along a new axis."""

    dimension: int

    def build(self, first: Value, *others: Value) -> Value:
        return fn.stack([first, *others], self.dimension)


@dataclass(frozen=True)
class SplitTable(Module):
    """A Table of all slices along `dimension`, which is read as in `JoinTable`."""

    dimension: int
    n_input_dims: int = -1
    keep_dim: bool = False

    def build(self, x: Value) -> Table:
        axis = _axis(self.dimension, self.n_input_dims, x)
        count, before = x.shape[axis], (slice(None),) * axis
        if count is None:
            raise GraphError(
                f"axis {axis} of {x.type} is ragged, but a Table has a fixed number of entries. "
                "Declare the size with bo.ensure_shape."
            )
        return Table(x[(*before, slice(i, i + 1) if self.keep_dim else i)] for i in range(count))


@dataclass(frozen=True)
class SelectTable(Module):
    """One entry: by name, by number from 1, or from the end with -1 for the last."""

    index: Key

    def apply(self, input: Any) -> Any:
        return entry_at(input, self.index)


@dataclass(frozen=True)
class NarrowTable(Module):
    """`length` entries from number `offset`, numbered from 1 again. Length -1 runs to the end."""

    offset: int
    length: int = 1

    def apply(self, input: Any) -> Table:
        entries, start = table_of(input).values(), self.offset - 1
        stop = start + self.length if self.length >= 0 else len(entries) + self.length + 1
        if not 0 <= start <= stop <= len(entries):
            raise GraphError(
                f"offset {self.offset} and length {self.length} do not fit in a Table of "
                f"{len(entries)}. Entries count from 1."
            )
        return Table(entries[start:stop])


@dataclass(frozen=True)
class FlattenTable(Module):
    """The tensors of a nested Table, depth first."""

    def apply(self, input: Any) -> Table:
        return table_of(input).flatten()


@dataclass(frozen=True)
class DotProduct(Module):
    """``sum(x * y)`` along the last axis."""

    def build(self, x: Value, y: Value) -> Value:
        return fn.sum(x * y, -1)


@dataclass(frozen=True)
class CosineDistance(Module):
    """The cosine of the angle between `x` and `y` along the last axis, and 0 for a zero vector."""

    def build(self, x: Value, y: Value) -> Value:
        x, y = (v / _length(v) for v in as_values(x, y))
        return fn.sum(x * y, -1)


def _length(x: Value) -> Value:
    squares = fn.sum(x * x, -1, keepdims=True)
    return fn.sqrt(fn.where(squares == 0, 1, squares))


def _matrix(x: Value, transposed: bool) -> Value:
    if x.ndim < 2:
        raise GraphError(f"takes a matrix, but got {x.type}. Use @ for vectors.")
    return fn.matrix_transpose(x) if transposed else x


@dataclass(frozen=True)
class MM(Module):
    """The matrix product over the last two axes. `trans_a` and `trans_b` transpose them first."""

    trans_a: bool = False
    trans_b: bool = False

    def build(self, a: Value, b: Value) -> Value:
        a, b = as_values(a, b)
        return _matrix(a, self.trans_a) @ _matrix(b, self.trans_b)


@dataclass(frozen=True)
class MV(Module):
    """Each matrix, transposed with `trans`, times its vector."""

    trans: bool = False

    def build(self, matrix: Value, vector: Value) -> Value:
        matrix, vector = as_values(matrix, vector)
        return fn.squeeze(_matrix(matrix, self.trans) @ fn.expand_dims(vector, -1), -1)
