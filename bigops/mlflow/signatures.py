"""A graph's inputs and outputs as MLflow's signature."""

from __future__ import annotations

from typing import Any, Final

import numpy as np
import pandas as pd

from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.signature import Signature
from bigops.core.table import Records
from bigops.core.types import FLOAT, INTEGER, TEXT
from bigops.data.feeds import find_original_name
from bigops.data.rows import to_columns
from bigops.modules import Graph
from bigops.primitives.extras import extra
from bigops.transforms.specialise import is_timestamp

# MLflow widens a column to its declared type, and never narrows one.
_WIDEST: Final = {
    **dict.fromkeys(INTEGER, "long"),
    **dict.fromkeys(FLOAT, "double"),
    "bool": "boolean",
    "string": "string",
    "bytes": "binary",
}
_EXACT: Final = {**_WIDEST, "int32": "integer", "float32": "float"}


def read_example(graph: Graph, rows: Any) -> Any:
    """The columns that the graph reads: as a dictionary if they are tensors, or else a table."""
    if hasattr(rows, "sparkSession"):
        raise GraphError("The input_example is a Spark DataFrame. Pass df.limit(5).toPandas().")
    if isinstance(rows, np.ndarray):
        rows = {graph.inputs[0].name: rows}
    rows = rows.to_pandas() if hasattr(rows, "to_pandas") else to_columns(rows)
    wanted = (x.name for x in _list_used(graph.specialise(rows)._signature))
    names = (name if name in rows else find_original_name(name, rows.keys()) for name in wanted)
    columns = {name: rows[name] for name in names if name is not None}
    arrays = [c for c in columns.values() if type(c) is np.ndarray and c.dtype.kind in "biuf"]
    if len(arrays) == len(columns) and any(array.ndim > 1 for array in arrays):
        return columns
    return pd.DataFrame(
        {n: list(c) if getattr(c, "ndim", 1) > 1 else c for n, c in columns.items()}
    )


def infer_signature(graph: Graph, example: Any) -> Any:
    """The inputs have the types of the `example`, if there is one."""
    models, types, signature = extra("mlflow.models"), extra("mlflow.types"), graph._signature
    if example is not None:
        inputs = types.Schema(list(map(_require_column, models.infer_signature(example).inputs)))
    elif not (used := _list_used(signature)):
        raise GraphError("The graph does not say which columns it takes. Pass input_example=.")
    elif any(x.ndim for x in used) and all(_is_tensor(signature, x) for x in used):
        inputs = types.Schema(list(map(_describe_tensor, used)))
    else:
        inputs = types.Schema([types.ColSpec(_describe_input(signature, x), x.name) for x in used])
    outputs = [types.ColSpec(_describe_output(y), name) for name, y in graph.outputs.items()]
    return models.ModelSignature(inputs, types.Schema(outputs))


def _require_column(spec: Any) -> Any:
    """MLflow takes a column with a null for optional. Only an array must be so to hold one."""
    types = extra("mlflow.types")
    return types.ColSpec(spec.type, spec.name) if isinstance(spec.type, types.DataType) else spec


def _list_used(signature: Signature) -> list[Input]:
    return [x for x in signature.inputs if x in signature.function.used]


def _is_tensor(signature: Signature, x: Input) -> bool:
    adapted = x.name in signature.keys or x.name in signature.encodings
    return x.type.static and x.dtype not in TEXT and not adapted


def _describe_tensor(x: Input) -> Any:
    dtype = np.dtype("float32" if x.dtype == "bfloat16" else x.dtype)
    return extra("mlflow.types").TensorSpec(dtype, (-1, *x.shape), x.name)


def _describe_input(signature: Signature, x: Input) -> Any:
    encoding = signature.encodings.get(x.name, "")
    if encoding == "json" or x.name in signature.keys:
        return extra("mlflow.types.schema").AnyType()
    if is_timestamp(encoding):
        return _nest_type("datetime", 0)
    # A model that was imported for float32 may round otherwise when it gets doubles.
    table = signature.specialiser and signature.specialiser.tabulate()
    rounds = any(x.name in group for group in table.rounded) if table else signature.specialiser
    return _nest_type((_EXACT if rounds else _WIDEST)[x.dtype], x.ndim)


def _describe_output(output: Any, in_records: bool = False) -> Any:
    if isinstance(output, Value):
        return _nest_type(_EXACT[output.dtype], output.ndim - in_records)
    schema, are_records = extra("mlflow.types.schema"), isinstance(output, Records)
    fields = [schema.Property(str(k), _describe_output(v, are_records)) for k, v in output.items()]
    return schema.Array(schema.Object(fields)) if are_records else schema.Object(fields)


def _nest_type(name: str, depth: int) -> Any:
    schema = extra("mlflow.types.schema")
    return schema.Array(_nest_type(name, depth - 1)) if depth else schema.DataType[name]
