"""How the time and a worker's peak memory grow at ten times the rows.

python benchmarks/scaling.py
"""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

import harness
import psutil
from workloads import OURS, Bench, cascade, files, mlp


def worker_peak() -> float:
    """The most memory, in MB, that any Python worker has held so far. Linux only."""
    workers = [p for p in psutil.Process().children(recursive=True) if "python" in p.name()]
    statuses = (Path(f"/proc/{worker.pid}/status").read_text() for worker in workers)
    return max(int(kb) for text in statuses for kb in re.findall(r"VmHWM:\s+(\d+)", text)) / 1024


def main() -> None:
    for workload in (mlp, files, cascade):
        with tempfile.TemporaryDirectory() as folder, harness.session() as spark:
            found = []
            for scale in (0.5, 5.0):
                run = workload(Bench(spark, Path(folder), scale))[OURS]
                best = min(map(harness.seconds, [run] * (4 if scale < 1 else 1)))
                found.append((best, worker_peak()))
        (time, memory), (more_time, more_memory) = found
        print(
            f"{workload.__name__}: {time:.2f} s to {more_time:.2f} s ({more_time / time:.1f}x), "
            f"{memory:.0f} MB to {more_memory:.0f} MB ({more_memory / memory - 1:+.0%})"
        )


if __name__ == "__main__":
    main()
