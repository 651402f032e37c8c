"""From a row's text to the model's prompt, and from the answer's tokens back to text."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import Input, as_value
from bigops.interop.huggingface.files import cache_file
from bigops.interop.huggingface.model import Model
from bigops.interop.huggingface.tokenizer import Tokenizer, find_tokenizer, open_library_tokenizer
from bigops.modules import Graph
from bigops.primitives.extras import extra
from bigops.primitives.text.strings import map_text

PROBES: Final = (
    "A good film.",
    "",
    " Café  東京 🙂 </s>\tIt's 12345, UNBELIEVABLY!\n",
    "what a long and bad plot it was, " * 2,
    "a good film and a bad film, " * 20,
)
_FILES: Final = ("tokenizer_config.json", "chat_template.jinja", "special_tokens_map.json")
_MARK: Final = "bigopsmessage"
_SPACE: Final = "".join(f"\\x{{{i:x}}}" for i in range(0x3001) if chr(i).isspace())  # Python's.
# transformers' clean_up_tokenization_spaces takes the spaces out of these, in this order.
_SPACED: Final = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


@dataclass(frozen=True)
class Format:
    """What transformers does round the tokenizer: a chat's template, and a clean-up of spaces.

    The template puts `before` and `after` round a user's message, which it `strips` or not.
    """

    cleans: bool
    is_chat: bool = False
    before: str = ""
    after: str = ""
    strips: bool = False


def list_messages(text: str, system: str | None) -> list[dict[str, str]]:
    roles = {"system": system, "user": text}
    return [{"role": role, "content": said} for role, said in roles.items() if said is not None]


def read_format(model: Model, system: str | None) -> Format:
    folder = find_tokenizer(model)
    plain = "chat_template" in folder.ignored

    def write(given: Path, target: Path) -> None:
        library = open_library_tokenizer(model)
        ids = library("a".join(["", *_SPACED, ""]), add_special_tokens=False).input_ids
        cleans = library.decode(ids) != library.decode(ids, clean_up_tokenization_spaces=False)
        found = Format(cleans)
        if library.chat_template and not plain:
            try:
                found = Format(cleans, True, *_split_template(library, system))
            except (extra("jinja2").TemplateError, ValueError) as error:
                folder.refuse_key(_FILES[0], "chat_template", f"fails: {str(error)[:200]}")
        target.write_text(json.dumps(vars(found)))

    sources = folder.find_files(*_FILES, "tokenizer.json")
    sources += model.folder_with("config.json").find_files("config.json")
    recipe = f"prompt {plain} {system!r}"
    with cache_file(sources, "prompt.json", recipe, write, announce=False) as made:
        found = Format(**json.loads(made.read_bytes()))
    if system is not None and not found.is_chat:
        raise ModelError("it has no chat template, so it takes no system message. Use prompt=.")
    return found


def _split_template(library: Any, system: str | None) -> tuple[str, str, bool]:
    """The template is rendered here, once, so that the graph holds only text."""

    def render(text: str) -> Any:
        messages = list_messages(text, system)
        return library.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)

    before, _, after = render(_MARK).partition(_MARK)
    strips = render(f" {_MARK}\n") == render(_MARK)
    if any(render(text) != before + (text.strip() if strips else text) + after for text in PROBES):
        raise ValueError("it does more than put text round a message")
    return before, after, strips


def _replace(text: Value, pattern: str, replacement: str) -> Value:
    options = (("pattern", pattern), ("replacement", replacement))
    return map_text(text, function="replace_substring_regex", options=options)


def _join(*parts: Any) -> Value:
    given = [as_value(part) for part in parts if isinstance(part, Value) or part]
    return fn.join_text(fn.stack(given), "") if given[1:] else given[0]


@dataclass(frozen=True)
class Prompts:
    """`longest` is the most tokens that the model takes. `prefix` goes before each text."""

    tokenizer: Tokenizer
    format: Format
    longest: int
    prefix: str = ""
    max_length: int | None = None

    @cached_property
    def _bare(self) -> Mapping[str, Any]:
        """The tokenizer that adds no special tokens. A template writes its own."""
        return {**self.tokenizer.document, "post_processor": None}

    @cached_property
    def _speller(self) -> Graph:
        text = Input("text", "string")
        return Graph([text], {"ids": self._tokenize(text, self._bare, None)})

    def spell(self, text: str) -> list[int]:
        return list(map(int, self._speller.run({"text": [text]})["ids"][0]))

    def _tokenize(self, text: Value, document: Any, most: int | None, side: str = "right") -> Value:
        split = self.tokenizer.split_special_tokens
        return fn.tokenize(text, document, most, truncate=side, split_special=split)

    def encode(self, text: Value) -> Value:
        """A prompt that is too long is a bad row, or with `max_length` is cut."""
        form, text, most = self.format, _join(self.prefix, text), self.max_length or self.longest
        if form.is_chat:
            text = _replace(text, f"^[{_SPACE}]+|[{_SPACE}]+$", "") if form.strips else text
            ids = self._tokenize(_join(form.before, text, form.after), self._bare, most + 1)
        elif self.max_length:
            return self._tokenize(
                text, self.tokenizer.document, most, self.tokenizer.truncation_side
            )
        else:
            ids = self._tokenize(text, self.tokenizer.document, most + 1)
        fits = fn.shape(ids)[0] <= most
        if not self.max_length:
            advice = "Load the model with max_length= to cut it."
            return fn.check(ids, fits, f"The prompt has over {most} tokens. {advice}")
        # The message is cut, and the template's end stays, since that asks for the answer.
        end = np.array(self.spell(form.after), np.int64)
        if most <= (taken := len(self.spell(form.before)) + len(end)):
            raise ModelError(
                f"max_length={most} leaves no room beside the {taken} tokens of its chat template. "
                "Raise it."
            )
        cut: Value = fn.cond(fits, lambda: ids, lambda: fn.concat([ids[: most - len(end)], end]))
        return cut

    def decode(self, tokens: Value, size: int) -> Value:
        """Of the model's `size` tokens, those that the tokenizer lacks stand for no text."""
        document = self.tokenizer.document
        vocabulary = document["model"]["vocab"]
        ids: Sequence[int] = [
            *(vocabulary.values() if isinstance(vocabulary, Mapping) else range(len(vocabulary))),
            *(token["id"] for token in document.get("added_tokens", ())),
        ]
        if not (known := np.isin(np.arange(size), ids)).all():
            tokens = fn.take(tokens, fn.argwhere(fn.take(known, tokens))[:, 0])
        text = fn.detokenize(tokens, document)
        for spaced in _SPACED if self.format.cleans else ():
            text = _replace(text, re.sub(r"([.?])", r"\\\1", spaced), spaced.strip())
        return text
