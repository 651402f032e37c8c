"""The operators of ai.onnx.ml, as scikit-learn, XGBoost and LightGBM export them.

CastMap has no rule.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import FLOAT, Array, numpy_dtype
from bigops.interop.adapters import AttributeAdapter, Rule, SourceNode, attribute, choice, flag
from bigops.interop.onnx import ml_maps, ml_scores, ml_trees
from bigops.interop.onnx.tensors import WithMetadata
from bigops.primitives.shape.lookup import position_in

# The endings of attributes that hold one list in any of several types.
_LISTS: Final = {
    "strings": object,
    "int64s": np.int64,
    "ints": np.int64,
    "floats": np.float32,
    "tensor": None,
}
_DEFAULTS: Final = {
    "object": ("default_string", "_Unused"),
    "int64": ("default_int64", -1),
    "float32": ("default_float", -0.0),
}
_NORMS: Final[dict[str, Callable[[Value], Value]]] = {
    "MAX": lambda x: fn.max(x, -1, keepdims=True),
    "L1": lambda x: fn.sum(fn.abs(x), -1, keepdims=True),
    "L2": lambda x: fn.sqrt(fn.sum(x * x, -1, keepdims=True)),
}
_AGGREGATES: Final = ("AVERAGE", "SUM", "MIN", "MAX")


def _typed_list(stem: str) -> AttributeAdapter:
    """Whichever of `stem`_strings, `stem`_int64s and so on is set."""

    def adapter(node: SourceNode) -> Array:
        lists = [np.array(node.attribute(f"{stem}_{end}", []), t) for end, t in _LISTS.items()]
        if len(given := [items for items in lists if items.size]) != 1:
            raise ModelError(f"exactly one of the attributes {stem}_* must hold a list")
        return given[0].reshape(-1)

    return adapter


def _floats(name: str, default: Any) -> AttributeAdapter:
    return attribute(name, default, lambda items: np.array(items, np.float32))


def _default(node: SourceNode, values: Array) -> Any:
    """What a missing key maps to. Exporters also set the defaults of the types not in use."""
    found = {dtype: node.attribute(*default) for dtype, default in _DEFAULTS.items()}
    usual = found.get(values.dtype.name, -0.0 if values.dtype.kind == "f" else -1)
    return node.attribute("default_tensor", usual)


def _read_mapping(node: SourceNode) -> tuple[Array, Array]:
    """The keys, and their values followed by the default."""
    if node.op == "CategoryMapper" or "classes_strings" in node.attributes:
        texts = node.attribute("cats_strings" if node.op == "CategoryMapper" else "classes_strings")
        numbers = node.attribute("cats_int64s", range(len(texts)))
        pair = np.array(texts, object), np.array(numbers, np.int64)
        keys, values = pair if node.inputs[0].dtype == "string" else pair[::-1]
    else:
        keys, values = _typed_list("keys")(node), _typed_list("values")(node)
    if len(keys) != len(values):
        raise ModelError(f"it has {len(keys)} keys for {len(values)} values")
    return keys, np.append(values, np.array(_default(node, values), values.dtype))


def encode(x: Value, *, mapping: tuple[Array, Array]) -> Value:
    keys, values = mapping
    return fn.take(values, position_in(x, keys=keys))


def one_hot(x: Value, *, categories: Array, zeros: bool) -> Value:
    if x.dtype != "string":
        x = fn.trunc(fn.cast(x, "float64")) if x.dtype in FLOAT else fn.cast(x, "int64")
    position = position_in(x, keys=categories.astype(numpy_dtype(x.dtype), casting="same_kind"))
    if not zeros:
        message = "OneHotEncoder: a value is not among the categories that the model knows."
        position = fn.check(position, position < len(categories), message)
    return fn.one_hot(position, len(categories))


def scale(x: Value, *, offset: Array, factor: Array) -> Value:
    x = fn.cast(x, "float64" if x.dtype == "float64" else "float32")
    return fn.cast((x - offset.astype(x.dtype)) * factor.astype(x.dtype), "float32")


def normalise(x: Value, *, norm: Callable[[Value], Value]) -> Value:
    x = fn.cast(x, "float32")
    size = norm(x)
    return x / fn.where(size == 0, 1, size)


def impute(x: Value, *, fill: Array, real: float, whole: int) -> Value:
    replaced = real if x.dtype in FLOAT else whole
    absent = fn.isnan(x) if math.isnan(replaced) else x == replaced
    return fn.where(absent, fn.asarray(fill, x.dtype), x)


def binarise(x: Value, *, threshold: float) -> Value:
    return fn.cast((x if x.dtype in FLOAT else fn.cast(x, "float64")) > threshold, x.dtype)


def extract(x: Value, indices: Value) -> Value:
    indices = fn.reshape(indices, -1)
    indices = fn.check(indices, indices >= 0, "ArrayFeatureExtractor: an index is negative.")
    return fn.take(x[None] if x.ndim == 1 else x, indices, -1)


def vectorise(*parts: Value, widths: Sequence[int]) -> Value:
    """The inputs side by side, each cut or padded with zeros to its width."""
    columns = []
    for part, width in zip(parts, widths, strict=True):
        flat = fn.reshape(part, (fn.shape(part)[0], -1)) if part.ndim > 2 else part
        cut = ml_scores.matrix(flat)[:, :width]
        padded = fn.pad(cut, [(0, 0), (0, width - fn.shape(cut)[1])])
        columns.append(fn.ensure_shape(padded, (cut.shape[0], width)))
    return fn.concat(columns, 1)


def zip_map(x: Value, *, labels: Array) -> WithMetadata:
    """The scores stay an array, and their labels go in the column's metadata."""
    scores = ml_scores.matrix(x)
    # A new node even if the shape is known, as the operand may be another output, without labels.
    labelled = fn.reshape(scores, (fn.shape(scores)[0], len(labels)))
    return WithMetadata(labelled, {"labels": labels.tolist()})


