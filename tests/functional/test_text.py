import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bigops as bo
from bigops.functional import text
from bigops.primitives.text.tokens import MAX_COMBINATIONS
from tests.ops import oracles

HASHES = {
    "": 377927480,
    "a": -1454233464,
    "spark": 577134878,
    "café": 38832734,
    "日本語": 138077432,
    "\U0001f600": 505616009,
}
cells = st.text("ab,,|.é語\U0001f600\0", max_size=9)


def run(function, *columns, dtype="string", shape=(), **options):
    inputs = [bo.Input(f"x{i}", dtype, shape) for i in range(len(columns))]
    graph = bo.Graph(inputs, {"y": function(*inputs)})
    found = graph.run({x.name: rows for x, rows in zip(inputs, columns, strict=True)}, **options)
    return found if options else [np.asarray(row, object).tolist() for row in found["y"]]


@pytest.mark.parametrize("copies", [1, 200], ids=["interpreted", "compiled"])
def test_known_hashes(copies):
    assert run(text.string_hash, [*HASHES] * copies) == [*HASHES.values()] * copies


def test_hashes_splits_and_numbers_equal_the_jvms(spark):
    jvm, rng = spark._jvm, np.random.default_rng(0)
    letters = list("az09,é\u07ff\u0800\uffff\U00010000\U0010ffff")
    texts = ["".join(rng.choice(letters, size)) for size in range(60)]
    scala = getattr(getattr(jvm.scala.util.hashing, "MurmurHash3$"), "MODULE$").stringHash
    assert run(text.string_hash, texts) == [scala(t) for t in texts]
    assert run(lambda x: text.string_hash(x, -5), texts[:9]) == [scala(t, -5) for t in texts[:9]]

    comma = jvm.java.util.regex.Pattern.compile(",")
    for cell in ["", ",", ",,", "a,,b,,", ",a", "a"]:
        assert oracles.split(cell) == list(comma.split(cell))

    numbers = [0.0, -0.0, 0.001, 0.00099, 9999999.0, 1e7, 12345678.0, 1.5e-10, -2.5e8, 100.25]
    numbers += [float("nan"), float("inf"), float("-inf")]
    for dtype, kind in (("float64", jvm.java.lang.Double), ("float32", jvm.java.lang.Float)):
        found = run(text.join_text, [[x] for x in numbers], dtype=dtype, shape=(1,))
        assert found == [kind.toString(x) for x in numbers]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_joined_floats_read_back_exactly(numbers):
    (joined,) = run(text.join_text, [numbers], dtype="float64", shape=(None,))
    assert [float(part) for part in joined.split(",")] == numbers


@pytest.mark.parametrize(
    ("dtype", "rows", "expected"),
    [
        ("bool", [[True, False]], ["true,false"]),
        ("int8", [[-7, 8], []], ["-7,8", ""]),
        ("float16", [[0.5]], ["0.5"]),
        ("string", [["é", "", "b"], []], ["é,,b", ""]),
    ],
)
def test_join_of_other_dtypes(dtype, rows, expected):
    assert run(text.join_text, rows, dtype=dtype, shape=(None,)) == expected


@given(
    st.lists(st.tuples(cells, cells, cells), min_size=1, max_size=30),
    st.integers(1, 3),
    st.sampled_from([",", "|", ".", "é", ",,"]),
    st.sampled_from([1, 97, 2**31 - 1]),
)
def test_buckets_and_crosses(rows, count, delimiter, size):
    options, columns = {"size": size, "delimiter": delimiter}, list(zip(*rows, strict=True))
    found = run(lambda *x: text.hash_buckets(*x, **options), *columns[:count])
    assert found == [oracles.buckets(*row[:count], **options).tolist() for row in rows]


@given(st.lists(st.lists(cells, min_size=1, max_size=3), min_size=1), st.sampled_from([0, 1, 5]))
def test_lookup_pads_each_row_to_its_own_longest_cell(rows, extra):
    words = ["b", "", "a", "é"]
    found = run(lambda x: text.lookup_tokens(x, words, extra), rows, shape=(None,))
    expected = [oracles.padded([oracles.lookup(c, words, extra) for c in row]) for row in rows]
    assert found == [ids.tolist() for ids in expected]


