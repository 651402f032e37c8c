"""MLflow's model folders, read without MLflow. Each flavour goes to its library's importer."""

from __future__ import annotations

import json
import pickle
import re
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import numpy as np
import yaml

import bigops.functional as fn
import bigops.interop.pytorch as pytorch
from bigops.core.errors import BigOpsError, ModelError
from bigops.core.function import Function, inline
from bigops.core.leaves import Input
from bigops.core.signature import Signature
from bigops.interop.load import from_pickle, import_model, load
from bigops.interop.problems import MALFORMED
from bigops.modules import Graph

MAX_DESCRIPTION_BYTES: Final = 4 << 20
_MOST_ELEMENTS: Final = 1 << 26  # Of an example that is made from the signature.
_RAGGED_SIZE: Final = 8


@dataclass(frozen=True)
class _Folder:
    """`flavour` holds the chosen flavour's entries, and `inputs` the signature's."""

    path: Path
    flavour: Mapping[str, Any]
    inputs: Sequence[Mapping[str, Any]]
    trust: bool

    def part(self, entry: str) -> Path:
        """What an entry of the flavour names, which must lie inside the folder."""
        name = Path(self.flavour[entry])
        if name.is_absolute() or ".." in name.parts or not (self.path / name).exists():
            raise ModelError(f"its {entry} is {str(name)!r}, which is not in the folder")
        return self.path / name

    @contextmanager
    def trusted(self, why: str) -> Iterator[None]:
        """While code may run, the modules that were saved with the model can be imported."""
        if not self.trust:
            raise ModelError(
                f"{why}, so opening it may run code. If you trust its maker, pass trust=True, or "
                "--trust on the command line"
            )
        before = list(sys.path)
        sys.path[:0] = [str(self.part("code"))] if self.flavour.get("code") else []
        try:
            yield
        finally:
            sys.path[:] = before


def _stored(entry: str) -> Callable[..., Graph]:
    """The reader of a flavour whose `entry` is a library's own file, or else a Python object."""

    def read(folder: _Folder, **options: Any) -> Graph:
        file = folder.part(entry)
        if file.suffix == ".skops":
            return import_model(_from_skops(folder, file), **options)
        if file.suffix == ".pkl":
            with folder.trusted("its model is a pickle"):
                return from_pickle(file, **options)
        if (file / "MLmodel").exists():
            raise ModelError(f"its {entry} is an MLflow folder again")
        return load(file, **options)

    return read


def _from_skops(folder: _Folder, file: Path) -> Any:
    """The folder's own list of trusted types is ignored, since its maker wrote that too."""
    import skops.io

    if not (unknown := skops.io.get_untrusted_types(file=file)):
        return skops.io.load(file)
    with folder.trusted(f"it holds types that skops does not vouch for ({', '.join(unknown)})"):
        return skops.io.load(file, trusted=unknown)


def _pytorch(folder: _Folder, example: Any = None, **options: Any) -> Graph:
    data = folder.part("model_data")
    with folder.trusted("PyTorch's files may hold pickles"):
        import torch

        if (data / "model.pt2").exists():
            return pytorch.from_program(torch.export.load(data / "model.pt2"), **options)
        module = torch.load(data / "model.pth", map_location="cpu", weights_only=False)
        if example is None and folder.inputs:
            tensors = [spec["tensor-spec"] for spec in folder.inputs if "tensor-spec" in spec]
            tensors = tensors or [{"dtype": "float32", "shape": [-1, len(folder.inputs)]}]
            example = pytorch.by_argument(module, tuple(map(_ones, tensors)))
            shapes = zip(example, (tensor["shape"][1:] for tensor in tensors), strict=True)
            free = {name: [i for i, n in enumerate(shape) if n < 0] for name, shape in shapes}
            options.setdefault("ragged", free)
        return pytorch.from_object(module, example, **options)


def _ones(tensor: Mapping[str, Any]) -> Any:
    shape = [2, *(_RAGGED_SIZE if size < 0 else size for size in tensor["shape"][1:])]
    if np.prod(shape, dtype=float) > _MOST_ELEMENTS:
        raise ModelError(f"its signature has a tensor of {shape}, which is too large")
    return np.ones(shape, tensor["dtype"])


# The first of these that a folder has is read.
_FLAVOURS: Final[Mapping[str, Callable[..., Graph]]] = {
    **dict.fromkeys(("xgboost", "lightgbm", "catboost", "onnx"), _stored("data")),
    "spark": _stored("model_data"),
    "sklearn": _stored("pickled_model"),
    "pytorch": _pytorch,
}


def from_path(path: Path, trust: bool = False, **options: Any) -> Graph:
    """The model in an MLflow folder. `options` go to its flavour's importer."""
    try:
        description = _description(path / "MLmodel")
        flavours = description["flavors"]
        if not (name := next((name for name in _FLAVOURS if name in flavours), None)):
            raise ModelError(
                f"its flavours are {', '.join(flavours)}, and bigops reads {', '.join(_FLAVOURS)}. "
                "Log the model itself under one of those"
            )
        inputs = json.loads((description.get("signature") or {}).get("inputs") or "[]")
        graph = _FLAVOURS[name](_Folder(path, flavours[name], inputs, trust), **options)
        return graph if "feature_names" in options else _with_columns(graph, inputs)
    except BigOpsError as error:
        raise ModelError(f"Cannot load {path}: {str(error).rstrip('.')}.") from None
    except ImportError as error:
        raise ModelError(f"Cannot load {path}: it needs {error.name}. Install that.") from None
    except (*MALFORMED, EOFError, pickle.PickleError, yaml.YAMLError, zipfile.BadZipFile) as error:
        raise ModelError(
            f"Cannot load {path}: it is damaged ({type(error).__name__}: {str(error)[:200]}). "
            "Copy the whole folder again."
        ) from None


def _description(file: Path) -> Mapping[str, Any]:
    if file.stat().st_size > MAX_DESCRIPTION_BYTES:
        raise ModelError(f"its MLmodel is larger than {MAX_DESCRIPTION_BYTES >> 20} MiB")
    description: Mapping[str, Any] = yaml.safe_load(file.read_bytes())
    return description


def _with_columns(graph: Graph, inputs: Sequence[Mapping[str, Any]]) -> Graph:
    """The graph under the signature's column names, if the model lacks them or has changed them."""
    columns = [spec.get("name") for spec in inputs if spec["type"] not in ("tensor", "array")]
    if not columns or len(columns) != len(inputs) or not all(isinstance(c, str) for c in columns):
        return graph
    names: list[Any] = columns
    signature, first = graph._signature, graph.inputs[0]
    function, parts = signature.to_parts()
    known = [re.sub(r"\W", "_", value.name) for value in graph.inputs]
    if known == [re.sub(r"\W", "_", name) for name in names]:
        return Graph._of(Signature.from_parts(function, {**parts, "inputs": names}))
    if len(graph.inputs) > 1 or first.shape != (len(names),) or signature.keys:
        return graph
    scalars = tuple(Input(name, first.dtype) for name in names)
    gathered = Function(scalars, tuple(inline(function, [fn.stack(scalars)])))
    return Graph._of(Signature.from_parts(gathered, {**parts, "inputs": names}))
