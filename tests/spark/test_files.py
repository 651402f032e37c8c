import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigops as bo
from tests.planner.helpers import in_python
from tests.spark.helpers import cells, frame

x, year = bo.Input("X", "float32", (2,)), bo.Input("year", "float32")
LIGHT = bo.Graph([x, year], {"y": bo.softmax(x) * year})
HEAVY = bo.Graph([x], {"y": bo.softmax(in_python(x))})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("files") / "data"
    parts = [
        "year=2020/day=2020-01-31/tag=a%2Fb",
        "year=7/day=2021-02-01/tag=__HIVE_DEFAULT_PARTITION__",
    ]
    for n, part in enumerate(parts):
        columns = {
            "i": np.arange(4, dtype=np.int8) + 4 * n,
            "byte": np.full(4, 255, np.uint8),
            "x": pa.array([[0, 1], None, [1], [np.nan, 2]], pa.large_list(pa.float64())),
            "name": pa.array(["007", None, "é", ""]).dictionary_encode(),
            "price": [Decimal("1.50")] * 4,
        }
        (root / part).mkdir(parents=True)
        pq.write_table(pa.table(columns), root / part / "part.parquet", row_group_size=3)
    (root / "_SUCCESS").write_text("not Parquet")
    return root


@pytest.mark.parametrize(
    ("graph", "keep"), [(HEAVY, ["I", "name", "price", "i", "byte"]), (LIGHT, ["i", "day", "tag"])]
)
def test_the_result_is_that_of_reading_and_transforming(spark, folder, graph, keep):
    found = graph.transform_files(spark, folder, keep, on_error="null")
    wanted = graph.transform(spark.read.parquet(str(folder)), on_error="null")
    wanted = wanted.select(*dict.fromkeys(map(str.lower, keep)), "y", "_error")
    assert found.schema == wanted.schema
    assert str(cells(found, *found.columns)) == str(cells(wanted, *found.columns))


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/00001-a.metadata.json"])
def test_the_folder_of_a_table_is_not_read_as_loose_files(spark, tmp_path, log):
    (rows := tmp_path / "t" / "data").mkdir(parents=True)
    pq.write_table(pa.table({"x": [[0.0, 0.0]]}), rows / "a.parquet")
    (tmp_path / "t" / log).parent.mkdir()
    (tmp_path / "t" / log).write_text("{}")
    for path in tmp_path, rows / "a.parquet":
        with pytest.raises(bo.GraphError, match=r"(Delta|Iceberg) table at .*/t as loose"):
            HEAVY.transform_files(spark, path)
    # Only a catalog knows the version of such an Iceberg table, and these tests have no jars.
    with pytest.raises(bo.GraphError, match=r'spark.table|spark.jars.packages="io.delta'):
        HEAVY.transform_files(spark, rows.parent)


def test_a_uri_may_escape_a_space_and_earlier_messages_stay_in_any_case(spark, tmp_path):
    pq.write_table(pa.table({"x": [[0.0, 0.0]], "_ERROR": ["old"]}), file := tmp_path / "a b")
    for engine in "auto", "pandas":
        found = HEAVY.transform_files(spark, file.as_uri(), on_error="null", engine=engine)
        assert found.collect() == [([0.5, 0.5], "old")]


def test_a_kept_column_gives_way_to_an_output_only_if_that_is_named(spark, tmp_path):
    pq.write_table(pa.table({"x": [[0.0, 0.0]], "y": [7]}), tmp_path / "a.parquet")
    with pytest.raises(bo.GraphError, match="would replace the column 'y'"):
        HEAVY.transform_files(spark, tmp_path, ["y"])
    assert HEAVY.transform_files(spark, tmp_path, ["y"], outputs={"y": "y"}).columns == ["y"]
    assert HEAVY.transform_files(spark, tmp_path).columns == ["y"]


def test_packed_files_with_dataset_values_and_timestamps(spark, tmp_path):
    moment = datetime.datetime(2020, 5, 6, 7, 8, 9)
    df = frame(spark, "x array<int>, t timestamp", [[1, 2], [3, 6]], [moment, None])
    bo.pack(df, "x", "int8", (2,)).write.parquet(path := str(tmp_path / "packed"))
    graph = bo.Graph([x], {"y": x - bo.rows.mean(x)})
    assert cells(graph.transform_files(spark, path, ["i"]), "y") == [[-1, -2], [1, 2]]
    assert cells(graph.transform_files(spark, path, ["i", "t"]), "t") == [moment, None]


def test_mistakes_are_named(spark, folder, tmp_path):
    with pytest.raises(bo.GraphError, match="no column 'id'"):
        LIGHT.transform_files(spark, folder, ["id"])
    with pytest.raises(bo.GraphError, match="no option filesystem"):
        LIGHT.transform_files(spark, folder, filesystem=None)
    with pytest.raises(bo.GraphError, match="Cannot read Parquet"):
        LIGHT.transform_files(spark, tmp_path / "absent")
    (tmp_path / "cut.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(bo.GraphError, match=r"Cannot read Parquet.*cut\.parquet"):
        LIGHT.transform_files(spark, tmp_path)
