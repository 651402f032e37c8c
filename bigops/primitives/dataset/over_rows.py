"""The one primitive that looks across rows. The driver computes it and puts the result there.

Its operands are the value to reduce, then as many parts of a key as the attribute `keys` says,
and then perhaps a default. `kind` names its Reduction, and the other attributes are that one's.

The kind `ROW_ID` reduces nothing. It gives each row its int64 operand plus the row's rank among
those with the same one. `role` says what freezing does, and has no effect on the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, expand, groups, merge, pieces, take
from bigops.core.errors import GraphError, check_choice
from bigops.core.function import walk
from bigops.core.interpreter import Batch
from bigops.core.ir import Node, Primitive, Value
from bigops.core.types import TensorType, generalise, same_dtype
from bigops.primitives.dataset import aggregates
from bigops.primitives.dataset.aggregates import Reduction
from bigops.primitives.dataset.groups import KEYS, number_keys
from bigops.primitives.dataset.quantiles import Quantile
from bigops.primitives.dataset.vocabulary import Vocabulary

_KINDS: Final[tuple[type[Reduction], ...]] = (
    aggregates.Count,
    aggregates.Summation,
    aggregates.Mean,
    aggregates.Deviation,
    aggregates.Smallest,
    aggregates.Largest,
    aggregates.AnyTrue,
    aggregates.AllTrue,
    Quantile,
    Vocabulary,
)
REDUCTIONS: Final = {reduction.kind: reduction for reduction in _KINDS}
ROW_ID: Final = "row_id"
# Roles: of the reference of a drift score, and of the rows that it is compared with.
BASELINE: Final = "baseline"
LIVE: Final = "live"


def _reduction(
    x: TensorType, *, kind: str, keys: int = 0, role: str | None = None, **options: Any
) -> Reduction:
    check_choice("kind", kind, tuple(REDUCTIONS))
    same_dtype(x, among=REDUCTIONS[kind].accepts)
    return REDUCTIONS[kind](TensorType(x.dtype, x.shape), **options)


def _over_rows_type(x: TensorType, *rest: TensorType, keys: int = 0, **attrs: Any) -> TensorType:
    if attrs["kind"] == ROW_ID:
        return TensorType(same_dtype(x, among=("int64",)))
    result = _reduction(x, **attrs).type
    if not 0 <= keys <= len(rest) <= keys + bool(keys):
        raise GraphError(f"got {len(rest)} further operands for {keys} keys and a default.")
    for key in rest[:keys]:
        same_dtype(key, among=KEYS)
        if key.shape:
            raise GraphError(f"a key is one number or string, but got {key}. Pass a tuple of them.")
    for default in rest[keys:]:
        if not default.fits(result):
            raise GraphError(f"the default must be {result}, as the result is, but got {default}.")
        result = TensorType(result.dtype, generalise(result.shape, default.shape))
    return replace(result, shared=not keys)


def _refuse_unresolved(*_: object, kind: str, **__: object) -> list[object]:
    raise GraphError(
        f"bo.rows.{kind} is inside a loop or branch that the driver cannot decide. "
        "Compute it outside, and pass it in."
    )


over_rows: Final = Primitive(
    "over_rows", _over_rows_type, evaluate=_refuse_unresolved, pure=False, sets_level=True
)


def reduction_of(node: Node) -> Reduction:
    return _reduction(node.inputs[0].type, **node.attrs)


def is_row_id(node: Node) -> bool:
    return node.primitive is over_rows and node.attrs["kind"] == ROW_ID


def keys_of(node: Node) -> Sequence[Value]:
    return node.inputs[1 : 1 + node.attrs.get("keys", 0)]


def reduces_rows(node: Node) -> bool:
    """Whether the node, or one inside it, needs a pass over the dataset."""
    return any(found.primitive is over_rows for found in walk([node]))


def rows_gradient(node: Node, g: Value, out: Value, x: Value, *rest: Value) -> Value:
    """The cotangent of a row's `x`, from each row's cotangent `g` of the node's result."""
    keys = rest[: node.attrs.get("keys", 0)]
    by = {"keys": len(keys)} if keys else {}
    skipping = {"skip_nan": True} if node.attrs.get("skip_nan") else {}

    def over(kind: str, value: Value) -> Value:
        return over_rows(value, *keys, kind=kind, **by, **(skipping if kind == "mean" else {}))

    return reduction_of(node).gradient(over("sum", g), out, x, over)


def _reduce_batch(
    batch: Batch, x: Column, *rest: Column, reduction: Reduction, keys: int, like: TensorType
) -> tuple[Column]:
    if not keys:
        return (reduction.finish(reduction.over([([x], batch.size)])),)
    parts = []
    for rows, arrays in groups(rest[:keys], batch.size):
        ids, examples = number_keys([expand(array, len(rows)) for array in arrays])
        found = reduction.column(reduction.entries_of(take(x, rows), ids), len(examples))
        for held, data in pieces(found, len(examples)):
            mine = np.flatnonzero(np.isin(ids, held))
            parts.append((rows[mine], expand(data, len(held))[np.searchsorted(held, ids[mine])]))
    return (merge(parts, batch.size),)


_over_batch: Final = Primitive(
    "over_batch", lambda *_, like, **__: like, evaluate=_reduce_batch, pure=False, sets_level=True
)


def within_batch(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
    """A rewriting rule that makes each batch its own dataset, as in a step of training."""
    if node.primitive is not over_rows:
        return None
    attrs = {"reduction": reduction_of(node), "keys": len(keys_of(node))}
    return _over_batch.bind(*inputs, like=node.outputs[0].type, **attrs)
