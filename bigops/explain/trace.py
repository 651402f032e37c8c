"""Following one row through a graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np

from bigops.analysis.names import name_node
from bigops.core import tree
from bigops.core.columns import Column, pieces
from bigops.core.errors import GraphError
from bigops.core.function import Function
from bigops.core.interpreter import Batch
from bigops.core.ir import Node, Value
from bigops.core.leaves import CONSTANT
from bigops.core.signature import Signature
from bigops.core.types import FLOAT
from bigops.primitives.control.flow import switch
from bigops.primitives.dataset.over_rows import reduces_rows
from bigops.runtime.memory import MemoryDataset
from bigops.transforms.regions import Options

_SHOWN: Final = 8  # Elements of a tensor.


@dataclass(frozen=True, repr=False)
class Trace:
    """What happened to one row.

    values: each input, layer and output by name, in the order of computing. A null is ``None``.
    branches: the way that the row took at each branch, and the turns of each loop.
    first_null, first_nan: where the one that reaches an output arose, or else the earliest.
    error: why it is a bad row, and where.
    """

    values: dict[str, Any]
    branches: list[str]
    first_null: str | None
    first_nan: str | None
    error: str | None

    def __repr__(self) -> str:
        lines = [f"{name} = {_show_value(value)}" for name, value in self.values.items()]
        notes = {"first null": self.first_null, "first NaN": self.first_nan, "bad row": self.error}
        return "\n".join([*lines, *self.branches, *(f"{k}: {v}" for k, v in notes.items() if v)])


def _show_value(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return "null" if value is None else repr(value) if isinstance(value, str) else str(value)
    items = np.array2string(value.reshape(-1), 10_000, 6, separator=", ", threshold=_SHOWN)
    return items if value.ndim == 1 and value.size <= _SHOWN else f"{items} of {list(value.shape)}"


def _cell(column: Column) -> Any:
    return next((data[0] for _, data in pieces(column, 1)), None)


def _flaw(value: Value, cell: Any) -> str | None:
    if cell is None:
        return "null"
    return "NaN" if value.dtype in FLOAT and np.isnan(cell).any() else None


class _Recorder(Batch):
    """A batch of one row, which keeps what it sees. `places` says what each outer node is for."""

    def __init__(self, places: Mapping[Node, str]) -> None:
        super().__init__(1, {})
        self.cells: dict[Value, Any] = {}
        self.causes: dict[Value, tuple[str, str]] = {}  # A flaw, and where it arose.
        self.earliest: dict[str, str] = {}
        self.turns: Counter[tuple[Node, Function]] = Counter()
        self.where: dict[Node, str] = {}
        self.failure: str | None = None
        self._places = places
        self._running: list[Node] = []

    def note(self, value: Value, column: Column, sources: Sequence[Value], where: str) -> None:
        self.cells[value] = cell = _cell(column)
        if not (flaw := _flaw(value, cell)):
            self.causes.pop(value, None)
            return
        inherited = (cause for v in sources if (cause := self.causes.get(v)) and cause[0] == flaw)
        self.causes[value] = next(inherited, (flaw, where))
        if value.node.primitive is not CONSTANT:  # A table may hold a NaN that no row reads.
            self.earliest.setdefault(*self.causes[value])

    def run(self, function: Function, args: Sequence[Column]) -> list[Column]:
        if self._running:
            node = self._running[-1]
            self.turns[node, function] += 1
            carried = node.attrs["body"].results if "body" in node.attrs else ()
            operands = node.inputs[len(node.inputs) - len(args) :]
            for i, (param, arg) in enumerate(zip(function.params, args, strict=True)):
                self.note(param, arg, [operands[i], *carried[i : i + 1]], self.where[node])
        return super().run(function, args)

    def apply(self, node: Node, columns: Sequence[Column]) -> Sequence[Column]:
        self._running.append(node)
        name = "if" if _is_if(node) else name_node(node)
        self.where[node] = where = f"{name} in {self._places[self._running[0]]}"
        results = super().apply(node, columns)
        self._running.pop()
        if self.errors and not self.failure:
            self.failure = f"{where}: {self.errors[0]}"
        taken = [body for body in _choices(node) if self.turns[node, body]]
        for i, (value, column) in enumerate(zip(node.outputs, results, strict=True)):
            self.note(value, column, [*(body.results[i] for body in taken), *node.inputs], where)
        return results

    def branches(self) -> list[str]:
        lines = []
        for node, where in self.where.items():
            counts = [self.turns[node, body] for body in _choices(node)]
            if node.primitive is switch:
                names = (
                    ["else", "then"] if _is_if(node) else map("case {}".format, range(len(counts)))
                )
                ways = [
                    w if n == 1 else f"{w} {n} times"
                    for w, n in zip(names, counts, strict=True)
                    if n
                ]
                lines.append(f"{where}: {', '.join(ways) or 'no branch'}")
            elif counts:
                lines.append(f"{where}: {counts[0]} turns")
        return lines


def _is_if(node: Node) -> bool:
    return node.primitive is switch and node.inputs[0].dtype == "bool"


def _choices(node: Node) -> Sequence[Function]:
    """The bodies whose results may become the node's."""
    if node.primitive is switch:
        return list(node.attrs["branches"])
    return [node.attrs["body"]] if "test" in node.attrs else []


def trace(signature: Signature, row: Any) -> Trace:
    """Run `row`, which has a value by the name of each input, in the interpreter."""
    function, _ = signature.to_parts()
    if any(map(reduces_rows, function.walk())):
        raise GraphError("trace: the graph depends on other rows. Call graph.freeze first.")
    row = row.asDict() if hasattr(row, "asDict") else row
    if not hasattr(row, "keys"):
        raise GraphError('trace takes one row by input name, such as {"x": 1}, or a Spark Row.')
    inputs = [value for value in signature.inputs if value in function.used]
    every = replace(signature, outputs={str(i): value for i, value in enumerate(inputs)})
    rows = {name: [row[name]] for name in row.keys()}  # noqa: SIM118
    reader = MemoryDataset.of(every, rows, "null", Options(), None)
    columns, read = reader.run(Function(tuple(inputs), tuple(inputs)))

    named = [(name, value, f"layer {name!r}") for name, value in signature.layers.items()]
    for name, output in signature.outputs.items():
        leaves = tree.leaves(output)
        for i, value in enumerate(leaves, 1):
            own = name if isinstance(output, Value) else f"{name}[{i}]"
            named.append((own, value, f"output {own!r}"))
    recorder = _Recorder(_places(function, named))
    for value, column in zip(inputs, columns, strict=True):
        recorder.note(value, column, [], f"input {value.name!r}")
    recorder.run(Function(tuple(inputs), function.results), columns)

    values = {value.name: recorder.cells[value] for value in inputs}
    for name, value, _ in sorted(named, key=lambda entry: entry[1].node.serial):
        values[name] = recorder.cells[value]
    reaching = [recorder.causes[v] for v in signature.function.results if v in recorder.causes]
    first = recorder.earliest | dict(reversed(reaching))
    error = (read.errors or {}).get(0) or recorder.failure
    return Trace(values, recorder.branches(), first.get("null"), first.get("NaN"), error)


def _places(function: Function, named: Sequence[tuple[str, Value, str]]) -> dict[Node, str]:
    """For each node, the first layer or output that it is computed for."""
    places = {value.node: (value.node.serial, place) for _, value, place in named}
    for node in reversed(function.nodes):
        for operand in (value.node for value in node.inputs):
            places[operand] = min(places.get(operand, places[node]), places[node])
    return {node: place for node, (_, place) in places.items()}
