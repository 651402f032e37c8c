"""Training models with embeddings, on Spark's default 1 GB driver.

clicks: time to equal held-out AUC for a wide-and-deep model, beside PyTorch on TorchDistributor.
tables: an epoch's time with a table of 200,000 rows and with one of 2,000,000, on the same ids.
partitions: the validation loss after four epochs, on one partition and on sixteen.

    python benchmarks/embeddings.py [clicks] [tables] [partitions] [--rows N] [--epochs N]
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import as_lists, report, session  # Sets the thread counts, so it comes first.

# isort: split
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

import bigops as bo
from bigops import nn

COUNTS = {"user": 100_000, "item": 20_000, "shop": 1000, "city": 200, "hour": 24}
NUMBERS = [f"x{i}" for i in range(8)]
WIDTH, HIDDEN, BATCH, RATE, CORES = 16, (64, 32), 1024, 0.003, 2
TOLERANCE = 0.001  # AUCs this close count as equal.


def clicks(rows: int, seed: int) -> pa.Table:
    """Skewed ids. A click depends on each id, on pairs of them, and on the numbers."""
    world, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    ids = {name: (count * rng.random(rows) ** 3).astype(np.int64) for name, count in COUNTS.items()}
    traits = {name: world.normal(size=(COUNTS[name], 3))[ids[name]] for name in COUNTS}
    x = rng.standard_normal((len(NUMBERS), rows), np.float32)
    z = sum(0.4 * found[:, 0] for found in traits.values()) + 0.5 * x[0] * x[1] + np.sin(x[2]) - 1
    z += 0.6 * traits["shop"][:, 1] * traits["hour"][:, 1] + 0.6 * traits["city"][:, 2] * x[3]
    label = (rng.random(rows) < 1 / (1 + np.exp(-z))).astype(np.float32)
    return pa.table({**ids, **dict(zip(NUMBERS, x, strict=True)), "label": label})


def written(table: pa.Table, folder: Path, files: int) -> str:
    folder.mkdir()
    size = len(table) // files
    for i in range(files):
        pq.write_table(table.slice(i * size, size), folder / f"{i}.parquet")
    return str(folder)


def wide_and_deep() -> bo.Graph:
    ids = [bo.Input(name, "int64") for name in COUNTS]
    numbers = [bo.Input(name, "float32") for name in NUMBERS]
    rng, wide, deep = np.random.default_rng(0), [], []
    for value, count in zip(ids, COUNTS.values(), strict=True):
        wide.append(nn.Embedding(count, 1, weight=np.zeros((count, 1), np.float32))(value))
        start = 0.01 * rng.standard_normal((count, WIDTH), np.float32)
        deep.append(nn.Embedding(count, WIDTH, weight=start)(value))
    h = bo.concat([*deep, bo.stack(numbers)])
    for seed, size in enumerate(HIDDEN):
        h = bo.relu(nn.Linear(h.shape[0], size, seed=seed)(h))
    logit = sum(wide, nn.Linear(HIDDEN[-1], 1, seed=9)(h))
    return bo.Graph([*ids, *numbers], {"logit": logit[0]})


def fitted(train: DataFrame, epochs: int, batch_size: int = BATCH, **options: Any) -> Any:
    optimizer, graph = bo.optim.Adam(RATE), wide_and_deep()
    loss = "binary_cross_entropy"
    return bo.fit(graph, train, loss, "label", optimizer, epochs, batch_size=batch_size, **options)


def in_pytorch(train: str, test: str, epochs: int) -> tuple[np.ndarray, float]:
    """One rank. It reads its own file into memory, and its tables have sparse gradients."""
    import torch
    import torch.distributed
    from torch import nn as layers

    class WideAndDeep(layers.Module):
        def __init__(self) -> None:
            super().__init__()
            self.wide, self.deep = (
                layers.ModuleList(layers.Embedding(n, size, sparse=True) for n in COUNTS.values())
                for size in (1, WIDTH)
            )
            for wide, deep in zip(self.wide, self.deep, strict=True):
                layers.init.zeros_(wide.weight)
                layers.init.normal_(deep.weight, std=0.01)
            sizes = [len(COUNTS) * WIDTH + len(NUMBERS), *HIDDEN, 1]
            pairs = ((layers.Linear(*sizes[i : i + 2]), layers.ReLU()) for i in range(3))
            self.top = layers.Sequential(*[layer for pair in pairs for layer in pair][:-1])

        def forward(self, ids: Any, x: Any) -> Any:
            h = torch.cat([*(table(ids[:, i]) for i, table in enumerate(self.deep)), x], 1)
            return sum((table(ids[:, i]) for i, table in enumerate(self.wide)), self.top(h))[:, 0]

    def tensors(path: str) -> list[Any]:
        table = pq.read_table(path)
        groups = (list(COUNTS), NUMBERS, ["label"])
        return [torch.from_numpy(np.stack([table[name] for name in g], 1)) for g in groups]

    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.distributed.init_process_group("gloo")
    ids, x, label = tensors(f"{train}/{torch.distributed.get_rank()}.parquet")
    model = WideAndDeep()
    shared = layers.parallel.DistributedDataParallel(model)
    optimizers = [
        torch.optim.SparseAdam([*model.wide.parameters(), *model.deep.parameters()], RATE),
        torch.optim.Adam(model.top.parameters(), RATE, fused=True),
    ]
    start, loss = time.perf_counter(), layers.BCEWithLogitsLoss()
    for _ in range(epochs):
        for rows in torch.randperm(len(ids)).split(BATCH):
            shared.zero_grad()
            loss(shared(ids[rows], x[rows]), label[rows, 0]).backward()
            for optimizer in optimizers:
                optimizer.step()
    seconds = time.perf_counter() - start
    torch.distributed.destroy_process_group()
    with torch.no_grad():
        return model(*tensors(test)[:2]).numpy(), seconds


def against_pytorch(spark: SparkSession, folder: Path, rows: int, epochs: int) -> None:
    from pyspark.ml.torch.distributor import TorchDistributor
    from sklearn.metrics import roc_auc_score

    held_out = clicks(100_000, seed=1)
    train = written(clicks(rows, seed=0), folder / "train", CORES)
    test, columns = written(held_out, folder / "test", 1), held_out.to_pydict()
    fitted(spark.read.parquet(test), 1)  # Starts the Python workers.
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributor = TorchDistributor(num_processes=CORES, local_mode=True, use_gpu=False)
    start = time.perf_counter()
    logits, in_loop = distributor.run(in_pytorch, train, test, epochs)
    theirs, target = time.perf_counter() - start, roc_auc_score(columns["label"], logits)
    for count in range(1, 2 * epochs + 1):
        start = time.perf_counter()
        trained = fitted(spark.read.parquet(train), count)
        ours = time.perf_counter() - start
        auc = roc_auc_score(columns["label"], trained.run(columns)["logit"])
        if reached := auc >= target - TOLERANCE:
            break
    title = f"clicks: PyTorch {epochs} epochs AUC {target:.4f}, bigops {count} epochs {auc:.4f}"
    times = {"TorchDistributor": theirs, "its loop alone": in_loop, "bigops": ours}
    report(title + ("" if reached else ", NOT REACHED"), times)


def table_sizes(spark: SparkSession, rows: int) -> None:
    """The time of an epoch is that of four, less that of one, over three."""
    word = bo.Input("word", "int64")
    df = spark.range(0, rows, 1, CORES).selectExpr("pmod(hash(id), 200000) word", "id % 2 label")

    def seconds(count: int, epochs: int) -> float:
        vector = nn.Embedding(count, 32, seed=0)(word * (count // 200_000))
        graph = bo.Graph([word], {"y": nn.Linear(32, 1, seed=0)(vector)})
        start = time.perf_counter()
        bo.fit(graph, df, "binary_cross_entropy", epochs=epochs, batch_size=BATCH)
        return time.perf_counter() - start

    seconds(200_000, 1)
    for count in (200_000, 2_000_000):
        one, four = seconds(count, 1), seconds(count, 4)
        print(
            f"tables: {count:,} rows, a fit of one epoch {one:.2f} s, each further epoch ", end=""
        )
        print(f"{(four - one) / 3:.2f} s", flush=True)


def partitionings(spark: SparkSession, folder: Path, rows: int) -> None:
    """Ten classes by a random network, which four epochs neither master nor overfit."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows + 20_000, 32), np.float32)
    label = (np.tanh(x @ rng.normal(size=(32, 24)) / 4) @ rng.normal(size=(24, 10))).argmax(1)
    table = pa.table({"x": as_lists(x), "label": label})
    train = spark.read.parquet(written(table[:rows], folder / "rows", CORES))
    held_out = spark.read.parquet(written(table[rows:], folder / "held out", 1))
    given = bo.Input("x", "float32", 32)
    network = nn.Sequential(nn.Linear(32, 128, seed=0), nn.ReLU(), nn.Linear(128, 10, seed=1))
    graph, optimizer = bo.Graph([given], {"logits": network(given)}), bo.optim.Adam(RATE)
    for partitions, replicas in ((1, None), (16, None), (16, CORES)):
        options = {"batch_size": 64, "validation": held_out, "replicas": replicas}
        shuffled = train.repartition(partitions)
        trained = bo.fit(graph, shuffled, "cross_entropy", "label", optimizer, 4, **options)
        shown = ", ".join(f"{loss:.4f}" for loss in trained.history["validation_loss"])
        print(f"partitions: {partitions}, replicas={replicas}: validation loss {shown}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    known = ["clicks", "tables", "partitions"]
    parser.add_argument("workloads", nargs="*", default=known)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--epochs", type=int, default=2, help="PyTorch's, which set the AUC.")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(known):
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    spark = session(**{"spark.driver.memory": "1g"})
    with tempfile.TemporaryDirectory() as name:
        if "clicks" in args.workloads:
            against_pytorch(spark, Path(name), args.rows, args.epochs)
        if "tables" in args.workloads:
            table_sizes(spark, args.rows)
        if "partitions" in args.workloads:
            partitionings(spark, Path(name), args.rows)


if __name__ == "__main__":
    main()
