"""Values, nodes and primitives: the immutable, typed graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Final, Literal, NoReturn

from bigops.core.errors import GraphError
from bigops.core.types import Array, Shape, TensorType

PRIMITIVES: Final[dict[str, Primitive]] = {}
# The functions behind Python's operators, by name. The functional layer fills this in.
OPERATORS: Final[dict[str, Callable[..., Any]]] = {}

# Nodes are numbered as they are made, which is how a branch tells its own nodes from outer ones.
next_serial: Final = itertools.count().__next__


@dataclass(frozen=True)
class Formulas:
    """A back end without one leaves the primitive to NumPy. Each must give the kernel's results.

    java, sql, numba: an expression of the operands ``{0}``, ``{1}`` and so on. Java and SQL may
        answer in double precision. In Java each operand stands once, and SQL must never give null.
    onnx: the name of an operator, or a function of the operands' `Wire` objects.
    """

    java: str | None = None
    sql: str | None = None
    numba: str | None = None
    onnx: str | Callable[..., Any] | None = None


_NO_FORMULAS: Final = Formulas()


def always(*types: TensorType, **attrs: Any) -> bool:
    """The rule of a trait that holds for any operands."""
    return True


@dataclass(frozen=True, eq=False)
class Primitive:
    """One kind of node. Saved graphs refer to it by `name`, and to its attributes by theirs.

    Every rule gets the operands by position and the node's attributes by keyword. Attributes are
    numbers, strings, bytes, None, arrays, Functions and tuples of those.

    type_rule: ``(*types) -> type or tuple of types``. Raises GraphError.
    kernel: ``(*arrays) -> array, Pieces or a tuple of them``. Each array has a leading axis of
        the batch's length or of 1, and is never written to. The kernel sees no nulls, and rows of
        one shape only. It raises RowFailure for bad rows.
    gradient: ``(g, out, *operands) -> a Value or None for each operand``. Broadcasting is undone
        by the caller. With several results, `g` and `out` are tuples.
    evaluate: ``(batch, *columns) -> columns``, in place of a kernel, for the few primitives that
        look at nulls or run other functions.
    retrace: ``(call, wanted, *operands) -> values``. Builds a control-flow node again, running its
        bodies through ``call(function, args)``. Results that are not `wanted` may be None.
    uniform: the operands whose values decide a result's shape. Rows are grouped by them, so the
        kernel gets each with a leading axis of 1.
    elementwise: each result element depends only on the broadcast operands at its position.
    itemwise: ``(*types) -> bool``, the same for the items on a ragged axis. See `items.py`.
    moves: the operands whose elements it only moves. Any others say where to.
    segments: ``(ragged) -> an array with a row for each of its rows, or its new values, or None``.
        A kernel for work along a ragged first axis, on all the rows at once.
    cost: of an element, for the planner: ``"none"``, ``"arithmetic"`` or ``"transcendental"``.
    formulas: of an elementwise function of floats, for the back ends that need no more than one.
    decomposition: ``(apply, x) -> result``, of a function of floats along its `axis`, for the back
        ends that have no lowering of it. ``apply(primitive, *operands)`` adds one step in a back
        end's own values, and takes Python numbers after the first operand. A reduction runs along
        that axis and keeps it, and does not fail where it is empty.
    can_fail: ``(*types) -> bool``, whether a row can be bad although its shapes are right.
    pure: equal operands give equal results, and running it has no effect, so it may be folded.
    sets_level: the type rule decides whether results are shared. Otherwise they are shared when
        all operands are.
    passes_operands: the functions among its attributes take its last operands.
    prepare: ``(**attrs) -> anything``, such as a parsed tokenizer. A node makes it on first use
        and keeps it, and `kernel`, `evaluate` and `row_bytes` get it as `prepared`.
    row_bytes: ``(*arrays) -> the bytes of each row's results``, where those may be far larger
        than the operands. The rest of the function then runs on a few rows at a time.
    """

    name: str
    type_rule: Callable[..., TensorType | tuple[TensorType, ...]]
    kernel: Callable[..., Any] | None = None
    gradient: Callable[..., Sequence[Value | None]] | None = None
    evaluate: Callable[..., Sequence[Any]] | None = None
    retrace: Callable[..., Sequence[Any]] | None = None
    uniform: slice | None = None
    elementwise: bool = False
    itemwise: Callable[..., bool] | None = None
    moves: slice | None = None
    segments: Callable[..., Array | None] | None = None
    cost: Literal["none", "arithmetic", "transcendental"] = "arithmetic"
    formulas: Formulas = _NO_FORMULAS
    decomposition: Callable[..., Any] | None = None
    can_fail: Callable[..., bool] = lambda *types, **attrs: False
    pure: bool = True
    sets_level: bool = False
    passes_operands: bool = True
    prepare: Callable[..., Any] | None = None
    row_bytes: Callable[..., Array] | None = None

    def __post_init__(self) -> None:
        if PRIMITIVES.setdefault(self.name, self) is not self:
            raise GraphError(f"There is already a primitive called {self.name!r}.")

    def __repr__(self) -> str:
        return self.name

    def infer(self, types: Sequence[TensorType], attrs: Mapping[str, Any]) -> list[TensorType]:
        try:
            found = self.type_rule(*types, **attrs)
        except GraphError as error:
            raise GraphError(f"{self.name}: {error}") from None
        results = found if isinstance(found, tuple) else (found,)
        if self.sets_level:
            return list(results)
        shared = all(operand.shared for operand in types)
        return [t if t.shared == shared else replace(t, shared=shared) for t in results]

    def bind(self, *operands: Value, **attrs: Any) -> tuple[Value, ...]:
        """Add a node, and return all its results."""
        return Node(self, operands, attrs).outputs

    def __call__(self, *operands: Value, **attrs: Any) -> Value:
        """Add a node that has one result."""
        (result,) = Node(self, operands, attrs).outputs
        return result


class Node:
    """One application of a primitive, type-checked when it is made."""

    __slots__ = ("_arguments", "attrs", "inputs", "outputs", "primitive", "serial")

    def __init__(
        self,
        primitive: Primitive,
        inputs: Sequence[Value],
        attrs: Mapping[str, Any],
        result: Value | None = None,
    ) -> None:
        """`result` lets a subclass of Value be the node's one output."""
        self.primitive, self.inputs, self.attrs = primitive, tuple(inputs), MappingProxyType(attrs)
        self.serial = next_serial()
        self._arguments: Mapping[str, Any] | None = None if primitive.prepare else self.attrs
        types = primitive.infer([value.type for value in inputs], attrs)
        self.outputs: tuple[Value, ...] = (
            tuple(Value.__new__(Value) for _ in types) if result is None else (result,)
        )
        for value, value_type in zip(self.outputs, types, strict=True):
            value.node, value.type = self, value_type

    @property
    def arguments(self) -> Mapping[str, Any]:
        """The keywords of its kernel: the attributes, and what the primitive prepares."""
        if self._arguments is None:
            assert self.primitive.prepare
            self._arguments = {**self.attrs, "prepared": self.primitive.prepare(**self.attrs)}
        return self._arguments

    @property
    def static(self) -> bool:
        """Whether its operands and results all have fixed shapes."""
        return all(value.type.static for value in (*self.inputs, *self.outputs))

    @property
    def can_fail(self) -> bool:
        return self.primitive.can_fail(*(value.type for value in self.inputs), **self.attrs)

    def __repr__(self) -> str:
        operands = ", ".join(str(value.type) for value in self.inputs)
        return f"{self.primitive}({operands}) -> {', '.join(str(v.type) for v in self.outputs)}"


