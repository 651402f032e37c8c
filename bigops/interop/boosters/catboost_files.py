"""CatBoost's two file formats, read into one description: its JSON, with flat trees and tables."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np

from bigops.core.types import Array
from bigops.interop.keys import Keys

_NAN_RULES: Final = ("AsIs", "AsFalse", "AsTrue")
_COUNTERS: Final = (
    *("Borders", "Buckets", "BinarizedTargetMeanValue", "FloatTargetMeanValue"),
    *("Counter", "FeatureFreq"),
)
_EMPTY_BUCKET: Final = 2**64 - 1
_DEEPEST: Final = 24  # Of a symmetric tree. CatBoost's own limit is 16.

# A split's number says all that its other keys do.
_SPLIT: Final = Keys(
    "split_index",
    "split_type border value float_feature_index cat_feature_index ctr_target_border_idx",
)
_NODE: Final = Keys("left right value weight", parts={"split": _SPLIT})
_FEATURE: Final = "feature_index flat_feature_index feature_id"
_ELEMENT: Final = Keys("combination_element cat_feature_index float_feature_index border value")
_FEATURES: Final = Keys(
    read="text_features embedding_features estimated_features",
    no_effect="cat_features_hash",
    parts={
        "float_features": Keys(f"{_FEATURE} borders has_nans nan_value_treatment", "feature_name"),
        "categorical_features": Keys(f"{_FEATURE} values", "feature_name string_values"),
        "ctrs": Keys(
            "borders ctr_type identifier prior_numerator prior_denomerator scale shift "
            "target_border_idx",
            parts={"elements": _ELEMENT},
        ),
    },
)
_JSON: Final = Keys(
    read="model_info scale_and_bias trees",  # Users may add notes of any name to model_info.
    parts={
        "features_info": _FEATURES,
        "ctr_data": Keys(parts={"*": Keys("counter_denominator hash_map hash_stride")}),
        "oblivious_trees": Keys("leaf_values leaf_weights", parts={"splits": _SPLIT}),
    },
)
_CLASSES: Final = Keys("class_label_type class_names class_to_label classes_count")
# The fields of each table of the binary format, in the order of CatBoost's schema.
_FIELDS: Final = {
    "Core": "FormatVersion Trees InfoMap ModelPartIds",
    "InfoMap": "Key Value",
    "Trees": "ApproxDimension TreeSplits TreeSizes TreeStartOffsets CatFeatures FloatFeatures "
    "OneHotFeatures CtrFeatures LeafValues LeafWeights StepNodes NodeIdToLeafId TextFeatures "
    "EstimatedFeatures Scale Bias MultiBias RepackedBins EmbeddingFeatures",
    "CatFeatures": "Index FlatIndex FeatureId UsedInModel",
    "FloatFeatures": "HasNans Index FlatIndex Borders FeatureId NanValueTreatment",
    "OneHotFeatures": "Index Values StringValues",
    "CtrFeatures": "Ctr Borders",
    "Ctr": "Base TargetBorderIdx PriorNum PriorDenom Shift Scale",
    "Base": "Combination CtrType TargetBorderClassifierIdx",
    "Combination": "CatFeatures FloatSplits OneHotSplits",
    "CtrValueTable": "Base IndexHashRaw CtrBlob CounterDenominator TargetClassesCount",
}


@dataclass(frozen=True)
class Nodes:
    """One tree. A row goes right if it meets a node's `split`, and `left` is -1 at a leaf."""

    left: Array
    right: Array
    split: Array
    value: Array
    weight: Array


@dataclass(frozen=True)
class Counts:
    """What training saw of each combination of categories, by its hash."""

    hashes: Array
    counts: Array
    denominator: int


@dataclass(frozen=True)
class Contents:
    """Features are dictionaries as in the JSON. Splits are numbered through their borders."""

    floats: list[dict[str, Any]]
    categories: list[dict[str, Any]]
    counters: list[dict[str, Any]]
    tables: Mapping[Any, Counts]
    trees: list[Nodes]
    scale: float
    bias: Array
    notes: Mapping[str, Any]
    unsupported: list[str]
    unknown_keys: list[str]


def describe(data: bytes) -> Contents:
    model = _from_binary(data) if data.startswith(b"CBM1") else _from_json(json.loads(data))
    for name in ("class_params", "multiclass_params"):
        model.unknown_keys.extend(_CLASSES.find_unknown(model.notes.get(name), f"{name}."))
    return model


