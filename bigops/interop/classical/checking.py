"""Checking an imported model against its own answers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

import numpy as np

from bigops.core.errors import ModelError
from bigops.core.leaves import Input
from bigops.core.types import Array
from bigops.interop.classical.features import is_missing
from bigops.modules import Graph

_TOLERANCE: Final = 1e-4  # Wide enough for a library that adds in float32.
_EXACT: Final = 1e-11
_TINY: Final = 1e-7


def rows_for(graph: Graph, example: Any) -> dict[str, Any]:
    """Rows in the form that a library takes, as ``graph.run`` takes them."""
    if hasattr(example, "toarray"):
        example = example.toarray()
    used = [value for value in graph.inputs if value in graph._function.used] or graph.inputs[:1]
    names = {str(name): name for name in getattr(example, "columns", ())}
    if all(value.name in names for value in used):
        return {value.name: _cells(example[names[value.name]], value) for value in used}
    first = graph.inputs[0]
    cells = np.asarray(example, object)
    if cells.size and isinstance(cells.flat[0], Mapping) and not first.ndim:
        return {value.name: _cells([row.get(value.name) for row in cells], value) for value in used}
    if len(graph.inputs) == 1:
        return {first.name: _cells(cells if first.ndim else cells.reshape(-1), first)}
    if names or cells.shape[1:] != (len(graph.inputs),):
        raise ModelError(f"The example must have the columns {[value.name for value in used]}.")
    columns = zip(graph.inputs, cells.T, strict=True)
    return {value.name: _cells(column, value) for value, column in columns if value in set(used)}


def _cells(column: Any, wanted: Input) -> Any:
    cells = np.array(column, object)
    if cells.size and isinstance(cells.flat[0], Mapping):
        return cells.tolist()
    real = wanted.dtype.startswith("float")
    cells[np.frompyfunc(is_missing, 1, 1)(cells).astype(bool)] = np.nan if real else None
    return cells.astype(wanted.dtype) if real else cells.tolist()


def check_example(graph: Graph, example: Any, expected: Mapping[str, Any]) -> None:
    """Raise unless the graph gives the `expected` outputs for the rows of `example`."""
    compare(graph.run(rows_for(graph, example)), expected)


def compare(found: Mapping[str, Any], expected: Mapping[str, Any], exact: bool = False) -> None:
    """Raise unless the outputs agree. A class may differ where two are equally probable."""
    for name, given in expected.items():
        if name not in found:
            raise ModelError(f"its compiled form has no {name}")
        ours = found[name]
        theirs = np.asarray(given.toarray() if hasattr(given, "toarray") else given)
        if theirs.size != ours.size:
            raise ModelError(
                f"its compiled {name} has the shape {ours.shape}, but its own has {theirs.shape}"
            )
        theirs = theirs.reshape(ours.shape)
        wrong = find_differences(ours, theirs, exact)
        if name == "prediction" and np.ndim(found.get("probability", ())) == 2 > ours.ndim:
            top = np.sort(np.ma.getdata(found["probability"]))[:, -2:]
            wrong &= ~(np.ptp(top, axis=1) <= _TOLERANCE) | np.ma.getmaskarray(ours)
        if wrong.any():
            row = int(wrong.argmax())
            at = int(find_differences(np.ravel(ours[row]), np.ravel(theirs[row]), exact).argmax())
            raise ModelError(
                f"its compiled {name} differs from its own on {wrong.sum()} of {len(wrong)} rows, "
                f"as {np.ravel(ours[row])[at]} does from {np.ravel(theirs[row])[at]}"
            )


def find_differences(ours: Array, theirs: Array, exact: bool = False) -> Array:
    """The rows that differ by more than rounding: float32's, or if `exact`, float64's."""
    values = np.ma.getdata(ours)
    if values.dtype.kind != "f" or theirs.dtype.kind not in "biuf":
        same = np.asarray(values == theirs) | ((values != values) & (theirs != theirs))
    else:
        theirs, tolerance = theirs.astype(np.float64), _EXACT if exact else _TOLERANCE
        sizes = np.where(np.isfinite(theirs), np.abs(theirs), 0)
        # A sum that nearly cancels keeps the rounding of its terms, which are of the usual size.
        usual = np.quantile(sizes, 0.75, axis=0) if len(sizes) else 0
        slack = tolerance * np.maximum(sizes, usual) * (theirs != 0 if exact else 1)
        slack = slack if exact else slack + _TINY
        with np.errstate(invalid="ignore"):
            same = (np.abs(values - theirs) <= slack) | (values == theirs)
        same |= np.isnan(values) & np.isnan(theirs)
    same &= ~np.ma.getmaskarray(ours)
    return np.asarray(~same.all(axis=tuple(range(1, same.ndim))))
