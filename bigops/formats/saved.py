"""The saved format: a zip file of ``graph.json`` and raw little-endian arrays.

Only a graph with a step that runs in its own library holds a pickle, and it opens only on trust.
"""

from __future__ import annotations

import base64
import hashlib
import json
import math
import os
import zipfile
from collections.abc import Callable
from typing import IO, Any, Final

import numpy as np

from bigops.core.errors import ModelError
from bigops.core.function import Body, flatten, rewrite, unflatten
from bigops.core.ir import PRIMITIVES
from bigops.core.signature import Signature
from bigops.core.types import BOOL, NUMBER, Array, as_array, numpy_dtype
from bigops.formats.limits import Effort, check_nesting, check_size, too_deep
from bigops.primitives.control.library import library_step
from bigops.storage import replace_file
from bigops.storage.pickles import pickle_code, unpickle_code
from bigops.transforms.specialise import TypeTable

VERSION: Final = 3
OTHER_FORMATS: Final = (
    "bigops opens its own saved graphs, .onnx and .pb files, the files of XGBoost, LightGBM and "
    "CatBoost, pickles, and folders of TensorFlow, Spark ML, MLflow and Hugging Face. "
    "Export any other model to ONNX."
)
_GRAPH: Final = "graph.json"
_NEVER_SAVED: Final = {"numpy_function", "over_batch", "region", "selection"}


def save(graph: Signature, path: str | os.PathLike[str]) -> None:
    with replace_file(path) as scratch, scratch.open("wb") as file:
        write(graph, file)


def write(graph: Signature, file: IO[bytes]) -> None:
    try:
        _write(graph, file)
    except ModelError as error:
        raise ModelError(f"Cannot save the graph: {error}") from None


def _write(graph: Signature, file: IO[bytes]) -> None:
    """Whatever `read` would refuse is refused here, while the graph can still be changed."""
    table = graph.specialiser and graph.specialiser.tabulate()
    with zipfile.ZipFile(file, "w") as archive:
        entries: dict[tuple[object, ...], str] = {}

        def store_array(array: Array) -> str:
            little = np.ascontiguousarray(_bits(array), f"<u{array.itemsize}")
            data = little.reshape(-1).view(np.uint8).data
            # A model's forms have most of their arrays in common.
            same = hashlib.sha256(data).digest() if table else id(array)
            if (key := (same, array.dtype, array.shape)) not in entries:
                entries[key] = f"arrays/{len(entries)}"
                archive.writestr(zipfile.ZipInfo(entries[key]), data)
            return entries[key]

        def encode(attr: Any) -> Any:
            if isinstance(attr, np.ndarray):
                if attr.dtype == object:
                    return {"texts": encode(tuple(attr.flat)), "shape": attr.shape}
                return {"array": store_array(attr), "dtype": attr.dtype.name, "shape": attr.shape}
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
                f"it holds Python code ({getattr(attr, '__name__', attr)}), "
                "and loading never runs code. Build that step from bigops functions instead."
            )

        def describe(signature: Signature) -> dict[str, Any]:
            function, names = signature.to_parts()
            records, top = flatten(function)
            effort = Effort(len(records))
            rewrite(unflatten((records, top), effort.check), effort.rules)
            nodes = [
                [n, ins, {k: encode(v) for k, v in attrs.items()}] for n, ins, attrs in records
            ]
            return {**names, "nodes": nodes, "main": encode(top)}

        document = {"format": "bigops", "version": VERSION, **(main := describe(graph))}
        if table:
            forms = ((key, describe(form)) for key, form in table.forms.items())
            listed = [[key, None if form == main else form] for key, form in forms]
            document["types"] = {
                "forms": listed,
                "rounded": table.rounded,
                "stacked": table.stacked,
            }
        elif graph.specialiser:
            document["pickle"] = encode(np.frombuffer(pickle_code(graph.specialiser), np.uint8))
        try:
            text = json.dumps(document)
        except (TypeError, ValueError) as error:
            raise ModelError(f"its metadata must be plain JSON. {error}.") from None
        check_size(len(text), len(_list_nodes(document)))
        check_nesting(json.loads(text))
        archive.writestr(zipfile.ZipInfo(_GRAPH), text)


def _list_nodes(document: dict[str, Any]) -> list[Any]:
    forms = [form for _, form in document.get("types", {}).get("forms", ()) if form]
    return [node for form in (document, *forms) for node in form["nodes"]]


