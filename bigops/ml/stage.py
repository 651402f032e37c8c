"""What all stages share: Spark ML's accessors, and saving a graph along with the parameters."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable
from typing import Any, Final, TypeVar

from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
)
from pyspark.sql import DataFrame, SparkSession

from bigops import optim
from bigops.core.errors import GraphError, ModelError
from bigops.formats import saved
from bigops.interop.load import load
from bigops.modules import Graph
from bigops.spark.columns.names import Fields
from bigops.spark.session import case_sensitive, is_connect, spark_version

OPTIMIZERS: Final = {"adam": optim.Adam, "lbfgs": optim.LBFGS, "sgd": optim.SGD}
VERSION: Final = 1
_CHUNK_BYTES: Final = 8 << 20
_GRAPH_SCHEMA: Final = "position int, data binary"

_Self = TypeVar("_Self", bound="GraphStage")


def param(name: str, doc: str, converter: Callable[[Any], Any] | None = None) -> Param[Any]:
    return Param(Params._dummy(), name, doc, converter)


def _as_graph(given: Any) -> Graph:
    graph = load(given) if isinstance(given, str | os.PathLike) else given
    if not isinstance(graph, Graph):
        raise GraphError(f"graph is a bo.Graph or a model's path, not a {type(given).__name__}.")
    return graph


class GraphStage(Params, DefaultParamsReadable[Any], DefaultParamsWritable):
    """Takes its parameters by keyword, and has ``getName`` and ``setName`` for each."""

    graph = param("graph", "the graph, or the path of a model to read it from now", _as_graph)
    engine = param("engine", "auto, catalyst, jvm, arrow or pandas", TypeConverters.toString)
    missing = param(
        "missing", "null or nan: what a null is to a float input", TypeConverters.toString
    )

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(engine="auto")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in dir(cls):
            if isinstance(getattr(cls, name, None), Param):
                title = name[0].upper() + name[1:]
                setattr(cls, f"get{title}", lambda self, name=name: self.getOrDefault(name))
                setattr(
                    cls, f"set{title}", lambda self, value, n=name: self.setParams(**{n: value})
                )

    def setParams(self: _Self, **params: Any) -> _Self:
        """Set parameters by name. ``None`` leaves one as it is."""
        if unknown := [name for name in params if not self.hasParam(name)]:
            known = ", ".join(param.name for param in self.params)
            raise GraphError(f"{type(self).__name__} has no {unknown[0]!r}. It takes: {known}.")
        return self._set(**{name: value for name, value in params.items() if value is not None})

    def _get_param(self, name: str) -> Any:
        return self.getOrDefault(name) if self.isDefined(name) else None

    def _graph(self) -> Graph:
        if not self.isDefined(self.graph):
            raise GraphError(f"{type(self).__name__} has no graph yet. Pass one, or call setGraph.")
        graph: Graph = self.getOrDefault(self.graph)
        return graph

    def write(self) -> _Writer:
        return _Writer(self)

    @classmethod
    def read(cls) -> _StageReader:
        return _StageReader(cls)


def check_new(df: DataFrame, names: Iterable[str]) -> None:
    """Spark ML's stages never replace a column."""
    present = Fields(df.schema.fields, case_sensitive(df.sparkSession))
    for name in names:
        if present.get(name):
            raise GraphError(f"The output column {name!r} already exists. Drop or rename it.")


def _handle(spark: SparkSession) -> Any:
    """What reads and writes a stage's metadata: the session, but before Spark 4 its context."""
    return spark if spark_version(spark) >= (4, 0) else spark.sparkContext


class _Writer(DefaultParamsWriter):
    """Spark writes the graph's bytes, so any file system that takes a pipeline takes them too."""

    def __init__(self, stage: GraphStage) -> None:
        super().__init__(stage)
        # What cannot be saved must fail before overwrite() deletes the earlier copy.
        self._values = {
            p.name: _plain(p, v) for p, v in stage._paramMap.items() if p != stage.graph
        }
        self._bytes = io.BytesIO()
        if stage.isDefined(stage.graph):
            saved.write(stage._graph()._signature, self._bytes)

    def _handleOverwrite(self, path: str) -> None:
        if not is_connect(self.sparkSession):
            return super()._handleOverwrite(path)
        from pyspark.ml.connect.readwrite import RemoteMLWriter

        return RemoteMLWriter.handleOverwrite(path, True)  # The inherited way needs a JVM.

    def saveImpl(self, path: str) -> None:
        data, spark = self._bytes.getvalue(), self.sparkSession
        noted = {"bigopsVersion": VERSION, "graphBytes": len(data)}
        self.saveMetadata(self.instance, path, _handle(spark), noted, self._values)
        chunks = [(i, data[i : i + _CHUNK_BYTES]) for i in range(0, len(data), _CHUNK_BYTES)]
        if chunks:
            frame = spark.createDataFrame(chunks, _GRAPH_SCHEMA)
            frame.coalesce(1).write.parquet(os.path.join(path, "graph"))


def _plain(param: Param[Any], value: Any) -> Any:
    """A parameter's value as JSON."""
    for name, kind in OPTIMIZERS.items():
        if type(value) is kind:
            return {"name": name, **vars(value)}
    if callable(value) or isinstance(value, optim.Optimizer):
        raise ModelError(
            f"Cannot save a stage whose {param.name} is Python code, since loading never runs "
            "code. Use a built-in one, or save the fitted model instead."
        )
    return value


class _StageReader(DefaultParamsReader[Any]):
    def load(self, path: str) -> Any:
        metadata = self.loadMetadata(path, _handle(self.sparkSession))
        if metadata["class"].rpartition(".")[2] != self.cls.__name__:
            raise ModelError(f"{path} holds a {metadata['class']}, not a {self.cls.__name__}.")
        if metadata["bigopsVersion"] > VERSION:
            raise ModelError(f"A newer bigops saved the stage in {path}. Upgrade bigops.")
        stage: Any = self.cls()
        stage._resetUid(metadata["uid"])
        self.getAndSetParams(stage, metadata)
        if metadata["graphBytes"]:
            reader = self.sparkSession.read.schema(_GRAPH_SCHEMA)
            chunks = sorted(reader.parquet(os.path.join(path, "graph")).collect())
            stage.setGraph(Graph._of(saved.read(io.BytesIO(b"".join(data for _, data in chunks)))))
        return stage