def loss_of(notes: Mapping[str, Any]) -> str:
    return str(notes.get("params", {}).get("loss_function", {}).get("type", "RMSE"))


def _symmetric(splits: Sequence[int], values: Array, weights: Array) -> Nodes:
    """The last split is the root's, since it is the highest bit of a leaf's number."""
    depth = len(splits)
    if depth > _DEEPEST or len(values) % 2**depth or not len(values):
        raise ValueError("a tree's leaves do not fit its depth")
    at, leaves = np.arange(2 ** (depth + 1) - 1), values.reshape(2**depth, -1)
    inner = len(at) - len(leaves)
    left = np.where(at < inner, 2 * at + 1, -1)
    split = np.repeat([*splits[::-1], 0], 2 ** np.arange(depth + 1))
    value = np.concatenate([np.zeros((inner, leaves.shape[1])), leaves])
    known = weights if len(weights) else np.zeros(len(leaves))
    weight = np.concatenate([known.reshape(2**level, -1).sum(1) for level in range(depth + 1)])
    return Nodes(left, left + 1, split, value, weight)


def _sum_weights(left: Array, right: Array, split: Array, value: Array, weight: Array) -> Nodes:
    """A tree whose children come after their parents, and whose leaves alone have a weight."""
    weight = np.array(weight, np.float64)
    for at in np.flatnonzero(left >= 0)[::-1].tolist():
        weight[at] = weight[left[at]] + weight[right[at]]
    return Nodes(left, right, split, value, weight)


def _read_nested_tree(root: Mapping[str, Any], unknown: list[str]) -> Nodes:
    nodes, left = [root], []
    for node in nodes:
        left.append(len(nodes) if "split" in node else -1)
        nodes += (node["left"], node["right"]) if "split" in node else ()
    unknown += _NODE.find_unknown(nodes, "trees.")
    blank = np.zeros(np.size(nodes[-1]["value"]))
    return _sum_weights(
        np.array(left),
        np.array(left) + 1,
        np.array([node["split"]["split_index"] if "split" in node else 0 for node in nodes]),
        np.array([np.ravel(node.get("value", blank)) for node in nodes], np.float64),
        np.array([node.get("weight", 0) for node in nodes]),
    )


def _from_json(document: Mapping[str, Any]) -> Contents:
    features = document["features_info"]
    unknown = list(_JSON.find_unknown(document))
    trees = [_read_nested_tree(root, unknown) for root in document.get("trees", ())]
    for tree in document.get("oblivious_trees", ()):
        leaves = (np.array(tree.get(n, ()), np.float64) for n in ("leaf_values", "leaf_weights"))
        trees.append(_symmetric([split["split_index"] for split in tree["splits"] or ()], *leaves))
    tables = {}
    for name, table in document.get("ctr_data", {}).items():
        rows = np.array(table["hash_map"], object).reshape(-1, table["hash_stride"])
        hashes = np.array([int(text) for text in rows[:, 0]], np.uint64)
        real = hashes != np.uint64(_EMPTY_BUCKET)
        counts = rows[real, 1:].astype(np.float64)
        tables[name] = Counts(hashes[real].view(np.int64), counts, table["counter_denominator"])
    scale, bias = document.get("scale_and_bias", (1, 0))
    kinds = ("text_features", "embedding_features", "estimated_features")
    unsupported = [kind.replace("_", " ") for kind in kinds if features.get(kind)]
    notes = document.get("model_info", {})
    # Each target has its own counters, and the JSON keeps only one of those tables.
    several = re.match("Multi(RMSE|Logloss|CrossEntropy)|SurvivalAft", loss_of(notes))
    if several and any(c["ctr_type"] in _COUNTERS[:4] for c in features.get("ctrs", ())):
        unsupported.append("counters for several targets in JSON (save it as .cbm)")
    return Contents(
        floats=features.get("float_features", []),
        categories=features.get("categorical_features", []),
        counters=features.get("ctrs", []),
        tables=tables,
        trees=trees,
        scale=float(scale),
        bias=np.array(bias or 0, np.float64),
        notes=notes,
        unsupported=unsupported,
        unknown_keys=unknown,
    )


