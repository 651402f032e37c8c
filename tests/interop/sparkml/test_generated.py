"""Random pipelines on awkward tables give what Spark gives.

For a longer run with its counts, set BIGOPS_PIPELINES=200 and pass -s to pytest.
"""

import json
import math
import os
from collections import Counter

import numpy as np
from pyspark.ml import Pipeline, classification, clustering, feature, regression
from pyspark.sql import functions as F

import bigops as bo

NUMBERS = {"d": "double", "f": "float", "i": "int", "big": "bigint", "money": "decimal(8,2)"}
CATEGORIES = {"city": "string", "zip": "string", "rate": "float", "id": "bigint"}
OTHERS = {"note": "string", "y": "double", "kind": "double", "row": "int"}
WORDS = ["The", "café", "was", "", "très bon,", "slow", "😀", "İ", "a1-b2", "\n", "it's"]


def draw_table(spark, rng, count, new):
    """New rows have nulls, NaN and unseen categories in every column."""

    def pick(*items):
        return items[rng.integers(len(items) - (not new))]

    rows = []
    for row in range(count):
        d = float(np.round(rng.normal(), 1))
        cells = {
            "d": d,
            "f": pick(0.1, 0.2, 0.7, 0.0, 2.5, 0.3),
            "i": pick(0, 1, 2, 3, 7, 4),
            "big": int(rng.integers(2**24, 2**24 + 9)),
            "money": round(rng.uniform(0, 9), 2),
            "city": pick("Oslo", "Köln", "", "oslo", "Atlantis"),
            "zip": pick("10", "20", "300", "010"),
            "rate": pick(0.1, 0.2, 1.0, 0.4),
            "id": 2**53 + pick(1, 2, 3, 4),
        }
        if new and rng.random() < 0.5:
            name = rng.choice(list(cells))
            cells[name] = math.nan if name in ("d", "f") and rng.random() < 0.5 else None
        y = d + rng.random()
        note = " ".join(rng.choice(WORDS, rng.integers(1, 6)))
        rows.append({**cells, "note": note, "y": abs(y) + 0.1, "kind": float(y > 0.5), "row": row})
    schema = ", ".join(f"{n}: {kind}" for n, kind in (NUMBERS | CATEGORIES | OTHERS).items())
    cells = F.from_json(F.lit(json.dumps(rows)), f"array<struct<{schema}>>")
    return spark.range(1, numPartitions=1).select(F.inline(cells))


