import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bigops.training import rounds


@settings(max_examples=30)
@given(st.lists(st.sets(st.integers(0, 30), max_size=4), min_size=1), st.integers(1, 5))
def test_rounds_cover_each_block_once_within_the_bound(read, tasks):
    blocks = [{0: np.array(sorted(ids), np.int64)} for ids in read]
    found = rounds.plan_rounds([1] * len(read), blocks, [rounds.SENT_BYTES // 5], tasks)
    assert [i for part in found for i in range(part.start, part.stop)] == list(range(len(read)))
    for part in found:
        assert part.ids[0].tolist() == sorted(set().union(*read[part.start : part.stop]))
        assert len(part.ids[0]) <= 5
    assert sorted(np.arange(len(read)) * rounds.stride(len(read)) % len(read)) == [
        *range(len(read))
    ]
