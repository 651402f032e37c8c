"""PyTorch modules, which come in through PyTorch's own ONNX exporter."""

from __future__ import annotations

import inspect
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

import numpy as np

from bigops.core.errors import BigOpsError, ModelError
from bigops.core.types import Array
from bigops.interop.onnx import import_onnx
from bigops.modules import Graph

_CHECKED_ROWS: Final = 64
_PROBE_ROWS: Final = 3
_REJECTIONS: Final = (AssertionError, IndexError, RuntimeError, TypeError, ValueError)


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
    with _evaluation_mode(model):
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
        tensors = _tensors(module, rows)
        given = {name: _array(tensor).copy() for name, tensor in tensors.items()}
        try:
            expected = list(map(_array, _results(call(**tensors)).values()))
        except _REJECTIONS:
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


def write_onnx(
    module: Any,
    example: Mapping[str, Any],
    path: Path,
    *,
    ragged: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
) -> None:
    """Export a module in evaluation mode, for any number of rows.

    example: by the names of `forward`'s arguments, which become the graph's inputs.
    ragged: for an input, the axes of one row whose size may vary.
    outputs: names for the results. The default is the keys of a dictionary, or else ``output``.
    """
    import torch

    failure, free = f"Cannot import the {type(module).__name__}", ragged or {}
    if unknown := sorted(free.keys() - example.keys()):
        raise ModelError(f"{failure}: ragged names {unknown}, but the inputs are {list(example)}.")
    # Two rows, since PyTorch takes a size of 1 to be fixed.
    row = _tensors(module, {name: _array(rows)[[0, -1]] for name, rows in example.items()})
    kinds = torch.export.Dim
    sizes = {n: {0: kinds.AUTO} | {i + 1: kinds.DYNAMIC for i in free.get(n, ())} for n in row}
    with _evaluation_mode(module):
        try:
            names = list(_results(module(**row)))
        except _REJECTIONS as error:
            raise ModelError(f"{failure}: it fails on the example. {error}") from error
        if outputs is not None and len(outputs) != len(names):
            raise ModelError(f"{failure}: it has {len(names)} outputs, not {len(outputs)}.")
        named = {"input_names": list(row), "output_names": list(outputs or names)}
        _export(module, path, kwargs=row, dynamic_shapes=sizes, **named)


def from_program(program: Any, outputs: Sequence[str] | None = None) -> Graph:
    """The graph of what ``torch.export`` has traced already."""
    count = len(program.graph_signature.user_outputs)
    names = outputs or (["output"] if count == 1 else [f"output_{i}" for i in range(count)])
    with tempfile.TemporaryDirectory() as folder:
        _export(program, path := Path(folder, "model.onnx"), output_names=list(names))
        graph = import_onnx(path)
    if program.example_inputs:
        module, (args, kwargs) = program.module(), program.example_inputs
        given = [*args, *kwargs.values()]
        # Plain numbers among the arguments were fixed when it was traced.
        if len(given) == len(graph.inputs) and all(hasattr(x, "detach") for x in given):
            rows = {value.name: _array(x) for value, x in zip(graph.inputs, given, strict=True)}

            def call(**tensors: Any) -> Any:
                flat = list(tensors.values())
                named = dict(zip(kwargs, flat[len(args) :], strict=True))
                return module(*flat[: len(args)], **named)

            _check(graph, module, call, rows, {})
    return graph


def _export(module: Any, path: Path, **options: Any) -> None:
    import torch

    failure = f"Cannot import the {type(module).__name__}"
    # The exporter warns of its own insides, and of libraries that the model does not use.
    logger = logging.getLogger("torch.onnx._internal.exporter._registration")
    level = logger.level
    try:
        logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            program = torch.onnx.export(module, dynamo=True, verbose=False, **options)
    except ImportError as error:
        raise ModelError(f"{failure}: it needs {error.name}. Install that library.") from None
    except torch.onnx.OnnxExporterError as error:
        raise ModelError(
            f"{failure}: PyTorch cannot export it. A branch on a tensor's value needs "
            f"torch.cond. {str(error.__cause__ or error)[:1000]}"
        ) from error
    finally:
        logger.setLevel(level)
    assert program
    program.save(path)  # The weights go beside it only if they exceed 2 GiB.


@contextmanager
def _evaluation_mode(module: Any) -> Iterator[None]:
    """Without dropout or gradients, and back to each part's own mode afterwards."""
    import torch

    modes = [(part, part.training) for part in module.modules()]
    try:
        with torch.no_grad():
            module.eval()
            yield
    finally:
        for part, training in modes:
            part.training = training


def by_argument(module: Any, example: Any) -> dict[str, Array]:
    """The example's arrays, by the names of `forward`'s arguments."""
    if not hasattr(module, "forward"):
        raise ModelError(f"Cannot import a {type(module).__name__}. Pass a torch.nn.Module.")
    parameters = inspect.signature(module.forward).parameters
    if isinstance(example, Mapping):
        given = dict(example)
    else:
        arrays = example if isinstance(example, tuple) else (example,)
        if len(arrays) > len(parameters):
            raise ModelError(f"The module takes {list(parameters)}, not {len(arrays)} inputs.")
        given = dict(zip(parameters, arrays, strict=False))
    # The exporter names its inputs in the order of the arguments.
    order = [*(name for name in parameters if name in given), *given]
    return {name: _array(given[name]) for name in order}


def _array(data: Any) -> Array:
    array = np.asarray(data.detach().cpu() if hasattr(data, "detach") else data)
    if array.dtype.kind not in "biuf" or not array.ndim or not len(array):
        raise ModelError(
            "A PyTorch module's inputs and outputs must be numbers with the rows on the first "
            f"axis, but one is {array.dtype}{list(array.shape)}."
        )
    return array


def _tensors(module: Any, rows: Mapping[str, Array]) -> dict[str, Any]:
    """The rows on the module's device, with floats in the dtype of its weights."""
    import torch

    like = next((p for p in module.parameters() if p.is_floating_point()), torch.zeros(()))
    return {
        name: torch.tensor(
            np.ascontiguousarray(array),
            dtype=like.dtype if array.dtype.kind == "f" else None,
            device=like.device,
        )
        for name, array in rows.items()
    }


def _results(returned: Any, name: str = "") -> dict[str, Any]:
    """The tensors of a nest, in order, each under a name."""
    if hasattr(returned, "_asdict"):
        returned = returned._asdict()
    if isinstance(returned, Mapping):
        parts = {f"{name}_{key}" if name else str(key): part for key, part in returned.items()}
    elif isinstance(returned, tuple | list):
        parts = {f"{name or 'output'}_{i}": part for i, part in enumerate(returned)}
    else:
        return {} if returned is None else {name or "output": returned}
    return {key: leaf for own, part in parts.items() for key, leaf in _results(part, own).items()}
