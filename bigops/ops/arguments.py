"""Reading the Table entries that describe an operation: axes, sizes and counts."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bigops import functional as f
from bigops.core.errors import GraphError
from bigops.core.function import Function, ancestors
from bigops.core.ir import Value
from bigops.core.leaves import as_value, constant, constant_value
from bigops.core.types import INTEGER
from bigops.primitives.control.foreign import label
from bigops.primitives.shape.indexing import window
from bigops.primitives.shape.layout import Size
from bigops.transforms.simplify import simplify


def fold_if_constant(value: Value) -> Value:
    """`value` as a constant where it depends on constants only, so that shapes can be fixed."""
    if value.type.shared and all(node.primitive.pure for node in ancestors([value])):
        return simplify(Function((), (value,))).results[0]
    return value


def integers(given: Any, what: str) -> Value:
    """An integer tensor as int64. An empty list has no dtype of its own, and passes."""
    value = as_value(given)
    if value.dtype not in INTEGER and 0 not in value.shape:
        raise GraphError(f'{what} must be integers, but got {value.type}. Cast to "int64".')
    return f.cast(value, "int64")


def sizes(given: Any, what: str, count: int | None = None) -> list[Size]:
    """The elements of an integer tensor: numbers where they are known, or else scalar values."""
    value = f.reshape(integers(given, what), (-1,))
    found = value.shape[0] if count is None else count
    if found is None:
        raise GraphError(f"{what} must have a fixed length, which sets the result's rank.")
    if value.shape[0] not in (found, None):
        raise GraphError(f"{what} must hold {found} integers, but got {as_value(given).type}.")
    known = constant_value(fold_if_constant(value))
    return list(f.ensure_shape(value, (found,)) if known is None else known.tolist())


def axes(entry: Value | None, option: Any, from_zero: bool = True) -> list[int] | None:
    """The axes from the Table's entry or the option `axis`, or ``None`` if there is neither."""
    if entry is None and option is None:
        return None
    if entry is not None and option is not None:
        raise GraphError("got axes both in the Table and as axis=. Give them once.")
    known = constant_value(
        fold_if_constant(integers(option if entry is None else entry, "the axes"))
    )
    if known is None:
        raise GraphError(
            "the axes set the result's rank, so they cannot come from a column. "
            "Pass them as a constant, or as the option axis=."
        )
    if not from_zero and not known.all():
        raise GraphError("with start_from_zero=False axes count from 1, but got 0.")
    return [axis - (axis > 0 and not from_zero) for axis in known.ravel().tolist()]


def one_axis(entry: Value | None, option: int | None, from_zero: bool = True) -> int | None:
    found = axes(entry, option, from_zero)
    if found is not None and len(found) != 1:
        raise GraphError(f"takes one axis, but got {found}.")
    return found[0] if found else None


def whole(option: str, given: Any, least: int = 0) -> int:
    """An option that is an integer from `least`."""
    if not isinstance(given, int | np.integer) or given < least:
        raise GraphError(f"{option} is an integer from {least}, but got {given!r}.")
    return operator.index(given)


def check_takes(count: int, *functions: Callable[..., Any] | None) -> None:
    """Refuse a user's function that cannot be called with `count` entries."""
    for function in filter(inspect.isfunction, functions):
        signature = inspect.signature(function)
        try:
            signature.bind(*range(count))
        except TypeError:
            raise GraphError(
                f"{label(function)}({', '.join(signature.parameters)}) cannot take the {count} "
                "entries it is given. Give it one parameter for each."
            ) from None


def check_rows(owner: object, x: Value, holds: Value, problem: str) -> Value:
    """`x`, in the rows where all of `holds`. A branch that no row takes never fails this way."""
    return f.check(x, holds, f"{type(owner).__name__}: {problem}")


def require(owner: object, x: Value, holds: Any, problem: str) -> Value:
    """As `check_rows`, but for sizes: those that are already known fail now."""
    holds = fold_if_constant(holds) if isinstance(holds, Value) else constant(holds)
    known = constant_value(holds)
    if known is None:
        return check_rows(owner, x, holds, problem)
    if not known.all():
        raise GraphError(problem)
    return x


def box(
    owner: object, x: Value, starts: Sequence[int], lengths: Sequence[Size], problem: str
) -> Value:
    """The part of `x` with these starts and lengths, which must lie inside it."""
    for axis, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        fits = (length >= 0) & (start + length <= f.shape(x)[axis])
        x = window(require(owner, x, fits, problem), axis, start, length)
    return x


def zero_of(x: Value) -> Any:
    """What stands for nothing in the dtype of `x`."""
    return {"string": "", "bytes": b""}.get(x.dtype, 0)
