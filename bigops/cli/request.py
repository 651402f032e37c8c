"""What ``bigops run`` is asked to do, and the formats that file names stand for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Final

from bigops.core.errors import BigOpsError
from bigops.storage.table_formats import VERSIONED

OUTPUT_FORMATS: Final = ("parquet", "orc", "csv", "jsonl", *VERSIONED, "table")
FORMATS: Final = (*OUTPUT_FORMATS, "images")
IMAGES: Final = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff")
_TABLE: Final = "table:"
_EXTENSIONS: Final = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    ".orc": "orc",
    **dict.fromkeys(IMAGES, "images"),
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
    outputs: Mapping[str, str | None]
    keep: Sequence[str]
    on_error: str
    engine: str
    missing: str | None
    overwrite: bool
    partition_by: Sequence[str]
    checkpoint: str | None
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
        if not (self.source.removeprefix(_TABLE) and self.target.removeprefix(_TABLE)):
            raise BigOpsError("INPUT and OUTPUT cannot be empty. Give a path for each.")
        if self.checkpoint is not None and (self.overwrite or not self.checkpoint):
            raise BigOpsError("--checkpoint takes a folder, and adds rows. Leave out --overwrite.")
        if self.source_table and self.input_format not in (None, "table", *VERSIONED):
            raise BigOpsError("A table has a format of its own. Leave out --input-format.")

    @property
    def may_exist(self) -> bool:
        """Whether OUTPUT may be there already."""
        return self.overwrite or bool(self.checkpoint)

    @property
    def target_format(self) -> str:
        """That of an OUTPUT which is a path."""
        kind = self.output_format or (
            format_of(self.target) if extension(self.target) else "parquet"
        )
        if kind is None or kind not in OUTPUT_FORMATS:
            raise unknown_format(self.target, "--output-format", OUTPUT_FORMATS)
        return kind

    @property
    def source_table(self) -> str | None:
        return _table(self.source, self.input_format)

    @property
    def target_table(self) -> str | None:
        return _table(self.target, self.output_format)


def _table(path: str, kind: str | None) -> str | None:
    return path.removeprefix(_TABLE) if kind == "table" or path.startswith(_TABLE) else None


def extension(path: str) -> str:
    """The last extension of a file's name, but for that of its compression."""
    name = PurePosixPath(path.lower())
    return (name.with_suffix("") if name.suffix in CODECS else name).suffix


def format_of(path: str) -> str | None:
    return _EXTENSIONS.get(extension(path))


def unknown_format(path: str, option: str, formats: Sequence[str] = FORMATS) -> BigOpsError:
    return BigOpsError(
        f"Cannot tell the format of {path} from its name. Use .parquet, .orc, .csv or .jsonl, "
        f"or pass {option} with one of: {', '.join(formats)}."
    )
