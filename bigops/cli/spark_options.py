"""The options of Spark's readers and writers that take effect here. Spark ignores any other."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from typing import Final

from bigops.core.errors import BigOpsError

_ALIASES: Final = {"delimiter": "sep", "charset": "encoding", "codec": "compression"}
_READ_FILES: Final = (
    "pathGlobFilter recursiveFileLookup modifiedBefore modifiedAfter basePath timeZone "
    "ignoreCorruptFiles ignoreMissingFiles ignoredPathSegmentRegex"
)
_CSV: Final = (
    "sep encoding quote escape charToEscapeQuoteEscaping comment header lineSep nullValue "
    "emptyValue ignoreLeadingWhiteSpace ignoreTrailingWhiteSpace"
)
_TIMES: Final = "dateFormat timestampFormat timestampNTZFormat locale"
# A CSV file's cells are read as text, so its options for types and times are not among these.
_READ: Final = {
    "parquet": "mergeSchema datetimeRebaseMode int96RebaseMode",
    "orc": "mergeSchema",
    "csv": f"{_CSV} multiLine mode maxColumns maxCharsPerColumn inputBufferSize "
    "unescapedQuoteHandling",
    "json": f"{_TIMES} encoding lineSep multiLine mode primitivesAsString prefersDecimal "
    "allowComments allowUnquotedFieldNames allowSingleQuotes allowNumericLeadingZeros "
    "allowNonNumericNumbers allowBackslashEscapingAnyCharacter allowUnquotedControlChars "
    "dropFieldIfAllNull inferTimestamp samplingRatio enableDateTimeParsingFallback",
    "images": "",
}
_WRITE_FILES: Final = "compression maxRecordsPerFile timeZone"
_WRITE: Final = {
    "parquet": "",
    "orc": "",
    "csv": f"{_CSV} {_TIMES} quoteAll escapeQuotes extension",
    "json": f"{_TIMES} encoding lineSep ignoreNullFields pretty writeNonAsciiCharacterAsCodePoint",
}
_ADVICE: Final = {
    "inferschema": "Each input is read as the model's type for it.",
    "partitionby": "Pass --partition-by.",
    "mode": "To replace the output, pass --overwrite.",
}


def normalise_options(options: Mapping[str, str]) -> dict[str, str]:
    """Options under one name each. Spark ignores their case, and has two names for some."""
    found: dict[str, str] = {}
    for key, value in options.items():
        if (name := _ALIASES.get(key.lower(), key.lower())) in found:
            raise BigOpsError(f"The option {key!r} is given twice, under two names. Keep one.")
        found[name] = value
    return found


def check_read_options(kind: str, options: Mapping[str, str], is_stream: bool = False) -> None:
    """A format that is not Spark's own, such as Delta, judges its options itself."""
    if (known := _READ.get(kind := kind.replace("jsonl", "json"))) is not None:
        known = f"{known} {_READ_FILES}" + " maxFilesPerTrigger maxBytesPerTrigger" * is_stream
        _check_known("--option", options, known, kind, "reader")


def check_write_options(kind: str, options: Mapping[str, str], is_table: bool = False) -> None:
    if (known := _WRITE.get(kind := kind.replace("jsonl", "json"))) is not None:
        known = f"{known} {_WRITE_FILES}" + " path" * is_table
        _check_known("--write-option", options, known, kind, "writer")


def _check_known(flag: str, options: Mapping[str, str], known: str, kind: str, role: str) -> None:
    names = {name.lower(): name for name in known.split()}
    # Parquet's and ORC's own libraries read settings that start with their names.
    own = (f"{kind}.",) if kind in ("parquet", "orc") else ()
    for key, name in zip(options, normalise_options(options), strict=True):
        if name in names or name.startswith(own):
            continue
        close = difflib.get_close_matches(name, names, 1)
        advice = f"Did you mean {names[close[0]]}?" if close else "Leave it out."
        if "." in name:
            advice = f"For a setting of Hadoop's, pass --conf spark.hadoop.{key}=..."
        raise BigOpsError(
            f"Nothing reads {flag} {key}: it has no effect on the {kind} {role} here. "
            + _ADVICE.get(name, advice)
        )
