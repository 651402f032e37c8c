"""Rules for reductions, running totals and softmax."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

from bigops import functional as bo
from bigops.core.ir import Value
from bigops.core.types import FLOAT, normalise_axes, normalise_axis
from bigops.interop.adapters import Rule, attribute, flag
from bigops.interop.onnx.common import are_known, axis_mask, list_argument, single
from bigops.interop.onnx.shapes import squeeze
from bigops.interop.operators import along, reduce_extreme, scan
from bigops.interop.sizes import product
from bigops.primitives.shape.indexing import positions

# Takes a tensor, `axis` and `keepdims`.
Reduce = Callable[..., Value]


def _log_sum_exp(x: Value, axis: Sequence[int], keepdims: bool) -> Value:
    peak = reduce_extreme(True, x, axis, keepdims=True)
    shift = bo.stop_gradient(bo.where(bo.isfinite(peak), peak, 0))
    total = bo.log(bo.sum(bo.exp(x - shift), axis, keepdims=True)) + shift
    return total if keepdims else bo.squeeze(total, axis)


def _reduce(
    x: Value,
    *,
    axes: Sequence[Any] | None,
    keepdims: bool,
    noop: bool,
    steps: tuple[Any, Reduce, Any],
    real: bool,
) -> Value:
    before, reduction, after = steps
    y = before(bo.cast(x, "float64") if real and x.dtype not in FLOAT else x)
    if axes and not are_known(axes):
        # Each row names its own axes, so each axis is a branch.
        for i, chosen in enumerate(axis_mask(axes, x.ndim)):
            y = bo.cond(chosen, partial(_one_axis, reduction, i), lambda y: y, _loose(y, i))
        y = y if keepdims else squeeze(y, axes=axes)
    elif axes or not noop:
        y = reduction(y, normalise_axes(axes or None, x.ndim), keepdims=keepdims)
    return bo.cast(y := after(y), x.dtype, wrap=y.dtype not in FLOAT)


def _loose(x: Value, axis: int) -> Value:
    return bo.ensure_shape(x, (*x.shape[:axis], None, *x.shape[axis + 1 :]))


def _one_axis(reduction: Reduce, axis: int, x: Value) -> Value:
    return bo.cast(reduction(x, (axis,), keepdims=True), x.dtype, wrap=True)


def _same(x: Value) -> Value:
    return x


def _reduce_rule(
    reduction: Reduce, before: Any = _same, after: Any = _same, real: bool = False
) -> Rule:
    """`real` is whether integers are reduced as floats."""
    return Rule(
        partial(_reduce, steps=(before, reduction, after), real=real),
        axes=list_argument(1, "axes"),
        keepdims=flag("keepdims", True),
        noop=flag("noop_with_empty_axes"),
    )


def _position(find: Reduce, x: Value, *, axis: int, keepdims: bool, last: bool) -> Value:
    if not last:
        return find(x, axis, keepdims=keepdims)
    return bo.shape(x)[axis] - 1 - find(bo.flip(x, axis), axis, keepdims=keepdims)


def _position_rule(find: Reduce) -> Rule:
    return Rule(
        partial(_position, find),
        axis=attribute("axis", 0),
        keepdims=flag("keepdims", True),
        last=flag("select_last_index"),
    )


def _cumulative_sum(x: Value, *, axis: Any, exclusive: bool, reverse: bool) -> Value:
    on = partial(scan, bo.cumulative_sum, 0, x, exclusive=exclusive, reverse=reverse)
    if are_known([axis]):
        return on(axis)
    chosen: Value = bo.switch(positions(x.ndim)[axis], [partial(on, i) for i in range(x.ndim)])
    return chosen


def _hardmax(x: Value, axis: int) -> Value:
    axis = normalise_axis(axis, x.ndim)
    index = along(positions(bo.shape(x)[axis]), axis, x.ndim)
    return bo.cast(index == bo.argmax(x, axis, keepdims=True), x.dtype)


def _on_trailing_axes(function: Reduce, x: Value, *, axis: int) -> Value:
    """Before opset 13, all the axes from `axis` on count as one."""
    axis, sizes = normalise_axis(axis, x.ndim), bo.shape(x)
    if axis == x.ndim - 1:
        return function(x, axis)
    return bo.reshape(function(bo.reshape(x, [*sizes[:axis], product(sizes[axis:])]), axis), sizes)


def _softmax_rules(function: Reduce) -> dict[int, Rule]:
    return {
        1: Rule(partial(_on_trailing_axes, function), axis=attribute("axis", 1)),
        13: Rule(function, axis=attribute("axis", -1)),
    }


RULES: Final = {
    "ArgMax": _position_rule(bo.argmax),
    "ArgMin": _position_rule(bo.argmin),
    "CumSum": Rule(
        _cumulative_sum, axis=single(1), exclusive=flag("exclusive"), reverse=flag("reverse")
    ),
    "Hardmax": _softmax_rules(_hardmax),
    "LogSoftmax": _softmax_rules(bo.log_softmax),
    "ReduceL1": _reduce_rule(bo.sum, before=bo.abs),
    "ReduceL2": _reduce_rule(bo.sum, before=bo.square, after=bo.sqrt, real=True),
    "ReduceLogSum": _reduce_rule(bo.sum, after=bo.log, real=True),
    "ReduceLogSumExp": _reduce_rule(_log_sum_exp, real=True),
    "ReduceMax": _reduce_rule(partial(reduce_extreme, True)),
    "ReduceMean": _reduce_rule(bo.mean, real=True),
    "ReduceMin": _reduce_rule(partial(reduce_extreme, False)),
    "ReduceProd": _reduce_rule(bo.prod),
    "ReduceSum": _reduce_rule(bo.sum),
    "ReduceSumSquare": _reduce_rule(bo.sum, before=bo.square),
    "Softmax": _softmax_rules(bo.softmax),
}
