"""Variables and lookup tables, which become constants.

As in TensorFlow, they get their contents from the model's own nodes that restore and initialise
them. So nothing here depends on how an exporter names its checkpoint's entries.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, Final

import numpy as np

from bigops.core.errors import ModelError
from bigops.core.function import ancestors
from bigops.core.ir import Value
from bigops.core.leaves import constant, constant_value
from bigops.core.types import FLOAT, Array, numpy_dtype
from bigops.interop.adapters import Rule, SourceNode, attribute, constant_input
from bigops.interop.allowance import Allowance
from bigops.interop.tensorflow import protos
from bigops.interop.tensorflow.checkpoint import TensorBundle, open_inside
from bigops.interop.tensorflow.fields import FLOAT32, dtype_of
from bigops.interop.tensorflow.operators.random import Generator
from bigops.interop.tensorflow.operators.text import LookupTable
from bigops.modules.module import evaluate
from bigops.ops.arguments import fold_if_constant

_VARIABLES: Final = ("VarHandleOp", "VariableV2", "Variable")
_HOLDERS: Final = (
    *_VARIABLES,
    "HashTable",
    "HashTableV2",
    "MutableHashTable",
    "MutableHashTableV2",
)
OPERATORS: Final = (*_HOLDERS, "ReadVariableOp")
_FILLS: Final = ("LookupTableImport", "LookupTableImportV2", "InitializeTable", "InitializeTableV2")
_FILLS_FROM_FILE: Final = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
FILLS_TABLE: Final = (*_FILLS, *_FILLS_FROM_FILE)
REFUSAL: Final = (
    "unsupported operator, since a row's answer cannot depend on state. Export it for inference"
)
_DECLARED: Final = """
    allowed_devices container debug_name dtype key_dtype shape use_node_name_sharing value_dtype
