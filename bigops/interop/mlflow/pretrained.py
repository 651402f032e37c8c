"""The flavours of transformers and sentence-transformers, through the Hugging Face importer."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

import numpy as np

import bigops.functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.signature import Signature
from bigops.core.table import Table
from bigops.interop import huggingface
from bigops.interop.huggingface import files
from bigops.interop.huggingface.model import Model
from bigops.interop.huggingface.text import UNLIMITED
from bigops.interop.keys import Keys
from bigops.interop.mlflow.folder import Folder, NotCompiledError
from bigops.modules import Graph

PIPELINE_ARGUMENTS: Final = Keys("function_to_apply truncation max_length", "batch_size device")
_ENCODE_ARGUMENTS: Final = Keys(
    "normalize_embeddings prompt prompt_name", "batch_size show_progress_bar device"
)
_ACTIVATIONS: Final[Mapping[str, Callable[[Value], Value]]] = {
    "sigmoid": fn.sigmoid,
    "softmax": fn.softmax,
    "none": lambda logits: logits,
}


def read_sentence_transformer(folder: Folder, fallback: bool = True, **options: Any) -> Graph:
    params, path = _check_arguments(folder.params, _ENCODE_ARGUMENTS), folder.part("data")
    implied = {
        "normalize": params.get("normalize_embeddings") or None,
        "prompt": params.get("prompt"),
    }
    if implied["prompt"] is None and (name := params.get("prompt_name")) is not None:
        settings = files.Folder(path, folder.trust).settings("config_sentence_transformers.json")
        prompts = settings.get("prompts", {})
        if name not in prompts:
            raise ModelError(f"it has no prompt {name!r}. Its prompts are {list(prompts)}")
        implied["prompt"] = prompts[name]
    graph = _load(folder, path, implied, options)
    return _name_columns(folder, graph, graph.outputs["embedding"])


def read_pipeline(folder: Folder, fallback: bool = True, **options: Any) -> Graph:
    arguments = _check_arguments(folder.config | folder.params, PIPELINE_ARGUMENTS)
    task, kind = folder.entries["task"], folder.entries["pipeline_model_type"]
    classifies = task in ("text-classification", "sentiment-analysis")
    if classifies != kind.endswith("ForSequenceClassification") or not (
        classifies
        or (task == "feature-extraction" and kind.endswith("Model") and "Head" not in kind)
    ):
        raise NotCompiledError(f"its task is {task}, with a {kind}")
    if (dtype := folder.entries.get("torch_dtype")) not in (None, "torch.float32"):
        raise NotCompiledError(f"it computes in {dtype}")
    components = folder.path / "components"
    has_template = "prompt_template" in (folder.description.get("metadata") or {})
    if has_template or (components / "inference_config.txt").exists():
        raise NotCompiledError("it has a prompt template or an inference_config.txt")
    with tempfile.TemporaryDirectory(prefix="bigops-") as name:
        # MLflow keeps apart what save_pretrained puts in one folder.
        parts = (*components.glob("tokenizer/*"), *folder.part("model_binary").iterdir())
        for file in {file.name: file for file in parts}.values():
            Path(name, file.name).symlink_to(file.absolute())
        joined = files.Folder(Path(name), folder.trust)
        implied = {"max_length": _find_cut(joined, arguments)}
        implied |= {"pair": "text_pair" in folder.columns} if classifies else {}
        graph = _load(folder, joined.path, implied, options)
        if not classifies:
            return _name_columns(folder, graph, graph.layers["token_embeddings"])
        logits, activation = graph.layers["logits"], arguments.get("function_to_apply")
        return _name_columns(folder, graph, _pick_label(logits, Model.read(joined), activation))


def _check_arguments(arguments: Mapping[str, Any], known: Keys) -> Mapping[str, Any]:
    if unknown := list(known.find_unknown(arguments)):
        raise NotCompiledError(f"it has the params {unknown}")
    return arguments


def _find_cut(joined: files.Folder, arguments: Mapping[str, Any]) -> Any:
    """The number of tokens at which the tokenizer cuts a text, if it was told to."""
    truncation, length = arguments.get("truncation"), arguments.get("max_length")
    if truncation not in (None, False, True, "longest_first"):
        raise NotCompiledError(f"its truncation is {truncation}")
    if truncation and length is None:
        length = joined.settings("tokenizer_config.json").get("model_max_length")
    return length if truncation is not False and length and length < UNLIMITED else None


def _load(
    folder: Folder, path: Path, implied: Mapping[str, Any], options: Mapping[str, Any]
) -> Graph:
    settings = {"trust": folder.trust, "ignore_keys": folder.ignore_keys, **implied, **options}
    try:
        return huggingface.from_path(path, **settings)
    except ModelError as error:
        reason = str(error).removeprefix(f"Cannot load {path}: ").rstrip(".")
        raise (ModelError if options else NotCompiledError)(reason) from None


def _pick_label(logits: Value, model: Model, activation: str | None) -> Table:
    """The pipeline's likeliest label, with its score."""
    labels = np.array(model.list_labels(logits.shape[0]), object)
    usual = "sigmoid" if model.scores_labels_apart(len(labels)) else "softmax"
    activation = activation or (
        "none" if model.config.get("problem_type") == "regression" else usual
    )
    if activation.lower() not in _ACTIVATIONS:
        raise ModelError(f"function_to_apply is {activation!r}. Use one of {list(_ACTIVATIONS)}")
    scores = _ACTIVATIONS[activation.lower()](logits)
    label, score = fn.take(labels, fn.argmax(scores)), fn.cast(fn.max(scores), "float64")
    return Table({"label": label, "score": score})


def _name_columns(folder: Folder, graph: Graph, prediction: Any) -> Graph:
    """With the `prediction`, and with a lone text under the signature's name for it."""
    signature = replace(graph._signature, outputs={**graph.outputs, "prediction": prediction})
    function, parts = signature.to_parts()
    if len(graph.inputs) == 1 and folder.columns:
        parts["inputs"] = list(folder.columns)[:1]
    return Graph._of(Signature.from_parts(function, parts))
