"""The columns of the DataFrame that passes through a pipeline."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import TensorType
from bigops.interop.classical import features as ft
from bigops.interop.classical.answers import Answers
from bigops.interop.classical.features import Feature, Raw
from bigops.interop.classical.inputs import Inputs
from bigops.interop.sparkml.folders import checked_size

# A compiled stage reads every element of a vector, where Spark reads only those that it stores.
_WIDEST_FROM_SPARK: Final = 1 << 14


class UnfitColumn(ModelError):
    """A column is not what a stage needs, so the stage that made it cannot be compiled."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


@dataclass(frozen=True)
class Words:
    """A column of tokens: its text, and the options of `bag_of_terms` so far."""

    source: Feature
    options: Mapping[str, Any]


@dataclass
class StageColumns:
    """Each column is a feature, a list of them, or Words. One that no rule made is an input.

    A missing number is NaN, and `find_nulls` tells where Spark has a null for it.

    types: of the inputs, as far as they are known.
    from_spark: the inputs that earlier stages make, which run in Spark.
    numbers, texts: the columns that some stage needs as the one or the other.
    dtypes: of the inputs that held integers when the model was fitted.
    sources: for an Imputer's column, the input whose type it has.
    complete: the vectors in which a NaN means that Spark refuses or skips the row.
    with_nan: those in which a VectorAssembler has kept missing values, as NaN.
    left_out: the columns that a model adds in Spark, and its rule does not.
    answers, probabilities: the model behind each column of predictions, and of probabilities.
    reads, made: the columns that the current stage has read and made.
    """

    types: Mapping[str, TensorType | None] = field(default_factory=dict)
    from_spark: Collection[str] = ()
    numbers: Collection[str] = ()
    texts: Collection[str] = ()
    inputs: Inputs = field(default_factory=Inputs)
    known: dict[str, Any] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    nulls: dict[str, Value] = field(default_factory=dict)
    dtypes: dict[str, str] = field(default_factory=dict)
    sources: dict[str, Raw] = field(default_factory=dict)
    complete: set[str] = field(default_factory=set)
    with_nan: set[str] = field(default_factory=set)
    left_out: set[str] = field(default_factory=set)
    answers: dict[str, Answers] = field(default_factory=dict)
    probabilities: dict[str, Answers] = field(default_factory=dict)
    reads: list[str] = field(default_factory=list)
    made: list[str] = field(default_factory=list)
    _computed: set[str] = field(default_factory=set)

    def __setitem__(self, name: str, column: Any) -> None:
        self.known[name] = column
        self.nulls.pop(name, None)
        self._computed.add(name)
        self.made.append(name)

    def is_input(self, name: str) -> bool:
        return name not in self._computed

    def get(self, name: str, size: int | None = None) -> Any:
        """The column. If it is an input, `size` makes it a vector."""
        if name in self.left_out:
            raise ModelError(f"it reads {name!r}, which only Spark's own model makes")
        if name not in self.known:
            self.known[name] = self._declare(name, size or self.sizes.get(name))
        self.reads.append(name)
        return self.known[name]

    def _declare(self, name: str, size: int | None) -> Any:
        tensor = self.types.get(name)
        if not size and tensor and tensor.ndim and not (size := tensor.shape[0]):
            raise ModelError(f"nothing tells the size of its column {name!r}")
        if size and size > _WIDEST_FROM_SPARK and name in self.from_spark:
            raise ModelError(f"Spark is quicker on the {size:,} elements of {name!r}, if sparse")
        return self.inputs.vector(name, checked_size(size)) if size else self.inputs.column(name)

    def scalar(self, name: str) -> Feature:
        if not isinstance(found := self.get(name), Feature):
            raise ModelError(f"its column {name!r} must hold one number or one string")
        return found

    def vector(self, name: str, size: int | None = None) -> Sequence[Feature]:
        found = self.get(name, size)
        if not isinstance(found, list) or size not in (None, len(found)):
            raise UnfitColumn(
                name,
                f"the column {name!r} must be a vector{f' of {size}' if size else ''}. If the "
                "pipeline reads a vector of the table, pass example=df to give its size",
            )
        return found

    def words(self, name: str) -> Words:
        if not isinstance(self.known.get(name), Words):
            raise ModelError(f"its column {name!r} does not come from a compiled tokenizer")
        words: Words = self.get(name)
        return words

    def find_nulls(self, name: str) -> Value | None:
        """Whether Spark has a null in a column that has been read, or None if it never has."""
        if not self.is_input(name):
            return self.nulls.get(name)
        self.inputs.missing = "null"
        return fn.is_null(self.inputs.read(name, "float64"))

    def may_hold_nan(self, name: str) -> bool:
        """Whether a vector may have a NaN in a row for which Spark has an answer."""
        return name not in self.complete and any(map(ft.may_be_missing, self.known[name]))

    def compute(self, name: str) -> Value:
        """The value of a column that a rule made, with Spark's nulls."""
        column = self.known[name]
        if isinstance(column, Words):
            raise UnfitColumn(
                name, f"the tokens in {name!r} go on to no CountVectorizer or HashingTF"
            )
        if isinstance(column, list):
            value = ft.vector(column, "float64")
            return ft.require_features(column, value) if name in self.complete else value
        value = ft.text(column) if ft.is_text(column) else ft.number(column, "float64")
        return ft.null_where(self.nulls[name], value) if name in self.nulls else value
