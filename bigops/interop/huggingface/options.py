"""The options that ``bo.load`` takes for a Hugging Face model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Final

from bigops.core.errors import ModelError
from bigops.core.options import check_flags

_FOR_ANY_TASK: Final = ("onnx", "ignore_keys")


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the folder."""

    onnx: str | bool = True
    ignore_keys: str | Sequence[str] = ()
    max_length: int | None = None
    overlap: int | None = None
    prompt: str | None = None
    pair: bool | None = None
    pooling: str | None = None
    normalize: bool | None = None
    labels: str | Sequence[str] | None = None
    hypothesis_template: str | None = None
    multi_label: bool | None = None
    max_new_tokens: int | None = None
    choices: Sequence[str] | None = None
    system: str | None = None

    @staticmethod
    def of(given: Mapping[str, Any]) -> Options:
        known = list(Options.__dataclass_fields__)
        if unknown := [option for option in given if option not in known]:
            raise ModelError(f"there is no option {unknown[0]}. Use: {', '.join(known)}.")
        flags = {key: given.get(key) for key in ("pair", "normalize", "multi_label")}
        check_flags(**{key: flag for key, flag in flags.items() if flag is not None})
        sizes = {key: given[key] for key in ("max_length", "overlap") if given.get(key) is not None}
        for key, size in sizes.items():
            if isinstance(size, bool) or not isinstance(size, Integral):
                raise ModelError(f"{key} is a number of tokens, but got {size!r}.")
        return Options(**given)

    def allow(self, task: str, *names: str) -> None:
        """Refuse any other option that was given. `task` says what the model does."""
        for name, given in vars(self).items():
            if given is not None and name not in (*_FOR_ANY_TASK, *names):
                raise ModelError(f"it {task}, so the option {name} does not apply. Leave it out.")
