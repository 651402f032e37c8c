"""What is known of the column that feeds a parameter, in terms that need no Spark."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final, TypeVar

from bigops.core.errors import GraphError
from bigops.core.types import FLOAT, TensorType

# Spark has no unsigned or half-precision numbers.
_WIDER: Final = {"uint8": "int16", "uint16": "int32", "uint32": "int64", "uint64": "decimal"}
_WIDER.update(float16="float32", bfloat16="float32")

Kind = TypeVar("Kind", bound="Feed")


@dataclass(frozen=True)
class Feed:
    """The column `name`, which is to be read as `wanted`.

    packed: the type of the tensors in a binary column.
    nan: a null scalar or element is read as NaN.
    found: the dtype of its elements, ``"decimal"`` or ``"vector"``. A UDF does not know it.
    depth: how deep its arrays nest.
    nullable, null_elements: whether the column may be null, and whether its arrays may hold nulls.
    trusted: an earlier stage made it, so it needs no check.
    """

    name: str
    wanted: TensorType
    packed: TensorType | None = None
    nan: bool = False
    found: str | None = None
    depth: int = 0
    nullable: bool = True
    null_elements: bool = True
    trusted: bool = False

    @classmethod
    def exactly(cls: type[Kind], name: str, like: TensorType, packed: bool = False) -> Kind:
        """A column that holds tensors of this very type."""
        like = TensorType(like.dtype, like.shape)
        if packed:
            return cls(name, like, like, found="bytes", trusted=True)
        return cls(
            name, like, found=_WIDER.get(like.dtype, like.dtype), depth=like.ndim, trusted=True
        )

    @property
    def nan_in_place(self) -> bool:
        """Whether the column's own type has a NaN to stand for its nulls."""
        return self.nan and self.found in FLOAT


def find_original_name(wanted: str, names: Iterable[str]) -> str | None:
    """The name that a converter or LightGBM would have rewritten as `wanted`."""

    def spellings(name: str) -> tuple[str, ...]:
        words = re.sub(r"\W", "_", name)
        return words, re.sub(r"^(?=\d)", "_", words), re.sub(r"\s", "_", name)

    found = [name for name in names if isinstance(name, str) and wanted in spellings(name)]
    if len(found) > 1:
        raise GraphError(
            f"The input {wanted!r} could be any of the columns {found}. "
            f"Say which with inputs={{{wanted!r}: {found[0]!r}}}."
        )
    return found[0] if found else None
