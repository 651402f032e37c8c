"""How a file writes its numbers, and telling that from its cells."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Final

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

_GROUP_MARKS: Final = {" ": "[ \xa0\u202f]", "'": "['\u2019]", ".": r"\.", ",": ","}
_AMBIGUOUS: Final = r"[1-9]\d{0,2}[.,]\d{3}$"


@dataclass(frozen=True)
class Notation:
    """How numbers are written. With `doubt`, 1.500 could be either of two, and is refused."""

    decimal: str = "."
    thousands: str | None = None
    doubt: bool = False

    @property
    def group_mark(self) -> str:
        return _GROUP_MARKS[self.thousands] if self.thousands else ""

    @property
    def pattern(self) -> str:
        """A number, for Python and for Java."""
        point, clear = re.escape(self.decimal), f"(?!{_AMBIGUOUS})" * self.doubt
        whole = rf"(\d+|[1-9]\d{{0,2}}({self.group_mark}\d{{3}})+)" if self.thousands else r"\d+"
        digits = rf"({whole}({point}\d*)?|{point}\d+)(e[+-]?\d+)?"
        return rf"(?i)^[+\u2212-]?{clear}({digits}|inf|infinity|nan)$"


NOTATIONS: Final = [
    Notation(decimal, mark) for mark in (None, *_GROUP_MARKS) for decimal in ".," if mark != decimal
]


def infer_notation(
    df: DataFrame, numbers: Sequence[str], others: Sequence[str], separator: str
) -> Notation:
    """From all the cells of the columns that feed `numbers`, and of the `others` of a CSV file."""
    # Among commas, "1,2" in some other column is more likely a list.
    columns = numbers if separator == "," else [*numbers, *others]
    cells = df.select(F.posexplode(F.array(*columns)))
    cell = F.regexp_replace("col", r"^[\h+\u2212-]+|([eE][+-]?\d+)?\h*$", "")
    # Few shapes are left once each digit is a 1, and each long run has four of them.
    shape = F.regexp_replace(F.regexp_replace(cell, r"(?!^0)\d", "1"), "1{5,}", "1111")
    shape = F.when(F.col("col").startswith("["), "0.1").otherwise(shape)  # JSON has points.
    shapes = cells.select(F.col("pos") < len(numbers), shape.alias("shape"))
    found = shapes.where(F.col("shape").rlike(r"^[01.,'\u2019\h]{1,40}$")).distinct().collect()
    return choose_notation({s for fed, s in found if fed}, {s for _, s in found}, separator)


def choose_notation(numbers: Collection[str], cells: Collection[str], separator: str) -> Notation:
    """The one that all `numbers` fit. If they fit both decimal marks, the other `cells` may tell.

    A cell such as 1,500 shows nothing, and is a group of digits only if another shows groups.

    >>> choose_notation(["1,500", "2,25"], [], ";")
    Notation(decimal=',', thousands=None, doubt=False)
    >>> choose_notation(["1.500"], ["1.234,5"], ";")
    Notation(decimal=',', thousands='.', doubt=False)
    >>> choose_notation(["1.500"], ["7"], ";")
    Notation(decimal='.', thousands=None, doubt=True)
    """
    fitting = _find_fitting(numbers)
    for found in (fitting, _find_fitting([*numbers, *cells])):
        if len({notation.decimal for notation in found}) == 1:
            return found[0]
    has_commas = any(re.search(r"\d,\d", cell) for cell in (*numbers, *cells))
    return replace(fitting[0] if fitting else Notation(), doubt=separator == ";" or has_commas)


def _find_fitting(cells: Collection[str]) -> list[Notation]:
    clear = (cell for cell in cells if not re.match(_AMBIGUOUS, cell))
    fits = [{n for n in NOTATIONS if re.match(n.pattern, cell)} for cell in clear]
    return [n for n in NOTATIONS if all(n in some for some in fits if some)]
