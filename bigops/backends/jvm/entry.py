"""The class of one function: reading its arguments, and handing its results to Spark."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from bigops.backends.jvm.code import Code
from bigops.backends.jvm.data import Texts, encode_item
from bigops.backends.jvm.elementwise import map_template
from bigops.backends.jvm.phases import lower_phases
from bigops.backends.jvm.table import lower
from bigops.backends.jvm.tensors import JAVA_TYPES, RowTensor, count, dense, scalar, store_tensor
from bigops.core.function import Function
from bigops.core.interpreter import RAISE_ADVICE
from bigops.core.ir import Node
from bigops.core.types import FLOAT, TEXT, Shape
from bigops.data.feeds import Feed

# A method takes 255 words, and Spark's own method, which computes them, must stay short too.
_MOST_DIRECT: Final = 60
_BOXES: Final = {"boolean": "Boolean", "int": "Integer"} | {
    kind: kind.title() for kind in ("byte", "short", "long", "float", "double")
}
_GETTERS: Final = {"UTF8String": "UTF8String", "byte[]": "Binary"}
_CLASS: Final = """
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.unsafe.types.UTF8String;

public class NAME extends RowFunction {{
  protected Worker newWorker() {{ return new NAMEWorker(); }}

  public {returns} invoke({parameters}) {{
    NAMEWorker own = (NAMEWorker) worker();
    try {{
      return own.run({arguments});
    }} catch (BadRowError error) {{
      return ({returns}) own.fail(error);
    }}
  }}
}}

