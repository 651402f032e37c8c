"""The flavours that are compiled. Each goes to its library's importer, without MLflow."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Final

import numpy as np

import bigops.functional as fn
import bigops.interop.pytorch as pytorch
from bigops.core.errors import ModelError
from bigops.core.function import Function, inline
from bigops.core.leaves import Input
from bigops.core.signature import Signature
from bigops.interop.boosters.common import SavedByMlflow
from bigops.interop.importers import Importer, call
from bigops.interop.keys import Keys
from bigops.interop.load import from_saved, import_model, load, unpickle_file
from bigops.interop.mlflow import pretrained
from bigops.interop.mlflow.folder import Folder, NotCompiledError
from bigops.modules import Graph
from bigops.transforms.specialise import derive

_MOST_ELEMENTS: Final = 1 << 26  # Of an example that is made from the signature.
_RAGGED_SIZE: Final = 8
_DEVICE: Final = Keys(no_effect="device")


@dataclass(frozen=True)
class Flavour:
    """`read` takes the folder, and the user's options for the library's importer.

    config: the keys of its model_config. loader: the module that serves it, if not MLflow's own.
    """

    read: Callable[..., Graph]
    keys: Keys
    config: Keys = _DEVICE
    loader: str | None = None


def fix_types(graph: Graph, types: Mapping[str, str]) -> Graph:
    """MLflow converts the columns to its signature's types, so the table's own do not count."""
    specialiser = graph._signature.specialiser
    return Graph._of(specialiser(types)) if specialiser and types else graph


def _name_prediction(graph: Graph, output: str) -> Graph:
    def rename(signature: Signature) -> Signature:
        outputs = {**signature.outputs, "prediction": signature.outputs[output]}
        return replace(signature, outputs=outputs)

    return Graph._of(derive(graph._signature, rename))


def _read_graph(folder: Folder, fallback: bool = True, **options: Any) -> Graph:
    if options:
        raise ModelError(f"it is a graph already, and takes none of the options {list(options)}")
    return fix_types(from_saved(folder.part("data"), folder.trust), folder.types)


def _read_booster(folder: Folder, fallback: bool = True, **options: Any) -> Graph:
    if (file := folder.part("data")).suffix in (".pkl", ".skops"):
        if folder.flavour == "lightgbm" and folder.columns:  # It takes its columns by position.
            options.setdefault("feature_names", list(folder.columns))
        return _read_object(folder, "data", fallback=fallback, **options)
    kind = folder.entries.get("model_class") or folder.entries.get("model_type")
    saved = SavedByMlflow(kind, folder.columns, folder.params)
    importer = Importer(folder.flavour, f"bigops.interop.boosters.{folder.flavour}:from_path")
    try:
        return call(importer, file, saved, ignore_keys=folder.ignore_keys, **options)
    except ModelError as error:
        raise error if options else NotCompiledError(str(error).rstrip(".")) from None


def _read_sklearn(folder: Folder, **options: Any) -> Graph:
    return _read_object(folder, "pickled_model", **options)


def _read_object(folder: Folder, entry: str, **options: Any) -> Graph:
    if (file := folder.part(entry)).suffix == ".skops":
        model = _open_skops(folder, file)
    else:
        with folder.run_code("its model is a pickle"):
            model = unpickle_file(file)
    types = folder.types
    if "feature_names" in options and folder.columns:
        types = dict(zip(options["feature_names"], types.values(), strict=False))
    elif folder.columns and not hasattr(model, "feature_names_in_"):
        options["feature_names"] = list(folder.columns)
    graph = import_model(model, **options)
    if len(graph.inputs) > 1 and (lone := types.get("features", "")).startswith("array<"):
        types = {value.name: lone[6:-1] for value in graph.inputs}
    graph = fix_types(graph, types)
    if folder.pyfunc.get("predict_fn") != "predict_proba":
        return graph
    if "probability" not in graph.outputs:
        raise NotCompiledError("its predict_proba gives no matrix")
    return _name_prediction(graph, "probability")


def _open_skops(folder: Folder, file: Path) -> Any:
    """The folder's own list of trusted types is ignored, since its maker wrote that too."""
    import skops.io

    if not (unknown := skops.io.get_untrusted_types(file=file)):
        return skops.io.load(file)
    with folder.run_code(f"it holds types that skops does not vouch for ({', '.join(unknown)})"):
        return skops.io.load(file, trusted=unknown)


