"""Random tensors that are a pure function of a seed, the row's key and each element's position.

So a row gets the same values in any partition, on any engine and after any retry. A key is a
tensor, best an id, or a tuple of tensors. A constant key gives all rows the same values.
A graph of rows refuses values that have none.
The bits are SplitMix64's, in wrapping int64 arithmetic, which is not fit for cryptography.
"""

from __future__ import annotations

import math
from typing import Any, Final

import numpy as np

from bigops.core import tree
from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import KeylessSeed, as_value, constant
from bigops.core.types import FLOAT, INTEGER, NUMBER, TensorType, as_dtype, same_dtype
from bigops.functional import arithmetic as a
from bigops.functional import statistics
from bigops.functional.control import while_loop
from bigops.functional.manipulation import Sizes, _sizes, reshape, shape
from bigops.functional.text import string_hash
from bigops.primitives.shape.indexing import positions
from bigops.primitives.text.checksum import checksum

__all__ = ["random_normal", "random_uniform", "truncated_normal"]


def _to_signed(word: int) -> int:
    return (word + 2**63) % 2**64 - 2**63


_GOLDEN: Final = _to_signed(0x9E3779B97F4A7C15)
_SIGNIFICAND: Final = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


def _top(x: Value, bits: int) -> Value:
    """The highest bits, as a number that is not negative."""
    return (x >> (64 - bits)) & (2**bits - 1)


def _mix_bits(x: Value) -> Value:
    x = (x ^ _top(x, 34)) * _to_signed(0xBF58476D1CE4E5B9)
    x = (x ^ _top(x, 37)) * _to_signed(0x94D049BB133111EB)
    return x ^ _top(x, 33)


def _bits(state: Value, counter: Any) -> Value:
    """Output number `counter` of the generator that starts at `state`."""
    return _mix_bits(state + (as_value(counter) + 1) * _GOLDEN)


def _counters(sizes: Sizes) -> Value:
    dims: list[Any] = _sizes(sizes)
    if any(not isinstance(size, Value) and size < 0 for size in dims):
        raise GraphError(f"the shape {sizes} has a negative size.")
    return reshape(positions(math.prod(dims)), dims) if dims else constant(0, "int64")


def _word(key: Value) -> Value:
    """One int64 that stands for a part of a key."""
    if key.dtype == "string":
        high, low = (a.cast(string_hash(key, seed), "int64") for seed in (1, 2))
        key = (high << 32) + low
    elif key.dtype == "bytes":
        key = checksum(key)
    elif key.dtype in FLOAT:  # Floats that differ by 2**-30 give other integers.
        scaled = a.fmod(a.cast(key, "float64") * 2.0**30, 2.0**61 - 2.0**8)
        key = a.cast(a.where(a.isnan(scaled), -1, scaled), "int64")
    key = a.cast(key, "int64", wrap=True)
    return statistics.sum(_bits(_mix_bits(key), _counters(shape(key)))) if key.ndim else key


def _state(seed: int, key: Any) -> Value:
    if not isinstance(seed, int | np.integer):
        raise GraphError(f"a seed is an integer, but got {seed!r}.")
    parts, start = [] if key is None else tree.leaves(key), _to_signed(int(seed))
    state = _bits(constant(start, "int64") if parts else KeylessSeed(start), 0)
    for part in parts:
        state = _bits(state, _word(as_value(part)))
    return state


def _unit(bits: Value, dtype: str) -> Value:
    """Evenly spaced floats in [0, 1)."""
    width = _SIGNIFICAND[dtype]
    return a.cast(_top(bits, width), dtype) * 2.0**-width


def _normal(bits: Value) -> Value:
    """Box and Muller's transform, in float64."""
    radius = a.sqrt(-2 * a.log(1 - _unit(bits, "float64")))
    return radius * a.cos(2 * math.pi * _unit(_bits(bits, 0), "float64"))


def _scale_normal(normal: Value, mean: float, stddev: float, dtype: Any) -> Value:
    if not stddev >= 0:
        raise GraphError(f"the standard deviation cannot be negative, but got {stddev}.")
    return a.cast(normal * stddev + mean, same_dtype(TensorType(as_dtype(dtype)), among=FLOAT))


def random_uniform(
    key: Any,
    shape: Sizes = (),
    low: float = 0,
    high: float = 1,
    *,
    seed: int = 0,
    dtype: Any = "float32",
) -> Value:
    """Floats or integers from `low` up to `high`, which is left out.

    The same `key` and `seed` give the same numbers, wherever and whenever the row runs.

    >>> import bigops as bo
    >>> dice = bo.evaluate(bo.random_uniform(42, (100,), 1, 7, dtype="int64"))
    >>> sorted(set(dice.tolist()))
    [1, 2, 3, 4, 5, 6]
    """
    dtype = same_dtype(TensorType(as_dtype(dtype)), among=NUMBER)
    if not 0 < high - low < (math.inf if dtype in FLOAT else 2**63):
        raise GraphError(f"the bounds must be finite and ascending, but got {low} and {high}.")
    bits = _bits(_state(seed, key), _counters(shape))
    if dtype in INTEGER:
        constant([low, high - 1], dtype)  # Refuses bounds that the dtype cannot hold.
        return a.cast(_top(bits, 63) % (high - low) + _to_signed(int(low)), dtype, wrap=True)
    if (low, high) == (0, 1):
        return _unit(bits, dtype)
    drawn = a.cast(_unit(bits, "float64") * (high - low) + low, dtype)
    return a.where(drawn < high, drawn, low)  # Rounding may reach the bound.


def random_normal(
    key: Any,
    shape: Sizes = (),
    mean: float = 0,
    stddev: float = 1,
    *,
    seed: int = 0,
    dtype: Any = "float32",
) -> Value:
    """Normally distributed floats. `key` and `seed` are as in `random_uniform`.

    >>> import bigops as bo
    >>> round(float(bo.evaluate(bo.mean(bo.random_normal("ann", (1000,), mean=5)))))
    5
    """
    return _scale_normal(_normal(_bits(_state(seed, key), _counters(shape))), mean, stddev, dtype)


def truncated_normal(
    key: Any,
    shape: Sizes = (),
    mean: float = 0,
    stddev: float = 1,
    *,
    seed: int = 0,
    dtype: Any = "float32",
) -> Value:
    """Normally distributed floats, each drawn again until it is within two standard deviations.

    >>> import bigops as bo
    >>> bool(bo.evaluate(bo.max(bo.abs(bo.truncated_normal(42, (1000,))))) <= 2)
    True
    """
    start = _bits(_state(seed, key), _counters(shape))
    drawn, _ = while_loop(
        lambda x, _: statistics.any(abs(x) > 2),
        lambda x, draw: (a.where(abs(x) > 2, _normal(_bits(start, draw)), x), draw + 1),
        (_normal(start), 1),
    )
    return _scale_normal(drawn, mean, stddev, dtype)
