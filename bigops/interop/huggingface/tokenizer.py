"""A model's tokenizer, as transformers sets it up from the folder's files."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Final

from bigops.core.errors import ModelError
from bigops.interop.huggingface.files import Folder, cache_file
from bigops.interop.huggingface.model import Model
from bigops.primitives.extras import extra

_SETTINGS: Final = "tokenizer_config.json"
_VOCABULARIES: Final = (
    *("vocab.txt", "vocab.json", "spiece.model", "spm.model"),
    *("sentencepiece.bpe.model", "tokenizer.model"),
)
_ADDED: Final = ("added_tokens.json", "special_tokens_map.json")
_USED: Final = """
    add_prefix_space model_input_names model_max_length max_len split_special_tokens
    tokenizer_class truncation_side do_lower_case strip_accents tokenize_chinese_chars
""".split()
# For decoding, padding or chats, about files, or settled when tokenizer.json was written.
_NO_EFFECT: Final = """
    clean_up_tokenization_spaces errors spaces_between_special_tokens trim_offsets
    pad_to_multiple_of pad_token_type_id padding_side padding max_length stride truncation
    truncation_strategy chat_template use_default_system_prompt response_schema
    backend is_local local_files_only name_or_path _name_or_path processor_class use_fast
    full_tokenizer_file merges_file special_tokens_map_file tokenizer_file vocab_file vocab_size
    add_bos_token add_eos_token do_basic_tokenize extra_ids from_slow keep_accents legacy
    never_split remove_space sp_model_kwargs split_by_punct vocab_type
""".split()
_PLAIN_CLASSES: Final = ("PreTrainedTokenizer", "TokenizersBackend")
# The classes that give token types unless their settings say otherwise, and their models.
_TYPED: Final = """
    bert convbert deberta debertav2 electra ernie fnet megatronbert mobilebert nomicbert squeezebert
