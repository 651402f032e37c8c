"""From a function of scalars and vectors to SQL expressions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Final

from bigops.analysis.ranges import integer_range
from bigops.backends.sql import scalars, tables, vectors
from bigops.backends.sql.query import Expr, Inexpressible, Query, constant, literal, sql_type
from bigops.backends.sql.vectors import Unrolled, pack
from bigops.core.function import Function
from bigops.core.ir import Node, Value
from bigops.core.leaves import CONSTANT
from bigops.core.types import DTYPES, FLOAT, INTEGER, Array, numpy_dtype
from bigops.data.conform import null_element_message, shape_message, value_message
from bigops.data.feeds import Feed
from bigops.primitives.control.flow import branch_message
from bigops.primitives.shape.indexing import OUT_OF_RANGE, gather


def lower(function: Function, feeds: Sequence[Feed], prefix: str) -> tuple[Query, list[Expr]]:
    """The results as whole SQL values. Parameter i is read from the column ``{prefix}p{i}``."""
    q = Query(prefix)
    args = [_input(q, f"{prefix}p{i}", feed) for i, feed in enumerate(feeds)]
    return q, [q.whole(result) for result in _call(q, function, args)]


def survey(function: Function, feeds: Sequence[Feed]) -> Query | str:
    """The size of the function's query, or else what SQL cannot express of it."""
    try:
        return lower(function, feeds, "_")[0]
    except Inexpressible as error:
        return str(error)


def _input(q: Query, column: str, feed: Feed) -> Expr:
    name, wanted, found, depth = feed.name, feed.wanted, feed.found, feed.depth
    if feed.packed or depth != wanted.ndim or depth > 1 or found not in DTYPES:
        raise Inexpressible(f"reading the column {name!r} as {wanted}")
    sql_type(wanted.dtype)  # Refuses a dtype that SQL lacks.
    x = Expr(f"<<{column}>>" if depth else column, found, frozenset([f"{column} IS NULL"]))
    if depth and not feed.trusted:
        array = replace(x, sql=column)
        if feed.null_elements and not feed.nan:
            x = q.fail_where(x, _holds_null(q, array), null_element_message(name))
        if wanted.static:
            size = q("size({0})", "int64", array)
            message = shape_message(name, wanted.shape, "[{}]")
            x = q.fail_where(x, q(f"{{0}} != {wanted.shape[0]}", "bool", size), message, size)
    if feed.nan:
        filled = (
            f"coalesce(CAST({x} AS {sql_type(wanted.dtype)}), {literal(math.nan, wanted.dtype)})"
        )
        return replace(
            x, sql=filled, dtype=wanted.dtype, size=2, nulls=x.nulls if depth else frozenset()
        )
    if found in INTEGER and found != "int64" and depth:
        wide = q.reread(Expr(f"CAST({column} AS ARRAY<BIGINT>)", found), vector=True)
        x = replace(wide, nulls=x.nulls, level=max(wide.level, x.level))
    elif found in INTEGER and found != "int64":
        x = q("CAST({0} AS BIGINT)", found, x)
    if found == wanted.dtype:
        return x
    result = scalars.convert_dtype(q, x, wanted.dtype)
    if found == "bool" or wanted.dtype in FLOAT:
        return result
    if found in INTEGER and wanted.dtype in INTEGER:
        if numpy_dtype(found).itemsize < numpy_dtype(wanted.dtype).itemsize:
            return result
        kept, result = (
            scalars.fits(q, x, wanted.dtype),
            scalars.wrap_integer(q, result, wanted.dtype),
        )
    else:
        back = scalars.convert_dtype(q, result, "int64" if found in INTEGER else found)
        kept = q("{0} = {1}", "bool", x, back)
    return q.fail_where(
        result, q("NOT {0}", "bool", kept), value_message(name, wanted.dtype, "{}"), x
    )


