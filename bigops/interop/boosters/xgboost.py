"""XGBoost's models, from the document that it saves as JSON or UBJSON."""

from __future__ import annotations

import itertools
import json
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

import numpy as np

import bigops.functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.interop.boosters import common, ubjson
from bigops.interop.boosters.common import CategoryLists, Link
from bigops.interop.classical.answers import Answers, classify, two_classes
from bigops.interop.classical.features import Feature, each
from bigops.interop.classical.linear import linear
from bigops.interop.classical.splits import forest
from bigops.interop.classical.trees import Tree
from bigops.modules import Graph


def _same(x: Any) -> Any:
    return x


def _objectives(names: str, link: Link, margin: Callable[[Array], Array]) -> dict[str, Any]:
    return dict.fromkeys(names.split(), (link, margin))


# Each objective's link, and how its stored base score becomes a raw one.
_OBJECTIVES: Final[Mapping[str, tuple[Link, Callable[[Array], Array]]]] = {
    **_objectives(
        "reg:squarederror reg:linear reg:squaredlogerror reg:pseudohubererror reg:absoluteerror "
        "reg:quantileerror binary:logitraw rank:pairwise rank:ndcg rank:map",
        _same,
        _same,
    ),
    **_objectives("binary:logistic reg:logistic", fn.sigmoid, lambda p: -np.log(1 / p - 1)),
    **_objectives("count:poisson reg:gamma reg:tweedie survival:cox survival:aft", fn.exp, np.log),
    **_objectives("multi:softprob multi:softmax", fn.softmax, _same),
    **_objectives("binary:hinge", lambda score: fn.cast(score > 0, "float32"), _same),
}
_CLASSIFYING: Final = ("binary:logistic", "binary:hinge", "multi:softprob", "multi:softmax")
_UNSIGNED: Final = {12: np.uint16, 14: np.uint32, 16: np.uint64}  # These are stored as signed.