def test_a_row_without_cells():
    x = bo.Input("x", "string", (None,))
    outputs = {
        "hash": text.hash_buckets(x, x, size=9),
        "one": text.hash_buckets(x, size=9),
        "ids": text.lookup_tokens(x, ["a"], 1),
        "dense": text.parse_pairs(x, 3),
        "cut": text.substring(x, 0, 1),
    }
    found = bo.Graph([x], outputs).run({"x": [[]]})
    assert [y.shape[1:] for y in found.values()] == [(0, 0), (0, 0), (0, 0), (0, 3), (0,)]


def test_a_cross_past_the_limit_is_a_bad_row():
    wide = ",".join("a" * 102)
    assert MAX_COMBINATIONS < 102**3
    found = run(lambda x: text.hash_buckets(x, x, x, size=9), ["a", wide], on_error="null")
    assert found["_error"][0] is None
    assert "combinations" in found["_error"][1]


def test_a_malformed_pair_spoils_its_own_row_only():
    rows = [" 1 : 2 ,,0:1e1", "1", "0:1:2", "0:1,2:5", "-1:0", "x:1", "0:y", "1:NaN"]
    found = run(lambda x: text.parse_pairs(x, 2), rows, on_error="null")
    np.testing.assert_array_equal(found["y"][[0, 7]], [[10, 2], [0, np.nan]])
    for message, part in zip(
        found["_error"][1:7], ["'1'", "'0:1:2'", "'2:5'", "'-1:0'", "'x:1'", "'0:y'"], strict=True
    ):
        assert part in message


@given(st.lists(st.tuples(st.binary(max_size=6), st.integers(0, 8), st.integers(0, 2**63 - 1))))
def test_substring_is_a_slice_of_bytes(rows):
    rows = [*rows, (b"tensor", 1, 3)]
    inputs = [bo.Input("x", "bytes"), bo.Input("at", "int8"), bo.Input("n", "int64")]
    graph = bo.Graph(inputs, {"y": text.substring(*inputs)})
    found = graph.run(dict(zip(["x", "at", "n"], zip(*rows, strict=True), strict=True)))
    assert found["y"].tolist() == [x[at : at + n] for x, at, n in rows]


def test_substring_never_cuts_a_character():
    found = run(lambda x: text.substring(x, 1, 2), ["aéb", "éa", "abé", "a"], on_error="null")
    assert found["y"].tolist() == ["é", None, None, ""]
    assert "cuts a character" in found["_error"][1]
    with pytest.raises(bo.BadRowError, match="cannot be -1"):
        run(lambda x: text.substring(x, -1, 2), ["abc"])


def test_the_compiled_hash_works_from_a_zip_file(tmp_path):
    package = Path(bo.__file__).parent
    shutil.copytree(package, tmp_path / "tree/bigops", ignore=shutil.ignore_patterns("__pycache__"))
    archive = shutil.make_archive(tmp_path / "code", "zip", tmp_path / "tree")
    script = (
        "import bigops as bo; assert '.zip' in bo.__file__;"
        "print(bo.ops.CategoricalColHashBucket(1000).forward(['spark'] * 999)[-1, 0])"
    )
    environment = {"PYTHONPATH": archive, "HOME": str(tmp_path)}
    found = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=tmp_path)
    assert found.strip() == b"878"


@pytest.mark.parametrize(
    "build",
    [
        lambda x: bo.lookup_tokens(x, ["Oslo", "New York"], delimiter=" "),
        bo.ops.CategoricalColVocaList(["Oslo", "New York"], " "),
    ],
)
def test_a_word_that_holds_the_delimiter_is_reported(build):
    with pytest.warns(UserWarning, match=r"1 of .* can never match.*'New York'"):
        build(bo.Input("city", "string"))