def _operator(name: str, reflected: bool = False) -> Callable[..., Value]:
    def method(*operands: Any, **options: Any) -> Value:
        result: Value = OPERATORS[name](*(operands[::-1] if reflected else operands), **options)
        return result

    return method


def _both(name: str) -> tuple[Callable[..., Value], Callable[..., Value]]:
    return _operator(name), _operator(name, reflected=True)


class Value:
    """A symbolic tensor of one row, with Python's operators, indexing and ``@``.

    ``==`` builds a node too, so keep values in sets and dictionaries, and compare with ``is``.

    >>> import bigops as bo
    >>> y = bo.Input("x", "float32", (None, 3))[:, 0] > 0
    >>> isinstance(y, bo.Value), y.dtype, y.shape
    (True, 'bool', (None,))
    """

    __slots__ = ("node", "type")
    node: Node
    type: TensorType

    __array_ufunc__ = None  # Makes `array + value` come here.

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def T(self) -> Value:
        return _operator("permute_dims")(self)

    def __repr__(self) -> str:
        return f"<{'shared ' * self.type.shared}{self.type} from {self.node.primitive}>"

    def __bool__(self) -> NoReturn:
        raise GraphError(
            "A symbolic value has no truth value, since each row has its own. "
            "Branch with bo.cond, and write &, | and ~ for and, or and not."
        )

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise GraphError(
            "A symbolic value is not a NumPy array. Use the bo function of the same name, "
            "bo.stack for a list of values, bo.take to index an array, or bo.numpy_function."
        )

    def __iter__(self) -> Any:
        if not self.shape or self.shape[0] is None:
            raise GraphError(
                f"Cannot iterate over {self.type}: it has no first axis of fixed size."
            )
        return (self[i] for i in range(self.shape[0]))

    __hash__ = object.__hash__
    __add__, __radd__ = _both("add")
    __sub__, __rsub__ = _both("subtract")
    __mul__, __rmul__ = _both("multiply")
    __truediv__, __rtruediv__ = _both("divide")
    __floordiv__, __rfloordiv__ = _both("floor_divide")
    __mod__, __rmod__ = _both("remainder")
    __pow__, __rpow__ = _both("pow")
    __matmul__, __rmatmul__ = _both("matmul")
    __and__, __rand__ = _both("bitwise_and")
    __or__, __ror__ = _both("bitwise_or")
    __xor__, __rxor__ = _both("bitwise_xor")
    __lshift__, __rlshift__ = _both("bitwise_left_shift")
    __rshift__, __rrshift__ = _both("bitwise_right_shift")
    __lt__, __gt__ = _both("less")
    __le__, __ge__ = _both("less_equal")
    __eq__: Any = _operator("equal")
    __ne__: Any = _operator("not_equal")
    __neg__ = _operator("negative")
    __abs__ = _operator("abs")
    __invert__ = _operator("bitwise_invert")
    __getitem__ = _operator("getitem")
    astype = _operator("astype")
    reshape = _operator("reshape")


def fit_types(values: Sequence[Value], types: Sequence[TensorType]) -> bool:
    """Whether there is a type for each value, which it could have."""
    pairs = zip(values, types, strict=False)
    return len(values) == len(types) and all(value.type.fits(wanted) for value, wanted in pairs)
