import pytest

import bigops as bo
from bigops.core.function import Function
from bigops.primitives.math.elementwise import exp
from bigops.transforms import simplify
from bigops.transforms.passes import Pass

x = bo.Input("x", "float32", (None,))
IN_A_BRANCH = Function((x,), (bo.cond(bo.sum(x) > 0, bo.exp, bo.sin, x),))


@pytest.mark.parametrize(
    ("replacement", "complaint"),
    [
        (lambda v: [bo.cast(v, "float64")], r"it gave \[<float64"),
        (lambda v: [bo.sum(v)], r"it gave \[<float32\[\]"),
        (lambda v: [v, v], "it gave"),
        (lambda v: [v + bo.Input("n", "int64")], "GraphError: add"),
        (lambda v: [v.shape[1]], "IndexError"),
    ],
)
def test_a_faulty_pass_is_named_with_its_node(replacement, complaint):
    faulty = Pass("mine", lambda node, args: replacement(*args) if node.primitive is exp else None)
    with pytest.raises(bo.BigOpsError, match=rf"The pass 'mine' failed on exp\(.*{complaint}"):
        faulty.over(IN_A_BRANCH)


def test_a_pass_may_learn_a_size():
    known = Pass("known", lambda node, _: [bo.ones(3, "float32")] if node.inputs else None)
    assert known.over(Function((x,), (bo.exp(x),))).results[0].shape == (3,)


def test_simplify_says_which_of_its_passes_failed(monkeypatch):
    monkeypatch.setattr(simplify, "fold_node", lambda node, inputs, budget: inputs)
    with pytest.raises(bo.BigOpsError, match="The pass 'fold constants' failed on sum"):
        simplify.simplify(IN_A_BRANCH)
