"""The real shape of each value of a function, worked out from those of its parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from bigops.analysis.constants import evaluate_node
from bigops.core.errors import GraphError
from bigops.core.function import Function, bodies
from bigops.core.ir import Node, Value
from bigops.core.leaves import CONSTANT
from bigops.core.types import TEXT, Array, Shape, TensorType, numpy_dtype
from bigops.primitives.shape import indexing, layout

Sizes = tuple[int, ...]
Found = tuple[list[Sizes], bool]  # The shapes of a node's results, and whether they are exact.

_MOST_TRACKED: Final = 8  # Elements of a value that may be part of the arithmetic on shapes.
# Guesses at an axis that the data decides: the tokens of a text, and the side of a decoded image.
_USUAL: Final = 64
_DECODED: Final = 512


def row_bytes(function: Function, shapes: Sequence[Shape]) -> int:
    """The bytes of the largest value of one row, whose parameters have these shapes.

    Values inside a back end's region do not count, since a region slices its own rows. This takes
    about as long as running one row, so keep the result under the key `coarse(shapes)`.
    """
    return RealShapes(function, shapes).row_bytes()


def coarse(shapes: Sequence[Shape]) -> tuple[Shape, ...]:
    """A key that shapes share if their sizes agree in the three highest bits."""

    def round_size(size: int | None) -> int | None:
        spare = max((size or 0).bit_length() - 3, 0)
        return size and size >> spare << spare

    return tuple(tuple(map(round_size, shape)) for shape in shapes)


class RealShapes:
    """Follows the sizes of axes through a function, without computing any of its data.

    An axis that depends on the data is guessed, and so is a ``None`` in `shapes`.

    misfit: whether some node cannot take the shapes that reach it, none of which is a guess.
    """

    def __init__(self, function: Function, shapes: Sequence[Shape]) -> None:
        self.misfit = False
        self._shapes: dict[Value, Sizes] = {}
        self._known: dict[Value, Array] = {}
        self._guesses: set[Value] = set()
        self._held: list[Value] = []
        for param, shape in zip(function.params, shapes, strict=True):
            self._shapes[param] = _guess_shape(shape, _USUAL)
        self._follow(function, held=True)

    def is_exact(self, value: Value) -> bool:
        """Whether the shape of `value` follows from those of the parameters."""
        return value not in self._guesses

    def elements(self, value: Value) -> int:
        return math.prod(self._shapes[value])

    def nbytes(self, value: Value) -> int:
        return self.elements(value) * numpy_dtype(value.dtype).itemsize

    def row_bytes(self) -> int:
        return max([1, *(self.nbytes(value) for value in self._held if not value.type.shared)])

    def _follow(self, function: Function, held: bool) -> None:
        if held:
            self._held += [*function.params, *(v for node in function.nodes for v in node.outputs)]
        for node in function.nodes:
            if (inner := bodies(node)) and node.primitive.passes_operands:
                found, exact = self._through(node, inner, held and node.primitive.name != "region")
            else:
                found, exact = self._results(node)
                self._compute(node, found)
            self._shapes.update(zip(node.outputs, found, strict=True))
            # A size that is computed from a guess is one too.
            sized = not self._guesses.isdisjoint(node.inputs)
            for value in node.outputs:
                if (sized and value in self._known) or not (exact or value.type.static):
                    self._guesses.add(value)

    def _through(self, node: Node, inner: Sequence[Function], held: bool) -> Found:
        """The largest results of a node's bodies. Their parameters are its last operands."""
        once, misfit = len(inner) == 1, self.misfit  # Otherwise it is a branch or a loop.
        for body in inner:
            for param, arg in zip(body.params[::-1], node.inputs[::-1], strict=False):
                self._shapes[param] = self._shapes[arg]
                if arg in self._guesses:
                    self._guesses.add(param)
                if arg in self._known and node.primitive.name != "while":
                    self._known[param] = self._known[arg]
            self._follow(body, held)
        self.misfit = self.misfit if once else misfit
        ranks = [value.ndim for value in node.outputs]
        giving = [body.results for body in inner if [v.ndim for v in body.results] == ranks]
        if not giving:
            return [_guess_shape(value.shape, _USUAL) for value in node.outputs], False
        for output, result in zip(node.outputs, giving[0], strict=True):
            if once and result in self._known:
                self._known[output] = self._known[result]
        largest = [
            tuple(map(max, zip(*(self._shapes[value] for value in results), strict=True)))
            for results in zip(*giving, strict=True)
        ]
        return largest, once and self._guesses.isdisjoint(giving[0])

    def _results(self, node: Node) -> Found:
        found: list[Any] = [value.shape for value in node.outputs]
        if node.static:
            return found, True
        types = [TensorType(value.dtype, self._shapes[value]) for value in node.inputs]
        attrs: Any = node.attrs
        exact, uniform = self._guesses.isdisjoint(node.inputs), node.primitive.uniform
        if uniform and all(value in self._known for value in node.inputs[uniform]):
            given = (int(self._known[value].flat[0]) for value in node.inputs[uniform])
            if node.primitive is indexing.iota:
                return [(max(next(given), 0),)], exact
            if node.primitive in (layout.reshape, layout.broadcast_to):
                target = tuple(next(given) if size is None else size for size in attrs["shape"])
                if not exact and min(target, default=0) >= 0:
                    return [target], self._guesses.isdisjoint(node.inputs[1:])
                types, attrs = types[:1], {"shape": target}
        try:
            found = [result.shape for result in node.primitive.infer(types, attrs)]
        except GraphError:
            self.misfit |= exact
        if node.primitive is layout.ensure_shape:
            return [self._shapes[node.inputs[0]]], exact
        if not any(None in shape for shape in found):
            return found, exact
        return [self._guess(node, shape) for shape in found], False

    def _guess(self, node: Node, shape: Shape) -> Sizes:
        """A ragged axis that the first operand has too, such as a length, is taken to be that."""
        if node.primitive is indexing.argwhere:
            return _guess_shape(shape, min(_USUAL, self.elements(node.inputs[0]) // 2 + 1))
        for x in node.inputs[:1]:
            sizes = zip(x.shape, self._shapes[x], strict=True)
            ragged = {axis: real for axis, (size, real) in enumerate(sizes) if size is None}
            if x.ndim > 1:
                shape = tuple(ragged.get(i) if n is None else n for i, n in enumerate(shape))
        decodes = node.primitive.row_bytes and len(shape) > 2
        return _guess_shape(shape, _DECODED if decodes else _USUAL)

    def _compute(self, node: Node, found: Sequence[Sizes]) -> None:
        """Note the results of a node that works on a few numbers known from the shapes alone."""
        primitive = node.primitive
        if primitive is CONSTANT:
            if node.attrs["value"].size <= _MOST_TRACKED and node.attrs["dtype"] not in TEXT:
                self._known[node.outputs[0]] = node.attrs["value"]
        elif primitive is layout.dim:
            size = self._shapes[node.inputs[0]][node.attrs["axis"]]
            self._known[node.outputs[0]] = np.array(size, np.int64)
        elif (
            primitive.kernel
            and primitive.pure
            and all(value in self._known for value in node.inputs)
            and all(math.prod(shape) <= _MOST_TRACKED for shape in found)
            and (primitive.uniform or all(value.type.static for value in node.outputs))
        ):
            results = evaluate_node(node, [self._known[value] for value in node.inputs])
            for value, result in zip(node.outputs, results or (), strict=False):
                if isinstance(result, np.ndarray):
                    self._known[value] = result[0, ...]


def _guess_shape(shape: Shape, usual: int) -> Sizes:
    return tuple(usual if size is None else size for size in shape)
