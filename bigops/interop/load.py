"""Opening a model of any kind."""

from __future__ import annotations

import os
from pathlib import Path

from bigops.core.errors import ModelError
from bigops.interop.saved import OTHER_FORMATS, read
from bigops.modules import Graph


def load(path: str | os.PathLike[str]) -> Graph:
    """Open a saved graph, an ONNX model (``.onnx``), a GraphDef (``.pb``) or a SavedModel folder.

    No code in the file is ever run.
    """
    kind = source_format(path)
    if kind == "onnx":
        from bigops.interop.onnx import import_onnx

        return import_onnx(path)
    if kind == "tensorflow":
        from bigops.interop.tensorflow import import_tensorflow

        return import_tensorflow(path)
    return read(path)


def source_format(path: str | os.PathLike[str]) -> str:
    """``"saved"``, ``"onnx"`` or ``"tensorflow"``. A saved graph may have any name."""
    if "://" in os.fspath(path):
        raise ModelError(
            f"Cannot open {path}: a model is read from the driver's disk. Copy it there."
        )
    file = Path(path)
    try:
        with (file / "saved_model.pb" if file.is_dir() else file).open("rb") as stream:
            if stream.read(4) == b"PK\x03\x04":
                return "saved"
    except OSError as error:
        raise ModelError(
            f"Cannot open {error.filename}: {error.strerror}. Check the path."
        ) from None
    if file.is_dir() or file.suffix.lower() == ".pb":
        return "tensorflow"
    if file.suffix.lower() == ".onnx":
        return "onnx"
    raise ModelError(f"Cannot load {file}: it is damaged, or not a model. {OTHER_FORMATS}")
