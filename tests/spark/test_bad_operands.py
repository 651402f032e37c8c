"""With on_error="null", each reduction skips the rows on which its own operand failed."""

import pytest

import bigops as bo
from bigops.planner.settings import Settings
from bigops.spark.columns.sources import bind
from bigops.spark.reduce.dataset import SparkDataset
from tests.spark.helpers import ENGINES, cells, frame, physical_plan

k, v = bo.Input("k", "int64"), bo.Input("v", "int64", (2,))


@pytest.fixture(scope="module")
def rows(spark):
    return frame(spark, "k long, v array<long>", [0, 1, 2, 3], [[1, 2], [3, 4], [5], [6, 7]])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_failure_is_skipped_by_the_reductions_that_need_it_alone(rows, engine):
    branch = bo.switch(k, [lambda: k, lambda: 10 // (k - 1), lambda: k + 5])
    operands = [k + 1, 12 // k, 12 // (k - 1), v[0], v[k], branch, bo.fill_null(12 // k, 100)]
    graph = bo.Graph([k, v], {f"y{i}": bo.rows.sum(x) for i, x in enumerate(operands)})
    scored = graph.transform(rows, engine=engine, on_error="null")
    assert scored.first()[3:] == (10, 22, 6, 10, 5, 7, 122, None)


def test_a_loop_that_fails_spoils_no_other_operand(rows):
    down = bo.while_loop(lambda n: n > 0, lambda n: n - 1, k, max_iterations=1) + 1
    graph = bo.Graph([k], {"a": bo.rows.sum(down), "b": bo.rows.sum(2 * k)})
    assert cells(graph.transform(rows, engine="jvm", on_error="null"), "a", "b") == [
        [2] * 4, [12] * 4
    ]  # fmt: skip


@pytest.mark.parametrize("engine", ["jvm", "pandas"])
def test_all_operands_of_a_pass_share_one_stage(rows, engine):
    graph = bo.Graph([k], {f"y{i}": 12 // (k - i) for i in range(20)})
    settings = Settings(engine, on_error="null")
    dataset = SparkDataset(rows, bind(graph._signature, rows, None), settings)
    assert physical_plan(dataset._frame(graph._function)).count("Generate") == 1
