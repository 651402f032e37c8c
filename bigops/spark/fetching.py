"""Letting a worker fetch a wide column from the Parquet file that Spark is scanning.

Spark copies an array to Python one element at a time. Instead it sends each row's file and
position. Its scan still picks the rows, and skips the column unless the query needs it elsewhere.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as st
from pyspark.sql.pandas.types import to_arrow_type

from bigops.core.columns import Column
from bigops.core.errors import GraphError
from bigops.core.interpreter import Batch
from bigops.spark.codec import Reader
from bigops.spark.parquet import RowGroup, Share, footer
from bigops.spark.schema import unnested
from bigops.spark.session import HAS_ARROW_UDF, case_sensitive, is_connect
from bigops.spark.sources import Source

_LEAST_SCAN_BYTES: Final = 4 << 20  # Below this, looking at the files costs what it would save.
_LEAST_ROW_BYTES: Final = 128  # Measured: an address costs as much to send as a narrower row.
_PARQUET: Final = "org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat"
_KEEP_ROWS_IN_PLACE: Final = ("Project", "Filter", "SubqueryAlias")
# With these in a field's metadata, Spark does more than look the column up by name.
_SPARKS_OWN: Final = {"parquet.field.id", "EXISTS_DEFAULT"}
_ADDRESS: Final = st.StructType().add("file_path", "string").add("row_index", "long")


class Cursor:
    """Holds one batch of one column of local files. Going forward is cheap."""

    def __init__(self, column: pa.Field, exact: bool) -> None:
        self.column, self.exact, self.uri = column, exact, ""
        self.groups: list[RowGroup] = []
        self.starts = [0]  # The first row of each group.
        self.batches: Iterator[list[pa.Array]] = iter(())
        self.held = pa.nulls(0)
        self.first = self.end = 0  # The rows that are held.

    def seek(self, uri: str, row: int) -> None:
        local, moved = fs.LocalFileSystem(), uri != self.uri
        try:
            if moved:
                self.uri, self.groups = uri, footer(local, unquote(urlsplit(uri).path))[1]
                self.starts = [0, *itertools.accumulate(group.rows for group in self.groups)]
            number = bisect.bisect(self.starts, row) - 1
            if moved or row < self.first or self.starts[number] > self.end:
                share = Share(local, self.groups[number:], {}, self.exact)
                self.batches = share.batches(pa.schema([self.column]))
                self.first = self.end = self.starts[number]
            while row >= self.end:
                (self.held,) = next(self.batches)
                self.first, self.end = self.end, self.end + len(self.held)
        except (OSError, pa.ArrowException, GraphError, StopIteration) as error:
            raise GraphError(
                f"Cannot read the column {self.column.name!r} at row {row} of {uri}: {error!r}. "
                'If the file is sound, pass engine="arrow" to let Spark read it.'
            ) from None


@dataclass(frozen=True)
class Fetcher(Reader):
    """Reads the values at a column of addresses. Each task unpickles a cursor of its own."""

    cursor: Cursor = field(kw_only=True)

    def leading(self, array: pa.Array) -> int:
        """Stop where the cursor's batch does, which bounds the bytes and spares a copy."""
        uris, rows, cursor = array.field(0), array.field(1).to_numpy(), self.cursor
        cursor.seek(uris[0].as_py(), rows[0])
        held = np.asarray(pc.equal(uris, uris[0])) & (cursor.first <= rows) & (rows < cursor.end)
        return len(held) if held.all() else int(held.argmin())

    def __call__(self, array: pa.Array, batch: Batch) -> Column:
        held, rows = self.cursor.held, array.field(1).to_numpy() - self.cursor.first
        unbroken = (np.diff(rows) == 1).all()
        return super().__call__(
            held[rows[0] : rows[-1] + 1] if unbroken else held.take(rows), batch
        )


def fetched(df: DataFrame, sources: Sequence[Source], engine: str) -> list[Source]:
    """`sources`, with addresses in place of each column that a worker reads quicker itself."""
    if engine != "auto" or not HAS_ARROW_UDF or is_connect(df.sparkSession):
        return list(sources)
    return [_fetched(df, source) or source for source in sources]


def _fetched(df: DataFrame, source: Source) -> Source | None:
    element, depth = unnested(source.data_type)
    numbers = isinstance(element, st.IntegralType | st.FloatType | st.DoubleType | st.BooleanType)
    if not (numbers and depth):  # Spark copies a binary value whole, which is as quick.
        return None
    alone = df.select(source.column)
    (found,), uri = alone.schema.fields, _first_file(alone)
    if not uri or _SPARKS_OWN & found.metadata.keys():
        return None
    column, exact = (
        pa.field(found.name, to_arrow_type(found.dataType)),
        case_sensitive(df.sparkSession),
    )
    try:
        origin = df.metadataColumn("_metadata")
        # This also finds files that only Spark can read, such as encrypted ones.
        (sample := Cursor(column, exact)).seek(uri, 0)
    except (AnalysisException, GraphError):
        return None
    if sample.held.nbytes < _LEAST_ROW_BYTES * len(sample.held):
        return None
    reader = Fetcher(**vars(source.reader), cursor=Cursor(column, exact))
    return Source(F.struct(*(origin[name] for name in _ADDRESS.names)), _ADDRESS, reader)


def _first_file(alone: DataFrame) -> str | None:
    """A file of the scan, if the one column comes unchanged from large, local Parquet files."""
    node: Any = alone._jdf.queryExecution().withCachedData()  # A cached scan is another node.
    attribute = node.output().head()
    while (kind := node.nodeName()) in _KEEP_ROWS_IN_PLACE:
        node = node.child()
    if kind != "LogicalRelation" or not node.outputSet().contains(attribute):
        return None
    files = node.relation()
    if files.getClass().getSimpleName() != "HadoopFsRelation":
        return None
    lenient = alone.sparkSession.conf.get("spark.sql.files.ignoreCorruptFiles")
    if (
        files.fileFormat().getClass().getName() != _PARQUET  # Not a subclass, such as Delta's.
        or files.sizeInBytes() < _LEAST_SCAN_BYTES
        or str(lenient).lower() == "true"
        or files.options().contains("ignoreCorruptFiles")
    ):
        return None
    listing = files.location()  # A catalog's partitions may lie anywhere, so it is another kind.
    if listing.getClass().getSimpleName() != "InMemoryFileIndex" or not all(
        root.startswith("file:") for root in listing.rootPaths().mkString("\0").split("\0")
    ):
        return None
    uri: str = files.inputFiles()[0]
    return uri