@dataclass(frozen=True)
class _Learner:
    """A model's document, and what its user knows beside it.

    kind: ``"classifier"`` or another of scikit-learn's, or None for a plain Booster.
    """

    document: Mapping[str, Any]
    kind: str | None
    missing_value: float = math.nan
    iterations: int | None = None
    categories: CategoryLists | None = None

    @property
    def names(self) -> list[str] | None:
        return list(self.document.get("feature_names", ())) or None

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of features and of scores."""
        given = self.document["learner_model_param"]
        count = int(given["num_feature"])
        width = max(int(given["num_class"]), int(given.get("num_target", 1)))
        common.check_sizes(count, width)
        return count, width

    def graph(self, feature_names: Sequence[str] | None) -> Graph:
        names = feature_names or self.names
        inputs = common.inputs_for(self.names, count := self.sizes[0], feature_names)
        placed = replace(self, categories=common.by_position(self.categories, names, count))
        return inputs.graph(placed.answers(inputs.features))

    def answers(self, features: Sequence[Feature]) -> Answers:
        objective, booster = self.document["objective"]["name"], self.document["gradient_booster"]
        problems = [f"the objective {objective}"] * (objective not in _OBJECTIVES)
        if booster["name"] not in ("gbtree", "dart", "gblinear"):
            problems.append(f"the booster {booster['name']}")
        common.check_supported(problems)
        count, width = self.sizes
        common.check_count(features, count)
        link, margin = _OBJECTIVES[objective]
        stored = self.document["learner_model_param"]["base_score"].strip("[]").split(",")
        with np.errstate(all="ignore"):
            base = np.broadcast_to(margin(np.array(stored, np.float32)), width)
        model = booster.get("gbtree", booster)["model"]
        features = self._numbers(features, model)
        if booster["name"] == "gblinear":  # It adds the first base score to every class.
            scores = _linear(features, model, width) + base[0]
        else:
            weights = booster.get("weight_drop", np.ones(len(model["trees"])))
            listed = list(zip(model["trees"], model["tree_info"], weights, strict=True))
            trees = [_tree(*entry) for entry in listed[: self._kept(model, width)]]
            scores = forest(features, trees, width, "float32") + base
        score = common.scalar_if_one(scores)
        found = link(score)
        if objective.startswith("multi:") and (self.kind in (None, "classifier")):
            return classify(range(width), found, score)
        if self.kind != "classifier" and (self.kind or objective not in _CLASSIFYING):
            return Answers(found, score=score)
        if width > 1:
            return common.labelled_each(found, score)
        return Answers(fn.cast(found > 0.5, "int64"), two_classes(found), score, np.arange(2))

    def _numbers(self, features: Sequence[Feature], model: Mapping[str, Any]) -> list[Feature]:
        """Categories become codes, and then the mark of a missing value becomes NaN."""
        named = dict(self.categories or {})
        for i, stored in enumerate(model.get("cats", {}).get("enc", ())):
            if len(stored["values"]):
                named[i] = _categories(stored, named.get(i), self.names[i] if self.names else i)
        codes = [common.coded(f, named[i]) if i in named else f for i, f in enumerate(features)]
        if math.isnan(mark := self.missing_value):
            return codes
        return each(codes, "float32", lambda xp, x: xp.where(x == mark, np.nan, x))

    def _kept(self, model: Mapping[str, Any], width: int) -> int | None:
        """How many trees count. An estimator stops at its best iteration, unlike a Booster."""
        iterations, best = self.iterations, self.document["attributes"].get("best_iteration")
        if iterations is None and self.kind and best is not None:
            iterations = int(best) + 1
        if iterations is None:
            return None
        step = width * int(model["gbtree_model_param"].get("num_parallel_tree", 1))
        starts = model.get("iteration_indptr", range(0, len(model["trees"]) + 1, step))
        if type(iterations) is not int or not 0 < iterations < len(starts):
            raise ModelError(f"iterations must be from 1 to {len(starts) - 1}, not {iterations!r}")
        return int(starts[iterations])


def _linear(features: Sequence[Feature], model: Mapping[str, Any], width: int) -> Value:
    weights = np.asarray(model["weights"], np.float32).reshape(len(features) + 1, width)
    filled = each(features, "float32", lambda xp, x: xp.where(xp.isnan(x), 0, x))
    return fn.cast(linear(filled, weights[:-1], weights[-1]), "float32")


def _tree(tree: Mapping[str, Any], column: int, weight: float) -> Tree:
    left, right = (np.asarray(tree[f"{side}_children"], np.int64) for side in ("left", "right"))
    value = threshold = np.asarray(tree["split_conditions"], np.float32)
    if (k := int(tree["tree_param"]["size_leaf_vector"])) > 1:
        # Since version 3.2 a leaf's right child is its row in a table of its own.
        rows = np.where(left < 0, right, 0) if "leaf_weights" in tree else np.arange(len(left))
        value = np.asarray(tree.get("leaf_weights", tree["base_weights"]), np.float32)
        value = value.reshape(-1, k)[rows]
    fields = (tree.get(f"categories_{name}", ()) for name in ("nodes", "segments", "sizes"))
    sets = {
        int(node): tree["categories"][start : start + size]
        for node, start, size in zip(*fields, strict=True)
    }
    # The members of a set go right.
    swapped = np.zeros(len(left), bool)
    swapped[list(sets)] = True
    swapped &= left >= 0
    return Tree(
        left=np.where(swapped, right, left),
        right=np.where(swapped, left, right),
        feature=np.asarray(tree["split_indices"], np.int64),
        threshold=threshold,
        value=value * np.float32(weight),
        missing_left=np.asarray(tree["default_left"], bool) ^ swapped,
        strict=True,
        categories=sets,
        cover=np.asarray(tree["sum_hessian"], np.float32) if "sum_hessian" in tree else None,
        column=int(column),
    )


def _categories(stored: Mapping[str, Any], given: Sequence[Any] | None, name: Any) -> list[Any]:
    values = np.asarray(stored["values"])
    if "offsets" not in stored:
        return list(values.astype(_UNSIGNED.get(stored["type"], values.dtype)).tolist())
    text, offsets = values.astype(np.uint8).tobytes(), list(map(int, stored["offsets"]))
    if text.isascii():
        return [text[start:end].decode() for start, end in itertools.pairwise(offsets)]
    # XGBoost counts characters but stores that many bytes, which loses the last names.
    same = given and len(given) == len(offsets) - 1 and "".join(given).encode().startswith(text)
    if not given or not same:
        raise ModelError(
            f"XGBoost stores category names that are not ASCII cut short, as for feature {name!r}. "
            f"Pass categories={{{name!r}: [...]}} with all of them in the order of training, or "
            "example rows whose column has those categories"
        )
    return list(given)


def _document(data: bytes) -> Mapping[str, Any]:
    document = json.loads(data) if re.match(rb'\s*\{\s*"', data) else ubjson.parse(data)
    learner: Mapping[str, Any] = document.get("Model", document)["learner"]
    return learner


def _learner(model: Any) -> _Learner:
    if not hasattr(model, "get_booster"):
        return _Learner(_document(bytes(model.save_raw("ubj"))), None)
    document = _document(bytes(model.get_booster().save_raw("ubj")))
    kind = "classifier" if hasattr(model, "predict_proba") else "regressor"
    return _Learner(document, kind, math.nan if model.missing is None else float(model.missing))


def as_step(model: Any, features: Sequence[Feature]) -> Answers:
    """The answers of a fitted object, on the features that a pipeline gives it."""
    with common.importing(model):
        return _learner(model).answers(features)


def from_path(
    path: Path,
    feature_names: Sequence[str] | None = None,
    categories: CategoryLists | None = None,
    missing_value: float = math.nan,
    iterations: int | None = None,
) -> Graph:
    """The model in a file. One that an estimator saved answers as the estimator does."""
    with common.importing(path):
        document = _document(common.read_file(path))
        kind = json.loads(document["attributes"].get("scikit_learn", "{}")).get("_estimator_type")
        learner = _Learner(document, kind, float(missing_value), iterations, categories)
        return learner.graph(feature_names)


def from_object(
    model: Any,
    example: Any,
    feature_names: Sequence[str] | None = None,
    categories: CategoryLists | None = None,
    missing_value: float | None = None,
    iterations: int | None = None,
) -> Graph:
    """A Booster, or one of the estimators."""
    with common.importing(model):
        learner = _learner(model)
        known = {**common.categories_in(example), **(categories or {})}
        mark = learner.missing_value if missing_value is None else float(missing_value)
        learner = replace(learner, missing_value=mark, iterations=iterations, categories=known)
        graph = learner.graph(feature_names)

    def own() -> dict[str, Any]:
        rounds = {"iteration_range": (0, iterations or 0)}
        if learner.kind:
            answers = {"prediction": model.predict(example, **rounds)}
            if "probability" in graph.outputs:
                answers["probability"] = model.predict_proba(example, **rounds)
            return answers
        rows = sys.modules["xgboost"].DMatrix(example, missing=mark, enable_categorical=True)
        found = model.predict(rows, **rounds)
        if (
            "probability" not in graph.outputs
            or learner.document["objective"]["name"][-3:] == "max"
        ):
            return {"prediction": found}
        return {"probability": np.stack([1 - found, found], 1) if found.ndim == 1 else found}

    return common.checked(graph, example, own)
