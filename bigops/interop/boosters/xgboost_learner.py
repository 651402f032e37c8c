"""The answers of an XGBoost model, from the document that it saves."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final

import numpy as np

import bigops.functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.interop.boosters import common
from bigops.interop.boosters.common import CategoryLists, Link, encode_categories
from bigops.interop.boosters.xgboost_categories import StoredCategories
from bigops.interop.classical.answers import Answers, as_labels, best, classify, two_classes
from bigops.interop.classical.features import Feature, each
from bigops.interop.classical.linear import linear
from bigops.interop.classical.splits import find_tested_features, forest
from bigops.interop.classical.trees import Tree

_LEAST_GAP: Final = 1e-6  # Between two expectiles.


def _identity(x: Any) -> Any:
    return x


def _logit(probability: Array) -> Array:
    return -np.log(1 / probability - 1)


def _add_up_expectiles(score: Value) -> Value:
    """Each score but the first is the gap to the expectile before, so that they cannot cross."""
    if not score.ndim:
        return score
    return fn.cumulative_sum(fn.concat([score[:1], fn.softplus(score[1:]) + _LEAST_GAP]))


def _find_expectile_gaps(base: Array) -> Array:
    gaps = np.maximum(np.diff(base) - np.float32(_LEAST_GAP), np.float32(_LEAST_GAP))
    return np.append(base[:1], gaps + np.log(-np.expm1(-gaps)))


def _objectives(names: str, link: Link, margin: Callable[[Array], Array]) -> dict[str, Any]:
    return dict.fromkeys(names.split(), (link, margin))


# Each objective's link, and how its stored base score becomes a raw one.
_OBJECTIVES: Final[Mapping[str, tuple[Link, Callable[[Array], Array]]]] = {
    **_objectives(
        "reg:squarederror reg:linear reg:squaredlogerror reg:pseudohubererror reg:absoluteerror "
        "reg:quantileerror binary:logitraw rank:pairwise rank:ndcg rank:map",
        _identity,
        _identity,
    ),
    **_objectives("binary:logistic reg:logistic", fn.sigmoid, _logit),
    **_objectives("count:poisson reg:gamma reg:tweedie survival:cox survival:aft", fn.exp, np.log),
    **_objectives("multi:softprob multi:softmax", fn.softmax, _identity),
    **_objectives("binary:hinge", lambda score: fn.cast(score > 0, "float32"), _identity),
    **_objectives("reg:expectileerror", _add_up_expectiles, _find_expectile_gaps),
}
_CLASSIFYING: Final = ("binary:logistic", "binary:hinge", "multi:softprob", "multi:softmax")


@dataclass(frozen=True)
class Learner:
    """A model's document, and what its estimator or its user knows beside it.

    kind: ``"classifier"`` or another of scikit-learn's, or None for a plain Booster.
    rounds: those that count, or None for all.
    classes: those of a classifier of version 1, which could be any labels.
    """

    document: Mapping[str, Any]
    kind: str | None = None
    missing_value: float = math.nan
    rounds: range | None = None
    classes: Sequence[Any] | None = None
    categories: CategoryLists = field(default_factory=dict)

    def __getitem__(self, key: str) -> Any:
        return self.document["learner"][key]

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, self.document["version"]))

    @property
    def names(self) -> list[str] | None:
        return list(self.document["learner"].get("feature_names", ())) or None

    @property
    def objective(self) -> str:
        return str(self["objective"]["name"])

    @property
    def model(self) -> Mapping[str, Any]:
        booster = self["gradient_booster"]
        model: Mapping[str, Any] = booster.get("gbtree", booster)["model"]
        return model

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of features and of scores."""
        given = self["learner_model_param"]
        count = int(given["num_feature"])
        width = max(int(given["num_class"]), int(given.get("num_target", 1)))
        common.check_sizes(count, width)
        return count, width

    @property
    def classifies(self) -> bool:
        return self.kind == "classifier" or (not self.kind and self.objective in _CLASSIFYING)

    def stop_at(self, iterations: int | None) -> Learner:
        """Without `iterations` an estimator stops at its best one, unlike a Booster."""
        best_iteration = self["attributes"].get("best_iteration")
        if iterations is None and self.kind and best_iteration is not None:
            iterations = int(best_iteration) + 1
        if iterations is None or "trees" not in self.model:
            return self
        most = self.round_count
        if not isinstance(iterations, int | np.integer) or not 0 < iterations <= most:
            raise ModelError(f"iterations must be from 1 to {most}, not {iterations!r}")
        return replace(self, rounds=range(iterations))

    @property
    def round_count(self) -> int:
        return len(self._round_starts) - 1

    @property
    def _round_starts(self) -> Sequence[int]:
        step = self.sizes[1] * int(self.model["gbtree_model_param"].get("num_parallel_tree", 1))
        evenly = range(0, len(self.model["trees"]) + 1, step)
        starts: Sequence[int] = self.model.get("iteration_indptr", evenly)
        return starts

    def read_categories(self) -> dict[int, StoredCategories]:
        listed = enumerate(self.model.get("cats", {}).get("enc", ()))
        return {i: StoredCategories.read(c, self.version) for i, c in listed if len(c["values"])}

    def check_categories(self, *, strict: bool) -> None:
        """Raise for a feature whose categories are needed, but are neither stored nor given.

        strict: no library is at hand, whose answers could show what the model takes.
        """
        stored, count = self.read_categories(), self.sizes[0]
        kinds = self.document["learner"].get("feature_types", ())
        # Without names it was trained on an array, and so on the codes themselves.
        unsure = self.names and (strict or self.version < (3, 1))
        lacking = [i for i, kind in enumerate(kinds) if kind == "c" and unsure and i not in stored]
        lacking += (i for i, own in stored.items() if own.is_ambiguous or (strict and own.cut))
        lacking = [i for i in lacking if i not in self.categories]
        if lacking := sorted(
            set(lacking) & set(find_tested_features(self._read_trees(), count) if lacking else ())
        ):
            names = [self.names[i] if self.names else i for i in lacking]
            raise ModelError(
                f"it does not hold all the categories of {names}. XGBoost stores none before "
                "version 3.1, and up to 3.3 it cuts short the names that are not ASCII. Pass "
                f"categories={{{names[0]!r}: [...]}} with all of them in the order of their codes, "
                "or range(count) if the column holds the codes themselves"
            )

    def answers(self, features: Sequence[Feature]) -> Answers:
        booster = self["gradient_booster"]["name"]
        problems = [f"the objective {self.objective}"] * (self.objective not in _OBJECTIVES)
        problems += [f"the booster {booster}"] * (booster not in ("gbtree", "dart", "gblinear"))
        common.check_supported(problems)
        count, width = self.sizes
        common.check_count(features, count)
        link, margin = self._find_link()
        stored = self["learner_model_param"]["base_score"].strip("[]").split(",")
        with np.errstate(all="ignore"):
            base = margin(np.broadcast_to(np.array(stored, np.float32), width))
        features = self._encode(features)
        if booster == "gblinear":  # It adds the first base score to every class.
            scores = _linear(features, self.model, width) + base[0]
        else:
            scores = forest(features, self._read_trees(), width, "float32") + base
        score = common.scalar_if_one(scores)
        return self._decide(link(score), score)

    def _find_link(self) -> tuple[Link, Callable[[Array], Array]]:
        if self.objective == "reg:quantileerror" and self.version >= (3, 4) and self.sizes[1] > 1:
            return fn.sort, _identity
        if self.objective == "binary:logitraw" and self.version < (1, 3, 1):
            return _identity, _logit
        return _OBJECTIVES[self.objective]

    def _decide(self, found: Value, score: Value) -> Answers:
        width = self.sizes[1]
        if not self.classifies:
            picks = self.objective == "multi:softmax"
            return Answers(
                fn.cast(fn.argmax(score, -1), "float32") if picks else found, score=score
            )
        classes = range(max(2, width)) if self.classes is None else self.classes
        if width == 1:
            return Answers(
                best(classes, found - 0.5), two_classes(found), score, as_labels(classes)
            )
        # XGBClassifier takes two probabilities for two labels, even where they come from a softmax.
        as_labels_of_two = self.kind and width == 2 and self.objective == "multi:softprob"
        if self.objective.startswith("multi:") and not (
            as_labels_of_two and self.version >= (1, 6)
        ):
            return classify(classes, found, score)
        return common.label_each(found, score)

    def _encode(self, features: Sequence[Feature]) -> list[Feature]:
        """Categories become codes, and then the mark of a missing value becomes NaN."""
        codes, stored = list(features), self.read_categories()
        for i in {*stored, *self.categories}:
            own, given = stored.get(i), self.categories.get(i, ())
            if own and own.cut and given and not own.agrees_with(given):
                raise ModelError(
                    f"the categories given for {self.names[i] if self.names else i!r} are not "
                    f"those of its training, which begin with {own.whole[:5]}. Give all, in order"
                )
            codes[i] = own.encode(codes[i], given) if own else encode_categories(codes[i], given)
        if math.isnan(mark := self.missing_value):
            return codes
        return each(codes, "float32", lambda xp, x: xp.where(x == mark, np.nan, x))

    def _read_trees(self) -> list[Tree]:
        trees, columns = self.model.get("trees", ()), self.model.get("tree_info", ())
        # Since version 3.4, DART's weights are those of a plain gbtree.
        weights = {**self["gradient_booster"], **self.model}.get("weight_drop", [1] * len(trees))
        listed = list(zip(trees, columns, weights, strict=True))
        if self.rounds is not None:
            starts = self._round_starts
            listed = listed[starts[self.rounds.start] : starts[self.rounds.stop]]
        return [_tree(*entry) for entry in listed]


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
    kinds = np.asarray(tree.get("split_type", np.zeros(len(left))))
    if not sets.keys() >= set(np.flatnonzero((kinds != 0) & (left >= 0)).tolist()):
        raise ModelError("a split is of a kind that bigops does not know, or lacks its categories")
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
