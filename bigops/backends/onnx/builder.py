"""ONNX graphs as plain Python objects, so that building one does not import onnx."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np

from bigops.core.types import Array, as_array, numpy_dtype

OPSET: Final = 20
_ML_OPSET: Final = 3

_SINGLE: Final = ("float32",)
_FLOATS: Final = ("float32", "float64")
_WIDE: Final = ("int32", "int64", *_FLOATS)
# The dtypes that every supported ONNX Runtime has a kernel for. Other operators take any dtype.
_KERNELS: Final = {
    name: dtypes
    for names, dtypes in {
        "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Sinh Tan": _SINGLE,
        "AveragePool Conv ConvTranspose GlobalAveragePool GRU LSTM RNN": _SINGLE,
        "Ceil Clip Exp Floor Log MaxPool Pow Relu Round": _FLOATS,
        "DFT Sigmoid Sin Softmax Sqrt Tanh LayerNormalization ReduceMean": _FLOATS,
        "Abs Add Div Max Min Mod Mul Neg Sign Sub Equal Less LessOrEqual Where": _WIDE,
        "ArgMax ArgMin CumSum MatMul ReduceMax ReduceMin ReduceProd ReduceSum": _WIDE,
        "Pad TopK": _WIDE,
    }.items()
    for name in names.split()
}
_RESULTS: Final = {
    **dict.fromkeys("Equal Less LessOrEqual IsNaN IsInf".split(), "bool"),
    **dict.fromkeys("ArgMax ArgMin NonZero Shape Size".split(), "int64"),
}


class Unsupported(Exception):
    """A node has no ONNX form. The message says why, and what to do."""


class RowByRow(Unsupported):
    """A node has an ONNX form for one row, but its rows may differ in shape."""


def _operator(kind: str, reflected: bool = False) -> Callable[..., Wire]:
    return lambda *operands: operands[0].builder.op(kind, *operands[:: -1 if reflected else 1])


@dataclass(eq=False)
class Wire:
    """An ONNX value. Python's operators add nodes, and `array` is set for a constant."""

    builder: Builder
    name: str
    dtype: str
    array: Array | None = None
    source: Operator | None = None
    dims: Sequence[int | str | None] | None = None  # Declared for a graph's input or output.

    __array_ufunc__ = None
    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __lt__, __gt__ = _operator("Less"), _operator("Less", True)
    __le__, __ge__ = _operator("LessOrEqual"), _operator("LessOrEqual", True)
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")
    __neg__, __abs__, equals = _operator("Neg"), _operator("Abs"), _operator("Equal")

    def __invert__(self) -> Wire:
        before = self.source.inputs[0] if self.source and self.source.kind == "Not" else None
        return before or self.op("Not")

    def op(self, kind: str, *others: Any, **attrs: Any) -> Wire:
        return self.builder.op(kind, self, *others, **attrs)

    def cast(self, dtype: str) -> Wire:
        if dtype == self.dtype:
            return self
        return self.builder.add("Cast", [self], [dtype], to=numpy_dtype(dtype))[0]

    def where(self, then: Any, otherwise: Any) -> Wire:
        return self.op("Where", then, otherwise)

    def unsqueeze(self, *axes: int) -> Wire:
        return self._with_axes("Unsqueeze", "Squeeze", axes)

    def squeeze(self, *axes: int) -> Wire:
        return self._with_axes("Squeeze", "Unsqueeze", axes)

    def _with_axes(self, kind: str, inverse: str, axes: Sequence[int]) -> Wire:
        if not axes:
            return self
        wanted = self.builder.constant(ints(*axes))
        # ONNX Runtime would not fuse across such a pair, as in a layer normalisation.
        if self.source and self.source.kind == inverse:
            operand, *undone = self.source.inputs
            if operand and undone == [wanted]:
                return operand
        return self.op(kind, wanted)

    def transpose(self, order: Sequence[int]) -> Wire:
        return self if list(order) == sorted(order) else self.op("Transpose", perm=list(order))

    def size(self, axis: int) -> Wire:
        """The size of one axis, as a vector of one element."""
        return self.op("Shape", start=axis, end=axis + 1)

    def reshape(self, *parts: int | Wire) -> Wire:
        return self.op("Reshape", self.builder.vector(*parts), allowzero=1)

    def any(self) -> Wire:
        """Whether some element of these booleans is true, as a scalar."""
        return self.cast("int32").op("ReduceSum", keepdims=0) > 0


