import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import bigops as bo
from tests.spark.helpers import cells, counted_jobs, frame, physical_plan

x, year = bo.Input("X", "float32", (2,)), bo.Input("year", "float32")
GRAPH = bo.Graph([x, year], {"y": bo.softmax(x) * year})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("files") / "data"
    parts = [
        "year=2020/day=2020-01-31/tag=a%2Fb",
        "year=7/day=2021-02-01/tag=__HIVE_DEFAULT_PARTITION__",
    ]
    for n, part in enumerate(parts):
        columns = {
            "i": np.arange(4, dtype=np.uint8) + 4 * n,
            "x": pa.array([[0, 1], None, [1], [np.nan, 2]], pa.large_list(pa.float64())),
            "name": pa.array(["007", None, "é", ""]).dictionary_encode(),
            "price": [Decimal("1.50")] * 4,
        }
        (root / part).mkdir(parents=True)
        pq.write_table(pa.table(columns), root / part / "part.parquet", row_group_size=3)
    (root / "_SUCCESS").write_text("not Parquet")
    return root


def test_the_result_is_that_of_reading_and_transforming(spark, folder):
    keep = ["i", "name", "price", "year", "day", "tag"]
    with counted_jobs(spark) as jobs:
        found = GRAPH.transform_files(spark, folder, keep, on_error="null")
    wanted = GRAPH.transform(spark.read.parquet(str(folder)), on_error="null")
    assert not jobs and "FileScan" not in physical_plan(found)
    assert found.dtypes == wanted.select(*keep, "y", "_error").dtypes
    assert str(cells(found, *found.columns)) == str(cells(wanted, *found.columns))
    assert cells(found, "day")[0] == datetime.date(2020, 1, 31)


def test_any_pyarrow_file_system_will_do(spark, folder):
    inside = fs.SubTreeFileSystem(str(folder.parent), fs.LocalFileSystem())
    found = bo.Graph([year], {"y": year}).transform_files(spark, "data", ["i"], filesystem=inside)
    assert cells(found, "y") == [2020] * 4 + [7] * 4


def test_packed_files_with_dataset_values_and_timestamps(spark, tmp_path):
    moment = datetime.datetime(2020, 5, 6, 7, 8, 9)
    df = frame(spark, "x array<int>, t timestamp", [[1, 2], [3, 6]], [moment, None])
    bo.pack(df, "x", "int8", (2,)).write.parquet(path := str(tmp_path / "packed"))
    graph = bo.Graph([x], {"y": x - bo.rows.mean(x)})
    assert cells(graph.transform_files(spark, path, ["i"]), "y") == [[-1, -2], [1, 2]]
    assert cells(graph.transform_files(spark, path, ["i", "t"]), "t") == [moment, None]


def test_mistakes_are_named(spark, folder, tmp_path):
    with pytest.raises(bo.GraphError, match="no column 'id'"):
        GRAPH.transform_files(spark, folder, ["id"])
    with pytest.raises(bo.GraphError, match="Cannot read Parquet"):
        GRAPH.transform_files(spark, tmp_path / "absent")
    (tmp_path / "cut.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(bo.GraphError, match=r"cut\.parquet is not a whole Parquet file"):
        GRAPH.transform_files(spark, tmp_path)
