"""What exported models count on: undefined casts, float16, random numbers, text and images."""

import io

import numpy as np
import pytest

import bigops as bo
from tests.interop.onnx.models import assert_matches_runtime, normal, parse


def run(text, rows, opset=20, **weights):
    return bo.import_onnx(parse(text, opset, **weights)).run({"x": rows}, on_error="null")["y"]


@pytest.mark.parametrize(
    "dropping",
    [
        "small = Less(x, one)  y = Where(small, zero, whole)",
        "y = Max(whole, zero)",
        "big = Greater(x, one)  keep = Cast<to = 7>(big)  y = Mul(whole, keep)",
        "both = Concat<axis = 0>(whole, zeros)  at = Less(x, one)  i = Cast<to = 7>(at)"
        "  y = Gather(both, i)",
    ],
)
def test_a_cast_that_the_model_drops_does_not_spoil_the_row(dropping):
    text = f"(float[N] x) => (int64[N] y) {{ l = Log(x)  whole = Cast<to = 7>(l)  {dropping} }}"
    weights = {"one": np.float32(1), "zero": np.int64(0), "zeros": np.int64([0])}
    assert run(text, [0, 8, -1], **weights).tolist() == [0, 2, 0]


def test_a_cast_that_shows_in_the_output_makes_the_row_bad():
    text = "(float[N] x) => (int32[N] y) { whole = Cast<to = 6>(x)  y = Neg(whole) }"
    assert run(text, [np.nan, 2.5, 3e9]).tolist() == [None, -2, None]


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_16_bit_floats_are_computed_in_float32(half):
    text = f"""({half}[N, 2] x) => ({half}[N, 1] y) {{
        squares = Mul(x, x)  total = ReduceSum(squares, axes)  y = Sqrt(total) }}"""
    found = run(text, [[768, 1024]], axes=np.int64([1]))
    assert (found.dtype.name, found.astype("f").tolist()) == (half, [[1280]])


def test_a_cast_to_float16_still_rounds():
    text = "(float[N] x) => (float[N] y) { h = Cast<to = 10>(x)  y = Cast<to = 1>(h) }"
    assert run(text, [2049, 1e6]).tolist() == [2048, np.inf]


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomNormalLike<mean = 3.0, scale = 2.0>(x)", 3, 2),
        ("RandomNormal<shape = [1, 4000]>()", 0, 1),
        ("RandomUniformLike<low = 2.0, high = 4.0>(x)", 3, 3**-0.5),
        ("RandomUniform<shape = [1, 4000], seed = 5.0>()", 0.5, 12**-0.5),
        ("Bernoulli(x)", 0.2, 0.4),
    ],
)
def test_random_numbers_are_a_function_of_the_row(node, mean, deviation):
    text = (
        f"(float[N, 4000] x) => (float[N, 4000] y) {{ r = {node}  z = Sub(x, x)  y = Add(r, z) }}"
    )
    rows = np.full((2, 4000), 0.2, "float32")
    rows[1, 0] = 0.21
    found = run(text, rows)
    np.testing.assert_allclose([found.mean(), found.std()], [mean, deviation], atol=0.06)
    assert abs(np.corrcoef(found)[0, 1]) < 0.1
    np.testing.assert_array_equal(run(text, rows[1:])[0], found[1])


def test_each_random_node_and_each_step_of_a_loop_draws_anew():
    text = """(float[N] x) => (float[3, N] y) { y = Loop<body = step (int64 i, bool c) =>
        (bool d, float[N] r) { d = Identity(c)  a = RandomNormalLike(x)  b = RandomNormalLike(x)
        r = Sub(a, b) }>(three, ) }""".replace("three, ", 'three, ""')
    assert len({0.0, *run(text, [1], three=np.int64(3))[0].tolist()}) == 4


def test_multinomial_follows_the_logits():
    text = "(float[N, 3] x) => (int32[N, 4000] y) { y = Multinomial<sample_size = 4000>(x) }"
    (found,) = run(text, [[0, -np.inf, np.log(3)]])
    np.testing.assert_allclose(np.bincount(found) / 4000, [0.25, 0, 0.75], atol=0.03)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ('case_change_action = "LOWER"', [["élan", "the"], ["the", "the"]]),
        ('case_change_action = "UPPER", stopwords = ["THE"]', [["ÉLAN"], [""]]),
        ('is_case_sensitive = 1, stopwords = ["the"]', [["Élan", "The"], [""]]),
    ],
)
def test_text_is_normalised_without_any_locale(options, wanted):
    node = f'StringNormalizer<locale = "xx_YY.UTF-8", {options}>(x)'
    text = f"(string[N, 2] x) => (string[N, ?] y) {{ y = {node} }}"
    assert [list(row) for row in run(text, [["Élan", "The"], ["the", "the"]])] == wanted


def test_a_bag_of_words_gives_one_answer_a_row():
    text = """(string[N, 1] x) => (float[?, 2] y) {
        flat = Reshape(x, all)  lower = StringNormalizer<case_change_action = "LOWER">(flat)
        words = com.microsoft.Tokenizer<mark = 0, mincharnum = 1, pad_value = "#",
            tokenexp = "[a-z]+">(lower)
        matrix = Flatten(words)
        y = TfIdfVectorizer<max_gram_length = 1, min_gram_length = 1, max_skip_count = 0,
            mode = "TF", ngram_counts = [0], ngram_indexes = [0, 1], pool_strings = ["a", "b"]>
            (matrix) }"""
    found = run(text, [["A b a"], ["?"], ["b c d"], ["b"]], all=np.int64([-1]))
    assert found.tolist() == [[2, 1], [0, 0], [0, 1], [0, 1]]


