"""Reductions, scans, sorting and the matrix product in ONNX.

ONNX Runtime's own reductions skip NaN, and saturate integers where NumPy wraps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Final

import numpy as np

from bigops.backends.onnx.builder import Unsupported, Wire, ints
from bigops.backends.onnx.elementwise import apply_formula, isnan
from bigops.backends.onnx.table import DECOMPOSITION, RULES, NodeLowering, Site, lowers
from bigops.backends.onnx.tensors import Tensor, align_wires
from bigops.core.ir import Primitive
from bigops.core.types import FLOAT
from bigops.primitives.math.long_sums import is_long

# Reduces a wire along some of its axes, and keeps them at size 1.
Reducer = Callable[[Wire, Sequence[int]], Wire]


def _reduce(kind: str, x: Wire, axes: Sequence[int]) -> Wire:
    return x.op(kind, ints(*axes), keepdims=1)


def _sum(x: Wire, axes: Sequence[int]) -> Wire:
    if x.dtype in FLOAT:
        return _reduce("ReduceSum", x, axes)
    wide = x.cast("int64")
    for axis in axes:
        running = wide.op("Pad", ints(1, 0), 0, ints(axis)).op("CumSum", axis)
        wide = running.op("Gather", ints(-1), axis=axis)
    return wide.cast(x.dtype)


def _product(x: Wire, axes: Sequence[int]) -> Wire:
    if x.dtype in FLOAT or not axes:
        return _reduce("ReduceProd", x, axes) if axes else x
    axis, *rest = axes

    def step(i: Wire, going: Wire, product: Wire) -> Any:
        return going, product * x.op("Gather", i.unsqueeze(0), axis=axis)

    ones = _sum(x, [axis]) * 0 + 1
    return _product(x.builder.loop(x.size(axis).squeeze(0), None, [ones], step)[0], rest)


def _some(x: Wire, axes: Sequence[int]) -> Wire:
    return _reduce("ReduceSum", x.cast("float32"), axes) > 0


def _extreme(kind: str) -> Reducer:
    def reducer(x: Wire, axes: Sequence[int]) -> Wire:
        found = _reduce(kind, x, axes)
        return _some(isnan(x), axes).where(np.nan, found) if x.dtype in FLOAT else found

    return reducer


def _position(kind: str) -> Reducer:
    def reducer(x: Wire, axes: Sequence[int]) -> Wire:
        found = x.op(kind, axis=axes[0])
        if x.dtype not in FLOAT:
            return found
        nan = isnan(x).cast("float32")
        return (_reduce("ReduceSum", nan, axes) > 0).where(nan.op("ArgMax", axis=axes[0]), found)

    return reducer


_REDUCERS: Final[dict[str, Reducer]] = {
    "sum": _sum,
    "prod": _product,
    "mean": lambda x, axes: _reduce("ReduceMean", x, axes),
    "max": _extreme("ReduceMax"),
    "min": _extreme("ReduceMin"),
    "any": _some,
    "all": lambda x, axes: ~_some(~x, axes),
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
}


def _widen_floats(x: Wire, wide: bool) -> Wire:
    return x.cast("float64") if wide and x.dtype in FLOAT else x


def _reduction(name: str) -> NodeLowering:
    def rule(site: Site, x: Tensor, *, axes: Sequence[int] = (), axis: int | None = None) -> Tensor:
        axes = axes if axis is None else [axis]
        if not axes:
            return x
        x = x.along(*axes)
        wide = name == "prod" or (name in ("sum", "mean") and is_long(x.shape, axes))
        reduced = _REDUCERS[name](_widen_floats(x.wire, wide), x.axes(axes))
        reduced = reduced.cast(x.wire.dtype) if wide else reduced
        for size in (x.size(axis) for axis in axes if not x.shape[axis]):
            empty = site.builder.vector(size).equals(0)
            if name in ("max", "min", "argmax", "argmin"):
                site.builder.fail_if(empty, f"The {name} of no elements is not defined.")
            elif name == "mean" and site.builder.portable:
                reduced = empty.where(np.nan, reduced)
            elif name == "mean":
                site.builder.fail_if(empty, "The mean of no elements is NaN.")
        return x.holding(reduced.squeeze(*x.axes(axes)))

    return rule


RULES.update({name: _reduction(name) for name in _REDUCERS})


@lowers("sum_to")
def _sum_to(site: Site, x: Tensor, like: Tensor) -> Tensor:
    x, extra = x.stacked(), x.ndim - like.ndim
    wire = _sum(x.wire, x.axes(range(extra))) if extra else x.wire
    for axis in range(like.ndim):
        if like.shape[axis] in (1, None):
            single = site.builder.vector(like.size(axis)).equals(1).squeeze(0)
            wire = _summed_if(single, wire, x.lead + extra + axis)
    return x.holding(wire.squeeze(*x.axes(range(extra))))


def _summed_if(test: Wire, x: Wire, axis: int) -> Wire:
    return x.builder.branch(test, lambda: [_sum(x, [axis])], lambda: [x])[0]


def _rank(keys: Wire, count: Wire, axis: int, largest: bool) -> Wire:
    """The positions of the best `count` keys, in order."""
    keys = keys.cast(keys.builder.working_dtype("TopK", keys.dtype))
    dtypes = [keys.dtype, "int64"]
    return keys.builder.add("TopK", [keys, count], dtypes, axis=axis, largest=int(largest))[1]


def _argsort(x: Wire, axis: int) -> Wire:
    order = partial(_rank, count=x.size(axis), axis=axis, largest=False)
    if x.dtype == "string":
        raise Unsupported("ONNX cannot order strings. Sort them outside the model.")
    if x.dtype not in FLOAT:
        return order(x)
    # TopK is stable, so a second sort moves NaN to the end.
    first = order((nan := isnan(x)).where(np.inf, x))
    second = order(nan.op("GatherElements", first, axis=axis))
    return first.op("GatherElements", second, axis=axis)


def _along(x: Tensor, axis: int, formula: Callable[[Wire, int], Wire], sums: bool = True) -> Tensor:
    x = x.along(axis)
    # Not along a ragged axis, which in attention would double a model's time.
    wide = sums and x.shape[axis] is not None and is_long(x.shape, [axis])
    found = formula(_widen_floats(x.wire, wide), axis + x.lead)
    return x.holding(found.cast(x.wire.dtype) if sums else found)


RULES.update(
    softmax=lambda site, x, axis: _along(x, axis, lambda x, at: x.op("Softmax", axis=at)),
    argsort=lambda site, x, axis: _along(x, axis, _argsort, sums=False),
)


# Also for log_softmax, as ONNX's own operator rounds the small terms away.
@lowers(DECOMPOSITION)
def _decompose(site: Site, x: Tensor, *, axis: int) -> Tensor:
    def formula(wire: Wire, at: int) -> Any:
        def apply(primitive: Primitive, first: Wire, *others: Wire) -> Wire:
            if primitive.elementwise:
                return apply_formula(primitive, first, *others)
            return _reduce(f"Reduce{primitive.name.title()}", first, [at])

        assert site.node.primitive.decomposition
        wide = wire.cast(site.builder.working_dtype("Exp", wire.dtype))
        return site.node.primitive.decomposition(apply, wide)

    return _along(x, axis, formula)


@lowers("top_k")
def _top_k(site: Site, x: Tensor, *, k: int, axis: int, largest: bool) -> Tensor:
    x = x.along(axis)
    wire, at = x.wire, axis + x.lead
    count = site.builder.vector(x.size(axis)).op("Min", ints(k))
    best = partial(_rank, count=count, axis=at, largest=True)
    if wire.dtype not in FLOAT:
        return x.holding(best(wire, largest=largest))
    # TopK is stable, but has no place for NaN. So NaN, inf and the rest each offer their best.
    nan, inf = isnan(wire), wire.equals(np.inf)
    rest = best(nan.where(np.inf, wire), largest=largest)
    offers = [(best(nan), nan), (best(inf), inf), (rest, ~(nan | inf))][:: 1 if largest else -1]
    places = site.builder.op("Concat", *(found for found, _ in offers), axis=at)
    flags = (kind.op("GatherElements", found, axis=at) for found, kind in offers)
    chosen = best(site.builder.op("Concat", *flags, axis=at))
    return x.holding(places.op("GatherElements", chosen, axis=at))


@lowers("cumsum")
def _cumsum(site: Site, x: Tensor, *, axis: int) -> Tensor:
    x = x.along(axis)
    wire = _widen_floats(x.wire, is_long(x.shape, [axis], in_lanes=False))
    return x.holding(wire.op("CumSum", np.array(axis + x.lead, np.int64)).cast(x.wire.dtype))


@lowers("fft")
def _fft(site: Site, x: Tensor, *, inverse: bool) -> Tensor:
    signals = x.stacked().wire.unsqueeze(0)  # DFT needs a batch axis.
    return x.stacked().holding(signals.op("DFT", inverse=int(inverse)).squeeze(0))


@lowers("matmul")
def _matmul(site: Site, a: Tensor, b: Tensor) -> Tensor:
    # With one side shared, the whole batch is a single matrix product.
    if not b.varies and (b.ndim <= 2 or not a.varies):
        a = a.along(a.ndim - 1)
        return a.holding(a.wire.op("MatMul", b.wire))
    if not a.varies and a.ndim <= 2 and b.ndim == 1:
        b = b.stacked()
        return b.holding(b.wire.op("MatMul", a.wire.transpose(range(a.ndim)[::-1])))
    left, right = _as_matrix(a, 0), _as_matrix(b, 1)
    # A leading 1 that is an axis of the matrices themselves cannot hold the rows.
    if max(left.ndim, right.ndim) == 2:
        wires, layout = [left.wire, right.wire], Tensor(left.wire, site.shape, True, 1)
    else:
        wires, layout = align_wires(left, right)
    product = wires[0].op("MatMul", wires[1])
    return layout.holding(product.squeeze(*[-2] * (a.ndim == 1), *[-1] * (b.ndim == 1)))


def _as_matrix(x: Tensor, axis: int) -> Tensor:
    if x.ndim > 1:
        return x.stacked() if x.ndim == 2 else x
    x = x.stacked()
    return replace(x, wire=x.wire.unsqueeze(axis + x.lead), shape=(None, None))
