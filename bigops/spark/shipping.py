"""Getting bigops and a graph to the executors, once each.

Both travel as Spark files, which Spark Connect has too and which pass through no JVM's heap.
Where a server refuses those or hides them from its workers, both travel inside each task.
"""

from __future__ import annotations

import functools
import hashlib
import importlib.machinery
import importlib.util
import io
import marshal
import mmap
import pickle
import threading
import uuid
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any, Final

from pyspark import cloudpickle
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from bigops.core.errors import BigOpsError, GraphError
from bigops.core.function import Function
from bigops.core.signature import Signature
from bigops.spark import guard
from bigops.spark.jvm.internals import check_arrow, has_own_files
from bigops.spark.scratch import add_artifact, application_file, application_path
from bigops.spark.session import is_connect
from bigops.storage.hadoop import describe_error

# What a worker may import, with the oldest supported versions.
WORKER_LIBRARIES: Final = {
    "numba": "0.59",
    "numpy": "1.26",
    "onnx": "1.17",
    "onnxruntime": "1.20",
    "pandas": "2.1",
    "pyarrow": "15",
    "scipy": "1.11",
    "threadpoolctl": "3.1",
}
_INLINE_BYTES: Final = 256 << 10  # Anything larger travels apart from the tasks.
_MOST_IN_TASK: Final = 100 << 20  # A message of Spark Connect holds 128 MiB.
_WEIGHT_BYTES: Final = 16 << 10  # An array of this size is kept out of the pickle.
_ALIGNMENT: Final = 64
# Spark refuses a second file of one name, and a Connect server may have many clients.
_PACKAGE_NAME: Final = f"bigops-{uuid.uuid4().hex}.zip"

cloudpickle.register_pickle_by_value(guard)

Parcel = bytes | str  # The bytes themselves, or the name of the Spark file that holds them.


@dataclass(frozen=True)
class Shipment:
    """A function or a graph on its way: its pickle, and its large arrays, end to end.

    The passes of one graph differ in the pickle, but can share one file of weights.
    """

    digest: str
    pickled: Parcel
    weights: Parcel
    sizes: tuple[int, ...]

    def open(self) -> Any:
        weights, start, buffers = _open_parcel(self.weights), 0, []
        for size in self.sizes:
            buffers.append(weights[start : start + size])
            start += size + -size % _ALIGNMENT
        return pickle.loads(_open_parcel(self.pickled), buffers=buffers)


