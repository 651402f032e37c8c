"""What one step of a pipeline hands to the next."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from bigops.core.errors import ModelError
from bigops.core.types import Array
from bigops.interop.classical.features import Feature, Raw
from bigops.interop.problems import NoFallbackError
from bigops.interop.sklearn.routes import Route

_Item = TypeVar("_Item")


class NotFittedError(NoFallbackError):
    def __init__(self, step: object) -> None:
        super().__init__(
            f"Cannot import the {type(step).__name__}: it is not fitted. Call fit first, and for "
            "a search leave refit on."
        )


@dataclass(frozen=True)
class Frame:
    """The columns of an array, a sparse matrix or a DataFrame.

    dtypes: what scikit-learn holds each column in, which decides how it rounds. None is unknown.
    as_map: reads a column as a map, and gives the values of some keys.
    route: how the library itself gets these columns, where that is known.
    """

    features: Sequence[Feature]
    dtypes: Sequence[Any]
    names: Sequence[str] | None = None
    sparse: bool = False
    as_map: Callable[[str, Sequence[Any]], list[Feature]] | None = None
    route: Route | None = None

    @staticmethod
    def of(features: Sequence[Feature], dtype: Any, sparse: bool = False) -> Frame:
        return Frame(features, [np.dtype(dtype)] * len(features), sparse=sparse)

    def __len__(self) -> int:
        return len(self.features)

    def note_rounding(self) -> None:
        """Record that the types of the table's columns among these decide how a step rounds."""
        columns = [feature for feature in self.features if isinstance(feature, Raw)]
        if columns:
            columns[0].hints.rounded_with.add(tuple(dict.fromkeys(raw.name for raw in columns)))

    def precision(self) -> str:
        """The float dtype that a step computes in."""
        self.note_rounding()
        kinds = {np.dtype(np.float64) if dtype is None else dtype for dtype in self.dtypes}
        return "float32" if kinds and np.result_type(*kinds) == np.float32 else "float64"

    def take(self, positions: Iterable[int]) -> Frame:
        at = list(positions)
        return replace(
            self,
            features=[self.features[i] for i in at],
            dtypes=[self.dtypes[i] for i in at],
            names=None if self.names is None else [self.names[i] for i in at],
            route=None,
        )

    def only(self) -> Feature:
        if len(self) != 1:
            raise ModelError(f"it takes one column, but gets {len(self)}")
        return self.features[0]


def join_frames(frames: Sequence[Frame], sparse: bool) -> Frame:
    """The frames side by side."""
    features = [feature for frame in frames for feature in frame.features]
    return Frame(features, [dtype for frame in frames for dtype in frame.dtypes], sparse=sparse)


def dense(matrix: Any) -> Array:
    """A fitted array or sparse matrix as an array."""
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix)


def rules_by_name(names: str, rule: _Item) -> dict[str, _Item]:
    """One rule for several classes."""
    return dict.fromkeys(names.split(), rule)


def require(step: Any, **allowed: Sequence[Any]) -> None:
    """Refuse every option of the step that has none of its allowed values."""
    wrong = [
        f"{name}={getattr(step, name)!r} is not supported, only {' or '.join(map(repr, values))}"
        for name, values in allowed.items()
        if getattr(step, name) not in values
    ]
    if wrong:
        raise ModelError("; ".join(wrong))
