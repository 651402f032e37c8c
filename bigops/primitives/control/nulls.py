"""Looking at and replacing missing rows."""

from __future__ import annotations

from typing import Final

import numpy as np

from bigops.core.columns import Column, Pieces, merge, place_pieces, present, take
from bigops.core.errors import GraphError
from bigops.core.interpreter import Batch
from bigops.core.ir import Primitive
from bigops.core.types import TensorType, compatible, generalise, same_dtype
from bigops.primitives.math.elementwise import flat

is_null: Final = Primitive(
    "is_null",
    lambda x: TensorType("bool"),
    gradient=flat,
    evaluate=lambda batch, x: (~present(x, batch.size),),
)


def _fill_type(x: TensorType, fill: TensorType) -> TensorType:
    if not compatible(x.shape, fill.shape):
        raise GraphError(f"cannot fill {x} with {fill}. Give a value of the same shape.")
    return TensorType(same_dtype(x, fill), generalise(x.shape, fill.shape))


def _fill(batch: Batch, x: Column, fill: Column) -> tuple[Column]:
    if not isinstance(x, Pieces):
        return (x,)
    missing = np.flatnonzero(~present(x, batch.size))
    return (merge([*x.parts, *place_pieces(take(fill, missing), missing)], batch.size),)


# Its gradient is a branch, so the rule is with those of control flow.
fill_null: Final = Primitive("fill_null", _fill_type, evaluate=_fill)
