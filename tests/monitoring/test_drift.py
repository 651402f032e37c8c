import numpy as np
import pandas as pd
import pytest

import bigops as bo


def psi(before, now, buckets):
    shares = (np.mean(np.equal.outer(rows, buckets), 0).clip(1e-4) for rows in (before, now))
    before, now = shares
    return np.sum((now - before) * np.log(now / before))


def test_each_column_gets_its_index_its_nulls_and_its_new_categories(spark):
    rng = np.random.default_rng(0)
    prices, cities = rng.normal(size=200), ["Oslo"] * 150 + ["Lima"] * 49 + ["Bern"]
    later = [*(rng.normal(size=80) + 1).tolist(), *[None] * 20]
    moved = ["Oslo"] * 60 + ["Pune"] * 9 + ["it's"] * 20 + ["Bern"] + [None] * 10
    schema = "`unit.price` double, city string"
    before = spark.createDataFrame(zip(prices.tolist(), cities, strict=True), schema)
    now = spark.createDataFrame(zip(later, moved, strict=True), schema)
    others = "*", "true AS flag", "current_date() AS day", "uuid() AS code"
    report = bo.drift_report(before.selectExpr(*others, "1 AS label"), now.selectExpr(*others))
    assert list(report.index) == ["unit.price", "city", "flag", "code"]

    cuts = np.quantile(prices, np.arange(1, 10) / 10)
    deciles = np.digitize(prices, cuts), [*np.digitize(later[:80], cuts), *[-1] * 20]
    places = ([{"Oslo": 0, "Lima": 1, None: 2}.get(c, 3) for c in r] for r in (cities, moved))
    expected = [psi(*deciles, np.arange(-1, 10)), psi(*places, np.arange(4)), 0, 0]
    assert report.psi.tolist() == pytest.approx(expected)
    assert report.nulls_before.tolist() == [0] * 4
    assert report.nulls_now.tolist() == pytest.approx([0.2, 0.1, 0, 0])
    assert report.new_categories.tolist()[:3] == [[], ["it's", "Pune"], []]
    assert len(report.new_categories["code"]) == 50


def test_no_rows_have_no_index(spark):
    some = spark.range(4).selectExpr("id", "string(id % 2) AS side")
    for pair in (some, some.limit(0)), (some.limit(0), some):
        assert bo.drift_report(*pair).psi.isna().all()


@pytest.mark.parametrize(
    "now, message",
    [("string(id) AS id", "was bigint and is string"), ("array(id) AS id", "select its elements")],
)
def test_columns_that_cannot_be_compared_are_refused(spark, now, message):
    with pytest.raises(bo.GraphError, match=message):
        bo.drift_report(spark.range(3), spark.range(3).selectExpr(now))


def test_the_plot_has_the_largest_drift_on_top():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    numbers = {"psi": [0.7, 0.02, np.nan], "nulls_before": 0.0, "nulls_now": [0.3, 0, 0]}
    report = pd.DataFrame({**numbers, "new_categories": [["$^$"], [], []]}, ["$_$", "b", "c"])
    figure = bo.plot_drift(report)
    figure.canvas.draw()
    index = figure.axes[0]
    assert [text.get_text() for text in index.get_yticklabels()] == ["c", "b", "$_$"]
    assert [bar.get_width() for bar in index.patches][1:] == [0.02, 0.7]
    pyplot.close(figure)