def draw_pipeline(rng):
    """No stage raises for a row, unless it is one that a row of the tables cannot avoid."""
    stages = []

    def pick(*items):
        return items[rng.integers(len(items))]

    def add(kind, source, **options):
        name = f"c{len(stages)}"
        given = {"inputCols" if isinstance(source, list) else "inputCol": source}
        stages.append(kind(**given, outputCol=name, **options))
        return name

    def lenient():
        return {"handleInvalid": pick("keep", "keep", "skip")}

    def number():
        name = pick(*NUMBERS)
        if rng.random() < 0.5:
            old = pick(math.nan, math.nan, 0.0)
            name = add(feature.Imputer, name, strategy=pick("mean", "median"), missingValue=old)
        match rng.integers(7):
            case 0:
                name = add(
                    feature.Bucketizer, name, splits=[-math.inf, 0, 0.2, 2, math.inf], **lenient()
                )
                return one_hot(name)
            case 1:
                return add(feature.QuantileDiscretizer, name, numBuckets=3, **lenient())
            case 2:
                return add(feature.Binarizer, name, threshold=pick(0.1, 0.2, 2.0))
            case 3:
                return one_hot(add(feature.StringIndexer, name, **lenient()))
        return name

    def one_hot(name):
        if rng.random() < 0.5:
            return name
        return add(feature.OneHotEncoder, name, handleInvalid="keep", dropLast=pick(True, False))

    def category():
        return one_hot(add(feature.StringIndexer, pick(*CATEGORIES), **lenient()))

    def text():
        if rng.random() < 0.3:
            name = add(feature.Tokenizer, "note")
        else:
            pattern, gaps = pick(
                (r"\W", True), (r"\s+|,", True), (r"(\w)+", False), (".", False), (r"\p{L}+", False)
            )
            options = {"minTokenLength": pick(0, 1, 2), "toLowercase": pick(True, False)}
            name = add(feature.RegexTokenizer, "note", pattern=pattern, gaps=gaps, **options)
        if rng.random() < 0.4:
            name = add(pick(feature.StopWordsRemover, feature.NGram), name)
        return add(feature.HashingTF, name, numFeatures=7, binary=pick(True, False))

    def formula():
        name = f"c{len(stages)}"
        where = pick("", "", " WHERE i IS DISTINCT FROM 2")
        stages.append(
            feature.SQLTransformer(statement=f"SELECT *, d * i AS {name} FROM __THIS__{where}")
        )
        return name

    parts = [
        pick(*[number] * 6, *[category] * 4, text, text, formula)() for _ in range(pick(2, 3, 4))
    ]
    name = add(feature.VectorAssembler, ["y", *dict.fromkeys(parts)], **lenient())
    if rng.random() < 0.6:
        kind, options = pick(
            (feature.StandardScaler, {"withMean": pick(True, False)}),
            (feature.MinMaxScaler, {}),
            (feature.MaxAbsScaler, {}),
            (feature.RobustScaler, {"withCentering": True}),
            (feature.Normalizer, {"p": pick(1.0, 2.0)}),
            (feature.PCA, {"k": 2}),
            (feature.PolynomialExpansion, {}),
            (feature.VectorIndexer, {"maxCategories": 3, "handleInvalid": "keep"}),
            (feature.Binarizer, {"threshold": 0.2}),
            (feature.DCT, {}),
        )
        name = add(kind, name, **options)
    classes, amounts = ({"featuresCol": name, "labelCol": label} for label in ("kind", "y"))
    sparse = {"maxIter": 3, "regParam": 0.1, "elasticNetParam": pick(0.0, 1.0)}
    model = pick(
        lambda: classification.LogisticRegression(
            **classes, **sparse, family=pick("auto", "multinomial")
        ),
        lambda: classification.LinearSVC(**classes, maxIter=2),
        lambda: classification.DecisionTreeClassifier(**classes, maxDepth=3),
        lambda: classification.RandomForestClassifier(**classes, numTrees=3, maxDepth=2, seed=1),
        lambda: classification.GBTClassifier(**classes, maxIter=2, maxDepth=2),
        lambda: classification.NaiveBayes(**classes, modelType="gaussian"),
        lambda: regression.LinearRegression(**amounts, **sparse),
        lambda: regression.GeneralizedLinearRegression(
            **amounts, family="poisson", maxIter=2, regParam=0.1
        ),
        lambda: regression.RandomForestRegressor(**amounts, numTrees=3, maxDepth=3, seed=1),
        lambda: clustering.KMeans(featuresCol=name, maxIter=1, initMode="random", seed=1),
        lambda: None,
        lambda: None,
    )()
    return [*stages, model] if model else stages


def find_difference(graph, model, df):
    right = {row.row: row for row in model.transform(df).collect()}
    found = graph.transform(df).collect()
    if [row.row for row in found] != list(range(len(found))) or len(found) != df.count():
        return "rows were dropped or moved"
    for row in (row for row in found if row.row in right):
        for name in graph.outputs:
            ours, theirs = row[name], right[row.row][name]
            if ours is None or theirs is None:
                same = ours is theirs
            else:
                theirs = theirs.toArray() if hasattr(theirs, "toArray") else theirs
                same = np.allclose(ours, np.asarray(theirs, float), 1e-6, 1e-6, equal_nan=True)
            # Rounding decides between classes that are equally probable.
            tied = "probability" in row and row.probability and abs(row.probability[0] - 0.5) < 1e-9
            if not same and not (tied and name == "prediction"):
                return f"{name} is {ours}, and Spark's is {theirs}, for {right[row.row]}"
    return None


def test_random_pipelines_give_sparks_answers(spark):
    first, count = (
        int(os.environ.get(f"BIGOPS_{n}", v)) for n, v in (("SEED", 0), ("PIPELINES", 2))
    )
    counts, wrong = Counter(), []
    for seed in range(first, first + count):
        rng = np.random.default_rng(seed)
        train, new = (draw_table(spark, rng, 40, new) for new in (False, True))
        stages = draw_pipeline(rng)
        try:
            model = Pipeline(stages=stages).fit(train)
            model.transform(new).collect()
        except Exception:
            counts["Spark itself failed"] += 1
            continue
        try:
            graph = bo.import_model(model)
        except bo.ModelError as error:
            outcome, detail = "refused", error
        else:
            reasons = graph.stages.reasons[-1:] if hasattr(graph, "stages") else None
            outcome, detail = "fell back" if reasons else "compiled", reasons
            if difference := find_difference(graph, model, new):
                outcome, detail = "wrong", difference
                wrong.append(seed)
        counts[outcome] += 1
        print(seed, outcome, detail or "", [type(stage).__name__ for stage in stages], flush=True)
    print(dict(counts))
    assert not wrong
    assert counts["compiled"] and not counts["refused"]
