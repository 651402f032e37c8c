import pickle

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from bigops.core.columns import Pieces
from bigops.training import tasks
from bigops.training.blocks import Block
from bigops.training.minibatches import deal_window, join_share, split_windows


def numbered(labels):
    hashes = np.random.default_rng(0).integers(-(2**63), 2**63, max(labels) + 1)[labels]
    return Block(len(labels), [hashes, np.asarray(labels)])


def steps_of(block, batch_size, replicas, epoch=0):
    """For each step, each replica's labels."""
    shares = (
        s.minibatches(batch_size, [epoch]) for s in deal_window(block, 0, batch_size, replicas)
    )
    return [
        [[] if isinstance(b.columns[1], Pieces) else b.columns[1].tolist() for b in step]
        for step in zip(*shares, strict=True)
    ]


@settings(max_examples=40)
@given(st.integers(1, 90), st.integers(1, 20), st.integers(2, 5))
def test_a_step_has_the_same_rows_for_any_replicas_and_order(rows, batch_size, replicas):
    alone = [sorted(labels) for (labels,) in steps_of(numbered(np.arange(rows)), batch_size, 1)]
    shared = steps_of(numbered(np.arange(rows)[::-1]), batch_size, replicas)
    assert [sorted(np.concatenate(step)) for step in shared] == alone
    assert sorted(np.concatenate(alone)) == list(range(rows))
    sizes = list(map(len, alone))
    assert len(sizes) == -(-rows // batch_size) and max(sizes) <= min(batch_size, min(sizes) + 1)
    assert all(np.ptp(list(map(len, step))) <= 2 for step in shared)


def test_each_epoch_mixes_the_rows_anew():
    first, second = (steps_of(numbered(np.arange(640)), 16, 1, epoch) for epoch in (0, 1))
    assert max(len({*a} & {*b}) for (a,) in first for (b,) in second) < 6


def test_sorted_and_equal_rows_reach_every_window_alike():
    for labels in (np.arange(4000), np.arange(4000) // 1000 * 1000):
        counts = [np.bincount(b.columns[1] // 1000) for _, b in split_windows(numbered(labels), 5)]
        np.testing.assert_allclose(counts, np.full((5, 4), 200), atol=45)


def test_a_large_share_travels_in_small_cells_and_gives_the_same_steps(monkeypatch):
    monkeypatch.setattr(tasks, "_BLOCK_BYTES", 1000)
    rng = np.random.default_rng(0)
    block = Block(100, [rng.permutation(100), rng.normal(size=(100, 9))])
    piece = pa.record_batch([[3], [pickle.dumps(block)]], ["bucket", "block"])
    cells = [cell.to_pylist()[0] for cell in tasks.deal((), 10, 1, iter([piece]))]
    assert max(cell["bytes"] for cell in cells) < 2000
    joined = join_share([pickle.loads(cell["block"]) for cell in cells[::-1]])
    (whole,) = deal_window(block, 3, 10, 1)
    steps = zip(joined.minibatches(10, [0]), whole.minibatches(10, [0]), strict=True)
    for found, expected in steps:
        np.testing.assert_array_equal(found.columns[1], expected.columns[1])
