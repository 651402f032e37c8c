"""Specialising an imported model for the input's columns, whose types a CSV file does not say."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Final

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from bigops.analysis.origins import find_known_strings
from bigops.cli.cells import MISSING_MARKS
from bigops.cli.input_columns import find_columns
from bigops.cli.notation import NOTATIONS
from bigops.cli.rows import OpenInput
from bigops.core.leaves import Input
from bigops.core.table import Table
from bigops.core.types import TEXT, TensorType
from bigops.modules import Graph
from bigops.primitives.control.library import list_library_steps
from bigops.spark.columns.names import exact_column
from bigops.spark.columns.schema import unnest_type
from bigops.transforms.specialise import is_timestamp

_DTYPES: Final = {"string": "string", "long": "int64", "boolean": "bool"}
# The first that all of a column's cells fit is its type, as in pandas' read_csv.
_SPELLINGS: Final = {
    "long": r"^[+-]?\d{1,18}$",
    "double": "|".join(notation.pattern for notation in NOTATIONS),
    "boolean": r"(?i)^(true|false)$",
}


def specialise(graph: Graph, rows: OpenInput, given: Mapping[str, str]) -> Graph:
    """Compiled steps read text as the types that they need. A library's steps must be told."""
    is_compiled = graph.inputs and not list_library_steps(graph._function)
    if graph._signature.specialiser and not (rows.is_text and is_compiled):
        columns = find_columns(rows, [*(value.name for value in graph.inputs), *given], given)
        inputs = {name: some if some[1:] else some[0] for name, some in columns.items()}
        graph = graph.specialise(_type_columns(rows, graph, columns), inputs)
    encodings = graph._signature.encodings
    if rows.format == "csv" and "json" in encodings.values():  # A cell holds that text already.
        others = {name: how for name, how in encodings.items() if how != "json"}
        graph = Graph._of(replace(graph._signature, encodings=others))
    return graph


def outline_stages(graph: Graph, rows: OpenInput, given: Mapping[str, str]) -> Graph:
    """A stand-in for a model whose stages run in Spark, with inputs of the columns' own types."""
    columns = find_columns(rows, [value.name for value in graph.inputs], given)
    df = _type_columns(rows, _with_inputs(graph, graph.inputs), columns)
    types = {field.name: unnest_type(field.dataType)[0].typeName() for field in df.schema}

    def retype(value: Input) -> Input:
        if value.dtype in TEXT and rows.format == "csv":
            return value
        found = {
            _DTYPES.get(types.get(name, ""), "float64") for name in columns.get(value.name, ())
        }
        return Input(value.name, found.pop() if len(found) == 1 else "float64", value.shape)

    return _with_inputs(graph, list(map(retype, graph.inputs)))


def _with_inputs(graph: Graph, inputs: Sequence[Input]) -> Graph:
    return Graph(inputs, dict.fromkeys(graph.outputs, Table(dict(enumerate(inputs, 1)))))


def _type_columns(rows: OpenInput, graph: Graph, columns: Mapping[str, Sequence[str]]) -> DataFrame:
    """A frame with each column's type. One that the model looks up among strings stays text."""
    df = rows.df.select(*map(exact_column, rows.names))
    if rows.format != "csv":
        return df
    texts = [value for value in graph.inputs if value.type == TensorType("string")]
    known = find_known_strings(graph._function, {x: np.array(i) for i, x in enumerate(texts)})
    types = {name: "string" for i in known for name in columns.get(texts[i].name, ())}
    for value in graph.inputs:
        names, encoding = columns.get(value.name, ()), graph._signature.encodings.get(value.name)
        if encoding and is_timestamp(encoding):
            types |= dict.fromkeys(names, "timestamp_ntz")
        elif encoding == "json" or (value.ndim and len(names) == 1 and value.shape != (1,)):
            types |= dict.fromkeys(
                names, "array<string>" if value.dtype in TEXT else "array<double>"
            )
    fed = {name for names in columns.values() for name in names}
    unknown = [n for n in df.columns if n not in types and (n in fed or not graph.inputs)]
    if unknown:
        cells = df.select(F.posexplode(F.array(*map(exact_column, unknown)))).withColumn(
            "col", F.trim("col")
        )
        fits = (F.bool_and(F.col("col").rlike(p)).alias(kind) for kind, p in _SPELLINGS.items())
        found = cells.where(~F.col("col").rlike(MISSING_MARKS)).groupBy("pos").agg(*fits).collect()
        types |= dict.fromkeys(unknown, "double")
        types |= {unknown[r.pos]: next((k for k in _SPELLINGS if r[k]), "string") for r in found}
    return df.select(*(F.lit(None).cast(types.get(n, "string")).alias(n) for n in df.columns))
