"""BigDL's Table: a list counted from 1 and a dictionary in one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from bigops.core.errors import BigOpsError, GraphError
from bigops.core.ir import Value

Key = int | str


class TableKeyError(BigOpsError, KeyError):
    """A Table has no such entry."""

    __str__ = BigOpsError.__str__


class Table:
    """Several tensors or Tables, under the keys 1, 2, ... and under names, as in BigDL.

    A module takes its inputs as one. Iterating gives the values. On Spark it is a struct column.

    >>> import bigops as bo
    >>> table = bo.Table({1: "a", 2: bo.T("b", "c"), "weight": 0.5})
    >>> table[1], table[2][2], table["weight"], len(table)
    ('a', 'c', 0.5, 3)
    >>> table.flatten()
    T('a', 'b', 'c', 0.5)
    """

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, entries: Mapping[Any, Any] | Iterable[Any] = ()) -> None:
        self._entries: dict[Key, Any] = {}
        pairs = entries.items() if isinstance(entries, Mapping | Table) else enumerate(entries, 1)
        for key, value in pairs:
            self[key] = value

    def __getitem__(self, key: Key) -> Any:
        if key not in self._entries:
            raise TableKeyError(
                f"The Table has no entry {key!r}. Its keys are {self.keys()}; they count from 1."
            )
        return self._entries[key]

    __call__ = __getitem__

    def __setitem__(self, key: Key, value: Any) -> None:
        self._entries[_check_key(key)] = value

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    contains = __contains__

    def __len__(self) -> int:
        return len(self._entries)

    length = __len__

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Table) or self._entries.keys() != other._entries.keys():
            return False
        return all(_equal(value, other[key]) for key, value in self.items())

    def __repr__(self) -> str:
        run = self._run()
        if any(isinstance(key, int) and key > run for key in self._entries):
            return f"Table({dict(self.items())!r})"
        parts = (f"{k}={v!r}" if isinstance(k, str) else repr(v) for k, v in self.items())
        return f"T({', '.join(parts)})"

    def keys(self) -> list[Key]:
        """The numbers in order, then the names as they were added.

        >>> import bigops as bo
        >>> bo.T("a", "b", weight=0.5).keys()
        [1, 2, 'weight']
        """
        return sorted(self._entries, key=lambda key: (1, 0) if isinstance(key, str) else (0, key))

    def values(self) -> list[Any]:
        return [value for _, value in self.items()]

    def items(self) -> list[tuple[Key, Any]]:
        keys = self.keys()
        return [(key, self._entries[key]) for key in keys]

    def get(self, key: Key, default: Any = None) -> Any:
        return self._entries.get(key, default)

    get_or_else = get

    def insert(self, *position_and_value: Any) -> Table:
        """``insert(v)`` appends `v`. ``insert(i, v)`` puts it at key i, and moves later ones up.

        >>> import bigops as bo
        >>> bo.T("a", "c").insert(2, "b")
        T('a', 'b', 'c')
        """
        *position, value = position_and_value
        end = self._run() + 1
        (index,) = map(_check_key, position or (end,))
        if isinstance(index, int):
            self._entries.update({key + 1: self[key] for key in range(index, end)}.items())
        self[index] = value
        return self

    def remove(self, index: int | None = None) -> Any:
        """Take out and return the last or the given entry, and move later ones down.

        >>> import bigops as bo
        >>> table = bo.T("a", "b", "c")
        >>> table.remove(1), table
        ('a', T('b', 'c'))
        """
        run = self._run()
        index = run if index is None else index
        removed = self._entries.pop(index, None)
        if index >= 1:
            for key in range(index, run):
                self._entries[key] = self._entries.pop(key + 1)
        return removed

    def delete(self, key: Key) -> Table:
        """Drop an entry. The others keep their keys.

        >>> import bigops as bo
        >>> bo.T("a", "b").delete(1)
        Table({2: 'b'})
        """
        self._entries.pop(key, None)
        return self

    def add(self, other: Table) -> Table:
        """Merge in the entries of a Table that has names only.

        >>> import bigops as bo
        >>> bo.T("a").add(bo.T(weight=0.5))
        T('a', weight=0.5)
        """
        if any(isinstance(key, int) for key, _ in other.items()):
            raise GraphError("Table.add merges named entries only. Use insert for numbered ones.")
        for key, value in other.items():
            self[key] = value
        return self

    def flatten(self) -> Table:
        """A Table of all the entries of this one and of the Tables inside it, in order.

        >>> import bigops as bo
        >>> bo.T(1, bo.T(2, 3)).flatten()
        T(1, 2, 3)
        """
        return Table(x for v in self for x in (v.flatten() if isinstance(v, Table) else [v]))

    def inverse_flatten(self, like: Table) -> Table:
        """The inverse of `flatten`: these entries, nested as those of `like` are.

        >>> import bigops as bo
        >>> bo.T("a", "b", "c").inverse_flatten(bo.T(1, bo.T(2, 3)))
        T('a', T('b', 'c'))
        """
        if len(self) != len(like.flatten()):
            raise GraphError(
                f"Cannot nest {len(self)} entries like a Table of {len(like.flatten())} leaves."
            )
        return like._refill(iter(self))

    def clone(self) -> Table:
        """A Table of the same entries, which are not copied.

        >>> import bigops as bo
        >>> table = bo.T("a")
        >>> table.clone().insert("b"), table
        (T('a', 'b'), T('a'))
        """
        return Table(self)

    __copy__ = clone

    def to_seq(self) -> list[Any]:
        if self._run() != len(self):
            raise GraphError(f"to_seq needs the keys 1..n, but the Table has {self.keys()}.")
        return self.values()

    def _refill(self, leaves: Iterator[Any]) -> Table:
        items = self.items()
        return Table(
            {k: v._refill(leaves) if isinstance(v, Table) else next(leaves) for k, v in items}
        )

    def _run(self) -> int:
        """The n of the unbroken keys 1..n."""
        return next(n for n in range(len(self) + 1) if n + 1 not in self._entries)


class Records(Table):
    """What ``bo.records`` gives: named tensors that share their first axis."""

    def __init__(self, fields: Mapping[Any, Any]) -> None:
        self._entries = dict(fields)

    def __setitem__(self, key: Key, value: Any) -> None:
        raise GraphError("Records cannot be changed. Make new ones with bo.records.")

    def __repr__(self) -> str:
        return "records" + super().__repr__().removeprefix("T")


def _check_key(key: Any) -> Key:
    if isinstance(key, str):
        return key
    if isinstance(key, bool) or not isinstance(key, int | np.integer) or key < 1:
        raise GraphError(f"A Table's keys are strings or integers from 1, but got {key!r}.")
    return int(key)


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, Table) or isinstance(b, Table):
        return isinstance(a, Table) and a == b
    if isinstance(a, Value) or isinstance(b, Value):
        return a is b
    return a is b or bool(np.array_equal(a, b))


def T(*values: Any, **named: Any) -> Table:
    """A Table with `values` under the keys 1, 2, ... and `named` under their names.

    >>> import bigops as bo
    >>> bo.T(10, 20, scale=2).items()
    [(1, 10), (2, 20), ('scale', 2)]
    """
    return Table({**dict(enumerate(values, 1)), **named})


T.seq = T.array = Table  # type: ignore[attr-defined]
