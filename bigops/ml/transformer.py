"""A graph as a Transformer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pyspark.ml import Transformer
from pyspark.ml.param import TypeConverters
from pyspark.ml.param.shared import HasInputCol, HasOutputCol
from pyspark.sql import DataFrame

from bigops.core.errors import GraphError
from bigops.ml.stage import GraphStage, check_new, param


def _names(given: Any) -> Any:
    return dict(given) if isinstance(given, Mapping) else TypeConverters.toListString(given)


class GraphTransformer(Transformer, GraphStage, HasInputCol, HasOutputCol):
    """``graph.transform`` as a stage. Columns have the graph's own names unless given others.

    >>> import bigops as bo
    >>> from bigops.ml import GraphTransformer
    >>> x = bo.Input("x", "float64")
    >>> stage = GraphTransformer(bo.Graph([x], {"y": 2 * x}), inputCol="price", outputCol="twice")
    >>> stage.transform(spark.sql("SELECT 1.5D AS price")).first()
    Row(price=1.5, twice=3.0)
    """

    inputCols = param("inputCols", "a column for each input, in order or by its name", _names)
    outputCols = param("outputCols", "a column for each output, in order or by its name", _names)
    onError = param("onError", "raise, or null to report bad rows", TypeConverters.toString)
    layout = param("layout", "of tensors: array, packed, vector or map", TypeConverters.toString)

    def __init__(self, graph: Any = None, **params: Any) -> None:
        super().__init__()
        self._setDefault(onError="raise", layout="array")
        self.setParams(graph=graph, **params)

    def _columns(self, one: str) -> Any:
        if not self.isSet(one):
            return self._get_param(f"{one}s")
        if self.isSet(f"{one}s"):
            raise GraphError(f"Both {one} and {one}s are set. Clear one of them.")
        return [self.getOrDefault(one)]

    def _transform(self, dataset: DataFrame) -> DataFrame:
        graph, outputs = self._graph(), self._columns("outputCol")
        if isinstance(outputs, list):
            if len(outputs) != len(graph.outputs):
                raise GraphError(
                    f"The graph has the outputs {list(graph.outputs)}, but got the columns "
                    f'{outputs}. To pick some, set outputCols={{"output": "column"}}.'
                )
            outputs = dict(zip(graph.outputs, outputs, strict=True))
        check_new(dataset, outputs.values() if outputs else graph.outputs)
        options = (self.getOrDefault(name) for name in ("engine", "onError", "layout"))
        return graph.transform(
            dataset,
            self._columns("inputCol"),
            outputs,
            *options,
            missing=self._get_param("missing"),
        )
