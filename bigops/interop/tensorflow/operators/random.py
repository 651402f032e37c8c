"""Random operators, on bigops' keyed random numbers. They have TensorFlow's distributions only.

A stateless operator's key is its seed. Any other gets a fresh one, made from the row's inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

from bigops import functional as fn
from bigops.core.ir import Value
from bigops.core.types import TensorType
from bigops.interop.adapters import Rule, SourceNode
from bigops.interop.operators import draw_classes
from bigops.interop.tensorflow.fields import FLOAT32, INT64, dtype_of, sizes

_PHILOX: Final = 1


@dataclass(frozen=True)
class Generator:
    """The variable in which Keras keeps its next seed. Reading it gives a fresh one."""

    type: TensorType


class Chance:
    """Hands out seeds. `key` holds what tells rows apart, and the trips of the loops around."""

    def __init__(self) -> None:
        self.key: list[Value] = []
        self._count = 0

    def fresh(self, like: TensorType) -> Value:
        self._count += 1
        shape: Any = like.shape
        key = tuple(self.key)
        return fn.random_uniform(key, shape, 0, 2**31 - 1, seed=self._count, dtype=like.dtype)

    def operands(self, op: str, inputs: Sequence[Any]) -> list[Any]:
        """`inputs`, with a seed for a generator that is read, and at the end if `op` needs one."""
        if op == "ReadVariableOp" and isinstance(inputs[0], Generator):
            return [self.fresh(inputs[0].type)]
        return [*inputs, self.fresh(TensorType("int64", (2,)))] if op in STATEFUL else list(inputs)


def _floats(draw: Callable[..., Value], shape: Value, *key: Value, dtype: str, seed: int) -> Value:
    return draw(key, sizes(shape), seed=seed, dtype=dtype)


def _integers(shape: Value, low: Value, high: Value, *key: Value, seed: int) -> Value:
    span = fn.check(fn.cast(high, "int64") - fn.cast(low, "int64"), low < high, "An empty range.")
    drawn = fn.random_uniform(key, sizes(shape), 0, 2**63 - 1, seed=seed, dtype="int64")
    return fn.cast(drawn % span, low.dtype, wrap=True) + low


def _stateless_integers(shape: Value, *rest: Value, seed: int) -> Value:
    return _integers(shape, *rest[-2:], *rest[:-2], seed=seed)


def _categorical(logits: Value, count: Value, *key: Value, dtype: str, seed: int) -> Value:
    return draw_classes(logits, sizes(count)[0], key, dtype, seed)


def _shuffle(x: Value, *key: Value, seed: int) -> Value:
    if not x.ndim:
        return x
    return x[fn.argsort(fn.random_uniform(key, fn.shape(x)[:1], seed=seed, dtype="float64"))]


def _key_and_counter(seed: Value) -> list[Value]:
    words = fn.cast(seed, "uint64", wrap=True)
    return [words[:1], words, fn.asarray(_PHILOX, "int32")]


def _seed(node: SourceNode) -> int:
    return int(node.attribute("seed", 0) << 32) + int(node.attribute("seed2", 0))


def _rule(operation: Callable[..., Any], **fields: Any) -> Rule:
    return Rule(operation, ["Tseed", "Tout", "dtype"], seed=_seed, **fields)


_UNIFORM, _NORMAL, _TRUNCATED = (
    _rule(partial(_floats, draw), dtype=dtype_of("dtype", FLOAT32))
    for draw in (fn.random_uniform, fn.random_normal, fn.truncated_normal)
)
_CATEGORICAL: Final = _rule(_categorical, dtype=dtype_of("output_dtype", INT64))

STATEFUL: Final = {
    "RandomUniform": _UNIFORM,
    "RandomStandardNormal": _NORMAL,
    "TruncatedNormal": _TRUNCATED,
    "RandomUniformInt": _rule(_integers),
    "Multinomial": _CATEGORICAL,
    "RandomShuffle": _rule(_shuffle),
    # A tf.random.Generator's state is a counter of two words, and a key.
    "RngReadAndSkip": Rule(lambda *inputs: fn.concat([inputs[-1], [0]])),
}
RULES: Final = {
    **STATEFUL,
    **{
        f"Stateless{name}{version}": rule
        for name, rule in {
            "RandomUniform": _UNIFORM,
            "RandomNormal": _NORMAL,
            "TruncatedNormal": _TRUNCATED,
            "RandomUniformInt": _rule(_stateless_integers),
        }.items()
        for version in ("", "V2")
    },
    "StatelessMultinomial": _CATEGORICAL,
    "StatelessShuffle": _rule(_shuffle),
    "StatelessRandomGetKeyCounter": Rule(_key_and_counter, ["Tseed"]),
    "StatelessRandomGetKeyCounterAlg": Rule(_key_and_counter, ["Tseed"]),
    "StatelessRandomGetAlg": Rule(lambda: fn.asarray(_PHILOX, "int32")),
}
