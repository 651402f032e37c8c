"""Which task a Hugging Face model does, and the whole graph for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import BigOpsError, ModelError
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.options import check_flags
from bigops.interop.huggingface import images, sentences
from bigops.interop.huggingface.files import Folder
from bigops.interop.huggingface.model import Model
from bigops.interop.huggingface.network import apply_network, output_of
from bigops.interop.huggingface.text import TextReader
from bigops.interop.huggingface.tokenizer import find_tokenizer, read_tokenizer
from bigops.interop.problems import MALFORMED
from bigops.modules import Graph
from bigops.primitives.extras import MissingExtraError

_COVERED: Final = (
    "bigops loads models that embed or classify a text, a pair of texts or an image. "
    "For another task, use bo.import_onnx or bo.import_model, with bo.tokenize or bo.decode_image."
)
_ENCODERS: Final = ("t5", "mt5", "umt5")  # sentence-transformers runs their encoder alone.


@dataclass(frozen=True)
class _Choices:
    """The options of ``bo.load``. None leaves a choice to the folder."""

    onnx: str | bool = True
    max_length: int | None = None
    prompt: str | None = None
    pair: bool | None = None
    pooling: str | None = None
    normalize: bool | None = None
    ignore_keys: str | Sequence[str] = ()

    def refuse(self, task: str, *names: str) -> None:
        if given := [name for name in names if getattr(self, name) is not None]:
            raise ModelError(f"it {task}, so the option {given[0]} does not apply. Leave it out.")


def from_path(path: Path, trust: bool = False, **options: Any) -> Graph:
    """The graph of a folder that ``save_pretrained`` wrote."""
    return _load(path, lambda ignored: Folder(path, trust, ignored), options)


def from_hub(address: str, trust: bool = False, **options: Any) -> Graph:
    """The graph of ``hf://owner/name``, or of ``hf://owner/name@revision``."""
    return _load(address, lambda ignored: Folder.on_hub(address, trust, ignored), options)


def _load(
    name: object, opened: Callable[[Collection[str]], Folder], options: Mapping[str, Any]
) -> Graph:
    known = list(_Choices.__dataclass_fields__)
    try:
        if unknown := [option for option in options if option not in known]:
            raise ModelError(f"there is no option {unknown[0]}. Use: {', '.join(known)}.")
        flags = {key: options.get(key) for key in ("pair", "normalize")}
        check_flags(**{key: flag for key, flag in flags.items() if flag is not None})
        choices = _Choices(**options)
        ignored = (
            [choices.ignore_keys]
            if isinstance(choices.ignore_keys, str)
            else list(choices.ignore_keys)
        )
        return _graph(opened(ignored), choices)
    except MissingExtraError:
        raise
    except BigOpsError as error:
        raise ModelError(f"Cannot load {name}: {error}") from None
    except MALFORMED as error:
        raise ModelError(
            f"Cannot load {name}: its files are damaged, or do not fit together "
            f"({type(error).__name__}: {str(error)[:400]})."
        ) from error


def _graph(root: Folder, choices: _Choices) -> Graph:
    (_, folder), *later = sentences.read_modules(root)
    model = Model.read(folder)
    config = model.config
    if "pretrained_cfg" in config:
        raise ModelError("it is a timm model. Build it with timm, and pass it to bo.import_model.")
    if "model_type" not in config:
        raise ModelError("it has no config.json with a model_type, as transformers writes.")
    architecture = model.architecture
    processor = images.read_processor(model.folder_with(*images.FILES))
    whole = not config.get("is_encoder_decoder") and "vision_config" not in config
    bare = architecture.endswith(("Model", "ForMaskedLM", "ForPreTraining")) and whole
    bare = bare and not architecture.endswith(("HeadModel", "HeadsModel"))
    if "ForImageClassification" in architecture or (bare and processor):
        return _image_graph(model, not bare, choices)
    if later or bare or architecture.endswith("EncoderModel"):
        return _embedder(root, model, later, choices)
    if architecture.endswith("ForSequenceClassification"):
        return _text_classifier(root, model, choices)
    raise ModelError(f"the task of {architecture} is not covered. {_COVERED}")


def _image_graph(model: Model, classifies: bool, choices: _Choices) -> Graph:
    choices.refuse("takes images", "max_length", "prompt", "pair", "pooling")
    if classifies:
        choices.refuse("classifies", "normalize")
    feed = images.build_feed(model.folder_with(*images.FILES), model.config)
    opener = "AutoModelForImageClassification" if classifies else "AutoModel"
    outputs = apply_network(model, opener, feed, model.find_onnx(choices.onnx))
    if classifies:
        return _build_classifier(
            feed.inputs, output_of(outputs, 1, "logits"), model.config, feed.values
        )
    if "pooler_output" in outputs:
        embedding = fn.reshape(outputs["pooler_output"], (-1,))
    else:
        embedding = output_of(outputs, 2, "last_hidden_state")[0]
    embedding = sentences.normalize_vector(embedding) if choices.normalize else embedding
    return Graph(feed.inputs, {"embedding": embedding}, layers=feed.values)