def _holds_null(q: Query, array: Expr) -> Expr:
    # The compiled search is false only without nulls, which spares most rows the lambda.
    rare = {"bool": True, "string": "\0", "bytes": b"\0"}.get(array.dtype, -113)
    narrow = {"int8": "TINYINT", "int16": "SMALLINT", "int32": "INT"}.get(array.dtype)
    sought = f"CAST({literal(rare, array.dtype)} AS {narrow or sql_type(array.dtype)})"
    slow = f"exists({{0}}, {q.prefix}v -> {q.prefix}v IS NULL)"
    return q(f"NOT (array_contains({{0}}, {sought}) <=> FALSE) AND {slow}", "bool", array)


def _call(q: Query, function: Function, args: Sequence[Expr]) -> list[Expr]:
    env: dict[Value, Expr | Unrolled] = {}

    def bind(value: Value, x: Expr | Unrolled) -> None:
        if function.count_uses(value) > 1:
            x = q.shared(x) if isinstance(x, Expr) else tuple(map(q.shared, x))
        env[value] = x

    def read(value: Value) -> Expr | Unrolled:
        if value not in env:
            raise Inexpressible(repr(value.node))
        return env[value]

    for pair in zip(function.params, args, strict=True):
        bind(*pair)
    for node in function.nodes:
        if node.primitive is gather and len(node.inputs) == 2 and _is_matrix(node.inputs[0]):
            made = _gather_row(q, node, pack(q, read(node.inputs[1])))
        elif not node.inputs and _is_matrix(node.outputs[0]):
            continue  # Only a gather can read it.
        else:
            made = _lower_node(q, node, list(map(read, node.inputs)))
        for value, x in zip(node.outputs, made if isinstance(made, list) else [made], strict=True):
            bind(value, x)
    return [pack(q, read(value)) for value in function.results]


def _is_matrix(value: Value) -> bool:
    return value.ndim == 2 and value.node.primitive is CONSTANT


def _lower_node(q: Query, node: Node, operands: Sequence[Expr | Unrolled]) -> Any:
    name = node.primitive.name
    lowering: Any = _elementwise if node.primitive.elementwise else _LOWERINGS.get(name)
    if node.primitive.decomposition:
        lowering = vectors.decompose
    if lowering is None or any(value.ndim > 1 for value in node.outputs):
        raise Inexpressible(repr(node))
    if lowering in (vectors.decompose, tables.walk_trees):
        return lowering(q, node, *operands)
    return vectors.lower_unrolled(q, node, *operands) or lowering(
        q, node, *(pack(q, x) for x in operands)
    )


def _elementwise(q: Query, node: Node, *operands: Expr) -> Expr:
    shapes = {value.shape for value in node.inputs if value.ndim}
    arrays = {name for operand in operands for name in operand.arrays}
    if len(shapes) > 1 or (shapes == {(None,)} and len(arrays) > 1):
        raise Inexpressible(f"the broadcasting in {node!r}")
    return scalars.elementwise(q, node.primitive.name, *operands, **node.attrs)


def _constant(q: Query, node: Node) -> Expr | Unrolled:
    array, dtype = node.attrs["value"], node.attrs["dtype"]
    if not array.ndim:
        return constant(array.item(), dtype)
    if 0 < array.size <= vectors.MOST_UNROLLED:
        return tuple(constant(item, dtype) for item in array.tolist())
    return _read_table(q, array, dtype)


def _read_table(q: Query, array: Array, dtype: str) -> Expr:
    table = q.table(array, dtype)
    return replace(table, sql=f"<<{table}>>")


def _null(q: Query, node: Node) -> Expr:
    (value,) = node.outputs
    kind = f"ARRAY<{sql_type(value.dtype)}>" if value.ndim else sql_type(value.dtype)
    return q.reread(Expr(f"CAST(NULL AS {kind})", value.dtype), vector=bool(value.ndim))


def _either(q: Query, like: Value, template: str, *wholes: Expr) -> Expr:
    """A choice between whole values, which may be null one by one."""
    return q.reread(q(template, like.dtype, *wholes), vector=bool(like.ndim))


def _fill_null(q: Query, node: Node, x: Expr, fill: Expr) -> Expr:
    filled = _either(q, node.outputs[0], "coalesce({0}, {1})", q.whole(x), q.whole(fill))
    return filled if fill.nulls else replace(filled, nulls=frozenset())


