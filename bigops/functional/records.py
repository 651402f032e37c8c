"""Lists of records, such as the entities of a text."""

from __future__ import annotations

import functools
import operator
from typing import Any

from bigops.core.errors import GraphError
from bigops.core.leaves import as_value
from bigops.core.table import Records, Table
from bigops.functional.control import check
from bigops.functional.manipulation import shape


def records(**fields: Any) -> Records:
    """Values that share their first axis, as one output: an array of structs on Spark.

    `run` gives a list of dictionaries for each row. The whole list is null where any field is, and
    a row whose fields differ in length is bad. ``result["name"]`` is a field again.

    >>> import bigops as bo
    >>> x = bo.Input("x", "int64", (None,))
    >>> graph = bo.Graph([x], {"pairs": bo.records(n=x, square=x * x)})
    >>> graph.run({"x": [[3], [], None]})["pairs"].tolist()
    [[{'n': 3, 'square': 9}], [], None]
    """
    if not fields or any(isinstance(field, Table | dict) for field in fields.values()):
        raise GraphError("records: give one tensor for each field, as in bo.records(id=ids).")
    values = {name: as_value(field) for name, field in fields.items()}
    fixed = {value.shape[:1] for value in values.values()} - {(None,)}
    if () in fixed or len(fixed) > 1:
        found = ", ".join(f"{name} is {value.type}" for name, value in values.items())
        raise GraphError(
            f"records: the fields need a first axis of one size, but {found}. "
            "Repeat a single value with bo.broadcast_to."
        )
    (name, first), *others = values.items()
    if others and any(value.shape[0] is None for value in values.values()):
        lengths = [as_value(shape(value)[0]) for value in values.values()]
        same = functools.reduce(operator.and_, (lengths[0] == n for n in lengths[1:]))
        message = f"records: the fields {', '.join(values)} differ in length."
        values[name] = check(first, same, message)
    return Records(values)
