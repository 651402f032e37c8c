"""Text cells as the numbers, booleans and tensors that a model takes, in Spark SQL.

A cell that is not blank and does not parse gets a message. Spark's own casts would make it null,
or read 1d as a number.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.core.types import FLOAT, INTEGER, TEXT, TensorType
from bigops.spark.catalyst.query import literal
from bigops.spark.schema import nested, unnested
from bigops.spark.sources import quoted

_SPACES: Final = " \t\r\n\xa0\u202f"
_AMBIGUOUS: Final = r"[1-9]\d{0,2}\.\d{3}$"


def _text(value: str) -> str:
    return literal(value, "string")


@dataclass(frozen=True)
class Notation:
    """How numbers are written. With `doubt`, 1.500 could be either of two, and is refused."""

    decimal: str = "."
    thousands: str | None = None
    doubt: bool = False

    def value(self, cell: str, dtype: str) -> str:
        """SQL for the value of `cell`, or null."""
        if dtype in TEXT:
            return cell
        if dtype == "bool":
            return f"try_cast({_trimmed(cell)} AS BOOLEAN)"
        point, plain, whole = re.escape(self.decimal), _trimmed(cell), r"\d+"
        if self.thousands:
            mark = "[ \xa0\u202f]" if self.thousands == " " else re.escape(self.thousands)
            whole = rf"(\d+|[1-9]\d{{0,2}}({mark}\d{{3}})+)"
            plain = f"regexp_replace({plain}, {_text(mark)}, '')"
        if self.decimal != ".":
            plain = f"replace({plain}, {_text(self.decimal)}, '.')"
        clear = f"(?!{_AMBIGUOUS})" * self.doubt
        number = (
            rf"(?i)^[+-]?{clear}(({whole}({point}\d*)?|{point}\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
        )
        value = f"try_cast({plain} AS DOUBLE)"
        if dtype in INTEGER:  # 12.0 and 1e3 are whole too, as far as a double is exact.
            exact = f"{value} = rint({value}) AND abs({value}) < {2**53}"
            value = f"coalesce(try_cast({plain} AS LONG), IF({exact}, CAST({value} AS LONG), NULL))"
        return f"IF({_trimmed(cell)} RLIKE {_text(number)}, {value}, NULL)"

    def is_bad(self, cell: str, dtype: str) -> str:
        return f"({_trimmed(cell)} != '' AND {self.value(cell, dtype)} IS NULL)"


def point_may_group(cells: Sequence[str], separator: str) -> bool:
    """Whether a CSV file's 1.500 may be 1500. Semicolons suggest so, unless a cell shows not.

    >>> [point_may_group(["1.500", other], ";") for other in ("2", "2,5", "2.5", "[2.125]")]
    [True, True, False, False]
    """

    def has(pattern: str) -> bool:
        return any(re.fullmatch(pattern, cell.strip()) for cell in cells)

    if separator != "," and has(r"-?[\d.]+,\d+"):
        return True
    return separator == ";" and not has(rf"-?(?!{_AMBIGUOUS})\d+\.\d+|\[.*")


def _trimmed(cell: str) -> str:
    return f"btrim({cell}, {_text(_SPACES)})"


def _message(name: Column, cell: Column, what: str, marks: bool) -> Column:
    """Null if `cell` is."""
    advice = F.lit("If that marks a missing value in CSV, name it with --option nullValue=...")
    if marks:
        advice = F.when(
            cell.rlike(r"^\s*[+-]?\d[\d.,'\h]*[.,'\h]\d+\s*$"),
            "Say how numbers are written: for 1.234,5 pass --decimal , --thousands . "
            "and for 1,234.5 pass --decimal . --thousands ,",
        ).otherwise(advice)
    shown = F.regexp_replace(F.substring(cell, 1, 60), r"\p{Cntrl}", " ")
    between = F.lit(f"': expected {what}, found '")
    return F.concat(F.lit("Column '"), name, between, shown, F.lit("'. "), advice)


def _reference(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def parsed(
    df: DataFrame, names: Sequence[str], wanted: TensorType, notation: Notation
) -> tuple[Column, list[Column]] | None:
    """What the columns `names` give an input, and messages for bad cells. None if not text."""
    element, depth = unnested(df.schema[names[0]].dataType)
    has_text = any(isinstance(df.schema[name].dataType, st.StringType) for name in names)
    if wanted.dtype in TEXT and len(names) == 1 and not (has_text and wanted.ndim):
        # JSON has numbers where a model has categories, and has no bytes.
        castable = element == st.LongType() or (has_text and wanted.dtype == "bytes")
        kind = st.BinaryType() if wanted.dtype == "bytes" else st.StringType()
        column = quoted(names[0]).cast(nested(st.StringType(), depth)).cast(nested(kind, depth))
        return (column, []) if castable else None
    if not has_text and (len(names) > 1 or not isinstance(element, st.StringType)):
        return None
    dtype, problems, name = wanted.dtype, [], F.lit(names[0])
    cells = _reference(names[0])
    if len(names) > 1:
        cells, depth = f"array({', '.join(f'string({_reference(n)})' for n in names)})", 1
    elif wanted.ndim and not depth:
        depth = _written_depth(df, names[0], wanted)
        is_list, whole = f"startswith({_trimmed(cells)}, '[')", quoted(names[0])
        other = f"IF({_trimmed(cells)} != '', array({cells}), NULL)" if depth == 1 else "NULL"
        cells = f"IF({is_list}, {_json_items(cells, depth, notation, dtype)}, {other})"
        unread = F.when(F.expr(f"{cells} IS NULL") & whole.rlike(r"\S"), whole)
        problems.append(_message(name, unread, "a JSON array such as [1, 2.5]", marks=False))
    value = F.expr(_mapped(cells, depth, lambda cell: notation.value(cell, dtype)))
    if dtype in TEXT:
        return value, problems
    if depth:
        flat = "flatten(" * (depth - 1) + cells + ")" * (depth - 1)
        position = F.expr(
            f"array_position(transform({flat}, x -> {notation.is_bad('x', dtype)}), true)"
        )
        bad = F.get(F.expr(flat), position.cast("int") - 1)
    else:
        bad = F.expr(f"IF({notation.is_bad(cells, dtype)}, {cells}, NULL)")
    if len(names) > 1:
        name = F.get(F.array(*map(F.lit, names)), position.cast("int") - 1)
        value = F.when(~F.exists(value, lambda item: item.isNull()), value)
    what = "a number" if dtype in FLOAT else "an integer" if dtype in INTEGER else "true or false"
    return value, [*problems, _message(name, bad, what, marks=dtype != "bool")]


def _mapped(cells: str, depth: int, function: Callable[[str], str]) -> str:
    if not depth:
        return function(cells)
    return f"transform({cells}, x{depth} -> {_mapped(f'x{depth}', depth - 1, function)})"


def _json_items(cell: str, depth: int, notation: Notation, dtype: str) -> str:
    """SQL for the items of a JSON array as text in `notation`, or null."""
    # Outside an object, Spark would ignore whatever follows the closing bracket.
    wrapped = f"""concat('{{"v":', {cell}, '}}')"""
    items = f"from_json({wrapped}, 'v {nested(st.StringType(), depth).simpleString()}').v"
    if dtype in TEXT:
        return items
    # JSON's decimal mark is always a point. Spark puts quotes around NaN and the infinities.
    return _mapped(items, depth, lambda item: f"translate({item}, '.\"', '{notation.decimal}')")


def _written_depth(df: DataFrame, name: str, wanted: TensorType) -> int:
    """A tensor may be written flat or nested. The first one that has an element tells which."""
    if wanted.ndim == 1:
        return 1
    first = df.select(quoted(name)).where(quoted(name).rlike(r"[^\[\]\s,]")).head()
    return wanted.ndim if first is None or re.match(r"\s*\[\s*\[", first[0]) else 1
