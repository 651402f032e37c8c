"""A graph made ready for a service, which scores a few rows at a time and must never stall."""

from __future__ import annotations

import gc
import importlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from bigops.backends import accelerate
from bigops.core.errors import GATE_ADVICE, GraphError, check_choice
from bigops.core.function import Function
from bigops.core.interpreter import Batch
from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.core.types import Array, TensorType, numpy_dtype
from bigops.data.column_types import find_types
from bigops.data.conform import conform
from bigops.data.missing import null_is_nan
from bigops.data.rows import adapt_rows, as_tensor, to_column, to_columns
from bigops.runtime.driver import needs_dataset, per_row
from bigops.runtime.memory import MemoryDataset, name_outputs, run_program
from bigops.transforms.regions import Options

if TYPE_CHECKING:
    from bigops.backends.onnx.session import Session

_FEW_ROWS: Final = 256  # More are run in tiles.
_MOST_KNOWN: Final = 4096
_SCALARS: Final = frozenset([bool, int, float, str, type(None)])
_SEQUENCES: Final = frozenset([list, np.ndarray])
_LOADED_LATE: Final = ("pandas", "scipy.sparse", "scipy.special")  # By some kernels.


class CompiledGraph:
    """What `Graph.compile` returns. Call it as `Graph.run`, from any number of threads."""

    def __init__(
        self, graph: Signature, example: Any, on_error: str, options: Options, missing: str | None
    ) -> None:
        check_choice("on_error", on_error, ("raise", "null"))
        if needs_dataset(graph):
            raise GraphError(
                "A service has no dataset for bo.rows. Use graph.freeze(df).compile()."
                + GATE_ADVICE
            )
        self._settings, self._graph = (on_error, options, missing), graph
        self._specialise = graph.specialiser and (graph.specialiser.tabulate() or graph.specialiser)
        self._forms: dict[Hashable, _Form] = {}
        self._known: dict[Hashable, _Form] = {}
        self._usual = {} if example is None else find_types(to_columns(example), graph.inputs)
        tables = [] if example is None else [self._usual]
        for dtype in ("float64", "float32") if example is None else ():
            tables.append({x.name: _name_type(x.type, dtype) for x in graph.inputs})
        for types in tables:
            self._find_form(types, compiles=True)
        for module in _LOADED_LATE:
            importlib.import_module(module)
        to_column([["text"], None], TensorType("string", (1,)), "", Batch(2))
        if example is not None:
            self(example)
        gc.collect()  # Or the first full collection, of all that was loaded, would stall a call.

    def _find_form(self, types: Mapping[str, str], compiles: bool) -> _Form:
        graph = self._specialise(types) if self._specialise else self._graph
        if (key := (graph.function, *graph.encodings.items())) not in self._forms:
            self._forms[key] = _Form(graph, compiles, *self._settings)
        return self._forms[key]

    def _find_types(self, columns: Any) -> dict[str, str]:
        """Python's own numbers and nulls have no dtype, so they take the example's."""
        found = find_types(columns, self._graph.inputs)
        for name, usual in self._usual.items():
            if type(columns.get(name)) is list and usual.startswith(("float", "array<float")):
                found[name] = usual
        return self._usual | found

    def __call__(self, inputs: Any) -> dict[str, Any]:
        columns = inputs if type(inputs) is dict else to_columns(inputs)
        key = _describe_columns(columns) if self._specialise else ()
        if (form := self._known.get(key)) is None:
            form = self._find_form(self._find_types(columns), compiles=False)
            if key is not None and len(self._known) < _MOST_KNOWN:
                self._known[key] = form
        return form.run_whole(columns) or form.run(columns)

    def __repr__(self) -> str:
        inputs = ", ".join(x.name for x in self._graph.inputs)
        return f"CompiledGraph({inputs} -> {', '.join(self._graph.outputs)})"


def _name_type(declared: TensorType, floats: str) -> str:
    dtype = floats if declared.dtype.startswith("float") else declared.dtype
    return f"array<{dtype}>" if declared.ndim else dtype


