"""The layers that networks are built from.

Weights are ``bo.Parameter`` values, or constants with ``trainable=False``. They start from `seed`,
or from the arrays given. `bias` is such an array, or whether to have one. A layer called `name` has
the weights ``name.weight`` and ``name.bias`` in ``graph.parameters``.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import Parameter, constant
from bigops.core.options import check_flags
from bigops.core.types import FLOAT, Array, same_dtype, show_shape
from bigops.functional import windows
from bigops.functional.windows import Pads, Steps
from bigops.modules import Module
from bigops.primitives.control.training import in_training

__all__ = [
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "BatchNorm",
    "Conv1D",
    "Conv2D",
    "Conv3D",
    "Dropout",
    "Embedding",
    "Flatten",
    "LayerNorm",
    "Linear",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
]

_DRAWN_AT_ONCE: Final = 1 << 16
# Layers without a seed are numbered as they are made, so a program starts alike on every run.
_unseeded: Final = itertools.count()


def _generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng([1, next(_unseeded)] if seed is None else [2, seed])


def _glorot(shape: tuple[int, ...], fans: int, rng: np.random.Generator) -> Array:
    """Uniform weights that keep the scale of activations. `fans` is fan-in plus fan-out."""
    limit = math.sqrt(6 / fans)
    weights = np.empty(math.prod(shape), np.float32)
    for start in range(0, weights.size, _DRAWN_AT_ONCE):  # NumPy draws them as float64.
        part = weights[start : start + _DRAWN_AT_ONCE]
        part[:] = rng.uniform(-limit, limit, part.size)
    weights.flags.writeable = False  # So that a large table is not copied.
    return weights.reshape(shape)


def _check_sizes(layer: Module, **sizes: Any) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int | np.integer) or size < 1:
            raise GraphError(f"{type(layer).__name__}: {name} is a positive integer, not {size!r}.")


class Layer(Module):
    """A module with weights. They are cast to the float dtype of each input it meets."""

    def __init__(self, trainable: bool, name: str | None = None) -> None:
        check_flags(trainable=trainable)
        if name is not None and not (isinstance(name, str) and name):
            raise GraphError(f"A layer's name is a string that is not empty, but got {name!r}.")
        self.trainable, self._prefix = trainable, name or type(self).__name__.lower()

    def _weight(self, name: str, given: Any, default: Array) -> Value:
        array = default if given is None else np.asarray(given)
        if array.shape != default.shape:
            raise GraphError(
                f"{type(self).__name__}: {name} must have the shape {show_shape(default.shape)}, "
                f"but has {show_shape(array.shape)}."
            )
        dtype = array.dtype if array.dtype.kind == "f" else np.float32
        return (Parameter if self.trainable else constant)(array, dtype, f"{self._prefix}.{name}")

    def _bias(self, given: Any, size: int) -> Value | None:
        if given is False or given is None:
            return None
        return self._weight("bias", None if given is True else given, np.zeros(size, np.float32))


def _like(weight: Value, x: Value) -> Value:
    return fn.cast(weight, same_dtype(x.type, among=FLOAT))


class Linear(Layer):
    """``x @ weight + bias`` on the last axis. `weight` is [input_size, output_size].

    >>> import bigops as bo
    >>> bo.nn.Linear(2, 1, weight=[[1.0], [10.0]], bias=[0.5]).forward([1.0, 2.0]).tolist()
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
        name: str | None = None,
    ) -> None:
        super().__init__(trainable, name)
        _check_sizes(self, input_size=input_size, output_size=output_size)
        start = _glorot((input_size, output_size), input_size + output_size, _generator(seed))
        self.weight = self._weight("weight", weight, start)
        self.bias = self._bias(bias, output_size)

    def build(self, x: Value) -> Value:
        y = x @ _like(self.weight, x)
        return y if self.bias is None else y + _like(self.bias, x)


def _kernel(given: Steps, rank: int) -> tuple[int, ...]:
    sizes = tuple(given) if isinstance(given, Sequence) else (given,) * rank
    if len(sizes) != rank or not all(isinstance(n, int) and n > 0 for n in sizes):
        raise GraphError(f"The kernel is a positive integer or {rank} of them, not {given!r}.")
    return sizes


