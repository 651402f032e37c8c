"""What an application holds on to, as it transforms with new weights again and again.

python benchmarks/retraining.py [--transforms 1000]
"""

from __future__ import annotations

import argparse
import gc
import time

from harness import session  # isort: skip

import numpy as np
import psutil

import bigops as bo

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--transforms", type=int, default=1000)
    count, spark, key = parser.parse_args().transforms, session(), bo.Input("id", "int64")
    java, df = spark._jvm.java.lang, spark.range(2, numPartitions=1)
    process, runtime = psutil.Process(java.ProcessHandle.current().pid()), java.Runtime.getRuntime()
    for i in range(1, count + 1):
        weights = np.random.default_rng(i).normal(size=50_000)
        assert (
            bo.Graph([key], {"y": bo.take(weights, key)}).transform(df).collect()[1].y == weights[1]
        )
        if i % (count // 5) == 0:
            for _ in range(3):  # Spark cleans up what a collection has found.
                gc.collect()
                java.System.gc()
                time.sleep(0.5)
            heap = (runtime.totalMemory() - runtime.freeMemory()) >> 20
            print(
                f"{i} transforms: {spark.sparkContext._jsc.sc().listJars().size()} jars, "
                f"{process.num_fds()} open files, {heap} MiB of Java's heap, "
                f"{psutil.Process().memory_info().rss >> 20} MiB in Python"
            )
