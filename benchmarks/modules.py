"""Training imported PyTorch modules and many small models, each beside its peer.

    python benchmarks/modules.py [epoch] [replicas] [minilm] [keys] [--scale 1]

Each workload takes up to two minutes. All but `replicas` and `keys` give each side one core.
"""

from __future__ import annotations

import argparse
import copy
import functools
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from harness import as_lists, report, session  # Sets the thread counts, so it comes first.

# isort: split
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from pyspark.ml.torch.distributor import TorchDistributor
from pyspark.sql import DataFrame, SparkSession
from torch import nn

import bigops as bo

ITEMS, NUMBERS, RATE = 10_000, 32, 1e-3
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


class Tabular(nn.Module):
    def __init__(self, *widths: int) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.items, self.layers = nn.Embedding(ITEMS, 16), nn.Sequential()
        for before, width in zip((16 + NUMBERS, *widths), widths, strict=False):
            self.layers += nn.Sequential(
                nn.Linear(before, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.1)
            )
        self.layers.append(nn.Linear(widths[-1], 4))

    def forward(self, item: Any, x: Any) -> Any:
        return self.layers(torch.cat([self.items(item), x], 1))


def tabular_rows(count: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    item, x = rng.integers(ITEMS, size=count), rng.standard_normal((count, NUMBERS), np.float32)
    scores = np.tanh(x @ rng.normal(size=(NUMBERS, 16)) / 4) @ rng.normal(size=(16, 4))
    return {"item": item, "x": x, "label": (scores + rng.normal(size=(ITEMS, 4))[item]).argmax(1)}


def as_frame(spark: SparkSession, folder: Path, rows: Mapping[str, Any], files: int) -> DataFrame:
    table = pa.table({k: as_lists(a) if getattr(a, "ndim", 1) == 2 else a for k, a in rows.items()})
    size = -(-len(table) // files)
    for i in range(files):
        pq.write_table(table.slice(i * size, size), folder / f"{i}.parquet")
    return spark.read.parquet(str(folder))


def timed(action: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def pytorch_loop(
    module: Any, fetch: Callable[[Any], Any], count: int, batch_size: int, epochs: int, rate: float
) -> float:
    """The last epoch's mean loss. `fetch` gives the arguments and the labels of some rows."""
    torch.set_num_threads(1)
    optimizer = torch.optim.Adam([p for p in module.parameters() if p.requires_grad], rate)
    for _ in range(epochs):
        total = 0.0
        for rows in torch.randperm(count).split(batch_size):
            *given, labels = fetch(rows)
            optimizer.zero_grad()
            (loss := nn.functional.cross_entropy(module(*given), labels)).backward()
            optimizer.step()
            total += loss.item() * len(rows)
    return total / count


def tabular_loop(module: Any, rows: Mapping[str, Any], batch_size: int, epochs: int) -> float:
    tensors = [torch.tensor(array) for array in rows.values()]
    count = len(tensors[0])
    return pytorch_loop(
        module, lambda at: [t[at] for t in tensors], count, batch_size, epochs, RATE
    )


def fitter(module: Any, rows: Mapping[str, Any], batch_size: int) -> Any:
    graph = bo.import_model(module, (rows["item"][:64], rows["x"][:64]))
    options = {"optimizer": bo.optim.Adam(RATE), "batch_size": batch_size}
    return functools.partial(bo.fit, graph, loss="cross_entropy", **options)


def one_core(spark: SparkSession, folder: Path, scale: float) -> None:
    """The time of an epoch is that of four, less that of one, over three."""
    module, rows = Tabular(256, 128), tabular_rows(int(250_000 * scale))
    fit = functools.partial(fitter(module, rows, 256), as_frame(spark, folder, rows, 1), replicas=1)
    fit(epochs=1)
    (one, _), (four, trained) = timed(lambda: fit(epochs=1)), timed(lambda: fit(epochs=4))
    tabular_loop(copy.deepcopy(module), tabular_rows(2560), 256, 1)
    theirs, loss = timed(lambda: tabular_loop(module, rows, 256, 4))
    report("an epoch on one core", {"PyTorch": theirs / 4, "bigops": (four - one) / 3})
    title = f"a whole fit, losses {loss:.4f} and {trained.history['loss'][-1]:.4f}"
    report(title, {"PyTorch": theirs, "bigops": four})


def distributed_rank(module: Any, folder: str, batch_size: int) -> float:
    """One of TorchDistributor's two processes. It reads its own file into memory."""
    torch.distributed.init_process_group("gloo")
    table = pq.read_table(Path(folder, f"{torch.distributed.get_rank()}.parquet"))
    rows = {name: table[name].to_numpy() for name in table.column_names}
    rows["x"] = table["x"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    loss = tabular_loop(nn.parallel.DistributedDataParallel(module), rows, batch_size // 2, 1)
    torch.distributed.destroy_process_group()
    return loss


def two_replicas(spark: SparkSession, folder: Path, scale: float) -> None:
    """Whole fits of one epoch."""
    module, rows = Tabular(1024, 1024, 1024, 1024), tabular_rows(2 * int(80_000 * scale))
    fit, df = fitter(module, rows, 2048), as_frame(spark, folder, rows, 2)
    fit(df.limit(2048), epochs=1, replicas=2)
    one, alone = timed(lambda: fit(df, epochs=1, replicas=1))
    two, shared = timed(lambda: fit(df, epochs=1, replicas=2))
    assert shared.history.replicas == 2, shared.history.reason
    np.testing.assert_allclose(shared.history["loss"], alone.history["loss"], rtol=0.01)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributor = TorchDistributor(num_processes=2, local_mode=True, use_gpu=False)
    theirs, loss = timed(lambda: distributor.run(distributed_rank, module, str(folder), 2048))
    losses = ", ".join(f"{v:.4f}" for v in (*alone.history["loss"], loss, *shared.history["loss"]))
    times = {"one replica": one, "TorchDistributor": theirs, "bigops": two}
    report(f"two replicas, losses {losses}", times)


class Classifier(nn.Module):
    """MiniLM, of which the last layer is trained, and a head."""

    def __init__(self) -> None:
        import transformers

        super().__init__()
        torch.manual_seed(0)
        self.body = transformers.AutoModel.from_pretrained(MINILM).requires_grad_(False)
        self.body.encoder.layer[-1].requires_grad_(True)
        self.head = nn.Linear(self.body.config.hidden_size, 2)

    def forward(self, ids: Any, mask: Any = None) -> Any:
        states = self.body(input_ids=ids, attention_mask=mask).last_hidden_state
        if mask is None:
            return self.head(states.mean(1))
        return self.head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def token_rows(count: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Texts of about 10 to 60 tokens. The label says which words a text tends to use."""
    rng = np.random.default_rng(0)
    labels, lengths = rng.integers(2, size=count), rng.lognormal(3.2, 0.4, count).astype(int)
    words = (
        2000 + 600 * k + rng.integers(1000, size=n) for k, n in zip(labels, lengths, strict=True)
    )
    return [np.r_[101, ids, 102] for ids in words], labels


def minilm_loop(module: Any, texts: list[np.ndarray], labels: np.ndarray, epochs: int) -> float:
    tensors = list(map(torch.tensor, texts))

    def fetch(rows: Any) -> Any:
        ids = nn.utils.rnn.pad_sequence([tensors[i] for i in rows], batch_first=True)
        return ids, (ids > 0).long(), torch.tensor(labels)[rows]

    return pytorch_loop(module.train(), fetch, len(texts), 32, epochs, 1e-4)


def minilm(spark: SparkSession, folder: Path, scale: float) -> None:
    module, (texts, labels) = Classifier().train(), token_rows(int(800 * scale))
    df = as_frame(spark, folder, {"ids": texts, "label": labels}, 1)
    graph = bo.import_model(module, {"ids": np.stack([texts[0]] * 2)}, ragged={"ids": [0]})
    options = {"optimizer": bo.optim.Adam(1e-4), "batch_size": 32, "replicas": 1}
    bo.fit(graph, df.limit(32), "cross_entropy", epochs=1, **options)
    ours, trained = timed(lambda: bo.fit(graph, df, "cross_entropy", epochs=5, **options))
    theirs, loss = timed(lambda: minilm_loop(module, texts, labels, 5))
    title = f"MiniLM, five epochs, losses {loss:.4f} and {trained.history['loss'][-1]:.4f}"
    report(title, {"PyTorch": theirs, "bigops": ours})


def key_rows(keys: int, each: int = 200, width: int = 10) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    store, x = rng.integers(keys, size=keys * each), rng.normal(size=(keys * each, width))
    logits = (x * rng.normal(size=(keys, width))[store]).sum(1) / 2
    return {"store": store, "x": x, "label": (logits > rng.logistic(size=len(x))).astype(int)}


def fit_one_store(rows: pd.DataFrame) -> pd.DataFrame:
    from sklearn.linear_model import LogisticRegression

    x = np.c_[np.stack(rows["x"]), np.ones(len(rows))]  # So that both sides penalise the bias.
    model = LogisticRegression(C=100 / len(rows), fit_intercept=False).fit(x, rows["label"])
    return pd.DataFrame({"store": rows["store"].iloc[:1], "weights": [model.coef_[0]]})


def by_key(spark: SparkSession, folder: Path, scale: float) -> None:
    df, x = as_frame(spark, folder, key_rows(int(2000 * scale)), 2), bo.Input("x", "float64", 10)
    layer = bo.nn.Linear(10, 1, weight=np.zeros((10, 1)), bias=np.zeros(1))
    options = {"optimizer": bo.optim.LBFGS(tolerance=1e-6), "epochs": 100, "l2": 0.01}

    def ours() -> np.ndarray:
        graph = bo.Graph([x], {"logit": layer(x)})
        found = bo.fit(graph, df, "binary_cross_entropy", by="store", **options).parameters
        return np.c_[found["linear.weight"][..., 0], found["linear.bias"]]

    def theirs() -> np.ndarray:
        models = df.groupBy("store").applyInPandas(
            fit_one_store, "store long, weights array<double>"
        )
        return np.array([row.weights for row in sorted(models.collect())])

    np.testing.assert_allclose(ours(), theirs(), atol=0.02)
    runs = [{"applyInPandas": timed(theirs)[0], "bigops": timed(ours)[0]} for _ in range(3)]
    report("logistic regressions by key", {n: min(run[n] for run in runs) for n in runs[0]})


WORKLOADS = {"epoch": one_core, "replicas": two_replicas, "minilm": minilm, "keys": by_key}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1, help="Multiplies the rows or keys.")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    spark = session(**{"spark.driver.memory": "2g"})
    for name in args.workloads:
        with tempfile.TemporaryDirectory() as folder:
            WORKLOADS[name](spark, Path(folder), args.scale)


if __name__ == "__main__":
    main()