def _read_spark(folder: Folder, **options: Any) -> Graph:
    importer = Importer("sparkml", "bigops.interop.sparkml:from_mlflow")
    return call(importer, folder.part("model_data"), trust=folder.trust, **options)


def _read_network(
    read: Callable[..., Graph], folder: Folder, fallback: bool = True, **options: Any
) -> Graph:
    """A network keeps the names of its outputs, and a lone one is also its prediction."""
    graph = _name_inputs(read(folder, **options), list(folder.columns))
    lone = len(graph.outputs) == 1 and "outputs" not in options
    return _name_prediction(graph, *graph.outputs) if lone else graph


def _read_onnx(folder: Folder, **options: Any) -> Graph:
    return load(folder.part("data"), **options)


def _read_pytorch(folder: Folder, example: Any = None, **options: Any) -> Graph:
    if folder.params:
        raise NotCompiledError("its params are arguments of forward")
    data = folder.part("model_data")
    with folder.run_code("PyTorch's files may hold pickles"):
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


def _name_inputs(graph: Graph, names: Sequence[str]) -> Graph:
    """The graph under the signature's column names, if the model lacks them or has changed them."""
    signature, first = graph._signature, graph.inputs[0]
    function, parts = signature.to_parts()
    known = [value.name for value in graph.inputs]
    if not names or known == list(names):
        return graph
    if [re.sub(r"\W", "_", name) for name in known] == [re.sub(r"\W", "_", name) for name in names]:
        return Graph._of(Signature.from_parts(function, {**parts, "inputs": names}))
    if len(graph.inputs) > 1 or first.shape != (len(names),) or signature.keys:
        return graph
    scalars = tuple(Input(name, first.dtype) for name in names)
    gathered = Function(scalars, tuple(inline(function, [fn.stack(scalars)])))
    return Graph._of(Signature.from_parts(gathered, {**parts, "inputs": names}))


def _keys(read: str, no_effect: str) -> Keys:
    return Keys(f"code {read}", f"extra_files {no_effect}")


_PICKLED: Final = "serialization_format skops_trusted_types"  # The file's suffix says the same.
FLAVOURS: Final[Mapping[str, Flavour]] = {
    "bigops": Flavour(_read_graph, Keys(no_effect="bigops_version"), loader="bigops.mlflow"),
    "xgboost": Flavour(_read_booster, _keys("data model_class", "xgb_version model_format")),
    "lightgbm": Flavour(_read_booster, _keys("data model_class", f"lgb_version {_PICKLED}")),
    "catboost": Flavour(_read_booster, _keys("data model_type", "catboost_version save_format")),
    "sklearn": Flavour(_read_sklearn, _keys("pickled_model", f"sklearn_version {_PICKLED}")),
    "spark": Flavour(_read_spark, _keys("model_data", "pyspark_version model_class")),
    "pytorch": Flavour(
        partial(_read_network, _read_pytorch), _keys("model_data", "pytorch_version")
    ),
    "onnx": Flavour(
        partial(_read_network, _read_onnx),
        _keys("data", "onnx_version providers onnx_session_options"),
    ),
    "transformers": Flavour(
        pretrained.read_pipeline,
        _keys(
            "task model_binary pipeline_model_type torch_dtype",
            "transformers_version instance_type framework source_model_name components "
            "tokenizer_type",
        ),
        pretrained.PIPELINE_ARGUMENTS,
    ),
    "sentence_transformers": Flavour(
        pretrained.read_sentence_transformer,
        _keys("", "sentence_transformers_version source_model_name pipeline_model_type"),
        Keys(no_effect="task"),  # It only wraps the embeddings of a whole request.
    ),
}
