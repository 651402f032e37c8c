"""The settings of sentence-transformers, and its modules after the network."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError, check_choice
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.interop.huggingface.files import Folder, reading_weights
from bigops.primitives.extras import extra

_ACTIVATIONS: Final[Mapping[str, Callable[[Value], Value]]] = {
    "GELU": lambda x: x * (1 + fn.erf(x / 2**0.5)) / 2,
    "Identity": lambda x: x,
    "ReLU": fn.relu,
    "SiLU": lambda x: x * fn.sigmoid(x),
    "Sigmoid": fn.sigmoid,
    "Tanh": fn.tanh,
}


def activation(name: str) -> Callable[[Value], Value]:
    """The function of a PyTorch class, given by its full name. Nothing is imported."""
    short = name.rpartition(".")[2]
    if not name.startswith("torch.nn.") or short not in _ACTIVATIONS:
        raise ModelError(
            f"its activation {name} is not one of torch.nn's {', '.join(_ACTIVATIONS)}."
        )
    return _ACTIVATIONS[short]


def _count_tokens(states: Value) -> Value:
    return fn.cast(fn.shape(states)[0], "float32")


def _weigh_by_position(states: Value, skipped: int) -> Value:
    weights = fn.cast(fn.arange(fn.shape(states)[0]) + skipped + 1, "float32")
    return weights @ states / fn.sum(weights)


# Each mode, in the order in which several are joined, with its older flag.
_POOLING: Final[Mapping[str, tuple[str, Callable[[Value, int], Value]]]] = {
    "cls": ("cls_token", lambda x, _: x[0]),
    "max": ("max_tokens", lambda x, _: fn.max(x, 0)),
    "mean": ("mean_tokens", lambda x, _: fn.mean(x, 0)),
    "mean_sqrt_len_tokens": (
        "mean_sqrt_len_tokens",
        lambda x, _: fn.sum(x, 0) / fn.sqrt(_count_tokens(x)),
    ),
    "weightedmean": ("weightedmean_tokens", _weigh_by_position),
    "lasttoken": ("lasttoken", lambda x, _: x[-1]),
}


def pooling_modes(settings: Mapping[str, Any]) -> str | Sequence[str]:
    flagged = [mode for mode, (flag, _) in _POOLING.items() if settings.get(f"pooling_mode_{flag}")]
    return settings.get("pooling_mode") or flagged or "mean"


def pool_tokens(states: Value, modes: str | Sequence[str], skipped: int = 0) -> Value:
    """One vector from those of the tokens, leaving out the first `skipped`."""
    kept, parts = states[skipped:] if skipped else states, []
    for mode in [modes] if isinstance(modes, str) else modes:
        check_choice("pooling", mode, tuple(_POOLING))
        parts.append(_POOLING[mode][1](kept, skipped))
    return parts[0] if len(parts) == 1 else fn.concat(parts)


def normalize_vector(x: Value) -> Value:
    return x / fn.maximum(fn.sqrt(fn.sum(x * x)), 1e-12)


@reading_weights()
def _arrays(folder: Folder) -> dict[str, Array]:
    (file,) = folder.weights()
    if file.suffix == ".bin":
        tensors = extra("torch").load(file, "cpu", weights_only=True)
        return {name: tensor.float().numpy() for name, tensor in tensors.items()}
    arrays = extra("safetensors.numpy").load_file(file)
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def _dense(x: Value, folder: Folder) -> Value:
    settings, arrays = folder.settings("config.json"), _arrays(folder)
    activate = activation(settings.get("activation_function", "torch.nn.Tanh"))
    y = activate(x @ arrays["linear.weight"].T + arrays.get("linear.bias", 0))
    if not settings.get("use_residual"):
        return y
    return y + (x @ arrays["residual.weight"].T if "residual.weight" in arrays else x)


def _layer_norm(x: Value, folder: Folder) -> Value:
    arrays = _arrays(folder)
    return (x - fn.mean(x)) / fn.sqrt(fn.var(x) + 1e-5) * arrays["norm.weight"] + arrays[
        "norm.bias"
    ]


_AFTER_POOLING: Final[Mapping[str, Callable[[Value, Folder], Value]]] = {
    "Dense": _dense,
    "Dropout": lambda x, _: x,
    "LayerNorm": _layer_norm,
    "Normalize": lambda x, _: normalize_vector(x),
}


_WIRING: Final = ("module_input_name", "module_output_name")
_MODULE_KEYS: Final = {
    "Pooling": (
        *("embedding_dimension", "word_embedding_dimension", "include_prompt", "pooling_mode"),
        *(f"pooling_mode_{flag}" for flag, _ in _POOLING.values()),
    ),
    "Dense": ("in_features", "out_features", "bias", "activation_function", "use_residual"),
    "Dropout": ("dropout",),
    "LayerNorm": ("dimension",),
    "Normalize": (),
}
_OVERALL: Final = "config_sentence_transformers.json"
_OVERALL_KEYS: Final = (
    *("activation_fn", "default_prompt_name", "prompts", "truncate_dim"),
    *("__version__", "keep_in_fp32_modules", "requirements", "similarity_fn_name"),  # No effect.
)
_TRANSFORMER: Final = [
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_TRANSFORMER_KEYS: Final = (
    *("do_lower_case", "max_seq_length"),
    *("document_length", "query_expansion", "query_length", "unpad_inputs"),  # Not for `encode`.
)
# These hold arguments for transformers.
_ARGUMENTS: Final = (
    *("config_args", "model_args", "tokenizer_args"),
    *("config_kwargs", "model_kwargs", "processing_kwargs", "processor_kwargs"),
)
_IDLE_ARGUMENTS: Final = {
    *("add_pooling_layer", "attn_implementation", "dtype", "padding_side", "torch_dtype"),
    "trust_remote_code",
}
# For each kind of model: its Transformer's task, the network's output, and its name from there on.
_TASKS: Final = {
    "SentenceTransformer": ("feature-extraction", "last_hidden_state", "token_embeddings"),
    "CrossEncoder": ("sequence-classification", "logits", "scores"),
}


def read_settings(root: Folder, folder: Folder, kind: str) -> dict[str, Any]:
    """The settings of the whole model and of its Transformer, which lies in `folder`."""
    root.check_keys(_OVERALL, _OVERALL_KEYS, {"model_type": [kind]})
    name = next(filter(folder.settings, _TRANSFORMER), _TRANSFORMER[0])
    own, (task, output, renamed) = folder.settings(name), _TASKS[kind]
    idle = [key for key in _ARGUMENTS if _IDLE_ARGUMENTS.issuperset(own.get(key) or ())]
    fixed: dict[str, list[Any]] = {
        "transformer_task": [task],
        "modality_config": [{"text": {"method": "forward", "method_output_name": output}}],
        "module_output_name": [renamed],
    }
    folder.check_keys(name, [*_TRANSFORMER_KEYS, *idle], fixed)
    return {**root.settings(_OVERALL), **own}


def is_cross_encoder(root: Folder, config: Mapping[str, Any]) -> bool:
    marks = {"sentence_transformers", "sbert_ce_default_activation_function"}
    return root.settings(_OVERALL).get("model_type") == "CrossEncoder" or bool(marks & set(config))


def read_modules(root: Folder) -> list[tuple[str, Folder]]:
    """The kind and the folder of each module. A plain model is one Transformer."""
    listed = root.settings("modules.json", [{"type": "sentence_transformers.Transformer"}])
    modules = []
    for i, module in enumerate(listed):
        name, folder = module["type"], root.under(module.get("path", ""))
        kind = name.rpartition(".")[2] if name.startswith("sentence_transformers.") else None
        if kind not in (("Transformer", "Pooling")[i : i + 1] or _AFTER_POOLING):
            raise ModelError(
                f"its module {i}, {name}, is not covered. bigops runs a Transformer, then Pooling, "
                f"and then any of {', '.join(_AFTER_POOLING)} on the sentence's embedding."
            )
        modules.append((str(kind), folder))
    for kind, folder in modules[1:]:
        if kind in ("Pooling", "Dense") and not folder.has("config.json"):
            raise ModelError(f"it has no {folder.inner}/config.json. Check that the copy is whole.")
        wiring = dict.fromkeys(_WIRING, ("sentence_embedding",))
        folder.check_keys("config.json", _MODULE_KEYS[kind], wiring)
    return modules


def after_pooling(x: Value, modules: Sequence[tuple[str, Folder]]) -> Value:
    for kind, folder in modules:
        x = _AFTER_POOLING[kind](x, folder)
    return x
