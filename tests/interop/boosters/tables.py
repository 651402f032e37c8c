"""Random tables for the boosters, and comparing a graph with a model."""

import numpy as np
import pandas as pd

CITIES = ["Oslo", "Lima", "Cape Town", "Bern", "Ulm", "Rio", "Kyiv"]


def table(rng, rows=300, nulls=0.1):
    """Numbers with nulls and zeros, two categorical columns, and a constant one."""
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=rows),
            "city": pd.Categorical(rng.choice(CITIES, rows), sorted(CITIES)),
            "unit price": np.round(rng.normal(size=rows)) * 0.3,
            "zip": pd.Categorical(rng.choice([7, 1000, 20, 5], rows), [5, 7, 20, 1000]),
            "unused": 1.0,
            "count": rng.integers(0, 9, rows),
        }
    )
    signal = frame["size"] + 2 * frame["unit price"] * (frame["count"] > 3)
    signal += 1.5 * frame["city"].isin(["Lima", "Rio", "Ulm"]) - 1.0 * frame["zip"].isin([5, 20])
    for name in ("size", "city", "unit price", "zip"):
        frame[name] = frame[name].mask(rng.random(rows) < nulls)
    return frame, signal.to_numpy() + 0.3 * rng.normal(size=rows)


def target(signal, kind):
    thirds = np.digitize(signal, np.quantile(signal, [1 / 3, 2 / 3]))
    return {
        "real": signal,
        "positive": np.exp(signal / 3),
        "share": 1 / (1 + np.exp(-signal)),
        "two": (signal > 0) * 1,
        "three": thirds,
        "words": np.array(["low", "mid", "high"])[thirds],
        "pair": np.c_[signal, signal**2],
        "labels": np.c_[signal > 0, np.abs(signal) > 1] * 1,
    }[kind]


def on_thresholds(rng, frame, thresholds):
    """The table with most numbers on a threshold, or next to it in float32 or float64."""
    at = np.array([*thresholds, 0, -0.0, 1e-36, -1e-36, -float(np.float32(1e-35))], np.float64)
    at = at[np.abs(at) < 1e30]
    steps = [
        np.nextafter(at.astype(d), d(end)) for d in (np.float32, np.float64) for end in (-9, 9)
    ]
    near, frame = np.concatenate([at, at, *steps]), frame.copy()
    for name in ("size", "unit price"):
        frame[name] = frame[name].mask(rng.random(len(frame)) < 0.7, rng.choice(near, len(frame)))
    return frame


def columns(graph, rows):
    """The rows as a user gives them: None for a null, and categories by name."""
    if not hasattr(rows, "columns"):
        return {"features": rows}
    if len(graph.inputs) < len(rows.columns):  # An export leaves out those that it never reads.
        rows = rows[[value.name for value in graph.inputs]]
    pairs = zip(graph.inputs, rows.items(), strict=True)
    return {v.name: c.astype(object).where(c.notna(), None).tolist() for v, (_, c) in pairs}


def assert_answers(graph, rows, prediction, probability=None, tolerance=1e-5):
    found = graph.run(columns(graph, rows))
    assert list(found) == ["prediction"] + ["probability"] * (probability is not None)
    assert not any(map(np.ma.is_masked, found.values()))
    if probability is None:
        np.testing.assert_allclose(found["prediction"], prediction, tolerance, tolerance)
    else:
        np.testing.assert_allclose(found["probability"], probability, tolerance, tolerance)
        assert (
            found["prediction"].tolist() == prediction.reshape(found["prediction"].shape).tolist()
        )


def assert_as_estimator(graph, model, rows, **options):
    probability = model.predict_proba(rows) if hasattr(model, "predict_proba") else None
    assert_answers(graph, rows, model.predict(rows), probability, **options)


def contributions(graph, rows, **options):
    import bigops as bo

    return bo.attributions(graph, **options).run(columns(graph, rows))["contributions"]


def assert_damage_is_refused(path):
    """Every cut is refused, and no changed byte raises anything but bigops' own error."""
    import pytest

    import bigops as bo

    data, rng = path.read_bytes(), np.random.default_rng(0)
    for share in (0.1, 0.5, 0.9):
        path.write_bytes(data[: int(share * len(data))])
        with pytest.raises(bo.ModelError, match="damaged"):
            bo.load(path)
    refused = 0
    for _ in range(60):
        changed = np.frombuffer(data, np.uint8).copy()
        changed[rng.integers(len(data), size=4)] = rng.choice(list(b"09-\x00\x7f\xff"), 4)
        path.write_bytes(changed.tobytes())
        try:
            bo.load(path)
        except bo.ModelError:
            refused += 1
    assert refused
