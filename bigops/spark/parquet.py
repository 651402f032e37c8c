"""Reading Parquet row groups with pyarrow, where that is plainly what Spark would read."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow import fs
from pyspark.sql import types as st
from pyspark.sql.pandas.types import from_arrow_type

from bigops.core.errors import GraphError

_SPARK_SCHEMA: Final = b"org.apache.spark.sql.parquet.row.metadata"
_BATCH_BYTES: Final = 4 << 20
_MOST_BATCH_ROWS: Final = 65_536
_PLAIN: Final = (
    *(st.BooleanType, st.ByteType, st.ShortType, st.IntegerType, st.LongType),
    *(st.FloatType, st.DoubleType, st.DecimalType, st.StringType, st.BinaryType),
)


@dataclass(frozen=True)
class RowGroup:
    path: str
    number: int
    rows: int
    size: int


@dataclass(frozen=True)
class ParquetFile:
    """`fixed` are the values that the file's folders give to partition columns."""

    schema: pa.Schema
    groups: Sequence[RowGroup]
    fixed: Mapping[str, Any]

    def holds(self, field: st.StructField) -> bool:
        """Whether it has the column under this very name and type."""
        if field.name in self.fixed:
            return True
        places = self.schema.get_all_field_indices(field.name)
        # Spark moves the days of a file from before its version 3, or written as they were then.
        noted = self.schema.metadata or {}
        moved = (
            b"org.apache.spark.legacyDateTime" in noted
            or noted.get(b"org.apache.spark.version", b"3") < b"3"
        )
        kind = field.dataType
        plain = _is_plain(kind) or (isinstance(kind, st.DateType) and not moved)
        return (
            plain
            and len(places) == 1
            and _spark_type(self.schema.field(places[0]).type).simpleString() == kind.simpleString()
        )


