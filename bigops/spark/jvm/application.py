"""Getting generated Java into a Spark application. All use of its private objects by Py4J is here.

Janino, which Spark ships, compiles on the driver. The classes go into a jar with their data, and a
function catalog offers each one to SQL.
"""

from __future__ import annotations

import functools
import hashlib
import io
import re
import threading
import types
import weakref
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Final

from py4j.java_gateway import JavaPackage
from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import types as st
from pyspark.sql.udf import UDFRegistration

from bigops.backends.jvm import JavaClass, library_sources
from bigops.core.errors import GraphError
from bigops.spark.scratch import application_file
from bigops.spark.session import is_connect, spark_version


class JavaUnavailable(GraphError):
    """This Spark refused generated Java."""


@dataclass
class _Application:
    """What one Spark application already has. `refusal` is why it can have nothing."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    loader: Any = None
    jars: set[str] = field(default_factory=set)
    refusal: str | None = None
    vector_api: bool | None = None


_applications: Final[weakref.WeakKeyDictionary[Any, _Application]] = weakref.WeakKeyDictionary()


def _application(spark: SparkSession) -> _Application:
    return _applications.setdefault(spark.sparkContext, _Application())


@functools.cache
def _package() -> str:
    """Its name changes with the library, so that two versions of bigops can share a cluster."""
    return f"bigops_{hashlib.sha256(''.join(library_sources()).encode()).hexdigest()[:8]}"


def refusal(spark: SparkSession) -> str | None:
    """Why this session cannot run generated Java, as far as is known before trying."""
    if is_connect(spark):
        return "a Spark Connect client has no JVM to compile with"
    return _application(spark).refusal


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


def install(spark: SparkSession, generated: JavaClass, result: st.DataType) -> str:
    """The function's name in SQL. It is compiled and sent once for each application."""
    with _application(spark).lock:
        library = _install_library(spark)
        with _catch_refusal("compiling the graph"):
            own = _add_jar(spark, generated.name, lambda: _compile_graph(spark, generated, result))
            # From Spark 4, the tasks of a session that has jars of its own get only those.
            for jar in (library, own):
                spark.sql(f"ADD JAR '{jar}'")
    return f"{_package()}.{generated.name}"


def _install_library(spark: SparkSession) -> str:
    application = _application(spark)
    try:
        with _catch_refusal("setting up its library"):
            if application.loader is None:
                application.loader = _driver_loader(spark)
            jar = _add_jar(spark, _package(), lambda: _compile_library(spark))
            _declare_catalog(spark)
    except JavaUnavailable as error:
        application.refusal = str(error)
        raise
    return jar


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


def _compile_library(spark: SparkSession) -> dict[str, bytes]:
    plain, vector = library_sources()
    if has_vector_api(spark):
        imports, _, classes = vector.partition("\n")
        plain = "\n".join([imports, plain, classes])
    return _compile_source(spark, _application(spark).loader, plain)


def _compile_graph(
    spark: SparkSession, generated: JavaClass, result: st.DataType
) -> dict[str, bytes]:
    return {
        **_compile_source(spark, _application(spark).loader, generated.source),
        f"{_package()}/{generated.name}.data": generated.data,
        f"{_package()}/{generated.name}.result": result.json().encode(),
    }


def _compile_source(spark: SparkSession, loader: Any, source: str) -> dict[str, bytes]:
    compiler = _java(spark, "org.codehaus.janino.SimpleCompiler")()
    compiler.setParentClassLoader(loader)
    compiler.setTargetVersion(8)
    compiler.cook(f"package {_package()};\n{source}")
    classes = compiler.getBytecodes().items()
    return {f"{name.replace('.', '/')}.class": bytes(code) for name, code in classes}


def _add_jar(spark: SparkSession, name: str, files: Callable[[], Mapping[str, bytes]]) -> str:
    """The URI of the application's jar of this name."""

    def archive() -> list[memoryview]:
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as jar:
            for entry, content in files().items():
                jar.writestr(zipfile.ZipInfo(entry), content)
        return [buffer.getbuffer()]

    application, path = _application(spark), application_file(f"{name}.jar", archive)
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
    alias = application.loader.loadClass(f"{_package()}.SqlAlias").getConstructors()[0]
    gateway: Any = spark.sparkContext._gateway
    arguments = gateway.new_array(_java(spark, "java.lang.Object"), 3)
    arguments[0], arguments[1], arguments[2] = template, count, wrong_count
    session.sessionState().functionRegistry().createOrReplaceTempFunction(
        name, alias.newInstance(arguments), "java_udf"
    )


@functools.cache
def extend_registration(kind: type, registering: Callable[[SparkSession, str, Any], None]) -> None:
    """Have ``spark.udf.register`` hand objects of this kind to `registering`.

    PySpark itself would rebuild them as Python UDFs, and it has no other hook. The method's code is
    replaced in place, since ``spark.udf.register(name, graph.udf())`` has looked it up already.
    """
    method: Any = UDFRegistration.register
    original = types.FunctionType(
        method.__code__, method.__globals__, None, method.__defaults__, method.__closure__
    )

    original.__kwdefaults__ = method.__kwdefaults__

    def extended(self: UDFRegistration, name: str, f: Any, returnType: Any) -> Any:
        if not isinstance(f, kind) or returnType is not None:
            return original(self, name, f, returnType)
        registering(self.sparkSession, name, f)
        return f

    if method.__closure__ or method.__kwdefaults__:  # Something has wrapped it before.
        UDFRegistration.register = functools.partialmethod(_register, _to=extended)  # type: ignore[method-assign, assignment]
    else:
        method.__kwdefaults__, method.__code__ = {"_to": extended}, _register.__code__


def _register(self: Any, name: str, f: Any, returnType: Any = None, *, _to: Any) -> Any:
    return _to(self, name, f, returnType)
