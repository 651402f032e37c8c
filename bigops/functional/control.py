"""Branches, loops, nulls, checks and the way out to plain NumPy."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bigops.core import tree
from bigops.core.errors import GraphError
from bigops.core.ir import Value, next_serial
from bigops.core.leaves import Literal, as_value, as_values, constant
from bigops.core.types import BOOL, INTEGER, Shape, as_dtype, as_shape
from bigops.functional.arithmetic import cast, where
from bigops.functional.manipulation import broadcast_to, reshape
from bigops.primitives.control import foreign, nulls
from bigops.primitives.control.gradient_tape import recorded_branch, recorded_loop
from bigops.primitives.dataset.groups import KEYS
from bigops.primitives.math import elementwise
from bigops.primitives.shape.lookup import position_in

__all__ = ["check", "cond", "fill_null", "is_null", "numpy_function", "switch", "while_loop"]


def _single(name: str, given: Any, dtypes: Sequence[str], what: str) -> Value:
    value = as_value(given)
    if value.dtype not in dtypes or not set(value.shape) <= {1, None}:
        raise GraphError(f"{name}: got {value.type} to branch on, but needs {what}")
    return reshape(value, ()) if value.shape else value


def _predicate(name: str, given: Any) -> Value:
    return _single(name, given, ["bool"], "one boolean. Compare it, or use bo.all or bo.any.")


def _branch(name: str, index: Value, branches: Sequence[Callable[..., Any]], operands: Any) -> Any:
    if not branches or not all(map(callable, branches)):
        raise GraphError(f"{name}: each branch is a function or a module, such as `lambda x: x`.")
    args, mark = tree.map_leaves(as_value, operands), next_serial()
    results = [branch(*args) for branch in branches]
    if len(outlines := {tree.outline(result) for result in results}) > 1:
        found = " and ".join(sorted(outlines))
        raise GraphError(f"{name}: the branches must return the same structure, not {found}.")
    aligned = [as_values(*group) for group in zip(*map(tree.leaves, results), strict=True)]
    for group in aligned:
        if not all(value.type.fits(group[0].type) for value in group):
            raise GraphError(
                f"{name}: the branches must return the same types, but got "
                f"{' and '.join(str(value.type) for value in group)}. Cast or reshape one of them."
            )
    flat = [[group[i] for group in aligned] for i in range(len(branches))]
    return tree.refill(results[0], recorded_branch(index, mark, flat))


def cond(
    pred: Any, then_fn: Callable[..., Any], else_fn: Callable[..., Any], *operands: Any
) -> Any:
    """``then_fn(*operands) if pred else else_fn(*operands)``, decided by each row.

    What a branch computes runs on that branch's rows only. A predicate that depends on ``bo.rows``
    values and constants alone is decided once, on the driver.

    >>> import bigops as bo
    >>> x = bo.Input("x", "int64")
    >>> y = bo.cond(x != 0, lambda x: 12 // x, lambda x: -1, x)
    >>> bo.Graph([x], {"y": y}).run({"x": [4, 0]})["y"].tolist()
    [3, -1]
    """
    return _branch("cond", _predicate("cond", pred), [else_fn, then_fn], operands)


def switch(
    index: Any,
    branches: Sequence[Callable[..., Any]] | Mapping[Any, Callable[..., Any]],
    *operands: Any,
    default: Callable[..., Any] | None = None,
) -> Any:
    """``branches[index](*operands)``, decided by each row.

    `branches` is a list, or a mapping whose keys are strings or numbers. A row whose index has no
    branch takes `default`, and is bad if there is none. A null index gives null.

    >>> import bigops as bo
    >>> country, net = bo.Input("country", "string"), bo.Input("net", "float64")
    >>> taxes = {"NO": lambda net: net * 1.25, "CH": lambda net: net + 8}
    >>> gross = bo.switch(country, taxes, net, default=lambda net: net)
    >>> graph = bo.Graph([country, net], {"gross": gross})
    >>> graph.run({"country": ["CH", "NO", "HK"], "net": [100, 100, 100]})["gross"].tolist()
    [108.0, 125.0, 100.0]
    """
    fallback = [] if default is None else [default]
    if not isinstance(branches, Mapping):
        chosen = _single("switch", index, INTEGER, "one integer. Cast it, or pass a mapping.")
        listed = list(branches)
        if fallback:
            chosen = cast(chosen, "int64", wrap=True)
            chosen = where((chosen >= 0) & (chosen < len(listed)), chosen, len(listed))
        return _branch("switch", chosen, [*listed, *fallback], operands)
    key = _single("switch", index, (*BOOL, *KEYS), "one string or number. Cast it.")
    key, count = cast(key, "int8") if key.dtype == "bool" else key, len(branches)
    try:
        keys = constant(list(branches), key.dtype).node.attrs["value"]
        chosen = position_in(key, keys=keys)
    except GraphError as error:
        raise GraphError(
            f"switch: each key must be one {key.dtype}, as the index is. {error}"
        ) from None
    if not fallback:
        named = reprlib.repr(list(branches))
        chosen = check(chosen, chosen < count, f"switch: the key is not in {named}. Add a default.")
    return _branch("switch", chosen, [*branches.values(), *fallback], operands)


def while_loop(
    cond_fn: Callable[..., Any],
    body_fn: Callable[..., Any],
    init: Any,
    max_iterations: int = 10_000,
) -> Any:
    """Apply `body_fn` to the state while `cond_fn` holds. Each row stops on its own.

    `init` is a value or a tuple, and both functions take its items as arguments. A row whose
    condition still holds after `max_iterations` is bad.

    >>> import bigops as bo
    >>> x = bo.Input("x", "int64")
    >>> odd = bo.while_loop(lambda n: n % 2 == 0, lambda n: n // 2, x)
    >>> bo.Graph([x], {"odd": odd}).run({"x": [40, 7]})["odd"].tolist()
    [5, 7]
    """
    spread = isinstance(init, tuple | list) and tree.children(init) is not None

    def apply(fn: Callable[..., Any], state: Sequence[Value]) -> Any:
        nested = tree.refill(init, state)
        return fn(*nested) if spread else fn(nested)

    def body(state: Sequence[Value]) -> list[Value]:
        after = tree.leaves(apply(body_fn, state))
        if len(after) != len(state):
            raise GraphError(
                f"while_loop: the body must return {len(state)} values, not {len(after)}."
            )
        return [as_value(new, old.dtype) for new, old in zip(after, state, strict=True)]

    def test(state: Sequence[Value]) -> Value:
        return _predicate("while_loop", apply(cond_fn, state))

    start = [as_value(leaf) for leaf in tree.leaves(init)]
    if any(isinstance(value, Literal) for value in start):
        # A Python number in the state takes the dtype that the body gives it.
        for i, new in enumerate(tree.leaves(apply(body_fn, start))[: len(start)]):
            start[i] = as_value(start[i], as_value(new).dtype)
    return tree.refill(init, recorded_loop(test, body, start, max_iterations))


def is_null(x: Any) -> Value:
    """Whether the row's `x` is missing: one boolean, which is never null.

    >>> import bigops as bo
    >>> x = bo.Input("x", "float64")
    >>> bo.Graph([x], {"y": bo.is_null(x)}).run({"x": [1.5, None]})["y"].tolist()
    [False, True]
    """
    return nulls.is_null(as_value(x))


def fill_null(x: Any, value: Any) -> Value:
    """`x`, or `value` in the rows where it is null. A scalar fills a fixed shape.

    >>> import bigops as bo
    >>> x = bo.Input("x", "float64")
    >>> bo.Graph([x], {"y": bo.fill_null(x, 0)}).run({"x": [1.5, None]})["y"].tolist()
    [1.5, 0.0]
    """
    x, value = as_values(x, value)
    fixed = x.type.static and value.shape != x.shape and value.type.static
    return nulls.fill_null(x, broadcast_to(value, x.shape) if fixed else value)


def check(x: Any, condition: Any, message: str) -> Value:
    """`x`, in rows where all of `condition` holds. The others are bad rows, with `message`.

    A condition on ``bo.rows`` values alone is the whole dataset's. If it fails, `transform` itself
    raises, whatever `on_error` says, so nothing is written.

    >>> import bigops as bo
    >>> age = bo.Input("age", "int64")
    >>> graph = bo.Graph([age], {"y": bo.check(age, age >= 0, "The age is negative.")})
    >>> graph.run({"age": [30, -1]}, on_error="null")["_error"].tolist()
    [None, 'The age is negative.']
    """
    return elementwise.check(as_value(x), as_value(condition), message=message)


def numpy_function(
    fn: Callable[..., Any],
    dtype: Any,
    shape: Shape = (),
    gradient: Callable[..., Any] | None = None,
) -> Callable[..., Value]:
    """Wrap `fn`, which maps read-only NumPy batches, rows first, to one batch.

    It must treat each row on its own. It never sees a null, and a row on which it raises is bad.
    If `shape` has a ragged axis, it may return a list of rows of different shapes.
    ``gradient(g, result, *operands)`` builds the operands' gradients from values.

    >>> import numpy as np, bigops as bo
    >>> x = bo.Input("x", "float64", (None,))
    >>> median = bo.numpy_function(lambda x: np.median(x, axis=1), "float64")
    >>> bo.Graph([x], {"y": median(x)}).run({"x": [[1, 9, 2], [4, 6]]})["y"].tolist()
    [2.0, 5.0]
    """
    attrs = {"fn": fn, "dtype": as_dtype(dtype), "shape": as_shape(shape), "gradient": gradient}

    def apply(*values: Any) -> Value:
        if not values:
            raise GraphError("numpy_function: give it at least one value, to tell it the rows.")
        return foreign.numpy_call(*map(as_value, values), **attrs)

    return apply
