"""Which regions ONNX Runtime gets, when it is worth starting, and how many rows it sees at once."""

from __future__ import annotations

import functools
import math
import operator
import sys
import threading
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

from bigops.analysis.sizes import RealShapes, coarse
from bigops.backends.onnx.builder import Builder, Unsupported
from bigops.backends.onnx.composite import OPERATORS
from bigops.backends.onnx.packing import Group, Stages, cut_stages
from bigops.backends.onnx.quantised import LAYER, has_long_rows
from bigops.backends.onnx.table import Site, find_rule, lower_node
from bigops.backends.onnx.tensors import Tensor, stack_rows
from bigops.core.errors import BigOpsError
from bigops.core.function import Function, ancestors, walk
from bigops.core.ir import Node, Value
from bigops.core.types import TEXT, Array, Shape
from bigops.primitives.control.composite import composite
from bigops.transforms.quantize import INT8_PRODUCT
from bigops.transforms.regions import Backend, Options, Rejected
from bigops.transforms.selections import selection

if TYPE_CHECKING:
    from bigops.backends.onnx.session import Session

_HEAVY: Final = {
    "matmul": "a matrix product",
    "conv": "a convolution",
    "conv_transpose": "a convolution",
    "tree_ensemble": "trees",
    "opaque": "an operator that only ONNX Runtime has",
}
_WINDOWS: Final = ("avg_pool", "conv", "max_pool")
# These have an ONNX form for export, but run better in NumPy or numba.
_LEFT_ALONE: Final = frozenset(
    "argwhere erfc fft parameter position_in scatter sum_to tree_ensemble".split()
)
_ENDS: Final = ("argwhere", "scatter")  # Of a selection, in which they do run here.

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
_KEPT_SHAPES: Final = 1024


def _accepts(node: Node, options: Options) -> bool:
    if node.primitive is selection:
        inner = node.attrs["body"].walk()
        if not all(_suits(n, _ENDS) and _uniform_operands(n) is not None for n in inner):
            return False
    elif (
        not _suits(node, ["tree_ensemble"] * options.eager)
        or (uniform := _uniform_operands(node)) is None
        or not all(map(_from_shapes, uniform))
    ):
        return False
    builder = Builder()
    operands = [
        (Tensor if value.type.shared else stack_rows)(builder.wire(value.dtype), value.shape)
        for value in node.inputs
    ]
    try:
        lower_node(Site(builder, node, Function((), ())), operands)
    except Unsupported:
        return False
    return True


def _suits(node: Node, even: Sequence[str] = ()) -> bool:
    name, values = node.primitive.name, (*node.inputs, *node.outputs)
    if not find_rule(node.primitive) or (name in _LEFT_ALONE and name not in even):
        return False
    return not any(value.dtype in (*TEXT, "bfloat16") or 0 in value.shape for value in values)


def _uniform_operands(node: Node) -> Sequence[Value] | None:
    """The operands that rows must agree on to run together, or None if they never can."""
    if node.primitive is composite and node.attrs["op"] in (*OPERATORS, LAYER, INT8_PRODUCT):
        axes = [axis for _, axis in node.attrs["inputs"]]
    elif node.primitive.name == "opaque" and node.attrs.get("axes"):
        axes = node.attrs["axes"][0]
    elif node.primitive.name == "opaque" or node.primitive.evaluate:
        return None
    else:
        return node.inputs[node.primitive.uniform or slice(0)]
    return [value for value, axis in zip(node.inputs, axes, strict=False) if axis is None]


def _from_shapes(size: Value) -> bool:
    """Whether rows of one shape agree on `size`."""
    nodes = ancestors([size], lambda value: value.type.shared or value.node.primitive.name == "dim")
    return all(node.inputs for node in nodes)


def _reason(nodes: Sequence[Node], options: Options) -> str | None:
    found = {_HEAVY[n.primitive.name] for n in walk(nodes) if n.primitive.name in _HEAVY}
    return f"it holds {' and '.join(sorted(found))}" if found else None


