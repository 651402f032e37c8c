"""An imported module is trained as PyTorch trains it."""

import copy
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import bigops as bo
from bigops.interop.pytorch import from_program
from bigops.optim import SGD, Adam, AdamW

RNG = np.random.default_rng(0)
LABELS = np.arange(12) % 3
IMAGES, TOKENS = RNG.normal(size=(12, 2, 6, 6)), RNG.integers(0, 9, (12, 5))
POINTS = RNG.normal(size=(12, 4))
OPTIMIZERS = {
    "sgd": (SGD(0.1, momentum=0.5), lambda ps: torch.optim.SGD(ps, 0.1, momentum=0.5)),
    # A bias before a batch norm has no gradient but rounding, which a smaller eps would magnify.
    "adam": (Adam(0.02, eps=1e-4), lambda ps: torch.optim.Adam(ps, 0.02, eps=1e-4)),
    "adamw": (AdamW(0.02, eps=1e-4), lambda ps: torch.optim.AdamW(ps, 0.02, eps=1e-4)),
}


def convolutional():
    first, second = nn.Conv2d(2, 4, 3, padding=1), nn.Conv2d(4, 3, 3, bias=False)
    first.weight.requires_grad = False
    return nn.Sequential(
        *(first, nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(second, nn.BatchNorm2d(3, momentum=None, affine=False), nn.Flatten(), nn.Linear(3, 3)),
    )


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.unused = nn.Embedding(11, 4, padding_idx=0), nn.Linear(2, 2)
        self.lstm = nn.LSTM(4, 5, batch_first=True, bidirectional=True)
        self.head, self.scale = nn.Linear(10, 3), nn.Parameter(torch.tensor(0.5))

    def forward(self, input):
        states = self.lstm(self.words(input))[0]
        return self.head(states[:, -1] + states[:, 0].detach()) * self.scale.exp()


class Transformer(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.words, self.head = nn.Embedding(9, 8), nn.Linear(8, 9, bias=False)
        layer = nn.TransformerEncoderLayer(8, 2, 16, dropout, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)  # Its layers start equal.
        self.head.weight = self.words.weight

    def forward(self, input):
        return self.head(self.encoder(self.words(input))[:, 0])


def frame(spark, x, labels=LABELS):
    kind = "array<" * (x.ndim - 1) + ("long" if x.dtype == int else "double") + ">" * (x.ndim - 1)
    rows = list(zip(x.tolist(), labels.tolist(), strict=True))
    return spark.createDataFrame(rows, f"input {kind}, label int").coalesce(2)


def tensor(x):
    return torch.tensor(x, dtype=torch.long if x.dtype == int else torch.float32)


def step_in_pytorch(module, x, optimizer, steps):
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := F.cross_entropy(module(tensor(x)), torch.tensor(LABELS))).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def assert_same_state(graph, module):
    found, expected = graph.state_dict(), module.state_dict()
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert found[name].shape == array.shape
        np.testing.assert_allclose(found[name], array, atol=2e-4, err_msg=name)


@pytest.fixture(
    scope="module",
    params=[(convolutional, IMAGES), (Recurrent, TOKENS), (Transformer, TOKENS)],
    ids=lambda param: param[0].__name__,
)
def imported(request, tmp_path_factory):
    """A module, its rows, and its graph after saving and loading."""
    torch.manual_seed(0)
    (make, x), path = request.param, tmp_path_factory.mktemp("saved") / "graph"
    before = copy.deepcopy(module := make())
    bo.import_model(module, x).save(path)
    assert_same_state(graph := bo.load(path), before)
    return module, x, graph


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sgd", {}),
        ("adam", {"batch_size": 12}),
        ("adamw", {"batch_size": 12, "replicas": 2}),
    ],
)
def test_steps_are_pytorchs_and_the_result_loads_back(spark, imported, name, options):
    (module, x, graph), (ours, theirs) = imported, OPTIMIZERS[name]
    df, fresh, module = frame(spark, x), copy.deepcopy(module), copy.deepcopy(module)
    trained = bo.fit(graph, df, "cross_entropy", optimizer=ours, epochs=2, **options)
    losses = step_in_pytorch(module, x, theirs(module.parameters()), 2)
    assert trained.history.replicas == options.get("replicas", 1)
    np.testing.assert_allclose(trained.history["loss"], losses, rtol=1e-4)
    assert_same_state(trained, module)

    fresh.load_state_dict(trained.state_dict(), strict=True)
    logits, found = fresh.eval()(tensor(x)).detach(), trained.run({"input": x})
    np.testing.assert_allclose(found["output"], logits, atol=1e-4)
    np.testing.assert_allclose(found["probability"], logits.softmax(1), atol=1e-4)
    assert found["prediction"].tolist() == logits.argmax(1).tolist()


