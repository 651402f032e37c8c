"""From a TensorFlow model to a Graph.

The model is imported at batch size 1: each input row gets a batch axis, and each output loses it.
So a branch, a loop or a reduction over everything sees one row, as if that row were run alone.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Final

from bigops import functional as bo
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import Input, constant, constant_value
from bigops.interop.adapters import Rule
from bigops.interop.description import Description
from bigops.interop.problems import FAILED
from bigops.interop.tensorflow import protos
from bigops.interop.tensorflow.frames import structured
from bigops.interop.tensorflow.graphs import Body, Tensor, tensor_named
from bigops.interop.tensorflow.model import Model, Port, port, read_model
from bigops.interop.tensorflow.plans import Plan, Planner
from bigops.interop.tensorflow.registry import RULES
from bigops.interop.tensorflow.state import OPERATORS, State
from bigops.interop.tensorflow.translate import Scope, Translator
from bigops.modules import Graph

MAX_ITERATIONS: Final = 100_000
Inputs = str | Sequence[str] | Mapping[str, Input] | None
Outputs = str | Sequence[str] | None


def import_tensorflow(
    path: str | os.PathLike[str],
    inputs: Inputs = None,
    outputs: Outputs = None,
    *,
    signature: str | None = None,
    max_iterations: int = MAX_ITERATIONS,
) -> Graph:
    """The graph of a frozen GraphDef file or a SavedModel folder. TensorFlow is not needed.

    Each row gets the answer that the model gives for that row alone, as a batch of 1.

    inputs, outputs: names from the SavedModel's signature, or the GraphDef's tensor names. The
        default is the whole signature, or the GraphDef's Placeholders and the nodes that nothing
        reads. `inputs` may map each name to a ``bo.Input``, which gives one row's type.
    signature: the SavedModel's signature, if not ``"serving_default"`` or the only one.
    max_iterations: a row that takes more trips through one loop is bad.
    """
    importer = _Importer(_read(path, signature), max_iterations)
    graph = importer.attempt(inputs, outputs)
    if importer.problems:
        raise importer.problems.error(path, "bigops.interop.tensorflow.register")
    return graph


def describe(
    path: str | os.PathLike[str],
    inputs: Inputs = None,
    outputs: Outputs = None,
    *,
    signature: str | None = None,
) -> Description:
    """A model's inputs, outputs and operators, and whatever would stop its import."""
    importer = _Importer(model := _read(path, signature), MAX_ITERATIONS)
    importer.attempt(inputs, outputs)
    functions = (node for function in model.functions.values() for node in function.node)
    ops = [*(node.op for node in model.nodes.values()), *(protos.text(n.op) for n in functions)]
    return Description(
        model.format,
        {name: str(found) for name, found in importer.inputs.items()},
        {name: importer.shown.get(name, str(found)) for name, found in importer.outputs.items()},
        dict(sorted(Counter(ops).items())),
        unsupported=tuple(importer.problems),
    )


def _read(path: str | os.PathLike[str], signature: str | None) -> Model:
    try:
        return read_model(path, signature)
    except ModelError as error:
        raise ModelError(f"Cannot import {path}: {error}") from None


def _names(given: Inputs) -> list[str]:
    names = [given] if isinstance(given, str) else list(given or ())
    if not all(isinstance(name, str) for name in names):
        raise ModelError(f"inputs and outputs are lists of names, but got {given!r}.")
    return names


