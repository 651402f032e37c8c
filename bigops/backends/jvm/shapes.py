"""Primitives that move elements: views, joining, and reading and writing by position."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from bigops.analysis.ranges import integer_range
from bigops.backends.jvm.code import Code
from bigops.backends.jvm.elementwise import fail_where, narrow_to
from bigops.backends.jvm.tensors import (
    Index,
    RowTensor,
    Size,
    agree,
    allocate,
    broadcast_shape,
    cheap,
    copy_tensor,
    dense,
    misfit_if,
    scalar,
    store_tensor,
    stretch_tensor,
)
from bigops.core.ir import Node
from bigops.core.types import TEXT
from bigops.primitives.shape.indexing import OUT_OF_RANGE

_COMBINE: Final = {
    "set": "{1}",
    "add": "{0} + {1}",
    "multiply": "{0} * {1}",
    "max": "Math.max({0}, {1})",
    "min": "Math.min({0}, {1})",
}


def reshape_to(code: Code, x: RowTensor, shape: Sequence[Size]) -> RowTensor:
    kept = [axis for axis, size in enumerate(shape) if size != 1]
    if not x.array and [shape[axis] for axis in kept] == [size for size in x.shape if size != 1]:

        def source(index: Index) -> Index:
            given = (index[axis] for axis in kept)
            return ["0" if size == 1 else next(given) for size in x.shape]

        return x.view_as(shape, source)
    array = store_tensor(code, x if x.shape else x.view_as([1], lambda _: [])).array
    assert array
    return dense(x.dtype, shape, array) if shape else scalar(x.dtype, f"{array}[0]")


def _target(node: Node, given: Sequence[RowTensor]) -> list[Size]:
    rest = iter(given)
    return [next(rest).item if size is None else size for size in node.attrs["shape"]]


def reshape(code: Code, node: Node, x: RowTensor, *given: RowTensor) -> RowTensor:
    shape: list[Size] = list(node.outputs[0].shape)  # type: ignore[arg-type]
    if not (node.inputs[0].type.static and node.outputs[0].type.static):
        old, new = (", ".join(map(str, sizes)) for sizes in (x.shape, _target(node, given)))
        call = code.may_fail(f"S.reshaped(new long[] {{{old}}}, new long[] {{{new}}})")
        solved = code.variable("int[]", call)
        shape = [
            code.variable("int", f"{solved}[{axis}]") if size is None else size
            for axis, size in enumerate(shape)
        ]
    return reshape_to(code, x, shape)


def expand_dims(code: Code, node: Node, x: RowTensor) -> RowTensor:
    rest, axes = iter(x.shape), node.attrs["axes"]
    return reshape_to(
        code, x, [1 if i in axes else next(rest) for i in range(node.outputs[0].ndim)]
    )


def squeeze(code: Code, node: Node, x: RowTensor) -> RowTensor:
    axes = node.attrs["axes"]
    sizes = [agree(code, s, 1, node, [x]) if i in axes else s for i, s in enumerate(x.shape)]
    kept = [size for i, size in enumerate(sizes) if i not in axes]
    return reshape_to(code, replace(x, shape=tuple(sizes)), kept)


def ensure_shape(code: Code, node: Node, x: RowTensor) -> RowTensor:
    pairs = zip(x.shape, node.attrs["shape"], strict=True)
    shape = (own if size is None else agree(code, own, size, node, [x]) for own, size in pairs)
    return replace(x, shape=tuple(shape))


def broadcast_to(code: Code, node: Node, x: RowTensor, *given: RowTensor) -> RowTensor:
    for operand in given:
        fail_where(code, operand, "{0} < 0", "broadcast_to: a size cannot be {}.")
    shape = [
        code.variable("int", code.may_fail(f"S.size({size})")) if isinstance(size, str) else size
        for size in _target(node, given)
    ]
    for own, size in zip(x.shape[::-1], shape[::-1], strict=False):
        if own not in (1, size):
            misfit_if(code, f"{own} != 1 && {own} != {size}", node, [x, *given])
    return stretch_tensor(code, x, shape)


def permute(code: Code, node: Node, x: RowTensor) -> RowTensor:
    axes = node.attrs["axes"]
    places = [axes.index(axis) for axis in range(len(axes))]
    return x.view_as([x.shape[axis] for axis in axes], lambda index: [index[i] for i in places])


def slice_axis(code: Code, node: Node, x: RowTensor) -> RowTensor:
    axis, start, stop, step = (node.attrs[name] for name in ("axis", "start", "stop", "step"))
    size, step = x.shape[axis], max(-(2**30), min(step, 2**30))
    first: Size
    length: Size
    if isinstance(size, int):
        chosen = range(size)[start:stop:step]
        first, length = chosen.start, len(chosen)
    else:
        least, most = ("0", size) if step > 0 else ("-1", f"{size} - 1")

        def clamp_bound(given: int | None, default: str) -> str:
            if given is None:
                return default
            given = max(-(2**30), min(given, 2**30))
            return (
                f"Math.max({size} + {given}, {least})"
                if given < 0
                else f"Math.min({given}, {most})"
            )

        first = code.variable("int", clamp_bound(start, least if step > 0 else most))
        last = clamp_bound(stop, most if step > 0 else least)
        span = f"({last} - {first}) * {1 if step > 0 else -1}"
        length = code.variable("int", f"Math.max(0, {span} + {abs(step) - 1}) / {abs(step)}")

    def source(index: Index) -> Index:
        moved = f"({first} + {index[axis]}{f' * {step}' * (step != 1)})"
        return [*index[:axis], moved, *index[axis + 1 :]]

    return x.view_as([*x.shape[:axis], length, *x.shape[axis + 1 :]], source)


def concat(code: Code, node: Node, *parts: RowTensor) -> RowTensor:
    axis, shape = node.attrs["axis"], list(parts[0].shape)
    starts: list[Size] = [0]
    for part in parts:
        for i, size in enumerate(part.shape):
            shape[i] = size if i == axis else agree(code, shape[i], size, node, parts)
        start, length = starts[-1], part.shape[axis]
        if isinstance(start, int) and isinstance(length, int):
            starts.append(start + length)
        else:
            starts.append(code.variable("int", f"{start} + {length}"))
    shape[axis] = starts[-1]
    target = allocate(code, parts[0].dtype, shape)
    for part, start in zip(parts, starts, strict=False):
        with code.each(part.shape) as index:
            moved = str(start) if index[axis] == "0" else f"({start} + {index[axis]})"
            place = target.at([*index[:axis], moved, *index[axis + 1 :]])
            code.emit(f"{place} = {part.at(index)};")
    return target


def dim(code: Code, node: Node, x: RowTensor) -> RowTensor:
    return scalar("int64", f"((long) {x.shape[node.attrs['axis']]})")


def iota(code: Code, node: Node, count: RowTensor) -> RowTensor:
    size = code.variable("int", code.may_fail(f"S.size(Math.max({count.item}, 0L))"))
    return RowTensor("int64", (size,), lambda index: f"((long) {index[0]})")


def _pick_elements(
    code: Code,
    node: Node,
    x: RowTensor,
    indices: Sequence[RowTensor],
    operands: Sequence[RowTensor],
) -> RowTensor:
    """A view of what the indices pick, after a check of their range."""
    axis, places = node.attrs["axis"], []
    values = node.inputs[len(node.inputs) - len(indices) :]
    for index, value, size in zip(indices, values, x.shape[axis:], strict=False):
        known = index.known
        if known is not None and isinstance(size, int) and not known.ndim and -size <= known < size:
            places.append(scalar("int32", str(int(known) % size)))
            continue
        index = cheap(code, index)
        low, high = integer_range(value)
        if isinstance(size, str) or low < -size or high >= size:
            with code.each(index.shape) as at:
                item = code.variable("long", index.at(at))
                outside = f"{item} < -{size} || {item} >= {size}"
                code.fail_if(outside, OUT_OF_RANGE, item, str(size))
        place = RowTensor(
            "int32",
            index.shape,
            lambda at, index=index, size=size: f"S.place({index.at(at)}, {size})",  # type: ignore[misc]
        )
        places.append(place if place.shape else store_tensor(code, place))
    shape = broadcast_shape(code, node, [place.shape for place in places], operands)
    places = [stretch_tensor(code, place, shape) for place in places]
    end = axis + len(places[0].shape)

    def source(index: Index) -> Index:
        return [*index[:axis], *(place.at(index[axis:end]) for place in places), *index[end:]]

    return x.view_as([*x.shape[:axis], *places[0].shape, *x.shape[axis + len(places) :]], source)


def gather(code: Code, node: Node, x: RowTensor, *indices: RowTensor) -> RowTensor:
    picked = _pick_elements(code, node, cheap(code, x), indices, [x, *indices])
    return replace(picked, work=len(indices))


def scatters(node: Node) -> bool:
    return node.attrs["mode"] == "set" or node.outputs[0].dtype not in (*TEXT, "bool")


def scatter(
    code: Code, node: Node, x: RowTensor, updates: RowTensor, *indices: RowTensor
) -> RowTensor:
    result, operands = copy_tensor(code, x), [x, updates, *indices]
    picked = _pick_elements(code, node, result, indices, operands)
    pairs = zip(picked.shape, updates.shape, strict=True)
    with code.each([agree(code, a, b, node, operands) for a, b in pairs]) as index:
        combined = _COMBINE[node.attrs["mode"]].format(picked.at(index), updates.at(index))
        code.emit(f"{picked.at(index)} = {narrow_to(x.dtype, combined)};")
    return result
