"""Bad input names the operation, what it got and what to do."""

import numpy as np
import pytest

import bigops as bo
from bigops import T, Table, nn, ops
from tests.ops.cases import CASES

V, M = bo.Input("v", "float32", (3,)), bo.Input("m", "float32", (2, 3))
RAGGED, K = bo.Input("ragged", "float32", (None,)), bo.Input("k", "int64")
IMAGE, TEXT = bo.Input("image", "float32", (1, 4, 4, 2)), bo.Input("text", "string")
PAIRWISE = """
    Equal NotEqual Greater GreaterEqual Less LessEqual ApproximateEqual Maximum Minimum FloorDiv
    FloorMod TruncateDiv Mod Pow SquaredDifference CAddTable CAveTable CMulTable CMaxTable CMinTable
    CSubTable CDivTable DotProduct CosineDistance
""".split()
MODULES = {type(module).__name__: module for module, _, _ in CASES}
TAKE_ANY_TABLE = {"FlattenTable", "MapTable"}


@pytest.mark.parametrize("name", sorted(MODULES.keys() - TAKE_ANY_TABLE))
def test_an_empty_table_is_refused_by_name(name):
    with pytest.raises(bo.GraphError, match=f"^{name}: "):
        MODULES[name](Table())


@pytest.mark.parametrize("name", PAIRWISE)
def test_mixed_dtypes_and_shapes_that_do_not_broadcast(name):
    module = getattr(ops, name)()
    with pytest.raises(bo.GraphError, match=rf"^{name}: .*float(32|64) and float(32|64).*bo\.cast"):
        module(V, np.ones(3))
    with pytest.raises(bo.GraphError, match=rf"^{name}: .*\[., .\] and \[., .\].*reshape"):
        module(M, M.T)


