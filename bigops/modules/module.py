"""Modules: functions from a tensor or Table to a tensor or Table."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bigops.core import tree
from bigops.core.errors import GraphError
from bigops.core.function import Function
from bigops.core.ir import Value
from bigops.core.leaves import as_value
from bigops.core.options import check_flag_fields
from bigops.core.table import Records, Table
from bigops.data.rows import to_array
from bigops.planner.settings import Settings, SettingsByName
from bigops.runtime.driver import Driver
from bigops.runtime.memory import MemoryDataset
from bigops.transforms.grad import backward

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from typing_extensions import Unpack


class Module:
    """A reusable piece of graph. Subclasses write `build`, with one parameter per Table entry.

    >>> import bigops as bo
    >>> class Hypotenuse(bo.Module):
    ...     def build(self, a, b):
    ...         return bo.sqrt(a * a + b * b)
    >>> float(Hypotenuse().forward(bo.T(3.0, 4.0)))
    5.0
    """

    if TYPE_CHECKING:
        build: Any  # Each subclass has its own signature.
    else:

        def build(self, *entries):
            """The result, as a value or a Table of values.

            >>> import bigops as bo
            >>> class Halves(bo.Module):
            ...     def build(self, x):
            ...         return bo.T(x[:2], x[2:])
            >>> [half.tolist() for half in Halves().forward([1, 2, 3, 4])]
            [[1, 2], [3, 4]]
            """
            raise GraphError("a Module needs a `build` method, which returns its result.")

    def __post_init__(self) -> None:
        check_flag_fields(self)

    def apply(self, input: Any) -> Any:
        """`build` on the entries of `input`. Containers override this to take the Table whole.

        >>> import bigops as bo
        >>> class Total(bo.Module):
        ...     def apply(self, input):
        ...         return sum(input)
        >>> int(Total().forward(bo.T(1, 2, 3)))
        6
        """
        entries = list(input) if isinstance(input, Table) else [input]
        signature = inspect.signature(self.build)
        try:
            bound = signature.bind(*entries)
        except TypeError:
            names = ", ".join(str(p).split(":")[0] for p in signature.parameters.values())
            wanted = "one tensor" if len(signature.parameters) == 1 else f"T({names})"
            got = f"a Table of {len(entries)}" if isinstance(input, Table) else "one tensor"
            raise GraphError(f"takes {wanted}, but got {got}. Pass exactly that.") from None
        for name, given in bound.arguments.items():
            tensor = str(signature.parameters[name].annotation).startswith("Value")
            items = given if isinstance(given, tuple) else [given]
            if tensor and any(isinstance(item, Table) for item in items):
                raise GraphError(f"takes a tensor as {name}, but got a Table. Pick one entry.")
        return self.build(*entries)

    def __call__(self, *inputs: Any) -> Any:
        """Add the module to a graph. Several inputs count as one Table."""
        try:
            return self.apply(as_activity(inputs[0] if len(inputs) == 1 else inputs))
        except GraphError as error:
            raise GraphError(f"{type(self).__name__}: {error}") from None

    def forward(self, input: Any) -> Any:
        """The result for one tensor or Table, as NumPy arrays. No Spark is needed.

        >>> import bigops as bo
        >>> bo.ops.Maximum().forward(bo.T([1, 5], [3, 2])).tolist()
        [3, 5]
        """
        return evaluate(self(input))

    def backward(self, input: Any, grad_output: Any) -> Any:
        """The gradient of the input, given that of the output. It is 0 for what is not a float.

        >>> import bigops as bo
        >>> bo.nn.ReLU().backward([-1.0, 2.0], [10.0, 10.0]).tolist()
        [0.0, 10.0]
        """
        return evaluate(backward(self, as_activity(input), as_activity(grad_output)))

    def transform(
        self,
        df: DataFrame,
        inputs: Sequence[Any] | Mapping[str, Any] | None = None,
        outputs: Sequence[str] | Mapping[str, str] | None = None,
        **options: Unpack[SettingsByName],
    ) -> DataFrame:
        """`df` plus the module's results, in the columns `outputs`.

        `inputs` lists a column for each Table entry. Dtypes come from the schema, and a struct
        column is a Table. `options` are those of `Graph.transform`.

        >>> import bigops as bo
        >>> df = spark.sql("SELECT 3 AS bid, 5 AS floor")
        >>> bo.ops.Maximum().transform(df, inputs=["bid", "floor"], outputs=["price"]).first()
        Row(bid=3, floor=5, price=5)
        """
        from bigops.spark.modules import transform_module

        return transform_module(
            lambda input: as_activity(self(input)), df, inputs, outputs, Settings.of(options)
        )


class Operation(Module):
    """One of BigDL's operations: a Module without trainable parameters of its own.

    >>> import bigops as bo
    >>> class Gap(bo.Operation):
    ...     def build(self, a, b):
    ...         return abs(a - b)
    >>> Gap().forward(bo.T([1, 5], 3)).tolist()
    [2, 2]
    """


def as_activity(data: Any) -> Any:
    """A tensor as a Value, and any nest of tensors as a Table of Values."""
    entries = tree.children(data)
    if entries is None:
        return as_value(data)
    kind = Records if isinstance(data, Records) else Table
    return kind({key: as_activity(item) for key, item in entries})


def evaluate(values: Any) -> Any:
    """The NumPy array behind a value that depends on no input, to try a function out.

    A nest of values gives a nest of arrays. The dataset is one row.

    >>> import bigops as bo
    >>> bo.evaluate(bo.maximum([1, 5], 3)).tolist()
    [3, 5]
    """
    results: list[Value] = [as_value(leaf) for leaf in tree.leaves(values)]
    dataset = MemoryDataset({})
    found, _ = dataset.run(Driver(dataset).resolve(Function((), tuple(results))))
    columns = zip(found, results, strict=True)
    return tree.refill(values, (to_array(c, v.type, 1, ())[0, ...] for c, v in columns))