@dataclass
class _Reading:
    """budget: the bytes left to read, since offsets could point to the same data many times."""

    budget: int
    unknown_keys: list[str] = field(default_factory=list)


class _Record:
    """A table of FlatBuffers, whose `kind` is a key of `_FIELDS`."""

    def __init__(self, kind: str, data: bytes, reading: _Reading, pointer: int = 0) -> None:
        self._fields, self._data, self._reading = _FIELDS[kind].split(), data, reading
        self._at = pointer + self._read("I", pointer)
        self._index = self._at - self._read("i", self._at)
        self._count = (self._read("H", self._index) - 4) // 2
        self._spend(2 * max(0, self._count - len(self._fields)))
        later = range(len(self._fields), self._count)
        reading.unknown_keys += (f"{kind}.{i}" for i in later if self._offset(i))

    def _read(self, code: str, at: int) -> Any:
        if at < 0:
            raise ValueError("an offset points outside the file")
        return struct.unpack_from(f"<{code}", self._data, at)[0]

    def _spend(self, size: int) -> None:
        self._reading.budget -= size
        if self._reading.budget < 0:
            raise ValueError("its lists are larger than the file")

    def _offset(self, number: int) -> int:
        return int(self._read("H", self._index + 4 + 2 * number)) if number < self._count else 0

    def _place(self, name: str) -> int | None:
        offset = self._offset(self._fields.index(name))
        return self._at + offset if offset else None

    def span(self, name: str, item_size: int = 4) -> tuple[int, int]:
        """Where a list starts, and its length."""
        if (at := self._place(name)) is None:
            return 0, 0
        at += self._read("I", at)
        self._spend((count := self._read("I", at)) * item_size)
        return at + 4, count

    def number(self, name: str, code: str, default: float = 0) -> Any:
        return default if (at := self._place(name)) is None else self._read(code, at)

    def array(self, name: str, dtype: Any) -> Array:
        start, count = self.span(name, np.dtype(dtype).itemsize)
        return np.frombuffer(self._data, dtype, count, start)

    def text(self, name: str) -> str:
        return self.array(name, np.uint8).tobytes().decode(errors="replace")

    def record(self, name: str) -> _Record:
        if (at := self._place(name)) is None:
            raise ValueError("a part is missing")
        return _Record(name, self._data, self._reading, at)

    def records(self, name: str) -> list[_Record]:
        start, count = self.span(name)
        return [_Record(name, self._data, self._reading, start + 4 * i) for i in range(count)]


def _read_buffer(kind: str, data: bytes, at: int, reading: _Reading) -> tuple[_Record, int]:
    """The buffer whose size is at `at`, and where it ends."""
    end = at + 4 + struct.unpack_from("<I", data, at)[0]
    if end > len(data):
        raise ValueError("the file ends too soon")
    return _Record(kind, data[at + 4 : end], reading), end


def _from_binary(data: bytes) -> Contents:
    core, at = _read_buffer("Core", data, 4, reading := _Reading(4 * len(data)))
    model = core.record("Trees")
    values = {
        hot.number("Index", "i", -1): hot.array("Values", "<i4").tolist()
        for hot in model.records("OneHotFeatures")
    }
    categories = [
        {
            "feature_index": (index := record.number("Index", "i", -1)),
            "flat_feature_index": record.number("FlatIndex", "i", -1),
            "feature_id": record.text("FeatureId"),
            "values": values.get(index, []),
        }
        for record in model.records("CatFeatures")
    ]
    floats = [
        {
            "has_nans": record.number("HasNans", "?"),
            "feature_index": record.number("Index", "i", -1),
            "flat_feature_index": record.number("FlatIndex", "i", -1),
            "borders": record.array("Borders", "<f4").tolist(),
            "feature_id": record.text("FeatureId"),
            "nan_value_treatment": _NAN_RULES[record.number("NanValueTreatment", "B")],
        }
        for record in model.records("FloatFeatures")
    ]
    counters, tables = list(map(_counter, model.records("CtrFeatures"))), {}
    if counters:
        count, at = struct.unpack_from("<I", data, at)[0], at + 4
        for _ in range(count):
            table, at = _read_buffer("CtrValueTable", data, at, reading)
            base = _base(table.record("Base"))
            tables[base["identifier"]] = _counts(table, base["ctr_type"])
    notes = {entry.text("Key"): entry.text("Value") for entry in core.records("InfoMap")}
    for name in notes.keys() & {"params", "class_params", "multiclass_params"}:
        notes[name] = json.loads(notes[name])
    bias = model.array("MultiBias", "<f8")
    kinds = ("Text", "Embedding", "Estimated")
    return Contents(
        floats,
        categories,
        counters,
        tables,
        _trees(model),
        model.number("Scale", "d", 1),
        bias if len(bias) else np.array(model.number("Bias", "d"), np.float64),
        notes,
        [f"{kind.lower()} features" for kind in kinds if model.span(f"{kind}Features")[1]],
        reading.unknown_keys,
    )


