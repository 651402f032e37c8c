"""From a TensorFlow model to a Graph.

The model is imported at batch size 1: each input row gets a batch axis, and each output loses it.
So a branch, a loop or a reduction over everything sees one row, as if that row were run alone.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Final

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import Input, constant, constant_value
from bigops.interop.adapters import Rule
from bigops.interop.allowance import Allowance
from bigops.interop.batch_axes import batch_size, check_rows_apart, with_batch, without_batch
from bigops.interop.description import Description
from bigops.interop.problems import FAILED
from bigops.interop.random_keys import NO_KEY, key_inputs
from bigops.interop.tensorflow import protos
from bigops.interop.tensorflow.frames import structure_body
from bigops.interop.tensorflow.graphs import Endpoint, FunctionDef, tensor_named
from bigops.interop.tensorflow.model import ParsedModel, Port, port, read_model
from bigops.interop.tensorflow.operators import random
from bigops.interop.tensorflow.plans import FunctionPlan, Scheduler
from bigops.interop.tensorflow.registry import RULES
from bigops.interop.tensorflow.state import OPERATORS, Resources
from bigops.interop.tensorflow.translate import FunctionScope, FunctionTranslator
from bigops.modules import Graph
from bigops.storage import fetch_local

MAX_ITERATIONS: Final = 100_000
InputNames = str | Sequence[str] | Mapping[str, Input] | None
OutputNames = str | Sequence[str] | None


def import_tensorflow(
    path: str | os.PathLike[str],
    inputs: InputNames = None,
    outputs: OutputNames = None,
    *,
    signature: str | None = None,
    batch_axis: int | None = 0,
    max_iterations: int = MAX_ITERATIONS,
    key: Input | None = None,
) -> Graph:
    """The graph of a frozen GraphDef file or a SavedModel folder. TensorFlow is not needed.

    Each row gets the answer that the model gives for that row alone, as a batch of 1.

    inputs, outputs: names from the SavedModel's signature, or the GraphDef's tensor names. The
        default is the whole signature, or the GraphDef's Placeholders and the nodes that nothing
        reads. `inputs` may map each name to a ``bo.Input``, which gives one row's type.
    signature: the SavedModel's signature, if not ``"serving_default"`` or the only one.
    batch_axis: the model's axis that becomes the rows. With ``None`` a whole tensor is one row.
    max_iterations: a row that takes more trips through one loop is bad.
    key: one more input, such as an id, that random operators draw from. Without it, they draw
        from the row's other inputs.

    >>> import bigops as bo
    >>> graph = bo.import_tensorflow("exported/")  # doctest: +SKIP
    >>> graph.run({"pixels": [[0.0, 0.5, 1.0]]})  # doctest: +SKIP
    """
    with fetch_local(path) as local:
        importer = _Importer(_read(local, path, signature), batch_axis, max_iterations, key)
        graph: Graph = importer.attempt(inputs, outputs)
    if importer.problems:
        raise importer.problems.error(path, "bigops.interop.tensorflow.register")
    return graph


def describe(
    path: str | os.PathLike[str],
    inputs: InputNames = None,
    outputs: OutputNames = None,
    *,
    signature: str | None = None,
    batch_axis: int | None = 0,
) -> Description:
    """A model's inputs, outputs and operators, and whatever would stop its import."""
    with fetch_local(path) as local:
        importer = _Importer(model := _read(local, path, signature), batch_axis)
        importer.attempt(inputs, outputs)
    functions = (node for function in model.functions.values() for node in function.node)
    ops = [*(node.op for node in model.nodes.values()), *(protos.text(n.op) for n in functions)]
    return Description(
        model.format,
        {name: str(found) for name, found in importer.inputs.items()},
        {
            name: str(p if p.dtype else importer.found.get(name, p))
            for name, p in importer.outputs.items()
        },
        dict(sorted(Counter(ops).items())),
        unsupported=tuple(importer.problems),
    )


def _read(local: Path, path: object, signature: str | None) -> ParsedModel:
    try:
        return read_model(local, signature)
    except ModelError as error:
        raise ModelError(f"Cannot import {path}: {error}") from None


def _names(given: InputNames) -> list[str]:
    names = [given] if isinstance(given, str) else list(given or ())
    if not all(isinstance(name, str) for name in names):
        raise ModelError(f"inputs and outputs are lists of names, but got {given!r}.")
    return names


