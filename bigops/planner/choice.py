"""Choosing the cheapest plan for a function that each row can run alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Final

from bigops.analysis.names import name_node
from bigops.backends import jvm
from bigops.core.errors import GraphError, Option, list_items
from bigops.core.function import Function, ancestors, close_over
from bigops.core.ir import Node, Value
from bigops.core.types import TEXT, TensorType
from bigops.data.feeds import Feed
from bigops.planner import costs
from bigops.planner.branches import share_held
from bigops.planner.cuts import Cut, Cutter
from bigops.planner.engine import Engine, Engines, Work
from bigops.planner.plan import Plan, Stage
from bigops.transforms.composites import expand_composites

_STAYS: Final = "no row then leaves the JVM"

Result = tuple[Value, bool]  # And whether it is packed.


def is_packed(tensor: TensorType, layout: str) -> bool:
    return layout == "packed" and tensor.ndim > 0 and tensor.dtype not in TEXT


def choose(function: Function, feeds: Sequence[Feed], layout: str, engines: Engines) -> Plan:
    """The plan for `function`, with one feed for each parameter."""
    packed = [is_packed(value.type, layout) for value in function.results]

    def whole(among: Sequence[Engine], reason: str = "") -> Plan | str:
        builder = _Builder(function, feeds)
        obstacle = builder.add(among, list(zip(function.results, packed, strict=True)), reason)
        return obstacle or builder.plan(packed)

    python = [engines.python] if engines.python else []
    if engines.request:
        plan = whole([*engines.inside, *python], f"{engines.request} was asked for")
        if isinstance(plan, str):
            raise GraphError(
                f"{engines.request} fails, as {plan}. Use ",
                Option("engine", "auto"),
                " to run that in Python.",
            )
        return plan
    inside = whole(engines.inside)
    why = (
        inside if isinstance(inside, str) else "this work is quicker there, even with the crossing"
    )
    plans = [inside, whole(python, why)]
    # No plan that enters Python can beat one that costs less than entering it.
    if not engines.java and isinstance(inside, str):
        plans.append(_plan_by_output(function, feeds, packed, engines.inside, python, why))
    elif engines.java and (isinstance(inside, str) or inside.cost > costs.PYTHON.stage):
        plans += _plan_mixed(function, feeds, packed, engines, why)
    return min((plan for plan in plans if isinstance(plan, Plan)), key=lambda plan: plan.cost)


def packs(tensor: TensorType) -> bool:
    """Whether the JVM can write it as bytes whose length tells its shape."""
    plain = (
        tensor.dtype in jvm.JAVA_TYPES and tensor.shape.count(None) < 2 and 0 not in tensor.shape
    )
    return plain and is_packed(tensor, "packed")


def _plan_by_output(
    function: Function,
    feeds: Sequence[Feed],
    packed: Sequence[bool],
    inside: Sequence[Engine],
    python: Sequence[Engine],
    why: str,
) -> Plan | str:
    """The plan for a Spark without generated Java: SQL takes the results that it can."""
    taken: list[Result] = []
    left: list[Result] = []
    for result in zip(function.results, packed, strict=True):
        (left if _Builder(function, feeds).add(inside, [result]) else taken).append(result)
    builder = _Builder(function, feeds)
    return builder.add(inside, taken) or builder.add(python, left, why) or builder.plan(packed)


def _plan_mixed(
    function: Function, feeds: Sequence[Feed], packed: Sequence[bool], engines: Engines, why: str
) -> Iterator[Plan | str]:
    """Plans in which the JVM prepares what Python needs, or only packs it."""
    assert engines.java and engines.python
    fed = dict(zip(function.params, feeds, strict=True))

    def cost_if_prepared(value: Value) -> float:
        made = Feed.exactly("", value.type, packs(value.type))
        return costs.crossing_cost(made) + costs.read_cost(made)

    def direct(value: Value) -> bool:
        feed = fed.get(value)
        return bool(
            feed
            and (not jvm.can_read(feed) or costs.crossing_cost(feed) <= cost_if_prepared(value))
        )

    cutter = Cutter(
        engines.java,
        lambda v: costs.crossing_cost(fed[v]) if direct(v) else cost_if_prepared(v),
    )
    unreadable = {param for param, feed in fed.items() if not jvm.can_read(feed)}
    if heavy := sorted({name_node(n) for n in function.nodes if cutter.heavy(n)}):
        named = list_items(heavy, 5).replace("switch", "the heavy side of a branch")
        why = why if "cannot" in why else f"it is quicker there for {named}"
    for cut in (cutter.cut(function, unreadable), Cut(function, frozenset(), frozenset())):
        results = list(zip(cut.function.results, packed, strict=True))
        middle = {n for n in cut.function.nodes if n not in cut.before and n not in cut.after}
        middle = {node for node in middle if not all(v.type.shared for v in node.outputs)}
        # What no earlier stage makes is Python's: shared values, and columns that pass through.
        late = [r for r in results if r[0].node in cut.after]
        early = [r for r in results if r[0].node in cut.before]
        own = [r for r in results if r[0].node not in cut.after and r[0].node not in cut.before]
        read_after = _reads(cut.function, cut.after)
        own += [(value, False) for value in read_after if value.node in middle]
        early += [(value, False) for value in read_after if value.node in cut.before]
        crossing = [*_reads(cut.function, middle), *(v for v, _ in own if v in fed)]
        early += [(value, packs(value.type)) for value in crossing if not direct(value)]
        if not (early and own):
            continue
        builder = _Builder(cut.function, feeds)
        yield (
            builder.add(
                engines.inside,
                early,
                "it prepares what Python needs, and does the rest that is cheap",
            )
            or builder.add([engines.python], own, why)
            or builder.add(engines.inside, late, "it joins the branches")
            or builder.plan(packed)
        )


def _reads(function: Function, nodes: set[Node] | frozenset[Node]) -> list[Value]:
    """The per-row values that `nodes` take from outside."""
    inputs = (value for node in function.nodes if node in nodes for value in node.inputs)
    return list(dict.fromkeys(v for v in inputs if v.node not in nodes and not v.type.shared))


class _Builder:
    """Adds one stage after another. Each computes what no column holds yet."""

    def __init__(self, function: Function, feeds: Sequence[Feed]) -> None:
        self._function = function
        self._columns, self._stages = list(feeds), list[Stage]()
        self._sources = {param: i for i, param in enumerate(function.params)}
        self._made: dict[Value, dict[bool, int]] = {}

    def _place(self, value: Value, in_python: bool) -> int:
        forms = self._made.get(value, {})
        place = forms.get(in_python, forms.get(not in_python))
        return self._sources[value] if place is None else place

    def add(
        self, engines: Sequence[Engine], results: Sequence[Result], reason: str = ""
    ) -> str | None:
        """Add the stage on the cheapest of `engines`, or say why the last cannot run it."""
        if not results:
            return None
        whole = not self._stages and len(results) == len(self._function.results)
        if not (
            whole and all(a is b for (a, _), b in zip(results, self._function.results, strict=True))
        ):
            results = list({(id(value), form): (value, form) for value, form in results}.values())
        values, packed = [value for value, _ in results], tuple(form for _, form in results)

        def is_column(value: Value) -> bool:
            return value in self._sources or (value in self._made and not value.type.shared)

        inside = set(ancestors(values, is_column))
        (function,), read = close_over([values], inside.__contains__)
        made = [Feed.exactly("", value.type, form) for value, form in results]
        shares, optional = list(map(share_held, read)), len({each.name for each in engines}) > 1
        stages, obstacle, expanded = [], "", expand_composites(function)
        for engine in engines:
            operands = tuple(self._place(value, engine.in_python) for value in read)
            # Only a Python worker has a back end that takes an imported operator whole.
            own = function if engine.in_python else expanded
            cost = engine.price(
                Work(own, [self._columns[i] for i in operands], made, shares, optional)
            )
            if isinstance(cost, str):
                obstacle = cost
            else:
                stages.append(Stage(engine, reason or _STAYS, own, operands, packed, cost))
        if not stages:
            return obstacle
        self._stages.append(min(stages, key=lambda stage: stage.cost))
        for value, form in results:
            self._made.setdefault(value, {})[form] = len(self._columns)
            self._columns.append(Feed.exactly(self._name_column(value), value.type, form))
        return None

    def _name_column(self, value: Value) -> str:
        if value in self._sources:
            return self._columns[self._sources[value]].name
        return f"the result of {name_node(value.node)}"

    def plan(self, packed: Sequence[bool]) -> Plan:
        pairs = zip(self._function.results, packed, strict=True)
        results = tuple(self._made[value][form] for value, form in pairs)
        return Plan(tuple(self._stages), tuple(self._columns), results)
