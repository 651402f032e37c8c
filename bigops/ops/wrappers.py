"""Operations made from modules, from functions of values, and from NumPy code."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bigops import functional as f
from bigops.core import tree
from bigops.core.ir import Value
from bigops.core.table import Key
from bigops.modules import Operation
from bigops.nn.tables import entry_at
from bigops.ops.arguments import check_takes

__all__ = ["ModuleToOperation", "NumpyOperation", "SelectTensor", "TensorOp", "operation"]


@dataclass(frozen=True)
class ModuleToOperation(Operation):
    """`module`, forward only: no gradient reaches its input or its parameters."""

    module: Callable[..., Any]

    def apply(self, input: Any) -> Any:
        return tree.map_leaves(f.stop_gradient, self.module(input))


def _identity(x: Value) -> Value:
    return x


def _step(function: Callable[..., Value]) -> Callable[..., TensorOp]:
    def method(self: TensorOp, *operands: Any) -> TensorOp:
        # Another TensorOp as an operand works on the same input.
        def apply_chain(x: Value) -> Value:
            return function(self(x), *(o(x) if isinstance(o, TensorOp) else o for o in operands))

        return TensorOp(apply_chain)

    return method


def _both_ways(function: Callable[..., Value]) -> tuple[Callable[..., TensorOp], ...]:
    return _step(function), _step(lambda x, y: function(y, x))


@dataclass(frozen=True, eq=False)
class TensorOp(Operation):
    """A function of one tensor, written with bigops functions or built by chaining.

    ``a >> b`` runs `a` and then `b`. ``+ - * / **`` work as usual, and ``>=`` and ``==`` give 1 or
    0 in the tensor's dtype. The methods are t, sqrt, square, log, log1p, exp, floor, ceil, inv,
    neg, abs, tanh, sign and sigmoid.

    >>> ((TensorOp() * 2 + 1).sqrt() >> (TensorOp() >= 3)).forward([1.5, 4.0]).tolist()
    [0.0, 1.0]
    """

    function: Callable[[Value], Value] = _identity

    def build(self, x: Value) -> Value:
        return self.function(x)

    def __rshift__(self, after: Callable[[Value], Value]) -> TensorOp:
        return TensorOp(lambda x: after(self(x)))

    __array_ufunc__ = None  # Makes `array + op` come here.
    __hash__ = object.__hash__
    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __ge__ = _step(lambda x, y: f.cast(x >= y, x.dtype))
    __eq__ = _step(lambda x, y: f.cast(x == y, x.dtype))  # type: ignore[assignment]
    t, sqrt, square = _step(f.matrix_transpose), _step(f.sqrt), _step(f.square)
    log, log1p, exp = _step(f.log), _step(f.log1p), _step(f.exp)
    floor, ceil, inv = _step(f.floor), _step(f.ceil), _step(f.reciprocal)
    tanh, sign, sigmoid = _step(f.tanh), _step(f.sign), _step(f.sigmoid)
    neg = __neg__ = _step(f.negative)
    abs = __abs__ = _step(f.abs)


@dataclass(frozen=True)
class SelectTensor(Operation):
    """The Table's entry at `key`, through `transformer` if there is one.

    A key is a name or a number from 1, so `is_tensor_key` changes nothing.
    """

    key: Key
    is_tensor_key: bool = True
    transformer: Callable[[Value], Value] | None = None

    def apply(self, input: Any) -> Any:
        entry = entry_at(input, self.key)
        return entry if self.transformer is None else self.transformer(entry)


@dataclass(frozen=True)
class NumpyOperation(Operation):
    """A user's NumPy function as an operation. `operation` makes one, and describes the fields."""

    function: Callable[..., Any]
    dtype: Any = None
    shape: Any = None
    gradient: Callable[..., Any] | None = None

    def build(self, first: Value, *others: Value) -> Value:
        entries = (first, *others)
        check_takes(len(entries), self.function)
        shape = self.shape(*(x.shape for x in entries)) if callable(self.shape) else self.shape
        dtype = first.dtype if self.dtype is None else self.dtype
        shape = first.shape if shape is None else shape
        return f.numpy_function(self.function, dtype, shape, self.gradient)(*entries)


def operation(
    function: Callable[..., Any] | None = None,
    *,
    dtype: Any = None,
    shape: Any = None,
    gradient: Callable[..., Any] | None = None,
) -> Any:
    """Turn a function of NumPy batches, rows first, into an operation that also runs on Spark.

    `dtype` and `shape` describe one row's result, and default to those of the first input. `shape`
    may be a function of the inputs' shapes. ``gradient(g, result, *inputs)`` builds the inputs'
    gradients from symbolic values. The function never sees a null, and a row on which it raises is
    bad. A graph that holds one cannot be saved, since loading never runs code.

    >>> import numpy as np
    >>> @operation(gradient=lambda g, y, x: g / (3 * y * y))
    ... def cube_root(x):
    ...     return np.cbrt(x)
    >>> cube_root.forward([8.0, -27.0]).round(6).tolist()
    [2.0, -3.0]
    """
    make = functools.partial(NumpyOperation, dtype=dtype, shape=shape, gradient=gradient)
    return make if function is None else make(function)
