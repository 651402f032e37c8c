"""Opening CSV and JSON Lines with Spark's readers, so that nothing is misread silently."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Final

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.cli.cells import point_may_group
from bigops.cli.columns import finds_all
from bigops.cli.errors import note
from bigops.cli.request import Request
from bigops.cli.rows import OpenInput
from bigops.core.errors import BigOpsError
from bigops.spark.names import quoted
from bigops.storage.hadoop import Location

_SAMPLE_BYTES: Final = 1 << 20
_MOST_TITLE_ROWS: Final = 50
_SEPARATORS: Final = ",;\t|"
_RAW: Final = "_bigops_unread"  # Where Spark puts a line that it cannot take apart.
_ENCODING_ADVICE: Final = (
    "Name its encoding, such as --option encoding=windows-1252 or --option encoding=UTF-16."
)
_MOST_WHOLE_BYTES: Final = 128 << 20


def _sample(file: Location, options: Mapping[str, str], size: int) -> tuple[str, bool]:
    """The first lines of a file, and whether they are all of it."""
    data, encoding = file.head(size), options.get("encoding", "utf-8")
    try:
        text = codecs.decode(data, encoding, "replace").removeprefix("\ufeff")
    except LookupError:
        raise BigOpsError(f"There is no encoding {encoding!r}. {_ENCODING_ADVICE}") from None
    if len(data) == size:
        text = text[: max(text.rfind("\n"), text.rfind("\r")) + 1] or text[:-1]
    if "encoding" not in options and re.search("\ufffd|\0.\0", text):
        raise BigOpsError(f"{file} is not UTF-8 text. {_ENCODING_ADVICE}")
    return text, len(data) < size


def _undecoded(cells: Iterable[Column], options: Mapping[str, str]) -> list[Column]:
    """Spark reads a byte that is not UTF-8 as U+FFFD, without a word."""
    if "encoding" in options:
        return []
    bad = F.concat_ws("", *cells).contains("\ufffd")
    return [F.when(bad, f"A row is not UTF-8 text. {_ENCODING_ADVICE}")]


def _unread(before: str, after: str) -> Column:
    start = F.regexp_replace(F.substring(_RAW, 1, 80), r"\p{Cntrl}", " ")
    return F.concat(F.lit(f"{before} '"), start, F.lit(f"'. {after}"))


def _is_on(options: Mapping[str, str], key: str) -> bool:
    return options.get(key, "").lower() == "true"


def _records(text: str, options: Mapping[str, str], whole: bool = False) -> list[list[str]]:
    """The rows that Spark will find in `text`. A quote may stay open unless it is `whole`."""
    quote, escape, comment = options.get("quote", '"'), options["escape"], options.get("comment")
    lines: Iterable[str] = io.StringIO(text.replace("\0", ""), newline="")
    # Python's reader takes one character for a separator, and Spark's any number.
    lines = (
        line.replace(options["sep"], "\x1f")
        for line in lines
        if not (comment and line.startswith(comment))
    )
    reader = csv.reader(
        lines,
        delimiter="\x1f",
        quotechar=quote[:1] or None,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        escapechar=escape[:1] if escape and escape != quote else None,
        skipinitialspace=_is_on(options, "ignoreleadingwhitespace"),
        strict=whole,
    )
    csv.field_size_limit(_SAMPLE_BYTES)
    try:
        rows = [[cell.replace("\x1f", options["sep"]) for cell in row] for row in reader]
    except csv.Error:
        raise BigOpsError(
            f"A quote is out of place or never closed, at or before line {reader.line_num}. "
            "If quotes are written as \\\", pass --option 'escape=\\'. "
            "If they are plain text, pass --option quote=."
        ) from None
    return [row for row in rows if len(row) > 1 or "".join(row).strip()]


def _dialect(text: str, given: Mapping[str, str], skip: int) -> dict[str, str]:
    """The reader's options: those `given`, and for the rest what the header shows."""
    options = {"header": "true", "escape": '"', **given}
    header = "".join([line for line in text.splitlines() if line.strip()][skip : skip + 1])
    bare = re.sub(r'"[^"]*"', "", header)
    sep = options.get("sep") or max(_SEPARATORS, key=bare.count)
    options["sep"] = sep = sep.replace("\\t", "\t")
    if sep in bare and bare.count(sep) == bare.count(f"{sep} "):
        options.setdefault("ignoreleadingwhitespace", "true")
    return options


