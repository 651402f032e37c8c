import numpy as np

import bigops as bo
from bigops import T, nn

A, B, C = np.array([1.0, 2.0]), np.array([3.0, 2.0]), np.array([5.0, 6.0])
ZERO = np.zeros(2)


def test_add_changes_the_container_and_returns_it():
    model = nn.Sequential()
    assert model.forward(A).tolist() == A.tolist()
    assert model.add(nn.ConcatTable(nn.Identity(), bo.square)) is model
    model.add(nn.CAddTable())
    assert (len(model), model[1]) == (2, nn.CAddTable())
    assert model.forward(A).tolist() == [2, 6]
    assert model.backward(A, np.ones(2)).tolist() == [3, 5]


def test_results_are_fresh_and_inputs_untouched():
    module, given = nn.SelectTable(1), A.copy()
    module.forward(T(given))[0] = 9
    assert module.forward(T(given)).tolist() == given.tolist() == A.tolist()


def test_gradients_reach_the_selected_entries_only():
    assert nn.SelectTable(-1).backward(T(A, B, C), A) == T(ZERO, ZERO, A)
    assert nn.NarrowTable(2, -1).backward(T(A, B, C), T(A, B)) == T(ZERO, A, B)
    assert nn.FlattenTable().backward(T(A, T(B, C)), T(C, B, A)) == T(C, T(B, A))


def test_a_tie_goes_to_the_first_entry():
    assert nn.CMaxTable().backward(T(A, B), C) == T([0, 6], [5, 0])
    assert nn.CMinTable().backward(T(A, B), C) == T(C, ZERO)


def test_map_table_shares_one_set_of_weights():
    layer = nn.Linear(2, 1, bias=False, weight=[[1.0], [10.0]])
    total = bo.sum(nn.CAddTable()(nn.MapTable(layer)(A, B, C)))
    (slope,) = bo.grad(total, [layer.weight])
    assert nn.Identity().forward(slope).ravel().tolist() == (A + B + C).tolist()


def test_the_cosine_with_a_zero_vector_is_zero():
    assert nn.CosineDistance().forward(T(A, ZERO)) == 0
