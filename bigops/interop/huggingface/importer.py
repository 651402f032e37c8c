"""Which task a Hugging Face model does, and the whole graph for it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import BigOpsError, ModelError
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.options import check_flags
from bigops.interop.huggingface import images, sentences, text
from bigops.interop.huggingface.files import Folder
from bigops.interop.huggingface.network import apply_network, output_of
from bigops.interop.problems import MALFORMED
from bigops.modules import Graph
from bigops.primitives.extras import MissingExtraError

_COVERED: Final = (
    "bigops loads models that embed or classify a text, a pair of texts or an image. "
    "For another task, use bo.import_onnx or bo.import_model, with bo.tokenize or bo.decode_image."
)
_SENTENCE_SETTINGS: Final = [
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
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

    def refuse(self, task: str, *names: str) -> None:
        if given := [name for name in names if getattr(self, name) is not None]:
            raise ModelError(f"it {task}, so the option {given[0]} does not apply. Leave it out.")


def from_path(path: Path, trust: bool = False, **options: Any) -> Graph:
    """The graph of a folder that ``save_pretrained`` wrote."""
    return _load(path, lambda: Folder(path, trust), options)


def from_hub(address: str, trust: bool = False, **options: Any) -> Graph:
    """The graph of ``hf://owner/name``, or of ``hf://owner/name@revision``."""
    return _load(address, lambda: Folder.on_hub(address, trust), options)


def _load(name: object, opened: Callable[[], Folder], options: Mapping[str, Any]) -> Graph:
    known = list(_Choices.__dataclass_fields__)
    try:
        if unknown := [option for option in options if option not in known]:
            raise ModelError(f"there is no option {unknown[0]}. Use: {', '.join(known)}.")
        flags = {key: options.get(key) for key in ("pair", "normalize")}
        check_flags(**{key: flag for key, flag in flags.items() if flag is not None})
        return _graph(opened(), _Choices(**options))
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
    config = folder.settings("config.json")
    if "pretrained_cfg" in config:
        raise ModelError("it is a timm model. Build it with timm, and pass it to bo.import_model.")
    if "model_type" not in config:
        raise ModelError("it has no config.json with a model_type, as transformers writes.")
    architecture = (config.get("architectures") or ["AutoModel"])[0]
    processor = folder.settings("preprocessor_config.json")
    processor = folder.settings("processor_config.json").get("image_processor", processor)
    whole = not config.get("is_encoder_decoder") and "vision_config" not in config
    bare = architecture.endswith(("Model", "ForMaskedLM", "ForPreTraining")) and whole
    bare = bare and not architecture.endswith(("HeadModel", "HeadsModel"))
    if "ForImageClassification" in architecture or (bare and processor):
        return _image_graph(folder, processor, not bare, choices)
    if later or bare or architecture.endswith("EncoderModel"):
        return _embedder(root, folder, later, choices)
    if architecture.endswith("ForSequenceClassification"):
        return _text_classifier(root, folder, choices)
    raise ModelError(f"the task of {architecture} is not covered. {_COVERED}")


def _image_graph(
    folder: Folder, processor: Mapping[str, Any], classifies: bool, choices: _Choices
) -> Graph:
    choices.refuse("takes images", "max_length", "prompt", "pair", "pooling")
    if not processor:
        raise ModelError("it has no preprocessor_config.json. Save its image processor there too.")
    content, config = Input("content", "bytes"), folder.settings("config.json")
    fed = {"pixel_values": images.pixel_values(content, processor, config)}
    if classifies:
        choices.refuse("classifies", "normalize")
        outputs = apply_network(folder, "AutoModelForImageClassification", fed, choices.onnx)
        return _labelled([content], output_of(outputs, 1, "logits"), config, fed)
    outputs = apply_network(folder, "AutoModel", fed, choices.onnx)
    if "pooler_output" in outputs:
        embedding = fn.reshape(outputs["pooler_output"], (-1,))
    else:
        embedding = output_of(outputs, 2, "last_hidden_state")[0]
    embedding = sentences.normalized(embedding) if choices.normalize else embedding
    return Graph([content], {"embedding": embedding}, layers=fed)


