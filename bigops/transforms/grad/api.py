"""``bo.grad``, vector-Jacobian products, and the forms that modules and training use."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from bigops import functional as fn
from bigops.core import tree
from bigops.core.errors import GraphError
from bigops.core.function import ancestors, bodies
from bigops.core.ir import Node, Value
from bigops.core.leaves import CONSTANT, Literal, Parameter, as_value, constant_value, null
from bigops.core.types import FLOAT, INTEGER, TEXT, compatible
from bigops.functional import rows
from bigops.primitives.dataset.over_rows import reduces_rows
from bigops.transforms.grad.control import find_influenced
from bigops.transforms.grad.sweep import Backward
from bigops.transforms.grad.terms import Term, add_terms, null_with
from bigops.transforms.grad.views import behind


def grad(y: Value, xs: Sequence[Value]) -> list[Value]:
    """The gradient of the float scalar `y` with respect to each of `xs`.

    If `y` is a row's value, each row gets its own gradient, also for a Parameter. If it is a
    dataset's, such as ``bo.rows.mean(loss)``, a Parameter gets the dataset's gradient.

    >>> import bigops as bo
    >>> x = bo.Input("x", "float64")
    >>> y = bo.cond(x > 0, bo.sqrt, lambda x: 0.0, x)
    >>> bo.Graph([x], {"slope": bo.grad(y, [x])[0]}).run({"x": [4, 0, -1]})["slope"].tolist()
    [0.25, 0.0, 0.0]
    """
    y = as_value(y)
    if y.shape:
        raise GraphError(f"grad: y must be a scalar, but is {y.type}. Use bo.sum, or bo.vjp.")
    return vjp([y], xs, [1])


def vjp(ys: Sequence[Value], xs: Sequence[Value], cotangents: Sequence[Any]) -> list[Value]:
    """For each of `xs`, the gradient of the sum of all ``y * cotangent``, cotangents held fixed.

    This is `grad` for outputs that are not scalars. Each cotangent has the shape of its `y`, and
    says how much each element of that output counts.

    >>> import bigops as bo
    >>> x = bo.Input("x", "float64", (2,))
    >>> (slope,) = bo.vjp([x * x], [x], [[1, 10]])
    >>> bo.Graph([x], {"slope": slope}).run({"x": [[3, 4]]})["slope"].tolist()
    [[6.0, 80.0]]
    """
    _check_floats("y", ys)
    _check_floats("x", xs)
    if not ys or len(cotangents) != len(ys):
        raise GraphError(f"vjp: {len(ys)} values need as many cotangents, not {len(cotangents)}.")
    sources = [behind(x) for x in xs]
    found = _vjp(ys, [source for source, _ in sources], cotangents)
    return [fn.sum(g, axes) if axes else g for g, (_, axes) in zip(found, sources, strict=True)]


def _vjp(ys: Sequence[Value], xs: Sequence[Value], cotangents: Sequence[Any]) -> list[Value]:
    nodes = ancestors(ys)
    _check_constants(nodes, xs)
    active = find_influenced(nodes, xs)
    across = any(reduces_rows(node) for node in nodes if not active.isdisjoint(node.outputs))
    seeds = [(y, _seed(y, g, across)) for y, g in zip(ys, cotangents, strict=True)]
    ends = {x for x in xs if active.isdisjoint(x.node.inputs)}
    found = Backward().run(nodes, seeds, xs, ends, {})

    def finish_gradient(x: Value) -> Value:
        terms = found.get(x, [])
        if terms and across and all(value.type.shared for value in (x, *ys)):
            return reduce(operator.add, (rows.sum(term.value) for term in terms))
        total = add_terms(terms) if terms else None
        if total and not total.partial:
            return total.value
        dense = total.dense(x) if total else fn.zeros_like(x)
        return reduce(null_with, (fn.sum(y) if y.shape else y for y in ys), dense)

    return [finish_gradient(x) for x in xs]


def pooled_grad(y: Value, xs: Sequence[Value]) -> list[Value]:
    """For shared `xs`, values whose ``bo.rows.sum`` is that of the rows' gradients, and no more.

    No row's own gradient is built, so a dense layer costs one matrix product for the whole batch.
    """
    sweep = Backward(pooled=True)
    found = sweep.run(ancestors([y]), [(y, _seed(y, 1, across=False))], xs, (), {})
    return [sweep.add(found[x], x).value if x in found else null(x.type) for x in xs]


def _seed(y: Value, given: Any, across: bool) -> Term:
    g = as_value(given, y.dtype)
    if g.dtype != y.dtype or (g.shape and not compatible(g.shape, y.shape)):
        raise GraphError(f"The gradient of an output of {y.type} has that type, not {g.type}.")
    if across and y.type.shared:  # Cotangents are the rows' shares.
        g = g / fn.cast(rows.count(), g.dtype)
    return Term(null_with(g, y))


def _check_floats(name: str, values: Sequence[Value]) -> None:
    if not isinstance(values, Sequence) or not all(isinstance(v, Value) for v in values):
        raise GraphError(f"grad: give a list of symbolic values, such as [{name}].")
    for value in values:
        if value.dtype not in FLOAT:
            raise GraphError(
                f"grad: only floats have gradients, but {name} is {value!r}. Cast it to a float."
            )


def _check_constants(nodes: Sequence[Node], xs: Sequence[Value]) -> None:
    """A body holds its constants rather than taking them, so no cotangent leaves it for one."""
    constants = {x.node for x in xs if x.node.primitive is CONSTANT}
    inner = (found for node in nodes for body in bodies(node) for found in body.walk())
    if constants and not constants.isdisjoint(inner):
        raise GraphError(
            "grad: x is a constant that a branch or loop uses. Make it a bo.Parameter."
        )


def backward(module: Callable[[Any], Any], input: Any, grad_output: Any) -> Any:
    """The gradient of `module` at the nest of values `input`, in a nest like it.

    Entries that are not floats, such as a predicate, get zeros.
    """
    name = type(module).__name__
    try:  # Python's whole numbers are data in T([1, 5], 2), but may be indices elsewhere.
        xs = _variables(input, FLOAT + INTEGER)
        output = module(xs)
    except GraphError:
        xs = _variables(input, FLOAT)
        output = module(xs)
    ys, gs = [as_value(y) for y in tree.leaves(output)], tree.leaves(grad_output)
    if not any(y.dtype in FLOAT for y in ys):
        raise GraphError(
            f"{name} has no gradient: it gives {' and '.join(str(y.type) for y in ys)}, and only "
            "floats can be differentiated."
        )
    if len(ys) != len(gs):
        raise GraphError(
            f"{name}: grad_output must be like the output, {tree.outline(output)}, "
            f"but is {tree.outline(grad_output)}."
        )
    pairs = [(y, fn.cast(g, y.dtype)) for y, g in zip(ys, gs, strict=True) if y.dtype in FLOAT]
    floats = [x for x in tree.leaves(xs) if x.dtype in FLOAT]
    found = dict(
        zip(floats, vjp([y for y, _ in pairs], floats, [g for _, g in pairs]), strict=True)
    )

    def entry(x: Value) -> Value:
        zero = "float32" if x.dtype in TEXT else x.dtype
        return found[x] if x in found else fn.full(fn.shape(x), 0, zero)

    return tree.map_leaves(entry, xs)


def _variables(input: Any, numbers: Sequence[str]) -> Any:
    """`input` with a new value for each float tensor, and for Python data among `numbers`."""
    typed = (x.dtype for x in tree.leaves(input) if not isinstance(x, Literal))
    dtype = next((found for found in typed if found in FLOAT), "float64")

    def variable(x: Value) -> Value:
        if isinstance(x, Literal):
            return Parameter(constant_value(x), dtype) if x.dtype in numbers else x
        if x.dtype not in FLOAT:
            return x
        # A node of its own, so that entries which are one value get a gradient each.
        return x * 1 if constant_value(x) is None else Parameter(constant_value(x))

    return tree.map_leaves(variable, input)
