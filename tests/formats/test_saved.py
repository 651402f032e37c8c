import copy
import io
import json
import math
import os
import pickle
import random
import struct
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo
from bigops.core.function import flatten
from bigops.formats import limits, saved
from bigops.transforms.simplify import simplify
from tests.random_graphs import assert_same, random_case, reference

SAMPLES = Path(__file__).parent / "samples"
ROWS = {
    "x": [[1.0, 2.0, 3.0], [-4.0, 0.5, 0.0], None],
    "n": [5, 0, 2],
    "word": ["é", "b", "a"],
}


def sample_graph():
    """What samples/version1.bigops holds: every kind of attribute, and every kind of body."""
    x, n, word = bo.Input("x", "float32", (3,)), bo.Input("n", "int64"), bo.Input("word", "string")
    hidden = x @ bo.Parameter(np.arange(6, dtype="float32").reshape(3, 2))
    _, power = bo.while_loop(lambda i, p: i < n, lambda i, p: (i + 1, 2 * p), (0, 1))
    outputs = {
        "y": bo.cond(bo.sum(x) > 0, lambda: hidden, lambda: bo.minimum(-hidden, math.inf)),
        "parts": bo.Table({1: power, "known": bo.any(word == ["a", "é"])}),
        "raw": bo.asarray(b"\0\xff"),
        "centred": n - bo.rows.min(n + 1),
    }
    metadata = {"y": {"labels": ["no", "yes"]}}
    return bo.Graph([x, n, word], outputs, layers={"hidden": hidden}, metadata=metadata)


def read(file):
    return bo.Graph._of(saved.read(file))


def as_bytes(graph):
    saved.write(graph._signature, file := io.BytesIO())
    return file.getvalue()


def entries_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    return json.loads(entries.pop("graph.json")), entries


