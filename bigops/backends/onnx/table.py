"""The table from primitive to ONNX, and the walk over a function that applies it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, TypeVar

from bigops.backends.onnx.builder import Builder, RowByRow, Unsupported
from bigops.backends.onnx.tensors import Tensor
from bigops.core.errors import GATE_ADVICE
from bigops.core.function import Function
from bigops.core.ir import Node, Primitive, Value
from bigops.core.leaves import placeholder
from bigops.core.types import FLOAT, TEXT, Array, Shape, TensorType

NodeLowering = Callable[..., Tensor | Sequence[Tensor]]
_Rule = TypeVar("_Rule", bound=NodeLowering)

# By primitive name: ``(site, *operands, **attributes) -> results``. A rule gets its results' wires
# and layouts right, and their shapes are then taken from the node.
RULES: Final[dict[str, NodeLowering]] = {}
_NO_OPERATOR: Final = "ONNX has no operator for it. Compute it before or after the model."
REASONS: Final = {
    "over_rows": "bo.rows looks across a whole dataset. Export graph.freeze(df) instead."
    + GATE_ADVICE,
    "library_step": "that step of the model runs in its own library. Export one without it.",
    "numpy_function": "it runs Python code. Write it with bo functions instead.",
}
NULL_MESSAGE: Final = (
    "A row would be null, and an ONNX tensor cannot be. "
    "Give such rows a value, as with default= of bo.rows."
)


@dataclass(frozen=True)
class Site:
    """The node being lowered, and the function around it."""

    builder: Builder
    node: Node
    function: Function

    @property
    def shape(self) -> Shape:
        """The shape of the node's first result."""
        return self.node.outputs[0].shape


# The rules for what a primitive itself declares.
FORMULA, DECOMPOSITION = "a formula", "a decomposition"


def lowers(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def find_rule(primitive: Primitive) -> NodeLowering | None:
    if primitive.formulas.onnx:
        return RULES[FORMULA]
    return RULES.get(primitive.name, RULES[DECOMPOSITION] if primitive.decomposition else None)


def lower(builder: Builder, function: Function, args: Sequence[Tensor]) -> list[Tensor]:
    """Add the nodes of `function` to `builder`, and return its results."""
    given = [
        arg if arg.shape == param.shape else replace(arg.stacked(), shape=param.shape)
        for param, arg in zip(function.params, args, strict=True)
    ]
    return function.interpret(given, lambda node, xs: lower_node(Site(builder, node, function), xs))


def lower_node(site: Site, operands: Sequence[Tensor]) -> list[Tensor]:
    node = site.node
    try:
        if (rule := find_rule(node.primitive)) is None:
            raise Unsupported(REASONS.get(node.primitive.name, _NO_OPERATOR))
        dtypes = {value.dtype for value in (*node.inputs, *node.outputs)}
        if "bytes" in dtypes:
            raise Unsupported("ONNX has no dtype for bytes. Use strings or uint8.")
        if "uint64" in dtypes and not _is_exact_on_uint64(node):
            raise Unsupported("ONNX Runtime has no exact arithmetic on uint64. Cast to int64.")
        found = rule(site, *operands, **node.attrs)
    except RowByRow:
        raise
    except Unsupported as error:
        raise Unsupported(f"{node.primitive.name}: {error}") from None
    pairs = zip([found] if isinstance(found, Tensor) else found, node.outputs, strict=True)
    return [_declare_shape(result, value.shape) for result, value in pairs]


def _is_exact_on_uint64(node: Node) -> bool:
    name = node.primitive.name
    if name == "gather":
        return all(index.dtype != "uint64" for index in node.inputs[1:])
    if name == "cast":
        return not node.can_fail
    return bool(node.primitive.moves) or name in ("constant", "dim", "parameter")


def lower_composition(build: Callable[..., Value], *operands: Tensor) -> Tensor:
    """Lower what `build` makes of other primitives."""
    params = [placeholder(TensorType(x.wire.dtype, x.shape)) for x in operands]
    return lower(operands[0].builder, Function(tuple(params), (build(*params),)), operands)[0]


def _declare_shape(x: Tensor, shape: Shape) -> Tensor:
    return replace(x if shape[:1] == (1,) else x.stacked(), shape=shape)


@lowers("constant", "parameter")
def _constant(site: Site, *, value: Array, dtype: str, name: str | None = None) -> Tensor:
    return Tensor(site.builder.constant(value, dtype), value.shape)


@lowers("null")
def _null(site: Site, *, dtype: str, shape: Shape, **_: Any) -> Tensor:
    """NaN where that will show. Else it fails, which a branch does only if some row takes it."""
    builder, blank = site.builder, float("nan") if dtype in FLOAT else "" if dtype in TEXT else 0
    if dtype not in FLOAT or not builder.null_as_nan:
        if builder.is_at_top:
            raise Unsupported(f"an ONNX tensor cannot be null, and no NaN stands for this {dtype}.")
        builder.makes_nulls = True
        builder.fail_if(builder.constant(True), NULL_MESSAGE)
    sizes = builder.vector(*(size or 0 for size in shape))
    return Tensor(builder.constant(blank, dtype).op("Expand", sizes), shape)
