"""From text to a model's inputs, by the folder's own tokenizer."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import Input, as_value
from bigops.interop.huggingface.files import Folder, cached
from bigops.modules import Graph
from bigops.primitives.extras import extra

_VOCABULARIES: Final = (
    *("vocab.txt", "vocab.json", "spiece.model", "spm.model"),
    *("sentencepiece.bpe.model", "tokenizer.model"),
)
_BESIDE: Final = (
    *("config.json", "tokenizer_config.json", "merges.txt"),
    *("added_tokens.json", "special_tokens_map.json"),
)
# These number their positions from the one after the padding token's id.
_LATE_POSITIONS: Final = ("camembert", "longformer", "mpnet", "roberta", "xlm-roberta")
# Where tokenizer_config.json and a BERT tokenizer's own file differ, transformers takes the first.
_OVERRIDES: Final = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_UNLIMITED: Final = 10**9  # transformers writes a huge number where there is no limit.


def read_tokenizer(folder: Folder, lower_case: bool = False) -> dict[str, Any]:
    """The content of tokenizer.json. For an older folder, transformers makes it."""
    if file := folder.first("tokenizer.json"):
        document: dict[str, Any] = json.loads(file.read_bytes())
    elif vocabularies := folder.existing(*_VOCABULARIES):
        sources = [*vocabularies, *folder.existing(*_BESIDE)]
        with cached(sources, "tokenizer.json", "tokenizer", _convert) as made:
            document = json.loads(made.read_bytes())
    else:
        raise ModelError(
            "it has neither a tokenizer.json nor a preprocessor_config.json. Save the model's "
            "tokenizer or image processor into its folder, with save_pretrained."
        )
    settings = folder.settings("tokenizer_config.json")
    if (normalizer := document.get("normalizer") or {}).get("type") == "BertNormalizer":
        normalizer.update(
            {own: settings[key] for key, own in _OVERRIDES.items() if key in settings}
        )
    if lower_case:
        steps = [{"type": "Lowercase"}, *filter(None, [document.get("normalizer")])]
        document["normalizer"] = {"type": "Sequence", "normalizers": steps}
    return document


def _convert(folder: Path, target: Path) -> None:
    opened = extra("transformers").AutoTokenizer.from_pretrained(
        folder, trust_remote_code=False, local_files_only=True
    )
    if not hasattr(opened, "backend_tokenizer"):
        raise ModelError(
            f"its {type(opened).__name__} exists only as Python code, and cannot be saved in a "
            "graph. Choose a model that has a tokenizer.json."
        )
    opened.backend_tokenizer.save(str(target))


def positions(folder: Folder) -> int | None:
    """The most tokens that the model has positions for."""
    config = folder.settings("config.json")
    count: int | None = config.get("max_position_embeddings", config.get("n_positions"))
    if count and config.get("model_type") in _LATE_POSITIONS:
        count -= config.get("pad_token_id", 1) + 1
    return count


def longest(folder: Folder) -> int | None:
    """The most tokens that both the tokenizer's settings and the model's allow."""
    limits = (positions(folder), folder.settings("tokenizer_config.json").get("model_max_length"))
    return min((int(limit) for limit in limits if limit and 0 < limit < _UNLIMITED), default=None)


def model_inputs(
    folder: Folder,
    tokenizer: Mapping[str, Any],
    texts: Sequence[Value],
    max_length: int | None,
    prompt: str,
) -> dict[str, Value]:
    """Everything that a text model may ask for."""
    side = folder.settings("tokenizer_config.json").get("truncation_side", "right")
    if prompt:
        texts = [fn.join_text(fn.stack([as_value(prompt), texts[0]]), ""), *texts[1:]]
    ids, kinds = fn.tokenize(tuple(texts), tokenizer, max_length, truncate=side, type_ids=True)
    return {
        "input_ids": ids,
        "token_type_ids": kinds,
        "attention_mask": fn.ones_like(ids),
        "position_ids": fn.arange(fn.shape(ids)[0]),
    }


def prompt_length(tokenizer: Mapping[str, Any], prompt: str) -> int:
    """How many of a text's first tokens are the prompt's, or special ones before it."""
    text = Input("text", "string")
    (ids,) = Graph([text], {"ids": fn.tokenize(text, tokenizer)}).run({"text": [prompt]})["ids"]
    special = {token["id"] for token in tokenizer.get("added_tokens", ()) if token["special"]}
    return len(ids) - (int(ids[-1]) in special)