def _switch(q: Query, node: Node, index: Expr, *args: Expr) -> list[Expr]:
    branches, outer = node.attrs["branches"], q.path
    index, args = q.shared(index), tuple(map(q.shared, args))
    tests = [q(f"{{0}} = {literal(i, index.dtype)}", "bool", index) for i in range(len(branches))]
    if index.dtype != "bool":
        bad = q(f"{{0}} < 0 OR {{0}} >= {len(branches)}", "bool", index)
        message = branch_message(len(branches))
        index = q.fail_where(index, bad, message, index)
    results = []
    for test, branch in zip(tests, branches, strict=True):
        q.path = q.holds(test) if any(map(_can_fail, branch.walk())) else outer
        results.append(_call(q, branch, args))
        q.path = outer
    whens = " ".join(
        f"WHEN {literal(i, 'int64')} THEN {{{i + 1}}}" for i in range(len(branches) - 1)
    )
    case = (
        "IF({0}, {2}, {1})"
        if index.dtype == "bool"
        else f"CASE {{0}} {whens} ELSE {{{len(branches)}}} END"
        if whens
        else "{1}"
    )
    chosen = []
    for value, options in zip(node.outputs, zip(*results, strict=True), strict=True):
        if not value.ndim and len({option.nulls for option in options}) == 1:
            chosen.append(q(case, value.dtype, index, *options))
        else:
            whole = q(case, value.dtype, index, *map(q.whole, options))
            chosen.append(q.reread(q.whole(whole), vector=bool(value.ndim)))
    return chosen


def _can_fail(node: Node) -> bool:
    return node.primitive.name in ("max", "min", "switch") or node.can_fail


def _gather(q: Query, node: Node, x: Expr, index: Expr) -> Expr:
    array, size = q.shared(q.array(x)), node.inputs[0].shape[0]
    low, high = integer_range(node.inputs[1])
    if size is not None and low >= 0 and high < size:
        return q("get({0}, CAST({1} AS INT))", x.dtype, array, index)
    index = q.shared(index)
    bad = q("{1} < -size({0}) OR {1} >= size({0})", "bool", array, index)
    item = q(
        "get({0}, CAST(IF({2}, 0L, IF({1} < 0, {1} + size({0}), {1})) AS INT))",
        x.dtype,
        array,
        index,
        bad,
    )
    before, between, after = OUT_OF_RANGE.split("{}")
    length = size if size is not None else "size({1})"
    both = q(f"concat({{0}}, '{between}', {length})", "string", index, array)
    return q.fail_where(item, bad, f"{before}{{}}{after}", both)


def _gather_row(q: Query, node: Node, index: Expr) -> Any:
    (matrix, at), (result,) = node.inputs, node.outputs
    if at.ndim or node.attrs["axis"] or not 0 < (result.shape[0] or 0) <= vectors.MOST_UNROLLED:
        raise Inexpressible(repr(node))
    columns = (_read_table(q, column, result.dtype) for column in matrix.node.attrs["value"].T)
    index = q.shared(index)
    return vectors.join_elements(_gather(q, node, column, index) for column in columns)


def _slice(q: Query, node: Node, x: Expr) -> Expr:
    (size,), attrs = node.inputs[0].shape, node.attrs
    if size is None or attrs["step"] != 1:
        raise Inexpressible(repr(node))
    picked = range(size)[attrs["start"] : attrs["stop"]]
    part = q(f"slice({{0}}, {picked.start + 1}, {len(picked)})", x.dtype, q.whole(x))
    return q.reread(part, vector=True)


def _squeeze(q: Query, node: Node, x: Expr) -> Expr:
    if not node.inputs[0].type.static:
        raise Inexpressible(repr(node))
    return q("get({0}, 0)", x.dtype, q.array(x))


def _check(q: Query, node: Node, x: Expr, ok: Expr) -> Expr:
    bad = replace(
        q("NOT {0}", "bool", ok), nulls=x.nulls | ok.nulls, level=max(x.level, ok.level + 1)
    )
    return q.fail_where(x, bad, node.attrs["message"])


