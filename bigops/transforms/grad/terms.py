"""Cotangents, and how they add up.

A row that sends nothing back along an edge, say because it took the other branch, sends null
rather than zero. Null stays null through every rule, where zero times infinity would be NaN.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from bigops import functional as fn
from bigops.core.ir import Value
from bigops.primitives.shape.layout import sum_to


@dataclass(frozen=True, eq=False)
class Term:
    """A contribution to a cotangent. If it is `partial`, null in a row stands for zero."""

    value: Value
    partial: bool = False

    def dense(self, like: Value) -> Value:
        return fn.fill_null(self.value, fn.zeros_like(like)) if self.partial else self.value


def add_terms(terms: Sequence[Term]) -> Term:
    total, *rest = sorted(terms, key=lambda term: term.partial)
    for term in rest:
        a, b = total.value, term.value
        if total.partial:
            total = Term(fn.fill_null(a + b, fn.fill_null(a, b)), partial=True)
        else:
            total = Term(fn.fill_null(a + b, a) if term.partial else a + b)
    return total


def unbroadcast(g: Value, like: Value) -> Value:
    """`g`, summed down to the shape of `like`."""
    if not like.type.static:
        return sum_to(g, like)
    extra = g.ndim - like.ndim
    if extra:
        g = fn.sum(g, range(extra))
    stretched = [i for i, size in enumerate(like.shape) if size == 1 and g.shape[i] != 1]
    return fn.ensure_shape(fn.sum(g, stretched, keepdims=True) if stretched else g, like.shape)


def null_with(x: Value, other: Value) -> Value:
    """`x`, broadcast against the float tensor `other`, and null in the rows where that is."""
    return fn.where(fn.isnan(other), x, x)
