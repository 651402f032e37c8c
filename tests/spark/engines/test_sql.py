"""Catalyst's loops over arrays that come straight from Parquet's column vectors."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigops as bo

DTYPES = ["bool", "int8", "int16", "int32", "int64", "float32", "float64"]
ROWS = [[1, 0], None, [1, None], [], [None], [0, 0, 1]]


@pytest.mark.parametrize("dictionary", [True, False])
def test_nulls_survive_for_every_element_type(spark, tmp_path, dictionary):
    table = pa.table(
        {name: pa.array(ROWS).cast(pa.list_(pa.type_for_alias(name))) for name in DTYPES}
    )
    pq.write_table(table, path := str(tmp_path / "rows.parquet"), use_dictionary=dictionary)
    for name in DTYPES:
        x = bo.Input(name, name, (None,))
        graph = bo.Graph([x], {"y": bo.cast(x, "float64") + 1})
        rows = graph.transform(
            spark.read.parquet(path), engine="catalyst", on_error="null"
        ).collect()
        assert [row.y for row in rows] == [[2, 1], None, None, [], None, [1, 1, 2]]
        assert [i for i, row in enumerate(rows) if row._error] == [2, 4]
