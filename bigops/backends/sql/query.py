"""SQL expressions, and the levels of projections that keep a plan linear in the graph's size.

No expression here can raise. Each carries the conditions under which its value is null, and a
failure is one more such condition, with a message. Integers are all held as BIGINT.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Final

import numpy as np

from bigops.core.types import FLOAT, Array

_MOST_INLINE: Final = 60  # Operations in one expression, before it gets a name of its own.
_MOST_IN_LAMBDA: Final = 500
_MOST_LITERALS: Final = 1024
_MOST_IN_TEXT: Final = 100_000
_FEW: Final = 32
_SQL_TYPES: Final = {
    "bool": "BOOLEAN",
    "float32": "FLOAT",
    "float64": "DOUBLE",
    "string": "STRING",
    "bytes": "BINARY",
}
_IN_BIGINT: Final = ("int8", "int16", "int32", "int64", "uint8")
_ELEMENT: Final = re.compile(r"<<(\w+)>>")


class Inexpressible(Exception):
    """Names what Spark SQL cannot compute."""


def sql_type(dtype: str) -> str:
    if dtype not in _SQL_TYPES and dtype not in _IN_BIGINT:
        raise Inexpressible(f"the dtype {dtype}")
    return _SQL_TYPES.get(dtype, "BIGINT")


def literal(value: Any, dtype: str) -> str:
    if dtype in ("string", "bytes"):  # In hexadecimal, no text can become SQL.
        data = value.encode() if dtype == "string" else value
        return f"CAST(X'{data.hex()}' AS {sql_type(dtype)})"
    if dtype in FLOAT and value == 0 and math.copysign(1, value) < 0:
        # Spark's optimiser takes the two zeros for one constant. It does not fold a lambda.
        return f"transform(array({literal(0, dtype)}), z -> -z)[0]"
    if dtype in FLOAT:
        text = _spell_float(np.dtype(dtype).type(value))
        plain = abs(float(text)) < 1e38  # Spark's parser takes no others for numbers.
        return f"({text}{sql_type(dtype)[0]})" if plain else f"CAST('{text}' AS {sql_type(dtype)})"
    return str(bool(value)).upper() if dtype == "bool" else f"({int(value)}L)"


def _spell_float(value: Any) -> str:
    return repr(float(value)).replace("inf", "Infinity").replace("nan", "NaN")


def _array_literal(array: Array, dtype: str) -> str:
    """A long one is one text, which Spark cuts up once. It is slow to analyse many literals."""
    items, has_minus_zero = array.tolist(), dtype in FLOAT and np.signbit(array[array == 0]).any()
    if _FEW < len(items) <= _MOST_IN_TEXT and dtype != "bytes" and not has_minus_zero:
        words = list(map(_spell_float if dtype in FLOAT else str, items))
        whole = "".join(words)
        if comma := next((mark for mark in ",;\x01\x02\x03" if mark not in whole), None):
            text = (
                literal(comma.join(words), "string")
                if dtype == "string"
                else f"'{','.join(words)}'"
            )
            return f"CAST(split({text}, {literal(comma, 'string')}) AS ARRAY<{sql_type(dtype)}>)"
    if not 0 < len(items) <= _MOST_LITERALS:
        raise Inexpressible(f"a constant of {len(items)} elements")
    return f"array({', '.join(literal(item, dtype) for item in items)})"


@dataclass(frozen=True)
class Expr:
    """A scalar, or one element of a vector, in which ``<<name>>`` is that array's element.

    `sql` means nothing where one of the conditions `nulls` holds. `size` counts its operations,
    and `level` is the number of projections that it needs below it.
    """

    sql: str
    dtype: str
    nulls: frozenset[str] = frozenset()
    size: int = 0
    level: int = 0
    constant: Any = None

    def __str__(self) -> str:
        return self.sql

    @property
    def arrays(self) -> list[str]:
        return list(dict.fromkeys(_ELEMENT.findall(self.sql)))

    @property
    def is_null(self) -> str:
        return f"({' OR '.join(sorted(self.nulls))})" if self.nulls else "FALSE"


def join_nulls(items: Iterable[Expr]) -> frozenset[str]:
    return frozenset[str]().union(*{item.nulls for item in items})


def constant(value: Any, dtype: str) -> Expr:
    return Expr(literal(value, dtype), dtype, constant=value)


@dataclass
class Query:
    """The named expressions by level, and the ways in which a row can be bad."""

    prefix: str
    levels: list[dict[str, str]] = field(default_factory=list)
    failures: list[Expr] = field(default_factory=list)  # Each is a message, or null.
    path: Expr | None = None  # Whether a row takes the branch being lowered.
    element_operations: int = 0
    repeats: int = 0  # Operations beyond one for each node.
    constants: int = 0  # The elements of its tables.
    _names: dict[str, str] = field(default_factory=dict)

    def __call__(self, template: str, dtype: str, *operands: Expr) -> Expr:
        """`template` with ``{0}``, ``{1}``, ... filled in. It is null where any operand is."""
        uses = [template.count(f"{{{i}}}") for i in range(len(operands))]
        in_lambda = any(operand.arrays for operand in operands)
        items = [
            self.shared(operand, pinned=in_lambda)
            if count > 1 or in_lambda or operand.size > _MOST_INLINE
            else operand
            for operand, count in zip(operands, uses, strict=True)
        ]
        size = max(1, template.count("(")) + sum(
            item.size * n for item, n in zip(items, uses, strict=True)
        )
        if in_lambda and size > _MOST_IN_LAMBDA:
            raise Inexpressible("so long a chain of operations on an array")
        nulls = join_nulls(items)
        level = max((item.level for item in items), default=0)
        return Expr(f"({template.format(*items)})", dtype, nulls, size, level)

    def name(self, sql: str, level: int) -> str:
        if sql not in self._names:
            self.levels += [{} for _ in range(level + 1 - len(self.levels))]
            self._names[sql] = name = f"{self.prefix}v{len(self._names)}"
            self.levels[level][name] = sql
        return self._names[sql]

    def table(self, array: Array, dtype: str) -> Expr:
        """A constant array, as one SQL value."""
        self.constants += array.size
        return Expr(self.name(_array_literal(array, dtype), 0), dtype, level=1)

    def shared(self, expr: Expr, pinned: bool = False) -> Expr:
        """`expr` under a name, so that it is computed once. Lambdas have no names.

        Spark inlines a name that is used once, even into a lambda. `pinned` uses it a second time.
        """
        if not expr.size or expr.arrays:
            return expr
        if not pinned:
            return replace(expr, sql=self.name(expr.sql, expr.level), size=0, level=expr.level + 1)
        return self.reread(self.whole(expr))

    def whole(self, expr: Expr) -> Expr:
        """The scalar or the whole array, as one SQL value that is null when it should be."""
        sql, arrays = expr.sql, expr.arrays
        if arrays and sql == f"<<{arrays[0]}>>":
            sql = arrays[0]
        elif arrays:
            body = _ELEMENT.sub(lambda m: "v" if m[1] == arrays[0] else f"get({m[1]}, i)", sql)
            body = re.sub(
                r"\b([vi])\b", rf"{self.prefix}\1", f"{'(v, i)' if arrays[1:] else 'v'} -> {body}"
            )
            sql = f"transform({arrays[0]}, {body})"
            self.element_operations += expr.size
        if expr.nulls - {f"{sql} IS NULL"}:
            sql = f"IF({expr.is_null}, NULL, {sql})"
        return Expr(sql, expr.dtype, size=expr.size + (sql != expr.sql), level=expr.level)

    def array(self, vector: Expr) -> Expr:
        """A vector as one SQL value, which keeps its conditions for being null."""
        return replace(self.whole(vector), nulls=vector.nulls)

    def reread(self, whole: Expr, vector: bool = False) -> Expr:
        """The inverse of `whole`."""
        name = self.name(whole.sql, whole.level)
        nulls = frozenset([f"{name} IS NULL"])
        return Expr(f"<<{name}>>" if vector else name, whole.dtype, nulls, 0, whole.level + 1)

    def holds(self, condition: Expr) -> Expr:
        """Whether the row takes this branch and `condition` is true. It is never null."""
        parts: Iterable[str] = [str(self.path or "TRUE"), f"NOT {condition.is_null}", condition.sql]
        level = max(condition.level, self.path.level if self.path else 0)
        return self.shared(Expr(f"({' AND '.join(parts)})", "bool", size=1, level=level))

    def fail_where(self, value: Expr, bad: Expr, message: str, found: Expr | None = None) -> Expr:
        """`value`, except that rows where `bad` holds are bad. ``{}`` in `message` is `found`."""
        if bad.arrays:
            elements = self.whole(bad)
            bad = replace(elements, sql=f"array_contains({elements}, TRUE)", nulls=bad.nulls)
            found = found and self.first_where(found, elements)
        failed = self.holds(bad)
        before, _, after = message.rpartition("{}") if found else ("", "", message)
        text = literal(after, "string")
        if found:
            text = f"concat({literal(before, 'string')}, {found}, {text})"
        level = max(failed.level, found.level if found else 0)
        self.failures.append(Expr(f"IF({failed}, {text}, NULL)", "string", level=level))
        return replace(
            value,
            nulls=value.nulls | bad.nulls | {failed.sql},
            level=max(value.level, failed.level),
        )

    def first_where(self, values: Expr, mask: Expr) -> Expr:
        whole = self.whole(values)
        sql = f"get({whole}, CAST(array_position({mask}, TRUE) AS INT) - 1)"
        return replace(whole, sql=sql, level=max(whole.level, mask.level))
