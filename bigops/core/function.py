"""Functions: closed pieces of graph, and the ways to cut, copy and rewrite them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, TypeVar

from bigops.core.errors import GraphError
from bigops.core.ir import PRIMITIVES, Node, Value
from bigops.core.leaves import CONSTANT, NULL_CONSTANT, PLACEHOLDER, KeylessSeed, placeholder

MAX_DEPTH: Final = 64

Made = TypeVar("Made")

# Given a node and its new operands, gives its new results, or None to copy the node.
Rewrite = Callable[[Node, Sequence[Value]], Sequence[Value] | None]
# Copies a function into the graph of the given values, and gives its results there.
Call = Callable[["Function", Sequence[Value]], list[Value]]


def ancestors(results: Iterable[Value], stop: Callable[[Value], bool] | None = None) -> list[Node]:
    """The nodes that `results` depend on, operands first, without going past `stop`."""
    seen: set[Node] = set()
    stack = list(results)
    while stack:
        value = stack.pop()
        if value.node not in seen and not (stop and stop(value)):
            seen.add(value.node)
            stack.extend(value.node.inputs)
    return sorted(seen, key=lambda node: node.serial)


def bodies(node: Node) -> list[Function]:
    """The functions among a node's attributes."""
    groups = (attr if isinstance(attr, tuple) else (attr,) for attr in node.attrs.values())
    return [item for group in groups for item in group if isinstance(item, Function)]


def map_bodies(attrs: Mapping[str, Any], change: Callable[[Function], Function]) -> dict[str, Any]:
    """A node's attributes, with `change` applied to the functions among them."""

    def change_attribute(attr: Any) -> Any:
        if isinstance(attr, tuple):
            return tuple(map(change_attribute, attr))
        return change(attr) if isinstance(attr, Function) else attr

    return {key: change_attribute(attr) for key, attr in attrs.items()}


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, and those inside their branches and loops."""
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from walk(body.nodes)


@dataclass(frozen=True, eq=False)
class Function:
    """`results` as a function of the placeholders `params`, and of nothing else."""

    params: tuple[Value, ...]
    results: tuple[Value, ...]

    def __post_init__(self) -> None:
        for node in self.nodes:
            if node.primitive is PLACEHOLDER:
                raise GraphError(
                    f"The outputs depend on {node.outputs[0]!r}, which is not among the inputs. "
                    "Add it to them. A loop's state cannot be used outside that loop."
                )
            if isinstance(node.outputs[0], KeylessSeed) and not all(
                param.type.shared for param in self.params
            ):
                raise GraphError(
                    "Random values without a key would be the same in every row. Pass an id "
                    "column as the key, as in RandomUniform()(shape, key) or "
                    "bo.random_uniform(key, shape). For one tensor that all rows share, pass a "
                    "constant key."
                )
        if self.depth > MAX_DEPTH:
            raise GraphError(
                f"Branches and loops nest more than {MAX_DEPTH} deep. "
                "Use bo.switch for a long chain of alternatives."
            )

    @cached_property
    def nodes(self) -> list[Node]:
        """The nodes to run, operands first."""
        return ancestors(self.results, set(self.params).__contains__)

    @cached_property
    def used(self) -> set[Value]:
        """Every value that a node reads or the function returns."""
        return {value for node in self.nodes for value in node.inputs} | set(self.results)

    @cached_property
    def _readers(self) -> dict[Value, list[Node | None]]:
        readers: dict[Value, list[Node | None]] = {}
        for value in self.results:
            readers.setdefault(value, []).append(None)
        for node in self.nodes:
            for value in node.inputs:
                readers.setdefault(value, []).append(node)
        return readers

    def readers(self, value: Value) -> Sequence[Node | None]:
        """A node for each time that it is read, and None for each time that it is returned."""
        return self._readers.get(value, ())

    def count_uses(self, value: Value) -> int:
        return len(self.readers(value))

    def leaving(self, nodes: Iterable[Node], inside: Set[Node]) -> list[Value]:
        """The results of `nodes` that are returned, or read by a node that is not `inside`."""
        made = (value for node in nodes for value in node.outputs)
        return [v for v in made if any(node not in inside for node in self.readers(v))]

    @cached_property
    def depth(self) -> int:
        """How deep its branches and loops nest. A back end's region is neither."""
        inner = ((node, body) for node in self.nodes for body in bodies(node))
        return max((body.depth + bool(node.primitive.retrace) for node, body in inner), default=0)

    @cached_property
    def schedule(self) -> list[tuple[Node, list[Value]]]:
        """Each node, with the values that nothing reads after it."""
        live, steps = set(self.results), []
        for node in reversed(self.nodes):
            steps.append((node, list({*node.inputs, *node.outputs} - live)))
            live.update(node.inputs)
        return steps[::-1]

    @cached_property
    def _derived(self) -> dict[Hashable, Any]:
        return {}

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """What `make` gives, which is kept under `key` for as long as the function lives."""
        if key not in self._derived:
            self._derived[key] = make()
        made: Made = self._derived[key]
        return made

    def walk(self) -> Iterator[Node]:
        return walk(self.nodes)

    def interpret(
        self, args: Sequence[Made], step: Callable[[Node, list[Made]], Sequence[Made]]
    ) -> list[Made]:
        """The results, where `step` makes each node's results of its operands."""
        env = dict(zip(self.params, args, strict=True))
        for node in self.nodes:
            results = step(node, [env[value] for value in node.inputs])
            env.update(zip(node.outputs, results, strict=True))
        return [env[value] for value in self.results]

    def returning(self, results: Iterable[Value]) -> Function:
        return Function(self.params, tuple(results))

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would recurse once per node.
        return unflatten, (flatten(self),)


