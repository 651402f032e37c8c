"""Which task a Hugging Face model does, and the whole graph for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import BigOpsError, ModelError
from bigops.core.function import ancestors
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.types import FLOAT
from bigops.interop.huggingface import generation, images, sentences, timm
from bigops.interop.huggingface.answers import build_answerer
from bigops.interop.huggingface.entities import build_tagger
from bigops.interop.huggingface.files import Folder
from bigops.interop.huggingface.model import Model
from bigops.interop.huggingface.network import open_network, output_of
from bigops.interop.huggingface.options import Options
from bigops.interop.huggingface.text import open_text
from bigops.interop.huggingface.tokenizer import find_tokenizer
from bigops.interop.huggingface.zero_shot import build_labeller
from bigops.interop.problems import MALFORMED
from bigops.modules import Graph
from bigops.primitives.extras import MissingExtraError

_COVERED: Final = (
    "bigops loads models that embed or classify a text or an image, find entities, answer "
    "from a context, or write text. "
    "For another task, use bo.import_onnx or bo.import_model, with bo.tokenize or bo.decode_image."
)
_ENCODERS: Final = ("t5", "mt5", "umt5")  # sentence-transformers runs their encoder alone.


def from_path(path: Path | str, trust: bool = False, **given: Any) -> Graph:
    """The graph of a folder that ``save_pretrained`` wrote, or of ``hf://owner/name@revision``."""
    try:
        options = Options.of(given)
        keys = options.ignore_keys
        ignored = [keys] if isinstance(keys, str) else list(keys)
        if isinstance(path, Path):
            return _graph(Folder(path, trust, ignored), options)
        return _graph(Folder.on_hub(path, trust, ignored), options)
    except MissingExtraError:
        raise
    except BigOpsError as error:
        raise ModelError(f"Cannot load {path}: {error}") from None
    except MALFORMED as error:
        raise ModelError(
            f"Cannot load {path}: its files are damaged, or do not fit together "
            f"({type(error).__name__}: {str(error)[:400]})."
        ) from error


def _graph(root: Folder, options: Options) -> Graph:
    (_, folder), *later = sentences.read_modules(root)
    model = Model.read(folder)
    config = model.config
    if timm.is_timm(config):
        headless = config.get("num_classes") == 0 or model.architecture == "TimmWrapperModel"
        return _image_graph(model, not headless, options)
    if "model_type" not in config:
        raise ModelError("it has no config.json with a model_type, as transformers writes.")
    architecture = model.architecture
    processor = images.read_processor(model.folder_with(*images.FILES))
    whole = not config.get("is_encoder_decoder") and "vision_config" not in config
    bare = architecture.endswith(("Model", "ForMaskedLM", "ForPreTraining")) and whole
    bare = bare and not architecture.endswith(("HeadModel", "HeadsModel"))
    if "ForImageClassification" in architecture or (bare and processor):
        return _image_graph(model, not bare, options)
    if later or bare or architecture.endswith("EncoderModel"):
        return _embedder(root, model, later, options)
    if architecture.endswith("ForSequenceClassification"):
        if options.labels is not None:
            return build_labeller(model, options)
        return _text_classifier(root, model, options)
    if architecture.endswith("ForTokenClassification"):
        return build_tagger(model, options)
    if architecture.endswith("ForQuestionAnswering"):
        return build_answerer(model, options)
    if generation.covers(model):
        return generation.build_graph(model, options)
    raise ModelError(f"the task of {architecture} is not covered. {_COVERED}")


def _image_graph(model: Model, classifies: bool, options: Options) -> Graph:
    options.allow("takes images", "normalize")
    feed = images.build_feed(model.folder_with(*images.FILES), model.config)
    opener = "AutoModelForImageClassification" if classifies else "AutoModel"
    outputs = open_network(model, opener, feed, model.find_onnx(options.onnx))(feed.values)
    finish = sentences.normalize_vector if options.normalize else lambda x: x
    if classifies:
        logits, layers = output_of(outputs, 1, "logits"), dict(feed.values)
        if (features := _find_head_input(logits)) is not None:
            layers["embedding"] = finish(features)
        return _build_classifier(feed.inputs, logits, model, layers)
    if "pooler_output" in outputs:
        embedding = fn.reshape(outputs["pooler_output"], (-1,))
    else:
        embedding = output_of(outputs, 2, "last_hidden_state")[0]
    return Graph(feed.inputs, {"embedding": finish(embedding)}, layers=feed.values)


