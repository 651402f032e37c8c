"""The errors that bigops raises on purpose."""

from collections.abc import Sequence
from typing import Final

# Follows each advice to freeze a graph.
GATE_ADVICE: Final = (
    " If it is frozen already, a gate such as bo.rows.drift is still live. Give that an output of "
    "its own, and select the others."
)


class BigOpsError(Exception):
    """Base of every error that bigops raises on purpose. Catch it to catch them all.

    >>> import bigops as bo
    >>> try:
    ...     bo.Input("x", "complex64")
    ... except bo.BigOpsError as error:
    ...     print(str(error).split(".")[0])
    Unsupported tensor type complex64
    """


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


class ModelError(BigOpsError):
    """A model cannot be loaded, imported, saved or exported.

    >>> import bigops as bo
    >>> try:
    ...     bo.load("nothing.onnx")
    ... except bo.ModelError as error:
    ...     print(error)
    Cannot open nothing.onnx: No such file or directory. Check the path.
    """


def list_items(items: Sequence[str], most: int = 20) -> str:
    """The first items, for a message, and how many more there are."""
    rest = len(items) - most
    return ", ".join(items[:most]) + f" and {rest:,} more" * (rest > 0)


def check_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise GraphError(f"{option}={value!r} is not known. Use one of: {', '.join(choices)}.")
