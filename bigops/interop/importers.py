"""The one list of importers, for paths and for objects.

A path is recognised by its content and an object by the modules of its classes, so that finding the
importer loads none of the libraries.
"""

from __future__ import annotations

import inspect
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from bigops.core.errors import ModelError
from bigops.modules import Graph

_HEAD: Final = 1 << 12  # The bytes of a file that are looked at.


@dataclass(frozen=True)
class Importer:
    """`function` is ``"module:name"``. It gets a path, or a model and its example, and the options.

    takes: whether a path or a model is one for this importer.
    """

    name: str
    function: str
    takes: Callable[[Any], bool] = lambda source: False
    runs_code: bool = False


def _starts(pattern: bytes) -> Callable[[Path], bool]:
    def opens(path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            return re.match(pattern, stream.read(_HEAD), re.DOTALL) is not None

    return opens


def _holds(*patterns: str) -> Callable[[Path], bool]:
    return lambda path: path.is_dir() and any(any(path.glob(pattern)) for pattern in patterns)


def _ends(*suffixes: str) -> Callable[[Path], bool]:
    return lambda path: path.is_file() and path.suffix.lower() in suffixes


def _made_by(package: str) -> Callable[[Any], bool]:
    return lambda model: comes_from(model, package)


def _has_methods(model: Any) -> bool:
    has_one = hasattr(model, "predict") or hasattr(model, "transform")
    return has_one and not isinstance(model, type)


_BOOSTERS: Final = "bigops.interop.boosters"
_XGBOOST: Final = rb'\s*\{(\s*"|L\0{7}.|[iU].)(learner|Config|Model|version)'
_LIGHTGBM: Final = rb'tree\r?\nversion=|\s*\{\s*"name"\s*:\s*"tree"'
_CATBOOST: Final = rb'CBM1|\s*\{\s*"(ctr_data|features_info|model_info|oblivious_trees)"'
# Protocols 2 to 5, and joblib's compressed files: zlib, gzip, bzip2, xz, lzma and lz4.
_PICKLE: Final = rb"\x80[\x02-\x05]|\x78[\x01\x5e\x9c\xda]|\x1f\x8b|BZh|\xfd7zXZ|\x5d\0\0|\x04\x22M"
_TENSORFLOW: Final = "bigops.interop.tensorflow:import_tensorflow"

# The first that opens a path takes it.
PATHS: Final = (
    Importer("saved", "bigops.interop.load:from_saved", _starts(rb"PK\x03\x04")),
    Importer("mlflow", "bigops.interop.mlflow:from_path", _holds("MLmodel")),
    Importer("tensorflow", _TENSORFLOW, _holds("saved_model.pb")),
    Importer("sparkml", "bigops.interop.sparkml:from_path", _holds("metadata/part-*")),
    Importer(
        "huggingface",
        "bigops.interop.huggingface:from_path",
        _holds("config.json", "modules.json", "adapter_config.json"),
    ),
    Importer("xgboost", f"{_BOOSTERS}.xgboost:from_path", _starts(_XGBOOST)),
    Importer("lightgbm", f"{_BOOSTERS}.lightgbm:from_path", _starts(_LIGHTGBM)),
    Importer("catboost", f"{_BOOSTERS}.catboost:from_path", _starts(_CATBOOST)),
    # Protocol buffers have no mark of their own.
    Importer("onnx", "bigops.interop.onnx:import_onnx", _ends(".onnx")),
    Importer("tensorflow", _TENSORFLOW, _ends(".pb")),
    Importer("pickle", "bigops.interop.load:from_pickle", _starts(_PICKLE), runs_code=True),
)
HUB: Final = Importer("hub", "bigops.interop.huggingface:from_path")

# The models of xgboost.spark are Spark ML's, so that comes first.
OBJECTS: Final = (
    Importer("Spark ML", "bigops.interop.sparkml:from_object", _made_by("pyspark.ml")),
    Importer("XGBoost", f"{_BOOSTERS}.xgboost:from_object", _made_by("xgboost")),
    Importer("LightGBM", f"{_BOOSTERS}.lightgbm:from_object", _made_by("lightgbm")),
    Importer("CatBoost", f"{_BOOSTERS}.catboost:from_object", _made_by("catboost")),
    Importer("PyTorch", "bigops.interop.pytorch:from_object", _made_by("torch")),
    Importer("scikit-learn", "bigops.interop.sklearn:from_object", _has_methods),
)


def comes_from(model: object, package: str) -> bool:
    """Whether the object's class, or one of its bases, is defined in the package."""
    return any(f"{kind.__module__}.".startswith(f"{package}.") for kind in type(model).__mro__)


def call(importer: Importer, *args: Any, **options: Any) -> Graph:
    """Run an importer. One that has a parameter `trust` is told whether it may unpickle."""
    function = pkgutil.resolve_name(importer.function)
    signature = inspect.signature(function)
    if "trust" not in signature.parameters:
        options.pop("trust", None)
    try:
        signature.bind(*args, **options)
    except TypeError as error:
        _, *later = signature.parameters.values()
        known = ", ".join(p.name for p in later if p.kind is not p.POSITIONAL_ONLY) or "none"
        raise ModelError(
            f"The {importer.name} importer {error}. Its options are: {known}."
        ) from None
    graph: Graph = function(*args, **options)
    return graph
