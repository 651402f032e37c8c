"""A function as a tree of steps, which explanations, profiles and pictures all show."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Final

from bigops.analysis.names import name_node
from bigops.backends import accelerate
from bigops.core.function import Function, bodies
from bigops.core.interpreter import Meter
from bigops.core.ir import Node
from bigops.core.leaves import CONSTANT, NULL_CONSTANT
from bigops.planner.plan import Stage
from bigops.primitives.control.composite import composite
from bigops.primitives.control.flow import switch
from bigops.primitives.control.library import library_step
from bigops.primitives.control.opaque import opaque
from bigops.primitives.dataset.over_rows import over_rows
from bigops.transforms.regions import Options, region
from bigops.transforms.selections import selection

# The nodes that run in the same place whichever engine has their neighbours.
_APART: Final = {
    opaque: ("onnxruntime", "it has no native mapping, so it runs one row at a time"),
    over_rows: ("driver", "it reduces over all rows"),
}


@dataclass(frozen=True, repr=False)
class Step:
    """A run of nodes on one engine, a branching or a loop, or one body of those.

    A body has no engine of its own, and `repeats` if it is a loop's. Profiles fill in `seconds`,
    and the `rows` that entered each body.
    """

    label: str
    engine: str = ""
    reason: str = ""
    steps: tuple[Step, ...] = ()
    seconds: float | None = None
    rows: int | None = None
    repeats: bool = False

    def __add__(self, other: Step) -> Step:
        """The profile of two parts of the data together."""
        return replace(
            self,
            steps=tuple(a + b for a, b in zip(self.steps, other.steps, strict=True)),
            seconds=None if self.seconds is None else self.seconds + (other.seconds or 0),
            rows=None if self.rows is None else self.rows + (other.rows or 0),
        )

    def walk(self) -> Iterator[Step]:
        """This step and all those inside it, in order."""
        yield self
        for step in self.steps:
            yield from step.walk()

    def measures(self, total: int | None) -> list[str]:
        """What a profile found, with the rows as a share of `total`."""
        found = []
        if self.rows is not None and self.repeats:
            found.append(f"{self.rows:,} runs ({self.rows / (total or 1):.1f} a row)")
        elif self.rows is not None:
            found.append(f"{self.rows:,} rows" + (f" ({self.rows / total:.1%})" if total else ""))
        return found if self.seconds is None else [*found, f"{1000 * self.seconds:,.1f} ms"]

    def inner_total(self, total: int | None) -> int | None:
        """What the shares inside are taken of: all rows, or in a loop all runs of its body."""
        return self.rows if self.repeats or total is None else total

    def lines(self, depth: int = 0, total: int | None = None) -> Iterator[str]:
        where = f" [{self.engine}{': ' * bool(self.reason)}{self.reason}]" if self.engine else ""
        yield ", ".join([f"{'  ' * depth}{self.label}{where}", *self.measures(total)])
        for step in self.steps:
            yield from step.lines(depth + 1, self.inner_total(total))

    def __repr__(self) -> str:
        return "\n".join(self.lines())


def steps(
    function: Function, engine: str = "numpy", meter: Meter | None = None, reason: str = ""
) -> tuple[Step, ...]:
    """What `function` does, in order, with neighbouring plain nodes as one step."""

    def seconds(nodes: Sequence[Node]) -> float | None:
        return sum(meter.seconds[node] for node in nodes) if meter else None

    def place(node: Node) -> tuple[str, str] | None:
        if node.primitive is library_step:
            return "its own library", node.attrs["reason"]
        return None if _nests(node) else _APART.get(node.primitive, (engine, ""))

    def expand_node(node: Node) -> Iterable[Step]:
        if node.primitive is not region:
            return [replace(_control(node, engine, meter), seconds=seconds([node]))]
        body, where, why = (node.attrs[name] for name in ("body", "backend", "reason"))
        if not any(map(_nests, body.nodes)):
            return [Step(_list_nodes(_work(body)), where, why, seconds=seconds([node]))]
        return steps(body, where, meter, "interpreted, to count the rows" if meter else why)

    found: list[Step] = []
    for where, group in itertools.groupby(_work(function), place):
        nodes = list(group)
        if where:
            found.append(Step(_list_nodes(nodes), *where, seconds=seconds(nodes)))
        else:
            found += (step for node in nodes for step in expand_node(node))
    if reason and found:
        found[0] = replace(found[0], reason=reason)
    return tuple(found)


def prepare_stage(stage: Stage, threads: int | None = None) -> tuple[Function, str]:
    """The stage's function as it runs, and what runs the nodes that are in no region."""
    if stage.in_python:
        return accelerate(stage.function, Options(threads or 1)), "numpy"
    return stage.function, stage.engine.name


def _nests(node: Node) -> bool:
    """Whether its bodies are shown. Those of a whole operator say nothing to a user."""
    return bool(bodies(node)) and node.primitive not in (composite, selection)


def _work(function: Function) -> list[Node]:
    return [node for node in function.nodes if node.primitive not in (CONSTANT, NULL_CONSTANT)]


def _control(node: Node, engine: str, meter: Meter | None) -> Step:
    branching, functions = node.primitive is switch, bodies(node)
    if not branching:
        label = node.primitive.name
        named = {name: f for name, f in node.attrs.items() if isinstance(f, Function)}
        named |= {f"stage {i}": f for i, f in enumerate(functions) if f not in named.values()}
    elif node.inputs[0].dtype == "bool":
        label, named = "if", {"then": functions[1], "else": functions[0]}
    else:
        label, named = "switch", {f"case {i}": body for i, body in enumerate(functions)}
    inner = tuple(
        Step(
            name,
            steps=steps(body, engine, meter),
            rows=meter.rows[body] if meter else None,
            repeats=not branching,
        )
        for name, body in named.items()
    )
    if branching and node.inputs[0].type.shared:
        return Step(label, "driver", "decided once for all rows", inner)
    return Step(label, engine, steps=inner)


def _list_nodes(nodes: Sequence[Node]) -> str:
    counts = Counter(map(name_node, nodes))
    return ", ".join(name if count == 1 else f"{count} x {name}" for name, count in counts.items())