class _Importer:
    def __init__(self, model: Model, max_iterations: int) -> None:
        self.model, self.inputs, self.outputs = model, model.inputs, model.outputs
        self.shown: dict[str, str] = {}  # The types found for outputs that the file leaves open.
        self.planner = Planner(model.functions, {*RULES, *OPERATORS})
        rules = {**State(model.folder, self._set_up).rules, **RULES}
        self.translator = Translator(rules, max_iterations)
        self.problems, self.batch = self.translator.problems, 1

    def attempt(self, inputs: Inputs, outputs: Outputs) -> Any:
        return self.problems.attempt("The model", partial(self._build, inputs, outputs))

    def _plan(
        self, params: Sequence[Tensor], results: Sequence[Tensor], targets: Sequence[str] = ()
    ) -> Plan:
        body = Body(tuple(params), self.model.nodes, tuple(results), tuple(targets))
        return self.planner.plan(structured(body), range(len(results)))

    def _set_up(self, rules: Mapping[str, Rule]) -> list[str]:
        translator, feeds = Translator({**RULES, **rules}, MAX_ITERATIONS), self.model.feeds
        for target in self.model.setup:
            plan = self._plan(list(feeds), [], [target])
            translator.run(plan, [constant(file) for file in feeds.values()], Scope())
        return list(translator.problems)

    def _port(self, name: str, declared: Mapping[str, Port]) -> Port:
        if name in declared:
            return declared[name]
        if self.model.has_signature:
            raise ModelError(f"its signature has no input {name!r}, only {list(declared)}.")
        return port(tensor_named(name), self.model.nodes)

    def _build(self, inputs: Inputs, outputs: Outputs) -> Graph | None:
        model, wanted = self.model, _names(outputs)
        if inputs is not None:
            self.inputs = {name: self._port(name, model.inputs) for name in _names(inputs)}
        # A SavedModel's inner tensors are in its functions, and are found by importing it whole.
        inner = model.has_signature and not model.outputs.keys() >= set(wanted)
        if wanted and not inner:
            self.outputs = {name: self._port(name, model.outputs) for name in wanted}
        if not self.outputs:
            raise ModelError("it has no outputs, or a cycle leads back from each. Name them.")
        plan = self._plan(
            *([p.tensor for p in side.values()] for side in (self.inputs, self.outputs))
        )
        ports = list(self.inputs.items())
        if inputs is None and not model.has_signature:
            self.inputs = dict(ports[i] for i in sorted(plan.used))
        rows = self._rows(inputs if isinstance(inputs, Mapping) else {})
        args = [self._batched(rows[name], found) if name in rows else None for name, found in ports]
        results = self.translator.run(plan, args, scope := Scope())
        found = dict(zip(self.outputs, results, strict=True))
        for name, value in found.items():
            if isinstance(value, Value) and not self.outputs[name].dtype:
                self.shown[name] = str(value.type)
            elif value is not FAILED and not isinstance(value, Value):
                self.problems.add(f"Output {name!r}", "it is a list or a table, and not a tensor")
        if self.problems:
            return None
        if scope.checks:
            found = {name: bo.check(value, scope.passed(), "") for name, value in found.items()}
        layers = {
            name: self._row(value)
            for name, value in scope.layers.items()
            if isinstance(value, Value) and name not in found and constant_value(value) is None
        }
        named = {name: self._row(value) for name, value in found.items()}
        graph = Graph(list(rows.values()), named, layers=layers)
        return graph.select(wanted) if inner else graph

    def _rows(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """An Input for each name, after working out the size of the model's batch."""
        sizes = {found.shape[0] for found in self.inputs.values() if found.shape}
        # A larger fixed batch is baked into the model's constants, so copies of the row fill it.
        self.batch = 1 if len(sizes) != 1 else sizes.pop() or 1
        return {
            name: self.problems.attempt(
                f"Input {name!r}", partial(self._input, name, given.get(name))
            )
            for name in self.inputs
        }

    def _has_batch(self, found: Port) -> bool:
        return found.shape is None or found.shape[:1] in ((None,), (self.batch,))

    def _input(self, name: str, given: Any) -> Input:
        found = self.inputs[name]
        if given is not None:
            if not isinstance(given, Input):
                raise ModelError(f"it must map to a bo.Input, but got {given!r}")
            return given
        if not found.dtype and found.tensor not in {p.tensor for p in self.model.inputs.values()}:
            upstream = _Importer(self.model, MAX_ITERATIONS).attempt(None, name)
            if isinstance(upstream, Graph):
                return Input(name, upstream.outputs[name].dtype, upstream.outputs[name].shape)
        if found.shape is None:
            raise ModelError(
                f"its rank is not declared. Give one row's type: inputs={{{name!r}: bo.Input(...)}}"
            )
        return Input(name, protos.to_dtype(found.dtype), found.shape[self._has_batch(found) :])

    def _batched(self, row: Any, found: Port) -> Any:
        if row is FAILED or not self._has_batch(found):
            return row
        return row[None] if self.batch == 1 else bo.broadcast_to(row, [self.batch, *bo.shape(row)])

    def _row(self, value: Value) -> Value:
        """A tensor of the model without its batch axis. One that has none is the row's whole."""
        if value.shape[:1] != (self.batch,):
            return value
        return bo.squeeze(value, 0) if self.batch == 1 else value[0]