public class NAMEWorker extends {base} {{
{members}
}}
"""


@dataclass(frozen=True, eq=False)
class JavaClass:
    """A compilation unit without a package, which depends on a graph's structure, and its data.

    `arguments` says what to call it with. Each is a form and the positions of its feeds:
    ``value`` (the column, or anything in place of its null), ``isnull``, or ``struct`` (of several
    columns).
    `can_fail` is false if no row can be bad. With `batch_rows` above 1, it takes batches too.
    """

    name: str
    source: str
    data: bytes
    arguments: tuple[tuple[str, tuple[int, ...]], ...]
    can_fail: bool
    batch_rows: int


def generate(
    function: Function,
    feeds: Sequence[Feed],
    packed: Sequence[bool],
    on_error: str,
    nesting: Any,
    batch_nodes: Sequence[Node] = (),
) -> JavaClass:
    """The class that gives the results in `nesting`, a nest of lists with None for each result.

    A list is a struct. If bad rows give null, the outermost has their message as a last field.
    With ``on_error="skip"``, a failure is only a null in the results that need what failed.
    """
    code, arguments = Code(catches=on_error == "skip"), _Arguments()
    args = arguments.read(code, feeds)
    phases = lower_phases(code, function, args, batch_nodes) if batch_nodes else None
    results = phases.results if phases else lower(code, function, args)
    written = [_write_result(code, *pair) for pair in zip(results, packed, strict=True)]
    failure = f"throw new BadRowError(error.getMessage() + {json.dumps(RAISE_ADVICE)});"
    if nesting is None:
        ((returns, result),) = written
    else:
        blank = _blank([*nesting, *[None] * (on_error == "null")])
        returns, result = "InternalRow", code.variable("InternalRow", blank)
        _fill(code, result, nesting, (value for _, value in written))
        if on_error == "null":
            failure = (
                f"return with({blank}, {len(nesting)}, UTF8String.fromString(error.getMessage()));"
            )
    parameters = ", ".join(f"{kind} a{i}" for i, kind in enumerate(arguments.types))
    names = ", ".join(f"a{i}" for i in range(len(arguments.types)))
    first = [f"{variable} = a{i};" for i, variable in enumerate(arguments.variables)]
    last, run = [*code.take_statements(), f"return {result};"], f"{returns} run({parameters})"
    methods = {"public Object fail(BadRowError error)": [failure], run: [*first, *last]}
    if phases:
        methods |= {
            f"private void runFirst({parameters})": [*first, *phases.first],
            "protected void readFields(InternalRow r)": [f"runFirst({arguments.from_row('r')});"],
            "protected void runMiddle()": phases.middle,
            "protected Object runLast()": last,
            run: [
                f"failures[row = 0] = null; runFirst({names}); runBatch(1);",
                "if (failures[row = 0] != null) throw failures[0];",
                f"return ({returns}) runLast();",
            ],
        }
    source = _CLASS.format(
        returns=returns,
        parameters=parameters,
        arguments=names,
        base="BatchWorker" if phases else "Worker",
        members=code.members(methods),
    )
    name, data = f"g{hashlib.sha256(source.encode()).hexdigest()[:20]}", encode_item(code.items)
    forms, rows = tuple(arguments.forms), phases.rows if phases else 1
    return JavaClass(
        name, source.replace("NAME", name), b"".join(data), forms, code.failures > 0, rows
    )


def _blank(nesting: Sequence[Any]) -> str:
    row = f"new GenericInternalRow({len(nesting)})"
    for i, inner in enumerate(nesting):
        row = row if inner is None else f"with({row}, {i}, {_blank(inner)})"
    return row


def _fill(code: Code, row: str, nesting: Sequence[Any], values: Iterator[str]) -> None:
    for i, inner in enumerate(nesting):
        if inner is None:
            code.emit(f"{row}.update({i}, {next(values)});")
        else:
            _fill(code, f"{row}.getStruct({i}, {len(inner)})", inner, values)


class _Arguments:
    """Scalars that need no check come as they are. Any other column goes through a Reader."""

    def __init__(self) -> None:
        self.forms: list[tuple[str, tuple[int, ...]]] = []
        self.types: list[str] = []
        self.variables: list[str] = []

    def _add(self, code: Code, form: str, positions: Sequence[int], java_type: str) -> str:
        self.forms.append((form, tuple(positions)))
        self.types.append(java_type)
        self.variables.append(code.variable(java_type))
        return self.variables[-1]

    def from_row(self, row: str) -> str:
        """The arguments, as the fields of `row` after its first."""
        return ", ".join(
            f"{row}.getStruct({at}, {len(positions)})"
            if form == "struct"
            else f"{row}.get{_GETTERS.get(kind, kind.title())}({at})"
            for at, (kind, (form, positions)) in enumerate(
                zip(self.types, self.forms, strict=True), 1
            )
        )

    def read(self, code: Code, feeds: Sequence[Feed]) -> list[RowTensor]:
        plain = [i for i, feed in enumerate(feeds) if _is_plain(feed)]
        found = self._read_checked(code, feeds, sorted(set(range(len(feeds))) - set(plain)))
        row = self._add(code, "struct", plain, "InternalRow") if len(plain) > _MOST_DIRECT else None
        for at, i in enumerate(plain):
            feed = feeds[i]
            assert feed.found
            kind, wanted = JAVA_TYPES[feed.found], feed.wanted.dtype
            if row:
                value = f"{row}.get{_GETTERS.get(kind, kind.title())}({at})"
                flag = f"{row}.isNullAt({at})"
            else:
                value = self._add(code, "value", [i], kind)
                flag = f"({value} == null)"
                if feed.nullable and feed.found not in TEXT and not feed.nan_in_place:
                    flag = self._add(code, "isnull", [i], "boolean")
            if wanted == "string" and not feed.trusted:
                value = code.variable(kind, f"Utf8.repair({value})")
            x = scalar(feed.found, value)
            if wanted != feed.found:
                x = map_template("{0} ? 1 : 0" if feed.found == "bool" else "{0}", wanted, [x])
            if feed.nan and feed.nullable and (row or not feed.nan_in_place):
                x = map_template(f"{flag} ? Float.NaN : {{0}}", wanted, [x])
            nullable = feed.nullable and not feed.nan
            found[i] = scalar(wanted, x.item, frozenset([flag] * nullable))
        return [found[i] for i in range(len(feeds))]

    def _read_checked(
        self, code: Code, feeds: Sequence[Feed], positions: Sequence[int]
    ) -> dict[int, RowTensor]:
        if not positions:
            return {}
        row = self._add(code, "struct", positions, "InternalRow")
        specs = code.data([_spec(feeds[i]) for i in positions])
        readers = code.keep(
            "Readers", f"new Readers((Object[]) {specs}, types[{len(self.types) - 1}])"
        )
        found = {}
        for at, i in enumerate(positions):
            wanted, reader = feeds[i].wanted, f"{readers}.each[{at}]"
            kind = JAVA_TYPES[wanted.dtype]
            array = f"{reader}.{'blob' if wanted.dtype == 'bytes' else kind}s"
            with code.catch_failures() as failed:
                code.emit(code.may_fail(f"{reader}.read({row}, {at});"))
            nulls = frozenset([f"{reader}.isNull", *failed])
            if not wanted.ndim:
                found[i] = scalar(wanted.dtype, f"{array}[0]", nulls)
                continue
            shape = [
                code.variable("int", f"{reader}.shape[{axis}]") if size is None else size
                for axis, size in enumerate(wanted.shape)
            ]
            found[i] = dense(wanted.dtype, shape, code.variable(f"{kind}[]", array), nulls)
        return found


def can_read(feed: Feed) -> bool:
    return all(kind.dtype in JAVA_TYPES for kind in (feed.wanted, feed.packed or feed.wanted))


def _is_plain(feed: Feed) -> bool:
    found, wanted = feed.found, feed.wanted.dtype
    if found not in JAVA_TYPES or feed.depth or feed.packed or feed.wanted.ndim:
        return False
    return found == wanted or wanted in FLOAT or (found not in FLOAT and np.can_cast(found, wanted))


def _spec(feed: Feed) -> list[object]:
    def sizes(shape: Shape) -> object:
        return np.array([-1 if size is None else size for size in shape], np.int32)

    packed, dtypes = feed.packed or feed.wanted, list(JAVA_TYPES)
    codes = np.array(
        [dtypes.index(feed.wanted.dtype), dtypes.index(packed.dtype), feed.nan], np.int32
    )
    return [
        Texts("String", [repr(feed.name)]),
        codes,
        sizes(feed.wanted.shape),
        sizes(packed.shape),
    ]


def _write_result(code: Code, x: RowTensor, packed: bool) -> tuple[str, str]:
    """The Java type of a result, and a variable that holds it or null."""
    kind = "byte[]" if packed else "ArrayData" if x.shape else _BOXES.get(x.java_type, x.java_type)
    result = code.variable(kind, "null")
    with code.unless(x.nulls):
        if packed:
            x = store_tensor(code, map_template("{0}", "int8", [x]) if x.dtype == "uint8" else x)
            value = f"Writer.packed({x.array}, {count(x.shape)})"
        elif len(x.shape) == 1:
            value = f"Writer.flat({store_tensor(code, x).array}, 0, {x.shape[0]})"
        elif x.shape:
            sizes = ", ".join(map(str, x.shape))
            value = f"Writer.nested({store_tensor(code, x).array}, new int[] {{{sizes}}}, 0, 0)"
        else:
            value = x.item if x.dtype in TEXT else f"{kind}.valueOf({x.item})"
        code.emit(f"{result} = {value};")
    return kind, result