@dataclass(frozen=True)
class Share:
    """The row groups of one task."""

    filesystem: fs.FileSystem
    groups: list[RowGroup]
    fixed: dict[str, Mapping[str, Any]]

    def batches(self, wanted: pa.Schema) -> Iterator[list[pa.Array]]:
        """The `wanted` columns, and then one that only counts the rows."""
        for path, run in itertools.groupby(self.groups, key=lambda group: group.path):
            groups, fixed = list(run), self.fixed[path]
            row_bytes = max(group.size // group.rows + 1 for group in groups)
            rows = min(max(1, _BATCH_BYTES // row_bytes), _MOST_BATCH_ROWS)
            names = [name for name in dict.fromkeys(wanted.names) if name not in fixed]
            with self.filesystem.open_input_file(path) as stream:
                # Buffered reads keep memory at one batch, however large a row group is.
                file = pq.ParquetFile(
                    stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
                )
                numbers = [group.number for group in groups]
                for batch in file.iter_batches(rows, numbers, names, use_threads=False):
                    arrays = (
                        pa.repeat(pa.scalar(fixed[field.name], field.type), len(batch))
                        if field.name in fixed
                        else batch[field.name].cast(field.type)  # Only the layout can differ.
                        for field in wanted
                    )
                    yield [*arrays, pa.nulls(len(batch))]


@dataclass(frozen=True)
class ParquetFiles:
    filesystem: fs.FileSystem
    files: Mapping[str, ParquetFile]

    @property
    def size(self) -> int:
        return sum(group.size for file in self.files.values() for group in file.groups)

    def hold(self, field: st.StructField) -> bool:
        return all(file.holds(field) for file in self.files.values())

    def shares(self, count: int) -> list[Share]:
        """The row groups in order, as at most `count` runs of about equal size."""
        every = [group for file in self.files.values() for group in file.groups]
        sizes = np.array([group.size + 1 for group in every])
        tasks = (np.cumsum(sizes) - sizes / 2) * count // max(sizes.sum(), 1)
        runs = itertools.groupby(zip(tasks, every, strict=True), key=lambda pair: pair[0])
        return [
            Share(self.filesystem, groups, {g.path: self.files[g.path].fixed for g in groups})
            for groups in ([group for _, group in run] for _, run in runs)
        ]


def local_files(uris: Sequence[str], names: Sequence[str]) -> ParquetFiles | None:
    """The files that Spark listed, unless they are elsewhere or a folder names a wanted column."""
    paths = sorted(unquote(urlsplit(uri).path) for uri in uris if uri.startswith("file:"))
    folders = {unquote(part).lower() for path in paths for part in path.split("/")[:-1]}
    keys = {folder.partition("=")[0] for folder in folders if "=" in folder}
    if (
        len(paths) < len(uris)
        or not all(map(os.path.isfile, paths))
        or keys & set(map(str.lower, names))
    ):
        return None
    try:
        return _opened(fs.LocalFileSystem(), {path: {} for path in paths})
    except (OSError, pa.ArrowException):
        return None  # Spark says what is wrong, or skips the file if it is set to.


def list_folders(filesystem: fs.FileSystem, path: str) -> list[str]:
    """The path, and those of the folders below it."""
    with suppress(OSError, pa.ArrowException):  # It is a file, or `listed_files` says why not.
        found = filesystem.get_file_info(fs.FileSelector(path, recursive=True))
        return [path, *(entry.path for entry in found if not entry.is_file)]
    return [path]


def list_names(filesystem: fs.FileSystem, folder: str) -> list[str] | None:
    with suppress(OSError, pa.ArrowException):
        return [entry.base_name for entry in filesystem.get_file_info(fs.FileSelector(folder))]
    return None


def listed_files(filesystem: fs.FileSystem, path: str) -> tuple[ParquetFiles, st.StructType]:
    """The files and the schema that pyarrow finds on a file system which Spark does not have."""
    try:
        dataset = ds.dataset(path, format="parquet", filesystem=filesystem, partitioning="hive")
        fragments = list(dataset.get_fragments())
        keys = [ds.get_partition_keys(fragment.partition_expression) for fragment in fragments]
        blank = dict.fromkeys(name for found in keys for name in found)
        files = _opened(
            filesystem, {f.path: blank | k for f, k in zip(fragments, keys, strict=True)}
        )
    except (OSError, pa.ArrowException) as error:
        raise GraphError(f"Cannot read Parquet at {path}: {error}") from None
    if not fragments:
        raise GraphError(f"There are no Parquet files at {path}. Check the path.")
    noted = (dataset.schema.metadata or {}).get(_SPARK_SCHEMA)
    written = {f.name: f for f in st._parse_datatype_json_string(noted)} if noted else {}  # type: ignore[attr-defined]
    fields = (
        written.get(f.name) or st.StructField(f.name, _spark_type(f.type)) for f in dataset.schema
    )
    return files, st.StructType(list(fields))


def _opened(filesystem: fs.FileSystem, fixed: Mapping[str, Mapping[str, Any]]) -> ParquetFiles:
    def footer(path: str) -> ParquetFile:
        with filesystem.open_input_file(path) as stream:
            file = pq.ParquetFile(stream)
        groups = []
        for i, group in enumerate(map(file.metadata.row_group, range(file.num_row_groups))):
            # A dictionary-encoded group is far smaller than its values.
            values = sum(group.column(c).num_values for c in range(group.num_columns))
            groups.append(RowGroup(path, i, group.num_rows, max(group.total_byte_size, 4 * values)))
        return ParquetFile(file.schema_arrow, [g for g in groups if g.rows], fixed[path])

    with ThreadPoolExecutor(16) as pool:
        return ParquetFiles(filesystem, dict(zip(fixed, pool.map(footer, fixed), strict=True)))


def _is_plain(kind: st.DataType) -> bool:
    if isinstance(kind, st.StructType):
        return all(_is_plain(field.dataType) for field in kind)
    return (
        _is_plain(kind.elementType) if isinstance(kind, st.ArrayType) else isinstance(kind, _PLAIN)
    )


def _spark_type(found: pa.DataType) -> st.DataType:
    """PySpark's name for an Arrow type, or void where it has none."""
    try:
        return from_arrow_type(found)
    except TypeError:
        return st.NullType()
