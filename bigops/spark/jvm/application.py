"""Getting generated Java into a Spark application.

Janino, which Spark ships, compiles on the driver. Each class goes into a jar, once. A function is
a class with a graph's data, which Spark broadcasts, and a function catalog offers it to SQL.
"""

from __future__ import annotations

import functools
import hashlib
import io
import re
import threading
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Final

from py4j.java_gateway import JavaPackage
from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import types as st

from bigops.backends.jvm import JavaClass, library_source
from bigops.core.errors import GraphError
from bigops.spark.scratch import application_file
from bigops.spark.session import is_connect, spark_version

_INLINE_BYTES: Final = 32 << 10  # Less data than this travels inside the tasks.
_FOLDERS: Final = ("java", "java/vector", "java/batches")


class JavaUnavailable(GraphError):
    """This Spark refused generated Java."""


@dataclass
class _Application:
    """What one Spark application already has. `refusal` is why it can have nothing.

    functions: each one's name and Java object, which this keeps alive as long as its graph.
    sessions: the jars that each has been given.
    """

    lock: threading.Lock = field(default_factory=threading.Lock)
    loader: Any = None
    registry: Any = None
    jars: set[str] = field(default_factory=set)
    functions: weakref.WeakKeyDictionary[JavaClass, tuple[str, Any]] = field(
        default_factory=weakref.WeakKeyDictionary
    )
    sessions: weakref.WeakKeyDictionary[SparkSession, set[str]] = field(
        default_factory=weakref.WeakKeyDictionary
    )
    lasting: dict[str, Any] = field(default_factory=dict)
    refusal: str | None = None
    vector_api: bool | None = None
    batches: bool = True


_applications: Final[weakref.WeakKeyDictionary[Any, _Application]] = weakref.WeakKeyDictionary()


def _application(spark: SparkSession) -> _Application:
    return _applications.setdefault(spark.sparkContext, _Application())


@functools.cache
def _package() -> str:
    """Its name changes with the library, so that two versions of bigops can share a cluster."""
    return f"bigops_{hashlib.sha256(library_source(*_FOLDERS).encode()).hexdigest()[:8]}"


def refusal(spark: SparkSession) -> str | None:
    """Why this session cannot run generated Java, as far as is known before trying."""
    if is_connect(spark):
        return "a Spark Connect client has no JVM to compile with"
    return _application(spark).refusal


def takes_batches(spark: SparkSession) -> bool:
    return not is_connect(spark) and _application(spark).batches


def has_vector_api(spark: SparkSession) -> bool:
    if is_connect(spark):
        return False
    if (application := _application(spark)).vector_api is None:
        layer = _java(spark, "java.lang.ModuleLayer")  # Java 8 has no such class.
        application.vector_api = not isinstance(layer, JavaPackage) and (
            layer.boot().findModule("jdk.incubator.vector").isPresent()
        )
    return bool(application.vector_api)


def _java(spark: SparkSession, name: str) -> Any:
    return getattr(spark._jvm, name)


@contextmanager
def _catch_refusal(what: str) -> Iterator[None]:
    try:
        yield
    except (Py4JError, TypeError) as error:  # py4j takes a class that it lacks for a package.
        cause = error.java_exception.toString() if isinstance(error, Py4JJavaError) else str(error)
        raise JavaUnavailable(f"{what} failed with {cause.splitlines()[0][:300]}") from error


def install(
    spark: SparkSession, generated: JavaClass, result: st.DataType, lasting: bool = False
) -> str:
    """The function's name in SQL.

    It is known while `generated` lives or some plan calls it. A `lasting` one is known until the
    application ends, as a Column that is not yet in any plan needs.
    """
    with (application := _application(spark)).lock:
        jars, added = [_install_library(spark)], application.sessions.setdefault(spark, set())
        if generated.batch_rows > 1:
            jars += _install_batches(spark, added)
        with _catch_refusal("compiling the graph"):
            jars.append(_add_jar(spark, generated.name, generated.source))
            # From Spark 4, the tasks of a session that has jars of its own get only those.
            if new := [jar for jar in jars if jar not in added]:
                spark.sql("ADD JAR " + " ".join(f"'{jar}'" for jar in new))
                added.update(new)
            if generated not in application.functions:
                application.functions[generated] = _define_function(spark, generated, result.json())
        name, function = application.functions[generated]
        if lasting:
            application.lasting[name] = function
    return f"{_package()}.{name}"