def zipped(document, entries=(), compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, data in dict(entries).items():
            archive.writestr(name, data)
        text = document if isinstance(document, str) else json.dumps(document)
        archive.writestr("graph.json", text)
    return file


def document_of(nodes, result):
    """A graph from value 0 to the value `result`."""
    names = {"inputs": ["x"], "outputs": [["y", None]], "layers": [], "metadata": {}}
    return {"format": "bigops", "version": 1, **names, "nodes": nodes, "main": body([0], [result])}


def body(params, results):
    return {"params": params, "results": results}


def placeholder(dtype, shape=()):
    return ["placeholder", [], {"dtype": dtype, "shape": shape, "shared": False}]


@pytest.fixture(params=["version 1", "just saved"])
def sample(request, tmp_path):
    if request.param == "version 1":
        return SAMPLES / "version1.bigops"
    sample_graph().save(tmp_path / "new" / "model.onnx")  # The content decides, not the name.
    return tmp_path / "new" / "model.onnx"


def test_the_sample_gives_its_answers(sample):
    graph = bo.load(sample)
    found = graph.run(ROWS)
    assert found["y"].tolist() == [[16, 22], [-1, 2.5], [None, None]]
    assert found["parts"][1].tolist() == [32, 1, 4]
    assert found["parts"]["known"].tolist() == [True, False, True]
    assert found["raw"].tolist() == [b"\0\xff"] * 3
    assert found["centred"].tolist() == [4, -1, 1]
    assert graph.run(ROWS, "hidden")["hidden"][0].tolist() == [16, 22]
    assert graph.metadata == {"y": {"labels": ["no", "yes"]}}
    assert "parameter" in {name for name, _, _ in flatten(graph._function)[0]}


def later_graph():
    """What samples/version2.bigops holds."""
    x = bo.Input("x", "float32", (2,))
    y = bo.cast(bo.sum(bo.cast(bo.isnan(x), "int8")), "uint16")
    return bo.Graph([x], {"y": y}, missing="nan", keys={"x": ["a", "b"]})


def test_a_version_2_sample_keeps_its_rule_for_nulls_and_its_keys():
    for graph in bo.load(SAMPLES / "version2.bigops"), read(io.BytesIO(as_bytes(later_graph()))):
        assert (graph._signature.missing, graph._signature.keys) == ("nan", {"x": ["a", "b"]})
        found = graph.run({"x": [[1, math.nan]]})["y"]
        assert (found.dtype, found.tolist()) == ("uint16", [1])


def test_a_version_3_sample_keeps_its_form_for_float32():
    """It is a StandardScaler that was fitted on 0.1 and 0.7."""
    graph = bo.load(SAMPLES / "version3.bigops")
    for dtype in (np.float32, np.float64):
        x = np.array([[0.3]], dtype)
        wanted = (x - dtype(np.mean([0.1, 0.7]))) / dtype(np.std([0.1, 0.7]))
        assert graph.run({"features": x})["transformed"].tolist() == wanted.tolist()


def test_a_version_1_packed_column_is_read(spark):
    df = spark.read.parquet(str(SAMPLES / "version1-packed.parquet")).orderBy("i")
    wanted = [[[1.0, 2.0], [3.0, -4.5]], None, [[0.0, math.inf], [0.25, 8.0]]]
    assert [row.m for row in bo.unpack(df, "m").collect()] == wanted
    assert df.first().m == struct.pack("<4f", 1, 2, 3, -4.5)


@settings(max_examples=25)
@given(st.integers(0, 2**32))
def test_a_loaded_graph_gives_the_same_answers(seed):
    graph, data = random_case(random.Random(seed))
    found, wanted = reference(read(io.BytesIO(as_bytes(graph))), data), reference(graph, data)
    assert list(found) == list(wanted)
    assert_same(list(found.values()), list(wanted.values()))


@pytest.mark.parametrize(
    "array",
    [
        np.array([[True], [False]]),
        np.array(-(2**63)),
        np.arange(6, dtype="uint8").reshape(2, 3).T,
        np.array([np.nan, -0.0, np.inf], "float16"),
        np.zeros((0, 3), "float32"),
        *(np.array([1, 2**bits - 1], f"uint{bits}") for bits in (16, 32, 64)),
        np.array([1.5, -0.0, 3e38], ml_dtypes.bfloat16),
        np.array([["\0", "\ud800"], ["", '"']], object),
        np.array([b"\0", b""], object),
    ],
    ids=str,
)
def test_constants_come_back_exactly(array):
    graph = bo.Graph([bo.Input("x", "int8")], {"y": bo.asarray(array)})
    (found,) = read(io.BytesIO(as_bytes(graph))).run({"x": [0]})["y"][:, None]
    assert (found.dtype, repr(found.tolist())) == (array.dtype, repr([array.tolist()]))


def test_saving_is_repeatable_and_stores_shared_weights_once():
    x, weights = bo.Input("x", "float32", (100,)), bo.asarray(np.ones((100, 100), "float32"))
    graph = bo.Graph([x], {"y": bo.cond(x[0] > 0, lambda: x @ weights, lambda: -x @ weights)})
    assert as_bytes(graph) == as_bytes(graph)
    assert len(as_bytes(graph)) < 50_000


def test_what_cannot_be_saved_leaves_the_earlier_file(tmp_path):
    x, path = bo.Input("x", "float64"), tmp_path / "model"
    sample_graph().save(path)
    before = path.read_bytes()
    with pytest.raises(bo.ModelError, match=r"holds Python code \(sin\)"):
        bo.Graph([x], {"y": bo.numpy_function(np.sin, "float64")(x)}).save(path)
    with pytest.raises(bo.ModelError, match="metadata must be plain JSON"):
        bo.Graph([x], {"y": x}, metadata={"y": {"when": {1, 2}}}).save(path)
    with pytest.raises(bo.ModelError, match="too large"):
        bo.Graph([x], {"y": bo.broadcast_to(x, (2**30, 2**30))}).save(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)
    for wrong in (tmp_path, path / "inside"):
        with pytest.raises(bo.ModelError, match="Cannot write"):
            sample_graph().save(wrong)


def test_saving_keeps_a_link_and_the_permissions(tmp_path):
    (path := tmp_path / ("m" * 250)).touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    sample_graph().save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert list(bo.load(path).outputs) == list(sample_graph().outputs)


class Planted:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def test_other_files_are_named_and_never_unpickled(tmp_path):
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(Planted(tmp_path / "ran")))
    (tmp_path / "empty").touch()
    np.savez(tmp_path / "weights.npz", w=np.ones(3))
    with pytest.raises(bo.ModelError, match=r"model.pkl.*trust=True"):
        bo.load(tmp_path / "model.pkl")
    for name in ("empty", "weights.npz"):
        with pytest.raises(bo.ModelError, match=f"{name}.*Export any other model to ONNX"):
            bo.load(tmp_path / name)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(bo.ModelError, match="absent: No such file"):
        bo.load(tmp_path / "absent")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99, "nodes": "anything"}, "format version 99.*Upgrade bigops"),
        ({"format": "other"}, "not a saved bigops graph"),
        ({"nodes": [["teleport", [], {}]]}, r"lacks: \['teleport'\].*Upgrade"),
        ({"nodes": [["numpy_function", [], {"fn": "os.system"}]]}, "never saved"),
        ({"nodes": [["add", [0, 0], {}]]}, "damaged"),
        ({"nodes": [0] * (limits.MAX_NODES + 1)}, "too large.*500,000 nodes"),
        ({"nodes": [placeholder("int8", [1] * 65)]}, "too large.*64 axes"),
        ({"metadata": json.loads("[" * 100 + "]" * 100)}, "too deep"),
        ({"metadata": {"y": 3}}, "damaged"),
    ],
)
def test_a_description_is_refused(change, message):
    document, entries = entries_of(as_bytes(sample_graph()))
    with pytest.raises(bo.ModelError, match=message):
        read(zipped({**document, **change}, entries))