def _base(record: _Record) -> dict[str, Any]:
    """What a counter counts."""
    parts, kind = record.record("Combination"), _COUNTERS[record.number("CtrType", "B")]
    elements = [
        {"combination_element": "cat_feature_value", "cat_feature_index": index}
        for index in parts.array("CatFeatures", "<i4").tolist()
    ]
    elements += (
        {"combination_element": "float_feature", "float_feature_index": index, "border": border}
        for index, border in parts.array("FloatSplits", "<i4,<f4").tolist()
    )
    elements += (
        {"combination_element": "cat_feature_exact_value", "cat_feature_index": i, "value": value}
        for i, value in parts.array("OneHotSplits", "<i4,<i4").tolist()
    )
    identifier = repr((elements, kind, record.number("TargetBorderClassifierIdx", "i")))
    return {"elements": elements, "ctr_type": kind, "identifier": identifier}


def _counter(record: _Record) -> dict[str, Any]:
    counter = record.record("Ctr")
    return {
        **_base(counter.record("Base")),
        "target_border_idx": counter.number("TargetBorderIdx", "i"),
        "prior_numerator": counter.number("PriorNum", "f"),
        "prior_denomerator": counter.number("PriorDenom", "f", 1),
        "shift": counter.number("Shift", "f"),
        "scale": counter.number("Scale", "f", 1),
        "borders": record.array("Borders", "<f4").tolist(),
    }


def _counts(table: _Record, kind: str) -> Counts:
    buckets, blob = (
        table.array("IndexHashRaw", np.uint8).view("<u8,<u4"),
        table.array("CtrBlob", np.uint8),
    )
    buckets = buckets[buckets["f0"] != np.uint64(_EMPTY_BUCKET)]
    if kind.endswith("MeanValue"):
        rows = np.stack([blob.view("<f4")[::2], blob.view("<i4")[1::2]], 1)
    else:
        rows = blob.view("<i4").reshape(
            -1, table.number("TargetClassesCount", "i") if kind[0] == "B" else 1
        )
    hashes = buckets["f0"].astype(np.int64)
    return Counts(
        hashes, rows[buckets["f1"]].astype(np.float64), table.number("CounterDenominator", "i")
    )


def _trees(model: _Record) -> list[Nodes]:
    width, splits = model.number("ApproxDimension", "i"), model.array("TreeSplits", "<i4")
    values, weights = (
        model.array("LeafValues", "<f8").reshape(-1, width),
        model.array("LeafWeights", "<f8"),
    )
    steps, places = model.array("StepNodes", "<u2,<u2"), model.array("NodeIdToLeafId", "<u4")
    trees, start, leaf = [], 0, 0
    for size in model.array("TreeSizes", "<i4").tolist():
        own = slice(start, start := start + size)
        if size < 0 or start > len(splits):
            raise ValueError("its trees have more splits than there are")
        if not len(steps):
            leaves = slice(leaf, leaf := leaf + 2 ** min(size, _DEEPEST))
            if leaf > len(values):
                raise ValueError("its trees have more leaves than there are")
            trees.append(_symmetric(splits[own].tolist(), values[leaves].ravel(), weights[leaves]))
            continue
        # A step of 0 ends at the node's own value, so each node gets a leaf beside it.
        at, rows = np.arange(size), np.tile((places[own] // width).clip(max=len(values) - 1), 2)
        left, right = (np.where(steps[own][f], at + steps[own][f], at + size) for f in ("f0", "f1"))
        left, right = (np.append(side, np.full(size, -1)) for side in (left, right))
        left[left == right] = -1
        known = weights[rows] if len(weights) else np.zeros(len(rows))
        trees.append(_sum_weights(left, right, np.tile(splits[own], 2), values[rows], known))
    return trees
