"""The errors that bigops raises on purpose."""

import json
from collections.abc import Sequence
from typing import Final, NamedTuple

# Follows each advice to freeze a graph.
GATE_ADVICE: Final = (
    " If it is frozen already, a gate such as bo.rows.drift is still live. Give that an output of "
    "its own, and select the others."
)


class Option(NamedTuple):
    """An option that a message names. It reads as in Python, and a front end may reword it."""

    name: str
    value: object

    def __str__(self) -> str:
        is_text = isinstance(self.value, str | dict)
        return f"{self.name}={json.dumps(self.value) if is_text else self.value}"


class BigOpsError(Exception):
    """Base of every error that bigops raises on purpose. Catch it to catch them all.

    Its field `options` has the name and value of the options that its message names.

    >>> import bigops as bo
    >>> try:
    ...     bo.Input("x", "complex64")
    ... except bo.BigOpsError as error:
    ...     print(str(error).split(".")[0])
    Unsupported tensor type complex64
    """

    options: Sequence[Option] = ()

    def __init__(self, *parts: object) -> None:
        super().__init__("".join(map(str, parts)))
        if options := [part for part in parts if isinstance(part, Option)]:
            self.options = options


class GraphError(BigOpsError):
    """A graph cannot be built or bound to its data: wrong dtypes, shapes, names or options.

    It is raised on the driver, by the line that has the mistake, before any row is read.

    >>> import bigops as bo
    >>> count, price = bo.Input("count", "int64"), bo.Input("price", "float32")
    >>> try:
    ...     count * price
    ... except bo.GraphError as error:
    ...     print(str(error).split(".")[0])
    multiply: the dtypes must be equal, but got int64 and float32
    >>> bo.cast(count, "float32") * price
    <float32[] from multiply>
    """


class BadRowError(BigOpsError):
    """A row has no answer. ``on_error="null"`` reports it in the column ``_error`` instead.

    >>> import bigops as bo
    >>> n = bo.Input("n", "int64")
    >>> graph = bo.Graph([n], {"share": 12 // n})
    >>> try:
    ...     graph.run({"n": [4, 0]})
    ... except bo.BadRowError as error:
    ...     print(str(error).split(".")[0])
    floor_divide: an integer was divided by zero
    >>> graph.run({"n": [4, 0]}, on_error="null")["share"].tolist()
    [3, None]
    """

    options = (Option("on_error", "null"),)  # Of the class, as only text comes back from a task.


class ModelError(BigOpsError):
    """A model cannot be loaded, imported, saved or exported.

    >>> import bigops as bo
    >>> try:
    ...     bo.load("nothing.onnx")
    ... except bo.ModelError as error:
    ...     print(error)
    Cannot open nothing.onnx: No such file or directory. Check the path.
    """


class NoSessionError(ModelError):
    """A model opens only while a Spark session runs."""


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def list_items(items: Sequence[str], most: int = 20) -> str:
    """The first items, for a message, and how many more there are."""
    rest = len(items) - most
    return ", ".join(items[:most]) + f" and {rest:,} more" * (rest > 0)


def check_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise GraphError(f"{option}={value!r} is not known. Use one of: {', '.join(choices)}.")
