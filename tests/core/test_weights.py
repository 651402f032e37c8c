import numpy as np
import pytest

import bigops as bo
from bigops import nn
from bigops.modules.state import list_weights

X = bo.Input("x", "float32", 2)


def named(graph):
    return {name: array.tolist() for name, array in list_weights(graph._function).items()}


def test_repeated_names_are_numbered_by_layer_and_survive_saving(tmp_path):
    last, first = nn.Linear(2, 2), nn.Linear(2, 2, bias=False)
    frozen, head = nn.Linear(2, 2, trainable=False), nn.Linear(2, 1, name="head")
    hidden = bo.cond(X[0] > 0, frozen, nn.Identity(), first(first(X)))
    graph = bo.Graph([X], {"y": head(last(hidden)) * bo.Parameter(2, "float32") + np.float32([1])})
    found = named(graph)
    layers = ["linear_1", "linear_2", "head"]
    roles = [f"{layer}.{role}" for layer in layers for role in ("weight", "bias")]
    assert list(found) == ["linear.weight", *roles, "parameter"]
    assert found["linear_2.weight"] == last.weight.value.tolist()
    graph.save(tmp_path / "model")
    assert named(bo.load(tmp_path / "model")) == found


def test_a_number_never_takes_a_name_that_was_given():
    a, b, c = (bo.Parameter(i, "float32", name) for i, name in enumerate(["w", "w", "w_1"]))
    assert named(bo.Graph([X], {"y": X * a * b * c})) == {"w": 0, "w_2": 1, "w_1": 2}


@pytest.mark.parametrize(
    "make",
    [
        lambda: bo.Parameter(0.0, name=""),
        lambda: nn.Linear(1, 1, name=3),
        lambda: nn.Linear(1, 1, trainable="no"),
        lambda: nn.MM(trans_a="no"),
    ],
)
def test_names_and_flags_of_the_wrong_type_are_refused(make):
    with pytest.raises(bo.GraphError, match=r"not empty|True or False"):
        make()
