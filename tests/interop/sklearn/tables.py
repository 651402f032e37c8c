"""Tables like those that people have, and comparing a graph with the model that it came from."""

import warnings

import numpy as np
import pandas as pd

import bigops as bo

NUMBERS, WORDS = ["age", "income", "visits"], ["city", "plan"]


def customers(rows=200, seed=0, holes=0.0, unseen=False):
    """Incomes and visits repeat, so that rows lie on quantiles, bin edges and thresholds."""
    rng = np.random.default_rng(seed)
    cities = ["Oslo", "Lima", "Köln", "Bern", "Pune"] + ["Atlantis"] * unseen
    odds = np.array([8, 6, 4, 0.6, 0.4] + [3] * unseen)
    frame = pd.DataFrame(
        {
            "age": rng.normal(40, 12, rows),
            "income": rng.integers(1, 40, rows) * 0.1,
            "visits": rng.integers(0, 6 + unseen, rows),
            "city": pd.Series(rng.choice(cities, rows, p=odds / odds.sum()), dtype=object),
            "plan": pd.Categorical(rng.choice(["basic", "plus"], rows)),
            "member": rng.random(rows) < 0.4,
        }
    )
    for name in ("age", "income", "city"):
        frame.loc[rng.random(rows) < holes, name] = np.nan
    return frame


def amounts(frame):
    known = frame[NUMBERS].astype(float).fillna(0)
    noise = np.random.default_rng(len(frame)).normal(0, 0.5, len(frame))
    signal = known @ [0.05, 0.6, -0.3] + (frame.city == "Lima") * 1.5 + frame.member
    return np.exp((signal + noise).to_numpy(float) / 3)


def labels(frame, classes=2):
    y = amounts(frame)
    bins = np.digitize(y, np.quantile(y, np.linspace(0, 1, classes + 1)[1:-1]))
    return np.array(["low", "high", "top", "vip"])[bins]


def fitted(model, *data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return model.fit(*data)


def feed(X):
    """As on Spark, whatever is missing comes as a null."""
    if not isinstance(X, pd.DataFrame):
        return {"features": X}
    return {name: [None if x is pd.NA or x != x else x for x in X[name].tolist()] for name in X}


def own_answers(model, X):
    methods = {"prediction": "predict", "probability": "predict_proba"}
    if not hasattr(model, "predict"):
        methods = {"transformed": "transform"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = {k: getattr(model, m)(X) for k, m in methods.items() if hasattr(model, m)}
    return {k: v.toarray() if hasattr(v, "toarray") else np.asarray(v) for k, v in found.items()}


def assert_same(found, expected, tolerance=1e-9):
    assert set(found) == set(expected)
    for name, theirs in expected.items():
        ours = found[name]
        assert not np.ma.is_masked(ours) and np.shape(ours) == theirs.shape, name
        if np.asarray(ours).dtype.kind == "f":
            np.testing.assert_allclose(
                ours, theirs.astype(float), tolerance, tolerance, err_msg=name
            )
        else:
            assert list(ours) == theirs.tolist(), name


def agree(model, X, tolerance=1e-9, fallback=False, **options):
    """Unless a test says otherwise, every step must compile."""
    graph = bo.import_model(model, fallback=fallback, **options)
    assert_same(graph.run(feed(X)), own_answers(model, X), tolerance)
    return graph


def read_by(graph):
    return {value.name for value in graph.inputs if value in graph._function.used}


def primitives(graph):
    return [node.primitive.name for node in graph._function.walk()]
