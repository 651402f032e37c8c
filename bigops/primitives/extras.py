"""Libraries that only some primitives need, and that are installed as extras."""

from __future__ import annotations

import importlib
import sys
from typing import Any, Final

from bigops.core.errors import BigOpsError

# The package index's names, where they are not the modules' own.
_DISTRIBUTIONS: Final = {"PIL": "pillow", "huggingface_hub": "huggingface-hub"}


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
            f"Run `pip install {_DISTRIBUTIONS.get(package, package)}` wherever it is needed."
        ) from None
