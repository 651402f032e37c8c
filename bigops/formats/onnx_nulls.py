"""Nulls in an exported model. An ONNX tensor has none, so a float input's NaN stands for one."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Final, NoReturn

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.function import Function, ancestors, bodies, copy, rewrite, walk
from bigops.core.ir import Node, Value
from bigops.core.leaves import NULL_CONSTANT, PLACEHOLDER, Input, constant, constant_value
from bigops.core.types import FLOAT
from bigops.primitives.control.composite import composite
from bigops.primitives.control.flow import switch
from bigops.primitives.control.nulls import fill_null, is_null
from bigops.primitives.math import elementwise
from bigops.primitives.shape import layout
from bigops.primitives.shape.lookup import position_in
from bigops.primitives.trees.ensemble import tree_ensemble


@dataclass(frozen=True, eq=False)
class _Cause:
    """One way to be null: through these `inputs`, where `test` holds. None has no ONNX form."""

    inputs: tuple[Input, ...]
    test: Value | None


_NEVER: Final[frozenset[_Cause]] = frozenset()


def replace_nulls(function: Function, nullable: Collection[Input]) -> tuple[Function, list[str]]:
    """`function` without `is_null` and `fill_null`, and what its callers have to be told."""
    if not any(node.primitive in (is_null, fill_null) for node in function.walk()):
        return function, []
    _check_own_nulls(function)
    tracker = _NullTracker(function.params, nullable)
    replaced = rewrite(function, lambda: tracker.replace)
    _check_nan_is_free(function, tracker.nan_inputs)
    notes = []
    if names := sorted(x.name for x in tracker.nan_inputs):
        notes.append(f"In the exported model, bo.fill_null and bo.is_null take NaN in {names}.")
    if names := sorted(x.name for x in tracker.category_inputs):
        notes.append(f"The exported model takes no missing category in {names}.")
    return replaced, notes


class _NullTracker:
    """Follows the inputs' nulls along the edges, while the function is copied."""

    def __init__(self, params: Sequence[Value], nullable: Collection[Input]) -> None:
        self._causes = dict.fromkeys(params, _NEVER) | {
            x: frozenset([_Cause((x,), _is_all_nan(x) if x.dtype in FLOAT else None)])
            for x in nullable
        }
        self._nullable = tuple(nullable)
        self.nan_inputs: set[Input] = set()
        self.category_inputs: set[Input] = set()

    def replace(self, node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if node.primitive not in (is_null, fill_null):
            return None
        x, *fills = operands
        causes = self._causes_of(x)
        untestable = {cause for cause in causes if cause.test is None}
        # Two fills that leave NaN its meaning: NaN, and an imported model's missing category.
        with_nan = bool(fills) and _is_nan(fills[0])
        with_category = bool(fills) and x.node.primitive is position_in
        if with_nan:
            causes = _NEVER if _keeps_nan(x) else causes - untestable
        elif with_category:
            self.category_inputs.update(_inputs_of(untestable))
            causes -= untestable
        elif untestable:
            _refuse(node, _inputs_of(untestable))
        if not causes:
            result, left = _copy_value(x) if fills else constant(False), _NEVER
        else:
            if not (with_nan or with_category):
                self.nan_inputs.update(_inputs_of(causes))
            result = self._fill(x, fills[0], _test(causes)) if fills else _copy_value(_test(causes))
            left = _both(causes, self._causes_of(fills[0])) if fills else _NEVER
        self._causes[result] = left
        return [result]

    def _fill(self, x: Value, fill: Value, absent: Value) -> Value:
        nodes = ancestors([x], lambda v: v.node.primitive is PLACEHOLDER or not self._causes_of(v))
        if x.type.static and fill.type.static and not any(map(_can_fail, nodes)):
            return fn.where(absent, fill, x)

        def compute_again() -> Value:
            """In a branch, so that the rows with NaN skip it, as rows with a null do."""
            env: dict[Value, Value] = {}
            for node in nodes:
                made = copy(node, [env.get(value, value) for value in node.inputs])
                env.update(zip(node.outputs, made, strict=True))
            return env.get(x, x)

        filled: Value = fn.cond(absent, lambda: fill, compute_again)
        return filled

    def _causes_of(self, value: Value) -> frozenset[_Cause]:
        for node in ancestors([value], self._causes.__contains__):
            given = [self._causes[operand] for operand in node.inputs]
            causes = _NEVER.union(*given)
            chooses = node.primitive.retrace and node.primitive is not composite
            if node.primitive is PLACEHOLDER and self._nullable:  # A loop's state.
                causes = frozenset([_Cause(self._nullable, None)])
            elif chooses and causes and (node.primitive is not switch or causes != given[0]):
                # Which operands it needs is known only as it runs.
                causes = frozenset([_Cause(_inputs_of(causes), None)])
            self._causes.update(dict.fromkeys(node.outputs, causes))
        return self._causes[value]


def _copy_value(x: Value) -> Value:
    """`x` as a new value, which may have other nulls."""
    return elementwise.stop_gradient(x)


def _can_fail(node: Node) -> bool:
    types = (value.type for value in node.inputs)
    return bool(node.primitive.retrace) or node.primitive.can_fail(*types, **node.attrs)


def _is_all_nan(x: Value) -> Value:
    nan = fn.isnan(x)
    return fn.all(nan) & fn.any(nan) if x.ndim else nan  # An empty row is not null.


def _inputs_of(causes: Collection[_Cause]) -> tuple[Input, ...]:
    by_name = {x.name: x for cause in causes for x in cause.inputs}
    return tuple(by_name[name] for name in sorted(by_name))


def _test(causes: Collection[_Cause]) -> Value:
    tests = [cause.test for cause in causes if cause.test is not None]
    return reduce(operator.or_, sorted(tests, key=lambda test: test.node.serial))


def _both(first: frozenset[_Cause], second: frozenset[_Cause]) -> frozenset[_Cause]:
    if not second:
        return _NEVER
    testable = all(cause.test is not None for cause in second)
    test = _test(first) & _test(second) if testable else None
    return frozenset([_Cause(_inputs_of(first | second), test)])


def _is_nan(fill: Value) -> bool:
    while fill.node.primitive is layout.broadcast_to:
        fill = fill.node.inputs[0]
    array = constant_value(fill)
    return array is not None and fill.dtype in FLOAT and bool(np.isnan(array).all())


def _keeps_nan(x: Value) -> bool:
    """Whether `x` is a parameter, or a cast of one."""
    return all(node.primitive in (PLACEHOLDER, elementwise.cast) for node in ancestors([x]))


def _check_nan_is_free(function: Function, inputs: Collection[Input]) -> None:
    """Refuse an input whose NaN has a meaning of its own, as it has to `isnan` and to trees."""
    readers = (node for node in function.nodes if any(map(_reads_nan, walk([node]))))
    read = (value for node in readers for value in node.inputs)
    floats = set(ancestors(read, lambda value: value.dtype not in FLOAT))
    if names := sorted(x.name for x in inputs if x.node in floats):
        raise ModelError(
            f"Cannot export a graph that tells NaN from null in {names}, since an ONNX tensor has "
            "only NaN. Make them one, by reading bo.fill_null(x, np.nan) and testing that with "
            f"bo.isnan, or pass never_null={names} if no caller has a null there."
        )


def _reads_nan(node: Node) -> bool:
    with_itself = node.primitive is elementwise.not_equal and node.inputs[0] is node.inputs[1]
    return with_itself or node.primitive in (elementwise.isnan, tree_ensemble)


def _refuse(node: Node, inputs: Sequence[Input]) -> NoReturn:
    names = [x.name for x in inputs]
    raise ModelError(
        f"Cannot export bo.{node.primitive.name} of a value that needs {names}: an ONNX tensor is "
        "never null, and NaN stands for one only in a float input, before any branch or loop. "
        f"Fill it there, or fill it before calling the model and pass never_null={names}."
    )


def hides_own_nulls(function: Function) -> bool:
    """Whether NaN, in place of a null that the function makes, could lead to a plain answer."""
    nullable: set[Value] = set()
    for node in function.nodes:
        reads_null = not nullable.isdisjoint(node.inputs)
        if any(map(hides_own_nulls, bodies(node))) or (reads_null and _can_drop_nan(node)):
            return True
        if reads_null or any(inner.primitive is NULL_CONSTANT for inner in walk([node])):
            nullable.update(value for value in node.outputs if value.dtype in FLOAT)
    return False


def _can_drop_nan(node: Node) -> bool:
    """As a comparison, a tree or an integer result does."""
    return any(
        inner.primitive is tree_ensemble
        or (
            any(value.dtype in FLOAT for value in inner.inputs)
            and any(value.dtype not in FLOAT for value in inner.outputs)
            and inner.primitive is not layout.dim
        )
        for inner in walk([node])
    )


def _check_own_nulls(function: Function) -> None:
    """A null that the graph makes is exported as NaN, which a later look at nulls would miss."""
    nodes = list(function.walk())
    before = ancestors(n.inputs[0] for n in nodes if n.primitive in (is_null, fill_null))
    if any(n.primitive is NULL_CONSTANT for n in nodes) and any(
        n.primitive is NULL_CONSTANT or n.primitive.retrace for n in before
    ):
        raise ModelError(
            "Cannot export a graph that looks at nulls of its own making, since an ONNX tensor "
            "cannot be null. Give these rows a value, such as NaN."
        )
