"""Modules made of other modules."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from bigops.core.errors import GraphError
from bigops.modules.module import Module, as_activity

__all__ = ["Sequential"]

Step = Callable[..., Any]
_Self = TypeVar("_Self", bound="Container")


class Container(Module):
    """Children in order: modules, or functions of one value or Table."""

    def __init__(self, *modules: Step) -> None:
        self.modules: list[Step] = []
        for module in modules:
            self.add(module)

    def add(self: _Self, module: Step) -> _Self:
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

    def __iter__(self) -> Iterator[Step]:
        return iter(self.modules)

    def __getitem__(self, index: int) -> Step:
        return self.modules[index]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.modules))})"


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
