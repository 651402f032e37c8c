"""Reductions and scans along the axes of one row. Floats add up in double precision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

from bigops.backends.jvm.code import Code
from bigops.backends.jvm.elementwise import find_template, map_template, narrow_to
from bigops.backends.jvm.tensors import (
    Index,
    RowTensor,
    allocate,
    broadcast,
    cheap,
    count,
    misfit_if,
    scalar,
    store_tensor,
)
from bigops.core.ir import Node, Primitive
from bigops.core.types import FLOAT, NUMBER
from bigops.primitives.math import reductions as r

_MOST_INSERTED: Final = 128  # For a larger k, insertion may be slower than a sort.
# For each, the start and the step for floats, for integers and for booleans.
_SUM: Final = ("0", "{0} + {1}")
_FOLDS: Final[dict[Primitive, tuple[tuple[str, str], ...]]] = {
    r.total: (_SUM, _SUM),
    r.mean: (_SUM,),
    r.product: (("1", "{0} * {1}"),) * 2,
    r.largest: (
        ("Double.NEGATIVE_INFINITY", "Math.max({0}, (double) {1})"),
        ("Long.MIN_VALUE", "Math.max({0}, (long) {1})"),
        ("false", "{0} | {1}"),
    ),
    r.smallest: (
        ("Double.POSITIVE_INFINITY", "Math.min({0}, (double) {1})"),
        ("Long.MAX_VALUE", "Math.min({0}, (long) {1})"),
        ("true", "{0} & {1}"),
    ),
}
_FOLDS.update({r.some: _FOLDS[r.largest], r.every: _FOLDS[r.smallest]})
PRIMITIVES: Final = frozenset(_FOLDS)


def _merge_indices(axes: Sequence[int], outer: Index, inner: Index) -> Index:
    kept, reduced = iter(outer), iter(inner)
    return [next(reduced if i in axes else kept) for i in range(len(outer) + len(inner))]


def _split(x: RowTensor, axes: Sequence[int]) -> list[list[int | str]]:
    return [[s for i, s in enumerate(x.shape) if (i in axes) == inner] for inner in (False, True)]


def fold_axes(code: Code, primitive: Primitive, x: RowTensor, axes: Sequence[int]) -> RowTensor:
    kind = 0 if x.dtype in FLOAT else 2 if x.dtype == "bool" else 1
    (start, step), (kept, reduced) = _FOLDS[primitive][kind], _split(x, axes)
    result = allocate(code, x.dtype, kept)
    with code.each(kept) as outer:
        total = code.variable(("double", "long", "boolean")[kind], start)
        with code.each(reduced) as inner:
            code.emit(f"{total} = {step.format(total, x.at(_merge_indices(axes, outer, inner)))};")
        total = f"{total} / ({count(reduced)})" if primitive is r.mean else total
        code.emit(f"{result.at(outer)} = {narrow_to(x.dtype, total)};")
    return result


def _need_elements(code: Code, node: Node, x: RowTensor, axes: Sequence[int]) -> None:
    for size in (x.shape[axis] for axis in axes):
        if isinstance(size, str):
            misfit_if(code, f"{size} == 0", node, [x], {size: 0})


def reduce(code: Code, node: Node, x: RowTensor) -> RowTensor:
    if node.primitive in (r.largest, r.smallest):
        _need_elements(code, node, x, node.attrs["axes"])
    return fold_axes(code, node.primitive, x, node.attrs["axes"])


def position(code: Code, node: Node, x: RowTensor) -> RowTensor:
    """The first of the largest or the smallest, among which NaN wins."""
    axes, sign = [node.attrs["axis"]], ">" if node.primitive is r.argmax else "<"
    _need_elements(code, node, x, axes)
    x = cheap(code, map_template("{0} ? 1 : 0", "int8", [x]) if x.dtype == "bool" else x)
    kept, reduced = _split(x, axes)
    result = allocate(code, "int64", kept)
    with code.each(kept) as outer:
        best = code.variable(x.java_type, x.at(_merge_indices(axes, outer, ["0"])))
        at = code.variable("int", 0)
        with code.each(reduced) as inner:
            item = code.variable(x.java_type, x.at(_merge_indices(axes, outer, inner)))
            wins = f"{item} {sign} {best} || {item} != {item} && {best} == {best}"
            code.emit(f"if ({wins}) {{ {best} = {item}; {at} = {inner[0]}; }}")
        code.emit(f"{result.at(outer)} = {at};")
    return result


def top_k(code: Code, node: Node, x: RowTensor) -> RowTensor:
    """Each element is inserted among the best so far."""
    k, axis, x = node.attrs["k"], node.attrs["axis"], cheap(code, x)
    kept, reduced = _split(x, [axis])
    (size,) = reduced
    size = min(k, size) if isinstance(size, int) else code.variable("int", f"Math.min({k}, {size})")
    result = allocate(code, "int64", [*x.shape[:axis], size, *x.shape[axis + 1 :]])
    with code.each(kept) as outer, code.each(reduced) as (i,):
        item = code.variable(x.java_type, x.at(_merge_indices([axis], outer, [i])))
        at, other = code.variable("int", f"Math.min({i}, {size})"), code.variable(x.java_type)
        here, before = (result.at(_merge_indices([axis], outer, [j])) for j in (at, f"({at} - 1)"))
        high, low = (item, other) if node.attrs["largest"] else (other, item)
        code.emit(
            f"for (; {at} > 0; {at}--) {{"
            f" {other} = {x.at(_merge_indices([axis], outer, [f'((int) {before})']))};"
            f" if (!({high} > {low} || {high} != {high} && {low} == {low})) break;"
            f" if ({at} < {size}) {here} = {before}; }}"
            f" if ({at} < {size}) {here} = {i};"
        )
    return result


def inserts_top_k(node: Node) -> bool:
    return bool(node.inputs[0].dtype in NUMBER and node.attrs["k"] <= _MOST_INSERTED)


def decompose(code: Code, node: Node, x: RowTensor) -> RowTensor:
    axis = node.attrs["axis"]

    def apply(primitive: Primitive, *operands: Any) -> RowTensor:
        if not primitive.elementwise:
            found = fold_axes(code, primitive, operands[0], [axis])
            shape = [*x.shape[:axis], 1, *x.shape[axis + 1 :]]
            return found.view_as(shape, lambda i: [*i[:axis], *i[axis + 1 :]])
        given = [y if isinstance(y, RowTensor) else scalar(x.dtype, str(y)) for y in operands]
        y = map_template(find_template(primitive, x.dtype), x.dtype, broadcast(code, node, given))
        return store_tensor(code, y) if primitive.cost == "transcendental" else y

    assert node.primitive.decomposition
    return node.primitive.decomposition(apply, cheap(code, x))


def cumsum(code: Code, node: Node, x: RowTensor) -> RowTensor:
    axes, result = [node.attrs["axis"]], allocate(code, x.dtype, x.shape)
    kept, reduced = _split(x, axes)
    with code.each(kept) as outer:
        total = code.variable(*(("double", "-0.0") if x.dtype in FLOAT else ("long", "0")))
        with code.each(reduced) as inner:
            index = _merge_indices(axes, outer, inner)
            code.emit(f"{total} += {x.at(index)};")
            code.emit(f"{result.at(index)} = {narrow_to(x.dtype, total)};")
    return result
