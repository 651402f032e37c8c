import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

import bigops as bo

SCHEMA = "`home.town` string, age double, income double, n long"


def test_it_counts_what_pandas_counts_and_blames_no_column_that_is_filled(spark):
    rng = np.random.default_rng(0)
    choices = ["Oslo", "Paris", " paris", "Lima", None], [30.0, None], [1.0, None], [0, 1, 2, 3]
    rows = [[some[rng.integers(len(some))] for some in choices] for _ in range(200)]
    town, x, n = bo.Input("town", "string"), bo.Input("age", "float64"), bo.Input("n", "int64")
    income = bo.Input("pay", "float64")
    y = bo.lookup(town, ["Oslo", "Paris"], [1.0, 2.0], 0.0) + x + bo.fill_null(income, 0.0)
    # Its outputs have the names of columns, and one is a struct.
    graph = bo.Graph([town, x, income, n], {"income": bo.T(y=y), "n": 12 // n})
    df = spark.createDataFrame(rows, SCHEMA).withColumn("_error", F.lit("earlier"))
    found = bo.diagnose(graph, df, {"town": "home.town", "pay": F.col("income")})

    good = pd.DataFrame(rows, columns=["town", "age", "income", "n"]).query("n != 0")
    assert (found.rows, found.bad_rows) == (200, 200 - len(good))
    assert "by zero" in found.error and found.error in str(found)
    assert found.null_rows == (good.town.isna() | good.age.isna()).sum()
    causes = [("age", good.age.isna().sum()), ("home.town", good.town.isna().sum())]
    assert list(found.null_causes.items()) == causes
    assert found.unseen_rows == {"home.town": good.town.isin([" paris", "Lima"]).sum()}
    assert found.unseen_examples == {"home.town": {" paris": "Paris", "Lima": None}}
    assert 'pass missing="nan".' in str(found)


def test_an_imported_model_is_followed_through_gathered_columns(spark):
    preprocessing = pytest.importorskip("sklearn.preprocessing")
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    graph = bo.import_model(encoder.fit([[1.0, 10.0], [2.0, 20.0]]))
    df = spark.sql("VALUES (1, 10), (2, 30), (1, 30) AS t(shop, size)")
    found = bo.diagnose(graph, df, {"features": ["shop", "size"]})
    assert (found.null_rows, found.unseen_rows) == (0, {"size": 2})
    assert found.unseen_examples == {"size": {"30": None}}


def test_no_rows_give_no_findings(spark):
    x = bo.Input("id", "int64")
    graph = bo.Graph([x], {"y": bo.lookup(x, [1], [1], 0)})
    assert str(bo.diagnose(graph, spark.range(0))) == "Scored 0 rows, with 0 bad."


def test_a_mistake_is_told_in_the_users_names(spark):
    x = bo.Input("x", "string")
    graph = bo.Graph([x], {"y": x})
    with pytest.raises(bo.GraphError, match="Column 'id' holds int64"):
        bo.diagnose(graph, spark.range(1), ["id"])
    with pytest.raises(bo.GraphError, match="takes a Graph, and a Spark DataFrame"):
        bo.diagnose(graph, pd.DataFrame({"x": ["a"]}))
