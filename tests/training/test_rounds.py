import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo
from bigops import nn
from bigops.optim import Adam
from bigops.training import rounds
from bigops.training.slots import Slot
from bigops.training.sums import add_all
from tests.training.memory import block_of, descent_of, learner_of, results_of, slots_of


@settings(max_examples=30)
@given(st.lists(st.sets(st.integers(0, 30), max_size=4), min_size=1), st.integers(1, 5), st.data())
def test_rounds_cover_each_block_once_within_the_bound(read, tasks, data):
    blocks = [{0: np.array(sorted(ids), np.int64)} for ids in read]
    fewest = data.draw(st.integers(1, 6))
    found = rounds.plan_rounds([1] * len(read), blocks, [rounds._SENT_BYTES // 5], tasks, fewest)
    assert [i for part in found for i in range(part.start, part.stop)] == list(range(len(read)))
    for part in found:
        assert part.ids[0].tolist() == sorted(set().union(*read[part.start : part.stop]))
        assert len(part.ids[0]) <= 5
    assert sorted(np.arange(len(read)) * rounds.stride(len(read)) % len(read)) == [
        *range(len(read))
    ]


@pytest.mark.parametrize(
    ("steps", "seconds", "partitions", "expected"),
    [(200, 99, 16, 1), (1024, 99, 16, 4), (1024, 2.5, 16, 2), (1e6, 999, 16, 16), (9, 0, 1, 1)],
)
def test_replicas_are_as_many_as_steps_work_and_partitions_allow(
    steps, seconds, partitions, expected
):
    assert rounds.replica_count(steps, seconds, partitions) == expected


def test_a_row_is_averaged_over_the_replicas_that_changed_it():
    def moved(ids, by):
        return Slot(np.full((len(ids), 1), by), [np.array([by])], np.array(ids)).collect_changes(
            np.array(ids)
        )

    slot = Slot(np.zeros((4, 1)), [np.zeros(1)], np.array([1, 5, 6, 9]))
    slot.average(*add_all(moved([1, 5], 2.0), moved([5, 6], 4.0)))
    assert (slot.weights.ravel().tolist(), slot.state) == ([2, 3, 4, 0], [3])
    assert slot.lent(np.array([1, 5])).weights.ravel().tolist() == [2, 4.5]
    slot.average(*add_all(moved([5], 4.0), moved([5], 4.0)))  # They went back from 4.5.
    assert slot.lent(np.array([5])).weights.item() == 4


def test_four_replicas_reach_the_loss_of_one_in_the_same_epochs():
    rng, x, y = np.random.default_rng(0), bo.Input("x", "float32", 8), bo.Input("y", "float32")
    network = nn.Sequential(nn.Linear(8, 16, seed=0), nn.Tanh(), nn.Linear(16, 1, seed=1))
    learner = learner_of([x, y], (network(x)[0] - y) ** 2)

    def block(size):
        rows = rng.normal(size=(size, 8)).astype(np.float32)
        return block_of(learner, [rows, 2 * np.sin(rows[:, 0]) + rows[:, 1] * rows[:, 2]], size)

    blocks, held_out = [block(512) for _ in range(16)], block(4000)

    def loss(replicas):
        optimizer = Adam(0.002)
        (slot,) = slots_of(learner, [], optimizer)
        for start in range(0, 16, replicas):
            descent = descent_of(learner, optimizer, [slot.lent(None)], 8, replicas=replicas)
            total, *others = (next(descent([one])) for one in blocks[start : start + replicas])
            for other in others:
                total = add_all(total, other)
            slot.average(*total[1:])
        return results_of(learner, held_out, slots=[slot])[0].mean()

    assert loss(4) < 1.05 * loss(1)
