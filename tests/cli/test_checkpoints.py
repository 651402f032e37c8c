"""``--checkpoint`` on loose files. Tables are in tests/platforms."""

import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import bigops as bo
from bigops.cli import run_job

pytestmark = pytest.mark.usefixtures("spark")
COMMAND = "run double.bigops in out --checkpoint state"


def add(name, text):
    Path("in", name).parent.mkdir(parents=True, exist_ok=True)
    Path("in", name).write_text(text)


def test_each_file_is_scored_once_by_one_model(bigops):
    add("shop=007/a +1.csv", "id;unit_price\n1;1,5\n")
    add("shop=007/b.csv", "id;unit_price\n2;\n")
    said = bigops(f"{COMMAND} --option maxFilesPerTrigger=1")
    assert "Wrote 2 rows" in said and "Null outputs: 1 row (50.0%)" in said

    # As a kill leaves it: the last batch is written but not ticked off, and a part is cut short.
    for path in Path("state/commits").glob("*1*"):
        path.unlink()
    Path("out/part-00000-cut.snappy.parquet").write_text("PAR1")
    add("shop=010/old.csv", "id;unit_price\n3;4\n")
    os.utime("in/shop=010/old.csv", (1e9, 1e9))
    assert "Wrote 1 row " in bigops(COMMAND)
    found = pq.read_table("out").sort_by("id").to_pydict()
    assert (found["shop"], found["total"]) == (["007", "007", "010"], [3, None, 8])

    assert "could be doubled" in bigops.fails("run double.bigops in out --checkpoint other")
    assert "behind its log" in bigops.fails("run double.bigops in out --overwrite")
    price = bo.Input("unit_price", "float64")
    bo.Graph([price], {"total": 3 * price}).save("double.bigops")
    assert "new rows only, delete " in bigops.fails(COMMAND)
    shutil.rmtree("out")
    assert "but there is no out" in bigops.fails(COMMAND)


def test_a_text_file_that_came_after_the_others_were_looked_at_waits(bigops, monkeypatch):
    add("a.jsonl", '{"unit_price": 1}\n')
    write = run_job.write_stream

    def add_and_write(*args):
        add("b.jsonl", '{"unit_price": 2.5}\n')
        return write(*args)

    with monkeypatch.context() as patch:
        patch.setattr(run_job, "write_stream", add_and_write)
        assert "b.jsonl came just now" in bigops.fails(COMMAND)
    bigops(COMMAND)
    assert sorted(pq.read_table("out")["total"].to_pylist()) == [2, 5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in out --checkpoint state --overwrite", "Leave out --overwrite"),
        ("in/a.csv out --checkpoint state", "follows a folder"),
        ("in out --checkpoint in/state", "lies in"),
        ("in out --checkpoint .", "so it is no checkpoint"),
    ],
)
def test_a_mistake_is_named(bigops, arguments, message):
    add("a.csv", "unit_price\n1\n")
    assert message in bigops.fails(f"run double.bigops {arguments}")
