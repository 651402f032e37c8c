"""The graph of a model that writes text, and its check against transformers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.function import Function
from bigops.core.ir import Value
from bigops.core.leaves import Input, placeholder
from bigops.core.signature import ERROR_COLUMN
from bigops.core.types import Array
from bigops.interop.huggingface.files import cache_file, reading_weights
from bigops.interop.huggingface.generation.choices import Choices
from bigops.interop.huggingface.generation.network import DECODER, read_networks
from bigops.interop.huggingface.generation.prompts import (
    PROBES,
    Prompts,
    list_messages,
    read_format,
)
from bigops.interop.huggingface.generation.settings import (
    Settings,
    choose_greedily,
    list_tokens,
    read_settings,
)
from bigops.interop.huggingface.model import Model
from bigops.interop.huggingface.options import Options
from bigops.interop.huggingface.text import LONGEST, check_length, count_positions, find_limit
from bigops.interop.huggingface.tokenizer import open_library_tokenizer, read_tokenizer
from bigops.interop.pytorch import agrees
from bigops.modules import Graph
from bigops.primitives.extras import extra
from bigops.primitives.generation.decoder import INDEX, TOKENS
from bigops.primitives.generation.generate import generate

_EXPORT_VERSION: Final = 1  # Raise it when an export changes, so that cached ones are made again.
_ARCHITECTURES: Final = ("ForCausalLM", "ForConditionalGeneration", "LMHeadModel", "MTModel")
_NEW_TOKENS: Final = 256  # As in transformers' pipeline.
_CHECKED_TOKENS: Final = 6


def covers(model: Model) -> bool:
    """Whether the model writes text, and reads nothing but text."""
    sees_or_hears = "vision_config" in model.config or model.base.has("preprocessor_config.json")
    return model.architecture.endswith(_ARCHITECTURES) and not sees_or_hears


@dataclass(frozen=True)
class _Writer:
    """The parts of a graph. `networks` are attributes of `generate`."""

    prompts: Prompts
    settings: Settings
    networks: Mapping[str, Any]

    @property
    def _logits(self) -> Value:
        logits: Value = self.networks["stages"][-1].results[0]
        return logits

    def generate(
        self, text: Value, choose: Callable[..., Sequence[Value]], most: int | None
    ) -> tuple[Value, ...]:
        """The prompt, and then what `choose` gives at each of at `most` so many steps."""
        prompt = start = self.prompts.encode(text)
        first = list_tokens(self.settings, "bos_token_id")
        if "encoder" in self.networks:
            if not (first := list_tokens(self.settings, "decoder_start_token_id") or first):
                raise ModelError("its settings lack a decoder_start_token_id. Add it to them.")
            start = fn.asarray(first, "int64")
        elif first:  # As in transformers' pipeline, for a text without tokens.
            prompt = start = fn.cond(
                fn.shape(prompt)[0] > 0, lambda: prompt, lambda: np.array(first)
            )
        message = "The text has no tokens, and the model has none to begin with."
        prompt = fn.check(prompt, fn.shape(prompt)[0] > 0, message)
        length = fn.asarray(fn.shape(start)[0], "int64")
        count = most or self.settings.get("max_new_tokens") or _NEW_TOKENS
        if not most and "max_new_tokens" not in self.settings and "max_length" in self.settings:
            count = self.settings["max_length"] - length
            message = "The prompt fills the model's max_length. Load it with max_new_tokens=."
            count = fn.check(count, count > 0, message)
        count = fn.minimum(self.prompts.longest + 1 - length, count)
        params = tuple(map(placeholder, (self._logits.type, TOKENS, INDEX, INDEX)))
        chooser = Function(params, tuple(choose(*params)))
        return prompt, *generate.bind(prompt, start, count, **self.networks, choose=chooser)

    def decode(self, tokens: Value) -> Value:
        return self.prompts.decode(tokens, self._logits.shape[0] or 0)


def build_graph(model: Model, options: Options) -> Graph:
    """From `text` to `generated` and `finished`."""
    _check_options(options)
    sources, settings, system = model.find_sources(), read_settings(model), options.system
    tokenizer, longest = read_tokenizer(model, exported=True), _find_longest(model.config, options)
    plain = Prompts(tokenizer, read_format(model, system), longest)
    spell = partial(_spell, model, plain, settings)
    choices = None if options.choices is None else Choices.of(options.choices, spell)
    networks: dict[str, Any] = {}

    def export(given: Path, target: Path) -> None:
        networks.update(_export(model, given, target, _Writer(plain, settings, {}), system))

    with cache_file(sources, DECODER, f"generation {_EXPORT_VERSION}", export) as made:
        prompts = replace(plain, prefix=options.prompt or "", max_length=options.max_length)
        writer = _Writer(prompts, settings, networks or read_networks(made))
    text = Input("text", "string")
    if choices:
        ids, tokens, ended = writer.generate(text, choices.choose, choices.paths.shape[1])
        message = "The prompt leaves no room for a choice. Load the model with a lower max_length=."
        answer = fn.check(choices.name(tokens), ended[-1], message)
    else:
        ids, tokens, ended = writer.generate(
            text, lambda *step: choose_greedily(settings, *step)[:2], options.max_new_tokens
        )
        answer = writer.decode(tokens)
    outputs = {"generated": answer, "finished": ended[-1]}
    return Graph([text], outputs, layers={"input_ids": ids, "generated_ids": tokens})


def _check_options(options: Options) -> None:
    options.allow("writes text", "max_new_tokens", "choices", "system", "prompt", "max_length")
    if isinstance(options.onnx, str):
        raise ModelError("it writes text, so it is always exported afresh. Leave out onnx=.")
    for name in ("max_new_tokens", "max_length"):
        count = getattr(options, name)
        if count is not None and not (np.issubdtype(type(count), np.integer) and 0 < count < 2**31):
            raise ModelError(f"{name} is an integer above 0, but got {count!r}.")
    for name in ("system", "prompt"):
        if not isinstance(said := getattr(options, name), str | None):
            raise ModelError(f"{name} is a string, but got {said!r}.")


def _find_longest(config: Mapping[str, Any], options: Options) -> int:
    """The most tokens for the encoder, and for the decoder. A table of positions fixes that."""
    check_length(config, asked := options.max_length)
    needed = asked + (options.max_new_tokens or _NEW_TOKENS) if asked else 0
    return find_limit(config) or max(count_positions(config) or 0, LONGEST, needed)


def _spell(model: Model, prompts: Prompts, settings: Settings, choice: str) -> list[list[int]]:
    """The ways to write a choice. Where the model goes on with a text, a space may come first."""
    has_encoder = bool(model.config.get("is_encoder_decoder"))
    first = list_tokens(settings, "forced_bos_token_id") * has_encoder
    spaces = [""] if has_encoder or prompts.format.is_chat else ["", " "]
    if not (ends := list_tokens(settings, "eos_token_id")):
        raise ModelError("its settings lack an eos_token_id, which ends a choice. Add it to them.")
    return [[*first, *prompts.spell(space + choice), end] for space in spaces for end in ends]


def _export(
    model: Model, given: Path, target: Path, writer: _Writer, system: str | None
) -> dict[str, Any]:
    """Export the networks and read them, if they give transformers' own answers."""
    for module in model.export_libraries:
        extra(module)
    from bigops.interop.huggingface.export import open_model, quiet
    from bigops.interop.huggingface.generation.export import generate_tokens, write_networks

    kind = "Seq2SeqLM" if model.config.get("is_encoder_decoder") else "CausalLM"
    settings, answers = {**writer.settings, "max_new_tokens": _CHECKED_TOKENS}, {}
    with quiet():
        with reading_weights():
            opened, _ = open_model(given, f"AutoModelFor{kind}")
        library = open_library_tokenizer(model)
        for text in PROBES:
            if writer.prompts.format.is_chat:
                messages = list_messages(text, system)
                ids = library.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
            else:
                ids = library(text)["input_ids"]
            if 0 < len(ids) <= writer.prompts.longest - _CHECKED_TOKENS:
                answers[text] = (ids, *generate_tokens(opened, ids, settings))
        write_networks(opened, target)
    del opened
    writer = replace(writer, networks=read_networks(target))
    _check_answers(writer, answers, partial(library.decode, skip_special_tokens=True))
    return dict(writer.networks)