def _concat(q: Query, node: Node, *parts: Expr) -> Expr:
    slots = ", ".join(f"{{{i}}}" for i in range(len(parts)))
    return _either(q, node.outputs[0], f"concat({slots})", *map(q.whole, parts))


def _total(q: Query, x: Expr) -> Expr:
    """The sum of a vector, in double precision or wrapping."""
    total, item = Expr(f"{q.prefix}a", x.dtype), Expr(f"{q.prefix}b", x.dtype)
    zero, step = (
        ("0D", f"{total} + {item}")
        if x.dtype in FLOAT
        else ("0L", scalars.add64(q, total, item).sql)
    )
    q.element_operations += 2
    return q(f"aggregate({{0}}, {zero}, ({total}, {item}) -> {step})", x.dtype, q.array(x))


def _reduce(q: Query, node: Node, x: Expr) -> Expr:
    name, dtype = node.primitive.name, x.dtype
    if not node.inputs[0].ndim or not node.attrs["axes"]:
        return x
    if name in ("any", "all"):
        return q(
            "array_contains({0}, TRUE)" if name == "any" else "NOT array_contains({0}, FALSE)",
            dtype,
            q.array(x),
        )
    size = Expr(f"size({x.arrays[0]})", "int64", x.nulls, level=x.level)
    if name in ("max", "min"):
        # array_min would pass over a NaN.
        flip = name == "min" and dtype in FLOAT
        found = q(
            "-array_max({0})" if flip else f"array_{name}({{0}})",
            dtype,
            q.array(q("-{0}", dtype, x) if flip else x),
        )
        return (
            found
            if node.inputs[0].type.static
            else q.fail_where(
                found, q("{0} = 0", "bool", size), f"{name}: the row has no elements."
            )
        )
    total = _total(q, x)
    if name == "mean":
        total = scalars.elementwise(
            q, "divide", replace(total, dtype="float64"), q("CAST({0} AS DOUBLE)", "float64", size)
        )
    return (
        q(f"CAST({{0}} AS {sql_type(dtype)})", dtype, total)
        if dtype in FLOAT
        else scalars.wrap_integer(q, total, dtype)
    )


def _argmax(q: Query, node: Node, x: Expr) -> Expr:
    if not node.inputs[0].shape[0]:
        raise Inexpressible(repr(node))
    return q("array_position({0}, array_max({0})) - 1L", "int64", q.array(x))


def _dot(q: Query, node: Node, x: Expr, y: Expr) -> Expr:
    if not all(value.type.static for value in node.inputs) or x.dtype not in FLOAT:
        raise Inexpressible(repr(node))
    return q(
        f"CAST({{0}} AS {sql_type(x.dtype)})", x.dtype, _total(q, q("{0} * {1}", x.dtype, x, y))
    )


def _join_text(q: Query, node: Node, x: Expr) -> Expr:
    if x.dtype in FLOAT:  # Before Java 19, some get more digits than they need.
        raise Inexpressible("floats as text")
    delimiter = literal(node.attrs["delimiter"], "string")
    return q(f"array_join(CAST({{0}} AS ARRAY<STRING>), {delimiter})", "string", q.array(x))


_LOWERINGS: Final[dict[str, Callable[..., Expr | Unrolled | list[Expr]]]] = {
    "constant": _constant,
    "null": _null,
    "switch": _switch,
    "is_null": lambda q, node, x: Expr(x.is_null, "bool", size=1, level=x.level),
    "fill_null": _fill_null,
    "check": _check,
    "gather": _gather,
    "slice": _slice,
    "squeeze": _squeeze,
    "expand_dims": lambda q, node, x: (x,),
    "concat": _concat,
    "dim": lambda q, node, x: q("CAST(size({0}) AS BIGINT)", "int64", q.array(x)),
    "matmul": _dot,
    "join_text": _join_text,
    "argmax": _argmax,
    "position_in": tables.find_position,
    "tree_ensemble": tables.walk_trees,
    **dict.fromkeys(["sum", "mean", "max", "min", "any", "all"], _reduce),
}
