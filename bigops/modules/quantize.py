"""`bo.quantize`: a quicker graph, within a bound that is measured on the user's rows."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

from bigops.core.errors import GraphError
from bigops.modules.graph import Graph

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from bigops.spark.quantize import Report


class QuantizedGraph(Graph):
    """A Graph, with the `report` of what `bo.quantize` reached. A copy or a file has no report."""

    report: Report


def quantize(
    graph: Graph,
    df: DataFrame,
    min_cosine: float | None = None,
    *,
    max_accuracy_drop: float | None = None,
    label: str | None = None,
    inputs: Any = None,
) -> QuantizedGraph:
    """`graph` with as many layers in int8 as keep a bound on `df`. Its `report` has the figures.

    Every row of `df` runs at least twice, so pass a sample of a few thousand.

    min_cosine: the least cosine between any row's vector of floats before and after. It is 0.99
        if no bound is given.
    max_accuracy_drop: the share of rows that may lose their right answer, by the column `label`.
        Without a label, the share whose answer may change.
    inputs: as in `transform`.

    >>> import bigops as bo
    >>> x = bo.Input("x", "float32", 128)
    >>> graph = bo.Graph([x], {"y": bo.nn.Linear(128, 128, seed=0)(x)})
    >>> df = spark.range(50).selectExpr("transform(sequence(1, 128), i -> sin(i * (id + 1))) x")
    >>> report = bo.quantize(graph, df, min_cosine=0.999).report
    >>> report.int8_layers, round(report.min_cosine, 3)
    (1, 1.0)
    """
    from bigops.spark.quantize import Bound, quantize_within

    if not isinstance(graph, Graph) or not hasattr(df, "sparkSession") or df.isStreaming:
        raise GraphError("bo.quantize takes a Graph, and a Spark DataFrame that is not a stream.")
    for name, share in (("min_cosine", min_cosine), ("max_accuracy_drop", max_accuracy_drop)):
        if share is not None and not (isinstance(share, numbers.Real) and 0 <= share <= 1):
            raise GraphError(f"{name} is a number from 0 to 1, but got {share!r}.")
    if max_accuracy_drop is None and label is not None:
        raise GraphError("label is for max_accuracy_drop. Pass that too, or leave it out.")
    if max_accuracy_drop is None and min_cosine is None:
        min_cosine = 0.99
    bound, result = Bound(min_cosine, max_accuracy_drop), object.__new__(QuantizedGraph)
    signature = graph.specialise(df, inputs)._signature
    result._signature, result.report = quantize_within(signature, df, inputs, bound, label)
    return result
