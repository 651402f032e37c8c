import pytest
from pyspark.sql import functions as F

import bigops as bo
from bigops import nn
from tests.spark.helpers import configured

score, truth = bo.Input("score", "float64"), bo.Input("truth", "float64")
GUESS = bo.Graph([score], {"truth": 2 * score})


@pytest.mark.parametrize("column", ["truth", "Truth"])
def test_an_output_replaces_a_column_only_when_told_to(spark, column):
    df = spark.sql(f"SELECT 3D AS score, 1D AS {column}")
    with pytest.raises(bo.GraphError, match=f"would replace the column '{column}'.*outputs="):
        GUESS.transform(df)
    assert GUESS.transform(df, outputs={"truth": "guess"}).first() == (3, 1, 6)
    assert GUESS.transform(df, outputs={"truth": column}).first() == (3, 6)


def test_names_that_differ_in_case_are_two_columns_where_spark_says_so(spark):
    with configured(spark, {"spark.sql.caseSensitive": True}):
        df = spark.sql("SELECT 3D AS score, 1D AS Truth, 'old' AS _ERROR")
        assert GUESS.transform(df, on_error="null").first() == (3, 1, "old", 6, None)


def test_an_output_updates_the_column_that_it_is_computed_from(spark):
    df = spark.sql("SELECT 1D AS TRUTH")
    for given in ("truth", F.col("truth"), df["TRUTH"]):
        assert GUESS.transform(df, [given]).first() == (2,)


def test_another_outputs_input_a_struct_and_an_alias_are_not_the_outputs_own(spark):
    df = spark.sql("SELECT 3D AS score, 1D AS truth")
    both = bo.Graph([score, truth], {"truth": 2 * score, "miss": score - truth})
    for act in (
        lambda: both.transform(df),
        lambda: GUESS.transform(df, [F.col("score").alias("truth")]),
        lambda: GUESS.transform(df.select(F.struct("*").alias("truth")), ["truth.score"]),
        lambda: nn.ReLU().transform(df.toDF("score", "output"), ["score"]),
    ):
        with pytest.raises(bo.GraphError, match="outputs="):
            act()


@pytest.mark.parametrize("column", ["_error", "_ERROR", "_Error"])
def test_earlier_messages_stay_whatever_the_case_of_their_column(spark, column):
    df = spark.sql(f"VALUES (1D, 'old'), (-1D, NULL), (2D, NULL) AS t(score, {column})")
    graph = bo.Graph([score], {"y": bo.check(score, score > 0, "new")})
    assert [row._error for row in graph.transform(df, on_error="null").collect()] == [
        "old", "new", None
    ]  # fmt: skip


def test_messages_take_the_place_of_no_other_data(spark):
    with pytest.raises(bo.GraphError, match="'_ERROR' is int"):
        GUESS.transform(spark.sql("SELECT 1D AS score, 7 AS _ERROR"), on_error="null")
    with pytest.raises(bo.GraphError, match="messages need"):
        GUESS.transform(spark.sql("SELECT 1D AS score"), None, {"truth": "_Error"}, on_error="null")
