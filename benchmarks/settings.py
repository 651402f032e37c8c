"""What changing a setting of conf/spark-defaults.conf costs, and whether another would gain.

python benchmarks/settings.py
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import harness
from workloads import OURS, Bench, cascade, mlp

CHANGES = [
    {},
    {"spark.python.worker.reuse": "false"},
    {"spark.task.cpus": "2"},
    {"spark.python.udf.pipelined.enabled": "true"},
    {"spark.sql.execution.arrow.maxRecordsPerBatch": "50000"},
    {},  # Again, since the JVM keeps warming up.
]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for change in CHANGES:
            with harness.session(**change) as spark:
                runs = {fn.__name__: fn(Bench(spark, Path(folder)))[OURS] for fn in (mlp, cascade)}
                best = {name: min(map(harness.seconds, [run] * 5)) for name, run in runs.items()}
            print(change or "unchanged", *(f"{name} {s:.2f} s" for name, s in best.items()))


if __name__ == "__main__":
    main()
