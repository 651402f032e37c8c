"""What is done with a node that no rule takes: ONNX's own definition of it, or ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Final

import numpy as np
from onnx import FunctionProto, ModelProto, NodeProto, TypeProto, defs, helper, numpy_helper
from onnx.shape_inference import InferenceError, infer_shapes

from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import constant_value
from bigops.core.types import Shape, numpy_dtype
from bigops.interop.onnx.model import domain_of
from bigops.interop.onnx.tensors import TYPE_CODES, declared_shape, dtype_of
from bigops.interop.onnx.whole import Form
from bigops.primitives.control.composite import NEW_AXIS, BatchAxis
from bigops.primitives.control.opaque import opaque, session

_MOST_EMBEDDED: Final = 1024  # Elements of a constant that goes into the node's own model.
_IR_VERSION: Final = 9  # Any ONNX Runtime that bigops supports reads it.


@cache
def find_schema(domain: str, op: str, opset: int) -> defs.OpSchema | None:
    """The version of a standard operator that is in force at `opset`."""
    try:
        return defs.get_schema(op, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


@cache
def runtime_operators() -> dict[tuple[str, str], int]:
    """The newest version of each operator that ONNX Runtime runs, by domain and name."""
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    kernels = sorted(get_all_opkernel_def(), key=lambda kernel: kernel.version_range)
    on_cpu = (kernel for kernel in kernels if kernel.provider == "CPUExecutionProvider")
    return {(kernel.domain, kernel.op_name): kernel.version_range[0] for kernel in on_cpu}


def has_definition(schema: Any) -> bool:
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


def _type_proto(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    return helper.make_tensor_type_proto(TYPE_CODES[value.dtype], value.shape)


def definition(
    schema: Any, node: NodeProto, inputs: Sequence[Value | None], opset: int
) -> FunctionProto:
    """The body that the standard gives an operator, for these attributes and input types."""
    dependent = schema.has_context_dependent_function
    versions = (
        schema.context_dependent_function_opset_versions
        if dependent
        else schema.function_opset_versions
    )
    version = max((v for v in versions if v <= opset), default=min(versions))
    if dependent:
        types = [_type_proto(value).SerializeToString() for value in inputs]
        data = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    else:
        data = schema.get_function_with_opset_version(version)
    if not data:
        raise ModelError("the standard does not define it for these attributes and types")
    function = FunctionProto.FromString(data)
    defaults = (attr.default_value for attr in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function


def make_opaque(
    node: NodeProto,
    inputs: Sequence[Value | None],
    opset: int,
    declared: Mapping[str, TypeProto],
    form: Form | None,
) -> list[Value | None]:
    """`node` as an opaque node. `declared` has the types that the file gives its tensors.

    With a `form`, rows run together. ONNX Runtime then sees the same ranks, so none may be new.
    """
    form = form if form and form.fits and NEW_AXIS not in form.outputs else None
    batched = {f"x{i}": axis for i, (_, axis) in enumerate(form.inputs if form else ())}
    model, named = _single_node_model(node, inputs, opset, batched)
    operands = list(named.values())
    data = model.SerializeToString()
    runner = session(data)
    try:
        inferred = infer_shapes(model).graph.output
    except InferenceError:
        inferred = model.graph.output
    names, results = [name for name in node.output if name], []
    for i, (name, info, found) in enumerate(
        zip(names, inferred, runner.get_outputs(), strict=True)
    ):
        element = found.type.removeprefix("tensor(").removesuffix(")")
        code = TYPE_CODES.get({"float": "float32", "double": "float64"}.get(element, element))
        if code is None:
            raise ModelError(f"it gives a {found.type}, which is not a tensor")
        shape = declared_shape(info.type)
        if found.shape:  # ONNX Runtime writes [] for a scalar and for an unknown rank alike.
            shape = tuple(size if isinstance(size, int) else None for size in found.shape)
        if shape is None:
            shape = _rank_only(declared.get(name, TypeProto()), runner, operands, i)
        if node.op_type == "Tokenizer":  # It has no shape inference.
            shape = (*operands[0].shape, None)
        results.append((dtype_of(code), shape))
    attrs: dict[str, Any] = {"model": data, "results": tuple(results)}
    if form:
        outputs = [axis for axis, name in zip(form.outputs, node.output, strict=False) if name]
        attrs = _batch_attributes(model, results, [batched[name] for name in named], outputs)
    made = iter(opaque.bind(*operands, op=node.op_type, **attrs))
    return [next(made) if name else None for name in node.output]


def _batch_attributes(
    model: ModelProto,
    results: Sequence[tuple[str, Shape]],
    inputs: Sequence[BatchAxis],
    outputs: Sequence[int],
) -> dict[str, Any]:
    """The attributes of an opaque node whose operands and results have these batch axes."""
    for info, axis in zip(model.graph.input, inputs, strict=True):
        if axis is not None:
            info.type.tensor_type.shape.dim[axis].dim_param = "rows"
    sized = zip(results, outputs, strict=True)
    return {
        "model": model.SerializeToString(),
        "results": tuple((dtype, (*s[:at], 1, *s[at + 1 :])) for (dtype, s), at in sized),
        "axes": (tuple(inputs), tuple(outputs)),
    }


def _single_node_model(
    node: NodeProto, inputs: Sequence[Value | None], opset: int, batched: Mapping[str, BatchAxis]
) -> tuple[ModelProto, dict[str, Value]]:
    given = {f"x{i}": value for i, value in enumerate(inputs) if value is not None}
    arrays = {
        name: constant_value(value) for name, value in given.items() if batched.get(name) is None
    }
    embedded = {n: a for n, a in arrays.items() if a is not None and a.size <= _MOST_EMBEDDED}
    if given and len(embedded) == len(given):
        del embedded[next(iter(given))]  # A kernel learns the rows from its operands.
    operands = {name: value for name, value in given.items() if name not in embedded}
    single = helper.make_node(
        node.op_type,
        ["" if value is None else f"x{i}" for i, value in enumerate(inputs)],
        [f"y{i}" if name else "" for i, name in enumerate(node.output)],
        domain=domain_of(node.domain),
    )
    single.attribute.extend(node.attribute)
    graph = helper.make_graph(
        [single],
        "opaque",
        [helper.make_value_info(name, _type_proto(value)) for name, value in operands.items()],
        [helper.make_empty_tensor_value_info(name) for name in single.output if name],
        [numpy_helper.from_array(array, name) for name, array in embedded.items()],
    )
    versions = {"": 17, single.domain: _runnable_version(single.domain, node.op_type, opset)}
    opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    return model, operands


def _runnable_version(domain: str, op: str, opset: int) -> int:
    """The operator's own version at `opset`, or an older one that differs in its types only.

    ONNX Runtime may not know the model's opset yet, or a version that only added bfloat16.
    """

    def describe_schema(schema: Any) -> Any:
        attributes = {k: (a.description, a.default_value) for k, a in schema.attributes.items()}
        return schema.doc, attributes, [param.name for param in (*schema.inputs, *schema.outputs)]

    schema, newest = find_schema(domain, op, opset), runtime_operators().get((domain, op), 0)
    while schema and schema.since_version > newest:
        older = find_schema(domain, op, schema.since_version - 1)
        if not older or describe_schema(older) != describe_schema(schema):
            break
        schema = older
    return schema.since_version if schema else opset


def _rank_only(declared: TypeProto, runner: Any, operands: Sequence[Value], index: int) -> Shape:
    """An output's rank, from the file or else from a trial run. Each row is checked against it."""
    shape = declared_shape(declared)  # Its sizes may be those of a larger batch.
    if shape is None:
        trial = {
            param.name: np.full(
                [1 if size is None else size for size in value.shape],
                "" if value.dtype == "string" else 1,
                numpy_dtype(value.dtype),
            )
            for param, value in zip(runner.get_inputs(), operands, strict=True)
        }
        try:
            shape = runner.run(None, trial)[index].shape
        except Exception:  # Its errors share no base class.
            raise ModelError(
                "the rank of its result is unknown. Run ONNX's shape inference"
            ) from None
    return (None,) * len(shape)
