"""TensorFlow's graphs and functions as plain data."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final, NamedTuple

from bigops.core.errors import ModelError
from bigops.interop.allowance import Allowance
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
        "StringSplit StringSplitV2": "indices values shape",
        "UnicodeDecode UnicodeDecodeWithOffsets": "row_splits char_values char_to_byte_starts",
        "ParseExample ParseExampleV2 ParseSingleExample": "sparse_indices sparse_values "
        "sparse_shapes dense_values ragged_values ragged_row_splits",
        "SparseConcat SparseCross SparseCrossV2 SparseReorder SparseSlice": "output_indices "
        "output_values output_shape",
        "DenseCountSparseOutput RaggedCountSparseOutput SparseCountSparseOutput": "output_indices "
        "output_values output_dense_shape",
        "SparseReshape": "output_indices output_shape",
        "SparseFillEmptyRows": "output_indices output_values empty_row_indicator reverse_index_map",
        "RaggedCross": "output_values output_row_splits",
        "RaggedGather": "output_nested_splits output_dense_values",
        "RaggedRange": "rt_nested_splits rt_dense_values",
        "RaggedTensorToSparse": "sparse_indices sparse_values sparse_dense_shape",
        "StatelessRandomGetKeyCounter": "key counter",
        "StatelessRandomGetKeyCounterAlg": "key counter alg",
        "Switch RefSwitch": "output_false output_true",
        "Merge RefMerge": "output value_index",
        "TensorArrayV3": "handle flow",
        "TensorArrayConcatV3": "value lengths",
        "TensorListConcatV2": "tensor lengths",
        "TensorListPopBack": "output_handle tensor",
    }.items()
    for op in ops.split()
}
# A parser's outputs are lists, each as long as one of its attributes.
_LISTED: Final = {
    **dict.fromkeys(("sparse_indices", "sparse_values", "sparse_shapes"), "sparse_types"),
    "dense_values": "Tdense",
    **dict.fromkeys(("ragged_values", "ragged_row_splits"), "ragged_value_types"),
}
# The operators that run functions: what they are here, and the attributes that name the functions.
CONTROL: Final = {
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), ("Call", ("f",))),
    **dict.fromkeys(("If", "StatelessIf"), ("If", ("else_branch", "then_branch"))),
    **dict.fromkeys(("Case", "StatelessCase"), ("Case", ("branches",))),
    **dict.fromkeys(("While", "StatelessWhile"), ("While", ("cond", "body"))),
}


class Endpoint(NamedTuple):
    node: str
    slot: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.slot}" if self.slot else self.node


@dataclass(frozen=True, eq=False)
class NodeDef:
    """`after` names the control inputs. `bodies` are functions, or their names in the library."""

    name: str
    op: str
    inputs: tuple[Endpoint, ...] = ()
    after: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    bodies: tuple[FunctionDef | str, ...] = ()

    def __str__(self) -> str:
        return f"{self.op} node {self.name!r}"

    @property
    def kind(self) -> str:
        """Call, If, Case or While for a node that runs functions, and otherwise empty."""
        return CONTROL.get(self.op, ("",))[0]

    @property
    def sources(self) -> list[str]:
        return [*(tensor.node for tensor in self.inputs), *self.after]

    def attributes(self, allowance: Allowance) -> dict[str, Any]:
        """As Python values. A dtype stays TensorFlow's code, and a tensor becomes an array."""
        listed = ((name, attr) for name, attr in self.attrs.items() if name[:1] != "_")
        return {name: _attribute(attr, allowance) for name, attr in listed}


@dataclass(frozen=True, eq=False)
class FunctionDef:
    """A function. `nodes` has each after its sources, and `targets` run for their effects."""

    params: tuple[Endpoint, ...]
    nodes: Mapping[str, NodeDef]
    results: tuple[Endpoint, ...]
    targets: tuple[str, ...] = ()


_DECODERS: Final[dict[str, Callable[[Any], Any]]] = {
    "s": protos.text,
    "shape": protos.to_shape,
    "func": lambda func: protos.text(func.name),
}


def _attribute(attr: Any, allowance: Allowance) -> Any:
    for kind, value in (attr.list if attr.HasField("list") else attr).ListFields():
        decode = _DECODERS.get(kind.name, lambda plain: plain)
        if kind.name == "tensor":
            decode = partial(protos.to_array, allowance=allowance)
        return tuple(map(decode, value)) if attr.HasField("list") else decode(value)
    return ()


def tensor_named(name: str, listed: Mapping[str, Any] | None = None) -> Endpoint:
    """From ``node``, ``node:slot`` or, among the `listed` nodes, ``node:output:slot``."""
    if not (match := re.fullmatch(r"([^:]+)(?::([^:\d][^:]*))?(?::([0-9]{1,6}))?", name)):
        raise ModelError(f"{name!r} is not the name of a tensor.")
    node, output, slot = match.groups()
    found = listed.get(node) if listed and output else None
    return Endpoint(node, int(slot or 0) + (_first_slot(found, output) if found else 0))


def _first_slot(node: Any, output: str) -> int:
    names = OUTPUTS.get(op := protos.text(node.op), ())
    before = names[: names.index(output)] if output in names else ()
    if not op.startswith("Parse"):
        return len(before)
    lengths = {key: len(attr.list.type) for key, attr in protos.entries(node.attr).items()}
    return sum(lengths.get(_LISTED.get(name, ""), 0) for name in before)


def _node(found: Any, by_name: Mapping[str, Any], functions: Collection[str]) -> NodeDef:
    name, op, attrs = protos.text(found.name), protos.text(found.op), protos.entries(found.attr)
    edges = list(map(protos.text, found.input))
    inputs = tuple(tensor_named(edge, by_name) for edge in edges if edge[:1] != "^")
    after = tuple(edge[1:] for edge in edges if edge[:1] == "^")
    if op in functions:
        return NodeDef(name, "PartitionedCall", inputs, after, bodies=(op,))
    named = [attrs[key] for key in CONTROL.get(op, ("", ()))[1] if key in attrs]
    bodies = (protos.text(f.name) for attr in named for f in attr.list.func or [attr.func])
    return NodeDef(name, op, inputs, after, attrs, tuple(bodies))


def read_nodes(listed: Sequence[Any], functions: Collection[str]) -> dict[str, NodeDef]:
    by_name = {protos.text(node.name): node for node in listed}
    if len(by_name) < len(listed):
        raise ModelError("two of its nodes have the same name.")
    return {node.name: node for node in (_node(found, by_name, functions) for found in listed)}


def read_function(function: Any, functions: Collection[str]) -> FunctionDef:
    """Its nodes are not yet in order."""
    nodes, signature = read_nodes(function.node, functions), function.signature
    by_name, returns = {protos.text(n.name): n for n in function.node}, protos.entries(function.ret)
    results = (returns.get(protos.text(arg.name), "") for arg in signature.output_arg)
    return FunctionDef(
        tuple(Endpoint(protos.text(arg.name)) for arg in signature.input_arg),
        nodes,
        tuple(tensor_named(protos.text(result), by_name) for result in results),
        tuple(protos.text(entry.value) for entry in function.control_ret),
    )


def in_order(
    roots: Iterable[str], lookup: Callable[[str], NodeDef | None], params: Collection[Endpoint] = ()
) -> dict[str, NodeDef]:
    """The nodes that `roots` need, each after its sources. The walk ends at ``None`` or a param."""
    done: dict[str, NodeDef] = {}
    started: dict[str, NodeDef] = {}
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
