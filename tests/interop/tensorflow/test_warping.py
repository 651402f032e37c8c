import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from bigops.interop.tensorflow import import_tensorflow
from tests.interop.tensorflow.graphs import const, node, placeholder

MODES = {"CONSTANT": "grid-constant", "NEAREST": "nearest", "REFLECT": "reflect"}


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("mode", MODES)
def test_a_projective_transform_reads_what_scipy_reads(write, mode, order):
    a = [0.93, -0.71, 1.27, 0.58, 1.41, -3.13, 0.011, -0.023]
    options = {"interpolation": ["NEAREST", "BILINEAR"][order], "fill_mode": mode}
    given = [const("a", [a]), const("size", [7, 6], "int32"), const("fill", 0.5)]
    warp = node("y", "ImageProjectiveTransformV3", "x", "a", "size", "fill", **options)
    graph = import_tensorflow(write([placeholder("x", (None, 5, 4, 1)), *given, warp]))
    images = np.random.default_rng(0).random((2, 5, 4, 1), "float32")
    y, x = np.mgrid[:7, :6]
    places = [a[3] * x + a[4] * y + a[5], a[0] * x + a[1] * y + a[2]] / (a[6] * x + a[7] * y + 1)
    for image, found in zip(images, graph.run({"x": images})["y"], strict=True):
        wanted = map_coordinates(image[..., 0], places, order=order, mode=MODES[mode], cval=0.5)
        np.testing.assert_allclose(found[..., 0], wanted, atol=1e-5)
