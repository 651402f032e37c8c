"""Sizes worked out from shapes, against those of the arrays that really arise."""

import numpy as np
import pytest

import bigops as bo
from bigops.analysis.sizes import RealShapes, coarse, row_bytes
from bigops.backends import accelerate
from bigops.core.function import Function
from bigops.functional.windows import conv
from bigops.transforms.regions import Options

TABLE = np.ones((10, 256), "float32")


def attention(ids):
    (length,) = bo.shape(ids)
    heads = bo.permute_dims(bo.reshape(bo.take(TABLE, ids), (length, 8, -1)), (1, 0, 2))
    return heads @ bo.matrix_transpose(heads)


@pytest.mark.parametrize(
    "build",
    [
        attention,
        lambda ids: bo.arange(bo.shape(ids)[0] * 3)[:, None] + ids,
        lambda ids: bo.broadcast_to(ids, (bo.shape(ids)[0] // 2, bo.shape(ids)[0])),
        lambda ids: bo.cond(ids[0] == 0, lambda: bo.take(TABLE, ids), lambda: TABLE[:1]),
    ],
)
@pytest.mark.parametrize("length", [40, 300])
def test_the_largest_value_is_sized_from_the_real_length(build, length):
    ids = bo.Input("ids", "int64", (None,))
    y = build(ids)
    made = bo.Graph([ids], {"y": y}).run({"ids": np.zeros((1, length), "int64")})["y"]
    assert row_bytes(Function((ids,), (bo.sum(y),)), [(length,)]) == made.nbytes


def test_each_ragged_axis_has_its_own_size():
    a, b = bo.Input("a", "float32", (None,)), bo.Input("b", "float32", (None,))
    assert row_bytes(Function((a, b), (a[:, None] * b,)), [(1000,), (2,)]) == 8000


def test_a_region_slices_its_own_rows_so_only_what_leaves_it_counts():
    x = bo.Input("x", "float32", (None, 10))
    function = Function((x,), (bo.sum(x @ TABLE, 1),))
    assert row_bytes(function, [(50, 10)]) == 50 * 256 * 4
    assert row_bytes(accelerate(function, Options(1)), [(50, 10)]) == 50 * 10 * 4


def test_a_window_that_does_not_fit_is_noticed():
    image = bo.Input("image", "float32", (1, None, None))
    function = Function((image,), (conv(image, np.ones((1, 1, 3, 3), "float32")),))
    assert [RealShapes(function, [(1, n, 5)]).misfit for n in (2, 3)] == [True, False]


def test_near_shapes_share_a_key():
    assert coarse([(129, None, 3)]) == coarse([(159, None, 3)]) != coarse([(160, None, 3)])