@pytest.mark.parametrize(("pixels", "order"), [("RGB", 1), ("BGR", -1)])
def test_an_image_is_decoded_and_a_damaged_one_costs_its_row(pixels, order):
    image = pytest.importorskip("PIL.Image")
    array, file = np.arange(18, dtype="uint8").reshape(2, 3, 3), io.BytesIO()
    image.fromarray(array).save(file, "PNG")
    node = f'ImageDecoder<pixel_format = "{pixels}">(x)'
    graph = bo.import_onnx(parse(f"(uint8[?] x) => (uint8[?, ?, 3] y) {{ y = {node} }}", 20), None)
    rows = [np.frombuffer(data, "uint8") for data in (file.getvalue(), b"junk")]
    found = graph.run({"x": rows}, on_error="null")
    assert found["y"][0].tolist() == array[..., ::order].tolist()
    assert [bool(error) for error in found["_error"]] == [False, True]


def test_a_long_scan_matches_the_runtime():
    text = """(float[N, ?, 2] x) => (float[N, ?, 2] y) { start = ReduceSum<keepdims = 0>(x, one)
        last, y = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
        body = step (float[N, 2] s, float[N, 2] v) => (float[N, 2] t, float[N, 2] o)
        { u = Add(s, v)  t = Tanh(u)  o = Identity(t) }>(start, x) }"""
    assert_matches_runtime(parse(text, one=np.int64([1])), {"x": normal(3, 100, 2)})


def test_slice_bounds_of_unknown_length_need_no_opaque_node():
    text = """(float[N, 4, 2] x) => (float[N, a, b] y) {
        first = Gather<axis = 1>(x, zero)  flat = Reshape(first, all)  whole = Cast<to = 7>(flat)
        count = Slice(whole, start, one)  from = Slice(whole, one, two)
        starts = Slice(none, start, count)  ends = Slice(upto, start, count)
        shifted = Add(starts, from)  inner = Squeeze(x, start)
        cut = Slice(inner, shifted, ends)  y = Unsqueeze(cut, start) }"""
    given = {"zero": 0, "all": [-1], "start": [0], "one": [1], "two": [2], "none": [0, 0]}
    weights = {name: np.int64(v) for name, v in {**given, "upto": [3, 2]}.items()}
    graph = bo.import_onnx(parse(text, **weights))
    rows = np.arange(16, dtype="float32").reshape(2, 4, 2)
    rows[:, 0] = [[1, 2], [2, 1]]
    found = graph.run({"x": rows})["y"]
    assert [y.tolist() for y in found] == [rows[0, 2:3].tolist(), rows[1, 1:3, 1:].tolist()]
    assert "opaque" not in {node.primitive.name for node in graph._function.walk()}


@pytest.mark.parametrize("inputs", ["", "float[N] x"])
def test_a_key_gives_equal_rows_their_own_random_numbers(inputs):
    model = parse(f"({inputs}) => (float[1, 3] y) {{ y = RandomNormal<shape = [1, 3]>() }}")
    graph = bo.import_onnx(model, key=bo.Input("id", "int64"))
    first, second, again = graph.run({"x": [0, 0, 5], "id": [1, 2, 1]})["y"].tolist()
    assert first == again != second


def test_random_numbers_are_never_the_same_for_all_rows():
    body = "=> (float[1, 3] y) { y = RandomUniform<shape = [1, 3]>() }"
    first, second = run(f"(float[N] x) {body}", [1, 2]).tolist()
    assert first != second
    with pytest.raises(bo.ModelError, match=r"key=bo\.Input"):
        bo.import_onnx(parse(f"() {body}"))
    with pytest.raises(bo.ModelError, match="one more input"):
        bo.import_onnx(parse(f"() {body}"), key="id")


def test_turkish_text_gets_its_own_case_or_an_error():
    node = 'StringNormalizer<locale = "tr_TR.UTF-8", case_change_action = "LOWER">(x)'
    model = parse(f"(string[N, 1] x) => (string[N, 1] y) {{ y = {node} }}")
    try:
        graph = bo.import_onnx(model)
    except bo.ModelError as error:  # This machine lacks the locale.
        assert "tr_TR" in str(error)
    else:
        assert graph.run({"x": [["I"]]})["y"].tolist() == [["\N{LATIN SMALL LETTER DOTLESS I}"]]


STUMP = """y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0, 0, 0],
    nodes_nodeids = [0, 1, 2], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"],
    nodes_featureids = [0, 0, 0], nodes_values = [0.0, 0.0, 0.0], nodes_truenodeids = [1, 0, 0],
    nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0], target_nodeids = [1, 2],
    target_ids = [0, 0], target_weights = [7.0, 1.0]SIDE>(x)"""


@pytest.mark.parametrize(
    ("nodes", "answer"),
    [
        (STUMP.replace("SIDE", ", nodes_missing_value_tracks_true = [1, 0, 0]"), 7),
        (STUMP.replace("SIDE", ""), None),
        ("y = ai.onnx.ml.Imputer<imputed_value_floats = [7.0], replaced_value_float = nan>(x)", 7),
        (
            "y = ai.onnx.ml.Imputer<imputed_value_floats = [7.0], replaced_value_float = 0.0>(x)",
            None,
        ),
        ("n = IsNaN(x)  y = Where(n, seven, x)", 7),
        ("n = Equal(x, x)  y = Where(n, x, seven)", 7),
        ("s = Softmax(x)  n = IsNaN(s)  y = Where(n, seven, s)", None),
    ],
)
def test_a_null_is_missing_to_a_model_that_takes_missing_values(nodes, answer):
    model = parse(f"(float[N, 1] x) => (float[N, 1] y) {{ {nodes} }}", seven=np.float32(7))
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    found = bo.import_onnx(model).run({"x": [[1], [None]]}, on_error="null")
    assert found["y"].tolist() == [[1], [answer]]
