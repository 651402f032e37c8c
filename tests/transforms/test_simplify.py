import math

import pytest

import bigops as bo
from bigops.transforms.simplify import simplify

x = bo.Input("x", "float64")


def names(*outputs):
    function = simplify(bo.Graph([x], {"y": outputs})._function)
    return sorted(node.primitive.name for node in function.walk() if node.inputs)


def test_constants_fold_and_decide_branches():
    assert names(bo.cond(bo.exp(1.0) > 2, bo.sin, bo.cos, x) * bo.sqrt(4.0)) == ["multiply", "sin"]


def test_equal_nodes_are_shared_but_the_two_zeros_are_not():
    assert names(bo.exp(x + 1), bo.exp(x + 1)) == ["add", "exp"]
    assert names(x * 0.0, x * -0.0) == ["multiply", "multiply"]


def test_unused_results_of_branches_go_with_what_feeds_them():
    a, b = bo.cond(x > 0, lambda: (bo.sin(x), bo.cos(x)), lambda: (x, x))
    kept, _ = bo.cond(x > 0, lambda: (a, bo.exp(b)), lambda: (x, x))
    assert names(kept) == ["less", "sin", "switch", "switch"]


def test_one_branch_does_not_borrow_from_another():
    k = bo.Input("k", "int64")
    y = bo.switch(k, [lambda: 0, lambda: 6 // k, lambda: 6 // k])
    assert bo.Graph([k], {"y": y}).run({"k": [0, 1, 2]})["y"].tolist() == [0, 6, 3]


def test_a_loop_keeps_only_the_state_that_is_read():
    def step(n, a, b, c):
        return n - 1, a + b, bo.sin(b), bo.cos(c)

    _, a, _, _ = bo.while_loop(lambda n, *_: n > 0, step, (x, x, x, x))
    assert names(a) == ["add", "less", "sin", "subtract", "while"]
    assert bo.Graph([x], {"a": a}).run({"x": [2.0]})["a"][0] == pytest.approx(4 + math.sin(2))
