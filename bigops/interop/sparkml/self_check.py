"""Comparing compiled stages with Spark's own, column by column, in one job."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.signature import Signature
from bigops.core.types import Array, TensorType
from bigops.data.rows import to_array
from bigops.interop.classical import features as ft
from bigops.interop.classical.hints import Hints
from bigops.interop.classical.probes import make_probes
from bigops.interop.sparkml.columns import StageColumns, Words
from bigops.interop.sparkml.compiler import Compiled, NotCompiled, blame_stage
from bigops.modules import Graph
from bigops.runtime.memory import MemoryDataset
from bigops.transforms.specialise import decide_types

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

EXAMPLE_ROWS: Final = 1000
_TOLERANCE: Final = 1e-6
_WIDEST: Final = 2048  # A wider vector is checked through its parts and what is made of it.
_VARIED: Final = 128  # The elements of a vector that the probes set. The others are 0.
_MOST_CELLS: Final = 1 << 21
_ODD_CELLS: Final = {
    "float64": (None, math.nan, -0.0, 2.0**24 + 1),
    "int64": (None, 2**24 + 1),
    "string": (None, ""),
}
_PREFIX: Final = "_probe"

Row = dict[str, Any]


class Comparison:
    """A graph with each column that the rules make, under names that no table has."""

    def __init__(self, compiled: Compiled) -> None:
        self.compiled, columns = compiled, compiled.columns
        self.values: dict[str, Value] = {}
        self.names: list[str] = []
        for name in compiled.makers:
            column = columns.known[name]
            if isinstance(column, list) and len(column) > _WIDEST:
                if not (bag := ft.whole_bag(column)):
                    continue
                self._add(name, "ids", bag.ids)
                self._add(name, "value", bag.amounts)
            elif isinstance(column, Words):
                continue
            else:
                self._add(name, "value", compiled.compute(name))
            self.names.append(name)
            if name in columns.nulls:
                self._add(name, "null", columns.nulls[name])
            if model := columns.answers.get(name):
                for part, ranking in (("probability", model.probability), ("score", model.score)):
                    if ranking is not None and ranking.ndim:
                        self._add(name, part, ranking)

    def _add(self, name: str, part: str, value: Value) -> None:
        self.values[self._key(name, part)] = value

    def _key(self, name: str, part: str) -> str:
        return f"{_PREFIX}_{list(self.compiled.makers).index(name)}_{part}"

    def is_answered(self, ours: Row) -> bool:
        """False for a row that Spark refuses or skips: one with a null that Spark does not have."""
        cells = ((ours[self._key(n, "value")], ours.get(self._key(n, "null"))) for n in self.names)
        return all(value is not None or null for value, null in cells)

    def compare(self, pairs: Sequence[tuple[Row, Row]]) -> None:
        """Raise for the first stage whose column differs between our row and Spark's."""
        for name in self.names:
            agreeing = []
            for ours, theirs in pairs:
                found, right = ours[self._key(name, "value")], theirs.get(name)
                if (ids := ours.get(self._key(name, "ids"))) is not None and right is not None:
                    found = np.bincount(np.asarray(ids, int), found, len(right))
                if name not in theirs or _is_close(found, right):
                    agreeing.append((ours, theirs))
                elif not any(
                    _is_tie(ours.get(self._key(name, p))) for p in ("probability", "score")
                ):
                    raise NotCompiled(
                        self.compiled.makers[name],
                        f"its compiled form gives {_show(found)} in {name!r} for a row on which "
                        f"Spark gives {_show(right)}",
                    )
            pairs = agreeing


def _show(cell: Any) -> str:
    return " ".join(str("null" if cell is None else cell).split())[:80]


def _is_close(found: Any, right: Any) -> bool:
    if found is None or right is None or isinstance(right, str):
        return bool(found is right or (isinstance(found, str) and found == right))
    found = np.asarray(found, float)
    right = np.asarray(right.toArray() if hasattr(right, "toArray") else right, float)
    return found.shape == right.shape and np.allclose(found, right, _TOLERANCE, _TOLERANCE, True)


def _is_tie(ranking: Any) -> bool:
    """Whether rounding may decide between the first two classes."""
    return ranking is not None and len(ranking) > 1 and math.isclose(*np.sort(ranking)[-2:])


def check_probes(spark: SparkSession, stages: Sequence[Any], compiled: Compiled) -> None:
    """Raise NotCompiled unless the `stages` give what their compiled form gives, on probe rows."""
    from bigops.spark.ml_stages.probes import build_table, silence_errors

    comparison, columns = Comparison(compiled), compiled.columns
    if not comparison.values:
        return
    with blame_stage(max(compiled.makers.values()), compiled.makers):
        signature = columns.inputs.signature(None, comparison.values)
    types = {value.name: _choose_type(value, columns) for value in signature.inputs}
    rows = _make_rows(types, columns)
    ours = _evaluate(decide_types(signature, {n: t.dtype for n, t in types.items()}), rows)
    # One row that Spark refuses would fail the job.
    sent = [{**rows[i], _PREFIX: i} for i, row in ours.items() if comparison.is_answered(row)]
    df = build_table(spark, {**types, _PREFIX: TensorType("int64")}, sent)
    with silence_errors():
        theirs = {row[_PREFIX]: row for row in _transform(stages, df, [_PREFIX, *comparison.names])}
    # A rule reads only what the answer needs, so it may answer a row that Spark skips.
    comparison.compare([(ours[i], row) for i, row in theirs.items()])


