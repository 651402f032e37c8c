"""The saved format: a zip file of ``graph.json`` and raw little-endian arrays. Never pickle."""

from __future__ import annotations

import base64
import json
import math
import os
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Final

import numpy as np

from bigops.core.errors import ModelError
from bigops.core.function import Body, flatten, unflatten
from bigops.core.ir import PRIMITIVES
from bigops.core.types import BOOL, NUMBER, Array, as_array
from bigops.modules.graph import Graph, from_parts, to_parts

VERSION: Final = 1
MAX_JSON_BYTES: Final = 256 << 20
MAX_NODES: Final = 500_000
_GRAPH: Final = "graph.json"


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch file that takes the place of `path` once it is written whole."""
    target = Path(path)
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        raise ModelError(f"Cannot write {target}: {error.strerror}. Choose another path.") from None
    finally:
        if scratch.exists():
            scratch.unlink()


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        write(graph, file)


def write(graph: Graph, file: IO[bytes]) -> None:
    function, names = to_parts(graph)
    records, top = flatten(function)
    with zipfile.ZipFile(file, "w") as archive:
        entries: dict[int, str] = {}

        def stored(array: Array) -> str:
            if id(array) not in entries:
                entries[id(array)] = name = f"arrays/{len(entries)}"
                little = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
                archive.writestr(zipfile.ZipInfo(name), little.reshape(-1).view(np.uint8).data)
            return entries[id(array)]

        def encode(attr: Any) -> Any:
            if isinstance(attr, np.ndarray):
                if attr.dtype == object:
                    return {"texts": encode(tuple(attr.flat)), "shape": attr.shape}
                return {"array": stored(attr), "dtype": attr.dtype.name, "shape": attr.shape}
            attr = attr.item() if isinstance(attr, np.generic) else attr
            if isinstance(attr, Body):
                return {"params": attr.params, "results": attr.results}
            if isinstance(attr, bytes):
                return {"bytes": base64.b64encode(attr).decode()}
            if isinstance(attr, float) and not math.isfinite(attr):
                return {"float": repr(attr)}
            if isinstance(attr, tuple):
                return [encode(item) for item in attr]
            if attr is None or isinstance(attr, int | float | str):
                return attr
            raise ModelError(
                f"Cannot save a graph that holds Python code ({getattr(attr, '__name__', attr)}), "
                "since loading never runs code. Build that step from bigops functions instead."
            )

        nodes = [
            [n, inputs, {k: encode(v) for k, v in attrs.items()}] for n, inputs, attrs in records
        ]
        document = {
            "format": "bigops",
            "version": VERSION,
            **names,
            "nodes": nodes,
            "main": encode(top),
        }
        archive.writestr(zipfile.ZipInfo(_GRAPH), json.dumps(document))


def read(file: str | os.PathLike[str] | IO[bytes]) -> Graph:
    try:
        with zipfile.ZipFile(file) as archive:
            return _read(archive)
    except ModelError as error:
        raise ModelError(f"Cannot load {file}: {error}") from None
    except Exception as error:  # Whatever a damaged file trips, the remedy is the same.
        raise ModelError(
            f"Cannot load {file}: it is damaged, or not a saved bigops graph "
            f"({type(error).__name__}: {str(error)[:200]}). Save it again."
        ) from None


def _read(archive: zipfile.ZipFile) -> Graph:
    # Nothing is compressed, so what is read is never larger than the file.
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
        raise ModelError("it is compressed, which a saved graph never is. Use the original file.")
    if archive.getinfo(_GRAPH).file_size > MAX_JSON_BYTES:
        raise ModelError(f"its description is past the limit of {MAX_JSON_BYTES >> 20} MiB.")
    document = json.loads(archive.read(_GRAPH))
    if document["version"] > VERSION:
        raise ModelError(
            f"it has format version {document['version']}, and this bigops reads up to {VERSION}. "
            "Upgrade bigops."
        )
    if len(document["nodes"]) > MAX_NODES:
        raise ModelError(f"it is past the limit of {MAX_NODES:,} nodes.")
    if unknown := sorted({node[0] for node in document["nodes"]} - PRIMITIVES.keys()):
        raise ModelError(f"it uses primitives that this bigops lacks: {unknown}. Upgrade bigops.")
    arrays: dict[str, Array] = {}

    def decode(attr: Any) -> Any:
        match attr:
            case list():
                return tuple(map(decode, attr))
            case {"array": name, "dtype": dtype, "shape": shape} if dtype in BOOL + NUMBER:
                if name not in arrays:
                    flat = np.frombuffer(archive.read(name), np.dtype(dtype).newbyteorder("<"))
                    arrays[name] = flat.reshape(shape)
                return arrays[name]
            case {"texts": texts, "shape": shape}:
                array, _ = as_array(np.array(decode(texts), object).reshape(shape))
                array.flags.writeable = False
                return array
            case {"params": params, "results": results}:
                return Body(tuple(params), tuple(results))
            case {"bytes": text}:
                return base64.b64decode(text)
            case {"float": text}:
                return float(text)
            case dict():
                raise ValueError("an attribute of an unknown kind")
        return attr

    records = (
        (name, inputs, {key: decode(attr) for key, attr in attrs.items()})
        for name, inputs, attrs in document["nodes"]
    )
    return from_parts(unflatten((records, decode(document["main"]))), document)
