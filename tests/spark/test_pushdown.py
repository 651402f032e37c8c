"""A graph runs on the rows of its DataFrame, whatever Spark's optimiser does round it."""

import pytest

import bigops as bo
from tests.spark.helpers import ENGINES, cells, configured, frame, physical_plan
from tests.spark.relational import REMOVALS, stored

k = bo.Input("k", "int64")
SHARE = bo.Graph([k], {"y": 12 // k})


@pytest.fixture(scope="module")
def rows(spark, tmp_path_factory):
    df = frame(spark, "k long, unused int", [3, 0, -4, 6], [0] * 4)
    return stored(df, tmp_path_factory.mktemp("pushdown"))


@pytest.mark.parametrize("engine", ["catalyst", "jvm"])
@pytest.mark.parametrize("step", REMOVALS)
def test_a_filter_on_an_output_stays_above_what_removed_a_bad_row(rows, step, engine):
    scored = SHARE.transform(REMOVALS[step](rows, [1]), engine=engine)
    assert cells(scored.where("y > 0"), "y") == [4, 2]


@pytest.mark.parametrize("engine", ["catalyst", "jvm"])
def test_rows_past_a_limit_are_not_scored(spark, engine):
    df = spark.range(2, numPartitions=2).selectExpr("1 - id AS k")
    for first in (df.limit(1), df.orderBy("k").offset(1)):
        assert SHARE.transform(first, engine=engine).groupBy().sum("y").first()[0] == 12


@pytest.mark.parametrize("engine", ["catalyst", "jvm"])
def test_a_guard_holds_without_whole_stage_code(rows, engine):
    graph = bo.Graph([k], {"y": 12 // k, "z": 24 // k})
    with configured(rows.sparkSession, {"spark.sql.codegen.wholeStage": False}):
        scored = graph.transform(rows.where("k != 0"), engine=engine)
        assert cells(scored.where("y > 0 AND z > 0"), "z") == [8, 4]


@pytest.mark.parametrize("engine", [engine for engine in ENGINES if engine != "arrow"])
def test_other_filters_and_the_choice_of_columns_reach_the_scan(rows, engine):
    scored = SHARE.transform(rows, engine=engine).where("i > 1 AND y > 0").select("i", "y")
    with configured(rows.sparkSession, {"spark.sql.maxMetadataStringLength": 999}):
        plan = physical_plan(scored)
    assert "GreaterThan(i,1)" in plan and "unused" not in plan
    assert cells(scored, "y") == [2]


def test_a_lookup_that_cannot_fail_is_a_plain_projection(rows):
    graph = bo.Graph([k], {"y": bo.lookup(k, [3, 6], [1.5, 2.5], 0.0)})
    assert "Generate" not in physical_plan(graph.transform(rows, engine="jvm"))
