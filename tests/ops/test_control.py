import numpy as np
import pytest

import bigops as bo
from bigops import T, nn, ops


def run(make, rows, dtype="int64", **options):
    x = bo.Input("x", dtype)
    return bo.Graph([x], {"y": make(x)}).run({"x": rows}, **options)


def spy(seen):
    return ops.operation(lambda x: (seen.extend(x.tolist()), x)[1])


def test_each_side_of_a_switch_sees_its_own_rows_only():
    seen = [], []

    def routed(x):
        odd, even = ops.Switch()(x, x % 2 == 0)
        return ops.Merge()(spy(seen[0])(odd) * 10, -spy(seen[1])(even))

    assert run(routed, [1, 2, None, 3, 4])["y"].tolist() == [10, -2, None, 30, -4]
    assert seen == ([1, 3], [2, 4])


def test_switches_nest_and_carry_tables():
    def routed(x):
        low, high = ops.Switch()(T(x, x * x), x > 0)
        small, large = ops.Switch()(high, high[1] > 5)
        return ops.Merge()(low, nn.MapTable(bo.negative)(small), T(large[2], large[1]))

    first, second = run(routed, [-1, 2, 7])["y"]
    assert (first.tolist(), second.tolist()) == ([-1, -2, 49], [1, -4, 7])


def test_the_gradient_follows_the_edge_that_a_row_took():
    def slope(x):
        no, yes = ops.Switch()(x, x > 0)
        return bo.grad(ops.Merge()(no * (x + 3), bo.sqrt(yes)), [x])[0]

    assert run(slope, [4, 0, -1], "float64")["y"].tolist() == [0.25, 3, 1]


def test_two_arrivals_at_a_merge_are_a_bad_row():
    found = run(lambda x: ops.Merge()(ops.Switch()(x, x > 0)[2], x), [0, 1], on_error="null")
    assert found["y"].tolist() == [0, None]
    assert "more than one input arrived" in found["_error"][1]


def test_case_without_a_default_makes_a_bad_row():
    found = run(lambda x: ops.Case([bo.abs, bo.negative])(x, x), [0, 1, 2, -1], on_error="null")
    assert found["y"].tolist() == [0, -1, None, None]
    assert "index 2 is out of range" in found["_error"][2]
    assert ops.Case([bo.abs], bo.negative).forward(T(-1, 5)) == -5


def test_a_branch_that_is_not_taken_cannot_fail_even_on_constants():
    guarded = ops.If(ops.IndicatorCol(2), lambda _: np.zeros(2, np.float32))
    assert guarded.forward(T(False, [99])).tolist() == [0, 0]


def test_while_keeps_a_tables_keys_and_takes_modules():
    loop = ops.While(ops.Less(), nn.ParallelTable(ops.TensorOp() * 2, nn.Identity()))
    assert loop.forward(T(value=3, limit=20)) == T(value=24, limit=20)


def test_a_row_that_reaches_max_iterations_says_so():
    found = run(ops.While(lambda x: x > 0, lambda x: x - 1, 3), [3, 4], on_error="null")
    assert found["y"].tolist() == [0, None]
    assert "max_iterations=3" in found["_error"][1]


def test_a_failed_assert_is_a_bad_row():
    def guarded(x):
        return ops.Assert("the age {is} negative.")(x >= 0, T(x, x + 1))[2]

    found = run(guarded, [1, -1, None], on_error="null")
    assert found["y"].tolist() == [2, None, None]
    assert found["_error"].tolist() == [None, "Assert: the age {is} negative.", None]
    with pytest.raises(bo.BadRowError, match="does not hold"):
        ops.Assert().forward([True, False])
