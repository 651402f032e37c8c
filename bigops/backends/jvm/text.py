"""Lookups, hashes and BigDL's feature columns, on `Keys.java` and `Texts.java`."""

from __future__ import annotations

import numpy as np

from bigops.backends.jvm.code import Code
from bigops.backends.jvm.data import Built, Texts
from bigops.backends.jvm.elementwise import fail_where, map_template
from bigops.backends.jvm.tensors import (
    RowTensor,
    allocate,
    broadcast,
    cheap,
    dense,
    offset,
)
from bigops.core.ir import Node
from bigops.core.types import FLOAT, Array
from bigops.primitives.text import tokens
from bigops.primitives.text.cells import CUT_CHARACTER, NEGATIVE_BOUND


def _keys(code: Code, keys: Array) -> str:
    if keys.dtype == object:
        return code.constant("Keys", Built("Keys", [Texts("UTF8String", keys.tolist())]))
    if keys.dtype.kind == "f":  # Each zero and each NaN has one form.
        keys = np.where(np.isnan(keys), np.nan, keys.astype(np.float64) + 0).view(np.int64)
    return code.constant("Keys", Built("Keys", [keys.astype(np.int64)]))


def position_in(code: Code, node: Node, x: RowTensor) -> RowTensor:
    widened = "" if x.dtype == "string" else "(double) " if x.dtype in FLOAT else "(long) "
    return map_template(f"{_keys(code, node.attrs['keys'])}.find({widened}{{0}})", "int64", [x])


def string_hash(code: Code, node: Node, *operands: RowTensor) -> RowTensor:
    return map_template("Texts.hash({0}, (int) {1})", "int32", broadcast(code, node, operands))


def substring(code: Code, node: Node, *operands: RowTensor) -> RowTensor:
    operands = tuple(cheap(code, x) for x in operands)
    for bound in operands[1:]:
        fail_where(code, bound, "{0} < 0", NEGATIVE_BOUND)
    whole = broadcast(code, node, operands)
    if whole[0].dtype == "string":
        cuts = map_template("Texts.cuts({0}, {1}, {2})", "bool", whole)
        fail_where(code, cuts, "{0}", CUT_CHARACTER, shown=False)
    return map_template("Texts.substring({0}, {1}, {2})", whole[0].dtype, whole)


def join_text(code: Code, node: Node, x: RowTensor) -> RowTensor:
    result, text = (
        allocate(code, "string", x.shape[:-1]),
        code.keep("StringBuilder", "new StringBuilder()"),
    )
    delimiter = code.message(node.attrs["delimiter"])
    with code.each(x.shape[:-1]) as outer:
        code.emit(f"{text}.setLength(0);")
        with code.each(x.shape[-1:]) as (i,):
            item = x.at([*outer, i])
            code.emit(f"if ({i} > 0) {text}.append({delimiter});")
            code.emit(f"{text}.append({f'Show.asJava({item})' if x.dtype in FLOAT else item});")
        code.emit(f"{result.at(outer)} = UTF8String.fromString({text}.toString());")
    return result


def ids(code: Code, node: Node, *operands: RowTensor) -> RowTensor:
    """The ids of each cell's tokens, by hash or by vocabulary."""
    cells, attrs = broadcast(code, node, operands), node.attrs
    found, delimiter = (
        code.keep("Ids", f"new Ids({len(cells)})"),
        code.constant("byte[]", attrs["delimiter"]),
    )
    code.emit(f"{found}.start();")
    with code.each(cells[0].shape) as index:
        for i, x in enumerate(cells):
            code.emit(f"{found}.split({i}, {x.at(index)}, {delimiter});")
        if node.primitive is tokens.hash_buckets:
            cross = f"{found}.cross({int(attrs['size'])});"
            code.emit(code.may_fail(cross) if len(cells) > 1 else cross)
        else:
            code.emit(
                f"{found}.lookUp({_keys(code, attrs['vocabulary'])}, {int(attrs['buckets'])});"
            )
    width = code.variable("int", f"{found}.finish()")
    return dense("int32", [*cells[0].shape, width], code.variable("int[]", f"{found}.ids"))


def parse_pairs(code: Code, node: Node, cells: RowTensor, size: RowTensor) -> RowTensor:
    marks = (f"(byte[]) {code.data(node.attrs[name])}" for name in ("delimiter", "separator"))
    parser = code.keep("Pairs", f"new Pairs({', '.join(marks)})")
    fail_where(code, size, "{0} < 0", "parse_pairs: the length cannot be {}.")
    width = code.variable("int", f"S.size({size.item})")
    result = allocate(code, node.outputs[0].dtype, [*cells.shape, width])
    with code.each(cells.shape) as index:
        first = offset([*index, "0"], result.shape)
        parse = f"{parser}.parse({cells.at(index)}, {result.array}, {first}, {width});"
        code.emit(code.may_fail(parse))
    return result
