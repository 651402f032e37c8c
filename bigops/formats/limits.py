"""The limits of a saved graph. They keep the work of loading in proportion to the file."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

from bigops.core.errors import ModelError
from bigops.core.function import Function, Rewrite
from bigops.core.ir import Node, Value

MAX_JSON_BYTES: Final = 64 << 20
MAX_NODES: Final = 500_000
MAX_NESTING: Final = 100  # Of lists and objects in the JSON.
MAX_RANK: Final = 64
MAX_ELEMENTS: Final = 1 << 48
_STEPS_PER_NODE: Final = 64
_FREE_STEPS: Final = 20_000


def check_size(json_bytes: int, nodes: int = 0) -> None:
    if json_bytes > MAX_JSON_BYTES or nodes > MAX_NODES:
        raise ModelError(
            f"it is too large. The limits are {MAX_NODES:,} nodes and {MAX_JSON_BYTES >> 20} MiB "
            "of description, not counting numeric arrays. Use a loop for what repeats."
        )


def too_deep() -> ModelError:
    return ModelError(f"it is too deep. Its description may nest {MAX_NESTING} levels.")


def check_nesting(document: Any) -> None:
    level = [document]
    for _ in range(MAX_NESTING):
        groups = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for group in groups for item in group if isinstance(item, dict | list)]
    if level:
        raise too_deep()


class Effort:
    """Counts the work of building a graph of so many `nodes`.

    Bodies may share nodes, and a loop's body is traced again whenever its state's type widens.
    Nested, either would take time exponential in the size of the file.
    """

    def __init__(self, nodes: int) -> None:
        self._left = _FREE_STEPS + _STEPS_PER_NODE * nodes

    def _spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise ModelError(
                "it is too deep. Its nested loops and branches unfold to more than "
                f"{_STEPS_PER_NODE} times its size. Nest fewer of them."
            )

    def check(self, built: Node | Function) -> None:
        """Called for each node and each body that is read."""
        if isinstance(built, Function):
            self._spend(len(built.nodes))
            return
        for shape in (value.shape for value in built.outputs):
            if len(shape) > MAX_RANK or math.prod(filter(None, shape)) > MAX_ELEMENTS:
                raise ModelError(
                    f"it is too large. A tensor from {built.primitive} has more than {MAX_RANK} "
                    f"axes or {MAX_ELEMENTS:,} elements."
                )

    def rules(self) -> Rewrite:
        """For `inline`: counts each body and each node that is traced, and changes none."""
        self._spend(1)

        def count(node: Node, inputs: Sequence[Value]) -> None:
            self._spend(1)

        return count
