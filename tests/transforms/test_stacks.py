"""Columns that cannot affect an output are not read, and those that can still are."""

import math

import numpy as np
import pytest

import bigops as bo
from bigops.core.columns import from_rows
from bigops.core.function import Function, inline
from bigops.core.types import TensorType
from bigops.data.feeds import Feed
from bigops.planner.bindings import Binding, bind_columns
from bigops.primitives.trees.ensemble import tree_ensemble
from bigops.transforms.simplify import simplify
from tests.backends.numba.compare import outcome

WIDTH, ROWS = 8, 24
ALL, SCALE = list(range(WIDTH)), np.arange(1.0, WIDTH + 1)
x = bo.Input("x", "float64", (WIDTH,))


def stumps(features, *tested):
    """One tree for each tested position."""
    count = len(tested)
    children = [[[3 * i + 1, 3 * i + 2], [2 * i, 0], [2 * i + 1, 0]] for i in range(count)]
    return tree_ensemble(
        features,
        roots=np.arange(0, 3 * count, 3, np.int32),
        feature=np.array([[at, -1, -1] for at in tested], np.int32).ravel(),
        threshold=np.zeros(3 * count),
        equality=np.zeros(3 * count, bool),
        missing=np.ones(3 * count, bool),
        children=np.array(children, np.int32).reshape(-1, 2),
        values=2.0 ** np.arange(2 * count)[:, None],
        column=np.zeros(count, np.int32),
        width=1,
        combine="sum",
    )


def columns_read(outputs, nullable=(), seed=0):
    """The columns of `x` that stay, once the results have been found equal to the whole stack's."""
    scalar, rng = TensorType("float64"), np.random.default_rng(seed)
    feeds = [Feed(f"c{i}", scalar, found="float64", nullable=i in nullable) for i in ALL]
    function = simplify(Function((x,), tuple(outputs)))
    narrow, kept = bind_columns(function, [Binding(tuple(feeds), joined=True)])
    cells = [*rng.normal(0, 3, 30), math.nan, math.inf]
    columns = [
        from_rows([None if i in nullable and rng.random() < 0.2 else np.array(v) for v in own])
        for i, own in enumerate(rng.choice(cells, (WIDTH, ROWS)))
    ]
    parts = tuple(bo.Input(feed.name, "float64") for feed in feeds)
    whole = Function(parts, tuple(inline(function, [bo.stack(parts)])))
    assert [v.shape for v in narrow.results] == [v.shape for v in whole.results]
    np.testing.assert_equal(
        outcome(narrow, [columns[i] for i in kept], ROWS), outcome(whole, columns, ROWS)
    )
    return kept


scaled = (x - SCALE) / SCALE
CASES = {
    "elements": ([x[1] + x[-2]], [1, 6]),
    "a slice of a slice": ([bo.sum(x[2:][::2][1:])], [4, 6]),
    "trees": ([stumps(x, 5, 2, 5)], [2, 5]),
    "a scaler before trees": ([stumps(scaled, 7, 1)], [1, 7]),
    "an imputer and a cast": ([bo.cast(bo.where(bo.isnan(x), SCALE, x), "float32")[3:5]], [3, 4]),
    "a batch axis": ([stumps(bo.reshape(scaled, (1, -1)) * 2, 0, 3)], [0, 3]),
    "two transformers side by side": ([stumps(bo.concat([scaled[4:], -x[:4]]), 0, 5)], [1, 4]),
    "a matrix's column": ([bo.exp(bo.reshape(x, (2, 4)).T)[1]], [1, 5]),
    "broadcasting": ([(x[:2, None] * x[None, 4:])[1, 2:]], [1, 6, 7]),
    "two outputs": ([scaled[0], stumps(scaled, 6)], [0, 6]),
    "a reduction": ([(x / bo.sum(x))[0]], ALL),
    "a zero weight, which keeps NaN": ([x @ np.eye(WIDTH)[0]], ALL),
    "a cast that may fail": ([bo.cast(x, "int32")[0]], ALL),
    "a part that may fail": (
        [bo.concat([x[:3], bo.check(x[5:], x[5] > 0, "no")])[0]],
        [0, 5, 6, 7],
    ),
    "an index out of range": ([bo.take(x, bo.asarray([0, 4]) * 2)], ALL),
    "an index from the data": ([bo.take(x, bo.argmax(x[:2]))], ALL),
    "a branch": ([bo.cond(x[0] > 0, bo.sin, bo.cos, scaled[2:4])], [0, 2, 3]),
}


@pytest.mark.parametrize("case", CASES)
def test_only_the_columns_that_matter_are_read(case):
    outputs, wanted = CASES[case]
    assert columns_read(outputs) == wanted


@pytest.mark.parametrize("case", CASES)
def test_a_column_that_may_be_null_stays_and_makes_the_result_null(case):
    outputs, wanted = CASES[case]
    assert columns_read(outputs, nullable=[2]) == sorted({*wanted, 2})


@pytest.mark.parametrize(
    ("found", "wanted", "options", "kept"),
    [
        ("float64", "float32", {"nan": True}, [0]),
        ("float64", "float32", {}, [0, 1]),
        ("int32", "int64", {"nullable": False}, [0]),
        ("int64", "int32", {"nullable": False}, [0, 1]),
        ("decimal", "int64", {"nullable": False}, [0, 1]),
    ],
)
def test_a_column_stays_if_reading_it_may_give_a_null_or_a_bad_row(found, wanted, options, kept):
    a, b = (bo.Input(name, wanted) for name in "ab")
    binding = Binding((Feed("c", TensorType(wanted), found=found, **options),))
    assert bind_columns(Function((a, b), ((bo.stack([a, b]) * 2)[0],)), [binding] * 2)[1] == kept


def test_random_pipelines_keep_their_results():
    def step(rng, v, other):
        size = v.shape[0]
        return [
            lambda: v[rng.integers(size) :],
            lambda: v[:: int(rng.choice([-1, 2]))],
            lambda: bo.take(v, rng.integers(-size, size, rng.integers(1, 6))),
            lambda: bo.concat([v, other, np.ones(2)]),
            lambda: v * rng.normal(size=size) + other[0],
            lambda: bo.where(v > 0, v, other[-1:]),
            lambda: bo.reshape((v[:, None] - other[:2]).T, -1),
            lambda: bo.stack([v[-1], other[0]]),
            lambda: bo.cast(bo.cast(v, "int8"), "float64"),
            lambda: bo.concat([stumps(v, *rng.integers(size, size=2)), other]),
        ][rng.integers(10)]()

    dropped = 0
    for seed in range(150):
        rng, values = np.random.default_rng(seed), [x]
        for _ in range(6):
            values.append(step(rng, values[-1], values[rng.integers(len(values))]))
        outputs = [values[-1][0], values[rng.integers(1, 7)][-2:]]
        dropped += columns_read(outputs, rng.integers(WIDTH, size=seed % 3).tolist(), seed) != ALL
    assert dropped > 75
