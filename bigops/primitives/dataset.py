"""The one primitive that looks across rows. The driver computes it and puts a constant there."""

from __future__ import annotations

from typing import Final

from bigops.core.errors import GraphError, check_choice
from bigops.core.function import bodies
from bigops.core.ir import Node, Primitive
from bigops.core.types import BOOL, DTYPES, FLOAT, NUMBER, TensorType, same_dtype

_ACCEPTS: Final = {
    "count": DTYPES,
    "sum": ("int64", *FLOAT),
    "mean": FLOAT,
    "std": FLOAT,
    "min": NUMBER,
    "max": NUMBER,
    "any": BOOL,
    "all": BOOL,
}


def _over_rows_type(x: TensorType, *, kind: str) -> TensorType:
    check_choice("kind", kind, tuple(_ACCEPTS))
    dtype = same_dtype(x, among=_ACCEPTS[kind])
    return TensorType(*(("int64", ()) if kind == "count" else (dtype, x.shape)), shared=True)


def _unresolved(*_: object, kind: str) -> list[object]:
    raise GraphError(
        f"bo.rows.{kind} is inside a loop or branch that the driver cannot decide. "
        "Compute it outside, and pass it in."
    )


over_rows: Final = Primitive(
    "over_rows", _over_rows_type, evaluate=_unresolved, pure=False, sets_level=True
)


def reduces_rows(node: Node) -> bool:
    """Whether the node, or one inside it, needs a pass over the dataset."""
    inner = (inside for body in bodies(node) for inside in body.walk())
    return any(found.primitive is over_rows for found in (node, *inner))
