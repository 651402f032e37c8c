"""Walking an ONNX graph: each node becomes bigops values, or a line in the list of problems."""

from __future__ import annotations

import itertools
import math
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, helper

from bigops.core.errors import ModelError
from bigops.core.ir import Value, next_serial
from bigops.core.leaves import constant_value
from bigops.core.types import is_float
from bigops.interop.adapters import SourceNode
from bigops.interop.allowance import Allowance
from bigops.interop.constant_folding import settle
from bigops.interop.missing_values import checks_feature_for_nan
from bigops.interop.onnx import casts, fallback
from bigops.interop.onnx.forms import FORMS
from bigops.interop.onnx.halves import Halves
from bigops.interop.onnx.model import (
    MAX_NODES,
    domain_of,
    function_key,
    in_order,
    label,
    local_functions,
    operator_name,
    subgraphs,
    walk,
)
from bigops.interop.onnx.registry import RULES, qualify_name
from bigops.interop.onnx.tensors import (
    Carried,
    Refusal,
    TensorReader,
    WithMetadata,
    as_constant,
    unsupported_type,
)
from bigops.interop.onnx.training import ModuleState
from bigops.interop.onnx.whole import Form, kept_whole
from bigops.interop.problems import FAILED, MALFORMED, Problems


class _Blocked(Exception):
    """A subgraph has a problem, which is on the list already."""


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph or function body see."""

    values: MutableMapping[str, Any]
    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)  # The caller's.
    declared: Mapping[str, TypeProto] = field(default_factory=dict)
    caller: str = ""
    key: tuple[Any, ...] = ()  # The row's inputs, and the state of the loops around the nodes.
    shown: frozenset[str] = frozenset()  # The tensors that no later node can drop.


def opsets_of(owner: ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in owner.opset_import}


class Translator:
    """Imports the graphs of one model."""

    def __init__(self, model: ModelProto, path: Path | None) -> None:
        self._allowance = Allowance(path.stat().st_size if path else model.ByteSize())
        self.functions, self._tensors = local_functions(model), TensorReader(path, self._allowance)
        self.problems = Problems()
        self.opaque: dict[str, str] = {}  # The operator of each node that ONNX Runtime runs.
        self.takes_missing = False  # Whether NaN is a missing value to the model.
        self.metadata: dict[Value, Mapping[str, Any]] = {}
        self.state: ModuleState | None = None  # Of the PyTorch module that was exported.
        self._budget, self._halves, self._numbers = 2 * MAX_NODES, Halves(), itertools.count()

    def graph(self, graph: GraphProto, scope: Scope) -> list[Any]:
        """The outputs of `graph`, whose inputs are in `scope`. Its tensors are added there."""
        sparse = ((tensor.values.name, tensor) for tensor in graph.sparse_initializer)
        for name, tensor in (*((tensor.name, tensor) for tensor in graph.initializer), *sparse):
            scope.values[name] = self.problems.attempt(
                f"Weight {name!r}", partial(self._weight, name, tensor)
            )
        declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        outputs = [info.name for info in graph.output]
        return self._body(graph.node, outputs, replace(scope, declared=declared))

    def _weight(self, name: str, tensor: Any) -> Any:
        array = self._tensors.read(tensor)
        if self.state:  # Only the module's own weights have names.
            weight = self.state.weight(name, array)
            return as_constant(array) if weight is None else weight
        return as_constant(array, name if array.ndim and is_float(array) else None)

    def _subgraph(self, graph: GraphProto, scope: Scope, *args: Any) -> list[Any]:
        if len(args) != len(graph.input):
            raise ModelError(f"its subgraph takes {len(graph.input)} inputs, not {len(args)}")
        params = {info.name: arg for info, arg in zip(graph.input, args, strict=True)}
        values, key = ChainMap(params, scope.values), (*scope.key, *args)
        results = self.graph(graph, replace(scope, values=values, key=key, shown=frozenset()))
        if any(result is FAILED for result in results):
            raise _Blocked
        return results

    def _body(self, nodes: Sequence[NodeProto], outputs: Sequence[str], scope: Scope) -> list[Any]:
        self._budget -= len(nodes)
        if self._budget < 0:
            raise ModelError(f"the model expands to more than the limit of {MAX_NODES:,} nodes")
        for node in in_order(nodes):
            results = self.problems.attempt(
                label(node) + scope.caller, partial(self._node, node, scope)
            )
            for i, name in enumerate(node.output):
                if name:
                    scope.values[name] = FAILED if results is FAILED else results[i]
        return [_look_up(name, scope) for name in outputs]

    def _node(self, node: NodeProto, scope: Scope) -> Any:
        if not self._is_known(node, scope):
            self._check_names(node, scope)
            return FAILED
        inputs = [_look_up(name, scope) for name in node.input]
        try:
            if any(value is FAILED for value in inputs):
                raise _Blocked
            mark = next_serial()
            results = self._translate(_with_references(node, scope.attributes), inputs, scope)
        except _Blocked:
            self._check_names(node, scope)
            return FAILED
        self.takes_missing = self.takes_missing or _takes_missing(node, inputs)
        if node.op_type == "Cast" and node.output[0] in scope.shown:
            results[0] = casts.check_cast(results[0], inputs[0])
        self._allowance.count([r for r in results if isinstance(r, Value)], mark)
        for i, result in enumerate(results):
            if isinstance(result, WithMetadata):
                (results[i],) = settle([result.value], mark)
                self.metadata[results[i]] = result.metadata
        tensors = [r for r in results if isinstance(r, Value) and r not in self.metadata]
        tensors += self._halves.behind(tensors)
        settled = dict(zip(tensors, settle(tensors, mark), strict=True))
        self._halves.rename(settled)
        return [settled.get(r, r) if isinstance(r, Value) else r for r in results]

    def _is_known(self, node: NodeProto, scope: Scope) -> bool:
        domain = domain_of(node.domain)
        opset = scope.opsets.get(domain, 1)
        return bool(
            function_key(node) in self.functions
            or RULES.find(qualify_name(domain, node.op_type), opset)
            or fallback.has_definition(fallback.find_schema(domain, node.op_type, opset))
            or (domain, node.op_type) in fallback.runtime_operators()
        )

    def _check_names(self, node: NodeProto, scope: Scope) -> None:
        """List the unknown operators in a node that cannot be imported, and in all it holds."""
        for inner in walk([node]):
            if not self._is_known(inner, scope):
                self.problems.add(label(inner) + scope.caller)
            elif function := self.functions.get(function_key(inner)):
                inside = Scope({}, {**scope.opsets, **opsets_of(function)}, caller=_in(function))
                for called in function.node:
                    self._check_names(called, inside)

    def _translate(self, node: NodeProto, inputs: list[Any], scope: Scope) -> list[Any]:
        """Try a rule, then the standard's definition, then ONNX Runtime."""
        domain = domain_of(node.domain)
        opset = scope.opsets.get(domain, 1)
        rule = RULES.find(qualify_name(domain, node.op_type), opset)
        local = self.functions.get(function_key(node))
        if local and not (rule and domain):
            return self._call(local, node, inputs, replace(scope, caller=_in(local)))
        kinds = getattr(rule and rule.operation, "accepts", ())
        for value in inputs:
            if not (value is None or isinstance(value, (Value, *kinds))):
                if isinstance(value, Carried):
                    raise unsupported_type(value.dtype)
                raise ModelError("it takes tensors, but got a sequence or an optional")
        errors: list[Exception] = []
        schema = fallback.find_schema(domain, node.op_type, opset)
        plain = all(value is None or isinstance(value, Value) for value in inputs)
        ways = [
            rule and partial(self._by_rule, rule),
            plain and fallback.has_definition(schema) and partial(self._by_definition, schema),
            plain and not subgraphs(node) and self._by_runtime,
        ]
        for way in ways:
            try:
                if way:
                    return self._halves.apply(schema, inputs, partial(way, node, opset, scope))
            except Refusal:
                raise
            except MALFORMED as error:
                errors.append(error)
        raise errors[0] if errors else ModelError("unsupported operator")

    def _source(self, node: NodeProto, opset: int, scope: Scope, inputs: list[Any]) -> SourceNode:
        count = max((i + 1 for i, name in enumerate(node.output) if name), default=0)
        attributes = {attr.name: self._attribute(attr, scope) for attr in node.attribute}
        key = (next(self._numbers), *scope.key)
        return SourceNode(
            node.op_type, node.name, attributes, inputs, constant_value, opset, count, key=key
        )

    def _by_rule(
        self, rule: Any, node: NodeProto, opset: int, scope: Scope, inputs: list[Any]
    ) -> list[Any]:
        source, mark = self._source(node, opset, scope, inputs), next_serial()
        found, count = rule(source), source.output_count
        results = list(found[:count]) if isinstance(found, tuple | list) else [found][:count]
        if len(results) < count:
            raise ModelError(f"it has {count} outputs, but its rule gives {len(results)}")
        # A rule of the user's own may mean something else than the operator does.
        if RULES.is_built_in(rule) and (form := _form(node, source)):
            return list(kept_whole(form, settle(results, mark), mark))
        return results

    def _by_definition(
        self, schema: Any, node: NodeProto, opset: int, scope: Scope, inputs: list[Any]
    ) -> list[Any]:
        if unknown := sorted({attr.name for attr in node.attribute} - schema.attributes.keys()):
            raise ModelError(f"it has the unknown attributes {unknown}")
        function = fallback.definition(schema, node, inputs, opset)
        outer, self.problems = self.problems, Problems()
        try:
            results = self._call(
                function, node, inputs, replace(scope, caller=f" in {label(node)}")
            )
            if self.problems:
                raise ModelError(f"its definition holds a {next(iter(self.problems))}")
        finally:
            self.problems = outer
        return results

    def _by_runtime(
        self, node: NodeProto, opset: int, scope: Scope, inputs: list[Any]
    ) -> list[Any]:
        form = _form(node, self._source(node, opset, scope, inputs))
        results = fallback.make_opaque(node, inputs, opset, scope.declared, form)
        self.opaque[f"{label(node)}{list(node.output)}{scope.caller}"] = operator_name(node)
        return results

    def _call(
        self, function: FunctionProto, node: NodeProto, inputs: list[Any], scope: Scope
    ) -> list[Any]:
        if len(inputs) > len(function.input) or len(node.output) > len(function.output):
            raise ModelError("it has more inputs or outputs than its function")
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        attributes = {attr.name: attr for attr in (*function.attribute_proto, *node.attribute)}
        opsets = {**scope.opsets, **opsets_of(function)}
        inner = Scope(values, opsets, attributes, {}, scope.caller, scope.key)
        wanted = [
            out if name else "" for name, out in zip(node.output, function.output, strict=False)
        ]
        return self._body(function.node, wanted, inner)

    def _attribute(self, attr: AttributeProto, scope: Scope) -> Any:
        """As a Python or NumPy value. A subgraph is a function from its inputs to its outputs."""
        value = helper.get_attribute_value(attr)
        if attr.type == AttributeProto.GRAPH:
            return partial(self._subgraph, value, scope)
        if attr.type in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
            return self._tensors.read(value)
        if attr.type == AttributeProto.STRINGS:
            return [text.decode() for text in value]
        return value.decode() if attr.type == AttributeProto.STRING else value


