import numpy as np

import bigops as bo
from bigops.primitives.trees.ensemble import tree_ensemble
from tests.planner.helpers import large_network
from tests.primitives.forests import full_forest

pixels = bo.Input("pixels", "float32", (8,))


def table(spark):
    return spark.range(1).selectExpr("array_repeat(1F, 8) AS pixels")


def test_it_has_the_users_names_and_says_where_and_why(spark):
    hidden = bo.relu(bo.nn.Linear(8, 4, name="encoder")(pixels))
    trees = tree_ensemble(hidden, **full_forest(np.random.default_rng(0), 200, 3, 4))
    graph = bo.Graph([pixels], {"risk": trees}, layers={"hidden": hidden})
    assert graph.explain(table(spark)).splitlines()[1:] == [
        "Output risk: jvm engine, as no row then leaves the JVM",
        "  It runs as generated Java in Spark's query, on batches of rows",
        "  Columns that it reads: pixels",
        "  Layers of the model: hidden, encoder",
        "  Work: 1 matrix product, 200 trees, 2 small operations",
    ]
    assert "tree_ensemble [jvm]" in graph.explain(table(spark), verbose=True)


def test_a_split_branch_shows_none_of_its_plumbing(spark):
    y = bo.cond(pixels[0] > 1, lambda: large_network(pixels), lambda: bo.sum(pixels))
    text = bo.Graph([pixels], {"y": y}).explain(table(spark))
    assert "from stage 1" in text and "In ONNX Runtime: 2 matrix products" in text
    assert "switch" not in text and "null" not in text


def test_five_hundred_models_fit_on_a_page(spark):
    def model(i):
        return lambda: bo.nn.Linear(8, 1, name=f"store{i}")(pixels)[0]

    y = bo.switch(bo.cast(pixels[0], "int64"), [model(i) for i in range(500)])
    text = bo.Graph([pixels], {"y": y}).explain(table(spark))
    assert len(text) < 800 and "500 matrix products" in text and "and 492 more" in text