class _Importer:
    def __init__(
        self,
        model: ParsedModel,
        axis: int | None,
        max_iterations: int = MAX_ITERATIONS,
        key: Input | None = None,
    ) -> None:
        self.ids = key_inputs(key)
        self.model, self.inputs, self.outputs = model, model.inputs, model.outputs
        self.axis, self.batch = axis, 1
        self.found: dict[str, str] = {}  # The outputs' types, which a GraphDef does not declare.
        self.planner = Scheduler(model.functions, {*RULES, *OPERATORS})
        self.max_iterations, self.allowance = max_iterations, Allowance(model.size)
        self.resources = Resources(model.folder, self._set_up, self.allowance)

    def attempt(self, inputs: InputNames, outputs: OutputNames) -> Any:
        """The graph, unless there are `problems`."""
        binary: set[Hashable] = set()
        # A frozen graph's weights are constants. Elsewhere they are variables.
        weights = () if self.model.has_signature else self.model.nodes
        while True:
            self.translator = FunctionTranslator(
                self.resources.rules, self.max_iterations, self.allowance, weights
            )
            self.problems = self.translator.problems
            self.translator.binary.keys |= binary
            graph = self.problems.attempt("The model", partial(self._build, inputs, outputs))
            if self.translator.binary.keys == binary:
                return graph
            binary = self.translator.binary.keys

    def _plan(
        self, params: Sequence[Endpoint], results: Sequence[Endpoint], targets: Sequence[str] = ()
    ) -> FunctionPlan:
        body = FunctionDef(tuple(params), self.model.nodes, tuple(results), tuple(targets))
        return self.planner.plan(structure_body(body), range(len(results)))

    def _set_up(self, rules: Mapping[str, Rule]) -> list[str]:
        translator, feeds = (
            FunctionTranslator(rules, MAX_ITERATIONS, self.allowance),
            self.model.feeds,
        )
        for target in self.model.setup:
            plan = self._plan(list(feeds), [], [target])
            translator.run(plan, [constant(file) for file in feeds.values()], FunctionScope())
        return list(translator.problems)

    def _port(self, name: str, declared: Mapping[str, Port]) -> Port:
        if name in declared:
            return declared[name]
        if self.model.has_signature:
            raise ModelError(f"its signature has no input {name!r}, only {list(declared)}.")
        return port(tensor_named(name), self.model.nodes)

    def _build(self, inputs: InputNames, outputs: OutputNames) -> Graph | None:
        model, wanted = self.model, _names(outputs)
        if inputs is not None:
            self.inputs = {name: self._port(name, model.inputs) for name in _names(inputs)}
        # A SavedModel's inner tensors are in its functions, and are found by importing it whole.
        inner = model.has_signature and not model.outputs.keys() >= set(wanted)
        if wanted and not inner:
            self.outputs = {name: self._port(name, model.outputs) for name in wanted}
        if not self.outputs:
            raise ModelError("it has no outputs, or a cycle leads back from each. Name them.")
        ports = list(self.inputs.items())
        plan = self._plan([p.tensor for _, p in ports], [p.tensor for p in self.outputs.values()])
        if inputs is None and not model.has_signature:
            self.inputs = dict(ports[i] for i in sorted(plan.used))
        self.batch = batch_size((found.shape for found in self.inputs.values()), self.axis)
        given = inputs if isinstance(inputs, Mapping) else {}
        rows = {
            name: self.problems.attempt(f"Input {name!r}", partial(self._input, name, given))
            for name in self.inputs
        }
        args = [
            self._add_batch_axis(rows[name], found) if name in rows else None
            for name, found in ports
        ]
        graph = self._graph(list(rows.values()), plan, args)
        return graph.select(wanted) if graph and inner else graph

    def _graph(
        self, rows: Sequence[Input], plan: FunctionPlan, args: Sequence[Any]
    ) -> Graph | None:
        scope = FunctionScope()
        if not plan.ops.isdisjoint(random.RULES):
            if not (self.ids or rows or plan.ops.isdisjoint(random.STATEFUL)):
                raise ModelError(NO_KEY)
            given = self.ids or tuple(row for row in rows if row is not FAILED) or 0
            self.translator.chance.key = [fn.random_uniform(given, (), 0, 2**62, dtype="int64")]
        results = dict(zip(self.outputs, self.translator.run(plan, args, scope), strict=True))
        for name, value in results.items():
            if isinstance(value, Value):
                self.found[name] = str(value.type)
                check = partial(check_rows_apart, value, self.batch)
                self.problems.attempt(f"Output {name!r}", check)
            elif value is not FAILED:
                self.problems.add(f"Output {name!r}", "it is a list or a table, and not a tensor")
        if self.problems:
            return None
        if scope.checks:  # A failed assertion has made its row bad, so this needs no message.
            results = {name: fn.check(value, scope.passed(), "") for name, value in results.items()}
        layers = {
            name: self._row(value)
            for name, value in scope.layers.items()
            if isinstance(value, Value) and name not in results and constant_value(value) is None
        }
        outputs = {name: self._row(value) for name, value in results.items()}
        missing = "nan" if self.translator.takes_missing else "null"
        return Graph([*rows, *self.ids], outputs, layers=layers, missing=missing)

    def _input(self, name: str, given: Mapping[str, Input]) -> Input:
        found = self.inputs[name]
        if name in given:
            if not isinstance(given[name], Input):
                raise ModelError(f"it must map to a bo.Input, but got {given[name]!r}")
            return given[name]
        # An input that cuts the graph takes its type from the part before it.
        if not found.dtype and found not in self.model.inputs.values():
            before = _Importer(self.model, self.axis).attempt(None, name)
            if isinstance(before, Graph):
                return Input(name, before.outputs[name].dtype, before.outputs[name].shape)
        if found.shape is None:
            raise ModelError(
                f"its rank is not declared. Give one row's type: inputs={{{name!r}: bo.Input(...)}}"
            )
        shape = [size for i, size in enumerate(found.shape) if i != self._axis_in(found)]
        binary = self.translator.binary
        if name in binary.keys:
            return Input(name, "bytes", shape)
        binary.source(name, row := Input(name, protos.to_dtype(found.dtype), shape))
        return row

    def _axis_in(self, found: Port) -> int | None:
        """An input's batch axis, if it has one."""
        if self.axis is None or found.shape is None:
            return self.axis
        return self.axis if found.shape[self.axis :][:1] in ((None,), (self.batch,)) else None

    def _add_batch_axis(self, row: Any, found: Port) -> Any:
        axis = self._axis_in(found)
        return row if row is FAILED or axis is None else with_batch(row, axis, self.batch)

    def _row(self, value: Value) -> Value:
        """A tensor of the model without its batch axis. One that has none is the row's whole."""
        if self.axis is None or value.shape[self.axis :][:1] != (self.batch,):
            return value
        return without_batch(value, self.axis, self.batch)
