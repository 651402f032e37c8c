"""Appending in place must never show: every array keeps the values that it was given."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo
from bigops.primitives.shape import layout
from bigops.primitives.shape.append_buffer import append_in_place

VIEWS = [
    lambda a: a,
    lambda a: a[:, :-1],
    lambda a: a[::-1],
    lambda a: a[:1],
    lambda a: a[..., ::-1],
]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 9), st.integers(1, 2)), max_size=25))
def test_any_history_of_appends_equals_concatenation(steps):
    start = np.arange(120.0).reshape(2, 30, 2)
    made = [(start, start.copy())]
    for i, (back, view, axis) in enumerate(steps):
        head, same = map(VIEWS[view if view < len(VIEWS) else 0], made[-min(back, len(made))])
        tail = np.full_like(same.take([0], axis), -i)
        made.append((append_in_place(head, tail, axis), np.concatenate([same, tail], axis)))
    for found, wanted in made:
        np.testing.assert_array_equal(found, wanted)


def test_a_loop_that_collects_its_steps_copies_each_a_few_times_only(monkeypatch):
    copied = []

    def counting(head, tail, axis):
        joined = append_in_place(head, tail, axis)
        copied.append(0 if np.shares_memory(head, joined) else head.shape[axis])
        return joined

    monkeypatch.setattr(layout, "append_in_place", counting)
    x = bo.Input("x", "int64", (None,))
    y = bo.while_loop(lambda v: v[-1] < 1000, lambda v: bo.concat([v, v[-1:] + 1]), x, 1000)
    found = bo.Graph([x], {"y": y}).run({"x": [[0], [0]]})["y"]
    assert found.tolist() == [list(range(1001))] * 2
    assert len(copied) > 900 and sum(copied) < 3000
