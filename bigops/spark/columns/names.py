"""Finding a DataFrame's columns by the names that users and models give them."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.core.errors import GraphError, list_items
from bigops.core.signature import Signature
from bigops.data.feeds import find_original_name
from bigops.spark.session import case_sensitive

PREFIX: Final = "_bigops"
_MOST_LISTED: Final = 60


def quote_name(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def exact_column(name: str) -> Column:
    """The top-level column of exactly this name, dots and all."""
    return F.col(quote_name(name))


def free_prefix(names: Sequence[str]) -> str:
    """A start for temporary column names that none of `names` has."""
    prefix = PREFIX
    while any(name.lower().startswith(prefix) for name in names):
        prefix += "x"
    return prefix


class Fields:
    """Fields by name. Unless `exact`, the case of a name does not matter.

    If that is a function, it is called only where the answer would differ.
    """

    def __init__(self, fields: Sequence[st.StructField], exact: bool | Callable[[], bool]) -> None:
        self._is_exact = exact if callable(exact) else lambda: exact
        self._by_name: dict[str, list[st.StructField]] = defaultdict(list)
        for field in fields:
            self._by_name[field.name.lower()].append(field)

    def get(self, name: str) -> st.StructField | None:
        matches = self._by_name.get(name.lower(), [])
        if any(field.name != name for field in matches) and self._is_exact():
            matches = [field for field in matches if field.name == name]
        if len(matches) > 1:
            raise GraphError(
                f"{len(matches)} columns are called {name!r}. Rename or drop all but one."
            )
        return matches[0] if matches else None


class Finder:
    """Looks up many columns of one DataFrame, and asks the JVM only about expressions."""

    def __init__(self, df: DataFrame) -> None:
        if not hasattr(df, "sparkSession"):
            raise GraphError(
                f"Expected a Spark DataFrame, not {type(df).__name__}. Use run for arrays."
            )
        exact = functools.cache(lambda: case_sensitive(df.sparkSession))  # It costs a round trip.
        self._df, self._fields = df, Fields(df.schema.fields, exact)

    def find(self, given: Any) -> tuple[Column | None, st.StructField]:
        """The field of a name or a Column, after its expression if it is no top-level column."""
        if isinstance(given, str):
            if field := self._fields.get(given):
                return None, field
            if "." not in given and (other := find_original_name(given, self._df.schema.names)):
                return self.find(other)
            if "." not in given and "`" not in given:  # Spark would log its own error first.
                raise missing_column(given, self._df.columns)
        elif not hasattr(given, "alias"):
            raise GraphError(f"An input is fed by a column name or a Column, but got {given!r}.")
        try:
            column = F.col(given) if isinstance(given, str) else given
            (field,) = self._df.select(column).schema.fields
        except (AnalysisException, ValueError):
            raise missing_column(given, self._df.columns) from None
        name = given if isinstance(given, str) else field.name
        return column, st.StructField(name, field.dataType, field.nullable, field.metadata)

    def whole_columns(self, given: Any) -> list[str]:
        """The top-level columns that `given` is or lists. A struct's field is not one."""
        if isinstance(given, list | tuple):
            return [name for item in given for name in self.whole_columns(item)]
        column, field = self.find(given)
        if column is None:
            return [field.name]
        name = field.name.strip("`")
        return [name] if str(column).replace("`", "") == f"Column<'{name}'>" else []


def missing_column(name: object, present: Sequence[str]) -> GraphError:
    columns = list_items(list(map(repr, present)), _MOST_LISTED) or "none"
    return GraphError(
        f"There is no column {name!r}. The columns are {columns}. "
        'Say which one feeds an input with inputs={"input name": "column name"}.'
    )


def column_names(graph: Signature, inputs: Mapping[str, Any] | Sequence[Any] | None) -> list[Any]:
    """What feeds each input, or ``None`` for an input that no output needs."""
    names = [value.name for value in graph.inputs]
    if inputs is not None and not isinstance(inputs, Mapping):
        listed = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(listed) != len(names):
            raise GraphError(f"The graph has the inputs {names}, but got {len(listed)} columns.")
        inputs = dict(zip(names, listed, strict=True))
    if unknown := [name for name in inputs or () if name not in names]:
        raise GraphError(f"The graph has no input {unknown[0]!r}. Its inputs are {names}.")
    used = graph.function.used
    return [(inputs or {}).get(v.name, v.name) if v in used else None for v in graph.inputs]
