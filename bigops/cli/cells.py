"""Text cells as the numbers, booleans and tensors that a model takes, in Spark SQL.

A cell that is not missing and does not parse gets a message. Spark's own casts would make it null,
or read 1d as a number.
"""

from __future__ import annotations

import functools
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.backends.sql import literal
from bigops.cli.notation import Notation
from bigops.core.types import FLOAT, INTEGER, TEXT, TensorType
from bigops.spark.columns.schema import map_elements, nest_type, unnest_type

_SPACES: Final = " \t\r\n\xa0\u202f"
_CAST: Final = {"bool": ("BOOLEAN", "true or false"), "time": ("TIMESTAMP_NTZ", "a date or time")}
_ACCENT: Final = "[\u0300-\u036f\u1160-\u11ff\u3099\u309a]"  # With those of Korean and kana.
_MINUS: Final = "\u2212"
_DATE: Final = r"^\d{4}-\d\d-\d\d"
_MOMENT: Final = _DATE + r"[T ]\d\d:\d\d:\d\d(\.\d+)?"
# What spreadsheets, databases, R and pandas write for no value. A dash can also mean zero.
MISSING_MARKS: Final = r"(?i)^(#?n/?a|n\.a\.?|#n/a n/a|<na>|null|none|missing|\\n|\?)?$"

sql_text: Final = functools.partial(literal, dtype="string")


def _parse_cell(cell: str, dtype: str, notation: Notation) -> str:
    """SQL for the value of `cell`, or null."""
    if dtype in TEXT:
        return cell
    if dtype in _CAST:
        return f"try_cast({_trim_cell(cell)} AS {_CAST[dtype][0]})"
    plain = _trim_cell(cell)
    if notation.thousands:
        plain = f"regexp_replace({plain}, {sql_text(notation.group_mark)}, '')"
    plain = f"translate({plain}, {sql_text(notation.decimal + _MINUS)}, '.-')"
    value = f"try_cast({plain} AS DOUBLE)"
    if dtype in INTEGER:  # 12.0 and 1e3 are whole too, as far as a double is exact.
        exact = f"{value} = rint({value}) AND abs({value}) < {2**53}"
        digits = f"try_cast({plain} AS LONG)"
        if dtype == "uint64":
            digits = f"IF({plain} RLIKE '^[0-9]+$', try_cast({plain} AS DECIMAL(20)), {digits})"
        value = f"coalesce({digits}, IF({exact}, CAST({value} AS LONG), NULL))"
    truth = f"CASE lower({_trim_cell(cell)}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
    other = f"coalesce({truth}, {_since_1970(_trim_cell(cell), dtype in INTEGER)})"
    return f"IF({_trim_cell(cell)} RLIKE {sql_text(notation.pattern)}, {value}, {other})"


def match_category(cell: str, keys: Sequence[str], marks: str) -> str:
    """SQL for `cell`, or for the one of `keys` that it spells in another way.

    That is with other spaces around it, or with its accents as separate characters. Any other
    cell that matches the pattern `marks` is null.
    """
    spellings = defaultdict(set)
    for key in keys:
        for spelling in {bare := key.strip(_SPACES), unicodedata.normalize("NFD", bare)} - {""}:
            spellings[spelling].add(key)
    twins = {spelling: min(some) for spelling, some in spellings.items() if len(some) == 1}
    unpadded = [key.strip(_SPACES) for key in keys if key != key.strip(_SPACES)]

    def from_json(value: object, kind: str = "array<string>") -> str:
        return f"from_json({sql_text(json.dumps(value))}, '{kind}')"

    # Spark searches arrays and maps from the start, so an ordinary cell is spared that.
    is_odd = f"{cell} != {_trim_cell(cell)} OR {cell} RLIKE {sql_text(_ACCENT)}"
    is_odd += f" OR array_contains({from_json(unpadded)}, {cell})" * bool(unpadded)
    twin = f"try_element_at({from_json(twins, 'map<string, string>')}, {_trim_cell(cell)})"
    is_known = f"array_contains({from_json(list(keys))}, {cell})"
    is_mark = f"{_trim_cell(cell)} RLIKE {sql_text(marks)}"
    other = f"coalesce({twin}, IF({is_mark}, NULL, {cell}))"
    return f"IF(({is_odd} OR {is_mark}) AND NOT {is_known}, {other}, {cell})"


