"""Which regions ONNX Runtime gets, when it is worth starting, and how many rows it sees at once."""

from __future__ import annotations

import math
import sys
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

from bigops.backends.onnx.builder import Builder, Unsupported
from bigops.backends.onnx.table import RULES, Site, lower_node
from bigops.backends.onnx.tensors import Tensor, stacked
from bigops.core.errors import BigOpsError
from bigops.core.function import Function, ancestors
from bigops.core.ir import Node, Value
from bigops.core.types import TEXT, Array, numpy_dtype
from bigops.transforms.regions import Backend, Options

if TYPE_CHECKING:
    from bigops.backends.onnx.session import Session

_HEAVY: Final = {"matmul": "a matrix product", "conv": "a convolution"}
# These have an ONNX form for export, but run better in NumPy or numba.
_LEFT_ALONE: Final = frozenset(
    "argwhere erfc fft opaque parameter position_in scatter sum_to tree_ensemble".split()
)

# Rough seconds, which decide only when a session starts: once the interpreter has spent as long.
_TO_IMPORT: Final = 0.1
_TO_START: Final = 2e-3
_TO_START_NODE: Final = 2e-4
_TO_START_BYTE: Final = 1e-9
_PER_NODE: Final = 1e-5
_PER_BYTE: Final = 2e-10
_PER_PRODUCT: Final = 2e-11

_CACHE_BYTES: Final = 1 << 20  # For the widest value of a tile: about a core's L2 cache.
_MOST_BYTES: Final = 1 << 26


def _accepts(node: Node, options: Options) -> bool:
    primitive, values = node.primitive, (*node.inputs, *node.outputs)
    if primitive.name not in RULES or primitive.name in _LEFT_ALONE or primitive.evaluate:
        return False
    if any(value.dtype in (*TEXT, "bfloat16") or 0 in value.shape for value in values):
        return False
    if primitive.uniform and not all(map(_from_shapes, node.inputs[primitive.uniform])):
        return False
    builder = Builder()
    operands = [
        (Tensor if value.type.shared else stacked)(builder.wire(value.dtype), value.shape)
        for value in node.inputs
    ]
    try:
        lower_node(Site(builder, node, Function((), ())), operands)
    except Unsupported:
        return False
    return True


def _from_shapes(size: Value) -> bool:
    """Whether rows of one shape agree on `size`."""
    nodes = ancestors([size], lambda value: value.type.shared or value.node.primitive.name == "dim")
    return all(node.inputs for node in nodes)


def _reason(nodes: Sequence[Node], options: Options) -> str | None:
    found = {_HEAVY[node.primitive.name] for node in nodes if node.primitive.name in _HEAVY}
    return f"it holds {' and '.join(sorted(found))}" if found else None


@dataclass(frozen=True)
class Cost:
    """Estimates for a region, with each ragged axis taken to be as long as the longest given."""

    row_seconds: float  # In the interpreter.
    row_bytes: int  # Of the widest value.
    weight_bytes: int
    largest_factor: int  # The bytes of the largest weight that every tile reads whole.

    @staticmethod
    def of(function: Function, ragged: int) -> Cost:
        def count(value: Value) -> int:
            return math.prod(ragged if size is None else size for size in value.shape)

        def nbytes(value: Value) -> int:
            return count(value) * numpy_dtype(value.dtype).itemsize

        made = [value for node in function.nodes for value in node.outputs]
        widths = [nbytes(value) for value in made if not value.type.shared]
        # An operand needs no room in the cache, but is copied where it is not contiguous.
        widths += [nbytes(value) // 8 for value in function.params if not value.type.shared]
        heavy = [node for node in function.nodes if node.primitive.name in _HEAVY]
        # Exact for a matrix product, and near enough for the others.
        products = sum(
            math.sqrt(math.prod(map(count, (*node.inputs[:2], node.outputs[0])))) for node in heavy
        )
        factors = [nbytes(value) for node in heavy for value in node.inputs if value.type.shared]
        return Cost(
            sum(widths) * _PER_BYTE + products * _PER_PRODUCT,
            max([1, *widths]),
            sum(nbytes(value) for value in made if value.type.shared),
            max(factors, default=0),
        )

    def tile(self, threads: int, device: str) -> int:
        """Rows that fit the cache, or more where reading the weights would cost more than that."""
        wanted = max(_CACHE_BYTES * threads, 4 * self.largest_factor)
        return max(
            1, min(wanted if device == "cpu" else _MOST_BYTES, _MOST_BYTES) // self.row_bytes
        )


class Region:
    """The Runner of one region. With `eager`, it starts its session however small the job."""

    _all_seconds = 0.0  # What all regions have left to the interpreter.

    def __init__(self, function: Function, options: Options, eager: bool = False) -> None:
        self._function, self._options = function, options
        self._eager = eager or options.device != "cpu"
        self._session: Session | None = None
        self._lock, self._failed, self._seconds = threading.Lock(), False, 0.0
        self._costs: dict[int, Cost] = {}

    def __call__(self, *arrays: Array) -> Sequence[Array] | None:
        if self._failed or not all(array.size for array in arrays):
            return None
        cost = self._cost(arrays)
        if not self._session and (self._eager or self._is_worthwhile(cost, arrays)):
            self._start()
        if not self._session:
            return None
        return self._session.run(arrays, cost.tile(self._session.threads, self._options.device))

    def _cost(self, arrays: Sequence[Array]) -> Cost:
        sizes = (
            found
            for param, array in zip(self._function.params, arrays, strict=True)
            for size, found in zip(param.shape, array.shape[1:], strict=True)
            if size is None
        )
        longest = max(sizes, default=1)
        spare = max(longest.bit_length() - 3, 0)  # Few distinct keys: three significant bits.
        ragged = longest >> spare << spare
        if ragged not in self._costs:
            self._costs[ragged] = Cost.of(self._function, ragged)
        return self._costs[ragged]

    def _is_worthwhile(self, cost: Cost, arrays: Sequence[Array]) -> bool:
        nodes = len(self._function.nodes)
        seconds = max(map(len, arrays), default=1) * cost.row_seconds + nodes * _PER_NODE
        self._seconds += seconds
        Region._all_seconds += seconds
        imported = f"{__package__}.session" in sys.modules
        to_start = _TO_START + nodes * _TO_START_NODE + cost.weight_bytes * _TO_START_BYTE
        return self._seconds > to_start and (imported or Region._all_seconds > _TO_IMPORT)

    def _start(self) -> None:
        from bigops.backends.onnx.session import RUNTIME_ERRORS, Session

        with self._lock:
            if self._session or self._failed:
                return
            try:
                self._session = Session(self._function, self._options)
            except (*RUNTIME_ERRORS, Unsupported) as error:
                problem = f"ONNX Runtime cannot run a region on {self._options.device}: {error}"
                if self._eager:
                    raise BigOpsError(problem) from error
                self._failed = True
                warnings.warn(f"{problem} NumPy runs it instead.", RuntimeWarning, stacklevel=2)


BACKEND: Final = Backend("onnxruntime", _accepts, _reason, Region)