def _check_answers(
    writer: _Writer,
    answers: Mapping[str, tuple[list[int], list[int], Array]],
    decode: Callable[[list[int]], str],
) -> None:
    """`answers` has transformers' prompt, new tokens and scores for each of some texts."""
    if not answers:
        raise ModelError("it takes too few tokens to be compared with transformers.")
    text, choose = Input("text", "string"), partial(choose_greedily, writer.settings)
    prompt, tokens, _, scores = writer.generate(text, choose, _CHECKED_TOKENS)
    outputs = {"prompt": prompt, "tokens": tokens, "scores": scores, "text": writer.decode(tokens)}
    found = Graph([text], outputs).run({"text": list(answers)}, on_error="null")
    for i, (probe, (ids, new, expected)) in enumerate(answers.items()):
        if not (problem := found[ERROR_COLUMN][i]):
            ours = found["tokens"][i].tolist()
            # After a near tie the two go different ways.
            steps = 1 + next((n for n, (a, b) in enumerate(zip(ours, new)) if a != b), len(new))  # noqa: B905
            checks = {
                "The prompt's tokens differ.": found["prompt"][i].tolist() == ids,
                "The scores differ.": agrees(found["scores"][i][:steps], expected[:steps]),
                "The text differs.": found["text"][i] == decode(ours),
            }
            problem = next((message for message, holds in checks.items() if not holds), None)
        if problem:
            raise ModelError(
                f"the export does not give transformers' own answer for {probe[:60]!r}. {problem} "
                "bigops cannot generate with this model."
            )
