"""The graph of a module, which is checked against the module itself."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import numpy as np

from bigops.core.errors import BigOpsError, ModelError
from bigops.core.types import Array
from bigops.interop.onnx import import_onnx
from bigops.interop.pytorch.export import write_onnx, write_program
from bigops.interop.pytorch.modes import evaluation_mode
from bigops.interop.pytorch.tensors import (
    REJECTIONS,
    by_argument,
    name_results,
    to_array,
    to_tensors,
)
from bigops.modules import Graph

_CHECKED_ROWS: Final = 64
_PROBE_ROWS: Final = 3


def from_object(
    model: Any,
    example: Any,
    ragged: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
) -> Graph:
    """`example` is one array, a tuple in the order of `forward`'s arguments, or a dictionary."""
    if example is None:
        raise ModelError(
            "A PyTorch module is traced on example rows, since it does not say what it takes. "
            "Pass example=rows, with the rows on the first axis."
        )
    rows = {name: array[:_CHECKED_ROWS] for name, array in by_argument(model, example).items()}
    with tempfile.TemporaryDirectory() as folder:
        write_onnx(model, rows, path := Path(folder, "model.onnx"), ragged=ragged, outputs=outputs)
        graph = import_onnx(path)
    with evaluation_mode(model):
        _check(graph, model, model, rows, ragged or {})
    return graph


def agrees(ours: Any, theirs: Array) -> bool:
    """Whether a result is PyTorch's, but for the rounding of floats."""
    if np.shape(ours) != theirs.shape or theirs.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    tolerance = 1e-3 if theirs.itemsize > 2 else 2e-2
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    return np.allclose(ours, theirs, tolerance, tolerance * scale + 1e-6, equal_nan=True)


def _check(
    graph: Graph,
    module: Any,
    call: Callable[..., Any],
    example: Mapping[str, Array],
    ragged: Mapping[str, Sequence[int]],
) -> None:
    """Compare the graph with the module, on the example and on other rows of its kind."""
    for rows in (example, *_make_probes(example, ragged)):
        tensors = to_tensors(module, rows)
        given = {name: to_array(tensor).copy() for name, tensor in tensors.items()}
        try:
            expected = list(map(to_array, name_results(call(**tensors)).values()))
        except REJECTIONS:
            if rows is example:
                raise
            continue
        if rows is not example and not all(np.isfinite(array).all() for array in expected):
            continue  # Such rows lie outside the model's domain.
        where = "the example" if rows is example else "rows made from the example"
        failure = f"Cannot import the {type(module).__name__}: for {where},"
        try:
            found = graph.run(given)
        except BigOpsError as error:
            raise ModelError(f"{failure} its export fails. {error}") from error
        for (name, ours), theirs in zip(found.items(), expected, strict=True):
            if not agrees(np.stack(list(ours)), theirs):
                raise ModelError(
                    f"{failure} its output {name!r} differs from the graph's, which scores each "
                    "row alone. The rows must lie on the first axis, and a row's answer must not "
                    "depend on other rows, on chance, or on Python code that reads a tensor's size."
                )


def _make_probes(
    example: Mapping[str, Array], ragged: Mapping[str, Sequence[int]]
) -> Iterator[dict[str, Array]]:
    """Batches of other sizes, with other floats, and with ragged axes longer and shorter.

    Integers may be indices or lengths, so they keep the example's values.
    """
    rng = np.random.default_rng(0)
    for count, scale, stretch in ((_PROBE_ROWS, 1, 2.3), (1, 4, 0.5)):
        rows = {}
        for name, array in example.items():
            probe = array[np.arange(count) % len(array)]
            for axis in ragged.get(name, ()):
                size = probe.shape[axis + 1]
                places = np.arange(max(2, int(stretch * size))) % size
                probe = probe.take(places, axis + 1)
            if probe.dtype.kind == "f":
                noise = scale * rng.standard_normal(probe.shape) * np.maximum(abs(probe), 1)
                probe = np.where(rng.random(probe.shape) < 0.2, 0, probe + noise)
            rows[name] = probe
        yield rows


def from_program(program: Any, outputs: Sequence[str] | None = None) -> Graph:
    """The graph of what ``torch.export`` has traced already."""
    count = len(program.graph_signature.user_outputs)
    names = outputs or (["output"] if count == 1 else [f"output_{i}" for i in range(count)])
    with tempfile.TemporaryDirectory() as folder:
        write_program(program, path := Path(folder, "model.onnx"), names)
        graph = import_onnx(path)
    if program.example_inputs:
        module, (args, kwargs) = program.module(), program.example_inputs
        given = [*args, *kwargs.values()]
        # Plain numbers among the arguments were fixed when it was traced.
        if len(given) == len(graph.inputs) and all(hasattr(x, "detach") for x in given):
            rows = {value.name: to_array(x) for value, x in zip(graph.inputs, given, strict=True)}

            def call(**tensors: Any) -> Any:
                flat = list(tensors.values())
                named = dict(zip(kwargs, flat[len(args) :], strict=True))
                return module(*flat[: len(args)], **named)

            _check(graph, module, call, rows, {})
    return graph