def _check_header(
    text: str, given: Mapping[str, str], skip: int, header: Sequence[str], wanted: Sequence[str]
) -> None:
    """If the wanted columns are named in another row than the header, say which."""
    if finds_all(wanted, header):
        return
    top = "".join(text.splitlines(keepends=True)[: 4 * _MOST_TITLE_ROWS])
    for row in range(_MOST_TITLE_ROWS):
        for found in _records(top, _dialect(top, given, row))[row : row + 1]:
            if finds_all(wanted, found):
                raise BigOpsError(
                    f"The header is not the row {header[:5]}, but {found[:5]}. "
                    f"Pass --skip-rows {row}."
                )


def read_csv(
    spark: SparkSession,
    paths: list[str],
    files: Sequence[str],
    given: Mapping[str, str],
    request: Request,
    wanted: Sequence[str],
) -> OpenInput:
    """Every column is text, so that those kept stay as they are."""
    if _is_on(given, "inferschema"):
        raise BigOpsError("Leave out inferSchema: each input is read as the model's type for it.")
    samples = (_sample(Location(spark, file), given, _SAMPLE_BYTES) for file in files)
    text, whole = next((sample for sample in samples if sample[0].strip()), ("", True))
    skip = request.skip_rows
    options = _dialect(text, given, skip)
    if ('\\"' in text and "escape" not in given) or whole:
        _records(text if whole else text[: text.rfind('"\n') + 2], options, whole=True)
    records = _records(text, options)[skip:]
    if not records:
        raise BigOpsError(f"{request.source} has no rows, not even a header.")
    headed = _is_on(options, "header")
    header = [name.strip() if headed else "" for name in records[0]]
    if headed:
        _check_header(text, given, skip, header, wanted)
        _check_same_headers(spark, files, options, header)
    cells = list(itertools.chain.from_iterable(records))
    # Only a file without line breaks in its cells can be split between tasks.
    broken = re.search("[\r\n]", "".join(cells)) or "\0" in "\n".encode(
        options.get("encoding", "utf-8")
    ).decode("latin-1")
    options.setdefault("multiline", str(bool(broken)).lower())
    options |= {"header": str(headed and not skip), "columnnameofcorruptrecord": _RAW}
    fields = [f"_bigops_{i}" for i in range(len(header))]
    schema = st.StructType([st.StructField(name, st.StringType()) for name in [*fields, _RAW]])
    if len(fields) == 1 and _has_blank_rows(spark, paths, options):
        df = _with_blank_rows(spark, paths, options, schema, skip + headed)
    else:
        df = spark.read.options(**options).schema(schema).csv(paths)
        df = df.where(F.monotonically_increasing_id() >= skip + headed) if skip else df
    values = [F.col(name) for name in fields]
    if len(fields) > 1:  # Spreadsheets leave rows of bare separators.
        df = df.where(F.concat_ws("", *values).rlike(r"\S"))
    # They also leave empty columns at the end.
    used = itertools.compress(itertools.count(1), map(any, itertools.zip_longest(*records)))
    count = min(len(fields), max(used, default=1)) if headed else len(fields)
    names = [name or f"_c{i}" for i, name in enumerate(header[:count])]
    folders = df.columns[len(schema) :]
    raw = F.coalesce(
        _RAW, *(F.when(v.isNotNull(), F.concat_ws(",", *values)) for v in values[count:])
    )
    misfit = _unread(
        f"A row does not have the header's {count} field{'s' * (count != 1)}:",
        "A cell that holds the separator needs quotes. "
        "If one holds a line break, pass --option multiLine=true. "
        "For another separator, pass --option sep=...",
    )
    return OpenInput(
        df.select(
            *map(Column.alias, values[:count], names), *map(quoted, folders), raw.alias(_RAW)
        ),
        "csv",
        [*names, *folders],
        [misfit] * ("mode" not in given) + _undecoded(map(quoted, names), given),
        point_may_group(cells, options["sep"]),
    )


def _has_blank_rows(spark: SparkSession, paths: list[str], options: Mapping[str, str]) -> bool:
    """Whether files of one column have blank lines, and are small enough to be read whole."""
    lines = spark.read.options(**options).text(paths)
    blank = F.count_if(F.col("value").rlike(r"^[\s\x00]*$"))
    files = lines.groupBy("_metadata.file_path").agg(blank, F.sum(F.octet_length("value")))
    _, counts, sizes = zip(*files.collect(), strict=True)
    if any(counts) and (max(sizes) > _MOST_WHOLE_BYTES or "linesep" in options):
        note('Blank lines are not read as rows here. Write "" for a missing value.')
        return False
    return any(counts)


