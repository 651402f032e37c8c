"""CatBoost's two file formats, read into one description: its JSON, with flat trees and tables."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from bigops.core.types import Array

_NAN_RULES: Final = ("AsIs", "AsFalse", "AsTrue")
_COUNTERS: Final = (
    *("Borders", "Buckets", "BinarizedTargetMeanValue", "FloatTargetMeanValue"),
    *("Counter", "FeatureFreq"),
)
_EMPTY_BUCKET: Final = 2**64 - 1
_DEEPEST: Final = 24  # Of a symmetric tree. CatBoost's own limit is 16.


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


def describe(data: bytes) -> Contents:
    return _from_binary(data) if data.startswith(b"CBM1") else _from_json(json.loads(data))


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


def _summed(left: Array, right: Array, split: Array, value: Array, weight: Array) -> Nodes:
    """A tree whose children come after their parents, and whose leaves alone have a weight."""
    weight = np.array(weight, np.float64)
    for at in np.flatnonzero(left >= 0)[::-1].tolist():
        weight[at] = weight[left[at]] + weight[right[at]]
    return Nodes(left, right, split, value, weight)


def _nested(root: Mapping[str, Any]) -> Nodes:
    nodes, left = [root], []
    for node in nodes:
        left.append(len(nodes) if "split" in node else -1)
        nodes += (node["left"], node["right"]) if "split" in node else ()
    blank = np.zeros(np.size(nodes[-1]["value"]))
    return _summed(
        np.array(left),
        np.array(left) + 1,
        np.array([node["split"]["split_index"] if "split" in node else 0 for node in nodes]),
        np.array([np.ravel(node.get("value", blank)) for node in nodes], np.float64),
        np.array([node.get("weight", 0) for node in nodes]),
    )


def _from_json(document: Mapping[str, Any]) -> Contents:
    features = document["features_info"]
    trees = list(map(_nested, document.get("trees", ())))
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
    )


class _Record:
    """A table of FlatBuffers, whose fields go by their numbers in CatBoost's schema.

    `budget` holds the bytes left to read, since offsets could point to the same data many times.
    """

    def __init__(self, data: bytes, pointer: int = 0, budget: list[int] | None = None) -> None:
        self._data, self._budget = data, budget or [4 * len(data)]
        self._at = pointer + self._read("I", pointer)
        self._index = self._at - self._read("i", self._at)

    def _read(self, code: str, at: int) -> Any:
        if at < 0:
            raise ValueError("an offset points outside the file")
        return struct.unpack_from(f"<{code}", self._data, at)[0]

    def _place(self, field: int) -> int | None:
        listed = 4 + 2 * field < self._read("H", self._index)
        offset = self._read("H", self._index + 4 + 2 * field) if listed else 0
        return self._at + offset if offset else None

    def _span(self, field: int, item_size: int) -> tuple[int, int]:
        if (at := self._place(field)) is None:
            return 0, 0
        at += self._read("I", at)
        self._budget[0] -= (count := self._read("I", at)) * item_size
        if self._budget[0] < 0:
            raise ValueError("its lists are larger than the file")
        return at + 4, count

    def number(self, field: int, code: str, default: float = 0) -> Any:
        return default if (at := self._place(field)) is None else self._read(code, at)

    def array(self, field: int, dtype: Any) -> Array:
        start, count = self._span(field, np.dtype(dtype).itemsize)
        return np.frombuffer(self._data, dtype, count, start)

    def text(self, field: int) -> str:
        return self.array(field, np.uint8).tobytes().decode(errors="replace")

    def record(self, field: int) -> _Record:
        if (at := self._place(field)) is None:
            raise ValueError("a part is missing")
        return _Record(self._data, at, self._budget)

    def records(self, field: int) -> list[_Record]:
        start, count = self._span(field, 4)
        return [_Record(self._data, start + 4 * i, self._budget) for i in range(count)]


def _sized(data: bytes, at: int) -> tuple[_Record, int]:
    """The buffer whose size is at `at`, and where it ends."""
    end = at + 4 + struct.unpack_from("<I", data, at)[0]
    if end > len(data):
        raise ValueError("the file ends too soon")
    return _Record(data[at + 4 : end]), end


def _from_binary(data: bytes) -> Contents:
    core, at = _sized(data, 4)
    model = core.record(1)
    values = {hot.number(0, "i", -1): hot.array(1, "<i4").tolist() for hot in model.records(6)}
    categories = [
        {
            "feature_index": (index := record.number(0, "i", -1)),
            "flat_feature_index": record.number(1, "i", -1),
            "feature_id": record.text(2),
            "values": values.get(index, []),
        }
        for record in model.records(4)
    ]
    floats = [
        {
            "has_nans": record.number(0, "?"),
            "feature_index": record.number(1, "i", -1),
            "flat_feature_index": record.number(2, "i", -1),
            "borders": record.array(3, "<f4").tolist(),
            "feature_id": record.text(4),
            "nan_value_treatment": _NAN_RULES[record.number(5, "B")],
        }
        for record in model.records(5)
    ]
    counters, tables = list(map(_counter, model.records(7))), {}
    if counters:
        count, at = struct.unpack_from("<I", data, at)[0], at + 4
        for _ in range(count):
            table, at = _sized(data, at)
            base = _base(table.record(0))
            tables[base["identifier"]] = _counts(table, base["ctr_type"])
    notes = {entry.text(0): entry.text(1) for entry in core.records(2)}
    for name in notes.keys() & {"params", "class_params", "multiclass_params"}:
        notes[name] = json.loads(notes[name])
    bias = model.array(16, "<f8")
    kinds = {12: "text features", 18: "embedding features", 13: "estimated features"}
    return Contents(
        floats,
        categories,
        counters,
        tables,
        _trees(model),
        model.number(14, "d", 1),
        bias if len(bias) else np.array(model.number(15, "d"), np.float64),
        notes,
        [kind for field, kind in kinds.items() if model.records(field)],
    )


def _base(record: _Record) -> dict[str, Any]:
    """What a counter counts."""
    parts, kind = record.record(0), _COUNTERS[record.number(1, "B")]
    elements = [
        {"combination_element": "cat_feature_value", "cat_feature_index": index}
        for index in parts.array(0, "<i4").tolist()
    ]
    elements += (
        {"combination_element": "float_feature", "float_feature_index": index, "border": border}
        for index, border in parts.array(1, "<i4,<f4").tolist()
    )
    elements += (
        {"combination_element": "cat_feature_exact_value", "cat_feature_index": i, "value": value}
        for i, value in parts.array(2, "<i4,<i4").tolist()
    )
    identifier = repr((elements, kind, record.number(2, "i")))
    return {"elements": elements, "ctr_type": kind, "identifier": identifier}


def _counter(record: _Record) -> dict[str, Any]:
    counter = record.record(0)
    return {
        **_base(counter.record(0)),
        "target_border_idx": counter.number(1, "i"),
        "prior_numerator": counter.number(2, "f"),
        "prior_denomerator": counter.number(3, "f", 1),
        "shift": counter.number(4, "f"),
        "scale": counter.number(5, "f", 1),
        "borders": record.array(1, "<f4").tolist(),
    }


def _counts(table: _Record, kind: str) -> Counts:
    buckets, blob = table.array(1, np.uint8).view("<u8,<u4"), table.array(2, np.uint8)
    buckets = buckets[buckets["f0"] != np.uint64(_EMPTY_BUCKET)]
    if kind.endswith("MeanValue"):
        rows = np.stack([blob.view("<f4")[::2], blob.view("<i4")[1::2]], 1)
    else:
        rows = blob.view("<i4").reshape(-1, table.number(4, "i") if kind[0] == "B" else 1)
    hashes = buckets["f0"].astype(np.int64)
    return Counts(hashes, rows[buckets["f1"]].astype(np.float64), table.number(3, "i"))


def _trees(model: _Record) -> list[Nodes]:
    width, splits = model.number(0, "i"), model.array(1, "<i4")
    values, weights = model.array(8, "<f8").reshape(-1, width), model.array(9, "<f8")
    steps, places = model.array(10, "<u2,<u2"), model.array(11, "<u4")
    trees, start, leaf = [], 0, 0
    for size in model.array(2, "<i4").tolist():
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
        trees.append(_summed(left, right, np.tile(splits[own], 2), values[rows], known))
    return trees
