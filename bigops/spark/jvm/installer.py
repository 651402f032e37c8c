"""Starting `Installer.java` on the driver, and calling it. Only this differs over Spark Connect."""

from __future__ import annotations

import functools
import hashlib
import uuid
from collections.abc import Callable
from typing import Any, Final

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from bigops.backends.jvm import library_source
from bigops.spark.jvm.internals import find_class
from bigops.spark.scratch import add_artifact
from bigops.spark.session import is_connect

# Of a session, a target and its arguments, as `Installer.call` takes them.
Installer = Callable[..., Any]

_LOCAL: Final = ("java/driver/Installer.java",)
_REMOTE: Final = (*_LOCAL, "java/driver/RemoteInstaller.java")

_jars: Final[dict[str, bytes]] = {}  # The remote installer, by the version of Spark.


@functools.cache
def package_name() -> str:
    """It changes with the library, so that two versions of bigops can share a cluster."""
    source = library_source("java", "java/vector", "java/batches", "java/driver")
    return f"bigops_{hashlib.sha256(source.encode()).hexdigest()[:8]}"


def start_installer(spark: SparkSession) -> Installer:
    files = _REMOTE if is_connect(spark) else _LOCAL
    source = f"package {package_name()};\n{library_source(*files)}"
    if is_connect(spark):
        if (version := spark.version) not in _jars:
            _jars[version] = _compile_on_server(spark, source)
        add_artifact(spark, f"{package_name()}_installer.jar", [_jars[version]])
        return _call_remote
    compiler = find_class(spark, "org.codehaus.janino.SimpleCompiler")()
    name = f"Installer{uuid.uuid4().hex}"  # Py4J would confuse two classes of one name.
    compiler.cook(f"{source}\npublic class {name} extends Installer {{}}")
    installer = compiler.getClassLoader().loadClass(f"{package_name()}.{name}").newInstance()
    return lambda spark, target, *given: installer.call(spark._jsparkSession, target, list(given))


def _call_remote(spark: SparkSession, target: str, *given: str) -> Any:
    options = {f"a{i}": argument for i, argument in enumerate(given)}
    reader = spark.read.format(f"{package_name()}.RemoteInstaller")
    return reader.options(target=target, count=len(given), **options).load().schema


def _compile_on_server(spark: SparkSession, source: str) -> bytes:
    """A jar. The client has no Java, so a Python worker runs its executor's, with Janino."""

    def compile_jar(java_home: str, class_path: str) -> bytes:  # The worker has no bigops yet.
        import io
        import subprocess
        import tempfile
        import zipfile
        from pathlib import Path

        with tempfile.TemporaryDirectory(prefix="bigops-") as folder:
            (file := Path(folder, "Installer.java")).write_text(source)
            java = [f"{java_home}/bin/java", "-XX:TieredStopAtLevel=1", "-cp", class_path]
            janino = [
                "org.codehaus.commons.compiler.samples.CompilerDemo",
                "-classpath",
                class_path,
            ]
            done = subprocess.run([*java, *janino, "-d", folder, str(file)], capture_output=True)
            if done.returncode:
                raise RuntimeError((done.stdout + done.stderr).decode(errors="replace"))
            with zipfile.ZipFile(buffer := io.BytesIO(), "w") as jar:
                for path in sorted(Path(folder).rglob("*.class")):
                    jar.writestr(zipfile.ZipInfo(str(path.relative_to(folder))), path.read_bytes())
        return buffer.getvalue()

    asked = (
        f"reflect('java.lang.System', 'getProperty', 'java.{n}')" for n in ("home", "class.path")
    )
    jar = F.udf(compile_jar, "binary", useArrow=False)(*map(F.expr, asked))
    return bytes(spark.range(1, numPartitions=1).select(jar).collect()[0][0])
