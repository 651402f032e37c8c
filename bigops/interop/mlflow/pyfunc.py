"""Any other model, which MLflow itself runs in the Python workers."""

from __future__ import annotations

import functools
import io
import os
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bigops.interop.sklearn as sklearn
from bigops.interop.classical.inputs import UNNAMED
from bigops.interop.mlflow.flavours import fix_types
from bigops.interop.mlflow.folder import Folder, find_type
from bigops.interop.mlflow.tensors import Tensors
from bigops.modules import Graph
from bigops.transforms.specialise import element_type


@dataclass(frozen=True)
class PyFuncModel:
    """It carries the model's folder as an `archive`, since workers share no disk with the driver.

    bigops_sample: a result of the form that its signature declares, in case it answers no probe.
    """

    archive: bytes
    params: Mapping[str, Any]
    tensors: Tensors | None
    bigops_sample: Any

    @property
    def n_features_in_(self) -> int | None:
        return sum(self.tensors.sizes) if self.tensors else None

    def predict(self, rows: Any) -> Any:
        rows = self.tensors.split(rows) if self.tensors else rows
        found = _load_archive(self.archive)[0].predict(rows, params=dict(self.params) or None)
        records = isinstance(found, list) and found and isinstance(found[0], Mapping)
        if isinstance(found, Mapping):
            return pd.DataFrame({name: list(column) for name, column in found.items()})
        return pd.DataFrame(found) if records else found


def import_pyfunc(folder: Folder, example: Any = None) -> Graph:
    """Without an `example`, the one that was logged with the model shows what it answers."""
    tensors, sample = Tensors.read(folder.inputs), _make_sample(folder.outputs)
    model = PyFuncModel(_pack_folder(folder.path), folder.given, tensors, sample)
    logged = _load_archive(model.archive)[0].input_example
    if tensors:
        example = logged if example is None and isinstance(logged, np.ndarray | dict) else example
        graph = sklearn.from_object(model, None if example is None else tensors.join(example))
        return tensors.feed(fix_types(graph, {UNNAMED: f"array<{tensors.dtype}>"}))
    if example is None and isinstance(logged, pd.DataFrame):
        example = logged if not folder.types or set(logged) == set(folder.types) else None
    return fix_types(sklearn.from_object(model, example), folder.types)


def _make_sample(outputs: Sequence[Mapping[str, Any]]) -> Any:
    columns = {}
    for i, spec in enumerate(outputs):
        shape, kind = spec.get("tensor-spec", {}).get("shape", [1])[1:], find_type(spec)
        dtype = element_type(kind) if shape else kind
        if min(shape, default=0) < 0 or not dtype.startswith(("string", "bool", "int", "float")):
            return None
        cells = np.full((1, *shape), "" if dtype == "string" else 0)
        columns[spec.get("name", i)] = cells.astype(object if dtype == "string" else dtype)
    if len(columns) < 2:
        return next(iter(columns.values()), None)
    return pd.DataFrame({name: list(cells) for name, cells in columns.items()})


def _pack_folder(path: Path) -> bytes:
    with zipfile.ZipFile(data := io.BytesIO(), "w", strict_timestamps=False) as archive:
        for file in sorted(path.rglob("*")):
            archive.write(file, file.relative_to(path))
    return data.getvalue()


@functools.lru_cache(maxsize=4)
def _load_archive(archive: bytes) -> tuple[Any, tempfile.TemporaryDirectory[str]]:
    """The model, and its folder, from which it may read for as long as it lives."""
    import mlflow.pyfunc

    # Spark ends its workers without their cleaning up, and removes these folders itself.
    scratch = os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0]
    folder = tempfile.TemporaryDirectory(
        prefix="bigops-", dir=scratch if os.path.isdir(scratch) else None
    )
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        files.extractall(folder.name)
    return mlflow.pyfunc.load_model(folder.name, suppress_warnings=True), folder
