"""Which form of an imported graph a UDF runs. It is made before its columns' types are known.

So the choice is an expression of ``typeof``, which Spark folds away when it plans the query.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from pyspark.sql import Column
from pyspark.sql import functions as F

from bigops.core.signature import Signature
from bigops.primitives.control.column_types import column_is
from bigops.spark.columns.schema import NATIVE_TYPES, spark_type
from bigops.transforms.specialise import NARROW, Group, TypeTable

Columns = Mapping[str, Column]

_SQL_NAMES: Final = {dtype: kind.simpleString() for dtype, kind in NATIVE_TYPES.items()}


@dataclass(frozen=True)
class Form:
    """`fits` says whether the graph is right for the inputs' columns. None is for any."""

    graph: Signature
    fits: Callable[[Columns], Column] | None = None


def list_forms(graph: Signature) -> list[Form]:
    """The form for doubles, and the one for floats if that differs."""
    if graph.specialiser is None:
        return [Form(graph)]
    if (table := graph.specialiser.tabulate()) is None:  # To a library, any type may matter.
        types = {v.name: f"array<{v.dtype}>" if v.ndim else v.dtype for v in graph.inputs}
        form = graph.specialiser({n: t for n, t in types.items() if n not in graph.encodings})
        return [Form(form, functools.partial(_have_own_types, form))]
    floats = {name: "float32" for group in table.rounded for name in group}
    choices = [{}, floats] if floats and (True,) * len(table.rounded) in table.forms else [{}]
    if not (floats or table.stacked or _list_asked_types(table)):
        return [Form(table({}))]
    return [Form(table(types), functools.partial(_fit_table, table, types)) for types in choices]


def _have_own_types(graph: Signature, columns: Columns) -> Column:
    own = (value for value in graph.inputs if value.name not in graph.encodings)
    return _all(F.typeof(columns[v.name]) == spark_type(v.type).simpleString() for v in own)


def _fit_table(table: TypeTable, types: Mapping[str, str], columns: Columns) -> Column:
    """Whether `table` gives the same form for these columns as for `types`."""

    def holds(name: str, kinds: Iterable[str]) -> Column:
        if name not in columns:
            return F.lit(False)
        names = "|".join(_SQL_NAMES.get(kind, kind) for kind in kinds)
        return F.typeof(columns[name]).rlike(rf"^(array<)*({names})\b")

    def is_float32(group: Group) -> Column:
        some = ~_all(~holds(name, ["float32"]) for name in group)
        return some & _all(holds(name, sorted(NARROW)) for name in group)

    asked = _list_asked_types(table)
    return _all(
        [
            *(is_float32(group) == bool(types) for group in table.rounded),
            *(~_all(holds(name, [r"timestamp\w*"]) for name in g) for g in table.stacked if g),
            *(holds(name, kinds) == (types.get(name) in kinds) for name, kinds in asked),
        ]
    )


def _list_asked_types(table: TypeTable) -> list[tuple[str, Sequence[str]]]:
    """The input of each `column_is`, and the types that it asks about."""
    asked = []
    for form in table.forms.values():
        nodes = (node for node in form.to_parts()[0].nodes if node.primitive is column_is)
        asked += [(getattr(node.inputs[0], "name", ""), node.attrs["types"]) for node in nodes]
    return asked


def _all(conditions: Iterable[Column]) -> Column:
    """A balanced tree, since Spark recurses into a chain of hundreds."""
    items = list(conditions) or [F.lit(True)]
    while len(items) > 1:
        items = [functools.reduce(operator.and_, items[i : i + 2]) for i in range(0, len(items), 2)]
    return items[0]
