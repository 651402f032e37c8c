"""Variables and lookup tables, which become constants.

As in TensorFlow, they get their contents from the model's own nodes that restore and initialise
them. So nothing here depends on how an exporter names its checkpoint's entries.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Final

import numpy as np

from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import constant
from bigops.core.types import Array, numpy_dtype
from bigops.interop.adapters import Rule, SourceNode, attribute, constant_input
from bigops.interop.tensorflow import protos
from bigops.interop.tensorflow.checkpoint import Checkpoint, open_inside
from bigops.interop.tensorflow.fields import FLOAT32, dtype_of
from bigops.interop.tensorflow.operators.text import LookupTable
from bigops.modules.module import evaluate

_HOLDERS: Final = ("VarHandleOp", "VariableV2", "Variable", "HashTableV2", "MutableHashTableV2")
OPERATORS: Final = (*_HOLDERS, "ReadVariableOp")
FILLS_TABLE: Final = ("LookupTableImportV2", "InitializeTableV2", "InitializeTableFromTextFileV2")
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


def _array(tensor: Value | Stored) -> Array:
    found: Array = evaluate(tensor) if isinstance(tensor, Value) else tensor()
    return found


class State:
    """`set_up` runs the nodes that fill it with the given rules, and returns what went wrong."""

    def __init__(self, folder: Path, set_up: Callable[[Mapping[str, Rule]], list[str]]) -> None:
        self._folder, self._checkpoint, self._set_up = folder, Checkpoint(folder), set_up
        self._loaders: dict[str, Callable[[], Any]] = {}
        self._loaded: dict[str, Any] = {}
        self._problems: list[str] | None = None

    @property
    def rules(self) -> dict[str, Rule]:
        """For inference, where a handle is what it holds."""
        holder = Rule(self._contents, _DECLARED, key=_key)
        return {**dict.fromkeys(_HOLDERS, holder), "ReadVariableOp": Rule(lambda x: x, ["dtype"])}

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
        return {
            **dict.fromkeys(_HOLDERS, handle),
            "ReadVariableOp": Rule(lambda handle: self._contents(handle.key), ["dtype"]),
            "RestoreV2": Rule(
                self._restore, ["dtypes"], names=constant_input(1), parts=constant_input(2)
            ),
            "Assign": assign,
            "AssignVariableOp": assign,
            "LookupTableImportV2": fill,
            "InitializeTableV2": fill,
            "InitializeTableFromTextFileV2": Rule(
                self._fill_from_file,
                name=constant_input(1),
                columns=lambda node: [node.attribute(f"{n}_index") for n in ("key", "value")],
                **{name: attribute(name, default) for name, default in options.items()},
            ),
        }

    def _restore(self, prefix: Value, names: list[str], parts: list[str]) -> list[Stored]:
        return [partial(self._checkpoint.read, *entry) for entry in zip(names, parts, strict=True)]

    def _assign(self, handle: _Handle, tensor: Value | Stored) -> _Handle:
        self._loaders[handle.key] = lambda: constant(_array(tensor))
        return handle

    def _fill(self, handle: _Handle, keys: Value | Stored, values: Value | Stored) -> None:
        self._loaders[handle.key] = lambda: LookupTable.of(_array(keys), _array(values))

    def _fill_from_file(
        self,
        handle: _Handle,
        name: str,
        columns: list[int],
        vocab_size: int,
        delimiter: str,
        offset: int,
    ) -> None:
        def column(lines: Array, index: int, dtype: str) -> Array:
            if index == _LINE_NUMBER:
                return np.arange(len(lines), dtype=np.int64) + offset
            cells = lines if index == _WHOLE_LINE else [n.split(delimiter)[index] for n in lines]
            return np.array(cells, numpy_dtype(dtype))

        def load() -> LookupTable:
            with open_inside(self._folder, name) as stream:
                lines = protos.to_strings(line.rstrip(b"\n").replace(b"\r", b"") for line in stream)
            lines = lines if vocab_size < 0 else lines[:vocab_size]
            dtypes = handle.key_dtype, handle.value_dtype
            return LookupTable.of(*map(partial(column, lines), columns, dtypes))

        self._loaders[handle.key] = load
