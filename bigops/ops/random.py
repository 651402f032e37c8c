"""Random tensors.

With a `key` entry, such as an id column, each row gets its own values, and the same ones under any
partitioning or retry. A graph of rows needs one, and `forward` does not. ``seed=None`` picks a new
seed at each call, which the graph then keeps.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bigops.core.ir import Value
from bigops.functional.random import random_uniform, truncated_normal
from bigops.modules import Operation
from bigops.ops.arguments import sizes

__all__ = ["RandomUniform", "TruncatedNormal"]


def _draw(
    operation: RandomUniform | TruncatedNormal,
    sampler: Callable[..., Value],
    shape: Value,
    key: Any,
    *parameters: float,
) -> Value:
    seed = secrets.randbits(63) if operation.seed is None else operation.seed
    return sampler(key, sizes(shape, "the shape"), *parameters, seed=seed, dtype=operation.dtype)


@dataclass(frozen=True)
class RandomUniform(Operation):
    """Floats or integers from `min_val` up to `max_val`, fixed by the seed and the row's `key`."""

    min_val: float = 0
    max_val: float = 1
    seed: int | None = None
    dtype: Any = "float32"

    def build(self, shape: Value, key: Any = None) -> Value:
        return _draw(self, random_uniform, shape, key, self.min_val, self.max_val)


@dataclass(frozen=True)
class TruncatedNormal(Operation):
    """Normal floats within two standard deviations, fixed by the seed and the row's `key`."""

    mean: float = 0
    stddev: float = 1
    seed: int | None = 0
    dtype: Any = "float32"

    def build(self, shape: Value, key: Any = None) -> Value:
        return _draw(self, truncated_normal, shape, key, self.mean, self.stddev)
