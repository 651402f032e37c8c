"""Finding the header of a CSV file, and from it how the file is written."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Final

from pyspark.sql import SparkSession

from bigops.cli.columns import finds_all
from bigops.cli.errors import note
from bigops.cli.request import Request
from bigops.cli.text_files import SAMPLE_BYTES, is_on, read_sample
from bigops.core.errors import BigOpsError, format_count
from bigops.storage.hadoop import open_location

_MOST_TITLE_ROWS: Final = 50
_SEPARATORS: Final = ",;\t|"
_SEP_LINE: Final = re.compile(r'\s*"?sep=(.)"?\1*[ \t]*[\r\n]', re.I)
_QUOTED: Final = re.compile(r'"[^"]*"')


@dataclass(frozen=True)
class Header:
    """The reader's `options`, the rows `above` the header, and the header's own `cells`.

    Without a header, `cells` is the first row of values.
    """

    options: dict[str, str]
    above: list[list[str]]
    cells: list[str]
    line_end: str

    @property
    def names(self) -> list[str]:
        return [name.strip() * is_on(self.options, "header") for name in self.cells]

    @property
    def top(self) -> list[list[str]]:
        """The rows before the first row of values."""
        return [*self.above, *[self.cells] * is_on(self.options, "header")]


def find_header(
    spark: SparkSession,
    files: Sequence[str],
    given: Mapping[str, str],
    request: Request,
    wanted: Sequence[str],
) -> Header:
    """It is the first row, or the one below some titles that names the `wanted` columns."""
    samples = (read_sample(open_location(spark, file), given, SAMPLE_BYTES) for file in files)
    text = next((sample for sample in samples if sample.strip()), "")
    skip = request.skip_rows
    if declared := _SEP_LINE.match(text):  # Excel's way to name the separator.
        given, skip = {"sep": declared[1], **given}, skip or 1
    if not (header := _header_at(text, given, skip)):
        raise BigOpsError(f"{request.source} has no rows, not even a header.")
    if is_on(header.options, "header") and not finds_all(wanted, header.names):
        others = filter(None, (_header_at(text, given, row) for row in range(_MOST_TITLE_ROWS)))
        if found := next((other for other in others if finds_all(wanted, other.names)), None):
            if request.skip_rows or not _are_titles(found.above[skip:], found, text):
                raise BigOpsError(
                    f"The header is not the row {header.names[:5]}, but {found.names[:5]}. If no "
                    f"row above that is to be scored, pass --skip-rows {len(found.above)}."
                )
            note(f"Passed over {format_count(len(found.above), 'row')} above the header.")
            header = found
    _check_same_headers(spark, files[1:], header, given)
    return header


def count_filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _are_titles(rows: Sequence[list[str]], header: Header, text: str) -> bool:
    """Whether none of them could be a row of values."""
    width = count_filled(header.cells)
    if width == 1:  # A title is known by its words, and only above numbers.
        below = _read_rows(text, header.options, len(header.above) + 2)[len(header.above) + 1 :]
        words = [bool(re.search(r"[^\W\d_]{2}", "".join(row))) for row in (*rows, *below)]
        return words == [True] * len(rows) + [False]

    def is_title(row: list[str]) -> bool:
        has_number = any(re.fullmatch(r"\s*[-+]?[\d.,]*\d\s*", cell) for cell in row)
        is_partial = count_filled(row) < width and not (has_number and len(row) >= width)
        return is_partial or count_filled(row) == 1 or bool(re.match(r"\s*#|.*:\s*$", row[0]))

    return all(map(is_title, rows))


def _header_at(text: str, given: Mapping[str, str], row: int) -> Header | None:
    options = _guess_dialect(text, given, row)
    rows = _read_rows(text, options, row + 1)
    end = re.search(r"\r*\n|\r", _QUOTED.sub("", text).lstrip())
    return (
        Header(options, rows[:row], rows[row], end[0][-2:] if end else "\n") if rows[row:] else None
    )


def _guess_dialect(text: str, given: Mapping[str, str], row: int) -> dict[str, str]:
    """The reader's options: those `given`, and for the rest what the header shows."""
    options = {"header": "true", "escape": '"', **given}
    lines = (line[0] for line in re.finditer(r'(?:"[^"]*"|[^\r\n])+', text))
    filled = (line for line in lines if line.strip(" "))
    bare = _QUOTED.sub("", next(itertools.islice(filled, row, None), ""))
    sep = options.get("sep") or max(_SEPARATORS, key=bare.count)
    options["sep"] = sep = sep.replace("\\t", "\t")
    if sep in bare and bare.count(sep) == bare.count(f"{sep} "):
        options.setdefault("ignoreleadingwhitespace", "true")
    return options


def _read_rows(text: str, options: Mapping[str, str], count: int) -> list[list[str]]:
    """The first rows that Spark will find in `text`."""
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
        skipinitialspace=is_on(options, "ignoreleadingwhitespace"),
    )
    csv.field_size_limit(SAMPLE_BYTES)
    rows = ([cell.replace("\x1f", options["sep"]) for cell in row] for row in reader)
    filled = (row for row in rows if len(row) > 1 or count_filled(row))
    return list(itertools.islice(filled, count))


def _check_same_headers(
    spark: SparkSession, files: Sequence[str], first: Header, given: Mapping[str, str]
) -> None:
    """Spark would read every file's columns by position."""
    size = 8 * sum(len(cell) + 4 for row in first.top for cell in row) + 4096

    def describe(header: Header) -> tuple[list[str], list[bool]]:
        filled = [bool(count_filled(row)) for row in header.above]
        return header.names * is_on(header.options, "header"), filled

    def check(file: str) -> None:
        text = read_sample(open_location(spark, file), given, size)
        other = _header_at(text, first.options, len(first.above))
        if other and (other.line_end == "\r") != (first.line_end == "\r"):
            raise BigOpsError(f"Only some files' lines end in CR. Score {file} on its own.")
        if text.strip() and (not other or describe(other) != describe(first)):
            raise BigOpsError(
                f"The files' headers differ, or the rows above them: {file} has "
                f"{other.names[:10] if other else 'none'}, and the first has {first.names[:10]}. "
                "Score them one at a time."
            )

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, files))
