"""Imported Spark ML models give what their own transform gives."""

import json
import shutil

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel, classification, clustering, feature, regression
from pyspark.ml.linalg import Vectors

import bigops as bo
from bigops.interop.sparkml.text import translate_pattern

SCHEMA = "age double, visits int, city string, note string, bought string, amount double"


def customers(rows, seed, cities):
    rng = np.random.default_rng(seed)
    for _ in range(rows):
        age, visits = round(rng.normal(40, 10)), int(rng.integers(5))
        city = cities[rng.integers(len(cities))]
        amount = float(np.exp(age / 40 + (city in ("Lima", "Bern")) + rng.normal() / 4))
        note = " ".join(rng.choice(["The", "café", "was", "", "très bon,", "slow"], visits))
        hole = rng.random() < 0.1
        yield (
            None if hole else float(age),
            visits,
            city,
            note,
            "yes" if amount > 4 else "no",
            amount,
        )


@pytest.fixture(scope="module")
def tables(spark):
    cities = ["Oslo", "Lima", "Bern", "Köln", "Pune"]
    train, new = customers(80, 0, cities), customers(30, 1, [*cities, "Atlantis", None])
    return [spark.createDataFrame(list(rows), SCHEMA).coalesce(1).cache() for rows in (train, new)]


def cells(rows, name):
    return [row[name].toArray() if hasattr(row[name], "toArray") else row[name] for row in rows]


def assert_same(graph, scored):
    rows = scored.collect()
    found = graph.run({value.name: cells(rows, value.name) for value in graph.inputs})
    for name, ours in found.items():
        theirs = np.array(cells(rows, name))
        assert not np.ma.is_masked(ours) and ours.shape == theirs.shape, name
        if ours.dtype == object:
            assert ours.tolist() == theirs.tolist()
        else:
            np.testing.assert_allclose(ours, theirs, 1e-9, 1e-9, err_msg=name)


def test_a_pipeline_as_a_folder_and_as_an_object(tables, tmp_path):
    train, new = tables
    label = feature.StringIndexer(inputCol="bought", outputCol="label").fit(train)
    stages = [
        label,
        feature.Imputer(inputCol="age", outputCol="years"),
        feature.StringIndexer(
            inputCols=["city", "visits"], outputCols=["c", "v"], handleInvalid="keep"
        ),
        feature.OneHotEncoder(inputCol="v", outputCol="hot", handleInvalid="keep"),
        feature.VectorAssembler(inputCols=["years", "c", "hot"], outputCol="features"),
        classification.RandomForestClassifier(numTrees=4, maxDepth=3, seed=1),
        feature.IndexToString(inputCol="prediction", outputCol="answer", labels=label.labels),
    ]
    model = Pipeline(stages=stages).fit(train)
    graph = bo.import_model(model, example=new, fallback=False, via=str(tmp_path / "model"))
    assert list(graph.outputs) == ["prediction", "probability", "answer"]
    loaded = bo.load(tmp_path / "model")
    assert {value.name for value in loaded.inputs} == {"age", "city", "visits"}
    assert_same(loaded, model.transform(new))

    shutil.rmtree(next((tmp_path / "model" / "stages").glob("2_*")))
    with pytest.raises(bo.ModelError, match="folders are missing"):
        bo.load(tmp_path / "model")


def test_feature_stages(tables):
    train, new = tables

    def on(kind, source, **options):
        return kind(inputCol=source, outputCol=f"{kind.__name__} of {source}", **options)

    stages = [
        feature.Imputer(inputCols=["age", "visits"], outputCols=["a", "v"], missingValue=0),
        feature.VectorAssembler(inputCols=["a", "v", "amount"], outputCol="x"),
        on(feature.StandardScaler, "x", withMean=True),
        on(feature.MinMaxScaler, "x", min=-1),
        on(feature.MaxAbsScaler, "x"),
        on(feature.RobustScaler, "x", withCentering=True),
        on(feature.Normalizer, "x", p=3),
        on(feature.PCA, "x", k=2),
        on(feature.PolynomialExpansion, "x", degree=3),
        on(feature.VectorSlicer, "x", indices=[2, 0]),
        on(feature.VectorIndexer, "x", maxCategories=6, handleInvalid="skip"),
        on(feature.ElementwiseProduct, "x", scalingVec=Vectors.dense(1, 0, 2)),
        feature.VarianceThresholdSelector(featuresCol="x", outputCol="varied", varianceThreshold=9),
        on(feature.Binarizer, "a", threshold=40),
        on(feature.QuantileDiscretizer, "a", numBuckets=4),
        on(feature.Bucketizer, "v", splits=[0, 2, 4]),
        feature.Tokenizer(inputCol="note", outputCol="words"),
        on(feature.HashingTF, "words", numFeatures=13),
        feature.NGram(inputCol="words", outputCol="pairs"),
        on(feature.CountVectorizer, "pairs", binary=True),
        feature.RegexTokenizer(inputCol="note", outputCol="all", pattern=r"\W", minTokenLength=2),
        feature.StopWordsRemover(inputCol="all", outputCol="kept"),
        feature.CountVectorizer(inputCol="kept", outputCol="counts"),
        on(feature.IDF, "counts"),
    ]
    model = Pipeline(stages=stages).fit(train)
    graph = bo.import_model(model, example=new, fallback=False)
    assert len(graph.outputs) == 17
    assert_same(graph, model.transform(new))