def _find_head_input(logits: Value) -> Value | None:
    """The vector that a classifier's last linear layer reads, if that is one of floats."""
    layers = [node for node in ancestors([logits]) if node.primitive.name in ("matmul", "conv")]
    if (
        not layers
        or layers[-1].inputs[0].dtype not in FLOAT
        or not layers[-1].inputs[1].type.shared
    ):
        return None
    features = layers[-1].inputs[0]
    is_vector = sum(size != 1 for size in features.shape) <= 1
    return fn.reshape(fn.cast(features, "float32"), (-1,)) if is_vector else None


def _refuse_chats(root: Folder, model: Model) -> None:
    """sentence-transformers puts each text through a plain folder's chat template."""
    folder, key = find_tokenizer(model), "chat_template"
    found = folder.settings("tokenizer_config.json").get(key) or folder.has(f"{key}.jinja")
    if found and not root.has("modules.json") and key not in folder.ignored:
        folder.refuse_key("tokenizer_config.json", key, "would wrap each text in a chat")


def _embedder(
    root: Folder, model: Model, later: Sequence[tuple[str, Folder]], options: Options
) -> Graph:
    options.allow("embeds one text", "max_length", "prompt", "pooling", "normalize")
    _refuse_chats(root, model)
    settings = sentences.read_settings(root, model.folder, "SentenceTransformer")
    reader, file = open_text(model, settings, options)
    feed = reader.build_feed([Input("text", "string")])
    opener = "AutoModelForTextEncoding" if model.config["model_type"] in _ENCODERS else "AutoModel"
    outputs = open_network(model, opener, feed, file)(feed.values)
    states = output_of(outputs, 2, "last_hidden_state", "token_embeddings")
    pooling = later[0][1].settings("config.json") if later else {}
    skipped = 0 if pooling.get("include_prompt", True) else reader.count_prompt_tokens()
    embedding = sentences.pool_tokens(
        states, options.pooling or sentences.pooling_modes(pooling), skipped
    )
    rest = [m for m in later[1:] if options.normalize is not False or m[0] != "Normalize"]
    embedding = sentences.after_pooling(embedding, rest)
    if width := settings.get("truncate_dim"):
        embedding = embedding[:width]
    embedding = sentences.normalize_vector(embedding) if options.normalize else embedding
    layers = {**reader.list_layers(feed), "token_embeddings": states}
    return Graph(feed.inputs, {"embedding": embedding}, layers=layers)


def _text_classifier(root: Folder, model: Model, options: Options) -> Graph:
    options.allow("classifies by its own labels", "max_length", "prompt", "pair")
    config, settings = model.config, sentences.read_settings(root, model.folder, "CrossEncoder")
    crossed = sentences.is_cross_encoder(root, config)
    if crossed:
        _refuse_chats(root, model)
    pair = crossed if options.pair is None else options.pair
    reader, file = open_text(model, settings, options, whole=not (crossed or pair))
    feed = reader.build_feed([Input(name, "string") for name in ("text", "text_pair")[: 1 + pair]])
    network = open_network(model, "AutoModelForSequenceClassification", feed, file)
    last = (
        settings.get("activation_fn")
        or config.get("sentence_transformers", {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    logits = output_of(network(feed.values), 1, "logits")
    return _build_classifier(feed.inputs, logits, model, reader.list_layers(feed), last)


def _build_classifier(
    inputs: Sequence[Input],
    logits: Value,
    model: Model,
    layers: Mapping[str, Value],
    activation: str | None = None,
) -> Graph:
    """A classifier's graph. With a single logit, the prediction is a score after `activation`."""
    count = len(labels := model.list_labels(logits.shape[0]))
    logits, problem = fn.ensure_shape(logits, (count,)), model.config.get("problem_type")
    layers = {**layers, "logits": logits}
    if problem == "regression":
        scores = sentences.activation(activation)(logits) if activation else logits
        if count > 1 or not activation:
            return Graph(inputs, {"prediction": scores[0] if count == 1 else scores}, layers=layers)
    probability = fn.sigmoid(logits) if model.scores_labels_apart(count) else fn.softmax(logits)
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
