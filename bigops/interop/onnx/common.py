"""Adapters and small pieces that the tables of rules share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from bigops import functional as bo
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import FLOAT
from bigops.interop.adapters import AttributeAdapter, SourceNode, attribute
from bigops.interop.constant_folding import entries
from bigops.interop.onnx.tensors import dtype_of


def output_count(node: SourceNode) -> int:
    return node.output_count


def element_type(name: str) -> AttributeAdapter:
    """An optional attribute that holds one of ONNX's type codes, as a dtype or ``None``."""
    return attribute(name, None, lambda code: dtype_of(code) if code else None)


def list_argument(position: int, name: str = "", default: Any = None) -> AttributeAdapter:
    """A short list in an input, or in the attribute `name` where older opsets have it.

    Each entry is a number if it is known, and a scalar value if rows may differ in it.
    """

    def adapter(node: SourceNode) -> Any:
        node.consumed.add(position)
        if position < len(node.inputs) and node.inputs[position] is not None:
            return entries(node.inputs[position])
        return node.attribute(name, default) if name else default

    return adapter


def single(position: int, default: Any = None) -> AttributeAdapter:
    """An input of one element, as an entry of `list_argument`."""

    def adapter(node: SourceNode) -> Any:
        items = list_argument(position, default=[default])(node)
        if len(items) != 1:
            raise ModelError(f"input {position} must hold one number")
        return items[0]

    return adapter


def accepting(*kinds: type) -> Callable[[Any], Any]:
    """Marks a rule's function as one that also takes these things other than tensors."""

    def mark(function: Any) -> Any:
        function.accepts = kinds
        return function

    return mark


def are_known(items: Sequence[Any]) -> bool:
    """Whether all of these entries are numbers, the same for every row."""
    return not any(isinstance(item, Value) for item in items)


def axis_mask(axes: Sequence[Any], rank: int) -> Value:
    """For each of `rank` axes, whether it is among `axes`, which each row gives for itself."""
    given = bo.stack([bo.asarray(axis, "int64") for axis in axes])
    return bo.any(bo.take(bo.arange(rank), given)[:, None] == bo.arange(rank), 0)


def widen_float(x: Value, least: str = "float32") -> Value:
    return bo.cast(x, max(x.dtype, least, key=FLOAT.index))
