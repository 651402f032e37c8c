"""The members of a Java class, written one statement at a time.

HotSpot does not compile a method of more than 8,000 bytes, so long blocks are cut into methods.
A variable that only one method mentions is local to it, and any other is a field.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Final

from bigops.backends.jvm.data import Texts

_METHOD_LETTERS: Final = 4000  # A letter of this source is at most about one byte of code.
_VARIABLE: Final = re.compile(r"\bv\d+\b")
_MOST_FLAGS: Final = 100

Nulls = frozenset[str]  # Boolean expressions. The value is null where any of them holds.
NEVER_NULL: Final[Nulls] = frozenset()


class Code:
    """If it `catches`, a failure does not end the row, but is a null in the value that failed."""

    def __init__(self, catches: bool = False) -> None:
        self.catches = catches
        self.failures = 0  # How many of the statements so far may throw.
        self.items: list[Any] = []  # The constants, for `data.encode_item`.
        self._types: dict[str, str] = {}
        self._blocks: list[list[str]] = [[]]
        self._joined: list[dict[Nulls, str]] = [{}]
        self._setup: list[str] = []
        self._methods: list[str] = []
        self._constants: dict[Hashable, str] = {}
        self._pools: dict[str, tuple[str, list[Any]]] = {}
        self._counters = itertools.count()

    def emit(self, statement: str) -> None:
        self._blocks[-1].append(statement)

    def variable(self, java_type: str, value: object = None) -> str:
        self._types[name := f"v{len(self._types)}"] = java_type
        if value is not None:
            self.emit(f"{name} = {value};")
        return name

    def keep(self, java_type: str, value: str) -> str:
        """A variable that gets its value once for each worker, and lasts from row to row."""
        self._setup.append(f"{(name := self.variable(java_type))} = {value};")
        return name

    def data(self, item: Any) -> str:
        """An expression for `keep`, whose value is `item` as an Object."""
        self.items.append(item)
        return f"data[{len(self.items) - 1}]"

    def constant(self, java_type: str, item: Any, key: Hashable = None) -> str:
        """A variable that holds `item`. Constants with one `key` are one."""
        if key is None or key not in self._constants:
            self._constants[key] = self.keep(java_type, f"({java_type}) {self.data(item)}")
        return self._constants[key]

    def pool_scalar(self, pool: str, java_type: str, value: Any, finish: Any) -> str:
        """One scalar, in an array of all of its `pool`. `finish` makes the data of their list."""
        if pool not in self._pools:
            values: list[Any] = []
            self._pools[pool] = self.constant(f"{java_type}[]", lambda: finish(values)), values
        name, values = self._pools[pool]
        values.append(value)
        return f"{name}[{len(values) - 1}]"

    def message(self, text: str, *found: str) -> str:
        """A String expression: `text`, with each ``{}`` replaced by one of `found`."""
        parts = [
            self.pool_scalar("messages", "String", part, lambda texts: Texts("String", texts))
            for part in text.split("{}", len(found))
        ]
        shown = [f"Show.of({value})" for value in found[: len(parts) - 1]]
        return " + ".join(filter(None, itertools.chain(*itertools.zip_longest(parts, shown))))

    def may_fail(self, java: str) -> str:
        """`java`, which may throw for some rows."""
        self.failures += 1
        return java

    def fail_if(self, condition: str, text: str, *found: str) -> None:
        error = f"new BadRowError({self.message(text, *found)})"
        self.emit(self.may_fail(f"if ({condition}) throw {error};"))

    @contextmanager
    def catch_failures(self) -> Iterator[set[str]]:
        """Yields a set that holds, afterwards, the flag of a failure inside, if one is caught."""
        flags: set[str] = set()
        if not self.catches:
            yield flags
            return
        before = self.failures
        with self._open_block() as statements:
            yield flags
        if self.failures == before:
            self._blocks[-1] += statements
            return
        flags.add(flag := self.variable("boolean", "false"))
        body = " ".join(self.shorten(statements))
        self.emit(f"try {{ {body} }} catch (BadRowError error) {{ {flag} = true; }}")

    def any_of(self, nulls: Collection[str]) -> str:
        """One boolean expression, which is a variable if there are several."""
        key = frozenset(nulls)
        if len(key) < 2:
            return next(iter(key), "false")
        for joined in self._joined:
            if key in joined:
                return joined[key]
        flags, name = sorted(key), self.variable("boolean")
        for at in range(0, len(flags), _MOST_FLAGS):
            self.emit(f"{name} {'|' * bool(at)}= {' | '.join(flags[at : at + _MOST_FLAGS])};")
        self._joined[-1][key] = name
        return name

    @contextmanager
    def block(self, head: str, whole: bool = False) -> Iterator[None]:
        """Statements under `head`. A `whole` block stays in one method, to see a loop's counter."""
        with self._open_block() as statements:
            yield
        if statements:
            self.emit(f"{head} {{ {' '.join(statements if whole else self.shorten(statements))} }}")

    @contextmanager
    def _open_block(self) -> Iterator[list[str]]:
        self._blocks.append([])
        self._joined.append({})
        yield self._blocks[-1]
        self._joined.pop()
        self._blocks.pop()

    @contextmanager
    def unless(self, nulls: Collection[str]) -> Iterator[None]:
        if not nulls:
            yield
            return
        with self.block(f"if (!{self.any_of(nulls)})"):
            yield

    @contextmanager
    def each(self, shape: Sequence[int | str]) -> Iterator[list[str]]:
        """Loops over a shape. It yields the index along each axis."""
        index = ["0" if size == 1 else f"i{next(self._counters)}" for size in shape]
        loops = [
            f"for (int {i} = 0; {i} < {size}; {i}++)"
            for i, size in zip(index, shape, strict=True)
            if size != 1
        ]
        with self.block(" ".join(loops), whole=True):
            yield index

    def shorten(self, statements: list[str]) -> list[str]:
        """The statements, or calls of methods that hold them."""
        while sum(map(len, statements)) > _METHOD_LETTERS and len(statements) > 1:
            groups: list[list[str]] = []
            size = _METHOD_LETTERS
            for statement in statements:
                if (size := size + len(statement)) > _METHOD_LETTERS:
                    groups.append([])
                    size = len(statement)
                groups[-1].append(statement)
            statements = list(map(self.add_method, groups))
        return statements

    def add_method(self, statements: Sequence[str]) -> str:
        """The call of a new method that runs the statements."""
        self._methods.append("\n".join(statements))
        return f"m{len(self._methods) - 1}();"

    def take_statements(self) -> list[str]:
        """All that was emitted so far. What follows starts another method."""
        statements, self._blocks, self._joined = self.shorten(self._blocks[0]), [[]], [{}]
        return statements

    def members(self, methods: Mapping[str, Sequence[str]]) -> str:
        """The fields, `setUp`, and these methods, whose keys are their heads."""
        self.items = [item() if callable(item) else item for item in self.items]
        every = {"protected void setUp()": self.shorten(self._setup), **methods}
        bodies = {f"private void m{i}()": body for i, body in enumerate(self._methods)}
        bodies |= {head: "\n".join(statements) for head, statements in every.items()}
        mentioned = {key: dict.fromkeys(_VARIABLE.findall(body)) for key, body in bodies.items()}
        uses = Counter(variable for found in mentioned.values() for variable in found)
        lines = [f"private {self._types[v]} {v};" for v, count in uses.items() if count > 1]
        for key, body in bodies.items():
            own = ((self._types[v], v) for v in mentioned[key] if uses[v] == 1)
            declared = " ".join(f"{kind} {v} = {zero(kind)};" for kind, v in own)
            lines.append(f"{key} {{ {declared}\n{body}\n}}")
        return "\n".join(lines)


def zero(java_type: str) -> str:
    if java_type == "boolean":
        return "false"
    return "0" if java_type in ("byte", "short", "int", "long", "float", "double") else "null"
