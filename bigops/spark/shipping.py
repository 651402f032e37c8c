"""Getting bigops and a graph to the workers, once each."""

from __future__ import annotations

import atexit
import functools
import hashlib
import importlib.metadata
import pickle
import shutil
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from pyspark import SparkFiles, cloudpickle
from pyspark.sql import SparkSession

from bigops.core.errors import BigOpsError
from bigops.core.function import Function
from bigops.spark.session import is_connect

_INLINE_BYTES: Final = 256 << 10  # A larger graph travels apart from the tasks.
_lock: Final = threading.Lock()
_equipped: Final[weakref.WeakSet[Any]] = weakref.WeakSet()
_shipped: Final[weakref.WeakKeyDictionary[Function, tuple[Any, Shipment]]] = (
    weakref.WeakKeyDictionary()
)


@dataclass(frozen=True)
class Shipment:
    """A function on its way. `parcel` is its bytes, a broadcast of them, or a Spark file's name."""

    digest: str
    parcel: Any

    def open(self) -> Function:
        if isinstance(self.parcel, bytes):
            data = self.parcel
        elif isinstance(self.parcel, str):
            data = Path(SparkFiles.get(self.parcel)).read_bytes()
        else:
            data = self.parcel.value
        function: Function = pickle.loads(data)
        return function


def ship(spark: SparkSession, function: Function) -> Shipment:
    owner = _owner(spark)
    with _lock:
        earlier = _shipped.get(function)
        if earlier and earlier[0]() is owner:
            return earlier[1]
        data = cloudpickle.dumps(function)
        digest = hashlib.sha256(data).hexdigest()
        parcel: Any = data
        if len(data) > _INLINE_BYTES and is_connect(spark):
            parcel = f"bigops-graph-{digest}"
            (_scratch() / parcel).write_bytes(data)
            spark.addArtifacts(str(_scratch() / parcel), file=True)
            (_scratch() / parcel).unlink()
        elif len(data) > _INLINE_BYTES:
            parcel = spark.sparkContext.broadcast(data)
        _shipped[function] = (weakref.ref(owner), Shipment(digest, parcel))
        return _shipped[function][1]


def portable(spark: SparkSession, task: Callable[..., Any]) -> Callable[..., Any]:
    """`task` in a form that runs on executors without bigops, and says what else they lack."""
    with _lock:
        if _owner(spark) not in _equipped:
            if is_connect(spark):
                spark.addArtifacts(_package(), pyfile=True)
            else:
                spark.sparkContext.addPyFile(_package())
            _equipped.add(_owner(spark))
    needs = _versions()

    def run(*args: Any) -> Any:
        try:
            _check_libraries(needs)
            yield from task(*args)
        except ModuleNotFoundError as error:
            name = str(error.name).partition(".")[0]
            raise _install(f"lacks {name}", name, needs) from None

    return run


def _check_libraries(needs: dict[str, str]) -> None:
    import numpy

    # NumPy 1 cannot read the arrays that NumPy 2 pickles.
    if int(numpy.__version__.split(".")[0]) < int(needs["numpy"].split(".")[0]):
        raise _install(f"has numpy {numpy.__version__}, older than the driver's", "numpy", needs)


def _install(problem: str, name: str, needs: dict[str, str]) -> BigOpsError:
    pinned = f"{name}=={needs[name]}" if name in needs else name
    return BigOpsError(
        f"The executors' Python {problem}. Run `pip install {pinned}` on each executor, "
        "or point PYSPARK_PYTHON at an environment that has it."
    )


def _owner(spark: SparkSession) -> Any:
    return spark if is_connect(spark) else spark.sparkContext


@functools.cache
def _versions() -> dict[str, str]:
    names = ("numpy", "pyarrow", "pandas", "numba", "scipy", "onnx", "onnxruntime", "threadpoolctl")
    found = (next(importlib.metadata.distributions(name=name), None) for name in names)
    return {name: dist.version for name, dist in zip(names, found, strict=True) if dist}


@functools.cache
def _scratch() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="bigops-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@functools.cache
def _package() -> str:
    """This package as a zip file. With its bytecode, workers need not compile it."""
    root = Path(__file__).parents[1]
    if root.parent.is_file():
        return str(root.parent)  # It came as one, through --py-files.
    path = _scratch() / f"{_scratch().name}.zip"
    with zipfile.PyZipFile(path, "w") as archive:
        archive.writepy(str(root))
        for source in sorted(root.rglob("*.py")):
            archive.write(source, source.relative_to(root.parent))
    return str(path)