def _form(node: NodeProto, source: SourceNode) -> Form | None:
    former = FORMS.get(qualify_name(node.domain, node.op_type))
    plain = all(value is None or isinstance(value, Value) for value in source.inputs)
    return former(source) if former and plain else None


def _takes_missing(node: NodeProto, inputs: Sequence[Any]) -> bool:
    """Whether the node is a tree with a side for NaN, an imputer of NaN, or a test for it."""
    return checks_feature_for_nan(node.op_type, inputs) or any(
        attr.name == "nodes_missing_value_tracks_true"
        or (attr.name == "replaced_value_float" and math.isnan(attr.f))
        for attr in node.attribute
    )


def _in(function: FunctionProto) -> str:
    return f" in the function {function.name}"


def _look_up(name: str, scope: Scope) -> Any:
    if name and name not in scope.values:
        raise ModelError(f"nothing gives the tensor {name!r}. Export the model again")
    return scope.values[name] if name else None


def _with_references(node: NodeProto, given: Mapping[str, AttributeProto]) -> NodeProto:
    """A node of a function's body, with the attributes that it takes from the caller filled in."""
    if not any(attr.ref_attr_name for attr in node.attribute):
        return node
    filled = NodeProto()
    filled.CopyFrom(node)
    del filled.attribute[:]
    for attr in node.attribute:
        if source := given.get(attr.ref_attr_name) if attr.ref_attr_name else attr:
            filled.attribute.append(source)
            filled.attribute[-1].name = attr.name
    return filled
