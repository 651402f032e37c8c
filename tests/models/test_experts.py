"""Mixtures of experts, in the ways that people write them, through both of PyTorch's exporters."""

import numpy as np
import pytest
import torch
from torch import nn

import bigops as bo
from bigops.backends import accelerate
from bigops.transforms.regions import Options, region
from tests.backends.onnx.compare import function_of

EXPERTS, WIDTH = 3, 8


def index_add(h, weights, chosen, k, expert, out):
    slots, tokens = torch.where(nn.functional.one_hot(chosen, EXPERTS).permute(2, 1, 0)[k])
    items = h[None, tokens].reshape(-1, WIDTH)
    return out.index_add(0, tokens, expert(items) * weights[tokens, slots, None])


def plus_equals(h, weights, chosen, k, expert, out):
    tokens, slots = torch.where(chosen == k)
    out[tokens] += weights[tokens, slots, None] * expert(h[tokens])
    return out


def through_a_mask(h, weights, chosen, k, expert, out):
    mask = chosen[:, 0] == k
    out[mask] = expert(h[mask])
    return out


def scatter_add(h, weights, chosen, k, expert, out):
    tokens = (chosen[:, 0] == k).nonzero().squeeze(1)
    return out.scatter_add(0, tokens[:, None].expand(-1, WIDTH), expert(h.index_select(0, tokens)))


class Mixture(nn.Module):
    def __init__(self, route):
        super().__init__()
        self.route, self.gate = route, nn.Linear(WIDTH, EXPERTS)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU())
            for _ in range(EXPERTS)
        )

    def forward(self, x):
        h = x.reshape(-1, WIDTH)
        weights, chosen = self.gate(h).softmax(-1).topk(2, -1)
        out = torch.zeros_like(h)
        for k, expert in enumerate(self.experts):
            out = self.route(h, weights, chosen, k, expert, out)
        return out.reshape(x.shape)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("route", [index_add, plus_equals, through_a_mask, scatter_add])
def test_a_mixture_is_one_region_and_matches_pytorch(route, dynamo, tmp_path):
    torch.manual_seed(0)
    model, path = Mixture(route).eval(), tmp_path / "model.onnx"
    free = {0: "batch", 1: "length"}
    sizes = {"dynamic_shapes": (free,)} if dynamo else {"dynamic_axes": {"x": free, "y": free}}
    example = (torch.randn(2, 30, WIDTH),)
    torch.onnx.export(
        model, example, path, dynamo=dynamo, output_names=["y"], input_names=["x"], **sizes
    )
    graph = bo.load(path)
    nodes = accelerate(function_of(graph), Options(1)).nodes
    assert [node.primitive for node in nodes if node.inputs] == [region]
    rows = [torch.randn(1 + i % 5, WIDTH) for i in range(2000)]
    found = graph.run({"x": [row.numpy() for row in rows]}, threads=1)["y"]
    for y, row in zip(found[::19], rows[::19], strict=True):
        np.testing.assert_allclose(y, model(row[None])[0].detach(), atol=1e-5)
