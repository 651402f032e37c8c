import numpy as np
import pytest

import bigops as bo
from bigops.core.interpreter import Batch
from bigops.core.types import TensorType
from bigops.data.feeds import Feed
from bigops.planner.bindings import Binding, bind_columns
from bigops.runtime.driver import per_row


def gathered(fn, count, **feed):
    x, unused = bo.Input("x", "float64", (count,)), bo.Input("unused", "float64")
    feeds = tuple(Feed(f"c{i}", TensorType("float64", ()), **feed) for i in range(count))
    function = per_row(bo.Graph([x, unused], {"y": fn(x)})._signature)
    return bind_columns(function, [Binding(feeds, joined=True), None])


@pytest.mark.parametrize("feed", [{"nan": True}, {"nullable": False}])
def test_columns_that_cannot_affect_an_output_are_not_read(feed):
    function, kept = gathered(lambda x: x[7] - bo.sum(x[100:102]), 200, **feed)
    assert kept == [7, 100, 101]
    columns = [np.array([value]) for value in (10.0, 1.0, 2.0)]
    assert Batch.of(1, "raise", None).run(function, columns)[0].tolist() == [7]


def test_a_column_whose_null_would_null_the_output_is_read():
    assert gathered(lambda x: x[7], 20)[1] == list(range(20))


def test_the_depth_does_not_grow_with_the_columns():
    def depth(count):
        function, found = gathered(bo.sum, count)[0], {}
        for node in function.nodes:
            found[node] = 1 + max((found.get(value.node, 0) for value in node.inputs), default=0)
        return max(found.values())

    assert depth(2000) == depth(3)
