"""Workers fetch wide columns from the files that Spark scans, and every row gets its own answer."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as hs
from pyspark.sql import functions as F

import bigops as bo
from bigops.core.interpreter import Batch
from bigops.spark import parquet
from bigops.spark.fetching import Cursor, Fetcher
from bigops.spark.session import own_errors

ROWS, WIDTH, NAME = 9000, 160, "the x.1"
rng = np.random.default_rng(0)
X = rng.standard_normal((ROWS, WIDTH), np.float32)
W = rng.standard_normal(WIDTH, np.float32)
x = bo.Input(NAME, "float32", (WIDTH,))
GRAPH = bo.Graph([x], {"y": bo.numpy_function(lambda rows, w=W: rows @ w, "float32")(x)})
COLUMN = f"`{NAME}`"
ROUGH = {17: None, 4000: [1.0], 8999: [None] * WIDTH}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three partitions, with awkward names, uneven row groups and a few rough rows."""
    root = tmp_path_factory.mktemp("fetch") / "50% of é+#?"
    for part, ids in enumerate(np.split(np.arange(ROWS), 3)):
        values = pa.array([ROUGH.get(i, X[i]) for i in ids], pa.list_(pa.float32()))
        table = pa.table({"id": ids, NAME.upper() if part == 1 else NAME: values})
        (root / f"part={part}").mkdir(parents=True)
        path = root / f"part={part}" / "rows.parquet"
        pq.write_table(table, path, 700 * (part + 1), use_dictionary=False)
    return str(root.parent / "50%*")


@pytest.fixture
def df(spark, folder):
    return spark.read.schema(f"id long, `{NAME}` array<float>").parquet(folder)


def fetches(df, graph=GRAPH, **options):
    return "workers read from the files" in graph.explain(df, **options)


def check(df, ids, scale=1, **options):
    scored = GRAPH.transform(df, on_error="null", **options)
    assert scored.columns == [*df.columns, "y", "_error"]
    rows = sorted(scored.select("id", "y", "_error").collect())
    assert [row.id for row in rows] == list(ids)
    expected = [np.nan if i in ROUGH else scale * X[i] @ W for i in ids]
    np.testing.assert_allclose(np.array([row.y for row in rows], float), expected, atol=1e-3)
    assert {row.id for row in rows if row._error} == {i for i in ids if ROUGH.get(i)}


def test_the_scan_skips_the_column_and_keeps_its_filters(df):
    plan = GRAPH.transform(df).where("id > 5").select("id", "y")._jdf.queryExecution()
    scan = plan.executedPlan().toString().split("FileScan")[1]
    assert NAME not in scan and "> 5" in scan
    assert fetches(df)
    check(df, range(ROWS))


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ("id % 1000 = 0", range(0, ROWS, 1000)),
        ("id BETWEEN 2900 AND 4500", range(2900, 4501)),
        ("part = 2 AND id > 8500", range(8501, ROWS)),
        ("id < 0", []),
    ],
)
def test_filters_pick_the_rows(df, condition, ids):
    narrowed = df.where(condition).withColumn("extra", F.lit(1)).drop("part")
    assert fetches(narrowed)
    check(narrowed, ids)


def test_files_that_are_split_between_tasks(spark, df):
    spark.conf.set("spark.sql.files.maxPartitionBytes", "700k")
    try:
        assert df.rdd.getNumPartitions() > 6
        check(df, range(ROWS))
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")


def test_a_column_that_was_changed_or_moved_crosses_from_spark(df):
    doubled = F.transform(COLUMN, lambda v: v * 2)
    changed = df.withColumn(NAME, doubled)
    assert not fetches(changed)
    check(changed, range(ROWS), scale=2)
    assert not fetches(df, inputs=[doubled.alias(NAME)])
    assert not any(map(fetches, [df.repartition(2), df.orderBy("id"), df.union(df), df.limit(5)]))
    assert not fetches(df, engine="arrow")


def test_a_column_that_crosses_is_fed_by_generated_code(df):
    plan = GRAPH.transform(df, engine="arrow")._jdf.queryExecution().executedPlan().toString()
    assert plan.split("ArrowEvalPython")[1].splitlines()[1].lstrip(" +-").startswith("*(1) Project")


def test_a_cache_and_lenient_reading_are_left_to_spark(spark, df, folder):
    assert not fetches(
        spark.read.option("IGNORECorruptFiles", True).schema(df.schema).parquet(folder)
    )
    try:
        assert not fetches(df.cache().where("id > 0"))
    finally:
        df.unpersist()


def test_a_pass_over_the_dataset_fetches_too(df):
    graph = bo.Graph([x], {"top": bo.rows.max(x)})
    top = graph.transform(df.where("id BETWEEN 100 AND 3500")).first().top
    np.testing.assert_array_equal(top, X[100:3501].max(axis=0))


def test_two_columns_in_sparks_legacy_layout_and_a_damaged_page(spark, df, tmp_path):
    both = (
        df.where(~F.col("id").isin(*ROUGH))
        .withColumn("wide", F.col(COLUMN).cast("array<double>"))
        .coalesce(1)
    )
    spark.conf.set("spark.sql.parquet.writeLegacyFormat", True)
    try:
        both.write.parquet(path := str(tmp_path / "rows"))
    finally:
        spark.conf.unset("spark.sql.parquet.writeLegacyFormat")
    stored, wide = spark.read.parquet(path), bo.Input("wide", "float32", (WIDTH,))
    same = bo.Graph([x, wide], {"same": bo.all(bo.sort(x) == bo.sort(wide))})
    assert f"from the files: {NAME}, wide" in same.explain(stored)
    assert same.transform(stored).where("same").count() == ROWS - len(ROUGH)

    (file,) = (tmp_path / "rows").glob("part-*")
    data = bytearray(file.read_bytes())
    data[len(data) * 4 // 5] ^= 1
    file.write_bytes(data)
    with pytest.raises(Exception, match=r"(?i)checksum"), own_errors():
        same.transform(stored).where("same").count()


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """Two files, in which row i holds i + 1000 times the file's number."""
    paths = [tmp_path_factory.mktemp("numbered") / "rows.parquet" for _ in range(2)]
    for number, path in enumerate(paths):
        pq.write_table(pa.table({"x": [[1000 * number + i] for i in range(100)]}), path, 23)
    return [path.as_uri() for path in paths]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(hs.lists(hs.tuples(hs.integers(0, 1), hs.integers(0, 99), hs.integers(1, 40)), min_size=1))
def test_addresses_in_any_order_find_their_rows(numbered, runs):
    addresses = [(f, row) for f, start, count in runs for row in range(start, 100)[:count]]
    array = pa.array([{"file_path": numbered[f], "row_index": row} for f, row in addresses])
    cursor, found = Cursor(pa.field("x", pa.list_(pa.int64())), True), []
    read = Fetcher("x", bo.Input("x", "int64", (1,)).type, cursor=cursor)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "_MOST_BATCH_ROWS", 10)
        while len(array):
            size = read.leading(array)
            assert 0 < len(cursor.held) <= 10
            found += read(array[:size], Batch.of(size, "raise", None))[:, 0].tolist()
            array = array[size:]
    assert found == [1000 * f + row for f, row in addresses]