@pytest.fixture(scope="module")
def vectors(spark):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, (60, 3)) * 1.0
    y = x @ [1, 2, 0.5] + rng.random(60)
    rows = [
        (Vectors.dense(a), float(b > 2), float(b // 1.6), float(b))
        for a, b in zip(x, y, strict=True)
    ]
    return spark.createDataFrame(rows, ["features", "label", "kind", "y"]).coalesce(1).cache()


MODELS = {
    "logistic": lambda: classification.LogisticRegression(maxIter=2, threshold=0.7),
    "multinomial": lambda: classification.LogisticRegression(
        maxIter=2, labelCol="kind", regParam=0.3, elasticNetParam=1, thresholds=[0.1, 0.5, 0.4]
    ),
    "svc": lambda: classification.LinearSVC(maxIter=2),
    "network": lambda: classification.MultilayerPerceptronClassifier(layers=[3, 4, 2], maxIter=1),
    "multinomial bayes": classification.NaiveBayes,
    "bernoulli bayes": lambda: classification.NaiveBayes(modelType="bernoulli"),
    "gaussian bayes": lambda: classification.NaiveBayes(modelType="gaussian"),
    "tree": lambda: classification.DecisionTreeClassifier(labelCol="kind", maxDepth=2),
    "boosted classifier": lambda: classification.GBTClassifier(maxIter=2, maxDepth=2),
    "boosted regressor": lambda: regression.GBTRegressor(labelCol="y", maxIter=2, maxDepth=1),
    "forest": lambda: regression.RandomForestRegressor(labelCol="y", numTrees=2, maxDepth=2),
    "linear": lambda: regression.LinearRegression(labelCol="y"),
    "gamma": lambda: regression.GeneralizedLinearRegression(
        labelCol="y", family="gamma", maxIter=1
    ),
    "tweedie": lambda: regression.GeneralizedLinearRegression(
        labelCol="y", family="tweedie", variancePower=1.5, maxIter=1, offsetCol="label"
    ),
    "k-means": lambda: clustering.KMeans(k=3, maxIter=1, initMode="random", seed=3),
}


@pytest.mark.parametrize("name", MODELS)
def test_single_models(vectors, name):
    model = MODELS[name]().fit(vectors)
    assert_same(bo.import_model(model, fallback=False), model.transform(vectors))


def test_a_formula_and_the_rows_that_spark_would_skip_or_refuse(tables):
    train = tables[0].dropna()
    formula = feature.RFormula(formula="amount ~ age + city", handleInvalid="skip")
    model = Pipeline(stages=[formula, regression.LinearRegression()]).fit(train)
    graph = bo.import_model(model, fallback=False)
    assert_same(graph, model.transform(train))
    found = graph.run({"age": [30, None, 30], "city": ["Oslo", "Oslo", "Atlantis"]})
    assert found["prediction"].mask.tolist() == [False, True, True]
    strict = bo.import_model(feature.StringIndexerModel.from_labels(["Oslo"], "city", "code"))
    with pytest.raises(bo.BadRowError, match="Column 'city'"):
        strict.run({"city": ["Atlantis"]})


def test_one_error_lists_every_stage_and_option(spark):
    stages = [
        feature.SQLTransformer(statement="select * from __THIS__"),
        feature.VectorSlicer(inputCol="x", outputCol="y", names=["a"]),
        feature.DCT(inputCol="y", outputCol="z"),
    ]
    with pytest.raises(bo.ModelError, match=r"(?s)SQLTransformer.*by their names.*DCT"):
        bo.import_model(PipelineModel(stages), fallback=False)
    with pytest.raises(bo.ModelError, match="must be a fitted model"):
        bo.import_model(regression.LinearRegression())


def assert_compiled(model, df, graph=None):
    """On Spark, where the graph meets the columns' types."""
    graph = graph or bo.import_model(model, fallback=False)
    found, right = graph.transform(df).collect(), model.transform(df).collect()
    for name in graph.outputs:
        for ours, theirs in zip(cells(found, name), cells(right, name), strict=True):
            assert (ours is None) == (theirs is None), name
            np.testing.assert_allclose(
                *(np.array(c, float) for c in (ours, theirs)), 1e-12, err_msg=name
            )


def test_an_imputers_fill_takes_the_columns_type_also_after_saving(spark, tmp_path):
    kinds = ["int", "float", "decimal(6,2)", "double"]
    rows = spark.sql("SELECT explode(array(1, 2, 7, NULL)) AS x")
    df = rows.selectExpr(*(f"CAST(x AS {kind}) AS x{i}" for i, kind in enumerate(kinds)))
    model = feature.Imputer(inputCols=df.columns, outputCols=list("abcd")).fit(df)
    bo.import_model(model, fallback=False).save(tmp_path / "graph")
    assert_compiled(model, df, bo.load(tmp_path / "graph"))


def test_nulls_and_nan_are_told_apart(spark):
    df = spark.sql("SELECT explode(array(1.5D, 0D, -0.0D, 2D, NULL, double('nan'))) AS x")
    keep = {"handleInvalid": "keep"}
    stages = [
        feature.Bucketizer(splits=[-np.inf, 0, 2, np.inf], inputCol="x", outputCol="bin", **keep),
        feature.Imputer(missingValue=2, inputCol="x", outputCol="filled"),
        feature.OneHotEncoder(inputCol="x", outputCol="hot", **keep),
        feature.OneHotEncoder(inputCol="x", outputCol="part", **keep),
        feature.VectorAssembler(inputCols=["part"], outputCol="kept", **keep),
    ]
    assert_compiled(Pipeline(stages=stages).fit(df.where("x IN (0, 2)")), df)


def test_a_nan_that_an_assembler_keeps_reaches_the_prediction(spark):
    df = spark.sql("SELECT explode(array(1D, 2D, NULL)) AS x").selectExpr("*", "x AS label")
    assembler = feature.VectorAssembler(inputCols=["x"], outputCol="features", handleInvalid="keep")
    assert_compiled(
        Pipeline(stages=[assembler, regression.LinearRegression()]).fit(df.dropna()), df
    )


def test_a_string_indexer_sees_any_column_as_spark_writes_it(spark):
    df = spark.sql(
        """SELECT * FROM VALUES (0.1F, '7', '1.5', 9007199254740993, 1.50),
        (0.2F, '12', '2.0', 9007199254740992, 2.25),
        (0.3F, '07', '2', 1, NULL) AS t(a, b, c, d, e)"""
    )
    outputs = [f"{name} code" for name in df.columns]
    indexer = feature.StringIndexer(inputCols=df.columns, outputCols=outputs, handleInvalid="keep")
    graph = bo.import_model(model := indexer.fit(df.limit(2)), fallback=False)
    assert_compiled(model, df, graph)
    assert_compiled(model, df.withColumn("d", df.d.cast("double")), graph)
    given = {"a": np.float32([0.2, 0.3]), "b": ["7", "07"], "c": [2, np.nan]}
    found = graph.run(given, outputs[:3])
    assert [rows.tolist() for rows in found.values()] == [[1, 2]] * 3


@pytest.mark.parametrize(
    "pattern", ["[a-z[0-9]]+", r"\p{L}+", "[a-z&&[^e]]", r"\bx", "a*", "a++", "x$", "(?i)a"]
)
def test_a_pattern_that_java_reads_in_its_own_way_is_not_compiled(pattern):
    with pytest.raises(bo.ModelError, match="differently from Java"):
        translate_pattern(pattern)


def test_a_parameter_that_no_rule_knows_stops_the_compiling(spark, tmp_path):
    feature.Binarizer(inputCol="x", outputCol="y").save(str(tmp_path / "stage"))
    (file,) = (tmp_path / "stage" / "metadata").glob("part-*")
    saved = json.loads(file.read_text())
    file.write_text(json.dumps({**saved, "paramMap": {**saved["paramMap"], "inclusive": True}}))
    with pytest.raises(bo.ModelError, match="does not know its parameter inclusive"):
        bo.load(tmp_path / "stage", fallback=False)


def test_the_column_that_spark_calls_prediction_keeps_that_name(vectors):
    segments = clustering.KMeans(predictionCol="segment", maxIter=1, initMode="random", seed=3)
    model = Pipeline(stages=[regression.LinearRegression(labelCol="y"), segments]).fit(vectors)
    graph = bo.import_model(model, fallback=False)
    assert list(graph.outputs) == ["prediction", "segment"]
    assert_same(graph, model.transform(vectors))
