"""ONNX models whose rows do not batch plainly, in memory on one thread, beside ONNX Runtime.

    python benchmarks/runtime.py [experts] [quantised] [--rows 2048] [--lengths 16 32 64]

It needs the extra `models`, and downloads MiniLM. ONNX Runtime gets 32 rows a call. It then gives
a quantised batch one scale, so only its answers for single rows are compared.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from harness import report, seconds  # isort: skip

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from models import BATCH, MINILM_ONNX, runtime
from torch import nn

import bigops as bo

WORDS, WIDTH, EXPERTS = 20_000, 128, 8


class Mixture(nn.Module):
    """Each token goes to two experts."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.gate = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, EXPERTS)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.SiLU(), nn.Linear(2 * WIDTH, WIDTH))
            for _ in range(EXPERTS)
        )

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        states = self.words(input_ids).reshape(-1, WIDTH)
        weights, chosen = self.gate(states).softmax(-1).topk(2, -1)
        total = torch.zeros_like(states)
        for number, expert in enumerate(self.experts):
            tokens, slots = torch.where(chosen == number)
            total[tokens] += expert(states[tokens]) * weights[tokens, slots, None]
        return total.reshape(*input_ids.shape, WIDTH)


def experts(folder: Path) -> Path:
    torch.manual_seed(0)
    example, free = (torch.randint(WORDS, (4, 50)),), ({0: "batch", 1: "length"},)
    path = folder / "experts.onnx"
    torch.onnx.export(Mixture().eval(), example, path, dynamic_shapes=free, verbose=False)
    return path


def quantised(folder: Path) -> Path:
    return Path(hf_hub_download(MINILM_ONNX, "onnx/model_quantized.onnx"))


def measure(path: Path, rows: int, length: int, repeats: int) -> dict[str, float]:
    session, graph = runtime(str(path)), bo.load(path)
    ids = np.random.default_rng(length).integers(1000, WORDS, (rows, length))
    columns = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    feeds = {value.name: columns[value.name] for value in graph.inputs}

    def ours() -> np.ndarray:
        return next(iter(graph.run(feeds, threads=1).values()))

    def theirs(size: int) -> list[np.ndarray]:
        parts = ({k: x[i : i + size] for k, x in feeds.items()} for i in range(0, rows, size))
        return [session.run(None, part)[0] for part in parts]

    np.testing.assert_allclose(np.stack(ours()), np.concatenate(theirs(1)), atol=1e-4)
    contenders = {
        "bigops": ours,
        "ONNX Runtime": lambda: theirs(BATCH),
        "row by row": lambda: theirs(1),
    }
    rounds = [{name: seconds(run) for name, run in contenders.items()} for _ in range(repeats)]
    return {name: min(times[name] for times in rounds) for name in contenders}


def main() -> None:
    models = {"experts": experts, "quantised": quantised}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(models))
    parser.add_argument("--rows", type=int, default=2048)
    parser.add_argument("--lengths", type=int, nargs="+", default=[16, 32, 64])
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in args.names or models:
            path = models[name](Path(folder))
            for length in args.lengths:
                report(f"{name}, {length} tokens", measure(path, args.rows, length, args.repeats))


if __name__ == "__main__":
    main()
