"""A table with null and NaN in keys and values, and what NumPy makes of it."""

import warnings
from collections import Counter

import numpy as np

import bigops as bo

rng = np.random.default_rng(5)
ROWS = 80


def _column(values, nulls):
    return [None if rng.random() < nulls else value for value in values]


DATA = {
    "shop": _column(rng.choice(["a", "b", "é", "", "e"], ROWS).tolist(), 0.1),
    "day": _column(rng.choice([-0.0, 0.0, 1.5, np.nan], ROWS).tolist(), 0.1),
    "x": _column(np.where(rng.random(ROWS) < 0.06, np.nan, rng.normal(size=ROWS)).tolist(), 0.2),
    "n": _column(rng.choice([-(2**63), 2**63 - 1, 5, -3], ROWS).tolist(), 0.2),
}
# One key has only null, and one only NaN.
for _name, _cells in zip(
    DATA, (["null", "nan"], [1.5, 1.5], [None, np.nan], [None, 1]), strict=True
):
    DATA[_name] += _cells
SCHEMA = "shop string, day double, x double, n long"
INPUTS = shop, day, x, n = [bo.Input(*field.split()) for field in SCHEMA.split(", ")]


def _vocabulary(values):
    counts = Counter(values.tolist())
    return sorted(counts, key=lambda value: (-counts[value], value))[:3]


# The reduction, the column that it reads, its oracle, and its result without rows.
SIMPLE = {
    "sum": (lambda **by: bo.rows.sum(x, **by), "x", np.sum, 0),
    "nansum": (lambda **by: bo.rows.sum(x, skip_nan=True, **by), "x", np.nansum, 0),
    "wrapped": (lambda **by: bo.rows.sum(n, **by), "n", np.sum, 0),
    "count": (lambda **by: bo.rows.count(x, **by), "x", len, 0),
    "numbers": (lambda **by: bo.rows.count(x, skip_nan=True, **by), "x", lambda v: sum(v == v), 0),
    "any": (lambda **by: bo.rows.any(x > 1, **by), "x", lambda v: any(v > 1), False),
    "all": (lambda **by: bo.rows.all(x > -1, **by), "x", lambda v: all(v > -1), True),
    "least": (lambda **by: bo.rows.min(n, **by), "n", np.min, None),
} | {
    "nan" * skip + kind: (
        lambda kind=kind, skip=skip, **by: getattr(bo.rows, kind)(x, skip_nan=skip, **by),
        "x",
        getattr(np, "nan" * skip + kind),
        None,
    )
    for kind in ("mean", "std", "min", "max")
    for skip in (False, True)
}
TENSORS = {
    "pair": (
        lambda **by: bo.rows.mean(bo.stack([x, bo.where(x > 0, x, np.nan)]), skip_nan=True, **by),
        "x",
        lambda v: [np.nanmean(v), np.nanmean(np.where(v > 0, v, np.nan))],
        None,
    ),
    "histogram": (
        lambda **by: bo.rows.histogram(x, [-1, 0, 0.5, 2], **by),
        "x",
        lambda v: np.histogram(v, [-1, 0, 0.5, 2])[0],
        [0, 0, 0],
    ),
}
GROWING = {
    "median": (lambda **by: bo.rows.quantile(x, 0.5, **by), "x", np.median, None),
    "nanquantile": (
        lambda **by: bo.rows.quantile(x, [0.1, 1], skip_nan=True, **by),
        "x",
        lambda v: np.nanquantile(v, [0.1, 1]),
        None,
    ),
    "vocabulary": (lambda **by: bo.rows.vocabulary(n, 3, **by), "n", _vocabulary, []),
}
CASES = SIMPLE | TENSORS | GROWING


def graph_of(cases, keys):
    by = {"by": tuple(value for value in INPUTS if value.name in keys)} if keys else {}
    return bo.Graph(INPUTS, {f"r_{name}": build(**by) for name, (build, *_) in cases.items()})


def check(found, cases, keys):
    """`found` has a list of cells for each output of `graph_of`."""
    labels = [[DATA[key][i] for key in keys] for i in range(len(DATA["x"]))]
    groups = [None if None in label else repr(label).replace("-0.0", "0.0") for label in labels]
    for name, (_, column, oracle, blank) in cases.items():
        for group, cell in zip(groups, found[f"r_{name}"], strict=True):
            pairs = zip(groups, DATA[column], strict=True)
            values = np.array([v for g, v in pairs if g == group and v is not None])
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                expected = None if group is None else oracle(values) if len(values) else blank
            assert (cell is None) == (expected is None), (name, group)
            if column == "n":
                assert np.asarray(cell).tolist() == np.asarray(expected).tolist(), (name, group)
            elif cell is not None:
                np.testing.assert_allclose(cell, expected, 1e-12, 1e-12, err_msg=f"{name} {group}")


def listed(array):
    """A result of `run` as cells."""
    if not isinstance(array, np.ma.MaskedArray):
        return list(array)
    return [None if np.all(gone) else row for row, gone in zip(array.data, array.mask, strict=True)]
