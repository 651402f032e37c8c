"""The answers of a LightGBM model, from the text that it saves."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np

import bigops.functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.interop.boosters import common
from bigops.interop.boosters.common import Link
from bigops.interop.classical.answers import Answers, classify, two_classes
from bigops.interop.classical.features import Feature, each, vector
from bigops.interop.classical.splits import forest
from bigops.interop.classical.trees import Tree
from bigops.interop.keys import Keys

_PLAIN: Final = "regression regression_l1 huber fair quantile mape lambdarank rank_xendcg custom"
_LINKS: Final[Mapping[str, Link]] = {
    **dict.fromkeys(_PLAIN.split(), lambda score: score),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), fn.exp),
    **dict.fromkeys(("binary", "multiclassova", "cross_entropy"), fn.sigmoid),
    "multiclass": fn.softmax,
    "cross_entropy_lambda": fn.softplus,
}
_CLASSIFYING: Final = ("binary", "multiclass", "multiclassova")
_TINY: Final = float(np.float32(1e-35))  # LightGBM reads anything up to this size as zero.
_AS_ZERO, _ZERO_MISSING = 0, 1  # What a split takes for missing. Otherwise it is NaN alone.
_MOST_MATCHES: Final = 1 << 22

_VERSIONS: Final = ("v2", "v3", "v4")

_HEADER: Final = Keys(
    read="version num_tree_per_iteration max_feature_idx objective average_output feature_names "
    "feature_infos",
    no_effect="tree num_class label_index monotone_constraints tree_sizes",
)
_TREE: Final = Keys(
    read="split_feature threshold decision_type left_child right_child leaf_value leaf_count "
    "internal_count cat_boundaries cat_threshold is_linear leaf_const num_features leaf_features "
    "leaf_coeff",
    no_effect="num_leaves num_cat split_gain leaf_weight internal_value internal_weight shrinkage",
)
# The sections after the trees. `predict` reads none of the parameters, which are those of training.
_SECTIONS: Final = Keys("pandas_categorical parameters", "feature_importances parser")

Section = Mapping[str, str]


def _fields(block: str) -> Section:
    parts = (line.partition("=") for line in block.split("\n") if line)
    return {name: value for name, _, value in parts}


def _numbers(fields: Section, name: str, dtype: Any = np.int64) -> Array:
    return np.array(fields.get(name, "").split(), dtype)


@dataclass(frozen=True)
class ModelText:
    """A model's text, and what its user knows beside it.

    classes: an estimator's. `regressor` says that it is an estimator without any.
    """

    header: Section
    trees: list[Section]
    rest: str
    classes: Array | None = None
    regressor: bool = False

    @staticmethod
    def parse(text: str) -> ModelText:
        if text.lstrip().startswith("{"):
            raise ModelError("it is LightGBM's dump, which is only for reading. Use save_model")
        body, end, rest = text.replace("\r\n", "\n").partition("\nend of trees\n")
        if not end or ("\nparameters:" in rest and "\nend of parameters" not in rest):
            raise ValueError("the file ends too soon")
        header, *trees = map(_fields, re.split(r"\nTree=\d+", body))
        common.check_sizes(
            int(header["max_feature_idx"]) + 1, int(header["num_tree_per_iteration"])
        )
        return ModelText(header, trees, rest)

    def find_unknown_keys(self) -> Iterator[str]:
        yield from _HEADER.find_unknown(self.header)
        yield from _TREE.find_unknown(self.trees, "Tree.")
        yield from _SECTIONS.find_unknown(dict.fromkeys(re.findall(r"(?:^|\n)\n(\w+):", self.rest)))

    @property
    def count(self) -> int:
        return int(self.header["max_feature_idx"]) + 1

    @property
    def names(self) -> list[str] | None:
        names = self.header["feature_names"].split(" ")
        return None if names == [f"Column_{i}" for i in range(len(names))] else names

    def find_classes(self) -> Any:
        """None unless it answers as a classifier. With an objective of one's own, none does."""
        objective = self.header.get("objective", "custom").split()[0]
        if self.regressor or objective == "custom":
            return None
        if self.classes is None and objective in _CLASSIFYING:
            return range(max(2, int(self.header["num_tree_per_iteration"])))
        return self.classes

    def stored_categories(self) -> list[list[Any]]:
        """Those of each categorical column of pandas. The file does not say which columns."""
        found = re.search(r"^pandas_categorical:(.*)", self.rest, re.MULTILINE)
        return (json.loads(found[1]) or []) if found else []

    def answers(self, features: Sequence[Feature], named: Mapping[int, Sequence[Any]]) -> Answers:
        objective, *words = self.header.get("objective", "custom").split()
        options = {name: value for name, _, value in (word.partition(":") for word in words)}
        problems = [f"the objective {objective}"] * (objective not in _LINKS)
        if self.header["version"] not in _VERSIONS:
            problems.append(f"the format {self.header['version']}")
        problems += (
            f"the option {n}" for n in options if n not in ("sigmoid", "num_class", "sqrt")
        )
        common.check_supported(problems)
        common.check_count(features, self.count)
        features = [
            common.encode_categories(f, named[i]) if i in named else f
            for i, f in enumerate(features)
        ]

        width = int(self.header["num_tree_per_iteration"])
        score = common.scalar_if_one(_scores(features, self.trees, width))
        # A random forest's raw score is the sum, as are LightGBM's own contributions.
        found = score / (len(self.trees) // width) if "average_output" in self.header else score
        if (slope := float(options.get("sigmoid", 1))) != 1:
            found = slope * found
        found = found * fn.abs(found) if "sqrt" in options else _LINKS[objective](found)
        if (classes := self.find_classes()) is None:
            return Answers(found, score=score)
        return classify(classes, found if width > 1 else two_classes(found), score)

    def place_categories(self, given: Mapping[int, Sequence[Any]]) -> dict[int, list[Any]]:
        """The one way to give the stored lists, in order, to features whose codes they can name.

        Features whose `given` categories overlap a list come first, and then those that were
        declared categorical. The others may be ordered categories.
        """
        lists, spans = self.stored_categories(), self.header["feature_infos"].split()
        listed = re.search(r"^\[categorical_feature: ([\d,]+)\]", self.rest, re.MULTILINE)
        declared = set(map(int, listed[1].split(","))) if listed else set()
        declared |= {i for i, span in enumerate(spans) if span[0] not in "[n"}
        if not lists or (len(lists) == len(declared) and not given):
            return dict(zip(sorted(declared), lists, strict=False))
        # For each number of lists given out: the highest merit, the ways to it, and one way.
        best: dict[int, tuple[int, int, tuple[int, ...]]] = {0: (0, 1, ())}
        for i, span in enumerate(spans if len(spans) * len(lists) <= _MOST_MATCHES else ()):
            ends = [float(end) for end in span.strip("[]").split(":") if end != "none"]
            if i not in declared and not all(end >= 0 and end % 1 == 0 for end in ends):
                continue
            for used, (merit, ways, chosen) in sorted(best.items(), reverse=True):
                if used == len(lists) or max(ends, default=-1) >= len(lists[used]):
                    continue
                if i in given and set(given[i]).isdisjoint(lists[used]):
                    continue
                merit += len(spans) if i in given else i in declared
                rival, others, _ = best.get(used + 1, (-1, 0, ()))
                if merit >= rival:
                    best[used + 1] = merit, ways + others * (merit == rival), (*chosen, i)
        _, ways, chosen = best.get(len(lists), (0, 0, ()))
        if ways != 1:
            raise ModelError(
                f"it has {len(lists)} lists of categories, and does not say which features they "
                "belong to. Pass example rows as a pandas table, or categories={name: [...]}"
            )
        return dict(zip(chosen, lists, strict=True))


def _scores(features: Sequence[Feature], listed: Sequence[Section], width: int) -> Value:
    """The trees read three blocks of features: as they are, with zero as missing, and whole."""
    count = len(features)
    trees = [_tree(fields, i % width, count) for i, fields in enumerate(listed)]
    used = np.unique(np.concatenate([np.zeros(0, int), *(tree.feature for tree in trees)]))
    blocks = list(features) * 3
    for block, formula in (
        (1, lambda xp, x: xp.where(xp.abs(x) <= _TINY, np.nan, x)),
        (2, lambda xp, x: xp.trunc(x)),
    ):
        some = used[used // count == block].tolist()
        for i, made in zip(some, each([blocks[i] for i in some], "float64", formula), strict=True):
            blocks[i] = made
    if any(fields.get("is_linear") == "1" for fields in listed):
        return _linear_leaves(blocks, trees, listed, width)
    return forest(blocks, trees, width, "float64")


def _tree(fields: Section, column: int, count: int) -> Tree:
    """Its leaves are numbered after its inner nodes."""
    values, threshold = (_numbers(fields, name, np.float64) for name in ("leaf_value", "threshold"))
    feature, kind = _numbers(fields, "split_feature"), _numbers(fields, "decision_type")
    inner = len(feature)
    if len(values) != inner + 1 or ((feature < 0) | (feature >= count)).any():
        raise ValueError("a tree's leaves or features do not fit its splits")
    of_set, missing = kind & 1 > 0, kind >> 2 & 3
    bounds, words = _numbers(fields, "cat_boundaries"), _numbers(fields, "cat_threshold", "<u4")
    sets = {
        node: np.unpackbits(words[bounds[i] : bounds[i + 1]].view(np.uint8), bitorder="little")
        for node, i in zip(
            np.flatnonzero(of_set).tolist(), map(int, threshold[of_set]), strict=True
        )
    }
    tiny = np.where(threshold < 0, np.nextafter(-_TINY, -1), _TINY)
    threshold = np.where(np.abs(threshold) <= _TINY, tiny, threshold)
    missing_left = np.where(missing == _AS_ZERO, threshold >= 0, kind & 2 > 0) & ~of_set

    def pad_for_leaves(array: Array, fill: int = 0) -> Array:
        return np.append(array, np.full(len(values), fill, array.dtype))

    left, right = (_numbers(fields, f"{side}_child") for side in ("left", "right"))
    cover = np.append(*(_numbers(fields, f"{at}_count", float) for at in ("internal", "leaf")))
    return Tree(
        left=pad_for_leaves(np.where(left < 0, inner + ~left, left), -1),
        right=pad_for_leaves(np.where(right < 0, inner + ~right, right), -1),
        feature=pad_for_leaves(feature + count * np.where(of_set, 2, missing == _ZERO_MISSING)),
        threshold=pad_for_leaves(threshold),
        value=np.append(np.zeros(inner), values),
        missing_left=pad_for_leaves(missing_left),
        categories={node: np.flatnonzero(bits) for node, bits in sets.items()},
        cover=cover if inner else np.ones(1),
        column=column,
    )


def _linear_leaves(
    features: Sequence[Feature], trees: Sequence[Tree], listed: Sequence[Section], width: int
) -> Value:
    """Each tree finds its leaf's number. A leaf's plain value stands in if it meets a NaN."""

    def join_field(name: str, dtype: Any) -> Array:
        return np.concatenate([_numbers(fields, name, dtype) for fields in listed])

    plain, constants = join_field("leaf_value", float), join_field("leaf_const", float)
    counts, read = join_field("num_features", np.int64), join_field("leaf_features", np.int64)
    if not len(plain) == len(constants) == len(counts) or counts.sum() != len(read):
        raise ValueError("its linear leaves are incomplete")
    ends = np.cumsum([(len(tree.left) + 1) // 2 for tree in trees])
    numbered = [
        replace(tree, value=np.arange(end - len(tree.left), end), column=i, cover=None)
        for i, (tree, end) in enumerate(zip(trees, ends, strict=True))
    ]
    leaf = fn.cast(forest(features, numbered, len(trees), "float64"), "int64")
    values = fn.take(constants, leaf)
    if len(read):
        used, places = np.unique(read, return_inverse=True)
        filled = np.arange(counts.max()) < counts[:, None]
        at, slopes = np.full(filled.shape, len(used)), np.zeros(filled.shape)
        at[filled], slopes[filled] = places, join_field("leaf_coeff", float)
        x = fn.concat([vector([features[i] for i in used], "float64"), np.zeros(1)])
        x = fn.take(x, fn.take(at, leaf))
        fitted = values + fn.sum(x * fn.take(slopes, leaf), -1)
        values = fn.where(fn.any(fn.isnan(x), -1), fn.take(plain, leaf), fitted)
    return fn.sum(fn.reshape(values, (-1, width)), 0)
