"""An imported tensor without its batch axis, which is the same tensor to a gradient.

An imported model computes on tensors with their batch axis, and hands out its layers and outputs
without it. So no later layer depends on the value that the user holds, and its gradient would be
zero. Such a value is marked by a cast to its own dtype, which ``bo.cast`` never builds, which is
saved and copied with the graph, and which simplifying removes.
"""

from __future__ import annotations

from bigops.core.ir import Value
from bigops.core.types import FLOAT
from bigops.primitives.math import elementwise
from bigops.primitives.shape import indexing, layout


def as_view(row: Value) -> Value:
    """Mark `row`, which squeezes or indexes a batch, as standing for that batch."""
    return elementwise.cast(row, dtype=row.dtype, wrap=False) if row.dtype in FLOAT else row


def behind(x: Value) -> tuple[Value, tuple[int, ...]]:
    """The value that `x` stands for, and its axes that `x` lacks."""
    if x.node.primitive is elementwise.cast and x.node.inputs[0].dtype == x.dtype:
        row = x.node.inputs[0].node
        if row.primitive is layout.squeeze:
            return row.inputs[0], row.attrs["axes"]
        if row.primitive is indexing.gather and row.inputs[0].ndim == x.ndim + 1:
            return row.inputs[0], (row.attrs["axis"],)
    return x, ()