@pytest.mark.parametrize(
    ("module", "given", "message"),
    [
        (ops.Exp(), T(V, V), "takes one tensor, but got a Table of 2"),
        (ops.Exp(), T(T(V)), "Table"),
        (ops.Maximum(), T(V, T(V, V)), "Table"),
        (ops.Sum(), T(T(V, V), 0), "Table"),
        (ops.Greater(), T(True, False), "Unsupported tensor type bool"),
        (ops.Less(), T(b"a", b"b"), "Unsupported tensor type bytes"),
        (ops.LogicalAnd(), T(K, K), "Unsupported tensor type int64"),
        (ops.Sum(), T(M, K), "cannot come from a column.*axis="),
        (ops.Sum(), T(M, 2), "Axis 2 is out of range"),
        (ops.Sum(axis=0), T(M, 0), "Give them once"),
        (ops.Sum(start_from_zero=False), T(M, 0), "count from 1"),
        (ops.ArgMax(), T(M, [0, 1]), "one axis"),
        (ops.TopK(4), V, "k=4 is more than"),
        (ops.TopK(-1), V, "k is an integer from 0"),
        (ops.InTopK(1), T(M, [0, 1, 2]), r"expected shape \[2\]"),
        (ops.SegmentSum(), T(V, [0, 1]), "one id for each entry"),
        (ops.Gather(), T(V, 0.5), "must be integers"),
        (ops.Slice([1], [3]), V, "does not fit"),
        (ops.Slice([4], [-1]), V, "does not fit"),
        (ops.Slice([0], [1]), M, "must hold 2 integers"),
        (ops.Tile(), T(M, [2]), "one for each axis"),
        (ops.Tile(), T(V, [-1]), "negative"),
        (ops.Pad(), T(V, [[-1, 0]]), "negative"),
        (ops.Pad("mirror"), T(V, [[1, 0]]), "constant, edge"),
        (ops.OneHot(), T(K, -2), "negative"),
        (ops.RangeOps(), T(0, K, 0), "delta cannot be 0"),
        (ops.RangeOps(), T(0, V, 1), "single numbers"),
        (ops.BatchMatMul(), T(M, M), "cannot multiply"),
        (ops.BatchMatMul(), T(M, V), "takes a matrix"),
        (ops.CrossEntropy(), T(M, V), r"expected shape \[2, 3\]"),
        (ops.DepthwiseConv2D(), T(M, M), "takes an image"),
        (ops.DepthwiseConv2D(), T(IMAGE, np.ones((1, 1, 3, 1), "f4")), "channels"),
        (ops.Dilation2D([2, 1, 1, 1]), T(IMAGE, np.ones((1, 1, 2), "f4")), "1, height, width, 1"),
        (ops.ResizeBilinearOps(), T(IMAGE, [0, 2]), "at least 1"),
        (ops.CategoricalColHashBucket(0), TEXT, "number of buckets"),
        (ops.CategoricalColHashBucket(9, ""), TEXT, "a delimiter is a string"),
        (ops.CategoricalColHashBucket(9), K, r"takes strings.*bo\.cast"),
        (ops.CrossCol(9), TEXT, "but got one tensor"),
        (ops.Kv2Tensor(), TEXT, "fea_len="),
        (ops.Kv2Tensor(":", fea_len=2), TEXT, "must differ"),
        (ops.MkString(), K, "last axis"),
        (ops.Substr(), T(TEXT, 0.5, 1), "Unsupported tensor type float64"),
        (ops.If(bo.abs, bo.sum), T(K > 0, V), r"same types.*\[\] and float32\[3\]"),
        (ops.If(bo.abs, bo.abs), T(V > 0, V), r"one boolean.*bo\.all"),
        (ops.Case([bo.abs, bo.isnan]), T(K, V), "same types"),
        (ops.Select(), T(K > 0, V, T(V)), "same structure"),
        (ops.Merge(), T(V, M), "one type"),
        (ops.Merge(), T(V, T(V)), "same structure"),
        (ops.While(lambda x: x > 0, lambda x: x / 2), K, "before and after"),
        (ops.While(lambda x: x > 0, bo.abs, -1), K, "max_iterations"),
        (ops.Assert(), T(K, V), "Unsupported tensor type int64"),
        (ops.operation(lambda x: x), T(V, V), "cannot take the 2 entries"),
        (ops.If(lambda x: x, bo.add), T(K > 0, V, V), r"<lambda>\(x\) cannot take the 2"),
        (ops.SelectTensor("b"), T(a=V), r"no entry 'b'.*\['a'\]"),
        (ops.SelectTable(0), T(V), "no entry 0"),
        (ops.SelectTable(1), V, "takes a Table"),
        (ops.NarrowTable(2, 2), T(V, V), "do not fit"),
        (ops.SplitTable(0), RAGGED, "ensure_shape"),
        (ops.JoinTable(0), T(M, M.T), "equal sizes"),
        (ops.ParallelTable(bo.abs), T(V, V), "one entry for each child"),
        (ops.MapTable(bo.abs, bo.abs), T(V), "one child"),
        (ops.ConcatTable(), V, "no children"),
    ],
)
def test_mistakes_fail_when_the_graph_is_built(module, given, message):
    with pytest.raises(bo.GraphError, match=f"^{type(module).__name__}: .*{message}"):
        module(given)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.BucketizedCol([]), "ascending"),
        (lambda: ops.BucketizedCol([2, 1]), "ascending"),
        (lambda: ops.BucketizedCol([np.nan]), "ascending"),
        (lambda: ops.CategoricalColVocaList([]), "at least one"),
        (lambda: ops.CategoricalColVocaList("abc"), "a list"),
        (lambda: ops.CategoricalColVocaList({"a", "b"}), "a list"),
        (lambda: ops.CategoricalColVocaList([1, 2]), "string"),
        (lambda: ops.CategoricalColVocaList(["a", "b", "a"]), "repeats 'a'"),
        (lambda: ops.CategoricalColVocaList(["a"], num_oov_buckets=-1), "buckets"),
        (lambda: ops.CategoricalColVocaList(["a"], ",", True, 2), "not both"),
        (lambda: nn.Sequential(nn.ReLU), "instances"),
        (lambda: nn.Concat(nn.ReLU()), "the axis"),
    ],
)
def test_bad_options_fail_at_once(make, message):
    with pytest.raises(bo.GraphError, match=message):
        make()


@pytest.mark.parametrize(
    ("make", "good", "bad", "message"),
    [
        (ops.IndicatorCol(3), [2], [3], "IndicatorCol: an id is outside 0 to 2"),
        (ops.TopK(2), [1, 2], [1], "TopK: k=2"),
        (ops.Slice([1], [2]), [1, 2, 3], [1, 2], "Slice: "),
        (lambda x: ops.SegmentSum()(x, x), [0, 1], [1, 0], "must be sorted"),
        (lambda x: ops.SegmentSum()(x, x), [0, 1], [-2, -1], "from 0"),
        (lambda x: ops.InTopK(1)([[1.0, 2.0]], x), [1], [-1], "not one of the classes"),
        (lambda x: ops.Tile()([1], x), [2], [-2], "negative"),
        (lambda x: ops.RangeOps()(0, 5, x), [2], [0], "delta cannot be 0"),
        (lambda x: ops.Gather()([1], x), [0], [1], "out of range"),
        (lambda x: ops.TruncateDiv()(x, x), [1], [0], "divided by zero"),
    ],
)
def test_what_depends_on_the_data_spoils_one_row(make, good, bad, message):
    x = bo.Input("x", "int64", (None,))
    errors = bo.Graph([x], {"y": make(x)}).run({"x": [good, bad]}, on_error="null")["_error"]
    assert errors[0] is None
    assert message in errors[1]
