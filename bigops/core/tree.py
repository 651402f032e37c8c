"""Nests of Tables, tuples and dictionaries, whose leaves are tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from bigops.core.ir import Value
from bigops.core.table import Key, Records, Table


def children(tree: Any) -> list[tuple[Key, Any]] | None:
    """The entries of a nest, or ``None`` for a leaf. A list of plain data is one tensor."""
    if isinstance(tree, Table | dict):
        return list(tree.items())
    nested = isinstance(tree, list) and any(isinstance(item, Value | Table) for item in tree)
    return list(enumerate(tree, 1)) if nested or isinstance(tree, tuple) else None


def leaves(tree: Any) -> list[Any]:
    entries = children(tree)
    return [tree] if entries is None else [leaf for _, item in entries for leaf in leaves(item)]


def map_leaves(fn: Callable[[Any], Any], tree: Any) -> Any:
    entries = children(tree)
    if entries is None:
        return fn(tree)
    mapped = {key: map_leaves(fn, item) for key, item in entries}
    return type(tree)(mapped) if isinstance(tree, Table | dict) else tuple(mapped.values())


def refill(like: Any, new_leaves: Iterable[Any]) -> Any:
    """A nest like `like`, holding `new_leaves`."""
    rest = iter(new_leaves)
    return map_leaves(lambda _: next(rest), like)


def outline(tree: Any) -> str:
    """The nesting alone, for comparing and for messages."""
    entries = children(tree)
    if entries is None:
        return "tensor"
    if isinstance(tree, Records):
        return f"records({', '.join(str(key) for key, _ in entries)})"
    return "{" + ", ".join(f"{key}: {outline(item)}" for key, item in entries) + "}"