def inline(
    function: Function, args: Sequence[Value], rules: Callable[[], Rewrite] | None = None
) -> list[Value]:
    """Copy `function` into the graph of `args`, and return its results there.

    `rules` makes a Rewrite for this function, and a new one for each body inside it: a value that
    one branch made must not be reused by another, which would run it on the other's rows.
    """
    rule = rules() if rules else None
    env = dict(zip(function.params, args, strict=True))
    for node in function.nodes:
        inputs = [env[value] for value in node.inputs]
        outputs = rule(node, inputs) if rule else None
        if outputs is None and node.primitive.retrace:
            wanted = [value in function.used for value in node.outputs]
            outputs = node.primitive.retrace(
                lambda body, values: inline(body, values, rules), wanted, *inputs, **node.attrs
            )
        env.update(
            zip(node.outputs, copy(node, inputs) if outputs is None else outputs, strict=True)
        )
    return [env[value] for value in function.results]


def copy(node: Node, inputs: Sequence[Value]) -> tuple[Value, ...]:
    """The same node on other operands. A leaf stays itself, so parameters remain shared."""
    if not inputs and (node.primitive.kernel or node.primitive.pure):
        return node.outputs
    return node.primitive.bind(*inputs, **node.attrs)


def descend(
    node: Node, inputs: Sequence[Value], change: Callable[[Function], Function]
) -> tuple[Value, ...]:
    """A copy of `node`, with `change` applied to its branches or its loop's bodies."""
    if not node.primitive.retrace or node.primitive.name == "composite" or not bodies(node):
        return copy(node, inputs)
    return node.primitive.bind(*inputs, **map_bodies(node.attrs, change))


def rewrite(function: Function, rules: Callable[[], Rewrite]) -> Function:
    return function.returning(inline(function, function.params, rules))


def substitute(function: Function, values: Mapping[Value, Value]) -> Function:
    """`function` with some of its values replaced by constants or by its other values."""

    def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if not any(value in values for value in node.outputs):
            return None
        return [
            values.get(old, new) for old, new in zip(node.outputs, copy(node, inputs), strict=True)
        ]

    return rewrite(function, lambda: rule)


def close_over(
    groups: Sequence[Sequence[Value]], inside: Callable[[Node], bool], params: Sequence[Value] = ()
) -> tuple[list[Function], list[Value]]:
    """Cut out one function for each group of results, made of the nodes that are `inside`.

    Returns the functions, and the outer values that they read. All take `params` and then those
    values. Constants are never passed: each function holds the ones it uses.
    """
    env = {param: param for param in params}
    captured: list[Value] = []

    def outer(value: Value) -> bool:
        return not inside(value.node) and value.node.primitive not in (CONSTANT, NULL_CONSTANT)

    def local(value: Value) -> Value:
        if value not in env:
            captured.append(value)
            env[value] = placeholder(value.type)
        return env[value]

    results = [value for group in groups for value in group]
    for node in ancestors(results, lambda value: value in env or outer(value)):
        env.update(zip(node.outputs, copy(node, list(map(local, node.inputs))), strict=True))
    closed = [tuple(map(local, group)) for group in groups]
    all_params = (*params, *(env[value] for value in captured))
    return [Function(all_params, group) for group in closed], captured


@dataclass(frozen=True)
class Body:
    """In a flattened function, stands for a Function: the numbers of its values."""

    params: tuple[int, ...]
    results: tuple[int, ...]


Record = tuple[str, tuple[int, ...], dict[str, Any]]


def flatten(function: Function) -> tuple[list[Record], Body]:
    """All nodes as (primitive, operands, attributes). Values are numbered as they appear."""
    numbers: dict[Value, int] = {}
    records: list[Record] = []

    def attribute(attr: Any) -> Any:
        if isinstance(attr, tuple):
            return tuple(map(attribute, attr))
        if not isinstance(attr, Function):
            return attr
        for node in [*(param.node for param in attr.params), *attr.nodes]:
            if not all(value in numbers for value in node.outputs):
                attrs = {name: attribute(value) for name, value in node.attrs.items()}
                records.append((node.primitive.name, tuple(numbers[v] for v in node.inputs), attrs))
                for value in node.outputs:
                    numbers[value] = len(numbers)
        return Body(*(tuple(numbers[v] for v in part) for part in (attr.params, attr.results)))

    return records, attribute(function)


def unflatten(
    flat: tuple[Iterable[Record], Body], check: Callable[[Node | Function], None] = lambda _: None
) -> Function:
    """The inverse of `flatten`. Every node is type-checked again, and shown to `check`."""
    values: list[Value] = []

    def attribute(attr: Any) -> Any:
        if isinstance(attr, Body):
            parts = (tuple(values[i] for i in part) for part in (attr.params, attr.results))
            check(body := Function(*parts))
            return body
        return tuple(map(attribute, attr)) if isinstance(attr, tuple) else attr

    records, top = flat
    for name, inputs, attrs in records:
        attrs = {key: attribute(attr) for key, attr in attrs.items()}
        check(node := Node(PRIMITIVES[name], [values[i] for i in inputs], attrs))
        values.extend(node.outputs)
    function: Function = attribute(top)
    return function
