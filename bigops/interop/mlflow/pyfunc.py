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
from bigops.interop.mlflow.flavours import fix_types
from bigops.interop.mlflow.folder import Folder, find_type
from bigops.modules import Graph
from bigops.transforms.specialise import element_type


@dataclass(frozen=True)
class PyFuncModel:
    """It carries the model's folder as an `archive`, since workers share no disk with the driver.

    n_features_in_: the width of the matrix that it takes, if it takes one.
    bigops_sample: a result of the form that its signature declares, in case it answers no probe.
    """

    archive: bytes
    params: Mapping[str, Any]
    n_features_in_: int | None
    bigops_sample: Any

    def predict(self, rows: Any) -> Any:
        found = _load_archive(self.archive)[0].predict(rows, params=dict(self.params) or None)
        records = isinstance(found, list) and found and isinstance(found[0], Mapping)
        if isinstance(found, Mapping):
            return pd.DataFrame({name: list(column) for name, column in found.items()})
        return pd.DataFrame(found) if records else found


def import_pyfunc(folder: Folder, example: Any = None) -> Graph:
    """Without an `example`, the one that was logged with the model shows what it answers."""
    shapes = [spec.get("tensor-spec", {}).get("shape", ()) for spec in folder.inputs]
    matrix = list(folder.types) == ["features"] and len(shapes[0]) == 2 and shapes[0][1] > 0
    width = shapes[0][1] if matrix else None
    model = PyFuncModel(
        _pack_folder(folder.path), folder.given, width, _make_sample(folder.outputs)
    )
    logged = _load_archive(model.archive)[0].input_example
    if example is None and isinstance(logged, np.ndarray if matrix else pd.DataFrame):
        fits = matrix or not folder.types or set(logged.columns) == set(folder.types)
        example = logged if fits else None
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
