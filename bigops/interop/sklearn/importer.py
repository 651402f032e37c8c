"""From a fitted Python model to a Graph, which is made again for other types of columns."""

from __future__ import annotations

import copy
import itertools
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Final

import numpy as np

from bigops.core.errors import ModelError
from bigops.core.signature import Signature
from bigops.interop.sklearn.compiler import Compiled, Compiler
from bigops.interop.sklearn.tables import find_example_types, find_table
from bigops.modules import Graph
from bigops.primitives.control.library import list_library_steps
from bigops.storage.pickles import pickle_code, unpickle_code
from bigops.transforms.specialise import (
    NARROW,
    ColumnTypes,
    TypeTable,
    element_type,
    find_ticks,
    is_float32,
)

_MOST_GROUPS: Final = 3  # A saved graph has a form for each mix of precisions in so many groups.


def from_object(
    model: Any,
    example: Any = None,
    feature_names: Sequence[str] | None = None,
    dtype: str | None = None,
    fallback: bool = True,
) -> Graph:
    """The graph of any fitted object that has ``predict`` or ``transform``.

    feature_names: the columns, for a model that was fitted without their names.
    dtype: ``"float32"`` or ``"float64"``, to give the model that, whatever floats a table has.
    fallback: whether a step may run in its own library.
    """
    if dtype not in (None, "float32", "float64"):
        raise ModelError(f'dtype is "float32" or "float64", but got {dtype!r}.')
    if hasattr(example, "sparkSession"):
        raise ModelError("The example is a Spark DataFrame. Pass df.limit(100).toPandas().")
    # The forms for other columns are made later, and must not see the model fitted again.
    with suppress(TypeError, copy.Error):
        model = copy.deepcopy(model)
    table = find_table(model, example, feature_names)
    columns = {} if example is None else table.read_example(example)
    forms = _ModelForms(
        Compiler(model, table, columns, fallback), dtype, find_example_types(columns)
    )
    return Graph._of(forms.usual.signature.with_specialiser(forms))


@dataclass(eq=False)
class _ModelForms:
    """The `Specialiser` of a model that is at hand."""

    compiler: Compiler
    dtype: str | None
    _example_types: Mapping[str, str]
    _compiled: dict[object, Compiled] = field(default_factory=dict)
    _signatures: dict[object, Signature] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        # The example's rows are the user's data, so only their types are kept.
        empty = {name: rows[:0].copy() for name, rows in self.compiler.example.items()}
        usual = {key: form for key, form in self._compiled.items() if form is self.usual}
        compiler = pickle_code(replace(self.compiler, example=empty))
        return _open_forms, (compiler, self.dtype, self._example_types, usual)

    @property
    def usual(self) -> Compiled:
        return self._compile(self._example_types)

    @cached_property
    def _is_compiled(self) -> bool:
        return not list_library_steps(self.usual.signature.to_parts()[0])

    def __call__(self, types: ColumnTypes) -> Signature:
        if (key := tuple(types.items())) not in self._signatures:
            self._signatures[key] = self._specialise(types)
        return self._signatures[key]

    def _specialise(self, types: ColumnTypes) -> Signature:
        usual = self.usual
        if self.compiler.table.is_known:
            names = [value.name for value in usual.signature.inputs]
            types = {**self._example_types, **{n: types[n] for n in names if n in types}}
        if self._is_compiled and all(
            types.get(name, "string") == "string" for name in usual.hashed
        ):
            form = self._compile_rounding(types).signature
            if not list_library_steps(form.to_parts()[0]):
                ticks = find_ticks(usual.stacked, types)
                return replace(form, encodings=ticks) if ticks != form.encodings else form
        return self._compile(types).signature

    def _compile_rounding(self, types: ColumnTypes) -> Compiled:
        """To compiled steps, columns differ only in whether they are held in float32."""

        def keep_narrow(given: ColumnTypes) -> dict[str, str]:
            kept = (name for group in self.usual.rounded for name in group if name in given)
            found = {name: given[name] for name in kept if element_type(given[name]) in NARROW}
            return found if set(map(element_type, found.values())) - {"bool"} else {}

        if self.dtype or (narrow := keep_narrow(types)) == keep_narrow(self._example_types):
            return self.usual
        wide = {
            name: kind.replace("float32", "float64") for name, kind in self._example_types.items()
        }
        return self._compile({**wide, **narrow})

    def _compile(self, types: ColumnTypes) -> Compiled:
        if self.dtype:
            types = _force_floats(types, self.compiler, self.dtype)
        if (key := tuple(types.items())) not in self._compiled:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")  # Of the probe rows, which are odd on purpose.
                self._compiled[key] = self.compiler.compile(types)
        return self._compiled[key]

    def tabulate(self) -> TypeTable | None:
        return self._table if self._is_compiled else None

    @cached_property
    def _table(self) -> TypeTable:
        groups = () if self.dtype else self.usual.rounded
        count, forms = len(groups), dict[tuple[bool, ...], Signature]()
        mixes = itertools.product((False, True), repeat=count)
        ends = [(False,) * count, (True,) * count]
        vector = not self.compiler.table.names
        tables: list[Mapping[str, str]] = [self._example_types]
        for mix in mixes if count <= _MOST_GROUPS else ends:
            names = itertools.chain(*itertools.compress(groups, mix))
            tables.append(dict.fromkeys(names, "array<float32>" if vector else "float32"))
        for types in tables:
            with suppress(ModelError):  # Such a table is refused when it comes.
                form = self._compile_rounding(types).signature
                if not list_library_steps(form.to_parts()[0]):
                    key = tuple(is_float32(group, types) for group in groups)
                    forms.setdefault(key, replace(form, encodings={}))
        return TypeTable(forms, groups, self.usual.stacked)


def _force_floats(types: ColumnTypes, compiler: Compiler, dtype: str) -> dict[str, str]:
    names = compiler.table.names
    usual = dict.fromkeys(names or (), dtype) if names else {"features": f"array<{dtype}>"}
    numbers = ("float", "int", "bool", "array")
    others = {n: kind for n, kind in types.items() if not kind.startswith(numbers)}
    # A category is looked up as it is, and never rounded.
    coded = compiler.list_categorical(types)
    forced = {name: kind for name, kind in usual.items() if name not in coded}
    return {**types, **forced, **others}


def _open_forms(compiler: bytes, *fields: Any) -> _ModelForms:
    return _ModelForms(unpickle_code(compiler), *fields)
