"""What all the lines of CSV files show: line breaks in cells, misplaced quotes, decimal commas."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from bigops.cli.text_files import is_on
from bigops.core.errors import BigOpsError

# Where a line leaves the reader.
_OUTSIDE, _IN_QUOTES, _MISPLACED = range(3)
_CHUNK_BITS: Final = 16


@dataclass(frozen=True)
class Survey:
    """needs_multiline: whether the files cannot be split between tasks at their line ends.

    last_cell_has_return: whether a quoted cell at the end of a row ends in a carriage return.
    has_marks: whether a cell may be a number with a decimal comma or with groups of digits.
    """

    needs_multiline: bool
    last_cell_has_return: bool
    has_marks: bool


def escape_regex(text: str) -> str:
    """For Java's patterns, also inside a class."""
    return "".join(rf"\x{{{ord(mark):x}}}" for mark in text)


def survey_lines(
    spark: SparkSession, paths: list[str], options: Mapping[str, str], line_end: str
) -> Survey:
    """One pass over the text, and a second if a line ends in quotes."""
    is_wide = "\0" in "\n".encode(options.get("encoding", "utf-8")).decode("latin-1")
    reader = spark.read.options(**{"linesep": line_end[-1], **options})
    if is_wide:  # Only the CSV reader can split UTF-16 into lines.
        whole = {"header": "false", "multiline": "true", "quote": "", "sep": "\uffff"}
        lines = reader.options(**whole).schema("value string").csv(paths)
    else:
        lines = reader.text(paths)
    line, quote = F.col("value"), escape_regex(options.get("quote", '"')[:1])
    comma = rf"{quote}[\d.+\h-]*\d,\d" if options["sep"] == "," else r"\d,\d"
    ((unclosed, returns, last_return, marks),) = lines.select(
        F.bool_or(_state_after(line, options, _OUTSIDE) != _OUTSIDE),
        F.bool_or(line.contains(options.get("quote", '"')[:1]) & line.rlike(r"\r[^\r]|\n")),
        F.bool_or(line.rlike(rf"\r{quote}\r*\z")),
        F.bool_or(line.rlike(rf"{comma}|\d['\u2019\h&&[^\t]]\d{{3}}|\d\.\d{{3}}\.\d{{3}}")),
    ).collect()
    if unclosed and "unescapedquotehandling" not in options:
        _check_quotes(lines, options)
    return Survey(bool(unclosed or returns or is_wide), bool(last_return and quote), bool(marks))


def _state_after(line: Column, options: Mapping[str, str], state: int) -> Column:
    if not (mark := options.get("quote", '"')[:1]):
        return F.lit(state)
    quote, escape, sep = map(escape_regex, (mark, options["escape"][:1], options["sep"]))
    escaped = quote * 2 if escape in ("", quote) else f"{escape}.?"
    spaces = rf"(?:(?!{sep})[ \t])*+"
    opening = spaces * is_on(options, "ignoreleadingwhitespace") + quote
    open_cell = f"{opening}(?:[^{quote}{escape}]++|{escaped})*+"
    cell = f"(?:{open_cell}{quote}{spaces}|(?!{opening})(?:(?!{sep}).)*+)"
    before = rf"(?s)\A(?:{cell}{sep})*+"
    plain = ~line.contains(mark)
    if state == _IN_QUOTES:
        line = F.concat(F.lit(mark), line)
    elif comment := options.get("comment"):
        plain |= line.startswith(comment)
    return (
        F.when(plain, state)
        .when(line.rlike(rf"{before}{cell}\r*+\z"), _OUTSIDE)
        .when(line.rlike(rf"{before}{open_cell}\z"), _IN_QUOTES)
        .otherwise(_MISPLACED)
    )


def _check_quotes(lines: DataFrame, options: Mapping[str, str]) -> None:
    """Spark would take the rows after a stray quote for the rest of its cell.

    Tasks do not know whether a line starts in quotes. So each gives a digit for where it ends in
    either case, and the driver follows those in order.
    """
    line, place = F.col("value"), ["file", "block", "chunk"]
    lines = lines.where(line.contains(options.get("quote", '"')[:1])).select(
        line,
        F.col("_metadata.file_path").alias("file"),
        F.col("_metadata.file_block_start").alias("block"),
        F.monotonically_increasing_id().alias("number"),
    )
    lines = lines.withColumn("chunk", F.shiftright("number", _CHUNK_BITS))
    digit = _state_after(line, options, _OUTSIDE) + 3 * _state_after(line, options, _IN_QUOTES)
    pairs = F.sort_array(F.collect_list(F.struct("number", digit.cast("string").alias("digit"))))
    chunks = lines.groupBy(*place).agg(F.array_join(pairs["digit"], "")).collect()
    state, opener = _OUTSIDE, ("", 0, 0, 0)
    for file, block, chunk, digits in sorted(chunks):
        if state != _OUTSIDE and (state == _MISPLACED or file != opener[0]):
            break
        for at, found in enumerate(map(int, digits)):
            if state == _OUTSIDE:
                state, opener = found % 3, (file, block, chunk, at)
            elif state == _IN_QUOTES:
                state = found // 3
    if state == _OUTSIDE:
        return
    for name, value in zip(place, opener, strict=False):
        lines = lines.where(F.col(name).eqNullSafe(F.lit(value)))
    shown = lines.orderBy("number").limit(opener[3] + 1).collect()[-1].value[:80]
    raise BigOpsError(
        f"A quote is out of place or never closed, in the row {shown!r} of {unquote(opener[0])}. "
        "If quotes are written as \\\", pass --option 'escape=\\'. "
        "If they are plain text, pass --option quote=."
    )
