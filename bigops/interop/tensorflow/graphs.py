"""TensorFlow's graphs and functions as plain data."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from bigops.core.errors import ModelError
from bigops.interop.tensorflow import protos

MAX_DEPTH: Final = 32

_NORM: Final = "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3"
# Inside a function an output goes by its name. These are the operators that have several.
OUTPUTS: Final[dict[str, Sequence[str]]] = {
    op: names.split()
    for ops, names in {
        "IdentityN ShapeN Split SplitV Unpack _SwitchN DynamicPartition RestoreV2": "",
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": _NORM,
        "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits": "loss backprop",
        "TopK TopKV2": "values indices",
        "Unique UniqueWithCounts": "y idx count",
        "StringNGrams": "ngrams ngrams_splits",
        "ListDiff": "out idx",
        "StringSplitV2": "indices values shape",
        "Switch RefSwitch": "output_false output_true",
        "Merge RefMerge": "output value_index",
        "TensorArrayV3": "handle flow",
        "TensorArrayConcatV3": "value lengths",
        "TensorListConcatV2": "tensor lengths",
        "TensorListPopBack": "output_handle tensor",
    }.items()
    for op in ops.split()
}
# The operators that run functions: what they are here, and the attributes that name the functions.
CONTROL: Final = {
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), ("Call", ("f",))),
    **dict.fromkeys(("If", "StatelessIf"), ("If", ("else_branch", "then_branch"))),
    **dict.fromkeys(("Case", "StatelessCase"), ("Case", ("branches",))),
    **dict.fromkeys(("While", "StatelessWhile"), ("While", ("cond", "body"))),
}


class Tensor(NamedTuple):
    node: str
    slot: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.slot}" if self.slot else self.node


@dataclass(frozen=True, eq=False)
class Node:
    """`after` names the control inputs. `bodies` are functions, or their names in the library."""

    name: str
    op: str
    inputs: tuple[Tensor, ...] = ()
    after: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    bodies: tuple[Body | str, ...] = ()

    def __str__(self) -> str:
        return f"{self.op} node {self.name!r}"

    @property
    def kind(self) -> str:
        """Call, If, Case or While for a node that runs functions, and otherwise empty."""
        return CONTROL.get(self.op, ("",))[0]

    @property
    def sources(self) -> list[str]:
        return [*(tensor.node for tensor in self.inputs), *self.after]

    def attributes(self) -> dict[str, Any]:
        """As Python values. A dtype stays TensorFlow's code, and a tensor becomes an array."""
        return {name: _attribute(attr) for name, attr in self.attrs.items() if name[:1] != "_"}


@dataclass(frozen=True, eq=False)
class Body:
    """A function. `nodes` has each after its sources, and `targets` run for their effects."""

    params: tuple[Tensor, ...]
    nodes: Mapping[str, Node]
    results: tuple[Tensor, ...]
    targets: tuple[str, ...] = ()


_DECODERS: Final[dict[str, Callable[[Any], Any]]] = {
    "s": protos.text,
    "shape": protos.to_shape,
    "tensor": protos.to_array,
    "func": lambda func: protos.text(func.name),
}


def _attribute(attr: Any) -> Any:
    for kind, value in (attr.list if attr.HasField("list") else attr).ListFields():
        decode = _DECODERS.get(kind.name, lambda plain: plain)
        return tuple(map(decode, value)) if attr.HasField("list") else decode(value)
    return ()


def tensor_named(name: str, ops: Mapping[str, str] | None = None) -> Tensor:
    """From ``node``, ``node:slot`` or, in a function with these `ops`, ``node:output:slot``."""
    if not (match := re.fullmatch(r"([^:]+)(?::([^:\d][^:]*))?(?::([0-9]{1,6}))?", name)):
        raise ModelError(f"{name!r} is not the name of a tensor.")
    node, output, slot = match.groups()
    names = OUTPUTS.get((ops or {}).get(node, ""), ())
    return Tensor(node, int(slot or 0) + (names.index(output) if output in names else 0))


def _node(found: Any, ops: Mapping[str, str], functions: Collection[str]) -> Node:
    name, op, attrs = protos.text(found.name), protos.text(found.op), protos.entries(found.attr)
    edges = list(map(protos.text, found.input))
    inputs = tuple(tensor_named(edge, ops) for edge in edges if edge[:1] != "^")
    after = tuple(edge[1:] for edge in edges if edge[:1] == "^")
    if op in functions:
        return Node(name, "PartitionedCall", inputs, after, bodies=(op,))
    named = [attrs[key] for key in CONTROL.get(op, ("", ()))[1] if key in attrs]
    bodies = (protos.text(f.name) for attr in named for f in attr.list.func or [attr.func])
    return Node(name, op, inputs, after, attrs, tuple(bodies))


def read_nodes(listed: Sequence[Any], functions: Collection[str]) -> dict[str, Node]:
    ops = {protos.text(node.name): protos.text(node.op) for node in listed}
    if len(ops) < len(listed):
        raise ModelError("two of its nodes have the same name.")
    return {node.name: node for node in (_node(found, ops, functions) for found in listed)}


def read_function(function: Any, functions: Collection[str]) -> Body:
    """Its nodes are not yet in order."""
    nodes, signature = read_nodes(function.node, functions), function.signature
    ops, returns = {name: node.op for name, node in nodes.items()}, protos.entries(function.ret)
    results = (returns.get(protos.text(arg.name), "") for arg in signature.output_arg)
    return Body(
        tuple(Tensor(protos.text(arg.name)) for arg in signature.input_arg),
        nodes,
        tuple(tensor_named(protos.text(result), ops) for result in results),
        tuple(protos.text(entry.value) for entry in function.control_ret),
    )


def in_order(
    roots: Iterable[str], lookup: Callable[[str], Node | None], params: Collection[Tensor] = ()
) -> dict[str, Node]:
    """The nodes that `roots` need, each after its sources. The walk ends at ``None`` or a param."""
    done: dict[str, Node] = {}
    started: dict[str, Node] = {}
    stack = [(name, False) for name in reversed(list(roots))]
    while stack:
        name, finished = stack.pop()
        if finished:
            done[name] = started.pop(name)
        elif name in started:
            raise ModelError(f"the graph has a cycle through {started[name]}, outside any loop.")
        elif name not in done and (node := lookup(name)):
            started[name] = node
            sources = [*(t.node for t in node.inputs if t not in params), *node.after]
            stack += [(name, True), *((source, False) for source in reversed(sources))]
    return done


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ModelError(
            f"its functions, branches and loops nest more than {MAX_DEPTH} deep. Flatten the model."
        )
