"""Work on the elements that each row selects, done for all rows at once."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bigops as bo
from bigops.backends import accelerate
from bigops.backends.onnx.backend import Region
from bigops.explain.steps import steps
from bigops.primitives.shape.indexing import scatter
from bigops.transforms.regions import Options, region
from bigops.transforms.selections import selection
from tests.backends.onnx.compare import function_of, graph_of, normal
from tests.interop.onnx.models import parse

W = normal(4, 4)

# Each maps the items [count, 4] to others, and may read the row's own vector.
ITEMWISE = {
    "product": lambda xp, y, own: y @ W,
    "own vector": lambda xp, y, own: y * own,
    "own number": lambda xp, y, own: xp.maximum(y, own[0]),
    "count": lambda xp, y, own: y / (as_float(xp, xp.shape(y)[0]) + 1),
    "centred": lambda xp, y, own: y - xp.mean(y, axis=1)[:, None],
    "across": lambda xp, y, own: (y.T * own[:, None]).T,
    "halves": lambda xp, y, own: xp.concatenate([y[:, 2:], -y[:, :2]], axis=1),
    "columns": lambda xp, y, own: xp.take(y, [3, 3, 0, 1], axis=1),
    "folded": lambda xp, y, own: xp.reshape(xp.reshape(y, (-1, 2, 2))[:, ::-1], (-1, 4)),
    "stretched": lambda xp, y, own: xp.broadcast_to(y[:, :1], (xp.shape(y)[0], 4)),
    "places": lambda xp, y, own: y + as_float(xp, xp.arange(xp.shape(y)[0]))[:, None],
    "all of them": lambda xp, y, own: y[: xp.shape(y)[0] + 1],
}
MIXING = {
    "running sum": lambda xp, y, own: xp.cumulative_sum(y, axis=0),
    "total": lambda xp, y, own: y - xp.sum(y, axis=0),
    "reversed": lambda xp, y, own: y[::-1],
    "pairs": lambda xp, y, own: (y @ y.T) @ y,
    "gram": lambda xp, y, own: y @ (y.T @ y),
    "reshuffled": lambda xp, y, own: xp.reshape(y.T, (-1, 4)),
    "by place": lambda xp, y, own: y[xp.arange(xp.shape(y)[0]) * 0],
}
STEPS = {**ITEMWISE, **MIXING}


class Bo:
    concatenate = staticmethod(bo.concat)

    def __getattr__(self, name):
        return getattr(bo, name)


class Np:
    cumulative_sum = staticmethod(np.cumsum)

    def __getattr__(self, name):
        return getattr(np, name)


def as_float(xp, x):
    return x.astype("float32") if isinstance(xp, Bo) else np.asarray(x, np.float32)


def routed(xp, x, own, names, mode):
    """Sends each token once for each of its first two elements that is above 0."""
    tokens = xp.argwhere(x[:, :2] > 0)[:, 0]
    y = x[tokens] @ W
    for name in names:
        y = STEPS[name](xp, y, own)
    if isinstance(xp, Bo):
        return scatter(x, y, tokens, axis=0, mode=mode)
    result = x.copy()
    for token, item in zip(tokens, y, strict=True):
        combine = {"add": np.add, "max": np.maximum, "set": lambda old, new: new}[mode]
        result[token] = combine(result[token], item)
    return result


def routing(names, mode="add"):
    x, own = bo.Input("x", "float32", (None, 4)), bo.Input("own", "float32", (4,))
    return bo.Graph([x, own], {"y": routed(Bo(), x, own, names, mode)})


def selections(graph):
    nodes = accelerate(function_of(graph), Options(1)).walk()
    return sum(node.primitive is selection for node in nodes)


@pytest.fixture(scope="module", autouse=True)
def answers():
    """Whether ONNX Runtime answered each call. It is started however small the job."""
    found, call = [], Region.__call__

    def recorded(self, *arrays):
        self._eager = True
        found.append(bool(results := call(self, *arrays)))
        return results

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Region, "__call__", recorded)
        yield found


def agrees(names, mode, seed, threads=1):
    rng = np.random.default_rng(seed)
    rows = [rng.standard_normal((rng.integers(1, 4), 4), np.float32) for _ in range(24)]
    own = rng.standard_normal((24, 4), np.float32)
    found = routing(names, mode).run({"x": rows, "own": own}, threads=threads)["y"]
    for y, *row in zip(found, rows, own, strict=True):
        np.testing.assert_allclose(y, routed(Np(), *row, names, mode), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("name", ITEMWISE)
def test_work_on_each_item_runs_once_for_rows_of_one_length(name, answers):
    assert selections(routing([name])) == 1
    answers.clear()
    agrees([name], "add", seed=0)
    assert answers == [True] * 3


@pytest.mark.parametrize("name", MIXING)
def test_work_across_items_keeps_the_rows_apart(name):
    assert selections(routing([name])) == 0
    agrees([name], "add", seed=0)


@given(
    st.lists(st.sampled_from(sorted(ITEMWISE)), max_size=4),
    st.sampled_from(["add", "max", "set"]),
    st.integers(0, 2**16),
    st.sampled_from([1, 2]),
)
def test_any_steps_agree_with_numpy(names, mode, seed, threads):
    agrees(names, mode, seed, threads)


def test_rows_that_select_nothing_are_left_as_they_are(answers):
    x = -np.abs(normal(5, 3, 4))
    answers.clear()
    found = routing(["product", "own vector"]).run({"x": x, "own": normal(5, 4)}, threads=1)
    np.testing.assert_array_equal(found["y"], x)
    assert answers == [True]


def test_an_expert_may_keep_the_first_of_its_tokens(answers):
    def build(x):
        tokens = bo.argwhere(x[:, 0] > 0)[:, 0]
        kept = tokens[: bo.shape(x)[0] // 3]
        return scatter(x, x[kept] @ W, kept, axis=0, mode="set")

    x = normal(40, 6, 4)
    expected = x.copy()
    for row in expected:
        kept = np.flatnonzero(row[:, 0] > 0)[:2]
        row[kept] = row[kept] @ W
    x_any = bo.Input("x", "float32", (None, 4))
    answers.clear()
    found = bo.Graph([x_any], {"y": build(x_any)}).run({"x": x})["y"]
    np.testing.assert_allclose(np.stack(found), expected, rtol=1e-4, atol=1e-5)
    assert answers == [True]


def test_two_selections_whose_totals_agree_are_compared_row_by_row():
    """Row 0 has two items for one place, and row 1 one item that fills two places."""

    def build(x):
        read, written = (bo.argwhere(x[:, i] > 0)[:, 0] for i in range(2))
        return scatter(x, x[read] @ W, written, axis=0, mode="set")

    x = -np.ones((3, 2, 4), np.float32)
    x[0, :, 0] = x[0, 0, 1] = x[1, 0, 0] = x[1, :, 1] = x[2, 0, 0] = x[2, 1, 1] = 1
    graph = graph_of(build, [x])
    assert selections(graph) == 1
    found = graph.run({"x0": x}, on_error="null")
    assert [message is None for message in found["_error"]] == [False, True, True]
    np.testing.assert_allclose(found["y0"][1], [x[1, 0] @ W] * 2, rtol=1e-5)
    np.testing.assert_allclose(found["y0"][2], [x[2, 0], x[2, 0] @ W], rtol=1e-5)


def test_an_index_past_its_own_row_is_a_bad_row_and_a_negative_one_counts_from_its_end():
    def build(x, shift):
        tokens = bo.argwhere(x[:, 0] > 0)[:, 0]
        return scatter(x, x[tokens] @ W, tokens + shift, axis=0, mode="add")

    x, shift = np.abs(normal(4, 2, 4)), np.array([0, 1, -2, 0])
    graph = graph_of(build, [x, shift])
    assert selections(graph) == 1
    found = graph.run({"x0": [*x[:3], None], "x1": shift}, on_error="null", threads=1)
    assert "Index 2 is out of range" in found["_error"][1]
    assert found["y0"].mask.all(axis=(1, 2)).tolist() == [False, True, False, True]
    good = graph.run({"x0": x[[0, 2]], "x1": shift[[0, 2]]}, threads=1)["y0"]
    for y in (good, [found["y0"][0], found["y0"][2]]):
        np.testing.assert_allclose(y, (x + x @ W)[[0, 2]], rtol=1e-4, atol=1e-5)


def test_a_product_that_is_needed_elsewhere_is_not_computed_twice():
    def build(x, shown):
        tokens = bo.argwhere(x[:, 0] > 0)[:, 0]
        y = x[tokens] @ W
        return scatter(x, y, tokens, axis=0, mode="add"), {"tokens": tokens, "items": y}[shown]

    x = normal(3, 5, 4)
    assert selections(graph_of(lambda x: build(x, "tokens"), [x])) == 1
    assert selections(graph_of(lambda x: build(x, "items"), [x])) == 0


def test_a_selection_in_a_branch_is_found_and_one_without_a_product_is_undone():
    x, own = bo.Input("x", "float32", (None, 4)), bo.Input("own", "float32", (4,))
    y = bo.cond(own[0] > 0, lambda: routed(Bo(), x, own, [], "add"), lambda: x)
    assert selections(bo.Graph([x, own], {"y": y})) == 1
    tokens = bo.argwhere(x[:, 0] > 0)[:, 0]
    assert not selections(bo.Graph([x], {"y": scatter(x, -x[tokens], tokens, axis=0, mode="set")}))


MASKED = """<ir_version: 9, opset_import: ["": 18]>
g (float[n, t, 4] x) => (float[n, t, 4] y, int64[3, m] places)
<float[4, 4] w = {1, 2, 0, 1, 0, 1, 3, 1, 2, 2, 1, 0, 1, 0, 0, 1}, int64 first = {0},
 float zero = {0}, int64[1] last = {-1}> {
    column = Gather<axis = 2>(x, first)
    mask = Greater(column, zero)
    found = NonZero(mask)
    at = Transpose(found)
    items = GatherND(x, at)
    product = MatMul(items, w)
    flat = Reshape(product, last)
    narrow = Unsqueeze(mask, last)
    shape = Shape(x)
    wide = Expand(narrow, shape)
    places = NonZero(wide)
    to = Transpose(places)
    y = ScatterND(x, to, flat)
}"""


def test_an_assignment_through_a_mask_is_one_region_with_onnx_runtimes_results(answers):
    model, x = onnx.parser.parse_model(MASKED), normal(30, 5, 4)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = [session.run(None, {"x": row[None]}) for row in x]
    whole = bo.import_onnx(model)
    for found, (_, places) in zip(whole.run({"x": x})["places"], expected, strict=True):
        np.testing.assert_array_equal(found, places)
    graph = whole.select(["y"])
    nodes = accelerate(function_of(graph), Options(1)).nodes
    assert [node.primitive for node in nodes if node.inputs] == [region]
    answers.clear()
    found = graph.run({"x": x})["y"]
    np.testing.assert_allclose(np.stack(found), [y[0] for y, _ in expected], rtol=1e-5, atol=1e-6)
    assert answers == [True]


def test_the_steps_of_a_region_name_it_in_one_line():
    (step,) = steps(accelerate(function_of(routing(["product"])), Options(1)))
    assert step.label.endswith("work on selected items") and not step.steps


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("mode", ["add", "set"])
def test_many_items_for_one_place_are_written_in_order(mode, threads, answers):
    def build(x):
        tokens = bo.argwhere(x[:, 0] > 0)[:, 0]
        return scatter(x, x[tokens] @ np.eye(4, dtype="float32"), tokens * 0, axis=0, mode=mode)

    x = np.random.default_rng(0).integers(1, 9, (3, 50_000, 4)).astype(np.float32)
    answers.clear()
    found = graph_of(build, [x]).run({"x0": x}, threads=threads)["y0"]
    np.testing.assert_array_equal(found[:, 0], x[:, -1] if mode == "set" else x[:, 0] + x.sum(1))
    assert answers == [True]


@pytest.mark.parametrize(
    ("row", "wide"), [((1,), (3,)), ((2, 1), (2, 3)), ((1,), (2, 3)), ((2,), (3, 2))]
)
def test_the_places_in_a_stretched_mask_are_numpys(row, wide):
    text = f"(float{list(row)} x) => (int64[?, ?] y) {{ e = Expand(x, wide)  y = NonZero(e) }}"
    graph = bo.import_onnx(parse(text, wide=np.array(wide)), batch_axis=None)
    x = np.maximum(normal(8, *row), 0)
    for found, one in zip(graph.run({"x": x})["y"], x, strict=True):
        np.testing.assert_array_equal(found, np.nonzero(np.broadcast_to(one, wide)))
