"""Modules made of other modules."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from bigops.core.errors import GraphError
from bigops.modules.module import Module, as_activity
from bigops.nn.tables import JoinTable, table_of

__all__ = ["Concat", "ConcatTable", "MapTable", "ParallelTable", "Sequential"]

Child = Callable[..., Any]
_Self = TypeVar("_Self", bound="Container")


class Container(Module):
    """Children in order: modules, or functions of one value or Table."""

    def __init__(self, *modules: Child) -> None:
        self.modules: list[Child] = []
        for module in modules:
            self.add(module)

    def add(self: _Self, module: Child) -> _Self:
        """Append a child, and return this container."""
        if isinstance(module, type) or not callable(module):
            raise GraphError(
                f"{type(self).__name__}: a child is a module or a function, but got {module!r}. "
                "Pass instances one by one, such as nn.ReLU()."
            )
        self.modules.append(module)
        return self

    def __len__(self) -> int:
        return len(self.modules)

    def __iter__(self) -> Iterator[Child]:
        return iter(self.modules)

    def __getitem__(self, index: int) -> Child:
        return self.modules[index]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.modules))})"

    def _children(self) -> list[Child]:
        if not self.modules:
            raise GraphError("has no children. Pass them to the constructor, or to add.")
        return self.modules


class Sequential(Container):
    """Each child on the result of the one before.

    >>> import bigops as bo
    >>> float(Sequential(bo.abs).add(bo.sqrt).forward(-9.0))
    3.0
    """

    def apply(self, input: Any) -> Any:
        for module in self.modules:
            input = as_activity(module(input))
        return input


class ConcatTable(Container):
    """A Table of each child's result on the same input."""

    def apply(self, input: Any) -> Any:
        return as_activity(tuple(module(input) for module in self._children()))


class Concat(ConcatTable):
    """Each child's result on the same input, joined along `dimension`."""

    def __init__(self, dimension: int, *modules: Child) -> None:
        if callable(dimension):
            raise GraphError("Concat: the first argument is the axis, as in Concat(0, a, b).")
        super().__init__(*modules)
        self.dimension = dimension

    def apply(self, input: Any) -> Any:
        return JoinTable(self.dimension).apply(super().apply(input))


class ParallelTable(Container):
    """Child i on entry i of a Table."""

    def apply(self, input: Any) -> Any:
        entries, modules = table_of(input).items(), self._children()
        if len(entries) != len(modules):
            raise GraphError(
                f"has {len(modules)} children, but got a Table of {len(entries)}. "
                "Pass one entry for each child."
            )
        pairs = zip(entries, modules, strict=True)
        return as_activity({key: module(entry) for (key, entry), module in pairs})


class MapTable(Container):
    """One child, with one set of weights, on every entry of a Table."""

    def apply(self, input: Any) -> Any:
        module, *extra = self._children()
        if extra:
            raise GraphError(f"takes one child, but has {len(self)}. Use ParallelTable.")
        return as_activity({key: module(entry) for key, entry in table_of(input).items()})