def _define_function(spark: SparkSession, generated: JavaClass, result: str) -> tuple[str, Any]:
    digest = hashlib.sha256(generated.data)
    digest.update(result.encode())
    name, registry = f"{generated.name}_{digest.hexdigest()[:20]}", _application(spark).registry
    if (function := registry.find(name)) is not None:
        return name, function
    head = spark.sparkContext._jsc, name, generated.name, result, generated.batch_rows
    if len(generated.data) < _INLINE_BYTES:
        return name, registry.define(*head, bytearray(generated.data))
    path = application_file(name, lambda: [generated.data])  # Py4J would send it as text.
    try:
        return name, registry.define(*head, str(path))
    finally:
        path.unlink(missing_ok=True)


def _install_library(spark: SparkSession) -> str:
    application = _application(spark)
    try:
        with _catch_refusal("setting up its library"):
            if application.loader is None:
                application.loader = _driver_loader(spark)
            source = library_source(*_FOLDERS[: 1 + has_vector_api(spark)])
            jar = _add_jar(spark, _package(), source)
            if application.registry is None:
                _declare_catalog(spark)
                kind = application.loader.loadClass(f"{_package()}.Registry")
                application.registry = kind.newInstance()
    except JavaUnavailable as error:
        application.refusal = str(error)
        raise
    return jar


def _install_batches(spark: SparkSession, added: set[str]) -> list[str]:
    """The strategy's jar. Without it, the same classes run row by row."""
    if not (application := _application(spark)).batches:
        return []
    try:
        with _catch_refusal("setting up batches"):
            jar = _add_jar(spark, f"{_package()}_batches", library_source(_FOLDERS[2]))
            if jar not in added:
                application.registry.addBatchStrategy(spark._jsparkSession.experimental())
    except JavaUnavailable:
        application.batches = False
        return []
    return [jar]


def _driver_loader(spark: SparkSession) -> Any:
    """The highest loader that takes jars. Every thread sees it, and so does a later application."""
    loader = spark._jsparkSession.sharedState().jarClassLoader()
    mutable = _java(spark, "java.lang.Class").forName("org.apache.spark.util.MutableURLClassLoader")
    while mutable.isInstance(above := loader.getParent()):
        loader = above
    return loader


def _declare_catalog(spark: SparkSession) -> None:
    # As a setting's default, the catalog is in every session, and so a UDF works in any.
    key = f"spark.sql.catalog.{_package()}"
    if not spark.conf.isModifiable(key):  # An earlier call may have declared it.
        settings = _java(spark, "org.apache.spark.sql.internal.SQLConf")
        settings.buildConf(key).internal().stringConf().createWithDefault(f"{_package()}.Catalog")


def _compile_source(spark: SparkSession, loader: Any, source: str) -> dict[str, bytes]:
    compiler = _java(spark, "org.codehaus.janino.SimpleCompiler")()
    compiler.setParentClassLoader(loader)
    compiler.setTargetVersion(8)
    compiler.cook(f"package {_package()};\n{source}")
    classes = compiler.getBytecodes().items()
    return {f"{name.replace('.', '/')}.class": bytes(code) for name, code in classes}


def _add_jar(spark: SparkSession, name: str, source: str) -> str:
    """The URI of the application's jar of this name. `source` is compiled if there is none."""

    def archive() -> list[memoryview]:
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as jar:
            for entry, content in _compile_source(spark, application.loader, source).items():
                jar.writestr(zipfile.ZipInfo(entry), content)
        return [buffer.getbuffer()]

    application = _application(spark)
    path = application_file(f"{name}.jar", archive)
    if name not in application.jars:
        application.loader.addURL(_java(spark, "java.io.File")(str(path)).toURI().toURL())
        spark.sparkContext._jsc.addJar(path.as_uri())
        application.jars.add(name)
    return path.as_uri()


def follows_bigops(df: DataFrame, prefix: str) -> bool:
    """Whether the plan may hold a stage or an input's expression, whose columns start so."""
    if is_connect(df.sparkSession):
        return True
    return bool(re.search(rf"{prefix}x*[se]\d", df._jdf.queryExecution().analyzed().toString()))


def register(spark: SparkSession, name: str, body: Column, count: int, wrong_count: str) -> None:
    """Make `body` a SQL function, whose `count` arguments it reads as ``c0``, ``c1`` and so on.

    ``{}`` in the message `wrong_count` is the number of arguments that a call has instead.
    """
    with (application := _application(spark)).lock:
        _install_library(spark)
    session = spark._jsparkSession
    column: Any = body._jc
    template = session.expression(column) if spark_version(spark) >= (4,) else column.expr()
    alias = application.registry.alias(template, count, wrong_count)
    session.sessionState().functionRegistry().createOrReplaceTempFunction(name, alias, "java_udf")
