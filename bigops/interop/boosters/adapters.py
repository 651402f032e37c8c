"""A booster with scikit-learn's methods, through which it is checked, and run if it falls back."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bigops.core.types import Array


@dataclass
class Adapter:
    """Each library's subclass has `predict` and `_predict_proba`.

    classes_: None unless it is a classifier.
    categories: by a feature's position, those that the user or the example gave.
    """

    bigops_wraps: Any
    feature_names_in_: Sequence[str] | None = None
    n_features_in_: int = 0
    classes_: Any = None
    categories: Mapping[int, Sequence[Any]] = field(default_factory=dict)

    @property
    def predict_proba(self) -> Callable[[Any], Any]:
        if self.classes_ is None:
            raise AttributeError("predict_proba")
        return self._predict_proba

    def _predict_proba(self, rows: Any) -> Any:
        raise NotImplementedError

    def __deepcopy__(self, memo: dict[int, Any]) -> Adapter:
        """The libraries' own copies lose a Booster's subclass and its best iteration."""
        result, model = copy.copy(self), self.bigops_wraps
        result.bigops_wraps = memo[id(model)] = object.__new__(type(model))
        result.bigops_wraps.__setstate__(copy.deepcopy(model.__getstate__(), memo))
        return result


def convert_columns(rows: Any, converters: Mapping[int, Callable[[Any], Any]]) -> Any:
    """The rows, with the pandas column at each of these positions converted."""
    import pandas as pd

    if not converters:
        return rows
    table = pd.DataFrame(rows).infer_objects()
    for at, convert in converters.items():
        table.isetitem(at, convert(table.iloc[:, at]))
    return table


def find_codes(categories: Sequence[Any], column: Any) -> Array:
    """Each cell's position among the categories, or -1."""
    import pandas as pd

    return np.asarray(pd.Index(categories, object).get_indexer(column.astype(object)))


def to_categorical(categories: Sequence[Any], column: Any) -> Any:
    import pandas as pd

    return pd.Categorical.from_codes(find_codes(categories, column), categories)


def to_codes(categories: Sequence[Any], column: Any) -> Array:
    codes = find_codes(categories, column)
    return np.where(codes < 0, np.nan, codes)


def to_probabilities(found: Array) -> Array:
    """A Booster gives only the second of two."""
    return np.stack([1 - found, found], 1) if found.ndim == 1 else found
