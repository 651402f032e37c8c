"""One row's tensors in generated code.

A tensor is a function from an index to an expression. So views cost nothing, and a chain of
elementwise operations becomes one loop where its result is stored.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np

from bigops.backends.jvm.code import NEVER_NULL, Code, Nulls
from bigops.backends.jvm.data import Texts
from bigops.core.errors import GraphError
from bigops.core.ir import Node, Value
from bigops.core.types import TEXT, Array, TensorType

Size = int | str  # A ragged axis has a variable.
Index = Sequence[str]

JAVA_TYPES: Final = {
    "bool": "boolean",
    "int8": "byte",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "uint8": "short",
    "float32": "float",
    "float64": "double",
    "string": "UTF8String",
    "bytes": "byte[]",
}
_FIRST_STAND_IN: Final = 7_654_301


@dataclass(frozen=True)
class RowTensor:
    """Neither `at` nor the sizes mean anything where the tensor is null.

    array: the variable that holds the elements in row-major order, if there is one.
    work: the operations that each use of `at` repeats.
    vectorises: whether HotSpot has vector instructions for all of that work.
    known: the elements of a constant.
    """

    dtype: str
    shape: tuple[Size, ...]
    at: Callable[[Index], str]
    nulls: Nulls = NEVER_NULL
    array: str | None = None
    work: int = 0
    known: Array | None = None
    vectorises: bool = True

    @property
    def java_type(self) -> str:
        return JAVA_TYPES[self.dtype]

    @property
    def item(self) -> str:
        """The one element of a scalar."""
        return self.at(["0"] * len(self.shape))

    def view_as(self, shape: Sequence[Size], source: Callable[[Index], Index]) -> RowTensor:
        """The tensor whose element at an index is this one's at `source` of that index."""
        view = RowTensor(self.dtype, tuple(shape), lambda i: self.at(source(i)))
        return replace(view, work=self.work, vectorises=self.vectorises)


@dataclass(frozen=True)
class BatchKernel:
    """``call(xs, first, ys, to, count)`` runs a node on a vector of each row's `operand`.

    rows: how many it works best on.
    row_bytes: of its own buffers.
    spare: the elements that it may write past a result's end.
    """

    call: str
    operand: Value
    rows: int
    row_bytes: int = 0
    spare: int = 0


def scalar(dtype: str, expression: str, nulls: Nulls = NEVER_NULL) -> RowTensor:
    return RowTensor(dtype, (), lambda _: expression, nulls)


def dense(dtype: str, shape: Sequence[Size], array: str, nulls: Nulls = NEVER_NULL) -> RowTensor:
    return RowTensor(dtype, tuple(shape), lambda i: f"{array}[{offset(i, shape)}]", nulls, array)


def constant(code: Code, array: Array, dtype: str) -> RowTensor:
    """It becomes data when it is first read, as a kernel may take it in a form of its own."""

    def pool_data(values: list[Any]) -> Any:
        return _data(np.array(values, object if dtype in TEXT else dtype), dtype)

    if array.size == 1:
        item = code.pool_scalar(dtype, JAVA_TYPES[dtype], array.flat[0], pool_data)
        return RowTensor(dtype, array.shape, lambda _: item, known=array)

    def at(index: Index) -> str:
        return f"{_constant_array(code, array, dtype)}[{offset(index, array.shape)}]"

    return RowTensor(dtype, array.shape, at, known=array)


def _constant_array(code: Code, array: Array, dtype: str) -> str:
    return code.constant(f"{JAVA_TYPES[dtype]}[]", lambda: _data(array, dtype), key=id(array))


def _data(array: Array, dtype: str) -> Any:
    if dtype in TEXT:
        return Texts(JAVA_TYPES[dtype], array.ravel().tolist())
    return array.astype(np.int16) if dtype == "uint8" else array


def offset(index: Index, shape: Sequence[Size]) -> str:
    found = "0"
    for i, size in zip(index, shape, strict=True):
        if found != "0" and size != 1:
            found = f"({found}) * {size}"
        found = i if found == "0" else found if i == "0" else f"{found} + {i}"
    return found


def count(shape: Sequence[Size]) -> Size:
    """The number of elements, as an int expression."""
    fixed = math.prod(size for size in shape if isinstance(size, int))
    factors = [size for size in shape if isinstance(size, str)]
    return " * ".join([*factors, *[str(fixed)] * (fixed != 1)]) if factors else fixed