def check_example(example: DataFrame, stages: Sequence[Any], compiled: Compiled) -> None:
    """The same on the user's rows, with their own types. So the graph runs in Spark too."""
    if not (comparison := Comparison(compiled)).values:
        return
    graph: Graph = compiled.columns.inputs.graph(None, comparison.values)
    both = graph.transform(example.limit(EXAMPLE_ROWS), on_error="null")
    rows = _transform(stages, both, [*comparison.values, *comparison.names])
    comparison.compare([(row, row) for row in rows])


def _transform(stages: Sequence[Any], df: DataFrame, names: Sequence[str]) -> list[Row]:
    from bigops.spark.columns.names import exact_column

    def collect(count: int) -> list[Row]:
        result = df
        for stage in stages[:count]:
            result = stage.transform(result)
        present = [exact_column(name) for name in names if name in result.columns]
        return [row.asDict() for row in result.select(*present).collect()]

    try:
        return collect(len(stages))
    except Exception:  # Py4J's, Spark's and Connect's errors have no common base.
        for position in range(len(stages)):
            try:
                collect(position + 1)
            except Exception as error:
                lines = [line for line in str(error).splitlines() if "Exception" in line]
                cause = _show((lines or [str(error)])[-1])
                raise NotCompiled(
                    position, f"Spark failed on rows that it takes ({cause})"
                ) from None
        raise


def _choose_type(value: Input, columns: StageColumns) -> TensorType:
    dtype = columns.inputs.encodings.get(value.name) or columns.dtypes.get(value.name, value.dtype)
    return TensorType(dtype, value.shape)


def _make_rows(types: Mapping[str, TensorType], columns: StageColumns) -> list[Row]:
    hints, varied = columns.inputs.hints, []
    for name, tensor in types.items():
        places: list[Any] = [*range(tensor.shape[0] or 0)] if tensor.ndim else [None]
        places.sort(key=lambda at: not _has_hints(hints[name, at]))
        varied += [(name, at) for at in places[:_VARIED]]
    kinds = [types[n].dtype for n, _ in varied]
    # Its largest integers are left out, since Spark's own distances lose their digits there.
    usual, mild, zeros, _, unseen, _ = make_probes(kinds, [hints[key] for key in varied])
    most = max(_MOST_CELLS // sum(map(_count_cells, types.values())) // 4, 2)

    def list_rows(batch: Sequence[Array]) -> list[Row]:
        rows = []
        for cells in list(zip(*(column.tolist() for column in batch), strict=True))[:most]:
            row: Row = {name: np.zeros(_count_cells(t)) for name, t in types.items() if t.ndim}
            for (name, at), cell in zip(varied, cells, strict=True):
                if at is not None:
                    row[name][at] = cell
                else:
                    row[name] = cell
            rows.append(row)
        return rows

    rows = [row for batch in (usual, mild, zeros, unseen) for row in list_rows(batch)]
    odd = [
        (n, cell) for n, t in types.items() for cell in ([None] if t.ndim else _ODD_CELLS[t.dtype])
    ]
    picked = np.random.default_rng(0).permutation(2 * len(odd))[: min(len(rows), most)]
    return rows + [
        {**rows[7 * i % len(rows)], odd[at // 2][0]: odd[at // 2][1]} for i, at in enumerate(picked)
    ]


def _count_cells(tensor: TensorType) -> int:
    return math.prod(size or 0 for size in tensor.shape)


def _has_hints(hints: Hints) -> bool:
    return bool(hints.categories or hints.thresholds)


def _evaluate(signature: Signature, rows: Sequence[Row]) -> dict[int, Row]:
    """The interpreter's outputs for the rows that are not bad, by position."""
    data = {value.name: [row[value.name] for row in rows] for value in signature.inputs}
    results, batch = MemoryDataset(data, len(rows), "null").run(signature.function)
    cells = {}
    for (name, value), column in zip(signature.outputs.items(), results, strict=True):
        array = to_array(column, value.type, len(rows), ())
        nulls = np.ma.getmaskarray(array).reshape(len(rows), -1).any(1) if array.size else ()
        cells[name] = list(np.ma.getdata(array))
        for i in np.flatnonzero(nulls):
            cells[name][i] = None
    good = (i for i in range(len(rows)) if i not in (batch.errors or ()))
    return {i: {name: column[i] for name, column in cells.items()} for i in good}