@dataclass(frozen=True)
class Cost:
    """Estimates for a region, whose parameters have certain shapes."""

    row_seconds: float  # In the interpreter.
    row_bytes: int  # Of the widest value.
    weight_bytes: int
    largest_factor: int  # The bytes of the largest weight that every tile reads whole.
    long_layers: frozenset[Node]

    @staticmethod
    def of(function: Function, shapes: Sequence[Shape]) -> Cost:
        real = RealShapes(function, shapes)
        nodes = [
            inner
            for node in function.nodes
            for inner in (node.attrs["body"].nodes if node.primitive is selection else [node])
        ]
        made = [value for node in nodes for value in node.outputs]
        # A recurrent operator holds the gates of all its steps, as its definition does.
        loops = (n.attrs["body"] for n in nodes if n.primitive is composite)
        gates = [v for body in loops if body.depth for node in body.nodes for v in node.outputs]
        widths = [real.nbytes(value) for value in (*made, *gates) if not value.type.shared]
        # An operand needs no room in the cache, but is copied where it is not contiguous.
        widths += [real.nbytes(value) // 8 for value in function.params if not value.type.shared]
        heavy = [node for node in nodes if _reason([node], Options())]
        # Exact for a matrix product, and near enough for the others.
        products = sum(
            math.sqrt(math.prod(map(real.elements, (*node.inputs[:2], node.outputs[0]))))
            for node in heavy
        )
        factors = [real.nbytes(v) for node in heavy for v in node.inputs if v.type.shared]
        return Cost(
            sum(widths) * _PER_BYTE + products * _PER_PRODUCT,
            max([1, *widths]),
            sum(real.nbytes(value) for value in made if value.type.shared),
            max(factors, default=0),
            frozenset(node for node in nodes if has_long_rows(node, real)),
        )

    def tile(self, threads: int, device: str) -> int:
        """Rows that fit the cache, or more where reading the weights would cost more than that."""
        wanted = max(_CACHE_BYTES * threads, 4 * self.largest_factor)
        return max(
            1, min(wanted if device == "cpu" else _MOST_BYTES, _MOST_BYTES) // self.row_bytes
        )


class Region:
    """The Runner of one region. With `eager`, it starts its session however small the job."""

    def __init__(self, function: Function, options: Options, eager: bool = False) -> None:
        self._function, self._options = function, options
        self._must_start = eager or options.device != "cpu"
        # Rounding to whole numbers, as in a quantised model, turns a difference in a float's last
        # bit into a visible one. So all rows then go the same way, whatever ran before.
        self._rounds = any(node.primitive.name == "round" for node in function.walk())
        self._eager = self._must_start or self._rounds or function.depth > 1
        self._session: Session | None = None
        self._lock, self._failed, self._seconds = threading.Lock(), False, 0.0
        self._costs: dict[tuple[Shape, ...], Cost] = {}
        self._ragged = not all(param.type.static for param in function.params)
        self._misfit = functools.lru_cache(_KEPT_SHAPES)(
            lambda shapes: RealShapes(function, shapes).misfit
        )
        if options.eager:
            cost = Cost.of(function, [param.shape for param in function.params])
            self._start([True] * len(function.params), cost.long_layers, None)

    @functools.cached_property
    def _checks_windows(self) -> bool:
        """Whether ragged windows are checked here. In the model, that would undo its layouts."""
        nodes = self._function.nodes
        images = [node.inputs[0] for node in nodes if node.primitive.name in _WINDOWS]
        if all(image.type.static for image in images):
            return False
        real = RealShapes(self._function, [param.shape for param in self._function.params])
        return all(map(real.is_exact, images))

    @functools.cached_property
    def _stages(self) -> Stages | None:
        """Those of a transformer. A service has too few rows to gain, and threads would wait."""
        options = self._options
        if options.eager or options.device != "cpu" or options.threads != 1:
            return None
        if (staged := cut_stages(self._function, options)) is None:
            return None
        from bigops.backends.onnx.session import RUNTIME_ERRORS

        try:
            return Stages(staged, options)
        except (*RUNTIME_ERRORS, Unsupported):  # The whole region then says why, if it fails too.
            return None

    def run_groups(self, groups: Sequence[Group]) -> Iterable[Group | Rejected | None]:
        if self._stages:
            return self._stages.run(groups)
        return (self(*arrays) for arrays in groups)

    def __call__(self, *arrays: Array) -> Sequence[Array] | Rejected | None:
        if self._failed or not all(array.size for array in arrays):
            return None
        shapes = tuple(array.shape[1:] for array in arrays)
        key = coarse(shapes) if self._ragged else ()
        cost = self._costs.get(key) or self._costs.setdefault(key, Cost.of(self._function, shapes))
        count = max(map(len, arrays), default=1)
        if not (self._session or self._eager or self._is_worthwhile(cost, count)):
            return None
        varies = [len(array) > 1 or count == 1 for array in arrays]
        session = self._session_for(varies, cost.long_layers, count)
        if not session or (self._checks_windows and self._misfit(shapes)):
            return None
        tile = cost.tile(session.threads, self._options.device)
        found = session.run(arrays, tile)
        if found is None and count > 1 and (count > tile or self._rounds):
            return Rejected(tile if count > tile else 1)
        return found

    def _is_worthwhile(self, cost: Cost, count: int) -> bool:
        nodes = len(self._function.nodes)
        self._seconds += count * cost.row_seconds + nodes * _PER_NODE
        to_start = _TO_START + nodes * _TO_START_NODE + cost.weight_bytes * _TO_START_BYTE
        return self._seconds > to_start + _TO_IMPORT * ("onnxruntime" not in sys.modules)

    def _session_for(self, varies: list[bool], long: frozenset[Node], count: int) -> Session | None:
        """One that computes once what all rows share, and suits the longest rows so far."""
        if self._options.eager:
            return self._session
        if session := self._session:
            varies, long = [*map(operator.or_, varies, session.varies)], long | session.long_layers
            if count == 1 or (varies, long) == (session.varies, session.long_layers):
                return session
        self._start(varies, long, session)
        return None if self._failed else self._session_for(varies, long, count)

    def _start(self, varies: list[bool], long: frozenset[Node], replaced: Session | None) -> None:
        from bigops.backends.onnx.session import RUNTIME_ERRORS, Session

        with self._lock:
            if self._session is not replaced or self._failed:
                return
            try:
                self._session = Session(
                    self._function, self._options, varies, self._checks_windows, long
                )
            except (*RUNTIME_ERRORS, Unsupported) as error:
                problem = f"ONNX Runtime cannot run a region on {self._options.device}: {error}"
                if self._must_start:
                    raise BigOpsError(problem) from error
                self._failed = True
                warnings.warn(f"{problem} NumPy runs it instead.", RuntimeWarning, stacklevel=2)


BACKEND: Final = Backend("onnxruntime", _accepts, _reason, Region)