def _describe_columns(columns: Any) -> Hashable:
    """Something quick that tells the columns' types, or None."""
    found: list[Any] = [*columns.keys()]
    for _, rows in columns.items():
        if type(rows) is np.ndarray and not (dtype := rows.dtype).hasobject:
            found += (dtype, rows.ndim)
        elif type(rows) in _SEQUENCES and (kinds := frozenset(map(type, rows))) <= _SCALARS:
            found += (type(rows), kinds)
        else:
            return None
    return tuple(found)


class _Form:
    """The graph for some types of columns. Unless it `compiles`, NumPy runs it."""

    def __init__(
        self, graph: Signature, compiles: bool, on_error: str, options: Options, missing: str | None
    ) -> None:
        from bigops.backends.onnx.whole import start_whole

        self._graph, self._settings = graph, (on_error, options, missing)
        function, self._nan = per_row(graph), null_is_nan(graph, missing)
        self._program = accelerate(function, options) if compiles else function
        for node in self._program.walk():
            node.arguments  # noqa: B018 (This builds hash tables and parses tokenizers.)
        used = tuple(x for x in graph.inputs if x in graph.function.used)
        started = start_whole(Function(used, function.results), options) if compiles else None
        self._whole: Session | None = started[0] if started else None
        groups = started[1] if started else []
        self._readers = [_make_reader(graph, group, self._nan) for group in groups]

    def run(self, columns: Any) -> dict[str, Any]:
        dataset = MemoryDataset.of(self._graph, columns, *self._settings)
        return run_program(self._graph, self._program, dataset)

    def run_whole(self, columns: Any) -> dict[str, Any] | None:
        """In one call of ONNX Runtime. None for anything unusual, which `run` then deals with."""
        if self._whole is None:
            return None
        arrays: list[Array] = []
        for read in self._readers:
            if (rows := read(columns)) is None or (arrays and len(rows) != len(arrays[0])):
                return None
            arrays.append(rows)
        if len(arrays[0]) > _FEW_ROWS or not (results := self._whole.run_rows(arrays)):
            return None
        found = name_outputs(self._graph, results)
        if self._settings[0] == "null":
            found[ERROR_COLUMN] = np.full(len(arrays[0]), None, object)
        return found


def _make_reader(
    graph: Signature, group: Sequence[Any], nan: bool
) -> Callable[[Any], Array | None]:
    """What reads one input's plain rows from the columns, or several scalars side by side."""
    value, names = group[0], [x.name for x in group]
    name, wanted, dtype, shape = value.name, value.type, numpy_dtype(value.dtype), value.shape
    texts, rank = {str} if dtype.hasobject else None, len(shape) + 1
    exact = {dtype, np.dtype(np.float32)} if dtype == np.float64 else {dtype}
    is_adapted = not {*graph.encodings, *graph.keys}.isdisjoint(names)

    def read_one(columns: Any) -> Array | None:
        if (rows := columns.get(name)) is None:
            return None
        rows = adapt_rows(graph, value, rows) if is_adapted else rows
        # Most calls bring the right array, or one that widens with no change of a value.
        is_alike = type(rows) is np.ndarray and rows.ndim == rank and rows.dtype in exact
        fits = is_alike and rows.size and rows.shape[1:] == shape
        if fits and (not texts or set(map(type, rows)) == texts):
            return np.asarray(rows, dtype)
        rows = as_tensor(rows, wanted, nan)
        if rows is None or not rows.size or not rows.ndim:
            return None
        if rows.dtype != dtype or rows.shape[1:] != shape:
            rows = conform(rows, wanted, name, Batch(len(rows), {}))
        return rows if type(rows) is np.ndarray else None

    if len(group) == 1:
        return read_one
    each = [_make_reader(graph, [x], nan) for x in group]

    def read_several(columns: Any) -> Array | None:
        parts = list(map(columns.get, names))
        if not is_adapted and _SEQUENCES.issuperset(map(type, parts)):
            rows = as_tensor(parts, wanted, False)
            if rows is not None and rows.ndim == 2 and rows.size and rows.dtype == dtype:
                return rows.T
        parts = [read(columns) for read in each]
        is_plain = all(part is not None and len(part) == len(parts[0]) for part in parts)
        return np.array(parts).T if is_plain else None

    return read_several
