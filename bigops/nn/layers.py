"""Layers with trainable weights."""

from __future__ import annotations

import itertools
import math
from typing import Any, Final

import numpy as np

from bigops import functional as F
from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import Parameter, constant
from bigops.core.types import FLOAT, Array, same_dtype, show_shape
from bigops.modules import Module

__all__ = ["Linear"]

# Layers without a seed are numbered as they are made, so a program starts alike on every run.
_unseeded: Final = itertools.count()


def generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng([1, next(_unseeded)] if seed is None else [2, seed])


def glorot(shape: tuple[int, ...], fans: int, rng: np.random.Generator) -> Array:
    """Uniform weights that keep the scale of activations. `fans` is fan-in plus fan-out."""
    limit = math.sqrt(6 / fans)
    return rng.uniform(-limit, limit, shape).astype(np.float32)


def check_sizes(layer: Module, **sizes: Any) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int | np.integer) or size < 1:
            raise GraphError(f"{type(layer).__name__}: {name} is a positive integer, not {size!r}.")


class Layer(Module):
    """A module with weights. They are cast to the float dtype of each input it meets."""

    def __init__(self, trainable: bool) -> None:
        self.trainable = trainable

    def _weight(self, name: str, given: Any, default: Array) -> Value:
        array = default if given is None else np.asarray(given)
        if array.shape != default.shape:
            raise GraphError(
                f"{type(self).__name__}: {name} must have the shape {show_shape(default.shape)}, "
                f"but has {show_shape(array.shape)}."
            )
        dtype = array.dtype if array.dtype.kind == "f" else np.float32
        return Parameter(array, dtype) if self.trainable else constant(array, dtype)


def like(weight: Value, x: Value) -> Value:
    return F.cast(weight, same_dtype(x.type, among=FLOAT))


class Linear(Layer):
    """``x @ weight + bias`` on the last axis. `weight` is [input_size, output_size].

    `bias` is an array to start from, or whether to have one. ``trainable=False`` freezes the layer.

    >>> Linear(2, 1, weight=[[1.0], [10.0]], bias=[0.5]).forward([1.0, 2.0]).tolist()
    [21.5]
    """

    def __init__(
        self,
        input_size: int,
        output_size: int,
        bias: Any = True,
        *,
        weight: Any = None,
        seed: int | None = None,
        trainable: bool = True,
    ) -> None:
        super().__init__(trainable)
        check_sizes(self, input_size=input_size, output_size=output_size)
        start = glorot((input_size, output_size), input_size + output_size, generator(seed))
        self.weight = self._weight("weight", weight, start)
        zeros = np.zeros(output_size, np.float32)
        given = None if bias is True else bias
        self.bias = None if bias is False or bias is None else self._weight("bias", given, zeros)

    def build(self, x: Value) -> Value:
        y = x @ like(self.weight, x)
        return y if self.bias is None else y + like(self.bias, x)
