"""What ``mlflow.pyfunc`` calls: a compiled graph between pandas tables."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bigops.core.function import Function, ancestors, walk
from bigops.core.ir import Node
from bigops.core.leaves import Input
from bigops.modules import Graph
from bigops.primitives.control.nulls import fill_null, is_null


class ServedGraph:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._score = graph, graph.compile()
        self._tested = _find_tested_for_null(graph._function)

    def get_raw_model(self) -> Graph:
        return self._graph

    def predict(self, rows: Any) -> pd.DataFrame:
        if isinstance(rows, np.ndarray):
            rows = {self._graph.inputs[0].name: rows}
        index, columns = getattr(rows, "index", None), dict(rows.items())
        for name in self._tested & columns.keys():
            # MLflow has made NaN of each null among floats.
            if isinstance(column := columns[name], pd.Series) and column.dtype.kind == "f":
                columns[name] = np.ma.masked_array(column.to_numpy(), column.isna().to_numpy())
        found = self._score(columns)
        return pd.DataFrame({name: _to_series(output, index) for name, output in found.items()})


def _find_tested_for_null(function: Function) -> set[str]:
    """The inputs from which a null would reach `is_null` or `fill_null`."""

    def tests(node: Node) -> bool:
        return any(found.primitive in (is_null, fill_null) for found in walk([node]))

    read = ancestors([x for node in filter(tests, function.nodes) for x in node.inputs])
    return {x.name for node in read for x in node.outputs if isinstance(x, Input)}


def _to_series(output: Any, index: Any) -> pd.Series:
    if type(output) is np.ndarray and output.ndim == 1 and output.dtype != object:
        return pd.Series(output, index)
    return pd.Series(_list_cells(output), index, object)  # Or pandas would make NaN of None.


def _list_cells(output: Any) -> list[Any]:
    """One item for each row: None, a number, a text, an array or a dictionary."""
    if not isinstance(output, np.ndarray):
        fields = {str(key): _list_cells(field) for key, field in output.items()}
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]
    if output.ndim == 1:
        return list(output.tolist())
    return [None if np.ma.is_masked(row) else np.asarray(row) for row in output]