def _open_text(
    model: Model, settings: Mapping[str, Any], choices: _Choices, whole: bool = False
) -> tuple[TextReader, Path | None]:
    """How texts are read, and the ONNX file that takes them, unless there is to be an export."""
    if not (file := model.find_onnx(choices.onnx)):
        model.find_sources()  # Without weights, the tokenizer is not worth making.
    prompt = choices.prompt
    if prompt is None:
        prompt = (settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or ""
    most = settings.get("max_seq_length") if choices.max_length is None else choices.max_length
    tokenizer, lower_case = read_tokenizer(model, not file), bool(settings.get("do_lower_case"))
    reader = TextReader(model, tokenizer, prompt, lower_case, most, whole and most is None)
    reader.check_length(choices.max_length)
    return reader, file


def _refuse_chats(root: Folder, model: Model) -> None:
    """sentence-transformers puts each text through a plain folder's chat template."""
    folder, key = find_tokenizer(model), "chat_template"
    found = folder.settings("tokenizer_config.json").get(key) or folder.has(f"{key}.jinja")
    if found and not root.has("modules.json") and key not in folder.ignored:
        folder.refuse_key("tokenizer_config.json", key, "would wrap each text in a chat")


def _embedder(
    root: Folder, model: Model, later: Sequence[tuple[str, Folder]], choices: _Choices
) -> Graph:
    choices.refuse("embeds one text", "pair")
    _refuse_chats(root, model)
    settings = sentences.read_settings(root, model.folder, "SentenceTransformer")
    reader, file = _open_text(model, settings, choices)
    feed = reader.build_feed([Input("text", "string")])
    opener = "AutoModelForTextEncoding" if model.config["model_type"] in _ENCODERS else "AutoModel"
    outputs = apply_network(model, opener, feed, file)
    states = output_of(outputs, 2, "last_hidden_state", "token_embeddings")
    pooling = later[0][1].settings("config.json") if later else {}
    skipped = 0 if pooling.get("include_prompt", True) else reader.count_prompt_tokens()
    embedding = sentences.pool_tokens(
        states, choices.pooling or sentences.pooling_modes(pooling), skipped
    )
    rest = [m for m in later[1:] if choices.normalize is not False or m[0] != "Normalize"]
    embedding = sentences.after_pooling(embedding, rest)
    if width := settings.get("truncate_dim"):
        embedding = embedding[:width]
    embedding = sentences.normalize_vector(embedding) if choices.normalize else embedding
    layers = {"input_ids": feed.values["input_ids"], "token_embeddings": states}
    return Graph(feed.inputs, {"embedding": embedding}, layers=layers)


def _text_classifier(root: Folder, model: Model, choices: _Choices) -> Graph:
    choices.refuse("classifies", "pooling", "normalize")
    config, settings = model.config, sentences.read_settings(root, model.folder, "CrossEncoder")
    crossed = sentences.is_cross_encoder(root, config)
    if crossed:
        _refuse_chats(root, model)
    pair = crossed if choices.pair is None else choices.pair
    reader, file = _open_text(model, settings, choices, whole=not (crossed or pair))
    feed = reader.build_feed([Input(name, "string") for name in ("text", "text_pair")[: 1 + pair]])
    outputs = apply_network(model, "AutoModelForSequenceClassification", feed, file)
    last = (
        settings.get("activation_fn")
        or config.get("sentence_transformers", {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    layers = {"input_ids": feed.values["input_ids"]}
    return _build_classifier(feed.inputs, output_of(outputs, 1, "logits"), config, layers, last)


def _build_classifier(
    inputs: Sequence[Input],
    logits: Value,
    config: Mapping[str, Any],
    layers: Mapping[str, Value],
    activation: str | None = None,
) -> Graph:
    """A classifier's graph. With a single logit, the prediction is a score after `activation`."""
    named = config.get("id2label") or {}
    count = logits.shape[0] or len(named) or 2
    logits, problem = fn.ensure_shape(logits, (count,)), config.get("problem_type")
    layers = {**layers, "logits": logits}
    if problem == "regression":
        scores = sentences.activation(activation)(logits) if activation else logits
        if count > 1 or not activation:
            return Graph(inputs, {"prediction": scores[0] if count == 1 else scores}, layers=layers)
    labels = [str(named.get(str(i), f"LABEL_{i}")) for i in range(count)]
    apart = count == 1 or problem == "multi_label_classification"
    probability = fn.sigmoid(logits) if apart else fn.softmax(logits)
    if count == 1:
        prediction = sentences.activation(activation or "torch.nn.Sigmoid")(logits[0])
    else:
        prediction = fn.take(np.array(labels, object), fn.argmax(logits))
        if activation and not activation.endswith(".Identity"):
            probability = sentences.activation(activation)(logits)
    # They are the keys of a map, and ImageNet has two cranes.
    uses = Counter(labels)
    keys = [label if uses[label] == 1 else f"{label} ({i})" for i, label in enumerate(labels)]
    outputs = {"prediction": prediction, "probability": probability}
    return Graph(inputs, outputs, layers=layers, metadata={"probability": {"labels": keys}})
