"""Stages that are not compiled run as their own transform, and the table stays whole."""

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel, Transformer, feature, recommendation, regression
from pyspark.sql import functions as F

import bigops as bo
from bigops.interop.sparkml import from_mlflow, stages


@pytest.fixture(scope="module")
def table(spark):
    return spark.range(12, numPartitions=1).selectExpr(
        "id",
        "double(id % 4) AS a",
        "double(id % 3) AS b",
        "map('k', id) AS more",
        "sqrt(id) AS label",
    )


def sql(statement):
    return feature.SQLTransformer(statement=statement)


class Function(Transformer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def _transform(self, df):
        return self.function(df)


@pytest.fixture(scope="module")
def regress(table):
    """The stages that predict from the columns a and c."""
    assembler = feature.VectorAssembler(inputCols=["a", "c"], outputCol="features")
    fitted = Pipeline(stages=[assembler, regression.LinearRegression()])
    return fitted.fit(table.withColumn("c", F.col("a") * F.col("b"))).stages


def column(df, name="prediction"):
    return [row[name] for row in df.collect()]


def assert_scores(graph, model, df):
    scored = graph.transform(df)
    assert scored.columns == [*df.columns, *graph.outputs]
    assert scored.select(df.columns).collect() == df.collect()
    np.testing.assert_allclose(column(scored), column(model.transform(df)), 1e-6)


FIRST_STAGES = {
    "SQL that selects by name": lambda: sql("SELECT a + 1 AS a, a * b AS c FROM __THIS__"),
    "a vector": lambda: feature.Interaction(inputCols=["a", "b"], outputCol="c"),
    "Python": lambda: Function(lambda df: df.withColumn("c", df.a - df.b).drop("id")),
}


@pytest.mark.parametrize("name", FIRST_STAGES)
def test_the_stages_after_one_that_runs_in_spark_are_compiled(name, table, regress):
    model = PipelineModel([first := FIRST_STAGES[name](), *regress])
    graph = bo.import_model(model)
    assert [value.name for value in graph.inputs] == ["a", "b"]
    assert_scores(graph, model, table)
    explained = graph.explain(table)
    assert f"{first.uid}': bigops has no rule for it" in explained
    assert "VectorAssembler" not in explained and "Output prediction" in explained
    with pytest.raises(bo.ModelError, match=f"(?s){first.uid}.*fallback=True"):
        bo.import_model(model, fallback=False)


def test_transform_files_keeps_a_column_that_is_named_by_one_string(table, regress, tmp_path):
    model = PipelineModel([FIRST_STAGES["a vector"](), *regress])
    table.write.parquet(path := str(tmp_path / "rows"))
    scored = bo.import_model(model).transform_files(table.sparkSession, path, keep="id")
    assert scored.columns == ["id", "prediction"]
    np.testing.assert_allclose(column(scored), column(model.transform(table)), 1e-6)


def test_a_last_stage_keeps_its_columns_types_and_nulls(table, regress):
    last = sql("SELECT *, IF(a > 0, date '2020-01-01', NULL) AS due FROM __THIS__")
    model = PipelineModel([sql("SELECT *, b AS c FROM __THIS__"), *regress, last])
    graph = bo.import_model(model)
    assert list(graph.outputs) == ["prediction", "due"]
    renamed = table.withColumnRenamed("a", "first").withColumn("prediction", F.lit(7))
    with pytest.raises(bo.GraphError, match="would replace"):
        graph.transform(renamed, {"a": "first"})
    scored = graph.transform(
        renamed, {"a": "first"}, {"prediction": "p", "due": "due"}, on_error="null"
    )
    assert scored.columns == [*renamed.columns, "p", "due", "_error"]
    right = model.transform(table).select(F.lit(7), "prediction", "due")
    assert scored.select("prediction", "p", "due").collect() == right.collect()


def test_a_row_that_a_stage_drops_keeps_its_place(table, regress):
    model = PipelineModel([sql("SELECT *, b AS c FROM __THIS__ WHERE a > 0 ORDER BY b"), *regress])
    twice = table.union(table)
    right = {row.id: pytest.approx(row.prediction) for row in model.transform(table).collect()}
    assert column(bo.import_model(model).transform(twice)) == [right.get(i) for i in range(12)] * 2


def test_a_formula_with_an_interaction_scores_a_stream(spark, table, tmp_path):
    rows = table.selectExpr("a", "concat('k', b) AS kind", "label")
    formula = feature.RFormula(formula="label ~ a:kind").fit(rows)
    graph = bo.import_model(formula)
    assert [value.name for value in graph.inputs] == ["a", "kind"]
    (new := rows.drop("label")).write.parquet(path := str(tmp_path / "rows"))
    scored = graph.transform(spark.readStream.schema(new.schema).parquet(path), layout="vector")
    writer = scored.writeStream.format("memory").queryName("staged").trigger(availableNow=True)
    writer.start().awaitTermination()
    right = [vector.toArray() for vector in column(formula.transform(new), "features")]
    np.testing.assert_array_equal(column(spark.table("staged"), "features"), right)


def test_als(table):
    ratings = table.selectExpr("int(a) AS user", "int(b) AS item", "label AS rating")
    blocks = {"numUserBlocks": 1, "numItemBlocks": 1}
    model = recommendation.ALS(rank=1, maxIter=1, coldStartStrategy="drop", **blocks).fit(ratings)
    new = table.selectExpr("id AS user", "1 AS item")
    right = {row.user: row.prediction for row in model.transform(new).collect()}
    assert column(bo.import_model(model).transform(new)) == [right.get(i) for i in range(12)]


ACROSS_ROWS = {
    "window": lambda: sql("SELECT *, a - avg(a) OVER () AS c FROM __THIS__"),
    "subquery": lambda: sql("SELECT *, (SELECT max(a) FROM __THIS__) AS c FROM __THIS__"),
    "named query": lambda: sql(
        "WITH t AS (SELECT *, a AS c FROM __THIS__) SELECT * FROM t LIMIT 5"
    ),
    "groups": lambda: sql("SELECT a, max(b) AS c FROM __THIS__ GROUP BY a"),
    "collected": lambda: Function(lambda df: df.withColumn("c", df.a / df.count())),
}


@pytest.mark.parametrize("name", ACROSS_ROWS)
def test_a_stage_that_looks_across_rows_is_refused(name, table):
    with pytest.raises(bo.ModelError, match="looks across rows"):
        bo.import_model(ACROSS_ROWS[name]()).transform(table)


def test_a_stage_that_multiplies_rows_is_refused(spark, table):
    with pytest.raises(bo.ModelError, match="several rows of one"):
        bo.import_model(sql("SELECT *, explode(array(a, b)) AS c FROM __THIS__"))
    others = spark.range(2).selectExpr("1D AS a", "id AS c")
    graph = bo.import_model(Function(lambda df: df.join(others, "a", "left")))
    with pytest.raises(Exception, match="several rows of one"):
        graph.transform(table).collect()


def test_a_stage_that_would_see_the_helper_column_is_refused(table):
    with pytest.raises(bo.ModelError, match="computes from all the table's columns"):
        bo.import_model(sql("SELECT *, to_json(struct(*)) AS c FROM __THIS__"))


def test_a_rule_that_disagrees_with_spark_is_not_used(table, monkeypatch):
    right = stages.RULES["Binarizer"]

    def inclusive(stage, columns):
        stage.metadata["paramMap"]["threshold"] = float(np.nextafter(2.0, 0))
        right(stage, columns)

    monkeypatch.setitem(stages.RULES, "Binarizer", inclusive)
    graph = bo.import_model(feature.Binarizer(threshold=2.0, inputCol="a", outputCol="large"))
    assert "gives 1.0 in 'large' for a row on which Spark gives 0.0" in graph.explain(table)
    assert column(graph.transform(table), "large") == [0, 0, 0, 1] * 3


class Doubling(feature.Binarizer):
    def _transform(self, df):
        return super()._transform(df).withColumn("c", 2 * F.col("c"))


def test_it_saves_with_its_stages_and_opens_only_on_trust(table, regress, tmp_path):
    model = PipelineModel([Doubling(threshold=0.5, inputCol="b", outputCol="c"), *regress])
    graph = bo.import_model(model)
    graph.save(path := tmp_path / "graph.bigops")
    with pytest.raises(bo.ModelError, match="trust=True"):
        bo.load(path)
    assert_scores(loaded := bo.load(path, trust=True), model, table)
    assert "it is a subclass" in loaded.explain(table)
    for use in (
        lambda: graph.run({"a": [1], "b": [1]}),
        graph.udf,
        lambda: graph.export_onnx(path),
    ):
        with pytest.raises(bo.GraphError, match=r"Doubling.*needs a DataFrame"):
            use()


def test_a_folder_falls_back_and_its_sql_needs_trust(table, regress, tmp_path):
    model = PipelineModel([feature.Interaction(inputCols=["a", "b"], outputCol="c"), *regress])
    model.save(str(tmp_path / "plain"))
    assert_scores(bo.load(tmp_path / "plain"), model, table)
    sql("SELECT *, -a AS prediction FROM __THIS__").save(str(tmp_path / "sql"))
    with pytest.raises(bo.ModelError, match=r"SQLTransformer.*runs code.*trust=True"):
        bo.load(tmp_path / "sql")
    assert column(bo.load(tmp_path / "sql", trust=True).transform(table)) == [0, -1, -2, -3] * 3


def test_mlflows_prediction_is_the_last_stages_if_no_column_has_that_name(regress, tmp_path):
    amount = regress[1].copy().setPredictionCol("amount")
    large = feature.Binarizer(threshold=amount.intercept, inputCol="amount", outputCol="large")
    PipelineModel([regress[0], amount, large]).save(str(tmp_path / "model"))
    found = from_mlflow(tmp_path / "model").run({"a": [0.0], "c": [0.0]})
    assert {name: rows.tolist() for name, rows in found.items()} == {
        "prediction": [0.0],
        "amount": [amount.intercept],
    }
