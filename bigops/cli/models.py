"""A command's MODEL. Spark starts only if it needs that, so a mistake is told without the wait."""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import bigops
from bigops.cli.errors import list_causes
from bigops.core.errors import NoSessionError
from bigops.interop.load import is_address, is_hub, on_disk, source_format
from bigops.storage import is_remote

StartSpark = Callable[[], object]


def load_model(model: str, start_spark: StartSpark, /, **options: Any) -> bigops.Graph:
    if is_remote(model) and not is_address(model):
        start_spark()
    try:
        return bigops.load(model, **options)
    except bigops.ModelError as error:
        if not any(isinstance(cause, NoSessionError) for cause in list_causes(error)):
            raise
    start_spark()
    return bigops.load(model, **options)


@contextmanager
def fetch_model(model: str, start_spark: StartSpark) -> Iterator[str]:
    """Its path on this machine. The hub's models keep their address."""
    if is_remote(model) and not is_address(model):
        start_spark()
    with nullcontext(model) if is_hub(model) else on_disk(model) as path:
        yield str(path)


def list_model_files(path: Path) -> list[Path]:
    """All that a model's folder holds, or its file and the weights beside that."""
    if not path.is_file():
        return sorted(path.rglob("*"))
    if source_format(path) != "onnx":
        return [path]
    from bigops.interop.onnx.weight_files import weight_files

    return [path, *(path.parent / name for name in sorted(set(weight_files(path))))]


def hash_model(model: str, graph: bigops.Graph, options: object) -> str:
    """A digest of a fetched model's files, which outlasts an upgrade of bigops, and its options."""
    digest = hashlib.sha256(json.dumps(options, sort_keys=True).encode())
    with tempfile.TemporaryDirectory(prefix="bigops-") as folder:
        if is_hub(model):
            graph.save(model := f"{folder}/graph")
        for path in filter(Path.is_file, list_model_files(Path(model))):
            names = path.relative_to(model).parts if Path(model).is_dir() else ()
            if not any(name.startswith((".", "__pycache__")) for name in names):
                with path.open("rb") as file:
                    while chunk := file.read(1 << 20):
                        digest.update(chunk)
    return digest.hexdigest()