def _with_blank_rows(
    spark: SparkSession,
    paths: list[str],
    options: Mapping[str, str],
    schema: st.StructType,
    above: int,
) -> DataFrame:
    """In one column a blank line is a missing value, but Spark's reader always drops it."""
    quote, escape, comment = (
        "".join(rf"\x{{{ord(mark):x}}}" for mark in options.get(key, usual)[:1])
        for key, usual in (("quote", '"'), ("escape", ""), ("comment", ""))
    )
    inside = f"[^{quote}{escape}]++|{quote}{quote}" + f"|{escape}." * (escape not in ("", quote))
    record = rf"(?:\h*+{quote}(?:{inside})*+{quote})?" * bool(quote) + r"[^\r\n]*+"
    end = r"(?:\r*+\n|\r)"
    remarks = rf"(?:{comment}[^\r\n]*+{end})*+" * bool(comment)
    files = spark.read.options(**options).text(paths, wholetext=True)
    text = F.col("value")
    if "encoding" in options:
        text = F.decode(text.cast("binary"), options["encoding"])
    top = rf"(?s)\A\uFEFF?(?:\s*+{remarks}\s*+{record}{end}?){{{above}}}"
    # Blank lines at the end are an editor's.
    text = F.regexp_replace(F.regexp_replace(text, top, ""), r"(?<![\r\n])[\r\n]*+\z", "\n")
    lines = F.regexp_extract_all(text, F.lit(rf"(?s)(?!\A\n\z)\G{remarks}({record}){end}"), 1)
    folders = list(map(quoted, files.columns[1:]))
    cells = F.from_csv("value", schema.simpleString(), dict(options))
    return (
        files.select(F.explode(lines).alias("value"), *folders)
        .select(F.when(F.col("value").rlike(r"\S"), cells).alias("value"), *folders)
        .select("value.*", *folders)
    )


def _check_same_headers(
    spark: SparkSession, files: Sequence[str], options: Mapping[str, str], header: list[str]
) -> None:
    """Spark would read every file's columns by position."""
    size = 8 * sum(len(name) + 4 for name in header) + 4096

    def check(file: str) -> None:
        for row in _records(_sample(Location(spark, file), options, size)[0], options)[:1]:
            if [name.strip() for name in row] != header:
                raise BigOpsError(
                    f"The files' headers differ: {file} has {row[:10]}, and the first has "
                    f"{header[:10]}. Score them one at a time."
                )

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, files[1:]))


def read_json(
    spark: SparkSession, paths: list[str], first: Location, given: Mapping[str, str]
) -> OpenInput:
    text = _sample(first, given, _SAMPLE_BYTES)[0].lstrip()
    is_array = text.startswith("[")
    options = {"multiline": str(is_array), **given, "columnnameofcorruptrecord": _RAW}
    _check_one_object(spark, paths, options)
    df = spark.read.options(**options).json(paths)
    problems = _undecoded([F.to_json(F.struct("*"))], given) if df.columns else []
    if _RAW in df.columns and "mode" not in given:
        advice = "For one JSON document over several lines, pass --option multiLine=true."
        problems.append(_unread("A line is not a JSON object:", advice))
    names = [name for name in df.columns if name != _RAW]
    if not (names or text):
        raise BigOpsError(f"{first} has no rows, so its columns are unknown.")
    if not names:
        raise BigOpsError(
            f"Found no JSON object with a key: the input starts with {text[:40]!r}. "
            "For one JSON document over several lines, pass --option multiLine=true."
        )
    order: list[str] = []
    with suppress(ValueError, TypeError, RecursionError):  # Spark sorts the keys by name.
        order += json.JSONDecoder().raw_decode(text.lstrip("[ \t\r\n"))[0]
    names.sort(key=lambda name: order.index(name) if name in order else len(order))
    return OpenInput(df, "jsonl", names, problems)


def _check_one_object(spark: SparkSession, paths: list[str], options: Mapping[str, str]) -> None:
    """Spark reads the first JSON value of a line, or of a file, and drops the others."""
    whole, glued = _is_on(options, "multiline"), r"[\]}]\s*[\[{]"
    lines = spark.read.options(**options).text(paths, wholetext=whole)
    without_strings = F.regexp_replace("value", r'"(?:[^"\\]++|\\.)*+"', "")
    if found := lines.where(F.col("value").rlike(glued) & without_strings.rlike(glued)).head():
        advice = "Leave out multiLine." if whole else "Put each on a line of its own."
        raise BigOpsError(f"One JSON value follows another in {found.value[:80]!r}. {advice}")