def test_a_zip_file_cannot_give_more_than_it_holds():
    document, entries = entries_of(as_bytes(sample_graph()))
    with pytest.raises(bo.ModelError, match="compressed"):
        read(zipped(document, entries, zipfile.ZIP_DEFLATED))
    with pytest.raises(bo.ModelError, match=r"too large.*64 MiB"):
        read(zipped(" " * (limits.MAX_JSON_BYTES + 1)))
    with pytest.raises(bo.ModelError, match="too deep"):
        read(zipped("[" * 1_000_000))
    with zipfile.ZipFile(file := zipped(document, entries), "a") as archive:
        archive.writestr("large", bytes(10_000))
        archive.filelist += [archive.filelist[-1]] * 100  # All of these name the same bytes.
    with pytest.raises(bo.ModelError, match="larger than the file"):
        read(file)


def nested(depth, wrap):
    """Control flow in which each level's body is the level below. Value 0 is a boolean."""
    nodes = [placeholder("bool"), ["constant", [], {"dtype": "bool", "value": TRUE}]]
    nodes.append(["not", [0], {}])
    for _ in range(depth):
        wrap(nodes, len(nodes) - 1)
    return zipped(document_of(nodes, len(nodes) - 1), {"true": b"\1"})


TRUE = {"array": "true", "dtype": "bool", "shape": []}


def branches(count):
    return lambda nodes, inner: nodes.append(
        ["switch", [0, 0], {"branches": [body([0], [inner])] * count}]
    )


def widening_loop(nodes, inner):
    # The state starts as a constant and becomes per row, so the body is traced twice.
    nodes.append(placeholder("bool"))
    params = [inner + 1, 0]
    attrs = {"test": body(params, [0]), "body": body(params, [inner]), "max_iterations": 1}
    nodes.append(["while", [1, 0], attrs])


@pytest.mark.parametrize("wrap", [branches(2), widening_loop])
def test_a_few_bytes_cannot_unfold_exponentially(wrap):
    assert read(nested(4, wrap)).run({"x": [False]})["y"].shape == (1,)
    with pytest.raises(bo.ModelError, match=r"too deep.*unfold"):
        read(nested(60, wrap))


