"""Heavy nodes on whole batches, beside the interpreter and beside the same class row by row."""

from multiprocessing.pool import ThreadPool

import numpy as np
import pytest
from pyspark.sql import functions as F

import bigops as bo
from bigops.backends.jvm import list_batch_nodes
from bigops.primitives.trees.ensemble import tree_ensemble
from bigops.spark.columns.schema import spark_type
from bigops.spark.jvm import application
from tests.backends.jvm.compare import check
from tests.primitives.forests import categories, full_forest, random_forest, score
from tests.spark.helpers import cells, configured, frame, physical_plan
from tests.spark.relational import stored

x, k = bo.Input("x", "float32", (4,)), bo.Input("k", "int64")
FOREST = full_forest(np.random.default_rng(0), 120, 4, features=4)
ROWS = np.random.default_rng(1).standard_normal((12, 4), np.float32)
SCORES = [score(row, **FOREST)[0] for row in ROWS]
SHARE = bo.Graph([x, k], {"y": tree_ensemble(x, **FOREST)[0] + bo.cast(60 // k, "float32")})
COMPILED = {"spark.sql.codegen.fallback": False, "spark.sql.codegen.factoryMode": "CODEGEN_ONLY"}


def in_batches(df):
    return "batches of" in physical_plan(df)


def assert_batched(spark, inputs, outputs):
    graph = bo.Graph(inputs, {f"y{i}": y for i, y in enumerate(outputs)})
    columns = [f"CAST(NULL AS {spark_type(v.type).simpleString()}) AS {v.name}" for v in inputs]
    assert "on batches of rows" in graph.explain(spark.range(1).selectExpr(*columns), engine="jvm")


@pytest.fixture(scope="module")
def table(spark, tmp_path_factory):
    df = frame(spark, "x array<float>, k long, unused int", ROWS.tolist(), [1] * 12, [0] * 12)
    return stored(df, tmp_path_factory.mktemp("rows"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_forests_of_every_kind_on_several_batches(spark, dtype):
    rng, v = np.random.default_rng(2), bo.Input("v", dtype, (4,))
    shapes = [(4, 1, "sum"), (14, 2, "sum"), (5, 3, "min"), (5, 1, "max")]
    forests = [
        random_forest(rng, dtype, *s, trees=30, sets=sets) for s in shapes for sets in (0, 1)
    ]
    forests += [{**f, "width": 1, "column": 0 * f["column"]} for f in forests[:2]]
    rows = [*rng.choice(categories(dtype), (900, 4)).tolist(), None, [1.0]]
    outputs = [tree_ensemble(v, **forest) for forest in forests]
    outputs.append(tree_ensemble(bo.stack([v, -v]), **forests[0]))
    assert_batched(spark, [v], outputs)
    check(spark, {v: rows}, outputs)


@pytest.mark.parametrize(("trees", "depth"), [(130, 6), (121, 8), (120, 10)])
def test_features_with_hundreds_of_cuts(spark, trees, depth):
    rng = np.random.default_rng(depth)
    forest = full_forest(rng, trees, depth, features=4)
    rows = rng.choice(np.append(forest["threshold"], [np.nan] * 900), (700, 4)).astype("float32")
    assert_batched(spark, [x], [tree_ensemble(x, **forest)])
    check(spark, {x: rows.tolist()}, [tree_ensemble(x, **forest)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_wait_between_a_networks_layers(spark, dtype):
    rng, v, word = (
        np.random.default_rng(3),
        bo.Input("v", dtype, (2, 90)),
        bo.Input("word", "string"),
    )
    first, second = (rng.normal(size=s).astype(dtype) / 9 for s in [(90, 131), (131, 90)])
    hidden = bo.relu(v @ first) * bo.cast(12 // k, dtype)
    outputs = [hidden @ second + v, first.T @ v[0], bo.is_null(k)]
    outputs.append(bo.string_hash(word, bo.cast(outputs[0][0, 0] * 0, "int32")))
    if application.has_vector_api(spark):
        assert_batched(spark, [v, k, word], outputs)
    rows = [*rng.normal(size=(137, 2, 90)).tolist(), None, [[1.0]]]
    data = {v: rows, k: ([1, 2, 0, None, 3] * 28)[:139], word: [None, *map(str, range(138))]}
    check(spark, data, outputs, close=True)


def test_a_ragged_value_cannot_wait():
    tokens = bo.Input("tokens", "float32", (None,))
    y = tree_ensemble(x, **FOREST)[0]
    for outputs, count in [({"y": bo.sum(tokens) * y}, 0), ({"y": y}, 1)]:
        assert len(list_batch_nodes(bo.Graph([x, tokens], outputs)._function, True)) == count


def test_pruning_pushdown_order_and_caches_are_as_without_batches(spark, table):
    wanted = [each + 60 for each in SCORES]
    with configured(spark, {"spark.sql.maxMetadataStringLength": 999, **COMPILED}):
        scored = SHARE.transform(table).where("i > 2 AND y > 0").select("i", "y")
        plan = physical_plan(scored)
        assert in_batches(scored) and "GreaterThan(i,2)" in plan and "unused" not in plan
        assert scored.collect() == list(enumerate(wanted))[3:]
        both = SHARE.transform(SHARE.transform(table, outputs={"y": "z"}))
        assert cells(both, "y", "z") == [wanted, wanted]
    cached = SHARE.transform(table).cache()
    assert "InMemory" in physical_plan(SHARE.transform(table)) and cells(cached, "y") == wanted
    cached.unpersist()


@pytest.mark.parametrize("source", ["whole", "filtered", "joined", "shuffled"])
def test_a_shuffle_may_follow_batches_of_cached_rows(spark, table, source):
    cached = table.withColumn("kept", F.lit(source)).cache()
    rows = {
        "whole": cached,
        "filtered": cached.where("k > 0"),
        "joined": cached.join(cached.select("i"), "i"),
        "shuffled": cached.repartition(2),
    }[source]
    total = SHARE.transform(SHARE.transform(rows, outputs={"y": "z"})).agg(F.sum("y") + F.sum("z"))
    assert in_batches(total)
    with ThreadPool(1) as pool:  # It once planned again for ever.
        ((found,),) = pool.apply_async(total.collect).get(120)
    assert found == pytest.approx(2 * (sum(SCORES) + 12 * 60))
    cached.unpersist()


def test_a_bad_row_or_a_failing_source_past_a_limit_is_never_met(spark, table):
    first = [(each + 60,) for each in SCORES[:5]]
    for divisor in ("IF(i = 7, 0, 1)", "IF(i = 7, raise_error('broken'), 1)"):
        scored = SHARE.transform(table.withColumn("k", F.expr(divisor))).select("y")
        assert in_batches(scored) and scored.take(5) == first
        with pytest.raises(Exception, match=r"divided by zero|broken"):
            scored.collect()


def test_each_row_keeps_the_name_of_its_file(spark, table, tmp_path):
    table.write.partitionBy("i").parquet(str(tmp_path / "parts"))
    files = spark.read.parquet(str(tmp_path / "parts")).coalesce(1)
    scored = SHARE.transform(files).select("i", "y", F.input_file_name().alias("file"))
    assert in_batches(scored)
    assert [f"i={row.i}/" in row.file for row in scored.collect()] == [True] * 12


def test_a_udf_gets_batches_in_a_projection_and_single_rows_elsewhere(spark, table):
    SHARE.register(spark, "share")
    projected = table.selectExpr("i", "share(x, k) AS y")
    nested = table.selectExpr("i", "IF(i >= 0, share(x, k), NULL) AS y")
    assert in_batches(projected) and not in_batches(nested)
    assert cells(projected, "y") == cells(nested, "y") == [each + 60 for each in SCORES]


def test_a_stream_gets_batches(spark, table, tmp_path):
    table.write.parquet(str(tmp_path / "in"))
    stream = SHARE.transform(spark.readStream.schema(table.schema).parquet(str(tmp_path / "in")))
    writer = stream.writeStream.option("checkpointLocation", str(tmp_path / "state"))
    query = writer.trigger(availableNow=True).start(str(tmp_path / "out"))
    query.awaitTermination()
    assert "batches of" in query._jsq.explainInternal(False)
    assert cells(spark.read.parquet(str(tmp_path / "out")), "y") == [s + 60 for s in SCORES]
