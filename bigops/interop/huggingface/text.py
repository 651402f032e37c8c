"""From text to a model's inputs: its prompt, its tokens, and where a long text is cut."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Final

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Primitive, Value
from bigops.core.leaves import Input, as_value
from bigops.functional.media import bind_tokenizer
from bigops.interop.huggingface.model import Model
from bigops.interop.huggingface.network import Feed
from bigops.interop.huggingface.options import Options
from bigops.interop.huggingface.tokenizer import Tokenizer, open_library_tokenizer, read_tokenizer
from bigops.interop.huggingface.windows import Window
from bigops.modules import Graph
from bigops.primitives.text.spans import locate_tokens
from bigops.primitives.text.subwords import tokenize

# These number their positions from the one after the padding token's id.
_LATE_POSITIONS: Final = ("camembert", "longformer", "mpnet", "roberta", "xlm-roberta")
_ROTARY: Final = ("global_rope_theta", "rope_parameters", "rope_theta")
UNLIMITED: Final = 10**9  # transformers writes a huge number where there is no limit.
LONGEST: Final = 4096  # Attention over more tokens takes gigabytes.
_PROBES: Final = (
    "A good film.",
    "",
    " Café  東京 🙂 [SEP] </s>\tIt's 12345, UNBELIEVABLY!\n",
    "what a long and bad plot it was, " * 20,
)


def count_positions(config: Mapping[str, Any]) -> int | None:
    """How many tokens the model was made for."""
    count: int | None = config.get("max_position_embeddings")
    if count is None and "t5" not in config["model_type"]:
        count = config.get("n_positions")
    if count and config["model_type"] in _LATE_POSITIONS:
        count -= config.get("pad_token_id", 1) + 1
    return count if count and count > 0 else None


def find_limit(config: Mapping[str, Any]) -> int | None:
    """The most tokens that the model can take. One without a table of positions has no limit."""
    relative = any(map(config.get, _ROTARY)) or config.get("position_biased_input") is False
    return None if relative else count_positions(config)


def check_length(config: Mapping[str, Any], asked: int | None) -> None:
    if asked and (limit := find_limit(config)) and asked > limit:
        raise ModelError(f"max_length={asked} is past the {limit} tokens that it takes. Lower it.")


@dataclass(frozen=True)
class TextReader:
    """With no `max_length`, a text is cut where the model's settings say.

    whole: as in transformers' pipeline, a text is not cut if the model can take it all.
    """

    model: Model
    tokenizer: Tokenizer
    prompt: str
    lower_case: bool
    max_length: int | None
    whole: bool

    @cached_property
    def _document(self) -> Mapping[str, Any]:
        document = self.tokenizer.document
        if not self.lower_case:
            return document
        steps = [{"type": "Lowercase"}, *filter(None, [document.get("normalizer")])]
        return {**document, "normalizer": {"type": "Sequence", "normalizers": steps}}

    @cached_property
    def _cut_length(self) -> int | None:
        if self.max_length is not None:
            return self.max_length
        limits = (count_positions(self.model.config), self.tokenizer.model_max_length)
        return min((int(n) for n in limits if n and 0 < n < UNLIMITED), default=None)

    @property
    def _most_tokens(self) -> int:
        config = self.model.config
        return find_limit(config) or max(count_positions(config) or 0, LONGEST)

    @property
    def window_length(self) -> int:
        """The tokens of a window: as many as the pipeline reads of a text."""
        if self.max_length is not None:
            return self.max_length
        return int(min(self._most_tokens, self.tokenizer.model_max_length or UNLIMITED))

    def build_feed(self, inputs: Sequence[Input]) -> Feed:
        tokens = self._read(self._add_prompt(inputs))
        return Feed(inputs, self.name_tokens(*tokens), lambda: self._probe(len(inputs)))

    def name_tokens(self, ids: Value, kinds: Value) -> dict[str, Value]:
        """Everything that a text model may ask for."""
        return {
            "input_ids": ids,
            **({"token_type_ids": kinds} if self.tokenizer.gives_types else {}),
            "attention_mask": fn.ones_like(ids),
            "position_ids": fn.arange(fn.shape(ids)[0]),
        }

    def list_layers(self, feed: Feed) -> dict[str, Value]:
        """`input_ids`, and `truncated`: whether the text had more tokens than those."""
        ids, most = feed.values["input_ids"], self._most_tokens if self.whole else self._cut_length
        longer, _ = self._tokenize(self._add_prompt(feed.inputs), most and most + 1)
        return {"input_ids": ids, "truncated": as_value(fn.shape(longer)[0] > fn.shape(ids)[0])}

    def locate(self, texts: Sequence[Value]) -> Window:
        """All the tokens of a text or a pair, whose last text may be long."""
        ids, kinds, offsets, words, sources = self._bind(locate_tokens, texts, None)
        return Window(ids, kinds, offsets, words, sources == len(texts) - 1)

    def tokenize_premise(self, text: Value, hypothesis: Value) -> tuple[Value, ...]:
        """The ids and types of a pair, of which only the first is cut."""
        return self._bind(tokenize, [text, hypothesis], self.window_length, "OnlyFirst")

    def check_room(self, hypotheses: Sequence[str]) -> None:
        text = Input("text", "string")
        graph = Graph([text], {"ids": self._tokenize([as_value(""), text], None)[0]})
        if max(map(len, graph.run({"text": hypotheses})["ids"])) >= self.window_length:
            raise ModelError(f"a label takes all of its {self.window_length} tokens. Shorten it.")

    def _add_prompt(self, inputs: Sequence[Value]) -> list[Value]:
        first, *others = inputs
        prompted = fn.join_text(fn.stack([as_value(self.prompt), first]), "")
        return [prompted if self.prompt else first, *others]

    def _read(self, texts: Sequence[Value]) -> tuple[Value, ...]:
        limit, most = find_limit(self.model.config), self._most_tokens
        if not self.whole or (limit and limit == self._cut_length):
            return self._tokenize(texts, self._cut_length)
        ids, kinds = self._tokenize(texts, most + 1)
        fits = fn.shape(ids)[0] <= most
        if limit:
            ids, kinds = fn.cond(
                fits, lambda: (ids, kinds), lambda: self._tokenize(texts, self._cut_length)
            )
            return ids, kinds
        message = f"The text has over {most} tokens. Load the model with max_length= to cut it."
        return fn.check(ids, fits, message), kinds

    def _tokenize(self, texts: Sequence[Value], max_length: int | None) -> tuple[Value, ...]:
        return self._bind(tokenize, texts, max_length)

    def _bind(
        self,
        primitive: Primitive,
        texts: Sequence[Value],
        max_length: int | None,
        strategy: str = "LongestFirst",
    ) -> tuple[Value, ...]:
        side, split = self.tokenizer.truncation_side, self.tokenizer.split_special_tokens
        return bind_tokenizer(primitive, texts, self._document, max_length, side, split, strategy)

    def count_prompt_tokens(self) -> int:
        """How many of a text's first tokens are the prompt's, or special ones before it."""
        if not self.prompt:
            return 0
        text = Input("text", "string")
        graph = Graph([text], {"ids": self._tokenize([text], self._cut_length)[0]})
        (ids,) = graph.run({"text": [self.prompt]})["ids"]
        added = self._document.get("added_tokens", ())
        return len(ids) - any(token["special"] and token["id"] == ids[-1] for token in added)

    def _probe(self, count: int) -> list[tuple[Sequence[Any], Mapping[str, Any]]]:
        library, probes = open_library_tokenizer(self.model), []
        cut = {} if self.whole else {"truncation": True, "max_length": self._cut_length}
        fold = str.lower if self.lower_case else str
        for i in range(len(_PROBES)):
            # transformers takes an empty second text for none at all.
            row: Sequence[Any] = [fold(_PROBES[i]), fold(_PROBES[i - 2] or "so")][:count]
            tensors = library(fold(self.prompt) + row[0], *row[1:], return_tensors="pt", **cut)
            probes.append((row, tensors))
        return probes


def open_text(
    model: Model, settings: Mapping[str, Any], options: Options, whole: bool = False
) -> tuple[TextReader, Path | None]:
    """How texts are read, and the ONNX file that takes them, unless there is to be an export."""
    if not (file := model.find_onnx(options.onnx)):
        model.find_sources()  # Without weights, the tokenizer is not worth making.
    prompt = options.prompt
    if prompt is None:
        prompt = (settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or ""
    most = settings.get("max_seq_length") if options.max_length is None else options.max_length
    tokenizer, lower_case = read_tokenizer(model, not file), bool(settings.get("do_lower_case"))
    check_length(model.config, options.max_length)
    return TextReader(model, tokenizer, prompt, lower_case, most, whole and most is None), file