def _bits(array: Array) -> Array:
    """The elements as unsigned integers, which have a byte order even where bfloat16 has none."""
    return array.view(np.dtype(f"u{array.itemsize}").newbyteorder(array.dtype.byteorder))


def read(file: str | os.PathLike[str] | IO[bytes], trust: bool = False) -> Signature:
    name = file if isinstance(file, str | os.PathLike) else "the graph"
    try:
        with zipfile.ZipFile(file) as archive:
            return _read(archive, _document(archive, trust))
    except ModelError as error:
        raise ModelError(f"Cannot load {name}: {error}") from None
    except Exception as error:  # Whatever a damaged file trips, the remedy is the same.
        raise ModelError(
            f"Cannot load {name}: it is damaged, or not a saved bigops graph "
            f"({type(error).__name__}: {str(error)[:200]}). Save or copy it again."
        ) from None


def _document(archive: zipfile.ZipFile, trust: bool) -> dict[str, Any]:
    if _GRAPH not in archive.namelist():
        raise ModelError(f"it is a zip file, but has no {_GRAPH}. {OTHER_FORMATS}")
    # Nothing is compressed and no entries overlap, so what is read is never larger than the file.
    entries = archive.infolist()
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
        raise ModelError("it is compressed, which a saved graph never is. Use the original file.")
    if sum(max(entry.file_size, entry.compress_size) for entry in entries) > archive.start_dir:
        raise ValueError("its entries are larger than the file")
    check_size(archive.getinfo(_GRAPH).file_size)
    try:
        document: dict[str, Any] = json.loads(archive.read(_GRAPH))
    except RecursionError:
        raise too_deep() from None
    if document["format"] != "bigops" or not document["version"] >= 1:
        raise ValueError("its format or version is not one of ours")
    if document["version"] > VERSION:
        raise ModelError(
            f"it has format version {document['version']}, and this bigops reads up to {VERSION}. "
            "Upgrade bigops."
        )
    check_size(0, len(nodes := _list_nodes(document)))
    check_nesting(document)
    used = {node[0] for node in nodes}
    if ("pickle" in document or library_step.name in used) and not trust:
        raise ModelError(
            "a step of its model runs in its own library, so it holds a pickle, and opening one "
            "runs the code in it. If you trust its maker, pass trust=True, or --trust on the "
            "command line."
        )
    if used & _NEVER_SAVED:
        raise ValueError("it has a node that is never saved")
    if unknown := sorted(used - PRIMITIVES.keys()):
        raise ModelError(
            f"it uses primitives that this bigops lacks: {str(unknown)[:200]}. Upgrade bigops."
        )
    return document


def _read(archive: zipfile.ZipFile, document: dict[str, Any]) -> Signature:
    arrays: dict[str, Array] = {}

    def decode(attr: Any) -> Any:
        match attr:
            case list():
                return tuple(map(decode, attr))
            case {"array": name, "dtype": dtype, "shape": shape} if dtype in BOOL + NUMBER:
                if name not in arrays:
                    size = numpy_dtype(dtype).itemsize
                    bits = np.frombuffer(archive.read(name), f"<u{size}")
                    flat = bits.astype(f"=u{size}", copy=False).view(numpy_dtype(dtype))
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

    graph = _build(document, decode)
    if "pickle" in document:
        return graph.with_specialiser(unpickle_code(decode(document["pickle"]).tobytes()))
    if not (types := document.get("types")):
        return graph
    forms = {tuple(key): _build(form, decode) if form else graph for key, form in types["forms"]}
    groups = ([tuple(map(str, group)) for group in types[name]] for name in ("rounded", "stacked"))
    return graph.with_specialiser(TypeTable(forms, *groups))


def _build(document: dict[str, Any], decode: Callable[[Any], Any]) -> Signature:
    records = (
        (name, inputs, {key: decode(attr) for key, attr in attrs.items()})
        for name, inputs, attrs in document["nodes"]
    )
    effort = Effort(len(document["nodes"]))
    function = unflatten((records, decode(document["main"])), effort.check)
    graph = Signature.from_parts(function, document, effort.rules)
    if {type(name) for name in graph.outputs} != {str}:
        raise ValueError("its outputs have no names")
    if len({value.name for value in graph.inputs}) < len(graph.inputs):
        raise ValueError("its inputs' names repeat")
    return graph
