"""What the three boosters' importers share."""

from __future__ import annotations

import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

import numpy as np

import bigops.functional as fn
from bigops.core.errors import BigOpsError, ModelError
from bigops.core.ir import Value
from bigops.interop.classical.answers import Answers
from bigops.interop.classical.encoders import UNSEEN, categorise
from bigops.interop.classical.features import Coded, Feature, note
from bigops.interop.classical.inputs import Inputs
from bigops.interop.keys import refuse_unknown_keys
from bigops.interop.problems import MALFORMED

MAX_FILE_BYTES: Final = 1 << 30
MAX_FEATURES: Final = 1 << 20
MAX_SCORES: Final = 1 << 16

Link = Callable[[Value], Value]
# For a feature, by name or position: its categories, in the order of their codes.
CategoryLists = Mapping[Any, Sequence[Any]]


@dataclass(frozen=True)
class SavedByMlflow:
    """What MLflow notes beside a model's file: its class, its columns' types and its params."""

    model_class: str | None
    columns: Mapping[str, str]
    params: Mapping[str, Any]

    def choose_names(self, own: Sequence[str] | None) -> Sequence[str] | None:
        return own or list(self.columns) or None


@contextmanager
def name_model_in_errors(model: object) -> Iterator[None]:
    """Names the model in an error, and takes whatever nonsense trips for damage."""
    subject = model if isinstance(model, Path) else f"the {type(model).__name__}"
    try:
        yield
    except BigOpsError as error:
        raise ModelError(f"Cannot import {subject}: {str(error).rstrip('.')}.") from None
    except (*MALFORMED, struct.error) as error:
        raise ModelError(
            f"Cannot import {subject}: it is damaged, or not fitted "
            f"({type(error).__name__}: {str(error)[:200]}). Save it again."
        ) from None


def read_file(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ModelError(
            f"it is larger than {MAX_FILE_BYTES >> 20:,} MiB. Open it with its own library, and "
            "pass the object to bo.import_model"
        )
    return path.read_bytes()


def check_sizes(features: int, scores: int) -> None:
    if not (0 < features <= MAX_FEATURES and 0 < scores <= MAX_SCORES):
        raise ModelError(
            f"it has {features:,} features and {scores:,} scores, but the limits are from 1 to "
            f"{MAX_FEATURES:,} and {MAX_SCORES:,}"
        )


def check_supported(problems: Sequence[str]) -> None:
    if problems:
        listed = "; ".join(problem[:200] for problem in dict.fromkeys(problems))
        raise ModelError(f"it uses what bigops does not support: {listed}")


def check_keys(unknown: Iterable[str], ignore_keys: Collection[str]) -> None:
    remedy = "Open it with its own library, and pass the object to bo.import_model"
    refuse_unknown_keys(unknown, ignore_keys, remedy)


def check_count(features: Sequence[Feature], count: int) -> None:
    if len(features) != count:
        raise ModelError(f"it was trained on {count} features, but gets {len(features)}")


def inputs_for(names: Sequence[str] | None, count: int, given: Sequence[str] | None) -> Inputs:
    """The model's inputs, under the names that the user has `given`, or else under its own."""
    names = names if given is None else given
    if names is not None and (isinstance(names, str) or len(names) != count):
        raise ModelError(f"feature_names must be a list of {count} names, one for each feature")
    return Inputs(names, count)


def by_position(
    categories: CategoryLists | None, names: Sequence[str] | None, count: int
) -> dict[int, list[Any]]:
    places: dict[Any, int] = {name: i for i, name in enumerate(names or ())}
    places |= {i: i for i in range(count)} if categories else {}
    if unknown := [key for key in categories or () if key not in places]:
        raise ModelError(f"categories names {unknown}, which are not among its features")
    return {places[key]: list(items) for key, items in (categories or {}).items()}


def categories_in(example: Any, names: Sequence[str] | None) -> dict[int, list[Any]]:
    """By the feature's position, the categories of a pandas table's categorical columns."""
    return {
        at: column.dtype.categories.tolist()
        for at, column in columns_in(example, names).items()
        if hasattr(column.dtype, "categories")
    }


def columns_in(example: Any, names: Sequence[str] | None) -> dict[int, Any]:
    """A pandas table's columns by the feature's position, found by name if it has them all."""
    columns = {str(name): c for name, c in example.items()} if hasattr(example, "iloc") else {}
    by_name = names and set(names) <= set(columns)
    return dict(enumerate(map(columns.get, names) if names and by_name else columns.values()))


def encode_categories(feature: Feature, categories: Sequence[Any]) -> Feature:
    """The category's position. One that was never seen is missing, as pandas makes it."""
    note(feature, "codes", categories)
    code, places = categorise(feature, categories)
    return Coded.of(code, np.where(places == UNSEEN, np.nan, places))


def scalar_if_one(scores: Value) -> Value:
    return scores[0] if scores.shape == (1,) else scores


def label_each(probability: Value, score: Value) -> Answers:
    """The answers of a classifier that gives a row any number of labels."""
    return Answers(fn.cast(probability > 0.5, "int64"), probability, score)


def predict_as_booster(answers: Answers) -> Answers:
    """A Booster's own ``predict`` gives probabilities, and of two classes only the second's."""
    if answers.probability is None or answers.score is None:
        return answers
    own = answers.probability if answers.score.ndim else answers.probability[1]
    return replace(answers, prediction=own)