@dataclass(eq=False)
class Operator:
    """An ONNX node. An omitted optional input is None."""

    kind: str
    inputs: Sequence[Wire | None]
    outputs: Sequence[Wire]
    attrs: dict[str, Any]
    domain: str = ""
    failure: str = ""  # Set on a node that exists to fail on bad rows.

    @property
    def scopes(self) -> list[NodeList]:
        return [attr for attr in self.attrs.values() if isinstance(attr, NodeList)]

    @property
    def acts(self) -> bool:
        """Whether it must run although nothing reads its results."""
        return bool(self.failure) or any(op.acts for scope in self.scopes for op in scope.operators)


@dataclass(eq=False)
class NodeList:
    """An ONNX graph or subgraph."""

    inputs: Sequence[Wire] = ()
    outputs: Sequence[Wire] = ()
    operators: list[Operator] = field(default_factory=list)

    @property
    def depth(self) -> int:
        return max((inner.depth + 1 for op in self.operators for inner in op.scopes), default=0)


@dataclass(frozen=True)
class Quirks:
    """The faults to work around. By default all, for an ONNX Runtime that is not known."""

    erf_loses_nan: bool = True
    saturates: bool = True  # In products of uint8 and int8.
    fuses_inexactly: bool = True  # A quantised layer, whose last bits then differ from its parts'.
    sqrt_loses_inf: bool = True


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


