"""The key that an imported model's random operators draw from."""

from __future__ import annotations

from typing import Final

from bigops.core.errors import ModelError
from bigops.core.leaves import Input

_EXAMPLE: Final = 'key=bo.Input("id", "int64")'
NO_KEY: Final = (
    "the model has no input, so its random values would be the same in every row. "
    f"Import it with an id column as the key: {_EXAMPLE}"
)


def key_inputs(key: Input | None) -> tuple[Input, ...]:
    """The inputs that an importer's option `key` adds to the graph."""
    if key is not None and not isinstance(key, Input):
        raise ModelError(f"key is one more input, as in {_EXAMPLE}, but got {key!r}.")
    return () if key is None else (key,)
