"""Importer rules: a source operator, its bigops operation, and adapters for its attributes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Protocol, runtime_checkable

from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.modules import Module

__all__ = [
    "AttributeAdapter",
    "Rule",
    "SourceNode",
    "attribute",
    "choice",
    "constant_input",
    "depending_on",
    "differs",
    "element",
    "equals",
    "fixed",
    "flag",
    "input_size",
]

_REQUIRED: Final[Any] = object()


@dataclass
class SourceNode:
    """One node of a model being imported, with its attributes as Python and NumPy values.

    It notes what the adapters read, so that nothing which changes the result is ignored.
    `known` gives the array behind an input that is constant, and ``None`` otherwise. `key`
    tells this node, row and iteration from any other, for random numbers.
    """

    op: str
    name: str
    attributes: Mapping[str, Any]
    inputs: Sequence[Any]
    known: Callable[[Value], Array | None]
    version: int = 0
    output_count: int = 1
    read: set[str] = field(default_factory=set)
    consumed: set[int] = field(default_factory=set)
    key: Sequence[Any] = ()

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        self.read.add(name)
        if name not in self.attributes and default is _REQUIRED:
            raise ModelError(f"the attribute {name!r} is missing")
        return self.attributes.get(name, default)

    def constant(self, position: int, default: Any = _REQUIRED) -> Any:
        """The array behind an input, which is then not passed on as an operand."""
        self.consumed.add(position)
        value = self.inputs[position] if position < len(self.inputs) else None
        if value is None and default is not _REQUIRED:
            return default
        if value is None or (array := self.known(value)) is None:
            raise ModelError(f"input {position} must be a constant")
        return array


@runtime_checkable
class AttributeAdapter(Protocol):
    """Gives one field of an operation from a source node. Any such function is an adapter."""

    def __call__(self, node: SourceNode, /) -> Any: ...


class Rule:
    """How a source operator is imported.

    `operation` is a Module class, made with the adapted fields and called on the operands, or a
    function of the operands with the fields as keywords. An absent optional operand is ``None``.
    `ignore` lists the attributes that cannot change the result.
    """

    def __init__(
        self,
        operation: Callable[..., Any],
        /,
        ignore: Any = (),  # Names. A narrower type would keep mypy from accepting `**fields`.
        **fields: AttributeAdapter,
    ) -> None:
        self.operation, self.ignore, self.fields = operation, frozenset(ignore), fields

    def __call__(self, node: SourceNode) -> Any:
        fields = {name: adapter(node) for name, adapter in self.fields.items()}
        if unread := sorted(node.attributes.keys() - node.read - self.ignore):
            raise ModelError(
                f"no adapter reads the attributes {unread}, which may change the result"
            )
        operands = [value for i, value in enumerate(node.inputs) if i not in node.consumed]
        while operands and operands[-1] is None:
            operands.pop()
        if isinstance(self.operation, type) and issubclass(self.operation, Module):
            return self.operation(**fields)(*operands)
        return self.operation(*operands, **fields)


def attribute(
    name: str, default: Any = _REQUIRED, convert: Callable[[Any], Any] | None = None
) -> AttributeAdapter:
    """The attribute itself, through `convert` unless it is ``None``."""

    def adapter(node: SourceNode) -> Any:
        value = node.attribute(name, default)
        return convert(value) if convert and value is not None else value

    return adapter


def flag(name: str, default: bool = False) -> AttributeAdapter:
    """A boolean, or an integer that stands for one."""
    return attribute(name, default, bool)


def fixed(value: Any) -> AttributeAdapter:
    """The same value for every node."""
    return lambda node: value


def equals(name: str, value: Any, default: Any = _REQUIRED) -> AttributeAdapter:
    """Whether the attribute is `value`."""
    return attribute(name, default, lambda found: found == value)


def differs(name: str, value: Any, default: Any = _REQUIRED) -> AttributeAdapter:
    """Whether the attribute is anything but `value`."""
    return attribute(name, default, lambda found: found != value)


def choice(
    name: str, options: Mapping[Any, Any] | Sequence[Any], default: Any = _REQUIRED
) -> AttributeAdapter:
    """One of `options`, or what they map it to: a string to an enum, or a code to a dtype."""

    def convert(value: Any) -> Any:
        if value not in options:
            raise ModelError(f"{name}={value!r} is not supported, only {list(options)}")
        return options[value] if isinstance(options, Mapping) else value

    return attribute(name, default, convert)


def element(
    name: str,
    index: int,
    fallback: int | None = None,
    default: Any = _REQUIRED,
    *,
    threshold: int | None = None,
) -> AttributeAdapter:
    """One item of a list, or the one at `fallback` if the list is shorter than `threshold`.

    By default that is when it has no item at `index`.
    """
    enough = max(index + 1, -index) if threshold is None else threshold

    def convert(items: Sequence[Any]) -> Any:
        at = index if fallback is None or len(items) >= enough else fallback
        if not -len(items) <= at < len(items):
            raise ModelError(f"{name}={list(items)} has no item {at}")
        return items[at]

    return attribute(name, default, convert)


def input_size(position: int, axis: int) -> AttributeAdapter:
    """The size of an input along an axis, such as a filter's height."""
    return lambda node: node.inputs[position].shape[axis]


def constant_input(position: int, default: Any = _REQUIRED) -> AttributeAdapter:
    """A constant input, as a Python number or list."""

    def adapter(node: SourceNode) -> Any:
        found = node.constant(position, default)
        return found if found is default else found.tolist()

    return adapter


def depending_on(
    key: AttributeAdapter, adapters: Mapping[Any, AttributeAdapter]
) -> AttributeAdapter:
    """The adapter that `key` picks, such as an index that depends on the layout."""

    def adapter(node: SourceNode) -> Any:
        if (found := key(node)) not in adapters:
            raise ModelError(f"{found!r} is not supported, only {list(adapters)}")
        return adapters[found](node)

    return adapter