class Builder:
    """Collects the nodes of one model.

    `portable` is for a model that will run without bigops. Any other may also fail on rare rows
    that are not bad, since the interpreter then runs them. With `windows_fit`, the caller
    checks that each window of a convolution or pooling fits its input.
    """

    def __init__(
        self,
        portable: bool = False,
        prefix: str = "_",
        quirks: Quirks | None = None,
        windows_fit: bool = False,
        one_thread: bool = False,
        long_layers: Container[object] = (),
        null_as_nan: bool = True,
    ) -> None:
        self.portable, self.scope = portable, NodeList()
        self._top = self.scope
        self.quirks, self.windows_fit = quirks or Quirks(), windows_fit
        self.one_thread = one_thread  # Whether the model will run on one thread of a CPU.
        self.long_layers = long_layers  # The quantised layers to run row by row.
        self.null_as_nan = null_as_nan  # Whether a float that would be null may be NaN.
        self.makes_nulls = False  # Whether the model fails on a row that would be null.
        self.opsets = {"": OPSET}  # By domain. An opaque node may need a later one.
        self._names: Iterator[str] = (f"{prefix}{i}" for i in itertools.count())
        self._constants: dict[Hashable, Wire] = {}

    @property
    def is_at_top(self) -> bool:
        """Whether new nodes are outside every branch and loop."""
        return self.scope is self._top

    def wire(self, dtype: str) -> Wire:
        return Wire(self, next(self._names), dtype)

    def constant(self, data: Any, dtype: str | None = None) -> Wire:
        """An initializer. A large array is referred to, and never copied."""
        array, found = as_array(data if dtype is None else np.asarray(data, numpy_dtype(dtype)))
        dtype = dtype or found
        small = array.size <= 64 and array.dtype != object
        key = (dtype, array.shape, array.tobytes()) if small else id(array)
        if key not in self._constants:
            self._constants[key] = Wire(self, next(self._names), dtype, array)
        return self._constants[key]

    def vector(self, *parts: int | Wire) -> Wire:
        """Integers and int64 vectors, joined."""
        if not any(isinstance(part, Wire) for part in parts):
            return self.constant(parts, "int64")
        wires = [p if isinstance(p, Wire) else self.constant(ints(p)) for p in parts]
        return wires[0] if len(wires) == 1 else self.op("Concat", *wires, axis=0)

    def add(
        self, kind: str, inputs: Sequence[Wire | None], dtypes: Sequence[str], /, **attrs: Any
    ) -> list[Wire]:
        """Add a node as it is, with one result for each of `dtypes`."""
        domain, _, kind = kind.rpartition(".")
        self.opsets.setdefault(domain, 1 if domain == "com.microsoft" else _ML_OPSET)
        results = [self.wire(dtype) for dtype in dtypes]
        self.scope.operators.append(Operator(kind, inputs, results, attrs, domain))
        for result in results:
            result.source = self.scope.operators[-1]
        return results

    def op(self, kind: str, *operands: Any, **attrs: Any) -> Wire:
        """Add a node with one result, computed in a wider dtype where the kernel needs one.

        Python numbers take the dtype of the data. An index or a shape is an int64 array or wire.
        """
        data = operands[kind == "Where" :]
        dtype = next(x.dtype for x in data if isinstance(x, Wire))
        working = self.working_dtype(kind, dtype)

        def convert_wire(x: Any) -> Wire | None:
            if isinstance(x, np.ndarray):
                return self.constant(x)
            if not isinstance(x, Wire):
                return None if x is None else self.constant(x, working)
            return x.cast(working) if x.dtype == dtype else x

        inputs = [*operands[: kind == "Where"], *map(convert_wire, data)]
        (result,) = self.add(kind, inputs, [_RESULTS.get(kind, working)], **attrs)
        return result.cast(_RESULTS.get(kind, dtype))

    def working_dtype(self, kind: str, dtype: str) -> str:
        """The dtype in which ONNX Runtime computes `kind` on `dtype`."""
        known = _KERNELS.get(kind, (dtype,))
        if dtype in known or (dtype == "string" and kind in ("Equal", "Where")):
            return dtype
        for wider in known:
            if np.can_cast(numpy_dtype(dtype), wider):
                return wider
        raise Unsupported(f"ONNX Runtime has no {kind} for {dtype}. Cast to {known[0]} first.")

    def fail_if(self, bad: Wire, message: str, is_small: bool = False) -> None:
        """Make the run fail if any of `bad` is true. ONNX has no Assert, so index out of range."""
        index = (bad if is_small else bad.any()).cast("int64")
        self.add("Gather", [self.constant([0], "int64"), index], ["int64"])
        self.scope.operators[-1].failure = message

    def subgraph(self, dtypes: Sequence[str], build: Callable[..., Sequence[Wire]]) -> NodeList:
        """The graph that `build` makes of new inputs. It may read outer wires."""
        outer, inner = self.scope, NodeList([self.wire(dtype) for dtype in dtypes])
        self.scope = inner
        try:
            inner.outputs = [result.op("Identity") for result in build(*inner.inputs)]
        finally:
            self.scope = outer
        return inner

    def branch(
        self, test: Wire, then: Callable[[], Sequence[Wire]], other: Callable[[], Sequence[Wire]]
    ) -> list[Wire]:
        first, second = self.subgraph([], then), self.subgraph([], other)
        dtypes = [result.dtype for result in first.outputs]
        return self.add("If", [test], dtypes, then_branch=first, else_branch=second)

    def loop(
        self, count: Wire, going: Wire | None, state: Sequence[Wire], step: Callable[..., Any]
    ) -> list[Wire]:
        """``step(i, going, *state)`` gives ``(going, *state, *items to stack)``."""
        body = self.subgraph(["int64", "bool", *(wire.dtype for wire in state)], step)
        body.inputs[0].dims = body.inputs[1].dims = ()
        dtypes = [result.dtype for result in body.outputs[1:]]
        return self.add("Loop", [count, going or self.constant(True), *state], dtypes, body=body)
