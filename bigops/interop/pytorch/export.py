"""Writing a module as an ONNX model that has the module's own weights, and marks for training."""

from __future__ import annotations

import json
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from bigops.core.errors import ModelError
from bigops.interop.onnx.training import DOMAIN, STATE_KEY
from bigops.interop.pytorch.modes import (
    Survey,
    evaluation_mode,
    marking,
    survey_module,
    training_mode,
)
from bigops.interop.pytorch.tensors import REJECTIONS, name_results, to_array, to_tensors


def write_onnx(
    module: Any,
    example: Mapping[str, Any],
    path: Path,
    *,
    ragged: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
    weights_of: Any = None,
    pretrained: bool = False,
) -> None:
    """Export a module for any number of rows. Only ``import_onnx`` knows the marks in the file.

    example: by the names of `forward`'s arguments, which become the graph's inputs.
    ragged: for an input, the axes of one row whose size may vary.
    outputs: names for the results. The default is the keys of a dictionary, or else ``output``.
    weights_of: the part whose ``state_dict`` names the weights, if `module` only wraps it.
    pretrained: whether the weights stay as they are when layers that a user added are trained.
    """
    import torch

    failure, free = f"Cannot import the {type(module).__name__}", ragged or {}
    if unknown := sorted(free.keys() - example.keys()):
        raise ModelError(f"{failure}: ragged names {unknown}, but the inputs are {list(example)}.")
    # Two rows, since PyTorch takes a size of 1 to be fixed.
    row = to_tensors(module, {name: to_array(rows)[[0, -1]] for name, rows in example.items()})
    kinds = torch.export.Dim
    sizes = {n: {0: kinds.AUTO} | {i + 1: kinds.DYNAMIC for i in free.get(n, ())} for n in row}
    with evaluation_mode(module):
        try:
            names = list(name_results(module(**row)))
        except REJECTIONS as error:
            raise ModelError(f"{failure}: it fails on the example. {error}") from error
    if outputs is not None and len(outputs) != len(names):
        raise ModelError(f"{failure}: it has {len(names)} outputs, not {len(outputs)}.")
    named = {"input_names": list(row), "output_names": list(outputs or names)}
    options = {"kwargs": row, "dynamic_shapes": sizes, "optimize": False, **named}
    survey, program = survey_module(module, row), None
    if survey.needs_marks and not survey.problem:
        with suppress(ModelError), training_mode(module), marking(module), torch.no_grad():
            _mark_dropouts((program := _trace(module, **options)).model)
        if program is None:
            survey = replace(survey, problem="PyTorch cannot export it in training mode")
    if program is None:
        with evaluation_mode(module):
            program = _trace(module, **options)

    def kind_of(tensor: Any) -> str:
        if id(tensor) not in survey.reached:
            return "frozen"
        return (
            "pretrained" if pretrained else "sparse" if id(tensor) in survey.sparse else "trained"
        )

    state = (module if weights_of is None else weights_of).state_dict(keep_vars=True)
    _save(program, path, state, kind_of, survey)


def write_program(program: Any, path: Path, outputs: Sequence[str]) -> None:
    """Export what ``torch.export`` has traced already, in the one mode that it was traced in."""
    traced = _trace(program, output_names=list(outputs), optimize=False)
    kinds = {False: "frozen", True: "trained"}
    _save(traced, path, program.state_dict, lambda weight: kinds[weight.requires_grad], Survey())


def export_module(module: Any, path: Path, **options: Any) -> None:
    """PyTorch's own export, with these `options`. Its weights are not those of the module."""
    _trace(module, **options).save(path)


def _trace(module: Any, **options: Any) -> Any:
    import torch

    failure = f"Cannot import the {type(module).__name__}"
    # The exporter warns of its own insides, and of libraries that the model does not use.
    logger = logging.getLogger("torch.onnx._internal.exporter._registration")
    level = logger.level
    try:
        logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            warnings.filterwarnings("ignore", "Exporting a model while it is in training mode")
            warnings.filterwarnings("ignore", r"The tensor attributes? \S+_flat_weights")
            return torch.onnx.export(module, dynamo=True, verbose=False, **options)
    except ImportError as error:
        raise ModelError(f"{failure}: it needs {error.name}. Install that library.") from None
    except torch.onnx.OnnxExporterError as error:
        raise ModelError(
            f"{failure}: PyTorch cannot export it. A branch on a tensor's value needs "
            f"torch.cond. {str(error.__cause__ or error)[:1000]}"
        ) from error
    finally:
        logger.setLevel(level)


def _mark_dropouts(model: Any) -> None:
    """Those inside attention and recurrent layers too. Numbered, no two of them can merge."""
    from onnxscript import ir

    model.opset_imports[DOMAIN] = 1
    graphs = (model.graph, *model.functions.values())
    nodes = (node for graph in graphs for node in ir.traversal.RecursiveGraphIterator(graph))
    for number, node in enumerate(node for node in nodes if node.op_type == "Dropout"):
        node.domain, node.version = DOMAIN, 1
        node.attributes["number"] = ir.AttrInt64("number", number)


def _save(
    program: Any,
    path: Path,
    state: Mapping[str, Any],
    kind_of: Callable[[Any], str],
    survey: Survey,
) -> None:
    """Optimise the model while the weights are inputs, so that none is folded, merged or split."""
    import torch
    from onnxscript import ir

    graph = program.model.graph
    state = {n: t for n, t in state.items() if torch.is_tensor(t) and not t.is_complex()}
    names, count = [value.name for value in (*graph.inputs, *graph.outputs)], len(graph.inputs)
    arrays = {_storage(tensor): ir.tensor(tensor.detach().cpu()) for tensor in state.values()}
    weights = {
        key: ir.Value(name=f"state {i}", shape=array.shape, type=ir.TensorType(array.dtype))
        for i, (key, array) in enumerate(arrays.items())
    }
    for name, old in list(graph.initializers.items()):
        if torch.is_tensor(raw := getattr(old.const_value, "raw", None)) and (
            new := weights.get(_storage(raw))
        ):
            ir.convenience.replace_all_uses_with(old, new)
            del graph.initializers[name]
    graph.inputs.extend(weights.values())
    program.optimize()
    for key, value in reversed(weights.items()):
        graph.inputs.pop()
        value.const_value = arrays[key]
        graph.register_initializer(value)
    for value, name in zip((*graph.inputs[:count], *graph.outputs), names, strict=True):
        value.name = name
    listed = [
        [
            name,
            weights[_storage(t)].name,
            kind_of(t) if isinstance(t, torch.nn.Parameter) else "buffer",
        ]
        for name, t in state.items()
    ]
    note = {"weights": listed, "problem": survey.problem}
    program.model.metadata_props[STATE_KEY] = json.dumps(note)
    program.save(path)  # The weights go beside it only if they exceed 2 GiB.


def _storage(tensor: Any) -> tuple[Any, ...]:
    """What tied weights have in common."""
    return tensor.data_ptr(), tuple(tensor.shape), tensor.stride(), tensor.dtype
