"""Fitting an imported graph to the types of its columns, as those are part of a model's answer.

A column's type is a dtype, ``"decimal"`` or with its scale ``"decimal(2)"``, ``"date"``,
``"datetime64[us]"`` or another unit, ``"array<float32>"`` or another dtype, or ``"json"`` for a
map, a struct or any other array.
A map with integer keys is ``"json<int>"``.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Final

from bigops.core.errors import GraphError
from bigops.core.ir import Node, Value
from bigops.core.leaves import Input, constant, constant_value
from bigops.core.signature import Signature, Specialiser
from bigops.primitives.control.column_types import column_is
from bigops.primitives.math.elementwise import where

ColumnTypes = Mapping[str, str]
Group = tuple[str, ...]
Change = Callable[[Signature], Signature]

NAT: Final = -(2**63)  # The ticks of a missing timestamp, which libraries take for a number.
# NumPy holds any mix of these in float32.
NARROW: Final = frozenset("bool int8 int16 uint8 uint16 float16 float32".split())


def element_type(column_type: str) -> str:
    return column_type[6:-1] if column_type.startswith("array<") else column_type


def is_timestamp(column_type: str) -> bool:
    return column_type.startswith("datetime64")


def is_float32(group: Group, types: ColumnTypes) -> bool:
    """Whether NumPy holds these columns, side by side, in float32."""
    found = {element_type(types.get(name, "float64")) for name in group}
    return "float32" in found and found <= NARROW


def find_ticks(groups: Sequence[Group], types: ColumnTypes) -> dict[str, str]:
    """The timestamps that a library reads as ticks. It refuses those that stand beside numbers."""
    ticks = {name: types[name] for g in groups for name in g if is_timestamp(types.get(name, ""))}
    mixed = {name for group in groups if not ticks.keys() >= set(group) for name in group}
    return {name: unit for name, unit in ticks.items() if name not in mixed}


def decide_types(signature: Signature, types: ColumnTypes) -> Signature:
    """The graph with each `column_is` answered, and without the sides that are not picked."""
    function, names = signature.to_parts()
    if not any(node.primitive is column_is for node in function.nodes):
        return signature

    def decide(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if node.primitive is column_is:
            name = operands[0].name if isinstance(operands[0], Input) else ""
            return [constant(element_type(types.get(name, "")) in node.attrs["types"], "bool")]
        if node.primitive is where and (test := constant_value(operands[0])) is not None:
            picked = None if test.ndim else operands[1 if test else 2]
            if picked is not None and picked.shape == node.outputs[0].shape:
                return [picked]
        return None

    return Signature.from_parts(function, names, lambda: decide)


@dataclass(frozen=True, eq=False)
class TypeTable:
    """A model's forms, by which of its `rounded` groups of columns are held in float32.

    stacked: the groups of columns that the model makes one array of. See `find_ticks`.
    """

    forms: Mapping[tuple[bool, ...], Signature]
    rounded: Sequence[Group] = ()
    stacked: Sequence[Group] = ()
    _made: dict[object, Signature] = field(default_factory=dict, init=False)

    def __call__(self, types: ColumnTypes) -> Signature:
        if (key := tuple(types.items())) not in self._made:
            self._made[key] = self._specialise(types)
        return self._made[key]

    def _specialise(self, types: ColumnTypes) -> Signature:
        form = self.forms.get(tuple(is_float32(group, types) for group in self.rounded))
        if form is None:
            names = sorted({n for g in self.rounded if is_float32(g, types) for n in g})
            raise GraphError(
                f"The model computes in float32 on the columns {names}, and this graph was saved "
                "without that form. Import the model again, and save graph.specialise(df)."
            )
        form = decide_types(form, types)
        ticks = find_ticks(self.stacked, types)
        return replace(form, encodings={**form.encodings, **ticks}) if ticks else form

    def tabulate(self) -> TypeTable:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return TypeTable, (self.forms, self.rounded, self.stacked)


@dataclass(frozen=True, eq=False)
class DerivedForms:
    """The forms of a graph that `change` made from another."""

    base: Specialiser
    change: Change

    def __call__(self, types: ColumnTypes) -> Signature:
        form = self.base(types)
        return form.once(self, lambda: self.change(form))

    def tabulate(self) -> TypeTable | None:
        if (table := self.base.tabulate()) is None:
            return None
        return replace(table, forms={key: self.change(form) for key, form in table.forms.items()})


def derive(signature: Signature, change: Change) -> Signature:
    """What `change` makes of the graph, and later of the form that fits a table."""
    base = signature.specialiser
    return change(signature).with_specialiser(base and DerivedForms(base, change))
