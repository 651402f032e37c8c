"""Time every workload, and write the table and the chart of docs/performance.md.

python benchmarks/suite.py [WORKLOAD ...] [--scale 0.5] [--width 32]

Only a whole run at the default sizes is written to the docs.
"""

from __future__ import annotations

import argparse
import re
import tempfile
from pathlib import Path

import harness
import workloads
from pyspark import cloudpickle
from workloads import BATCH, HAND, OURS, PANDAS, WORKLOADS, Bench

DOCS = Path(__file__).parents[1] / "docs"
COLUMNS = [PANDAS, BATCH, HAND, OURS, harness.SCAN]
Results = dict[str, dict[str, float]]


def table(results: Results) -> str:
    rows = [["Workload", *COLUMNS, "Others"], ["---"] * (len(COLUMNS) + 2)]
    for name, times in results.items():
        shown = {who: f"{s:.2f} s ({s / times[OURS]:.2f}x)" for who, s in times.items()}
        shown[OURS] = f"**{times[OURS]:.2f} s**"
        others = "; ".join(f"{who}: {text}" for who, text in shown.items() if who not in COLUMNS)
        rows.append(
            [f"`{name}`: {WORKLOADS[name].__doc__}", *(shown.get(c, "") for c in COLUMNS), others]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(results: Results, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((7, 0.24 * sum(map(len, results.values())) + 3), layout="constrained")
    for axes, (name, times) in zip(figure.subplots(len(results)), results.items(), strict=True):
        order = sorted(times, key=times.__getitem__)
        colours = ["#1a73e8" if who.startswith(OURS) else "#b0b7bf" for who in order]
        bars = axes.barh(order, [times[who] for who in order], color=colours)
        axes.bar_label(bars, fmt="%.2f s", padding=3)
        axes.set_title(name, loc="left", fontweight="bold")
        axes.set_xticks([])
        axes.margins(x=0.12)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "bigops"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def publish(results: Results) -> None:
    page = DOCS / "performance.md"
    marked = r"(?s)(?<=<!-- suite -->\n).*?(?=<!-- /suite -->)"
    page.write_text(re.sub(marked, lambda _: table(results) + "\n", page.read_text()))
    chart(results, DOCS / "performance.svg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    for name, default in {"scale": 1.0, "width": 128, "seed": 0, "repeats": 3}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    for module in (harness, workloads):  # The workers cannot import these scripts.
        cloudpickle.register_pickle_by_value(module)
    results: Results = {}
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(harness.session(), Path(folder), args.scale, args.width, args.seed)
        for name in args.names or WORKLOADS:
            results[name] = harness.race(WORKLOADS[name](bench), args.repeats)
            harness.report(name, results[name])
    if not args.names and (args.scale, args.width) == (1.0, 128):
        publish(results)


if __name__ == "__main__":
    main()
