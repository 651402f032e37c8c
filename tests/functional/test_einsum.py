import numpy as np
import pytest

import bigops as bo
from bigops.core.errors import GraphError
from bigops.functional.einsum import einsum

CASES = {
    "ij,jk->ik": [(2, 3), (3, 4)],
    "abc,cde->abde": [(2, 3, 4), (4, 2, 5)],
    "aecd,abcd->acbe": [(1, 3, 2, 4), (1, 5, 2, 4)],
    "...ij,...jk": [(2, 1, 3, 4), (5, 4, 2)],
    "i,i": [(3,), (3,)],
    "i,j->ji": [(3,), (2,)],
    "...ii->...i": [(2, 3, 3)],
    "iji": [(3, 2, 3)],
    "Ba": [(2, 3)],
    "ab, bc, ca -> ": [(2, 3), (3, 4), (4, 2)],
    ",ij->j": [(), (2, 3)],
    "ij,ij->i": [(2, 1), (2, 3)],
}


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("equation", CASES)
def test_matches_numpy(equation, ragged):
    rng = np.random.default_rng(0)
    arrays = {f"x{i}": rng.integers(-9, 9, (3, *s)) for i, s in enumerate(CASES[equation])}
    inputs = [
        bo.Input(name, "int64", [None if ragged and n > 1 else n for n in array.shape[1:]])
        for name, array in arrays.items()
    ]
    found = bo.Graph(inputs, {"y": einsum(equation, *inputs)}).run(arrays)["y"]
    for row, *operands in zip(found, *arrays.values(), strict=True):
        np.testing.assert_array_equal(row, np.einsum(equation, *operands), strict=True)


@pytest.mark.parametrize(
    "equation", ["ij", "i,ij", "ij,j1", "ij,jk->ii", "ij,ij->z", "ij,jk", "ii,ab"]
)
def test_a_wrong_equation_is_refused(equation):
    x = bo.Input("x", "float32", (2, 3))
    with pytest.raises(GraphError, match="einsum"):
        einsum(equation, x, x)
