"""Rules for the random operators, on numbers that are a function of the row's own inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

from bigops import functional as fn
from bigops.core.ir import Value
from bigops.interop.adapters import Rule, SourceNode, attribute
from bigops.interop.onnx.common import element_type
from bigops.interop.onnx.tensors import Refusal
from bigops.interop.operators import draw_classes
from bigops.interop.random_keys import NO_KEY

Draw = Callable[..., Value]


def _key(node: SourceNode) -> tuple[Any, ...]:
    if not any(isinstance(part, Value) and not part.type.shared for part in node.key):
        raise Refusal(NO_KEY)
    parts = (float(node.attribute("seed", 0.0)), *node.key)
    return tuple(part for part in parts if isinstance(part, Value | int | float))


def _uniform(key: Any, shape: Sequence[Any], dtype: str, *, low: float, high: float) -> Value:
    if low == high:
        return fn.full(shape, low, dtype)
    return fn.random_uniform(key, shape, low, high, dtype=dtype)


def _normal(key: Any, shape: Sequence[Any], dtype: str, *, mean: float, scale: float) -> Value:
    return fn.random_normal(key, shape, mean, scale, dtype=dtype)


def _of_shape(draw: Draw, *, key: Any, shape: Sequence[int], dtype: Any, **options: float) -> Value:
    return draw(key, shape, dtype or "float32", **options)


def _like(draw: Draw, x: Value, *, key: Any, dtype: Any, **options: float) -> Value:
    return draw(key, fn.shape(x), dtype or x.dtype, **options)


def _bernoulli(chances: Value, *, key: Any, dtype: str | None) -> Value:
    drawn = fn.random_uniform(key, fn.shape(chances), dtype="float64")
    return fn.cast(drawn < fn.cast(chances, "float64"), dtype or chances.dtype)


def _multinomial(logits: Value, *, key: Any, dtype: str | None, count: int) -> Value:
    return draw_classes(logits, count, key, dtype or "int32")


_KEYED: Final[dict[str, Any]] = {"key": _key, "dtype": element_type("dtype")}
_UNIFORM: Final = {**_KEYED, "low": attribute("low", 0.0), "high": attribute("high", 1.0)}
_NORMAL: Final = {**_KEYED, "mean": attribute("mean", 0.0), "scale": attribute("scale", 1.0)}

RULES: Final = {
    "Bernoulli": Rule(_bernoulli, **_KEYED),
    "Multinomial": Rule(_multinomial, count=attribute("sample_size", 1), **_KEYED),
    "RandomNormal": Rule(partial(_of_shape, _normal), shape=attribute("shape"), **_NORMAL),
    "RandomNormalLike": Rule(partial(_like, _normal), **_NORMAL),
    "RandomUniform": Rule(partial(_of_shape, _uniform), shape=attribute("shape"), **_UNIFORM),
    "RandomUniformLike": Rule(partial(_like, _uniform), **_UNIFORM),
}
