"""Reading the folders that Spark ML saves."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigops.core.errors import ModelError
from bigops.core.types import Array

MAX_NESTING: Final = 32
MAX_SIZE: Final = 1 << 26  # The elements of one vector or matrix.
_SPARKS_OWN: Final = re.compile(r"(org\.apache\.spark|pyspark)\.ml\.(\w+\.)?\w+")
SEARCHES: Final = ("CrossValidatorModel", "TrainValidationSplitModel")


@dataclass(frozen=True)
class SavedStage:
    """One stage's folder. ``stage["name"]`` is a parameter, set or default.

    used: the parameters that have been asked for.
    """

    folder: Path
    metadata: Mapping[str, Any]
    used: set[str] = field(default_factory=set)

    @property
    def kind(self) -> str:
        """The class: its short name if it is one of Spark's own."""
        name = str(self.metadata["class"])
        return name.rpartition(".")[2] if _SPARKS_OWN.fullmatch(name) else name

    @property
    def title(self) -> str:
        return f"{self.kind} {self.metadata.get('uid')!r}"

    def get(self, name: str, default: Any = None) -> Any:
        self.used.add(name)
        usual = self.metadata.get("defaultParamMap", {}).get(name, default)
        return self.metadata["paramMap"].get(name, usual)

    def __getitem__(self, name: str) -> Any:
        if (value := self.get(name)) is None:
            raise ModelError(f"its parameter {name} is not set")
        return value

    def pairs(self) -> list[tuple[str, str]]:
        """Each input column with its output column."""
        if self.get("inputCols"):
            self.used.add("outputCol")  # It has a default, which these take the place of.
            return list(zip(self["inputCols"], self["outputCols"], strict=True))
        return [(self.get("inputCol") or self["featuresCol"], self["outputCol"])]

    def table(self, name: str = "data") -> pa.Table:
        if not (files := sorted((self.folder / name).glob("*.parquet"))):
            raise ModelError(f"its folder {name!r} has no Parquet files. Copy the whole model")
        return pa.concat_tables([pq.ParquetFile(file).read() for file in files])

    @cached_property
    def data(self) -> dict[str, Any]:
        """The one row that most stages save."""
        row: dict[str, Any] = self.table().to_pylist()[0]
        return row

    def array(self, name: str) -> Array:
        return as_array(self.data[name])


def read_stage(folder: Path) -> SavedStage:
    if not (files := sorted((folder / "metadata").glob("part-*"))):
        raise ModelError(f"the folder {folder.name!r} has no metadata. Copy the whole model")
    return SavedStage(folder, json.loads(b"".join(pa.input_stream(file).read() for file in files)))


def stages_in(folder: Path, depth: int = 0) -> Iterator[SavedStage]:
    """The stages in order, with nested pipelines and searches opened."""
    if depth > MAX_NESTING:
        raise ModelError(f"its pipelines nest more than {MAX_NESTING} deep")
    stage = read_stage(folder)
    if stage.kind in SEARCHES:
        yield from stages_in(folder / "bestModel", depth + 1)
    elif stage.kind == "PipelineModel":
        inner = {int(path.name.partition("_")[0]): path for path in folder.glob("stages/*_*/")}
        if sorted(inner) != list(range(len(stage["stageUids"]))):
            raise ModelError("some of its stages' folders are missing. Copy the whole model")
        for _, path in sorted(inner.items()):
            yield from stages_in(path, depth + 1)
    else:
        yield stage


def checked_size(size: int) -> int:
    if not 0 <= size <= MAX_SIZE:
        raise ModelError(f"it has an array of {size:,} elements, and the limit is {MAX_SIZE:,}")
    return size


def as_array(saved: Mapping[str, Any]) -> Array:
    """A saved vector or matrix, dense or sparse."""
    values, sparse = np.array(saved["values"], np.float64), saved["type"] == 0
    if "numRows" not in saved:
        if not sparse:
            return values
        vector = np.zeros(checked_size(saved["size"]))
        vector[saved["indices"]] = values
        return vector
    shape = (saved["numRows"], saved["numCols"])[:: 1 if saved["isTransposed"] else -1]
    if sparse:
        matrix = np.zeros(checked_size(shape[0] * shape[1])).reshape(shape)
        matrix[np.repeat(np.arange(shape[0]), np.diff(saved["colPtrs"])), saved["rowIndices"]] = (
            values
        )
    else:
        matrix = values.reshape(shape)
    return matrix if saved["isTransposed"] else matrix.T
