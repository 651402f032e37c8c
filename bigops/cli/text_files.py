"""What the readers of CSV and JSON Lines share: a file's start, and messages for unread rows."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Mapping
from typing import Final

from pyspark.sql import Column
from pyspark.sql import functions as F

from bigops.core.errors import BigOpsError
from bigops.storage.hadoop import Location

SAMPLE_BYTES: Final = 1 << 20
RAW: Final = "_bigops_unread"  # Where Spark puts a line that it cannot take apart.
_ENCODING_ADVICE: Final = (
    "Name its encoding, such as --option encoding=windows-1252 or --option encoding=UTF-16."
)


def read_sample(file: Location, options: Mapping[str, str], size: int) -> str:
    """The first lines of a file."""
    data, encoding = file.head(size), options.get("encoding", "utf-8")
    try:
        text = codecs.decode(data, encoding, "replace").removeprefix("\ufeff")
    except LookupError:
        raise BigOpsError(f"There is no encoding {encoding!r}. {_ENCODING_ADVICE}") from None
    if len(data) == size:
        text = text[: max(text.rfind("\n"), text.rfind("\r")) + 1] or text[:-1]
    if "encoding" not in options and re.search("\ufffd|\0.\0", text):
        raise BigOpsError(f"{file} is not UTF-8 text. {_ENCODING_ADVICE}")
    return text


def find_undecoded(cells: Iterable[Column], options: Mapping[str, str]) -> list[Column]:
    """Spark reads a byte that is not UTF-8 as U+FFFD, without a word."""
    if "encoding" in options:
        return []
    bad = F.concat_ws("", *cells).contains("\ufffd")
    return [F.when(bad, f"A row is not UTF-8 text. {_ENCODING_ADVICE}")]


def describe_unread(before: str, after: str) -> Column:
    start = F.regexp_replace(F.substring(RAW, 1, 80), r"\p{Cntrl}", " ")
    return F.concat(F.lit(f"{before} '"), start, F.lit(f"'. {after}"))


def is_on(options: Mapping[str, str], key: str) -> bool:
    return options.get(key, "").lower() == "true"
