"""Getting generated Java into a Spark application.

Janino, which Spark ships, compiles on the driver. Each class goes into a jar, once. A function is
a class with a graph's data, which Spark broadcasts, and a function catalog offers it to SQL.
"""

from __future__ import annotations

import base64
import hashlib
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

from pyspark.sql import Column, SparkSession
from pyspark.sql import types as st

from bigops.backends.jvm import JavaClass, library_source
from bigops.core.errors import BigOpsError, GraphError
from bigops.spark.jvm.installer import Installer, package_name, start_installer
from bigops.spark.jvm.internals import find_expression, find_vector_api
from bigops.spark.scratch import add_artifact, application_file, application_path
from bigops.spark.session import is_connect, own_errors, spark_version
from bigops.storage.hadoop import describe_error

_INLINE_BYTES: Final = 32 << 10  # Less data than this travels inside the tasks.


class JavaUnavailable(GraphError):
    """This Spark refused generated Java."""


@dataclass
class _Application:
    """What one application, or one session of Spark Connect, already has.

    folder: where its jars lie, if that is on this machine.
    functions: each one's name and Java object, which this keeps alive as long as its graph.
    sessions: the jars that each has been given.
    lacking: the optional parts of the library that it refused.
    refusal: why it can have nothing.
    """

    vector_api: bool
    folder: Path | None
    lock: threading.Lock = field(default_factory=threading.Lock)
    installer: Installer | None = None
    functions: weakref.WeakKeyDictionary[JavaClass, tuple[str, Any]] = field(
        default_factory=weakref.WeakKeyDictionary
    )
    sessions: weakref.WeakKeyDictionary[SparkSession, set[str]] = field(
        default_factory=weakref.WeakKeyDictionary
    )
    lasting: dict[str, Any] = field(default_factory=dict)
    lacking: set[str] = field(default_factory=set)
    refusal: str | None = None


_applications: Final[weakref.WeakKeyDictionary[Any, _Application]] = weakref.WeakKeyDictionary()


def _application(spark: SparkSession) -> _Application:
    if (owner := spark if is_connect(spark) else spark.sparkContext) not in _applications:
        folder = None if is_connect(spark) else application_path("")
        _applications.setdefault(owner, _Application(find_vector_api(spark), folder))
    return _applications[owner]


def refusal(spark: SparkSession) -> str | None:
    """Why this session cannot run generated Java, as far as is known before trying."""
    if is_connect(spark) and spark_version(spark) < (4, 0):
        return "over Spark Connect, it needs a server of Spark 4"
    return _application(spark).refusal


def takes_batches(spark: SparkSession) -> bool:
    return "batches" not in _application(spark).lacking


def has_vector_api(spark: SparkSession) -> bool:
    return (application := _application(spark)).vector_api and "vector" not in application.lacking


@contextmanager
def _catch_refusal(what: str) -> Iterator[None]:
    try:
        with own_errors():
            yield
    except BigOpsError:  # Such as a full disk, which may pass.
        raise
    except Exception as error:  # Py4J, gRPC and PySpark each have errors of their own.
        raise JavaUnavailable(f"{what} failed with {describe_error(error)[:300]}") from error


def install(
    spark: SparkSession, generated: JavaClass, result: st.DataType, lasting: bool = False
) -> str:
    """The function's name in SQL.

    It is known while `generated` lives or some plan calls it. A `lasting` one is known until the
    application ends, as a Column that is not yet in any plan needs. Over Spark Connect, all are
    known until the session ends.
    """
    with (application := _application(spark)).lock:
        _install_library(spark)
        if generated.batch_rows > 1:  # Without the strategy, the same class runs row by row.
            _install_optional(spark, "batches", "BatchStrategy.join")
        with _catch_refusal("compiling the graph"):
            _add_classes(spark, generated.name, generated.source)
            if generated not in application.functions:
                application.functions[generated] = _define_function(spark, generated, result.json())
        name, function = application.functions[generated]
        if lasting or is_connect(spark):
            application.lasting[name] = function
    return f"{package_name()}.{name}"


def register(spark: SparkSession, name: str, body: Column, count: int, wrong_count: str) -> None:
    """Make `body` a SQL function, whose `count` arguments it reads as ``c0``, ``c1`` and so on.

    ``{}`` in the message `wrong_count` is the number of arguments that a call has instead.
    """
    classes = ["SqlAlias", "RemoteSqlAlias"] if is_connect(spark) else ["SqlAlias"]
    with _application(spark).lock, _catch_refusal("registering a function"):
        _install_library(spark)
        source = library_source(*(f"java/driver/{each}.java" for each in classes))
        _add_classes(spark, f"{package_name()}_{classes[-1]}", source)
        expression = find_expression(spark, body)
        _call(spark, f"{classes[-1]}.register", name, str(count), wrong_count, expression)


def _call(spark: SparkSession, target: str, *arguments: Any) -> Any:
    if (application := _application(spark)).installer is None:
        application.installer = start_installer(spark)
    return application.installer(spark, target, *arguments)


def _add_classes(spark: SparkSession, name: str, source: str, first_call: str = "") -> None:
    """Give the session the jar `name`. It is written again if it was cleaned away."""
    application = _application(spark)
    added, folder = application.sessions.setdefault(spark, set()), application.folder
    if name not in added or (folder and not (folder / f"{name}.jar").exists()):
        _call(spark, "addClasses", name, source)
        if first_call:
            _call(spark, first_call)
        added.add(name)


def _install_library(spark: SparkSession) -> None:
    if known := refusal(spark):
        raise JavaUnavailable(known)
    try:
        with _catch_refusal("setting up its library"):
            _add_classes(spark, package_name(), library_source("java"), "Registry.open")
    except JavaUnavailable as error:
        _application(spark).refusal = str(error)
        raise
    if has_vector_api(spark):
        _install_optional(spark, "vector")


def _install_optional(spark: SparkSession, part: str, first_call: str = "") -> None:
    if part not in (lacking := _application(spark).lacking):
        try:
            with _catch_refusal(part):
                source = library_source(f"java/{part}")
                _add_classes(spark, f"{package_name()}_{part}", source, first_call)
        except JavaUnavailable:
            lacking.add(part)


def _define_function(spark: SparkSession, generated: JavaClass, result: str) -> tuple[str, Any]:
    digest = hashlib.sha256(generated.data)
    digest.update(result.encode())
    name = f"{generated.name}_{digest.hexdigest()[:20]}"
    if name in (lasting := _application(spark).lasting):
        return name, lasting[name]
    target = "Registry.defineForSession" if is_connect(spark) else "Registry.define"
    head = spark, target, name, generated.name, result, str(generated.batch_rows)
    if len(generated.data) < _INLINE_BYTES:
        return name, _call(*head, base64.b64encode(generated.data).decode())
    if is_connect(spark):
        add_artifact(spark, name, [generated.data], file=True)
        return name, _call(*head, "file")
    path = application_file(name, lambda: [generated.data])
    try:
        return name, _call(*head, "file")
    finally:
        path.unlink(missing_ok=True)