def allocate(code: Code, dtype: str, shape: Sequence[Size]) -> RowTensor:
    """A tensor whose elements can be assigned to. They are left from the row before."""
    kind, size = JAVA_TYPES[dtype], count(shape)
    if not shape:
        return scalar(dtype, code.variable(kind))
    if isinstance(size, int):
        return dense(dtype, shape, code.keep(f"{kind}[]", f"S.sized(({kind}[]) null, {size})"))
    array = code.keep(f"{kind}[]", "null")
    code.emit(code.may_fail(f"{array} = S.sized({array}, (double) {size});"))
    return dense(dtype, shape, array)


def fill(code: Code, target: RowTensor, x: RowTensor) -> RowTensor:
    with code.each(x.shape) as index:
        code.emit(f"{target.at(index)} = {x.at(index)};")
    return target


def copy_tensor(code: Code, x: RowTensor) -> RowTensor:
    return replace(fill(code, allocate(code, x.dtype, x.shape), x), nulls=x.nulls)


def store_tensor(code: Code, x: RowTensor) -> RowTensor:
    """`x` in an array, or a scalar in a variable. It must not be null here."""
    if x.array or (not x.shape and re.fullmatch(r"\w+", x.item)):
        return x
    if x.known is not None and x.shape:
        return dense(x.dtype, x.shape, _constant_array(code, x.known, x.dtype))
    return copy_tensor(code, x)


def cheap(code: Code, x: RowTensor) -> RowTensor:
    """`x` in a form that is quick to read many times."""
    return store_tensor(code, x) if x.work else x


def broadcast(code: Code, node: Node, operands: Sequence[RowTensor]) -> list[RowTensor]:
    """The node's operands, all with one shape."""
    shape = broadcast_shape(code, node, [x.shape for x in operands], operands)
    return [stretch_tensor(code, x, shape) for x in operands]


def broadcast_shape(
    code: Code, node: Node, shapes: Sequence[Sequence[Size]], operands: Sequence[RowTensor]
) -> list[Size]:
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = dict.fromkeys(s[axis] for s in shapes if -axis <= len(s) and s[axis] != 1)
        first, *others = sorted(sizes, key=lambda size: isinstance(size, str)) or [1]
        for other in others:
            if isinstance(first, str):
                first = code.variable("int", f"{first} == 1 ? {other} : {first}")
            misfit_if(code, f"{other} != 1 && {other} != {first}", node, operands)
        result.append(first)
    return result


def stretch_tensor(code: Code, x: RowTensor, shape: Sequence[Size]) -> RowTensor:
    if x.shape == tuple(shape):
        return x
    # A scalar in a variable cannot change when the loop writes an array, so the loop vectorises.
    x = cheap(code, x) if x.shape else store_tensor(code, x)
    return x.view_as(shape, lambda index: source_index(index, shape, x.shape))


def source_index(index: Index, shape: Sequence[Size], own: Sequence[Size]) -> Index:
    """The index into a tensor of the shape `own`, for one into its broadcast to `shape`."""
    lead = len(shape) - len(own)
    return [
        i if mine == size else "0" if mine == 1 else f"({mine} == 1 ? 0 : {i})"
        for i, mine, size in zip(index[lead:], own, shape[lead:], strict=True)
    ]


def agree(code: Code, a: Size, b: Size, node: Node, operands: Sequence[RowTensor]) -> Size:
    """One size for two that have to be equal."""
    if a != b:
        misfit_if(code, f"{a} != {b}", node, operands)
    return a if isinstance(a, int) else b


def misfit_if(
    code: Code,
    condition: str,
    node: Node,
    operands: Sequence[RowTensor],
    given: Mapping[Size, int] | None = None,
) -> None:
    """Make the row bad in the type rule's own words, which it says of stand-ins for the sizes."""
    ragged = dict.fromkeys(s for x in operands for s in x.shape if isinstance(s, str))
    stand_ins: dict[Any, int] = {s: _FIRST_STAND_IN + i for i, s in enumerate(ragged)}
    sizes = {**stand_ins, **(given or {})}
    types = [TensorType(x.dtype, tuple(sizes.get(s, s) for s in x.shape)) for x in operands]  # type: ignore[arg-type]
    try:
        node.primitive.infer(types, node.attrs)
        text = f"{node.primitive}: the sizes of this row's tensors do not fit together."
    except GraphError as error:
        text = str(error)
    variables = {str(number): size for size, number in stand_ins.items()}
    pattern = "|".join(variables) or "$^"
    found = [variables[number] for number in re.findall(pattern, text)]
    code.fail_if(condition, re.sub(pattern, "{}", text), *found)