class _Conv(Layer):
    rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Steps,
        strides: Steps = 1,
        pads: Pads = 0,
        dilations: Steps = 1,
        groups: int = 1,
        bias: Any = True,
        *,
        weight: Any = None,
        seed: int | None = None,
        trainable: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(trainable, name)
        _check_sizes(self, in_channels=in_channels, out_channels=out_channels, groups=groups)
        if in_channels % groups or out_channels % groups:
            raise GraphError(f"groups={groups} must divide {in_channels} and {out_channels}.")
        shape = (out_channels, in_channels // groups, *_kernel(kernel, self.rank))
        fans = (in_channels + out_channels) // groups * math.prod(shape[2:])
        self.weight = self._weight("weight", weight, _glorot(shape, fans, _generator(seed)))
        self.bias = self._bias(bias, out_channels)
        self.strides, self.pads, self.dilations, self.groups = strides, pads, dilations, groups

    def build(self, x: Value) -> Value:
        weight = _like(self.weight, x)
        y = windows.conv(x, weight, self.strides, self.pads, self.dilations, self.groups)
        return y if self.bias is None else y + _like(self.bias, x).reshape(-1, *[1] * self.rank)


class Conv1D(_Conv):
    """``bo.conv`` on [channels, length], plus a bias.

    >>> import bigops as bo
    >>> bo.nn.Conv1D(1, 1, kernel=2, weight=[[[-1.0, 1.0]]]).forward([[1.0, 4.0, 9.0]]).tolist()
    [[3.0, 5.0]]
    """

    rank = 1


class Conv2D(_Conv):
    """``bo.conv`` on [channels, height, width], plus a bias.

    >>> import numpy as np
    >>> import bigops as bo
    >>> bo.nn.Conv2D(3, 8, kernel=3, pads="SAME").forward(np.ones((3, 5, 5))).shape
    (8, 5, 5)
    """

    rank = 2


class Conv3D(_Conv):
    """``bo.conv`` on [channels, depth, height, width], plus a bias.

    >>> import numpy as np
    >>> import bigops as bo
    >>> bo.nn.Conv3D(1, 4, kernel=3).forward(np.ones((1, 5, 5, 5))).shape
    (4, 3, 3, 3)
    """

    rank = 3


@dataclass(frozen=True)
class _Pool(Module):
    kernel: Steps = 2
    strides: Steps | None = None
    pads: Pads = 0
    ceil_mode: bool = False
    rank: ClassVar[int]
    largest: ClassVar[bool]

    def build(self, x: Value) -> Value:
        pool: Any = windows.max_pool if self.largest else windows.avg_pool
        kernel = _kernel(self.kernel, self.rank)
        return pool(x, kernel, self.strides, self.pads, ceil_mode=self.ceil_mode)


class MaxPool1D(_Pool):
    """``bo.max_pool`` on [channels, length].

    >>> import bigops as bo
    >>> bo.nn.MaxPool1D(2).forward([[1.0, 3.0, 6.0, 2.0]]).tolist()
    [[3.0, 6.0]]
    """

    rank, largest = 1, True


class MaxPool2D(_Pool):
    """``bo.max_pool`` on [channels, height, width].

    >>> import bigops as bo
    >>> bo.nn.MaxPool2D(2).forward([[[1.0, 3.0], [6.0, 2.0]]]).tolist()
    [[[6.0]]]
    """

    rank, largest = 2, True


class MaxPool3D(_Pool):
    """``bo.max_pool`` on [channels, depth, height, width].

    >>> import numpy as np
    >>> import bigops as bo
    >>> bo.nn.MaxPool3D(2).forward(np.ones((3, 4, 4, 4))).shape
    (3, 2, 2, 2)
    """

    rank, largest = 3, True


class AvgPool1D(_Pool):
    """``bo.avg_pool`` on [channels, length].

    >>> import bigops as bo
    >>> bo.nn.AvgPool1D(2).forward([[1.0, 3.0, 6.0, 2.0]]).tolist()
    [[2.0, 4.0]]
    """

    rank, largest = 1, False


class AvgPool2D(_Pool):
    """``bo.avg_pool`` on [channels, height, width].

    >>> import bigops as bo
    >>> bo.nn.AvgPool2D(2).forward([[[1.0, 3.0], [6.0, 2.0]]]).tolist()
    [[[3.0]]]
    """

    rank, largest = 2, False


class AvgPool3D(_Pool):
    """``bo.avg_pool`` on [channels, depth, height, width].

    >>> import numpy as np
    >>> import bigops as bo
    >>> bo.nn.AvgPool3D(2).forward(np.ones((3, 4, 4, 4))).shape
    (3, 2, 2, 2)
    """

    rank, largest = 3, False


@dataclass(frozen=True)
class Flatten(Module):
    """All of a row's elements as one vector.

    >>> import bigops as bo
    >>> bo.nn.Flatten().forward([[1, 2], [3, 4]]).tolist()
    [1, 2, 3, 4]
    """

    def build(self, x: Value) -> Value:
        return fn.reshape(x, (-1,))


class Embedding(Layer):
    """A vector of `size` for each id from 0 to ``count - 1``. Any other id makes a bad row.

    >>> import bigops as bo
    >>> bo.nn.Embedding(2, 1, weight=[[5.0], [7.0]]).forward([1, 1, 0]).tolist()
    [[7.0], [7.0], [5.0]]
    """

    def __init__(
        self,
        count: int,
        size: int,
        *,
        weight: Any = None,
        seed: int | None = None,
        trainable: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(trainable, name)
        _check_sizes(self, count=count, size=size)
        start = _glorot((count, size), 2 * size, _generator(seed))
        self.weight = self._weight("weight", weight, start)

    def build(self, ids: Value) -> Value:
        return fn.take(self.weight, fn.check(ids, ids >= 0, "Embedding: an id is negative."))


@dataclass(frozen=True)
class Dropout(Module):
    """During ``bo.fit``, zeroes each element at `rate` and scales up the rest. Otherwise `x`.

    >>> import bigops as bo
    >>> bo.nn.Dropout(0.5).forward([1.0, 2.0]).tolist()
    [1.0, 2.0]
    """

    rate: float = 0.5

    def build(self, x: Value) -> Value:
        return in_training(x, role="dropout", rate=float(self.rate))


class _Norm(Layer):
    def __init__(
        self, size: int, eps: float, weight: Any, bias: Any, trainable: bool, name: str | None
    ) -> None:
        super().__init__(trainable, name)
        _check_sizes(self, size=size)
        self.size, self.eps = size, eps
        self.weight = self._weight("weight", weight, np.ones(size, np.float32))
        self.bias = self._bias(bias, size)

    def _scale_centred(self, centred: Value, variance: Value) -> Value:
        """The normalised last axis."""
        y = centred * (_like(self.weight, centred) / fn.sqrt(variance + self.eps))
        return y if self.bias is None else y + _like(self.bias, y)

    def _check_size(self, x: Value) -> Value:
        return fn.ensure_shape(x, (*x.shape[:-1], self.size))


class LayerNorm(_Norm):
    """``(x - mean) / sqrt(variance + eps) * weight + bias``, over each row's last axis.

    >>> import bigops as bo
    >>> bo.nn.LayerNorm(2).forward([10.0, 30.0]).round(3).tolist()
    [-1.0, 1.0]
    """

    def __init__(
        self,
        size: int,
        eps: float = 1e-5,
        *,
        weight: Any = None,
        bias: Any = True,
        trainable: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(size, eps, weight, bias, trainable, name)

    def build(self, x: Value) -> Value:
        centred = self._check_size(x) - fn.mean(x, -1, keepdims=True)
        return self._scale_centred(centred, fn.mean(fn.square(centred), -1, keepdims=True))


class BatchNorm(_Norm):
    """``(x - mean) / sqrt(variance + eps) * weight + bias``, for each channel along `axis`.

    `mean` and `variance` are stored, so rows stay independent. ``bo.fit`` uses each batch's own
    instead, and stores those of the whole DataFrame in the graph it returns.

    >>> import bigops as bo
    >>> bo.nn.BatchNorm(2, mean=[1.0, 2.0], variance=4.0).forward([3.0, 6.0]).round(3).tolist()
    [1.0, 2.0]
    """

    def __init__(
        self,
        size: int,
        eps: float = 1e-5,
        axis: int = 0,
        *,
        weight: Any = None,
        bias: Any = True,
        mean: Any = 0.0,
        variance: Any = 1.0,
        trainable: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(size, eps, weight, bias, trainable, name)
        self.axis, self.mean, self.variance = axis, mean, variance

    def build(self, x: Value) -> Value:
        x = self._check_size(fn.moveaxis(x, self.axis, -1))
        centred = x - self._statistic(self.mean, x)
        variance = self._statistic(self.variance, fn.square(centred))
        return fn.moveaxis(self._scale_centred(centred, variance), -1, self.axis)

    def _statistic(self, given: Any, of: Value) -> Value:
        stored = fn.broadcast_to(_like(constant(given), of), self.size)
        if not self.trainable:
            return stored
        own = fn.mean(of, range(of.ndim - 1)) if of.ndim > 1 else of
        return in_training(stored, own, role="statistic")
