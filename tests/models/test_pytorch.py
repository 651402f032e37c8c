import numpy as np
import pytest
import torch
from torch import nn

import bigops as bo
from bigops.interop.pytorch import from_program

ROWS = np.random.default_rng(0).normal(size=(5, 4))


def test_a_module_is_imported_in_evaluation_mode_and_left_as_it_was():
    model = nn.Sequential(
        nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Tanh(), nn.Linear(6, 2)
    )
    graph = bo.import_model(model, ROWS[:1])
    assert model.training and model[2].training
    x = torch.tensor(ROWS, dtype=torch.float32)
    expected = model.eval()(x).detach().numpy()
    np.testing.assert_allclose(graph.run({"input": ROWS})["output"], expected, atol=1e-5)

    path = ((torch.arange(500)[:, None] + 0.5) / 500 * x[0]).requires_grad_()
    model(path)[:, 1].sum().backward()
    found = bo.attributions(graph).run({"input": ROWS})["contributions"]
    np.testing.assert_allclose(found[0, 1, :4], path.grad.mean(0) * x[0], atol=1e-4)


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(9, 4), nn.Linear(4, 1)

    def forward(self, tokens, dense):
        pooled = self.words(tokens).mean(1) + dense
        return {"rank": self.head(pooled)[:, 0], "pooled": pooled}


def test_inputs_and_outputs_keep_their_names_and_an_axis_may_be_ragged():
    model, tokens = Ranker(), [[1, 2], [8, 0, 3, 3, 4]]
    graph = bo.import_model(
        model, {"dense": ROWS, "tokens": np.ones((5, 3), int)}, ragged={"tokens": [0]}
    )
    found = graph.run({"tokens": tokens, "dense": ROWS[:2]})
    for i, ids in enumerate(tokens):
        expected = model(torch.tensor([ids]), torch.tensor(ROWS[i : i + 1]).float())
        for name in ("rank", "pooled"):
            np.testing.assert_allclose(found[name][i], expected[name][0].detach(), atol=1e-5)


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Calibrated(nn.Module):
    """Its export takes another way than it does itself, which shows on negative numbers only."""

    def forward(self, x):
        return x + 0 if torch.compiler.is_exporting() else x.relu()


@pytest.mark.parametrize(
    "model, example, message",
    [
        (nn.Linear(4, 1), None, "example=rows"),
        (nn.Linear(3, 1), ROWS, "fails on the example"),
        (nn.Linear(4, 1), ["a"], "must be numbers"),
        (Centred(), ROWS, "must not depend on other rows"),
        (Centred(), ROWS[:1], "rows made from the example"),
        (Calibrated(), abs(ROWS), "rows made from the example"),
        (Branching(), ROWS, "torch.cond"),
    ],
)
def test_what_cannot_be_imported_is_refused(model, example, message):
    with pytest.raises(bo.ModelError, match=message):
        bo.import_model(model, example)


def test_a_traced_program_is_checked_too():
    x, rows = torch.tensor(ROWS), {0: torch.export.Dim.DYNAMIC}
    graph = from_program(torch.export.export(nn.Tanh(), (x,), dynamic_shapes=[rows]))
    np.testing.assert_allclose(graph.run({"input": ROWS})["output"], np.tanh(ROWS), atol=1e-6)
    with pytest.raises(bo.ModelError, match="must not depend on other rows"):
        from_program(torch.export.export(Centred(), (x,), dynamic_shapes=[rows]))
