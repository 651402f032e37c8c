"""Choosing the cheapest plan for a function that each row can run alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Final

from bigops.backends import accelerate, jvm, sql
from bigops.core.errors import GraphError
from bigops.core.function import Function, ancestors, close_over
from bigops.core.ir import Node, Value
from bigops.core.signature import Signature
from bigops.core.types import TEXT, TensorType
from bigops.data.feeds import Feed
from bigops.explain.steps import Step, node_name, steps
from bigops.planner import costs
from bigops.planner.branches import share_held
from bigops.planner.cuts import Cut, Cutter
from bigops.planner.plan import Cluster, Plan, Stage
from bigops.planner.settings import Settings
from bigops.runtime.driver import needs_dataset, per_row
from bigops.transforms.composites import expand_composites
from bigops.transforms.regions import Options

_MOST_SQL_NODES: Final = 200  # Past this, Spark takes longer to plan the query than to run it.
_MOST_SQL_LEVELS: Final = 24

Result = tuple[Value, bool]  # And whether it is packed.


def is_packed(tensor: TensorType, layout: str) -> bool:
    return layout == "packed" and tensor.ndim > 0 and tensor.dtype not in TEXT


def choose(function: Function, feeds: Sequence[Feed], settings: Settings, cluster: Cluster) -> Plan:
    """The plan for `function`, with one feed for each parameter."""
    packed = [is_packed(value.type, settings.layout) for value in function.results]
    engine = settings.engine
    if engine in ("arrow", "pandas"):
        cluster = replace(cluster, python_engine=engine)

    def whole(*engines: str, reason: str = "") -> Plan | str:
        builder = _Builder(function, feeds, cluster)
        obstacle = builder.add(engines, list(zip(function.results, packed, strict=True)), reason)
        return obstacle or builder.plan(packed)

    if engine != "auto" or settings.device != "cpu":
        asked = f"engine={engine!r}" if settings.device == "cpu" else "the GPU"
        plan = whole(
            cluster.python_engine if engine == "auto" else engine, reason=f"{asked} was asked for"
        )
        if isinstance(plan, str):
            raise GraphError(f'{asked} fails, as {plan}. Use engine="auto" to run that in Python.')
        return plan
    inside = whole("catalyst", "jvm")
    why = inside if isinstance(inside, str) else "whole batches are quicker than single rows here"
    plans = [inside, whole(cluster.python_engine, reason=why)]
    # No plan that enters Python can beat one that costs less than entering it.
    if cluster.no_jvm and isinstance(inside, str):
        plans.append(_by_output(function, feeds, packed, cluster, why))
    elif not cluster.no_jvm and (isinstance(inside, str) or inside.cost > costs.PYTHON.stage):
        plans += _plan_mixed(function, feeds, packed, cluster, why)
    return min((plan for plan in plans if isinstance(plan, Plan)), key=lambda plan: plan.cost)


def outline(signature: Signature) -> Step:
    """The steps of a graph on columns of its inputs' own types, before any pass has run."""
    function = per_row(signature)
    if needs_dataset(signature):
        return Step("graph", steps=steps(accelerate(function, Options())))
    feeds = [replace(Feed.exactly(v.name, v.type), trusted=False) for v in signature.inputs]
    plan = choose(function, feeds, Settings(), Cluster())
    return Step("graph", steps=tuple(step for stage in plan.stages for step in stage.steps()))


def _readable(feed: Feed) -> bool:
    return all(kind.dtype in jvm.JAVA_TYPES for kind in (feed.wanted, feed.packed or feed.wanted))


def packs(tensor: TensorType) -> bool:
    """Whether the JVM can write it as bytes whose length tells its shape."""
    plain = (
        tensor.dtype in jvm.JAVA_TYPES and tensor.shape.count(None) < 2 and 0 not in tensor.shape
    )
    return plain and is_packed(tensor, "packed")


def _by_output(
    function: Function, feeds: Sequence[Feed], packed: Sequence[bool], cluster: Cluster, why: str
) -> Plan | str:
    """The plan for a Spark without generated Java: SQL takes the results that it can."""
    inside: list[Result] = []
    outside: list[Result] = []
    for result in zip(function.results, packed, strict=True):
        refused = _Builder(function, feeds, cluster).add(("catalyst", "jvm"), [result])
        (outside if refused else inside).append(result)
    builder = _Builder(function, feeds, cluster)
    return (
        builder.add(("catalyst", "jvm"), inside)
        or builder.add((cluster.python_engine,), outside, why)
        or builder.plan(packed)
    )


