"""Exporting a model's decoder as a function of one token. This needs PyTorch and transformers.

transformers lets a function of ours stand in for every attention. It makes the query, key and
value outputs of the export, and takes the attention's result from a further input. So the export
has no cache, fixed shapes, and one copy of the weights for both the prompt and the answer.
"""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

import numpy as np
import torch
import transformers
from transformers.masking_utils import eager_mask
from transformers.modeling_outputs import BaseModelOutput

from bigops.core.errors import ModelError
from bigops.core.types import Array
from bigops.interop.huggingface.generation.network import ENCODER, SOFTCAPS
from bigops.interop.pytorch import export_module, write_onnx
from bigops.interop.pytorch.tensors import REJECTIONS

_NAME: Final = "bigops_token"
_PARTS: Final = ("query", "key", "value", "bias")
_LAYERS: Final = ("full_attention", "sliding_attention")


@dataclass
class _Trace:
    """The attentions of one call of the model. Past the end of `results`, they give zeros."""

    results: Iterator[Any]
    parts: list[Any] = field(default_factory=list)
    softcaps: list[float] = field(default_factory=list)


_trace: Final[ContextVar[_Trace]] = ContextVar("trace")


def _record_attention(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any
) -> tuple[Any, None]:
    if options.get("s_aux") is not None:
        raise ModelError("its attention has sinks, which bigops does not follow.")
    trace, (_, heads, _, width) = _trace.get(), query.shape
    # Both are for the row's first token, which is the only key that the model knows of.
    biases = [x for x in (options.get("position_bias"), attention_mask) if x is not None]
    bias = sum((x.reshape(-1) for x in biases), torch.zeros(heads))
    scaling = options.get("scaling")
    query = query * (width**-0.5 if scaling is None else scaling)
    trace.parts += [*(x.reshape(-1, x.shape[-1]) for x in (query, key, value)), bias]
    trace.softcaps.append(float(options.get("softcap") or 0))
    result = next(trace.results, None)
    shape = (1, 1, heads, value.shape[-1])
    return torch.zeros(shape) if result is None else result.reshape(shape), None


transformers.AttentionInterface.register(_NAME, _record_attention)
transformers.AttentionMaskInterface.register(_NAME, eager_mask)


class _Position(transformers.DynamicCache):
    """A cache that keeps nothing, and only tells the model where its token stands."""

    def __init__(self, position: Any) -> None:
        super().__init__()
        self._position = position

    def get_seq_length(self, *_: Any, **__: Any) -> Any:
        return self._position

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        return keys, values


class _Token(torch.nn.Module):
    """The decoder on one token. `state` stands for any one of the encoder's."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def trace(self, token: Any, position: Any, state: Any, *results: Any) -> tuple[Any, _Trace]:
        taken = inspect.signature(self.model.forward).parameters
        ids, mask = token.reshape(1, 1), torch.ones((1, 1), dtype=torch.int64)
        cache: Any = _Position(position)
        if self.model.config.is_encoder_decoder:
            cache = transformers.EncoderDecoderCache(cache, _Position(position))
            encoded = BaseModelOutput(last_hidden_state=state.reshape(1, 1, -1))
            given = {"decoder_input_ids": ids, "decoder_attention_mask": mask}
            given["encoder_outputs"] = encoded
        else:
            given = {"input_ids": ids, "attention_mask": mask}
        for name in {"position_ids", "decoder_position_ids"} & taken.keys():
            given[name] = position.reshape(1, 1)
        given["cache" if "cache" in taken else "past_key_values"] = cache
        previous = _trace.set(trace := _Trace(iter(results)))
        try:
            return self.model(**given, use_cache=True).logits.reshape(-1), trace
        finally:
            _trace.reset(previous)

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        logits, trace = self.trace(*inputs)
        return *trace.parts, logits


class _Encoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder = model.get_encoder()

    def forward(self, input_ids: Any) -> Any:
        return self.encoder(input_ids=input_ids).last_hidden_state


@torch.no_grad()
def write_networks(model: Any, target: Path) -> None:
    """Write the decoder to `target`, and the rest beside it. The model is of no use afterwards."""
    config, state = model.config.get_text_config(decoder=True), torch.zeros(1)
    chunks = ["chunked_attention"] * bool(getattr(config, "attention_chunk_size", None))
    if others := sorted({*(getattr(config, "layer_types", None) or chunks)} - {*_LAYERS}):
        raise ModelError(f"it has layers of {others[0]}, which bigops cannot generate with.")
    if model.config.is_encoder_decoder:
        ids = np.random.default_rng(0).integers(0, min(config.vocab_size, 1000), (2, 7))
        encoder = _Encoder(model)
        write_onnx(
            encoder, {"input_ids": ids}, target.with_name(ENCODER), ragged={"input_ids": [0]}
        )
        state = encoder(torch.from_numpy(ids))[0, 0].clone()
    model.set_attn_implementation(_NAME)
    module, inputs = _Token(model).eval(), [torch.tensor(1), torch.tensor(3), state]
    refusal = f"bigops cannot keep the cache of a {type(model).__name__}"
    try:
        _, trace = module.trace(*inputs)
    except (*REJECTIONS, AttributeError, LookupError) as error:
        raise ModelError(f"{refusal}: {str(error)[:300]}") from error
    if not trace.parts:
        raise ModelError(f"{refusal}, which does not use transformers' AttentionInterface.")
    pairs = zip(trace.parts[::4], trace.parts[2::4], strict=True)
    results = [torch.zeros(len(query), value.shape[-1]) for query, value in pairs]
    count = range(len(results))
    names = {
        "input_names": ["token", "position", "state", *(f"attended.{i}" for i in count)],
        "output_names": [*(f"{part}.{i}" for i in count for part in _PARTS), "logits"],
    }
    try:
        # bigops folds constants itself, so the exporter need not optimise.
        export_module(module, target, args=(*inputs, *results), optimize=False, **names)
    except ModelError as error:
        cause = error.__cause__ or error
        raise ModelError(
            f"PyTorch cannot export the decoder of a {type(model).__name__}, so bigops cannot "
            f"generate with it. {str(cause.__cause__ or cause)[:300]}"
        ) from error
    target.with_name(SOFTCAPS).write_text(json.dumps(trace.softcaps))


@torch.no_grad()
def generate_tokens(
    model: Any, prompt: Sequence[int], settings: Mapping[str, Any]
) -> tuple[list[int], Array]:
    """The new tokens that transformers gives, and the scores that it chose each by."""
    model.generation_config = transformers.GenerationConfig(**settings)
    ids = torch.tensor([prompt])
    found = model.generate(
        ids, attention_mask=torch.ones_like(ids), output_scores=True, return_dict_in_generate=True
    )
    return found.sequences[0, -len(found.scores) :].tolist(), torch.cat(found.scores).numpy()
