"""A model's batch axis, which an import puts around each row and takes off each result."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from bigops import functional as bo
from bigops.core.errors import ModelError
from bigops.core.function import ancestors
from bigops.core.ir import Value
from bigops.core.types import Shape
from bigops.primitives.math.reductions import product, total
from bigops.primitives.shape import layout
from bigops.transforms.grad import as_view

MAX_BATCH: Final = 1 << 16


def batch_size(declared: Iterable[Shape | None], axis: int | None) -> int:
    """1, unless the inputs fix a larger batch. That is baked into the model's constants too."""
    if axis is None:
        return 1
    if type(axis) is not int or axis < 0:
        raise ModelError(f"batch_axis counts from 0, or is None, but got {axis!r}.")
    sizes = [shape[axis] or 1 for shape in declared if shape and axis < len(shape)]
    size = 1 if 1 in sizes or not sizes else sizes[0]
    if size > MAX_BATCH:
        raise ModelError(
            f"its batch is fixed at {size}, which is over {MAX_BATCH}. "
            "If the inputs have no batch axis, pass batch_axis=None."
        )
    return size


def with_batch(row: Value, axis: int, size: int) -> Value:
    """A batch that copies of `row` fill."""
    batch = bo.expand_dims(row, axis)
    return batch if size == 1 else bo.take(batch, [0] * size, axis)


def check_rows_apart(output: Value, size: int) -> None:
    """Refuse a total over a fixed batch, which would count a row `size` times. A mean does not."""
    if size == 1 or size in output.shape:
        return
    totals = (n for n in ancestors([output]) if n.primitive in (total, product))
    if any(n.inputs[0].shape[axis] == size for n in totals for axis in n.attrs["axes"]):
        raise ModelError(
            f"it is a total over a batch that is fixed at {size}, so no row has its own. Export "
            "the model with a free batch, or pass batch_axis=None to take a whole input as one row"
        )


def without_batch(value: Value, axis: int, size: int) -> Value:
    if value.node.primitive is layout.expand_dims and value.node.attrs["axes"] == (axis,):
        return value.node.inputs[0]
    return as_view(bo.squeeze(value, axis) if size == 1 else bo.take(value, 0, axis))