def _since_1970(cell: str, whole: bool) -> str:
    """SQL for an ISO date's days or an ISO timestamp's seconds, as a column of that type gives."""
    zoned = f"IF({cell} RLIKE {sql_text(_MOMENT + '$')}, concat({cell}, 'Z'), {cell})"
    seconds = f"unix_micros(try_cast({zoned} AS TIMESTAMP)) / 1e6"
    seconds = f"floor({seconds})" if whole else seconds
    return (
        f"CASE WHEN {cell} RLIKE {sql_text(_DATE + '$')} THEN unix_date(try_cast({cell} AS DATE)) "
        f"WHEN {cell} RLIKE {sql_text(_MOMENT)} THEN {seconds} END"
    )


@dataclass(frozen=True)
class Cells:
    """A column, by a name that is safe in SQL, to be read as `wanted`. Users call it `label`."""

    column: str
    label: str
    wanted: TensorType
    is_time: bool = False


def _is_missing(cell: str) -> str:
    return f"({_trim_cell(cell)} RLIKE {sql_text(MISSING_MARKS)})"


def _trim_cell(cell: str) -> str:
    return f"btrim({cell}, {sql_text(_SPACES)})"


def _message(name: Column, cell: Column, what: str, marks: bool) -> Column:
    """Null if `cell` is."""
    advice = F.lit("If that marks a missing value in CSV, name it with --option nullValue=...")
    if marks:
        advice = F.when(
            cell.rlike(r"^\s*[+-]?\d[\d.,'\h]*[.,'\h]\d+\s*$"),
            "Say how numbers are written: for 1.234,5 pass --decimal , --thousands . "
            "and for 1,234.5 pass --decimal . --thousands , instead.",
        ).otherwise(advice)
    shown = F.regexp_replace(F.substring(cell, 1, 60), r"\p{Cntrl}", " ")
    between = F.lit(f"': expected {what}, found '")
    return F.concat(F.lit("Column '"), name, between, shown, F.lit("'. "), advice)


def parse_columns(
    df: DataFrame, sample: DataFrame, columns: Sequence[Cells], notation: Notation, prefix: str
) -> tuple[DataFrame, dict[Cells, str], list[Column]]:
    """`df` with further columns, SQL for what each of `columns` gives, and messages for bad cells.

    All that are read alike are parsed as one array, so hundreds take no more code than one.
    `sample` has rows to look at, as `df` may be a stream.
    """
    types = {field.name: unnest_type(field.dataType) for field in df.schema}
    values = {cells: cells.column for cells in columns}
    groups: dict[tuple[str, int, bool], list[Cells]] = defaultdict(list)
    for cells in values:
        element, depth = types[cells.column]
        dtype = "time" if cells.is_time else cells.wanted.dtype
        is_text = isinstance(element, st.StringType)
        if is_text and cells.wanted.ndim and not depth:
            groups[dtype, _written_depth(sample, cells), True].append(cells)
        elif is_text and dtype not in TEXT:
            groups[dtype, depth, False].append(cells)
        elif dtype in TEXT and (isinstance(element, st.IntegralType) or is_text):
            # JSON has numbers where a model has categories, and has no bytes.
            casts = [st.StringType()] * (not is_text) + [st.BinaryType()] * (dtype == "bytes")
            for kind in casts:
                values[cells] = f"CAST({values[cells]} AS {nest_type(kind, depth).simpleString()})"
    problems = []
    for number, (how, members) in enumerate(groups.items()):
        df, found = _parsed_together(df, members, notation, name := f"{prefix}g{number}", *how)
        values |= {cells: f"{name}[{i}]" for i, cells in enumerate(members)}
        problems += found
    return df, values, problems


