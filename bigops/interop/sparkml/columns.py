"""The columns of the DataFrame that passes through a pipeline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.interop.classical.features import Feature
from bigops.interop.classical.inputs import Inputs
from bigops.interop.sparkml.folders import checked_size


@dataclass(frozen=True)
class Words:
    """A column of tokens: its text, and the options of `bag_of_terms` so far."""

    document: Value
    options: Mapping[str, Any]


@dataclass
class StageColumns:
    """Each column is a feature, a list of them, or Words. One that no stage made is an input.

    types: Spark's name of each input's type, and sizes: each vector's, as far as they are known.
    strict: whether some stage refuses or skips the rows with a missing number.
    """

    types: Mapping[str, str] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    inputs: Inputs = field(default_factory=Inputs)
    known: dict[str, Any] = field(default_factory=dict)
    unread: dict[str, None] = field(default_factory=dict)
    strict: bool = False

    def __setitem__(self, name: str, column: Any) -> None:
        self.known[name], self.unread[name] = column, None

    def get(self, name: str, size: int | None = None) -> Any:
        """The column. If it is an input, `size` makes it a vector."""
        if name not in self.known:
            size = size or self.sizes.get(name)
            new = self.inputs.vector(name, checked_size(size)) if size else self.inputs.column(name)
            self.known[name] = new
        self.unread.pop(name, None)
        return self.known[name]

    def scalar(self, name: str) -> Feature:
        if not isinstance(found := self.get(name), Feature):
            raise ModelError(f"its column {name!r} must hold one number or one string")
        return found

    def vector(self, name: str, size: int | None = None) -> Sequence[Feature]:
        found = self.get(name, size)
        if not isinstance(found, list) or size not in (None, len(found)):
            raise ModelError(
                f"its column {name!r} must be a vector{f' of {size}' if size else ''}. If the "
                "pipeline reads a vector of the table, pass example=df to give its size"
            )
        return found

    def words(self, name: str) -> Words:
        if not isinstance(found := self.get(name), Words):
            raise ModelError(f"its column {name!r} must come from a tokenizer in the pipeline")
        return found
