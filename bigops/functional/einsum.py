"""Einstein summation, as transposes and matrix products."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from typing import Any

from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import as_values
from bigops.functional.arithmetic import matmul
from bigops.functional.manipulation import broadcast_to, permute_dims, reshape, shape
from bigops.primitives.math.reductions import total
from bigops.primitives.shape.indexing import gather, positions

__all__ = ["einsum"]

# A tensor, and a label for each of its axes. Those under an ellipsis count from its end.
Labelled = tuple[Value, list[str]]


def _labels(term: str, ndim: int | None, spread: int = 0) -> list[str]:
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term):
        raise GraphError(f"einsum: {term!r} must be letters, with at most one '...'.")
    before, dots, after = term.partition("...")
    if ndim is not None:
        spread = ndim - len(before + after)
        if spread < 0 or (spread and not dots):
            raise GraphError(f"einsum: {term!r} does not label a tensor of rank {ndim}.")
    return [*before, *(map(str, range(spread, 0, -1)) if dots else ()), *after]


def _arrange_axes(x: Value, labels: Sequence[str], order: Sequence[str]) -> Value:
    return x if list(labels) == list(order) else permute_dims(x, [*map(labels.index, order)])


def _diagonals(x: Value, labels: list[str]) -> Labelled:
    for label in dict.fromkeys(labels):
        if len(axes := [i for i, other in enumerate(labels) if other == label]) > 1:
            if len({x.shape[axis] for axis in axes} - {None}) > 1:
                raise GraphError(f"einsum: the axes {label!r} of {x.type} must have one size.")
            rest = [i for i in range(x.ndim) if i not in axes]
            index = positions(shape(x)[axes[0]])
            x = gather(permute_dims(x, axes + rest), *[index] * len(axes), axis=0)
            labels = [label, *(labels[i] for i in rest)]
    return x, labels


def _sum_unused_axes(x: Value, labels: list[str], kept: Collection[str]) -> Labelled:
    axes = tuple(i for i, label in enumerate(labels) if label not in kept)
    return total(x, axes=axes) if axes else x, [label for label in labels if label in kept]


def _contract(left: Labelled, right: Labelled, kept: Collection[str]) -> Labelled:
    (a, first), (b, second) = (
        _sum_unused_axes(*left, {*kept, *right[1]}),
        _sum_unused_axes(*right, {*kept, *left[1]}),
    )
    batch = [label for label in first if label in second and label in kept]
    inner = [label for label in first if label not in kept]
    rows = [label for label in first if label not in second]
    columns = [label for label in second if label not in first]
    of_a, of_b = dict(zip(first, shape(a), strict=True)), dict(zip(second, shape(b), strict=True))
    for label in inner:
        fixed = a.shape[first.index(label)], b.shape[second.index(label)]
        if None not in fixed and 1 not in fixed and fixed[0] != fixed[1]:
            raise GraphError(f"einsum: the axes {label!r} of {a.type} and {b.type} differ in size.")
        if fixed[0] == 1 != fixed[1]:
            a = broadcast_to(a, [*(of_a := {**of_a, label: of_b[label]}).values()])
        elif fixed[1] == 1 != fixed[0]:
            b = broadcast_to(b, [*(of_b := {**of_b, label: of_a[label]}).values()])

    def matrices(x: Value, sizes: dict[str, Any], *groups: list[str]) -> Value:
        x = _arrange_axes(x, list(sizes), [*batch, *groups[0], *groups[1]])
        merged = [math.prod(sizes[label] for label in group) for group in groups]
        plain = all(len(group) == 1 for group in groups)
        return x if plain else reshape(x, [*shape(x)[: len(batch)], *merged])

    product = matmul(matrices(a, of_a, rows, inner), matrices(b, of_b, inner, columns))
    if len(rows) != 1 or len(columns) != 1:
        sizes = [*(of_a[label] for label in rows), *(of_b[label] for label in columns)]
        product = reshape(product, [*shape(product)[:-2], *sizes])
    return product, [*batch, *rows, *columns]


def einsum(equation: str, *operands: Any) -> Value:
    """``numpy.einsum`` for one row. The operands are multiplied from left to right.

    >>> import bigops as bo
    >>> einsum("ij,kj->ik", bo.Input("a", "float32", (None, 3)), bo.Input("b", "float32", (5, 3)))
    <float32[?, 5] from matmul>
    """
    given, arrow, wanted = "".join(equation.split()).partition("->")
    terms, values = given.split(","), as_values(*operands)
    if len(terms) != len(values):
        raise GraphError(f"einsum: {equation!r} takes {len(terms)} operands, not {len(values)}.")
    parts = [(x, _labels(term, x.ndim)) for x, term in zip(values, terms, strict=True)]
    every = [label for _, labels in parts for label in labels]
    if not arrow:
        wanted = "..." + "".join(sorted(n for n in every if n.isalpha() and every.count(n) == 1))
    result = _labels(wanted, None, len({label for label in every if label.isdigit()}))
    if len(set(result) & set(every)) < len(result):
        raise GraphError(f"einsum: the result of {equation!r} repeats a label, or has a new one.")
    found, *rest = (_diagonals(*part) for part in parts)
    while rest:
        following, *rest = rest
        found = _contract(found, following, {*result, *(n for _, labels in rest for n in labels)})
    return _arrange_axes(*_sum_unused_axes(*found, result), result)
