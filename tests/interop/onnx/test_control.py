"""If, Loop, Scan and sequences, where the rows of one batch take different paths."""

import numpy as np
import pytest

import bigops as bo
from tests.interop.onnx.models import assert_matches_runtime, normal, parse

ROWS = {"x": [normal(length, 3, seed=seed) for seed, length in enumerate([4, 2, 4, 1, 6, 2])]}
HEAD = """<float zero = {0}, float nine = {9}, int64 one = {1}, int64[1] first = {1},
           int64 forever = {9223372036854775807}, bool yes = {1}> {
    total = ReduceSum<keepdims = 0>(x)
    positive = Greater(total, zero)
    shape = Shape(x)
    length = Gather(shape, one)"""
BODIES = {
    "branches of different shapes": """y = If(positive) <
        then_branch = t () => (float[] a) { a = ReduceMax(x, first) },
        else_branch = e () => (float[] b) { b = Concat<axis = 2>(x, x) }>""",
    "while with scan outputs": """start = Abs(x)
        last, y = Loop(forever, yes, start) <
        body = b (int64 i, bool go, float[] s) => (bool more, float[] t, float[] u) {
            t = Add(s, s)
            u = Neg(t)
            peak = ReduceMax<keepdims = 0>(t)
            more = Less(peak, nine) }>""",
    "a break in a counted loop": """y = Loop(length, , total) <
        body = b (int64 i, bool go, float s) => (bool more, float t) {
            t = Add(s, s)
            more = Less(t, nine) }>""",
    "no iterations for some rows": """y = Loop(length, positive, x) <
        body = b (int64 i, bool go, float[] s) => (bool more, float[] t) {
            more = Identity(go)
            t = Sin(s) }>""",
    "a state that grows, under an inner If": """y = Loop(length, yes, x) <
        body = b (int64 i, bool go, float[] s) => (bool more, float[] t) {
            more = Identity(go)
            early = Less(i, one)
            both = Or(early, positive)
            t = If(both) <then_branch = t () => (float[] a) { a = Concat<axis = 1>(s, x) },
                          else_branch = e () => (float[] b) { b = Neg(s) }> }>""",
    "a list that a loop appends to": """empty = SequenceEmpty()
        full = Loop(length, yes, empty) <
        body = b (int64 i, bool go, seq(float[]) s) => (bool more, seq(float[]) t) {
            more = Identity(go)
            step = Gather<axis = 1>(x, i)
            t = SequenceInsert(s, step) }>
        last = SequenceAt(full, minus)
        longer = SequenceInsert(full, last, nought)
        shorter = SequenceErase(longer, one)
        y = ConcatFromSequence<axis = 1>(shorter)""",
    "a list that rows index": """parts = SplitToSequence<axis = 2, keepdims = 0>(x)
        index = Cast<to = 7>(positive)
        y = SequenceAt(parts, index)""",
    "a backward scan on axis 1": """start = ReduceSum<keepdims = 0>(x, first)
        last, y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[] s, float[] item) => (float[] t, float[] u) {
                t = Sub(item, s)
                u = Tanh(t) }>""",
}


def model_of(body):
    return parse(f"(float[N, L, 3] x) => (float[] y) {HEAD} {body} }}", minus=-1, nought=0)


@pytest.mark.parametrize("name", BODIES)
def test_each_row_gets_its_own_answer(name, tmp_path):
    graph = assert_matches_runtime(model_of(BODIES[name]), ROWS)
    graph.save(tmp_path / "saved")
    for found, expected in zip(
        bo.load(tmp_path / "saved").run(ROWS)["y"], graph.run(ROWS)["y"], strict=True
    ):
        np.testing.assert_array_equal(found, expected)


def test_the_branch_that_shapes_rule_out_need_not_make_sense():
    model = model_of("""width = Gather(shape, minus)
        narrow = Equal(width, one)
        y = If(narrow) <then_branch = t () => (float[] a) { a = Squeeze(x, minus) },
                        else_branch = e () => (float[] b) { b = Neg(x) }>""")
    assert bo.import_onnx(model).run({"x": [[[1, 2, 3]]]})["y"].tolist() == [[[-1, -2, -3]]]


def test_branches_of_different_ranks_are_refused():
    model = model_of("""y = If(positive) <then_branch = t () => (float[] a) { a = Neg(total) },
                                          else_branch = e () => (float[] b) { b = Neg(x) }>""")
    with pytest.raises(bo.ModelError, match=r"If node .* must have one type"):
        bo.import_onnx(model)


def test_a_loop_that_never_ends_is_a_bad_row(monkeypatch):
    monkeypatch.setattr("bigops.interop.onnx.control.MAX_ITERATIONS", 20)
    graph = bo.import_onnx(model_of(BODIES["while with scan outputs"]))
    errors = graph.run({"x": [[[0, 0, 0]], [[1, 0, 0]]]}, on_error="null")["_error"]
    assert "max_iterations=20" in errors[0]
    assert errors[1] is None