def _parsed_together(
    df: DataFrame,
    members: Sequence[Cells],
    notation: Notation,
    name: str,
    dtype: str,
    depth: int,
    is_json: bool,
) -> tuple[DataFrame, list[Column]]:
    """`df` with the members' values in the array `name`, and the messages for the bad ones."""
    labels = F.expr(f"array({', '.join(sql_text(cells.label) for cells in members)})")
    texts, flaws = f"{name}_cells", []
    df = df.selectExpr("*", f"array({', '.join(cells.column for cells in members)}) AS {texts}")
    if is_json:
        blank = f"{_trim_cell('x')} = ''" if dtype in TEXT else _is_missing("x")
        alone = f"IF({blank} OR x IS NULL, NULL, array(x))" if depth == 1 else "NULL"
        items = f"IF(startswith({_trim_cell('x')}, '['), {_json_items('x', depth, notation, dtype)}"
        df = df.selectExpr("*", f"transform({texts}, x -> {items}, {alone})) AS {name}_items")
        flaws.append((texts, texts := f"{name}_items", 0, "a JSON array such as [1, 2.5]", False))
    values = map_elements(texts, depth + 1, lambda cell: _parse_cell(cell, dtype, notation))
    df = df.selectExpr("*", f"{values} AS {name}")
    if dtype not in TEXT:
        what = "a number" if dtype in FLOAT else "an integer"
        is_number = dtype not in _CAST
        flaws.append((texts, name, depth, what if is_number else _CAST[dtype][1], is_number))
    problems = []
    for before, after, levels, what, marks in flaws:
        unread, at = f"{before}_unread", f"{before}_at"
        each = f"zip_with({before}, {after}, (t, v) -> {_unread('t', 'v', levels)})"
        first = f"int(array_position(transform({unread}, x -> x IS NOT NULL), true)) - 1"
        df = df.selectExpr("*", f"{each} AS {unread}")
        df = df.selectExpr("*", f"{first} AS {at}")
        message = _message(F.get(labels, at), F.get(unread, at), what, marks)
        problems.append(F.when(F.col(at) >= 0, message))
    return df, problems


def _unread(text: str, value: str, depth: int) -> str:
    """SQL for the first cell that is not missing and yet has no value, or null."""
    if not depth:
        return f"IF({value} IS NULL AND NOT {_is_missing(text)}, {text}, NULL)"
    t, v = f"t{depth}", f"v{depth}"
    each = f"zip_with({text}, {value}, ({t}, {v}) -> {_unread(t, v, depth - 1)})"
    return f"get(array_compact({each}), 0)"


def _json_items(cell: str, depth: int, notation: Notation, dtype: str) -> str:
    """SQL for the items of a JSON array as text in `notation`, or null."""
    # Outside an object, Spark would ignore whatever follows the closing bracket.
    wrapped = f"""concat('{{"v":', {cell}, '}}')"""
    items = f"from_json({wrapped}, 'v {nest_type(st.StringType(), depth).simpleString()}').v"
    if dtype in TEXT:
        return items
    # JSON's decimal mark is always a point. Spark puts quotes around NaN and the infinities.
    return map_elements(
        items, depth, lambda item: f"translate({item}, '.\"', '{notation.decimal}')"
    )


def _written_depth(df: DataFrame, cells: Cells) -> int:
    """A tensor may be written flat or nested. The first one that has an element tells which."""
    if cells.wanted.ndim == 1:
        return 1
    first = df.select(cells.column).where(F.col(cells.column).rlike(r"[^\[\]\s,]")).head()
    return cells.wanted.ndim if first is None or re.match(r"\s*\[\s*\[", first[0]) else 1
