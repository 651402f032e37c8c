"""The driver's copies of the files that it sends to the executors."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from pyspark.sql import SparkSession

from bigops.core.errors import BigOpsError


def application_path(name: str) -> Path:
    """A place in the application's own folder, which Spark removes when the application ends."""
    from pyspark import SparkFiles

    return Path(SparkFiles.getRootDirectory(), name)


def application_file(name: str, content: Callable[[], Iterable[bytes | memoryview]]) -> Path:
    """The whole file there. It is written again if it has gone, since executors read it later."""
    if not (path := application_path(name)).exists():
        _write_whole(path, content())
    return path


def add_artifact(
    spark: SparkSession, name: str, parts: Iterable[bytes | memoryview], **kind: bool
) -> None:
    """Send a file to a session of Spark Connect. `kind` is an option of ``addArtifacts``."""
    with tempfile.TemporaryDirectory(prefix="bigops-") as folder:
        _write_whole(path := Path(folder, name), parts)
        spark.addArtifacts(str(path), **kind)


def _write_whole(path: Path, parts: Iterable[bytes | memoryview]) -> None:
    """A write that fails leaves nothing at `path`."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.writelines(parts)
        partial.replace(path)
    except OSError as error:
        raise BigOpsError(
            f"Cannot write a file for the executors in {path.parent}: {error.strerror}. "
            "Make room there, and try again."
        ) from error
    finally:
        partial.unlink(missing_ok=True)
