"""Exporting a transformers model to ONNX. This module needs PyTorch and transformers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from bigops.core.errors import ModelError
from bigops.core.types import Array, Shape
from bigops.interop.huggingface.files import reading_weights
from bigops.interop.pytorch import write_onnx


class _Outputs(torch.nn.Module):
    """The model without its other outputs. No row is ever padded, so it needs no mask."""

    def __init__(self, model: Any, outputs: Sequence[str]) -> None:
        super().__init__()
        self.model, self.outputs = model, outputs

    def forward(
        self, input_ids: Any = None, token_type_ids: Any = None, pixel_values: Any = None
    ) -> Any:
        given = {"input_ids": input_ids, "token_type_ids": token_type_ids}
        given = {**given, "pixel_values": pixel_values}
        found = self.model(**{name: x for name, x in given.items() if x is not None})
        return tuple(found[name] for name in self.outputs)


@contextmanager
def quiet() -> Iterator[None]:
    """Without transformers' report on the weights, which are checked here."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)


def open_model(folder: Path, auto_class: str) -> tuple[Any, bool]:
    """The model, and whether the folder has the weights of its pooler."""
    safe = {"trust_remote_code": False, "local_files_only": True}
    config = transformers.AutoConfig.from_pretrained(folder, **safe)
    config.use_cache, config.return_dict = False, True
    if getattr(config, "pad_token_id", 0) is None:
        config.pad_token_id = -1  # A decoder's classifier takes no batch without one.
    if getattr(config, "model_args", None):
        config.model_args.pop("num_classes", None)  # timm writes it, and its wrapper passes it too.
    # Beside the weights, an adapter would hide transformers' report on those that are missing.
    (adapter := folder / "adapter").mkdir()
    for file in list(folder.glob("adapter_*")):
        file.rename(adapter / file.name)
    # The settings could otherwise name a kernel on the hub for the attention.
    model, report = getattr(transformers, auto_class).from_pretrained(
        folder, config=config, attn_implementation="eager", output_loading_info=True, **safe
    )
    missing = sorted(report["missing_keys"])
    if any(adapter.iterdir()):
        missing = _load_adapter(model, adapter, missing)
    if needed := [name for name in missing if not name.startswith("pooler.")]:
        raise ModelError(
            f"it lacks {len(needed)} of the weights of {type(model).__name__}, such as "
            f"{needed[0]}, which would be left random. Save it with save_pretrained."
        )
    return model.float().eval(), not missing


def _load_adapter(model: Any, folder: Path, missing: Sequence[str]) -> list[str]:
    """Apply an adapter, and return the weights that neither it nor its base has."""
    report = model.load_adapter(str(folder), adapter_kwargs={"local_files_only": True})
    # An adapter has its own copy of each module that was trained whole, such as a new head.
    replaced = tuple(
        f"{name}." for name, part in model.named_modules() if hasattr(part, "modules_to_save")
    )
    absent = sorted(getattr(report, "missing_keys", ()))
    return [*(name for name in missing if not name.startswith(replaced)), *absent]


def _example(model: Any, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    if "pixel_values" in shapes:
        shape: Any = shapes["pixel_values"]
        return {"pixel_values": rng.standard_normal((2, *shape), np.float32)}
    ids = rng.integers(4, min(model.config.vocab_size, 1000), (2, 7))
    end = np.ravel(getattr(model.config, "eos_token_id", None) or 3)[0]
    ids[:, -1] = min(end, model.config.vocab_size - 1)  # BART reads there.
    taken = inspect.signature(model.forward).parameters
    typed = "token_type_ids" in shapes and "token_type_ids" in taken
    return {"input_ids": ids, **({"token_type_ids": np.zeros_like(ids)} if typed else {})}


def write_network(
    folder: Path, auto_class: str, shapes: Mapping[str, Shape], target: Path
) -> Callable[[Mapping[str, Any]], list[Array]]:
    """Write the model that `auto_class` opens, for those inputs of `shapes` that it needs.

    The result gives the model's own outputs for the tensors of one row.
    """
    with reading_weights():
        model, has_pooler = open_model(folder, auto_class)
    example = _example(model, shapes)
    with torch.no_grad():
        found = model(**{name: torch.from_numpy(x) for name, x in example.items()})
    pooled = ["pooler_output"] * (has_pooler and "pixel_values" in example)
    known = ("logits", "start_logits", *pooled, "last_hidden_state")
    first = next((name for name in known if name in found), None)
    if first is None:
        raise ModelError(f"it gives {', '.join(found)}, of which bigops can use none.")
    outputs = [first, "end_logits"] if first == "start_logits" else [first]
    ragged = {name: [0] for name in example if None in shapes[name]}
    write_onnx(
        _Outputs(model, outputs).eval(),
        example,
        target,
        ragged=ragged,
        outputs=outputs,
        weights_of=model,
        pretrained=True,
    )

    def answer(tensors: Mapping[str, Any]) -> list[Array]:
        taken = tensors.keys() & inspect.signature(model.forward).parameters.keys()
        with torch.no_grad():
            found = model(**{name: tensors[name] for name in taken})
        return [np.asarray(found[name][0]) for name in outputs]

    return answer
