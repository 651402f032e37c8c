"""Stages to and from bytes. Those of the JVM travel as the files that Spark ML saves."""

from __future__ import annotations

import functools
import importlib
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from pyspark.errors import PySparkRuntimeError
from pyspark.ml import PipelineModel, Transformer
from pyspark.ml.util import MLWritable
from pyspark.sql import SparkSession

from bigops.core.errors import ModelError, NoSessionError

_JVM_PACKAGE: Final = "org.apache.spark.ml."


def require_session() -> SparkSession:
    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        raise NoSessionError(
            "Some stages run in Spark itself. Start a Spark session first."
        ) from None


def save_stages(stages: Sequence[Any], uri: str) -> None:
    PipelineModel(list(stages)).save(uri)


def find_class(name: str) -> Any:
    """The Python class of a saved stage. This imports its module."""
    module, _, kind = name.replace(_JVM_PACKAGE, "pyspark.ml.").rpartition(".")
    try:
        found = getattr(importlib.import_module(module), kind)
    except (ImportError, AttributeError):
        raise ModelError(f"Python has no class {name} to run it. Install its library") from None
    if not (isinstance(found, type) and issubclass(found, Transformer)):
        raise ModelError("it must be a fitted model")
    return found


def read_files(folder: Path) -> dict[str, bytes]:
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


@functools.cache
def _open_scratch() -> tempfile.TemporaryDirectory[str]:
    """It lasts as long as the process, since a model such as ALS reads its files for each query."""
    return tempfile.TemporaryDirectory(prefix="bigops-stages-")


def load_stage(kind: Any, files: Mapping[str, bytes]) -> Any:
    require_session()
    folder = Path(tempfile.mkdtemp(dir=_open_scratch().name))
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    try:
        return kind.load(folder.as_uri())
    except Exception as error:  # Py4J's and Connect's errors have no common base.
        raise ModelError(
            f"Spark cannot load its {kind.__name__} from the driver's disk. On a cluster, load the "
            f"model with Spark ML, and pass it to bo.import_model. ({str(error)[:300]})"
        ) from None


@dataclass(frozen=True)
class PortableStage:
    """It pickles a stage, and unpickles as the stage itself."""

    stage: Any

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: _make_portable(item) for name, item in vars(self.stage).items()}
        if state.pop("_java_obj", None) is None:
            return _restore_stage, (type(self.stage), None, state)
        # A team's subclass of one of Spark's stages is saved as that stage.
        own = (
            kind for kind in type(self.stage).__mro__ if kind.__module__.startswith("pyspark.ml")
        )
        base = next(own)
        base = (
            base
            if issubclass(base, MLWritable) and base.__name__ != "JavaModel"
            else type(self.stage)
        )
        with tempfile.TemporaryDirectory() as scratch:
            self.stage.save((folder := Path(scratch, "stage")).as_uri())
            files = read_files(folder)
        if not any(name.startswith("metadata/part-") for name in files):
            raise ModelError(
                f"Spark saved its {base.__name__} on other machines. Save the model with Spark ML."
            )
        return _restore_stage, (type(self.stage), (base, files), state)


def _make_portable(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_make_portable, item))
    return PortableStage(item) if isinstance(item, Transformer) else item


def _restore_stage(kind: Any, saved: Any, state: Mapping[str, Any]) -> Any:
    stage = load_stage(*saved) if saved else object.__new__(kind)
    stage.__class__ = kind
    vars(stage).update(state)
    return stage
