"""What ``bigops run`` is asked to do, and the formats that file names stand for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Final

from bigops.core.errors import BigOpsError

FORMATS: Final = ("parquet", "csv", "jsonl")
_EXTENSIONS: Final = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
}
CODECS: Final = {".gz": "gzip", ".bz2": "bzip2"}
NANOS_AS_LONG: Final = "spark.sql.legacy.parquet.nanosAsLong"


@dataclass(frozen=True)
class Request:
    """The arguments and options of ``bigops run``."""

    model: str
    source: str
    target: str
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    keep: Sequence[str]
    on_error: str
    engine: str
    overwrite: bool
    input_format: str | None
    output_format: str | None
    read_options: Mapping[str, str]
    write_options: Mapping[str, str]
    skip_rows: int
    decimal: str | None
    thousands: str | None
    progress: bool | None

    def __post_init__(self) -> None:
        if self.thousands == (self.decimal or "."):
            raise BigOpsError(f"{self.thousands!r} cannot be both marks. Pass another --decimal.")
        if not (self.source and self.target):
            raise BigOpsError("INPUT and OUTPUT cannot be empty. Give a path for each.")
        if extension(self.target) and not (self.output_format or format_of(self.target)):
            raise unknown_format(self.target, "--output-format")


def extension(path: str) -> str:
    """The last extension of a file's name, but for that of its compression."""
    name = PurePosixPath(path.lower())
    return (name.with_suffix("") if name.suffix in CODECS else name).suffix


def format_of(path: str) -> str | None:
    return _EXTENSIONS.get(extension(path))


def unknown_format(path: str, option: str) -> BigOpsError:
    return BigOpsError(
        f"Cannot tell the format of {path} from its name. Use .parquet, .csv or .jsonl, "
        f"or pass {option} with one of: {', '.join(FORMATS)}."
    )


def spark_options(options: Mapping[str, str]) -> dict[str, str]:
    """Options under one name each. Spark ignores their case, and has two names for some."""
    aliases = {"delimiter": "sep", "charset": "encoding", "codec": "compression"}
    return {aliases.get(key.lower(), key.lower()): value for key, value in options.items()}
