"""Opening CSV with Spark's reader, so that every row and cell arrives as it is written."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Final

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.cli.csv_header import Header, count_filled, find_header
from bigops.cli.csv_lines import Survey, escape_regex, survey_lines
from bigops.cli.request import Request
from bigops.cli.rows import Load, OpenInput
from bigops.cli.text_files import RAW, describe_unread, find_undecoded, is_on
from bigops.core.errors import BigOpsError, format_count
from bigops.spark.columns.names import exact_column

_MOST_WHOLE_BYTES: Final = 128 << 20
# By default Spark takes "" for a null too. These characters are reserved for a program's own use.
_NO_TEXT: Final = "\ufdd0\ufdd1"
_ROW_BITS: Final = 33  # Those of monotonically_increasing_id that count within a partition.


def read_csv(
    spark: SparkSession,
    paths: list[str],
    files: Sequence[str],
    given: Mapping[str, str],
    request: Request,
    wanted: Sequence[str],
    follow: Load | None,
) -> OpenInput:
    """Every column is text, so that those kept stay as they are."""
    header = find_header(spark, files, given, request, wanted)
    survey = survey_lines(spark, paths, header.options, header.line_end)
    options = {"nullvalue": _NO_TEXT, **header.options, "columnnameofcorruptrecord": RAW}
    fields = [f"_bigops_{i}" for i in range(len(header.cells))]
    schema = st.StructType([st.StructField(name, st.StringType()) for name in [*fields, RAW]])
    has_blanks = len(fields) == 1 and _has_blank_rows(spark, paths, options)
    if header.above and not has_blanks:
        if follow:
            raise BigOpsError("--checkpoint cannot pass over rows above a header. Remove them.")
        spark.conf.set("spark.sql.files.openCostInBytes", "1t")  # Each file starts a partition.

    def read_cells(load: Load) -> DataFrame:
        if has_blanks:
            return _with_blank_rows(load, options, schema, len(header.top))
        return _read_rows(load, options, schema, header, survey)

    df = read_cells(lambda kind, some, schema: spark.read.options(**some).load(paths, kind, schema))
    values = [F.col(name) for name in fields[: _count_columns(df, header)]]
    names = [name or f"_c{i}" for i, name in enumerate(header.names[: len(values)])]
    folders = df.columns[len(schema) :]
    misfit = describe_unread(
        f"A row does not have the header's {format_count(len(fields), 'field')}:",
        "A cell that holds the separator or a line break needs quotes. "
        "For another separator, pass --option sep=...",
    )
    columns = [*map(Column.alias, values, names), *map(exact_column, folders), F.col(RAW)]
    return OpenInput(
        df.select(columns),
        "csv",
        [*names, *folders],
        [misfit] * ("mode" not in given) + find_undecoded(map(exact_column, names), given),
        options["sep"] if survey.has_marks or options["sep"] == ";" else None,
        follow and read_cells(follow).select(columns),
    )


def _read_rows(
    load: Load, options: Mapping[str, str], schema: st.StructType, header: Header, survey: Survey
) -> DataFrame:
    """The rows below the header, but for those of bare separators, which spreadsheets leave."""
    options = {"multiline": str(survey.needs_multiline), **options}
    options["header"] = str(is_on(options, "header") and not header.above)
    strips_return = False
    if is_on(options, "multiline") and "linesep" not in options:
        # Left to find the line end itself, Spark rewrites it inside quotes. LF ends a CRLF too.
        strips_return = header.line_end != "\r" and not survey.last_cell_has_return
        options["linesep"] = "\n" if strips_return else header.line_end
    df = load("csv", options, schema)
    *fields, _ = schema.names
    if len(fields) > 1:
        filled = F.concat_ws("", *fields).rlike(r"\S")
        df = df.where(filled | (F.col(RAW).rlike(rf"[^\s\"{escape_regex(options['sep'])}]")))
    if header.above:
        row = F.monotonically_increasing_id() % (1 << _ROW_BITS)
        top = sum(len(fields) == 1 or count_filled(cells) > 0 for cells in header.top)
        df = df.withColumn(f"{RAW}_row", row)
        df = df.where((F.col(f"{RAW}_row") >= top) | (F.col("_metadata.file_block_start") > 0))
        df = df.drop(f"{RAW}_row")
    if strips_return:
        last = F.col(fields[-1])
        text = F.regexp_replace(last, r"\r+\z", "")
        is_null = last.endswith("\r") & text.isin("", options["nullvalue"])
        df = df.withColumn(fields[-1], F.when(~is_null, text))
    return df


def _count_columns(df: DataFrame, header: Header) -> int:
    """Spreadsheets leave columns at the end that have no name and no value in any row."""
    width = len(header.names)
    named = max((i + 1 for i, name in enumerate(header.names) if name), default=width)
    if named == width:
        return width
    (used,) = df.select(*(F.bool_or(F.col(n) != "") for n in df.columns[named:width])).collect()
    return max((named + i + 1 for i, has in enumerate(used) if has), default=named)


def _has_blank_rows(spark: SparkSession, paths: list[str], options: Mapping[str, str]) -> bool:
    """Whether files of one column have blank lines. They are then read whole."""
    lines = spark.read.options(**options).text(paths)
    blank = F.count_if(F.col("value").rlike(r"^[\s\x00]*$"))
    files = lines.groupBy("_metadata.file_path").agg(blank, F.sum(F.octet_length("value")))
    _, counts, sizes = zip(*files.collect(), strict=True)
    if any(counts) and (max(sizes) > _MOST_WHOLE_BYTES or "linesep" in options):
        raise BigOpsError(
            "In a file of one column a blank line is a missing value, and Spark would drop it "
            'past 128 MiB or with lineSep. Write "" for such values, or split the file.'
        )
    return any(counts)


def _with_blank_rows(
    load: Load, options: Mapping[str, str], schema: st.StructType, above: int
) -> DataFrame:
    """In one column a blank line is a missing value, but Spark's reader always drops it."""
    quote, escape, comment = (
        escape_regex(options.get(key, usual)[:1])
        for key, usual in (("quote", '"'), ("escape", ""), ("comment", ""))
    )
    inside = f"[^{quote}{escape}]++|{quote}{quote}" + f"|{escape}." * (escape not in ("", quote))
    record = rf"(?:\h*+{quote}(?:{inside})*+{quote})?" * bool(quote) + r"[^\r\n]*+"
    end = r"(?:\r*+\n|\r)"
    remarks = rf"(?:{comment}[^\r\n]*+{end})*+" * bool(comment)
    files = load("text", {**options, "wholetext": "true"}, st.StructType().add("value", "string"))
    text = F.col("value")
    if "encoding" in options:
        text = F.decode(text.cast("binary"), options["encoding"])
    top = rf"(?s)\A\uFEFF?(?:\s*+{remarks}\s*+{record}{end}?){{{above}}}"
    # Blank lines at the end are an editor's.
    text = F.regexp_replace(F.regexp_replace(text, top, ""), r"(?<![\r\n])[\r\n]*+\z", "\n")
    lines = F.regexp_extract_all(text, F.lit(rf"(?s)(?!\A\n\z)\G{remarks}({record}){end}"), 1)
    folders = list(map(exact_column, files.columns[1:]))
    cells = F.from_csv("value", schema.simpleString(), dict(options))
    return (
        files.select(F.explode(lines).alias("value"), *folders)
        .select(F.when(F.col("value").rlike(r"\S"), cells).alias("value"), *folders)
        .select("value.*", *folders)
    )