def _text_inputs(
    root: Folder, folder: Folder, texts: Sequence[Value], choices: _Choices
) -> tuple[dict[str, Value], Callable[[], int]]:
    """The model's inputs, and a function that counts the tokens of the prompt."""
    own: Any = next(filter(None, map(folder.settings, _SENTENCE_SETTINGS)), {})
    if own.get("processing_kwargs") or set(own.get("modality_config", ())) - {"text"}:
        raise ModelError(f"it takes more than plain text, or has processing_kwargs. {_COVERED}")
    overall, prompt = root.settings("config_sentence_transformers.json"), choices.prompt
    if prompt is None:
        prompt = overall.get("prompts", {}).get(overall.get("default_prompt_name")) or ""
    most = choices.max_length
    if most is None:
        most = own.get("max_seq_length") or text.longest(folder)
    elif isinstance(most, int) and most > (limit := text.positions(folder) or most):
        raise ModelError(f"max_length={most} is past the {limit} tokens that it takes. Lower it.")
    tokenizer = text.read_tokenizer(folder, own.get("do_lower_case", False))
    fed = text.model_inputs(folder, tokenizer, texts, most, prompt)
    return fed, lambda: text.prompt_length(tokenizer, prompt) if prompt else 0


def _embedder(
    root: Folder, folder: Folder, later: Sequence[tuple[str, Folder]], choices: _Choices
) -> Graph:
    choices.refuse("embeds one text", "pair")
    given, config = Input("text", "string"), folder.settings("config.json")
    fed, prompt_length = _text_inputs(root, folder, [given], choices)
    opener = "AutoModelForTextEncoding" if config["model_type"] in _ENCODERS else "AutoModel"
    outputs = apply_network(folder, opener, fed, choices.onnx)
    states = output_of(outputs, 2, "last_hidden_state", "token_embeddings")
    pooling = later[0][1].settings("config.json") if later else {}
    skipped = 0 if pooling.get("include_prompt", True) else prompt_length()
    embedding = sentences.pooled(
        states, choices.pooling or sentences.pooling_modes(pooling), skipped
    )
    rest = [m for m in later[1:] if choices.normalize is not False or m[0] != "Normalize"]
    embedding = sentences.after_pooling(embedding, rest)
    if width := root.settings("config_sentence_transformers.json").get("truncate_dim"):
        embedding = embedding[:width]
    embedding = sentences.normalized(embedding) if choices.normalize else embedding
    layers = {"input_ids": fed["input_ids"], "token_embeddings": states}
    return Graph([given], {"embedding": embedding}, layers=layers)


def _text_classifier(root: Folder, folder: Folder, choices: _Choices) -> Graph:
    choices.refuse("classifies", "pooling", "normalize")
    config = folder.settings("config.json")
    overall = root.settings("config_sentence_transformers.json")
    marks = {"sentence_transformers", "sbert_ce_default_activation_function"}
    crossed = overall.get("model_type") == "CrossEncoder" or bool(marks & config.keys())
    pair = crossed if choices.pair is None else choices.pair
    texts = [Input(name, "string") for name in ("text", "text_pair")[: 1 + pair]]
    fed, _ = _text_inputs(root, folder, texts, choices)
    outputs = apply_network(folder, "AutoModelForSequenceClassification", fed, choices.onnx)
    last = (
        overall.get("activation_fn")
        or config.get("sentence_transformers", {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    layers = {"input_ids": fed["input_ids"]}
    return _labelled(texts, output_of(outputs, 1, "logits"), config, layers, last)


def _labelled(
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
    if problem == "regression" and not activation:
        return Graph(inputs, {"prediction": logits[0] if count == 1 else logits}, layers=layers)
    labels = [str(named.get(str(i), f"LABEL_{i}")) for i in range(count)]
    apart = count == 1 or problem == "multi_label_classification"
    probability = fn.sigmoid(logits) if apart else fn.softmax(logits)
    if count == 1:
        prediction = sentences.activation(activation or "torch.nn.Sigmoid")(logits[0])
    else:
        prediction = fn.take(np.array(labels, object), fn.argmax(logits))
    outputs = {"prediction": prediction, "probability": probability}
    return Graph(inputs, outputs, layers=layers, metadata={"probability": {"labels": labels}})