def _open_parcel(parcel: Parcel) -> memoryview:
    if isinstance(parcel, bytes):
        return memoryview(bytearray(parcel))
    from pyspark import SparkFiles

    # Mapped, so that all workers of an executor share one copy.
    with open(SparkFiles.get(parcel), "rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))


@dataclass
class _Sent:
    """What one application, or one session of Spark Connect, already has.

    no_files: why files do not reach its workers, if they do not.
    isolated: the files that each session with files of its own has been given too.
    """

    lock: threading.Lock = field(default_factory=threading.Lock)
    no_files: str | None = None
    files: set[str] = field(default_factory=set)
    isolated: weakref.WeakKeyDictionary[SparkSession, set[str]] = field(
        default_factory=weakref.WeakKeyDictionary
    )
    functions: weakref.WeakKeyDictionary[Function | Signature, Shipment] = field(
        default_factory=weakref.WeakKeyDictionary
    )


_sent: Final[weakref.WeakKeyDictionary[Any, _Sent]] = weakref.WeakKeyDictionary()
_lock: Final = threading.Lock()


def _sent_to(spark: SparkSession) -> _Sent:
    with _lock:
        return _sent.setdefault(spark if is_connect(spark) else spark.sparkContext, _Sent())


def ship(spark: SparkSession, function: Function | Signature) -> Shipment:
    sent = _sent_to(spark)
    with sent.lock:
        if function not in sent.functions or _is_lost(spark, sent.functions[function]):
            pickled, arrays = _pickle_function(function)
            padded = [part for a in arrays for part in (a, bytes(-len(a) % _ALIGNMENT))]
            digests, parcels = zip(
                *(_post_parcel(spark, sent, parts) for parts in ([pickled], padded)), strict=True
            )
            sizes = tuple(map(len, arrays))
            sent.functions[function] = Shipment("".join(digests), parcels[0], parcels[1], sizes)
        return sent.functions[function]


def _is_lost(spark: SparkSession, shipment: Shipment) -> bool:
    """Whether something has cleaned away one of its files."""
    names = (parcel for parcel in (shipment.pickled, shipment.weights) if isinstance(parcel, str))
    return not is_connect(spark) and not all(application_path(name).exists() for name in names)


def _pickle_function(function: Function | Signature) -> tuple[bytes, list[memoryview]]:
    arrays = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if not (small := len(buffer.raw()) < _WEIGHT_BYTES):
            arrays.append(buffer.raw())
        return small

    try:
        return cloudpickle.dumps(function, protocol=5, buffer_callback=stays_inside), arrays
    except (TypeError, pickle.PicklingError) as error:
        raise GraphError(
            f"A numpy_function of this graph cannot be sent to the executors: {error}. "
            "Create locks, files and connections inside the function."
        ) from None


def _post_parcel(
    spark: SparkSession, sent: _Sent, parts: Sequence[bytes | memoryview]
) -> tuple[str, Parcel]:
    """The digest of `parts` joined, and the parcel that executors find them by."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    digest = hashed.hexdigest()
    if (size := sum(map(len, parts))) > _INLINE_BYTES and _send_package(spark, sent):
        _add_file(spark, sent, name := f"bigops-{digest}", parts, is_package=False)
        return digest, name
    if size > _MOST_IN_TASK:
        raise GraphError(
            f"This graph has {size >> 20} MiB of weights, and only {_MOST_IN_TASK >> 20} MiB can "
            f"go inside its tasks, as {sent.no_files}. Use a server that takes artifacts."
        )
    return digest, b"".join(parts)


def _add_file(
    spark: SparkSession,
    sent: _Sent,
    name: str,
    parts: Sequence[bytes | memoryview],
    is_package: bool,
) -> None:
    if not is_connect(spark):
        path, context = application_file(name, lambda: parts), spark.sparkContext
        if name not in sent.files:
            (context.addPyFile if is_package else context.addFile)(str(path))
    elif name not in sent.files:
        add_artifact(spark, name, parts, pyfile=is_package, file=not is_package)
    sent.files.add(name)


def _send_package(spark: SparkSession, sent: _Sent) -> bool:
    """Whether the workers now have bigops as a file, and so can get other files too."""
    if not is_connect(spark):
        if _PACKAGE_NAME not in sent.files:
            check_arrow(spark)
        _add_file(spark, sent, _PACKAGE_NAME, [_package()], is_package=True)
    elif _PACKAGE_NAME not in sent.files and not sent.no_files:
        sent.no_files = _try_artifacts(spark)
        sent.files.add(_PACKAGE_NAME)
    return not sent.no_files


def _try_artifacts(spark: SparkSession) -> str | None:
    """Send the package and look for it from a worker. The result says why it is not there."""
    name = _PACKAGE_NAME

    def sees_package() -> bool:
        import os
        import sys

        return any(path.endswith(name) and os.path.exists(path) for path in sys.path)

    try:
        add_artifact(spark, name, [_package()], pyfile=True)
    except BigOpsError:
        raise
    except Exception as error:  # PySpark lets gRPC's own errors through.
        return f"the server refused an artifact with {describe_error(error)}"
    probe = F.udf(sees_package, "boolean", useArrow=False)
    ((seen,),) = spark.range(1, numPartitions=1).select(probe()).collect()
    return None if seen else "the server's workers do not see the session's artifacts"


def _add_to_session(spark: SparkSession, sent: _Sent) -> None:
    added = sent.isolated.setdefault(spark, set())
    for path in filter(Path.exists, map(application_path, sent.files - added)):
        spark.sql(f"ADD FILE '{path.as_uri()}'")
        added.add(path.name)


def portable(spark: SparkSession, task: Callable[..., Any]) -> Callable[..., Iterator[Any]]:
    """`task` in a form that runs on executors without bigops, and says what else they lack."""
    sent = _sent_to(spark)
    with sent.lock:
        package = None if _send_package(spark, sent) else _compress_package()
        if not is_connect(spark) and has_own_files(spark):
            _add_to_session(spark, sent)
    unpack, guarded = guard.import_from_bytes, guard.run_guarded
    needs, sealed = _needs(), cloudpickle.dumps(task)

    def bigops(*args: Any) -> Iterator[Any]:
        if package:
            unpack(package)
        return guarded(needs, sealed, *args)

    return bigops


@functools.cache
def _compress_package() -> bytes:
    return zlib.compress(_package())


@functools.cache
def _needs() -> guard.Needs:
    return {
        name: (oldest, guard.installed_version(name)) for name, oldest in WORKER_LIBRARIES.items()
    }


@functools.cache
def _package() -> bytes:
    """This package as a zip file, with its bytecode, so that workers need not compile it.

    An archive that bigops came in will not do: Spark may have it already, and never puts a wheel
    on the workers' path.
    """
    # PyZipFile would write beside the source, which may be read-only.
    unchecked = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # PEP 552.
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, file in _files(resources.files("bigops"), "bigops"):
            archive.writestr(name, data := file.read_bytes())
            if name.endswith(".py"):
                loader = importlib.machinery.SourceFileLoader(name, str(file))
                on_disk = isinstance(file, Path)  # There, Python may have its bytecode already.
                code = loader.get_code(name) if on_disk else loader.source_to_code(data, name)
                archive.writestr(f"{name}c", unchecked + marshal.dumps(code))
    return buffer.getvalue()


def _files(folder: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Those of a folder, which may be inside a zip file or a wheel."""
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _files(entry, f"{name}/{entry.name}")
        elif entry.is_file() and not (entry.name.endswith(".pyc") or folder.name == "__pycache__"):
            yield f"{name}/{entry.name}", entry