def _plan_mixed(
    function: Function, feeds: Sequence[Feed], packed: Sequence[bool], cluster: Cluster, why: str
) -> Iterator[Plan | str]:
    """Plans in which the JVM prepares what Python needs, or only packs it."""
    fed = dict(zip(function.params, feeds, strict=True))

    def cost_if_prepared(value: Value) -> float:
        made = Feed.exactly("", value.type, packs(value.type))
        return costs.crossing_cost(made) + costs.read_cost(made)

    def direct(value: Value) -> bool:
        feed = fed.get(value)
        return bool(
            feed and (not _readable(feed) or costs.crossing_cost(feed) <= cost_if_prepared(value))
        )

    cutter = Cutter(
        cluster.vector_api,
        lambda v: costs.crossing_cost(fed[v]) if direct(v) else cost_if_prepared(v),
    )
    unreadable = {param for param, feed in fed.items() if not _readable(feed)}
    if heavy := sorted({node_name(n) for n in function.nodes if cutter.heavy(n)}):
        named = ", ".join(heavy).replace("switch", "a branch, whose own rows alone cross")
        why = why if "cannot" in why else f"whole batches are quicker for {named}"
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
        builder = _Builder(cut.function, feeds, cluster)
        yield (
            builder.add(
                ("catalyst", "jvm"),
                early,
                "it prepares what Python needs, and does the rest that is cheap",
            )
            or builder.add((cluster.python_engine,), own, why)
            or builder.add(("catalyst", "jvm"), late, "it joins the branches")
            or builder.plan(packed)
        )


def _reads(function: Function, nodes: set[Node] | frozenset[Node]) -> list[Value]:
    """The per-row values that `nodes` take from outside."""
    inputs = (value for node in function.nodes if node in nodes for value in node.inputs)
    return list(dict.fromkeys(v for v in inputs if v.node not in nodes and not v.type.shared))


class _Builder:
    """Adds one stage after another. Each computes what no column holds yet."""

    def __init__(self, function: Function, feeds: Sequence[Feed], cluster: Cluster) -> None:
        self._function, self._cluster = function, cluster
        self._columns, self._stages = list(feeds), list[Stage]()
        self._sources = {param: i for i, param in enumerate(function.params)}
        self._made: dict[Value, dict[bool, int]] = {}

    def _place(self, value: Value, in_python: bool) -> int:
        forms = self._made.get(value, {})
        place = forms.get(in_python, forms.get(not in_python))
        return self._sources[value] if place is None else place

    def add(
        self, engines: Sequence[str], results: Sequence[Result], reason: str = ""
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
        found = [
            self._make_stage(engine, function, read, packed, reason, len(engines) > 1)
            for engine in engines
        ]
        stages = [stage for stage in found if isinstance(stage, Stage)]
        if not stages:
            return str(found[-1])
        self._stages.append(min(stages, key=lambda stage: stage.cost))
        for value, form in results:
            self._made.setdefault(value, {})[form] = len(self._columns)
            name = self._columns[self._sources[value]].name if value in self._sources else None
            self._columns.append(
                Feed.exactly(name or f"{node_name(value.node)} result", value.type, form)
            )
        return None

    def _make_stage(
        self,
        engine: str,
        function: Function,
        read: Sequence[Value],
        packed: tuple[bool, ...],
        reason: str,
        optional: bool,
    ) -> Stage | str:
        in_python = engine in ("arrow", "pandas")
        operands = tuple(self._place(value, in_python) for value in read)
        feeds = [self._columns[i] for i in operands]
        made = [
            Feed.exactly("", v.type, form) for v, form in zip(function.results, packed, strict=True)
        ]
        if in_python:
            cost = costs.PYTHON.stage + costs.compute_cost(function, costs.PYTHON)
            cost += sum(map(costs.crossing_cost, made))
            cost += sum(
                costs.crossing_cost(f) * share_held(v) for f, v in zip(feeds, read, strict=True)
            )
            return Stage(engine, reason, function, operands, packed, cost)
        function = expand_composites(function)
        found = (
            _in_sql(function, feeds, packed, optional)
            if engine == "catalyst"
            else self._in_jvm(function, feeds, made)
        )
        if isinstance(found, str):
            return found
        form = "Spark SQL" if engine == "catalyst" else "generated Java"
        reason = reason or f"{form} can express it, so no row leaves the JVM"
        return Stage(engine, reason, function, operands, packed, found)

    def _in_jvm(
        self, function: Function, feeds: Sequence[Feed], made: Sequence[Feed]
    ) -> float | str:
        if self._cluster.no_jvm:
            return f"the JVM engine cannot be used: {self._cluster.no_jvm}"
        columns = (
            f"the dtype of the column {feed.name!r}" for feed in feeds if not _readable(feed)
        )
        if obstacle := jvm.obstacle(function) or next(columns, None):
            return f"the JVM engine cannot express {obstacle}"
        work = costs.compute_cost(function, costs.JVM, self._cluster.vector_api)
        return costs.JVM.stage + work + sum(map(costs.read_cost, [*feeds, *made]))

    def plan(self, packed: Sequence[bool]) -> Plan:
        pairs = zip(self._function.results, packed, strict=True)
        results = tuple(self._made[value][form] for value, form in pairs)
        return Plan(tuple(self._stages), tuple(self._columns), results)


def _in_sql(
    function: Function, feeds: list[Feed], packed: Sequence[bool], optional: bool
) -> float | str:
    if any(packed):
        return "Catalyst cannot write packed tensors"
    if optional and len(list(function.walk())) > _MOST_SQL_NODES:
        return "Catalyst would need too long a query"
    query = sql.survey(function, feeds)
    if isinstance(query, str):
        return f"Catalyst cannot express {query}"
    if optional and len(query.levels) > _MOST_SQL_LEVELS:
        return f"Catalyst would need {len(query.levels)} nested projections"
    return costs.in_sql(function, query, feeds)
