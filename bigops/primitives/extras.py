"""Libraries that only some primitives need, and that are installed as extras."""

from __future__ import annotations

import importlib
import sys
from typing import Any, Final

from bigops.core.errors import BigOpsError

_EXTRAS: Final = {
    "PIL": "images",
    "huggingface_hub": "hub",
    "safetensors": "hub",
    "tokenizers": "text",
    **dict.fromkeys(("onnxscript", "torch", "transformers"), "torch"),
}


class MissingExtraError(BigOpsError, ImportError):
    """A library that bigops installs only on request is not there."""


def extra(module: str) -> Any:
    """The module, or an error that says how to install it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"The Python at {sys.executable} lacks the module {error.name}. "
            f'Run `pip install "bigops[{_EXTRAS[package]}]"` for it, on each machine that needs it.'
        ) from None
