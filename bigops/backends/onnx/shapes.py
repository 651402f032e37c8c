"""Primitives that move elements, in ONNX."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Final

import numpy as np

from bigops.backends.onnx.builder import Unsupported, Wire, ints
from bigops.backends.onnx.elementwise import isnan
from bigops.backends.onnx.table import Site, lowers
from bigops.backends.onnx.tensors import Tensor, align_wires, row_count, stack_rows
from bigops.core.types import FLOAT, Shape

_END: Final = 2**63 - 1


def _target(site: Site, shape: Shape, given: Sequence[Tensor]) -> list[int | Wire]:
    rest = (size.uniform().unsqueeze(0) for size in given)
    asked = [next(rest) if size is None else size for size in shape]
    return [size if known is None else known for size, known in zip(asked, site.shape, strict=True)]


@lowers("reshape")
def _reshape(site: Site, x: Tensor, *given: Tensor, shape: Shape) -> Tensor:
    target = _target(site, shape, given)
    if not x.varies:
        return x.holding(x.wire.reshape(*target))
    lead = int(site.shape[:1] != (1,))
    target = target[1 - lead :]
    if all(isinstance(size, int) and size for size in target):
        # A 0 copies the number of rows, and lets ONNX Runtime infer the shape.
        return Tensor(x.wire.op("Reshape", site.builder.vector(0, *target)), site.shape, True, lead)
    return Tensor(x.wire.reshape(x.wire.size(0), *target), site.shape, True, lead)


@lowers("broadcast_to")
def _broadcast_to(site: Site, x: Tensor, *given: Tensor, shape: Shape) -> Tensor:
    target = _target(site, shape, given)
    for axis, size in zip(range(x.ndim)[::-1], target[::-1], strict=False):
        if x.shape[axis] != 1 and (x.shape[axis] is None or isinstance(size, Wire)):
            # Expand would also stretch the target.
            found, wanted = site.builder.vector(x.size(axis)), site.builder.vector(size)
            site.builder.fail_if(~(found.equals(1) | found.equals(wanted)), "Cannot broadcast.")
    (wire, _), layout = align_wires(x, Tensor(x.wire, shape))
    return layout.holding(wire.op("Expand", site.builder.vector(*target)) if target else wire)


@lowers("ensure_shape")
def _ensure_shape(site: Site, x: Tensor, *, shape: Shape) -> Tensor:
    for axis, wanted in enumerate(shape):
        if wanted is not None and isinstance(found := x.size(axis), Wire):
            site.builder.fail_if(~found.equals(wanted), f"Axis {axis} must have size {wanted}.")
    return x


@lowers("expand_dims")
def _expand_dims(site: Site, x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    if x.varies and 0 in axes:  # The rows become the new axis.
        return Tensor(x.stacked().wire.unsqueeze(*sorted(axes)[1:]), site.shape, True)
    x = x.along()
    return x.holding(x.wire.unsqueeze(*x.axes(axes)))


@lowers("squeeze")
def _squeeze(site: Site, x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    # The Squeeze itself may be dropped, together with an Unsqueeze after it.
    _ensure_shape(site, x, shape=tuple(1 if i in axes else None for i in range(x.ndim)))
    x = x.along()
    if x.varies and not x.lead and 0 in axes:
        return stack_rows(x.wire.squeeze(*sorted(axes)[1:]))
    return x.holding(x.wire.squeeze(*x.axes(axes)))


@lowers("permute")
def _permute(site: Site, x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    x = x.along() if axes[:1] == (0,) else x.stacked()
    return x.holding(x.wire.transpose([*range(x.lead), *x.axes(axes)]))


@lowers("concat")
def _concat(site: Site, *parts: Tensor, axis: int) -> Tensor:
    count = row_count(*parts)
    ready = [x if count is None or x.varies else x.for_rows(count) for x in parts]
    folds = axis > 0 and all(x.shape[0] == 1 for x in parts)
    first, *rest = (x.along() if folds else x.stacked() for x in ready)
    return first.holding(first.wire.op("Concat", *(x.wire for x in rest), axis=axis + first.lead))


@lowers("dim")
def _dim(site: Site, x: Tensor, *, axis: int) -> Tensor:
    return Tensor(site.builder.vector(x.size(axis)).squeeze(0), ())


def positions(count: Wire) -> Wire:
    """0, 1, ... up to a scalar."""
    return count.builder.op("Range", 0, count, 1)


@lowers("iota")
def _iota(site: Site, count: Tensor) -> Tensor:
    return Tensor(positions(count.uniform()), site.shape)


@lowers("slice")
def _slice(
    site: Site, x: Tensor, *, axis: int, start: int | None, stop: int | None, step: int
) -> Tensor:
    x = x.along(axis)
    first, last = (0, _END) if step > 0 else (-1, -_END)
    begin, end = first if start is None else start, last if stop is None else stop
    ends = site.builder.vector(min(max(end, -_END), _END - 1))
    if step < 0 and begin < -1:  # Python gives nothing from before the start, and ONNX one item.
        ends = (site.builder.vector(x.size(axis)) < -begin).where(0, ends)
    begins = ints(min(max(begin, -_END), _END))
    return x.holding(x.wire.op("Slice", begins, ends, ints(axis + x.lead), ints(step)))


def move_axes(rank: int, start: int, count: int, to: int) -> list[int]:
    """The permutation that moves `count` axes from `start` to `to`."""
    rest = [axis for axis in range(rank) if not start <= axis < start + count]
    return [*rest[:to], *range(start, start + count), *rest[to:]]


@lowers("gather")
def _gather(site: Site, x: Tensor, *indices: Tensor, axis: int) -> Tensor:
    return gather_elements(x, indices, axis)


def gather_elements(x: Tensor, indices: Sequence[Tensor], axis: int, alike: bool = False) -> Tensor:
    """What `gather` gives, but for its shape. `alike` says that the indices have one shape."""
    indices = tuple(index.holding(index.wire.cast("int64")) for index in indices)
    index, count = indices[0], len(indices)
    if count == 1 and not index.varies:
        x = x.along()
        if x.varies and not x.lead and axis == 0:
            x = x.stacked()
        return x.holding(x.wire.op("Gather", index.wire, axis=axis + x.lead))
    if count == 1 and axis == 0 and not x.varies:
        index = index.along()
        return index.holding(x.wire.op("Gather", index.wire))
    rows, x, ndim = row_count(x, *indices), x.stacked(), max(i.ndim for i in indices)
    lead = int(rows is not None)
    wires = [index.stacked().at_rank(ndim + lead) for index in indices]
    if rows and x.varies:
        wires.insert(0, positions(rows.squeeze(0)).unsqueeze(*range(1, ndim + 1)))
    if not alike:
        shape = functools.reduce(Wire.__add__, wires).op("Shape")
        wires = [wire.op("Expand", shape) for wire in wires]
    columns = [wire.unsqueeze(ndim + lead) for wire in wires]
    data = x.wire.transpose(move_axes(x.rank, axis + x.lead, count, x.lead))
    found = data.op("GatherND", x.builder.op("Concat", *columns, axis=-1))
    order = move_axes(x.ndim - count + ndim + lead, lead, ndim, axis + lead)
    return Tensor(found.transpose(order), (None,) * (len(order) - lead), bool(lead), lead)


@lowers("scatter")
def _scatter(
    site: Site, x: Tensor, updates: Tensor, *indices: Tensor, axis: int, mode: str
) -> Tensor:
    return scatter_elements(x, updates, indices, axis, mode)


def looked_up(table: Wire, index: Wire, rank: int) -> Wire:
    """Elements of a vector, for an index of `rank` axes. Gather takes six times as long."""
    if rank == 1:
        return table.op("GatherElements", index)
    return looked_up(table, index.reshape(-1), 1).reshape(index.op("Shape"))


def _extent(x: Tensor, axis: int) -> Wire:
    """The size of an axis of the wire, as a vector of one element."""
    return x.builder.vector(x.wire.size(0) if axis < x.lead else x.size(axis - x.lead))


def _flat_places(x: Tensor, indices: Sequence[Tensor], axis: int, axes: int) -> Wire:
    """Where what `gather` would read lies, with the first `axes` axes of the wire as one."""
    ndim, start, stop = max(i.ndim for i in indices), axis + x.lead, axis + x.lead + len(indices)
    after, at = axes - stop, None
    for j in range(axes):
        size = _extent(x, j).squeeze(0)
        places = positions(size)
        if start <= j < stop:
            index = indices[j - start].stacked()
            # Looking the indices up checks their range, and counts negative ones from the end.
            index = index.holding(looked_up(places, index.wire.cast("int64"), index.rank))
            rank = start + ndim if index.varies else index.ndim
            places = index.at_rank(rank).unsqueeze(*range(rank, rank + after))
        else:
            places = places.unsqueeze(
                *range(1, start + ndim + after - j if j < start else axes - j)
            )
        at = places if at is None else at * size + places
    assert at
    return at


def scatter_elements(
    x: Tensor, updates: Tensor, indices: Sequence[Tensor], axis: int, mode: str
) -> Tensor:
    """What `scatter` gives."""
    if rows := row_count(x, updates, *indices):
        x, updates = x.for_rows(rows), updates.for_rows(rows)
    if mode != "set" and x.wire.dtype in ("bool", "string"):
        raise Unsupported(f"ONNX cannot {mode} elements of {x.wire.dtype}. Cast them to numbers.")
    stop = axis + x.lead + len(indices)
    # ScatterND is several times as fast on whole slices, but its threads race on repeated indices.
    whole = x.builder.one_thread and mode in ("add", "set") and stop < x.rank
    shape, places = x.wire.op("Shape"), _flat_places(x, indices, axis, stop if whole else x.rank)
    rest = [_extent(x, j) for j in range(stop, x.rank)] if whole else []
    if any(None in t.shape for t in (x, updates, *indices)):
        differs = ~x.builder.vector(places.op("Shape"), *rest).equals(updates.wire.op("Shape"))
        x.builder.fail_if(differs, "The updates do not match the indices.")
    working = "float32" if x.wire.dtype in ("bfloat16", "float16") else x.wire.dtype
    data, new = (t.wire.cast(working).reshape(-1, *rest) for t in (x, updates))
    at, kind = places.reshape(-1), {"set": "none", "multiply": "mul"}.get(mode, mode)
    if whole:
        result = data.op("ScatterND", at.unsqueeze(1), new, reduction=kind)
    else:
        result = data.op("ScatterElements", at, new, reduction=kind)
    if mode in ("max", "min") and working in FLOAT:
        old_nan, new_nan = (isnan(wire).cast("int32") for wire in (data, new))
        nans = old_nan.op("ScatterElements", at, new_nan, reduction="add")
        result = (nans > 0).where(np.nan, result)
    return x.holding(result.reshape(shape).cast(x.wire.dtype))


@lowers("argwhere")
def _argwhere(site: Site, x: Tensor) -> Tensor:
    wire = x.uniform()
    mask = ~wire.equals("") if wire.dtype == "string" else wire.cast("bool")
    found = mask.unsqueeze(0).op("NonZero").transpose([1, 0])  # NonZero has no scalar form.
    return Tensor(found.op("Slice", ints(1), ints(_END), ints(1)), site.shape)