_LABELS: Final = _typed_list("classlabels")
_TRANSFORM: Final = choice("post_transform", list(ml_scores.TRANSFORMS), "NONE")
_LINEAR: Final[dict[str, Any]] = {
    "coefficients": _floats("coefficients", []),
    "intercepts": _floats("intercepts", None),
    "transform": _TRANSFORM,
}
_SVM: Final[dict[str, Any]] = {
    "coefficients": _floats("coefficients", []),
    "rho": _floats("rho", [0]),
    "vectors": _floats("support_vectors", []),
    "kernel": choice("kernel_type", list(ml_scores.KERNELS), "LINEAR"),
    "params": attribute("kernel_params", (0.0, 0.0, 0.0)),
}
_TREES: Final[dict[str, Any]] = {
    "ignore": ["nodes_hitrates", "nodes_hitrates_as_tensor"],
    "transform": _TRANSFORM,
    "base": lambda node: ml_trees.floats(node, "base_values"),
}

RULES: Final[dict[str, Rule]] = {
    "ArrayFeatureExtractor": Rule(extract),
    "Binarizer": Rule(binarise, threshold=attribute("threshold", 0.0)),
    "CategoryMapper": Rule(encode, mapping=_read_mapping),
    "DictVectorizer": Rule(ml_maps.vectorise_map, wanted=ml_maps.vocabulary),
    "FeatureVectorizer": Rule(vectorise, widths=attribute("inputdimensions")),
    "Imputer": Rule(
        impute,
        fill=_typed_list("imputed_value"),
        real=attribute("replaced_value_float", 0.0),
        whole=attribute("replaced_value_int64", 0),
    ),
    "LabelEncoder": Rule(encode, mapping=_read_mapping),
    "LinearClassifier": Rule(
        ml_scores.linear_classifier, ignore=["multi_class"], labels=_LABELS, **_LINEAR
    ),
    "LinearRegressor": Rule(ml_scores.linear_regressor, targets=attribute("targets", 1), **_LINEAR),
    "Normalizer": Rule(normalise, norm=choice("norm", _NORMS, "MAX")),
    "OneHotEncoder": Rule(one_hot, categories=_typed_list("cats"), zeros=flag("zeros", True)),
    "SVMClassifier": Rule(
        ml_scores.svm_classifier,
        counts=attribute("vectors_per_class", []),
        slopes=_floats("prob_a", None),
        offsets=_floats("prob_b", None),
        labels=_LABELS,
        transform=_TRANSFORM,
        **_SVM,
    ),
    "SVMRegressor": Rule(
        ml_scores.svm_regressor,
        ignore=["post_transform"],  # Its one score gets none.
        count=attribute("n_supports", 0),
        one_class=flag("one_class"),
        **_SVM,
    ),
    "Scaler": Rule(scale, offset=_floats("offset", [0]), factor=_floats("scale", [1])),
    "TreeEnsemble": Rule(
        ml_trees.ensemble,
        ignore=["nodes_hitrates"],
        trees=ml_trees.indexed_trees,
        width=attribute("n_targets", None),
        aggregate=choice("aggregate_function", dict(enumerate(_AGGREGATES)), 1),
        transform=choice("post_transform", dict(enumerate(ml_scores.TRANSFORMS)), 0),
    ),
    "TreeEnsembleClassifier": Rule(
        ml_trees.classifier, trees=ml_trees.listed_trees("class"), labels=_LABELS, **_TREES
    ),
    "TreeEnsembleRegressor": Rule(
        ml_trees.regressor,
        trees=ml_trees.listed_trees("target"),
        width=attribute("n_targets", None),
        aggregate=choice("aggregate_function", _AGGREGATES, "SUM"),
        **_TREES,
    ),
    "ZipMap": Rule(zip_map, labels=_LABELS),
}
