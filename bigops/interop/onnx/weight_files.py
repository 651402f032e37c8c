"""The files of external weights that belong to an ONNX model."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import Message
from onnx import TensorProto

from bigops.interop.onnx.model import read_model


def weight_files(path: Path) -> Iterator[str]:
    """Their names, for `storage.fetched`. A tensor may lie in any subgraph or attribute."""
    pending: list[Message] = [read_model(path)[0]]
    while pending:
        message = pending.pop()
        if isinstance(message, TensorProto):
            yield from (entry.value for entry in message.external_data if entry.key == "location")
            continue
        for field, value in message.ListFields():
            if field.message_type:
                pending += [value] if isinstance(value, Message) else value
