"""A folder of Parquet files as Spark would see it, read with pyarrow alone."""

from __future__ import annotations

import datetime
import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Final
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs
from pyspark.sql import types as st
from pyspark.sql.pandas.types import from_arrow_type

from bigops.core.errors import GraphError

_SPARK_SCHEMA: Final = b"org.apache.spark.sql.parquet.row.metadata"
_NULL_PARTITION: Final = "__HIVE_DEFAULT_PARTITION__"
_BATCH_BYTES: Final = 4 << 20
_MOST_BATCH_ROWS: Final = 65_536
_WIDER: Final = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64()}


@dataclass(frozen=True)
class RowGroup:
    path: str
    number: int
    rows: int
    size: int


@dataclass(frozen=True)
class ParquetFolder:
    """`partitions` holds, for each file, the values of the columns that its path names."""

    filesystem: fs.FileSystem
    groups: list[RowGroup]
    partitions: dict[str, dict[str, Any]]
    partition_fields: list[st.StructField]
    schema: pa.Schema

    def fields(self) -> list[st.StructField]:
        """Spark's view of the columns. One that Spark cannot read has the type void."""
        noted = (self.schema.metadata or {}).get(_SPARK_SCHEMA)
        stored = (
            st.StructType.fromJson(json.loads(noted)).fields if noted else map(_field, self.schema)
        )
        named = {field.name for field in self.partition_fields}
        return [*(field for field in stored if field.name not in named), *self.partition_fields]

    def shares(self, count: int, exact: bool) -> list[Share]:
        """The row groups in order, as at most `count` runs of about equal size."""
        sizes = np.array([group.size + 1 for group in self.groups])
        tasks = (np.cumsum(sizes) - sizes / 2) * count // max(sizes.sum(), 1)
        runs = itertools.groupby(zip(tasks, self.groups, strict=True), key=lambda pair: pair[0])
        return [
            Share(self.filesystem, groups, {g.path: self.partitions[g.path] for g in groups}, exact)
            for groups in ([group for _, group in run] for _, run in runs)
        ]


