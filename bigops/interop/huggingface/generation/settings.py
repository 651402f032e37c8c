"""A model's generation_config.json, and the greedy choice of a token that it asks for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.ir import Value
from bigops.interop.huggingface.model import Model
from bigops.primitives.shape.indexing import scatter

FILE: Final = "generation_config.json"
Settings = Mapping[str, Any]

_APPLIED: Final = """
    bos_token_id eos_token_id decoder_start_token_id max_length max_new_tokens min_length
    min_new_tokens repetition_penalty no_repeat_ngram_size bad_words_ids suppress_tokens
    begin_suppress_tokens forced_bos_token_id forced_eos_token_id
""".split()
# For sampling, for beams, for speed, for other outputs, or about the file.
_NO_EFFECT: Final = """
    do_sample temperature top_k top_p top_h min_p typical_p epsilon_cutoff eta_cutoff
    early_stopping length_penalty diversity_penalty low_memory renormalize_logits pad_token_id
    use_cache cache_implementation cache_config max_cache_len compile_config disable_compile
    prefill_chunk_size continuous_batching_config prompt_lookup_num_tokens max_matching_ngram_size
    num_assistant_tokens num_assistant_tokens_schedule assistant_confidence_threshold
    assistant_lookbehind target_lookbehind output_attentions output_hidden_states output_scores
    output_logits return_dict_in_generate transformers_version _from_model_config _commit_hash
""".split()
# These change the answer, unless they have this value or none.
_NEUTRAL: Final[dict[str, Sequence[Any]]] = {
    **dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences"), (1,)),
    **dict.fromkeys(("encoder_repetition_penalty", "guidance_scale"), (1,)),
    **dict.fromkeys(("encoder_no_repeat_ngram_size", "penalty_alpha", "token_healing"), (0,)),
    **dict.fromkeys(("remove_invalid_values", "force_bos_token_to_be_generated"), (False,)),
    **dict.fromkeys(("exponential_decay_length_penalty", "sequence_bias", "stop_strings"), ()),
    **dict.fromkeys(("constraints", "force_words_ids", "dola_layers"), ()),
    **dict.fromkeys(("watermarking_config", "max_time"), ()),
}


def read_settings(model: Model) -> Settings:
    """The keys that apply. An older model has them among those of its config.json."""
    folder, name, known = model.folder_with(FILE), FILE, [*_APPLIED, *_NO_EFFECT]
    if not folder.has(FILE):
        folder, name = model.folder_with("config.json"), "config.json"
        known = [key for key in folder.settings(name) if key not in _NEUTRAL]
    folder.check_keys(name, known, _NEUTRAL)
    found = folder.settings(name)
    return {key: found[key] for key in _APPLIED if found.get(key) is not None}


def list_tokens(settings: Settings, key: str) -> list[int]:
    """A setting that is one token, several, or none."""
    return list(map(int, np.ravel(settings.get(key, ()))))


def choose_greedily(
    settings: Settings, scores: Value, tokens: Value, count: Value, most: Value
) -> tuple[Value, Value, Value]:
    """The next token, whether the model ends with it, and the scores that it was chosen by.

    The rules come in the order of transformers' logits processors.
    """
    length, ends = fn.shape(tokens)[0], list_tokens(settings, "eos_token_id")
    if (penalty := settings.get("repetition_penalty", 1)) != 1:
        seen = fn.take(scores, tokens)
        lowered = fn.where(seen < 0, seen * penalty, seen / penalty)
        scores = scatter(scores, lowered, tokens, axis=0, mode="set")
    if (size := settings.get("no_repeat_ngram_size", 0)) > 0:
        starts = fn.arange(fn.maximum(length - size + 1, 0))
        scores = _ban_phrases(scores, tokens, fn.take(tokens, starts[:, None] + np.arange(size)))
    if phrases := [p for p in settings.get("bad_words_ids", ()) if p[1:] or p[0] not in ends]:
        size = max(map(len, phrases))
        scores = _ban_phrases(
            scores, tokens, np.array([[-1] * (size - len(p)) + p for p in phrases])
        )
    if "min_new_tokens" in settings:
        scores = _ban(scores, ends, count < settings["min_new_tokens"])
    elif settings.get("min_length"):
        scores = _ban(scores, ends, length < settings["min_length"])
    first = list_tokens(settings, "forced_bos_token_id")
    scores = _force(scores, first, length == 1)

    def suppress(scores: Value) -> Value:
        begins = count == (fn.cast(length - count == 1, "int64") if first else 0)
        scores = _ban(scores, list_tokens(settings, "suppress_tokens"), True)
        return _ban(scores, list_tokens(settings, "begin_suppress_tokens"), begins)

    # An end that is forced at the limit still cuts the answer short.
    ending = fn.any(fn.argmax(suppress(scores)) == np.array(ends, np.int64))
    scores = suppress(
        _force(scores, list_tokens(settings, "forced_eos_token_id"), count == most - 1)
    )
    return fn.argmax(scores), ending, scores


def _ban(scores: Value, banned: Any, when: Any) -> Value:
    """`when` is one condition, or one for each of the `banned` tokens."""
    if not isinstance(banned, Value) and not len(banned):
        return scores
    banned = fn.asarray(banned, "int64")
    bounds = fn.where(when, fn.full_like(banned, -np.inf, "float32"), np.inf)
    return scatter(scores, bounds, banned, axis=0, mode="min")


def _force(scores: Value, forced: Sequence[int], when: Any) -> Value:
    only = np.where(np.isin(np.arange(scores.shape[0] or 0), forced), 0, -np.inf)
    return fn.where(when, only.astype(np.float32), scores) if forced else scores


def _ban_phrases(scores: Value, tokens: Value, phrases: Any) -> Value:
    """Ban each token that would complete a row of `phrases`, in which -1 stands for any token."""
    phrases = fn.asarray(phrases, "int64")
    size = (phrases.shape[1] or 0) - 1
    recent = fn.take(fn.concat([np.full(size, -2), tokens]), np.arange(-size, 0))
    begun = fn.all((phrases[:, :-1] == recent) | (phrases[:, :-1] == -1), axis=1)
    return _ban(scores, phrases[:, -1], begun)