def test_running_statistics_are_validated_with_checkpointed_and_may_be_frozen(spark, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 3), nn.BatchNorm1d(3))
    module[2].eval()
    graph, df = bo.import_model(module, POINTS), frame(spark, POINTS)
    options = {"batch_size": 12, "validation": df, "checkpoint": tmp_path, "trainable": "1"}
    for epochs in (1, 2):
        trained = bo.fit(graph, df, "cross_entropy", "label", SGD(0.1), epochs, **options)
    step_in_pytorch(module, POINTS, torch.optim.SGD(module[1].parameters(), 0.1), 2)
    assert_same_state(trained, module)
    loss = F.cross_entropy(module.eval()(tensor(POINTS)), torch.tensor(LABELS))
    assert trained.history["validation_loss"][-1] == pytest.approx(loss.item(), rel=1e-4)
    with pytest.raises(bo.GraphError, match="no weight matches"):
        bo.fit(graph, df, "cross_entropy", trainable="*running_mean")


class Dropping(nn.Module):
    """Its loss against 0 is the mean square of four masks, one of them by channel."""

    def __init__(self):
        super().__init__()
        self.gain, self.channels = nn.Parameter(torch.ones(())), nn.Dropout1d(0.2)

    def forward(self, input):
        x = input * self.gain
        twice = F.dropout(x, 0.5, self.training) * F.dropout(x, 0.5, self.training)
        one = torch.ones_like(x[:, :, None, :1])
        rate = 0.25 if self.training else 0.0
        attended = F.scaled_dot_product_attention(one, one, one * self.gain, dropout_p=rate)
        return self.channels(twice).mean(2) * attended[:, :, 0, 0]


def test_every_kind_of_dropout_acts_in_training_alone(spark):
    graph = bo.import_model(Dropping().eval(), np.ones((2, 50, 2)))
    assert (graph.run({"input": np.ones((1, 50, 2))})["output"] == 1).all()
    df = spark.range(0, 800, 1, 1).selectExpr("array_repeat(array(1F, 1F), 50) input")
    trained = bo.fit(graph, df, lambda y: y * y, None, SGD(0), epochs=1, batch_size=100)
    assert trained.history["loss"][0] == pytest.approx((4 + 1) / 2 / 0.8 / 0.75, rel=0.03)


class Noisy(nn.Linear):
    def forward(self, input):
        return super().forward(input + torch.randn_like(input) if self.training else input)


class Reversal(torch.autograd.Function):
    forward, backward = staticmethod(lambda _, x: x.clone()), staticmethod(lambda _, g: -g)


class Adversary(nn.Linear):
    def forward(self, input):
        return Reversal.apply(super().forward(input))


@pytest.mark.parametrize(
    ("kind", "cause"), [(Noisy, "more than dropout"), (Adversary, "backward pass of its own")]
)
def test_a_module_that_cannot_be_trained_faithfully_scores_and_says_so(spark, kind, cause):
    graph = bo.import_model(module := kind(4, 3), POINTS)
    expected = module.eval()(tensor(POINTS)).detach()
    np.testing.assert_allclose(graph.run({"input": POINTS})["output"], expected, atol=1e-5)
    with pytest.raises(bo.GraphError, match=cause):
        bo.fit(graph, frame(spark, POINTS), "cross_entropy")


def test_a_traced_program_keeps_its_weights_too():
    module, rows = nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2)), {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(module.eval(), (tensor(POINTS),), dynamic_shapes=[rows])
    assert_same_state(from_program(program), module)


def test_the_pages_examples_run_and_tune_the_whole_last_layer(spark):
    page, found = (Path(__file__).parents[2] / "docs" / "training.md").read_text(), {"spark": spark}
    for example in re.findall(r"^```py\n(.*?)^```", page, re.M | re.S):
        exec(compile(example, "training.md", "exec"), found)
    before, after = (found[name].parameters for name in ("graph", "tuned"))
    moved = [name for name, array in after.items() if not np.array_equal(array, before[name])]
    assert {name.split(".")[2] for name in moved if "head" not in name} == {"5"}
    assert sum(after[name].ndim == 2 for name in moved) == 6 + 1
