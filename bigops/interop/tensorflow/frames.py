"""Version 1 control flow, rewritten as version 2's nodes that hold functions.

Enter, Merge, Switch, NextIteration and Exit around one LoopCond become a While. The remaining
Merges, with the Switches that feed them, become a Case.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Final

from bigops.core.errors import ModelError
from bigops.interop.tensorflow import protos
from bigops.interop.tensorflow.graphs import Endpoint, FunctionDef, NodeDef, check_depth, in_order

OPERATORS: Final = ("Enter", "Exit", "LoopCond", "Merge", "NextIteration", "Switch", "_SwitchN")
# The sides of Switches that a tensor is alive on, as (predicate, side).
Guards = frozenset[tuple[Endpoint, int]]


def _is(node: NodeDef | None, op: str) -> bool:
    return node is not None and node.op in (op, f"Ref{op}")


def _alias(node: NodeDef, tensors: Sequence[Endpoint], after: Sequence[str] = ()) -> NodeDef:
    return NodeDef(node.name, "IdentityN", tuple(tensors), tuple(after))


def origin(
    tensor: Endpoint, nodes: Mapping[str, NodeDef], params: Sequence[Endpoint] = ()
) -> Endpoint:
    """The tensor that this one is a copy of. `nodes` have no cycle."""
    while tensor not in params and (node := nodes.get(tensor.node)):
        if node.op not in ("Identity", "IdentityN") or tensor.slot >= len(node.inputs):
            break
        tensor = node.inputs[tensor.slot]
    return tensor


def structure_body(body: FunctionDef) -> FunctionDef:
    """`body` with only the nodes that it needs, in order, and without version 1 control flow."""
    return _Loops(body.nodes).cut(body.params, body.results, body.targets)


class _Loops:
    def __init__(self, nodes: Mapping[str, NodeDef]) -> None:
        self.nodes, self.depth = dict(nodes), 0
        self.switches: dict[str, list[NodeDef]] = defaultdict(list)  # By their predicate.
        for node in nodes.values():
            if _is(node, "Switch") and len(node.inputs) > 1:
                self.switches[node.inputs[1].node].append(node)

    def cut(
        self, params: Sequence[Endpoint], results: Sequence[Endpoint], targets: Sequence[str] = ()
    ) -> FunctionDef:
        given = {param.node for param in params if param.node not in self.nodes}
        roots = [*(tensor.node for tensor in results if tensor not in params), *targets]
        nodes = in_order(roots, lambda n: None if n in given else self.lookup(n), set(params))
        return FunctionDef(
            tuple(params), _Branches(nodes).rewrite(), tuple(results), tuple(targets)
        )

    def named(self, name: str) -> NodeDef:
        if name not in self.nodes:
            raise ModelError(f"it refers to the node {name!r}, which is not there.")
        return self.nodes[name]

    def source(self, node: NodeDef, position: int, op: str) -> NodeDef:
        if position >= len(node.inputs) or not _is(found := self.named(node.sources[position]), op):
            raise ModelError(f"{node} is in a loop, so its input {position} must be a {op}.")
        return found

    def lookup(self, name: str) -> NodeDef:
        """A node, with any loop behind it made into a While."""
        node = self.named(name)
        if not _is(node, "Exit"):
            return node
        switch = self.source(node, 0, "Switch")
        test = self.source(switch, 1, "LoopCond")
        if (loop := f"{test.name} loop") not in self.nodes:
            check_depth(self.depth + 1)
            self.depth += 1
            self.nodes[loop] = self.loop(loop, test)
            self.depth -= 1
        return _alias(node, [Endpoint(loop, self.switches[test.name].index(switch))])

    def loop(self, name: str, test: NodeDef) -> NodeDef:
        switches = self.switches[test.name]
        merges = [self.source(switch, 0, "Merge") for switch in switches]
        enters, updates = [], []
        for merge in merges:
            first = int(any(_is(self.named(n), "NextIteration") for n in merge.sources[:1]))
            enters.append(self.source(merge, first, "Enter"))
            updates.append(self.source(merge, 1 - first, "NextIteration"))
        copies = {node.name: _alias(node, node.inputs, node.after) for node in (test, *updates)}
        copies |= {node.name: _alias(node, node.inputs[:1] * 2) for node in switches}
        state, constants = {merge.name for merge in merges}, {}

        def inside(name: str) -> NodeDef | None:
            if name in state:
                return None
            if _is(node := copies.get(name) or self.lookup(name), "Enter"):
                constants[name] = node
                return None
            return node

        going, stepping = (in_order((n.name for n in end), inside) for end in ([test], updates))
        entered = [*enters, *constants.values()]
        if any(len(enter.inputs) != 1 for enter in entered):
            raise ModelError(f"each Enter in the loop of {test} must have one input.")
        params = tuple(Endpoint(node.name) for node in (*merges, *constants.values()))
        after = tuple(Endpoint(node.name) for node in (*updates, *constants.values()))
        return NodeDef(
            name,
            "While",
            tuple(enter.inputs[0] for enter in entered),
            tuple(source for enter in entered for source in enter.after),
            bodies=(
                FunctionDef(params, _Branches(going).rewrite(), (Endpoint(test.name),)),
                FunctionDef(params, _Branches(stepping).rewrite(), after),
            ),
        )


class _Branches:
    """Works out which Switches each node lies behind, and closes the innermost branches first."""

    def __init__(self, nodes: Mapping[str, NodeDef]) -> None:
        self.nodes = dict(nodes)
        self.guards: dict[str, Guards] = {}
        self.predicates: dict[str, Endpoint] = {}  # By Switch.

    def rewrite(self) -> dict[str, NodeDef]:
        if not any(_is(node, "Merge") for node in self.nodes.values()):
            return self.nodes
        for merges in self.groups():
            self.close(merges)
        return in_order(self.nodes, self.nodes.get)

    def alive_on(self, tensor: Endpoint) -> Guards:
        guards = self.guards.get(tensor.node, frozenset())
        predicate = self.predicates.get(tensor.node)
        return guards if predicate is None else guards | {(predicate, tensor.slot)}

    def groups(self) -> Iterator[list[NodeDef]]:
        """Merges wait until nothing else can go on, so that those of one cond come together."""
        order = TopologicalSorter({name: node.sources for name, node in self.nodes.items()})
        order.prepare()
        waiting: dict[tuple[Endpoint, int, Guards], list[NodeDef]] = defaultdict(list)
        while order.is_active():
            if not (ready := order.get_ready()):
                merges = waiting.pop(max(waiting, key=lambda key: len(key[2])))
                yield merges
                order.done(*(merge.name for merge in merges))
            for name in ready:
                node = self.nodes.get(name, NodeDef(name, "Argument"))
                if _is(node, "Merge") and len(node.inputs) == 1:
                    node = self.nodes[name] = _alias(node, node.inputs, node.after)
                guards = self.note_guards(node)
                if _is(node, "Merge"):
                    waiting[self.sides(node)[0], len(node.inputs), guards].append(node)
                else:
                    order.done(name)

    def note_guards(self, node: NodeDef) -> Guards:
        guards: Guards = frozenset().union(
            *map(self.alive_on, node.inputs), *(self.guards.get(n, ()) for n in node.after)
        )
        check_depth(len({predicate for predicate, _ in guards}))
        if _is(node, "Merge"):
            closed, _ = self.sides(node)
            guards = frozenset(guard for guard in guards if guard[0] != closed)
        elif (_is(node, "Switch") or node.op == "_SwitchN") and len(node.inputs) == 2:
            self.predicates[node.name] = origin(node.inputs[1], self.nodes)
        self.guards[node.name] = guards
        return guards

    def sides(self, merge: NodeDef) -> tuple[Endpoint, list[int]]:
        """The predicate that chooses among a Merge's inputs, and the input for each side."""
        alive = [dict(sorted(self.alive_on(tensor))) for tensor in merge.inputs]
        for predicate in alive[0] if alive else ():
            sides = [guards.get(predicate, -1) for guards in alive]
            if sorted(sides) == list(range(len(sides))):
                return predicate, [sides.index(side) for side in range(len(sides))]
        raise ModelError(f"the inputs of {merge} are not the sides of one Switch.")

    def close(self, merges: Sequence[NodeDef]) -> None:
        predicate, positions = self.sides(merges[0])
        name, branches = f"{merges[0].name} cond", []
        for side in range(len(positions)):
            chosen = [self.sides(merge)[1][side] for merge in merges]
            results = [merge.inputs[i] for merge, i in zip(merges, chosen, strict=True)]
            nodes = self.behind(results, predicate, side)
            for i in chosen:  # A Merge's second output says which input it passed on.
                nodes[f"{name} {i}"] = _number(f"{name} {i}", i)
                results.append(Endpoint(f"{name} {i}"))
            branches.append(FunctionDef((), nodes, tuple(results)))
        edges = [(node, b.nodes) for b in branches for node in b.nodes.values()]
        params = {t: None for node, own in edges for t in node.inputs if t.node not in own}
        after = {n: None for node, own in edges for n in node.after if n not in own}
        bodies = tuple(replace(branch, params=tuple(params)) for branch in branches)
        self.nodes[name] = NodeDef(name, "Case", (predicate, *params), tuple(after), bodies=bodies)
        self.guards[name] = self.guards[merges[0].name]
        for i, merge in enumerate(merges):
            outputs = [Endpoint(name, i), Endpoint(name, len(merges) + i)]
            self.nodes[merge.name] = _alias(merge, outputs, merge.after)

    def behind(
        self, results: Sequence[Endpoint], predicate: Endpoint, side: int
    ) -> dict[str, NodeDef]:
        def inside(name: str) -> NodeDef | None:
            if self.predicates.get(name) == predicate:
                switch = self.nodes[name]
                return _alias(switch, switch.inputs[:1] * (side + 1), switch.after)
            return self.nodes[name] if (predicate, side) in self.guards.get(name, ()) else None

        return in_order((tensor.node for tensor in results), inside)


def _number(name: str, number: int) -> NodeDef:
    value = protos.message("Attr")(tensor={"dtype": 3, "ints": [number]})
    return NodeDef(name, "Const", attrs={"value": value})
