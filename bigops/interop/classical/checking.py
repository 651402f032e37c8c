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


def compare(found: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    """Raise unless the outputs agree. A class may differ where two are equally probable."""
    for name, given in expected.items():
        ours = found[name]
        theirs = np.asarray(given.toarray() if hasattr(given, "toarray") else given)
        if theirs.size != ours.size:
            raise ModelError(
                f"The imported model's {name} has the shape {ours.shape}, but the model's own has "
                f"{theirs.shape}."
            )
        theirs = theirs.reshape(ours.shape)
        same = _same(np.ma.getdata(ours), theirs) & ~np.ma.getmaskarray(ours)
        wrong = ~same.all(axis=tuple(range(1, same.ndim)))
        if name == "prediction" and np.ndim(found.get("probability", ())) == 2:
            top = np.sort(np.ma.getdata(found["probability"]))[:, -2:]
            wrong &= np.ptp(top, axis=1) > _TOLERANCE
        if wrong.any():
            row = int(wrong.argmax())
            raise ModelError(
                f"The imported model differs from the original on {wrong.sum()} of {len(wrong)} "
                f"example rows. For row {row}, its {name} is {ours[row]}, and the original's is "
                f"{theirs[row]}. Check the rules of any steps that you registered."
            )


def _same(ours: Array, theirs: Array) -> Array:
    if ours.dtype.kind != "f":
        return np.asarray(ours == theirs)
    theirs = theirs.astype(np.float64)
    typical = np.abs(theirs[np.isfinite(theirs)]).sum() / max(theirs.size, 1)
    return np.isclose(ours, theirs, _TOLERANCE, _TOLERANCE * typical, equal_nan=True)