""".split()
_WHOLE_LINE, _LINE_NUMBER = -2, -1

# A tensor that is read from the checkpoint only if the model's outputs need it.
Stored = Callable[[], Array]


@dataclass(frozen=True)
class _Handle:
    """A variable or a table while it is being filled. A table has the dtypes of its columns."""

    key: str
    key_dtype: str
    value_dtype: str


def _key(node: SourceNode) -> str:
    return str(node.attribute("shared_name", "") or node.name)


def _write(handle: Any, value: Value) -> tuple[()]:
    """A generator gives new numbers at each read, so what advances it can be left out."""
    if not isinstance(handle, Generator):
        raise ModelError(REFUSAL)
    return ()


class Resources:
    """`set_up` runs the nodes that fill it with the given rules, and returns what went wrong."""

    def __init__(
        self, folder: Path, set_up: Callable[[Mapping[str, Rule]], list[str]], allowance: Allowance
    ) -> None:
        self._folder, self._set_up, self._allowance = folder, set_up, allowance
        self._checkpoint = TensorBundle(folder, allowance)
        self._loaders: dict[str, Callable[[], Any]] = {}
        self._loaded: dict[str, Any] = {}
        self._problems: list[str] | None = None

    @property
    def rules(self) -> dict[str, Rule]:
        """For inference, where a handle is what it holds."""
        return {
            **dict.fromkeys(_HOLDERS, Rule(self._read_variable, _DECLARED, key=_key)),
            "ReadVariableOp": Rule(lambda x: x, ["dtype"]),
            "AssignVariableOp": Rule(_write, ["dtype", "validate_shape"]),
        }

    def _read_variable(self, key: str) -> Any:
        found = self._contents(key)
        return Generator(found.type) if "seed_generator_state" in key else found

    def _array(self, tensor: Value | Stored) -> Array:
        if not isinstance(tensor, Value):
            return tensor()
        if (known := constant_value(tensor := fold_if_constant(tensor))) is not None:
            return known
        for value in (value for node in ancestors([tensor]) for value in node.outputs):
            if not value.type.static or value.node.primitive.retrace:
                raise ModelError("its contents are computed at a size that is not known beforehand")
            self._allowance.spend([size or 0 for size in value.shape], numpy_dtype(value.dtype))
        found: Array = evaluate(tensor)
        return found

    def _contents(self, key: str) -> Any:
        if self._problems is None:
            self._problems = []
            self._problems += self._set_up(self._setup_rules())
        if key not in self._loaders:
            advice = "Freeze the graph, or export it as a SavedModel."
            raise ModelError(f"nothing gives it a value. {(self._problems or [advice])[0]}")
        if key not in self._loaded:
            self._loaded[key] = self._loaders[key]()
        return self._loaded[key]

    def _setup_rules(self) -> dict[str, Rule]:
        dtypes = {name: dtype_of(name, FLOAT32) for name in ("key_dtype", "value_dtype")}
        handle = Rule(_Handle, _DECLARED, key=_key, **dtypes)
        assign = Rule(self._assign, ["dtype", "use_locking", "validate_shape"])
        fill = Rule(self._fill, ["Tout", "Tkey", "Tval"])
        options = {"vocab_size": -1, "delimiter": "\t", "offset": 0}
        from_file = Rule(
            self._fill_from_file,
            name=constant_input(1),
            columns=lambda node: [node.attribute(f"{n}_index") for n in ("key", "value")],
            **{name: attribute(name, default) for name, default in options.items()},
        )
        return {
            **dict.fromkeys(_HOLDERS, handle),
            "ReadVariableOp": Rule(lambda handle: self._contents(handle.key), ["dtype"]),
            "RestoreV2": Rule(
                self._restore, ["dtypes"], names=constant_input(1), parts=constant_input(2)
            ),
            "Assign": assign,
            "AssignVariableOp": assign,
            **dict.fromkeys(_FILLS, fill),
            **dict.fromkeys(_FILLS_FROM_FILE, from_file),
        }

    def _restore(self, prefix: Value, names: list[str], parts: list[str]) -> list[Stored]:
        return [partial(self._checkpoint.read, *entry) for entry in zip(names, parts, strict=True)]

    def _assign(self, handle: _Handle, tensor: Value | Stored) -> _Handle:
        def load() -> Value:
            array = self._array(tensor)
            return constant(array, name=handle.key if array.dtype.name in FLOAT else None)

        self._loaders[handle.key] = load
        return handle

    def _fill(self, handle: _Handle, keys: Value | Stored, values: Value | Stored) -> None:
        self._loaders[handle.key] = lambda: LookupTable.of(self._array(keys), self._array(values))

    def _find_asset(self, name: str) -> str:
        """A graph may name a file where it was trained. A copy in the model's folder stands in."""
        own = PureWindowsPath(name).name  # That splits at either kind of slash.
        copies = (f"assets/{own}", own) if PureWindowsPath(name).root or ":" in name else ()
        return next((copy for copy in copies if (self._folder / copy).is_file()), name)

    def _fill_from_file(
        self,
        handle: _Handle,
        name: str,
        columns: list[int],
        vocab_size: int,
        delimiter: str,
        offset: int,
    ) -> None:
        def column(lines: list[bytes], index: int, dtype: str) -> Array:
            if index == _LINE_NUMBER:
                return np.arange(len(lines), dtype=np.int64) + offset
            if index != _WHOLE_LINE:
                lines = [line.split(delimiter.encode())[index] for line in lines]
            cells = protos.to_strings(lines)
            return cells if dtype == "string" else cells.astype(numpy_dtype(dtype))

        def load() -> LookupTable:
            with open_inside(self._folder, self._find_asset(name)) as stream:
                lines = [line.rstrip(b"\n").replace(b"\r", b"") for line in stream]
                self._allowance.add_file(name, stream.tell())
            lines = lines if vocab_size < 0 else lines[:vocab_size]
            dtypes = handle.key_dtype, handle.value_dtype
            return LookupTable.of(*map(partial(column, lines), columns, dtypes))

        self._loaders[handle.key] = load