def test_bodies_nest_up_to_the_limit():
    assert read(nested(64, branches(1))).run({"x": [False]})["y"].tolist() == [True]
    with pytest.raises(bo.ModelError, match="more than 64 deep"):
        read(nested(65, branches(1)))


def test_many_bodies_cannot_share_many_nodes():
    nodes = [placeholder("bool"), *(["not", [i], {}] for i in range(2000))]
    nodes.append(["switch", [0, 0], {"branches": [body([0], [2000])] * 50_000}])
    with pytest.raises(bo.ModelError, match="unfold"):
        read(zipped(document_of(nodes, 2001)))


def doubled(value, step, times=40):
    for _ in range(times):
        value = step(value)
    return value


def ones(*shape):
    return bo.broadcast_to(bo.asarray(1.0), shape)


@pytest.mark.parametrize(
    "costly",
    [
        lambda: ones(60_000, 1) + ones(1, 60_000),
        lambda: bo.broadcast_to(bo.asarray(1.0), (bo.asarray(10**6) * 10**6,)) + 1,
        lambda: doubled(ones(2), lambda v: bo.concat([v, v])),
        lambda: doubled(bo.asarray("ab"), lambda s: bo.join_text(bo.stack([s, s]))),
        lambda: bo.while_loop(lambda i: i >= 0, lambda i: i + 1, 0, max_iterations=10**18),
        lambda: bo.while_loop(lambda b: b, lambda b: b, True, max_iterations=10**18),
    ],
    ids=["outer sum", "computed size", "doubling", "doubling text", "long loop", "empty loop"],
)
def test_simplifying_leaves_costly_constants_for_run_time(costly):
    graph = read(io.BytesIO(as_bytes(bo.Graph([], {"y": costly()}))))
    function = simplify(graph._function)
    assert function.results[0].node.inputs
    assert len(pickle.dumps(function)) < 200 << 20


def refused_or_usable(file):
    """Whether the file loads. Nothing but a BigOpsError may come of loading or of running it."""
    try:
        graph = read(file)
    except bo.ModelError as error:
        assert len(str(error)) < 500
        return False
    try:
        repr(graph)
        graph.run(ROWS, on_error="null")
    except bo.BigOpsError:
        pass
    return True


FUZZ_CASES = int(os.environ.get("BIGOPS_FUZZ", 1500))


def test_fuzzed_bytes_are_refused_or_change_nothing():
    rng, whole = random.Random(0), as_bytes(sample_graph())
    wanted, directory = as_bytes(read(io.BytesIO(whole))), whole.index(b"PK\1\2")
    for _ in range(FUZZ_CASES):
        data = bytearray(whole)
        at = rng.randrange(rng.choice([0, directory]), len(data))
        data[at : at + rng.choice([0, 1, 1, 4, len(data)])] = rng.randbytes(rng.choice([0, 1, 4]))
        if refused_or_usable(io.BytesIO(data)):
            assert as_bytes(read(io.BytesIO(data))) == wanted


def places(item):
    """Each container in a JSON value, with each of its keys."""
    for key in range(len(item)) if isinstance(item, list) else item:
        yield item, key
        if isinstance(item[key], list | dict):
            yield from places(item[key])


def test_fuzzed_descriptions_are_refused_or_usable():
    rng, (whole, entries) = random.Random(0), entries_of(as_bytes(sample_graph()))
    odd = [None, True, -1, 0, 1, 2, 3, 7, 2**63, 0.5, "", "int64", "string", [], [[]], [-1], {}]
    parts = [holder[key] for holder, key in places(whole)]
    loaded = 0
    for _ in range(FUZZ_CASES):
        document = json.loads(json.dumps(whole))
        holder, key = rng.choice(list(places(document)))
        alike = [part for part in parts if type(part) is type(holder[key])]
        holder[key] = copy.deepcopy(rng.choice(rng.choice([odd, alike, alike, parts])))
        if rng.random() < 0.1:
            del holder[key]
        loaded += refused_or_usable(zipped(document, entries))
    assert 0 < loaded < FUZZ_CASES