@dataclass(frozen=True)
class Share:
    """The row groups of one task. Unless `exact`, a file may spell a name in another case."""

    filesystem: fs.FileSystem
    groups: list[RowGroup]
    partitions: dict[str, dict[str, Any]]
    exact: bool

    def batches(self, wanted: pa.Schema) -> Iterator[list[pa.Array]]:
        """The `wanted` columns. One that a file lacks is null, as in Spark."""
        fold = str if self.exact else str.lower
        for path, run in itertools.groupby(self.groups, key=lambda group: group.path):
            groups, fixed = list(run), self.partitions.get(path, {})
            row_bytes = max(group.size // group.rows + 1 for group in groups)
            rows = min(max(1, _BATCH_BYTES // row_bytes), _MOST_BATCH_ROWS)
            with self.filesystem.open_input_file(path) as stream:
                # Buffered reads keep memory at one batch, however large a row group is.
                file = pq.ParquetFile(
                    stream,
                    buffer_size=1 << 20,
                    pre_buffer=False,
                    coerce_int96_timestamp_unit="us",
                    page_checksum_verification=True,
                )
                stored = {fold(name): name for name in file.schema_arrow.names}
                names = {
                    n: stored[fold(n)] for n in wanted.names if fold(n) in stored and n not in fixed
                }
                numbers, columns = [group.number for group in groups], list(names.values())
                for batch in file.iter_batches(rows, numbers, columns, use_threads=False):
                    yield [
                        batch[names[field.name]].cast(field.type)
                        if field.name in names
                        else pa.repeat(pa.scalar(fixed.get(field.name), field.type), len(batch))
                        for field in wanted
                    ]


def open_folder(path: str, filesystem: fs.FileSystem | None = None) -> ParquetFolder:
    try:
        if filesystem is None:
            uri = re.sub(r"^s3[an]:", "s3:", path) if "://" in path else None
            filesystem, path = (
                fs.FileSystem.from_uri(uri)
                if uri
                else (fs.LocalFileSystem(), os.path.abspath(path))
            )
        files = _listed(filesystem, path)
        if not files:
            raise GraphError(f"There are no Parquet files at {path}. Check the path.")
        with ThreadPoolExecutor(16) as pool:
            footers = list(pool.map(lambda name: footer(filesystem, name), files))
    except (OSError, pa.ArrowException) as error:
        raise GraphError(f"Cannot read Parquet at {path}: {error}") from None
    groups = [group for _, found in footers for group in found]
    values, fields = _partitions([name[len(path) :] for name in files])
    return ParquetFolder(
        filesystem, groups, dict(zip(files, values, strict=True)), fields, footers[0][0]
    )


def _listed(filesystem: fs.FileSystem, path: str) -> list[str]:
    if filesystem.get_file_info(path).is_file:
        return [path]
    entries = filesystem.get_file_info(fs.FileSelector(path, recursive=True))
    hidden = re.compile(r"(^|/)(\.|_[^/=]*(/|$))")  # As Spark: _SUCCESS, but not _key=1.
    return sorted(
        e.path for e in entries if e.is_file and e.size and not hidden.search(e.path[len(path) :])
    )


def footer(filesystem: fs.FileSystem, path: str) -> tuple[pa.Schema, list[RowGroup]]:
    with filesystem.open_input_file(path) as stream:
        try:
            file = pq.ParquetFile(stream)
        except pa.ArrowInvalid as error:
            raise GraphError(
                f"{path} is not a whole Parquet file ({error}). Move it away."
            ) from None
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        # A dictionary-encoded group is far smaller than its values.
        sized = (
            RowGroup(
                path,
                i,
                g.num_rows,
                max(
                    g.total_byte_size, 4 * sum(g.column(c).num_values for c in range(g.num_columns))
                ),
            )
            for i, g in enumerate(groups)
        )
        return file.schema_arrow, [group for group in sized if group.rows]


def _field(field: pa.Field) -> st.StructField:
    def spark(found: pa.DataType) -> st.DataType:
        if pa.types.is_dictionary(found):
            return spark(found.value_type)
        if pa.types.is_struct(found):
            return st.StructType(list(map(_field, found)))
        if (
            pa.types.is_nested(found)
            and hasattr(found, "value_type")
            and not pa.types.is_map(found)
        ):
            return st.ArrayType(spark(found.value_type))
        if pa.types.is_fixed_size_binary(found):
            return st.BinaryType()
        if found == pa.uint64():
            return st.DecimalType(20, 0)
        return from_arrow_type(_WIDER.get(found, found), prefer_timestamp_ntz=True)

    try:
        return st.StructField(field.name, spark(field.type))
    except TypeError:
        return st.StructField(field.name, st.NullType())


def _partitions(paths: Sequence[str]) -> tuple[list[dict[str, Any]], list[st.StructField]]:
    """The ``name=value`` folders on each path, typed as Spark infers them."""
    pairs = ((part.split("=", 1) for part in path.split("/")[:-1] if "=" in part) for path in paths)
    values: list[dict[str, Any]] = [
        {unquote(k): unquote(v) for k, v in found if v != _NULL_PARTITION} for found in pairs
    ]
    names = (
        unquote(p.split("=", 1)[0]) for path in paths for p in path.split("/")[:-1] if "=" in p
    )
    fields = []
    for name in dict.fromkeys(names):
        holders = [found for found in values if name in found]
        for data_type, parse in _PARTITION_TYPES:
            try:
                parsed = [parse(found[name]) for found in holders]
            except (ValueError, OverflowError):
                continue
            for found, value in zip(holders, parsed, strict=True):
                found[name] = value
            fields.append(st.StructField(name, data_type))
            break
    return values, fields


def _matching(pattern: str, parse: Any) -> Any:
    def parser(text: str) -> Any:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(text)
        return parse(text)

    return parser


_PARTITION_TYPES: Final = [
    (
        st.IntegerType(),
        _matching(r"[-+]?\d+", lambda text: pa.scalar(int(text), pa.int32()).as_py()),
    ),
    (st.LongType(), _matching(r"[-+]?\d+", lambda text: pa.scalar(int(text), pa.int64()).as_py())),
    (
        st.DoubleType(),
        _matching(r"[-+]?(\d+\.\d*|\.\d+|\d{1,15})([eE][-+]?\d+)?|NaN|-?Infinity", float),
    ),
    (st.DateType(), _matching(r"\d{4}-\d\d-\d\d", datetime.date.fromisoformat)),
    (
        st.TimestampType(),
        _matching(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d)?", datetime.datetime.fromisoformat),
    ),
    (st.StringType(), str),
]