""".split()
_BERT_SETTINGS: Final = {
    "do_lower_case": ("lowercase", True),
    "strip_accents": ("strip_accents", None),
    "tokenize_chinese_chars": ("handle_chinese_chars", True),
}


@dataclass(frozen=True)
class Tokenizer:
    """`document` is a tokenizer.json. The rest is what transformers keeps outside that."""

    document: dict[str, Any]
    model_max_length: int | None
    truncation_side: str
    split_special_tokens: bool
    gives_types: bool
    padding_side: str
    cls_id: int  # -1 if it has no class token.


def find_tokenizer(model: Model) -> Folder:
    return model.folder_with("tokenizer.json", *_VOCABULARIES)


def read_tokenizer(model: Model, exported: bool) -> Tokenizer:
    """Each of transformers' classes builds its own steps, whatever tokenizer.json holds.

    So transformers is asked if it is at hand, and the settings name a class or it runs anyway.
    """
    folder = find_tokenizer(model)
    settings, file = folder.settings(_SETTINGS), folder.first("tokenizer.json")
    if "auto_map" in settings:
        folder.refuse_key(_SETTINGS, "auto_map", "names code of its own, which bigops never runs")
    if file and not ((exported or "tokenizer_class" in settings) and find_spec("transformers")):
        return _read_files(folder, json.loads(file.read_bytes()), model.config)
    sources = [file] if file else folder.find_files(*_VOCABULARIES, "merges.txt")
    if not sources:
        raise ModelError(
            "it has neither a tokenizer.json nor a preprocessor_config.json. Save the model's "
            "tokenizer or image processor into its folder, with save_pretrained."
        )
    sources += folder.find_files(_SETTINGS, *_ADDED)
    sources += model.folder_with("config.json").find_files("config.json")
    release = version("transformers") if find_spec("transformers") else None
    with cache_file(
        sources, "tokenizer.json", f"tokenizer 2 {release}", _convert, announce=False
    ) as made:
        return Tokenizer(**json.loads(made.read_bytes()))


def open_library_tokenizer(model: Model) -> Any:
    config = extra("transformers").AutoConfig.for_model(**model.config)
    return _open_folder(find_tokenizer(model).path, config=config)


def _open_folder(folder: Path, **options: Any) -> Any:
    return extra("transformers").AutoTokenizer.from_pretrained(
        folder, trust_remote_code=False, local_files_only=True, **options
    )


def _convert(folder: Path, target: Path) -> None:
    opened = _open_folder(folder)
    if not hasattr(opened, "backend_tokenizer"):
        raise ModelError(
            f"its {type(opened).__name__} exists only as Python code, and cannot be saved in a "
            "graph. Choose a model that has a tokenizer.json."
        )
    tokenizer = Tokenizer(
        json.loads(opened.backend_tokenizer.to_str()),
        opened.model_max_length,
        opened.truncation_side,
        opened.split_special_tokens,
        "token_type_ids" in opened.model_input_names,
        opened.padding_side,
        -1 if opened.cls_token_id is None else opened.cls_token_id,
    )
    target.write_text(json.dumps(vars(tokenizer)))


def _read_files(folder: Folder, document: dict[str, Any], config: Mapping[str, Any]) -> Tokenizer:
    settings = folder.settings(_SETTINGS)
    # The settings may list tokens, which transformers adds if tokenizer.json lacks them.
    added = {token["content"]: token["id"] for token in document.get("added_tokens", ())}
    lists = [key for key in settings if key.endswith(("_token", "_tokens", "_tokens_decoder"))]
    folder.check_keys(_SETTINGS, [*_USED, *_NO_EFFECT, *lists])
    listed = [(_SETTINGS, key, settings[key]) for key in lists]
    listed += [(_ADDED[0], key, key) for key in folder.settings(_ADDED[0])]
    listed += [(_ADDED[1], key, item) for key, item in folder.settings(_ADDED[1]).items()]
    for name, key, tokens in listed:
        if not added.keys() >= set(_list_tokens(tokens)):
            folder.refuse_key(name, key, "adds a token, which needs transformers to be installed")
    named = settings.get("tokenizer_class") or config.get("tokenizer_class") or config["model_type"]
    if not named.startswith(_PLAIN_CLASSES):
        if (normalizer := document.get("normalizer") or {}).get("type") == "BertNormalizer":
            for key, (own, default) in _BERT_SETTINGS.items():
                normalizer[own] = settings.get(key, default)
        _set_prefix_space(document.get("pre_tokenizer") or {}, settings.get("add_prefix_space"))
    family = "".join(filter(str.isalnum, named.partition("Tokenizer")[0].lower()))
    given = settings.get("model_input_names", ["token_type_ids"] * (family in _TYPED))
    own_side = (document.get("truncation") or {}).get("direction", "right").lower()
    cls = next(_list_tokens([tokens for _, key, tokens in listed if key == "cls_token"]), "[CLS]")
    return Tokenizer(
        document,
        settings.get("model_max_length", settings.get("max_len")),
        settings.get("truncation_side", own_side),
        settings.get("split_special_tokens", False),
        "token_type_ids" in given,
        settings.get("padding_side", "right"),
        added.get(cls, -1),
    )


def _list_tokens(tokens: Any) -> Iterator[str]:
    """The texts in a token, or in a list or dictionary of tokens."""
    if isinstance(tokens, Mapping):
        tokens = [tokens["content"]] if "content" in tokens else list(tokens.values())
    if isinstance(tokens, list):
        for token in tokens:
            yield from _list_tokens(token)
    elif isinstance(tokens, str):
        yield tokens


def _set_prefix_space(step: dict[str, Any], wanted: bool | None) -> None:
    for inner in step.get("pretokenizers", ()):
        _set_prefix_space(inner, wanted)
    if wanted is not None and step.get("type") == "ByteLevel":
        step["add_prefix_space"] = wanted
    if wanted is False and step.get("type") == "Metaspace":
        step["prepend_scheme"] = "never"
        step.pop("add_prefix_space", None)
