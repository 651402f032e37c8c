"""Plans whose stages run on different engines, and transforms that follow one another."""

import numpy as np
import pytest
from pyspark.sql import functions as F

import bigops as bo
from tests.planner.helpers import in_python
from tests.spark.helpers import cells, frame, physical_plan

k, wide = bo.Input("k", "int64"), bo.Input("wide", "int64", (512,))
WIDE = "array_repeat(k, 512) AS wide"


def cascade(heavy):
    """The JVM, then Python for the multiples of three, and then the join of the branches."""
    total = bo.sum(wide)
    return bo.cond(k % 3 == 0, lambda: heavy(total), lambda: -total)


def stages(graph, df, **options):
    heads = (line for line in graph.explain(df, **options).splitlines() if " engine, as " in line)
    return [head.split(": ")[1].split()[0] for head in heads]


def test_rows_keep_their_order_and_are_made_once_and_python_sees_only_its_own(spark):
    made = spark.sparkContext.accumulator(0)
    order = np.random.default_rng(0).permutation(300).tolist()

    def counted(i):
        made.add(1)
        return (i,)

    def thirds_only(totals):
        assert not (totals // 512 % 3).any()
        return totals + 1

    rows = spark.sparkContext.parallelize(order, 2).map(counted)
    df = spark.createDataFrame(rows, "k long").selectExpr("k", WIDE)
    graph = bo.Graph([k, wide], {"y": cascade(bo.numpy_function(thirds_only, "int64"))})
    first, second, _ = stages(graph, df)
    assert first == "jvm" and second in ("arrow", "pandas")
    scored = graph.transform(df).where("y != 7").select("k", "y")
    assert scored.collect() == [(i, -512 * i if i % 3 else 512 * i + 1) for i in order]
    assert made.value == len(order)
    (crossing,) = (line for line in physical_plan(scored).splitlines() if "EvalPython" in line)
    assert "wide" not in crossing and "array" not in crossing


def test_a_row_that_is_bad_in_any_stage_is_bad_in_all(spark):
    def picky(totals):
        if (totals == 6 * 512).any():
            raise ValueError("six")
        return totals

    y = cascade(bo.numpy_function(picky, "int64"))
    outputs = {"early": bo.sum(wide), "y": y, "late": bo.check(y, y != -1024, "two")}
    df = frame(spark, "k long", [0, 1, 2, 3, 6, 9, None])
    df = df.selectExpr("*", "array_repeat(k, IF(k = 3, 1, 512)) wide").replace(9, None, "k")
    graph = bo.Graph([k, wide], outputs)
    *found, errors = cells(graph.transform(df, on_error="null"), *outputs, "_error")
    good = [0, -512, None, None, None, None, None]
    assert found == [[0, 512, None, None, None, 9 * 512, None], good, good]
    assert [bool(error) for error in errors] == [False, False, True, True, True, False, True]
    assert errors[2] == "two" and "found [1]" in errors[3] and "six" in errors[4]
    with pytest.raises(Exception, match=r"BadRowError: Column 'wide': expected shape \[512\]"):
        graph.transform(df.where("k = 3")).collect()


@pytest.mark.parametrize("engine", ["auto", "catalyst", "jvm", "pandas"])
def test_an_expression_has_one_value_for_each_row(spark, engine):
    x = bo.Input("x", "float64")
    outputs = {"a": x, "b": bo.cond(x > 0.5, lambda: x + x, lambda: 2 * x) / 2}
    outputs["c"] = in_python(x) if engine == "auto" else bo.maximum(x, -x)
    drawn = {"x": F.expr("IF(rand() < 0.3, NULL, rand())")}
    scored = bo.Graph([x], outputs).transform(spark.range(200), drawn, engine=engine)
    rows = scored.where("a IS NULL OR a < 0.9").collect()
    assert all(row.a == row.b == row.c and (row.a or 0) < 0.9 for row in rows)
    assert len({row.a for row in rows}) > 50 and None in {row.a for row in rows}


@pytest.mark.parametrize("on_error", ["raise", "null"])
@pytest.mark.parametrize("engine", ["catalyst", "jvm"])
def test_chained_transforms_make_a_plan_of_linear_size(spark, engine, on_error):
    x = bo.Input("x", "float64")
    graph = bo.Graph([x], {"x": bo.check(bo.where(x > 2, x + 1, x + x), x > -5, "low")})
    df, sizes = spark.range(4).selectExpr("id AS i", "IF(id = 0, NULL, double(id)) AS x"), []
    for count in range(1, 9):
        df = graph.transform(df, engine=engine, on_error=on_error)
        if count in (4, 8):
            plan = df.where("x > 0")._jdf.queryExecution().optimizedPlan().toString()
            sizes.append(len("".join(plan.split())))
    assert sizes[1] < 3 * sizes[0]
    assert cells(df.where("x > 0"), "x") == [10, 11, 11]


def test_profile_times_the_stages_that_explain_names(spark):
    df = spark.range(30).selectExpr("id AS k").selectExpr("k", WIDE)
    graph = bo.Graph([k, wide], {"y": cascade(in_python)})
    shown = str(graph.profile(df))
    assert all(engine in shown for engine in stages(graph, df))
