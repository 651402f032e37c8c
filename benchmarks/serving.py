"""One row through ``graph.compile()``, beside ONNX Runtime on the usual converter's model.

    python benchmarks/serving.py [--calls 20000]

It needs skl2onnx and onnxmltools. Both sides get the same arrays, and run on one thread. The
converters compute in float32 throughout, so their answers are only compared roughly.
"""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxmltools
import onnxruntime as ort
import pandas as pd
import skl2onnx
from lightgbm import LGBMClassifier
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import bigops as bo

WIDTH = 30
Case = tuple[Any, Any, list[dict[str, np.ndarray]]]  # The model, its ONNX form, and single rows.


def make_table(rows: int) -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(rows).standard_normal((rows, WIDTH), np.float32)
    return x, (np.sin(x * np.roll(x, 1, 1)).sum(1) + x[:, 0] > 0).astype(int)


def fit_on_vectors(model: Any, convert: Callable[..., Any]) -> Case:
    model.fit(*make_table(10_000))
    return model, convert(model), [{"features": row[None]} for row in make_table(1000)[0]]


def fit_pipeline() -> Case:
    x, y = make_table(10_000)
    table = pd.DataFrame(x[:, :10]).add_prefix("x")
    words = {f"c{i}": (x[:, 10 + i] * 4).round().astype(str).astype(object) for i in range(4)}
    columns = make_column_transformer(
        (StandardScaler(), list(table)), (OneHotEncoder(handle_unknown="ignore"), list(words))
    )
    table = table.assign(**{name: pd.Series(cells, dtype=object) for name, cells in words.items()})
    model = make_pipeline(columns, LogisticRegression()).fit(table, y)
    rows = [{name: table[name].to_numpy()[i : i + 1] for name in table} for i in range(1000)]
    return model, skl2onnx.to_onnx(model, table[:1], options={"zipmap": False}), rows


DECLARED = {"initial_types": [("features", FloatTensorType([None, WIDTH]))]}
CASES: dict[str, Callable[[], Case]] = {
    "xgboost": lambda: fit_on_vectors(
        XGBClassifier(n_estimators=200, max_depth=6),
        partial(onnxmltools.convert_xgboost, **DECLARED),
    ),
    "lightgbm": lambda: fit_on_vectors(
        LGBMClassifier(n_estimators=200, verbose=-1),
        partial(onnxmltools.convert_lightgbm, zipmap=False, **DECLARED),
    ),
    "forest": lambda: fit_on_vectors(
        RandomForestClassifier(100, max_depth=10, n_jobs=-1),
        lambda model: skl2onnx.to_onnx(model, make_table(1)[0], options={"zipmap": False}),
    ),
    "pipeline": fit_pipeline,
}


def race(name: str, calls: int) -> None:
    model, converted, rows = CASES[name]()
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = ort.InferenceSession(converted.SerializeToString(), options)
    names = [each.name for each in session.get_inputs()]
    feeds = [
        {n: x.reshape(1, -1) for n, x in zip(names, row.values(), strict=True)} for row in rows
    ]
    ours = bo.import_model(model).compile()
    contenders = {"bigops": (ours, rows), "ONNX Runtime": (partial(session.run, None), feeds)}
    times: dict[str, list[float]] = {who: [] for who in contenders}
    for _ in range(calls // len(rows)):
        for who, (call, given) in contenders.items():
            for row in given:
                start = time.perf_counter()
                call(row)
                times[who].append(1e6 * (time.perf_counter() - start))
    theirs = session.run(None, feeds[0])[1]
    np.testing.assert_allclose(ours(rows[0])["probability"], theirs, atol=1e-4)
    # The machine's speed drifts, so the figures are those of the round with the median ratio.
    rounds = np.median(np.reshape([*times.values()], (2, -1, len(rows))), axis=2)
    own, peer = rounds[:, np.argsort(rounds[0] / rounds[1])[rounds.shape[1] // 2]]
    print(
        f"{name}: bigops {own:.1f} µs, ONNX Runtime {peer:.1f} µs ({own / peer:.2f}), "
        f"bigops' slowest call {max(times['bigops']) / 1000:.1f} ms"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=20_000)
    for case in CASES:
        race(case, parser.parse_args().calls)
