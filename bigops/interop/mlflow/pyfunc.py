"""Any other model, which MLflow itself runs in the Python workers."""

from __future__ import annotations

import functools
import io
import json
import os
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bigops.interop.sklearn as sklearn
from bigops.core.signature import Signature
from bigops.interop.classical.inputs import UNNAMED
from bigops.interop.mlflow.flavours import fix_types
from bigops.interop.mlflow.folder import Folder, find_type
from bigops.interop.mlflow.tensors import Tensors
from bigops.modules import Graph
from bigops.transforms.specialise import ColumnTypes, element_type


@dataclass(frozen=True)
class PyFuncModel:
    """It carries the model's folder as an `archive`, since workers share no disk with the driver.

    bigops_sample: a result of the form that its signature declares, in case it answers no probe.
    config: the user's model_config, as JSON.
    """

    archive: bytes
    params: Mapping[str, Any]
    tensors: Tensors | None
    bigops_sample: Any
    config: str = "{}"

    @property
    def loaded(self) -> Any:
        return _load_archive(self.archive, self.config)[0]

    @property
    def n_features_in_(self) -> int | None:
        return sum(self.tensors.sizes) if self.tensors else None

    def predict(self, rows: Any) -> Any:
        rows = self.tensors.split(rows) if self.tensors else rows
        found = self.loaded.predict(rows, params=dict(self.params) or None)
        records = isinstance(found, list) and found and isinstance(found[0], Mapping)
        if isinstance(found, Mapping):
            return pd.DataFrame({name: list(column) for name, column in found.items()})
        return pd.DataFrame(found) if records else found


def import_pyfunc(folder: Folder, example: Any = None) -> Graph:
    """Without an `example`, the one that was logged with the model shows what it answers."""
    tensors, sample = Tensors.read(folder.inputs), _make_sample(folder.outputs)
    config = json.dumps(dict(folder.given_config))
    model = PyFuncModel(_pack_folder(folder.path), folder.given, tensors, sample, config)
    if tensors:
        logged = model.loaded.input_example
        example = logged if example is None and isinstance(logged, np.ndarray | dict) else example
        graph = sklearn.from_object(model, None if example is None else tensors.join(example))
        return tensors.feed(fix_types(graph, {UNNAMED: f"array<{tensors.dtype}>"}))
    if not folder.optional:
        return _import_columns(model, folder.types, example)
    forms = _OptionalForms(model, folder.types, folder.optional, example)
    return Graph._of(forms(folder.types).with_specialiser(forms))


def _import_columns(model: PyFuncModel, types: ColumnTypes, example: Any) -> Graph:
    if example is None and isinstance(logged := model.loaded.input_example, pd.DataFrame):
        example = logged[list(types or logged)] if set(types) <= set(logged) else None
    return fix_types(sklearn.from_object(model, example), types)


@dataclass(frozen=True, eq=False)
class _OptionalForms:
    """A `Specialiser`. As in MLflow, the model does not get an optional column that is absent."""

    model: PyFuncModel
    types: ColumnTypes
    optional: Sequence[str]
    example: Any
    made: dict[tuple[str, ...], Signature] = field(default_factory=dict)

    def __call__(self, types: ColumnTypes) -> Signature:
        kept = tuple(name for name in self.types if name in types or name not in self.optional)
        if (kept := kept or tuple(self.types)) not in self.made:
            given = pd.DataFrame(self.example)
            example = given[list(kept)] if set(kept) <= set(given) else None
            declared = {name: self.types[name] for name in kept}
            self.made[kept] = _import_columns(self.model, declared, example)._signature
        return self.made[kept]

    def tabulate(self) -> None:
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        """The example's rows are the user's data, so only what was learnt from them is kept."""
        return _OptionalForms, (self.model, self.types, self.optional, None, self.made)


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
def _load_archive(archive: bytes, config: str) -> tuple[Any, tempfile.TemporaryDirectory[str]]:
    """The model, and its folder, from which it may read for as long as it lives."""
    import mlflow.pyfunc

    # Spark ends its workers without their cleaning up, and removes these folders itself.
    scratch = os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0]
    folder = tempfile.TemporaryDirectory(
        prefix="bigops-", dir=scratch if os.path.isdir(scratch) else None
    )
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        files.extractall(folder.name)
    options = {"suppress_warnings": True, "model_config": json.loads(config) or None}
    return mlflow.pyfunc.load_model(folder.name, **options), folder
