"""Truncated, wrong, cyclic and oversized models each get a ModelError that says so."""

import random
import shutil
import tracemalloc

import pytest

from bigops.core.errors import ModelError
from bigops.interop import allowance
from bigops.interop.tensorflow import import_tensorflow, protos
from bigops.interop.tensorflow.checkpoint import checksum
from bigops.interop.tensorflow.graphs import MAX_DEPTH
from tests.interop.tensorflow.graphs import call, const, function, node, placeholder, shape_of

SHARD = "variables/variables.data-00000-of-00001"


def refused(path, message, *args, **options):
    with pytest.raises(ModelError, match=message):
        import_tensorflow(path, *args, **options)


@pytest.fixture
def saved(recorded, tmp_path):
    return shutil.copytree(recorded / "variables-saved_v1/saved_model", tmp_path / "saved_model")


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "holds no TensorFlow graph"), (b'node { name: "x" }', "not a binary GraphDef")],
)
def test_a_file_of_another_kind(tmp_path, content, message):
    (tmp_path / "model.pb").write_bytes(content)
    refused(tmp_path / "model.pb", message)


def test_missing_files_and_names(tmp_path, saved, write):
    refused(tmp_path / "nothing.pb", "'nothing.pb' is missing")
    refused(tmp_path, "'saved_model.pb' is missing")
    refused(saved, r"no signature 'other'.*\['serving_default'\]", signature="other")
    refused(saved, "no input 'z'", ["z"])
    refused(saved, "x1.*list it among the inputs", ["x0"])
    refused(write([placeholder("x"), node("y", "Neg", "x")]), "no node 'z'", None, ["z"])
    (saved / SHARD).unlink()
    refused(saved, f"{SHARD}' is missing")


@pytest.mark.parametrize("name", ["saved_model.pb", "variables/variables.index", SHARD])
def test_a_truncated_file(saved, name):
    (saved / name).write_bytes((saved / name).read_bytes()[:-9])
    refused(saved, "cut short")


@pytest.mark.parametrize("name", ["variables/variables.index", SHARD])
def test_a_flipped_bit_in_the_checkpoint(saved, name):
    data = bytearray((saved / name).read_bytes())
    data[20] ^= 1
    (saved / name).write_bytes(data)
    refused(saved, "damaged")


def test_the_checksum_is_a_masked_crc32c():
    rotated = (checksum(b"123456789") - 0xA282EAD8) % 2**32
    assert (rotated >> 17 | rotated << 15) % 2**32 == 0xE3069283


@pytest.mark.parametrize("name", [SHARD, "variables"])
def test_a_link_out_of_the_folder(saved, tmp_path, name):
    (saved / name).symlink_to((saved / name).rename(tmp_path / "outside"))
    refused(saved, "leaves the model's folder")


def test_an_asset_out_of_the_folder(recorded, tmp_path):
    saved = shutil.copytree(recorded / "text-keras3/saved_model", tmp_path / "saved_model")
    (saved / "assets/words.txt").rename(tmp_path / "words.txt")
    model = protos.parse("SavedModel", (saved / "saved_model.pb").read_bytes())
    model.meta_graph[0].asset[0].filename = "../../words.txt"
    (saved / "saved_model.pb").write_bytes(model.SerializeToString())
    refused(saved, "leaves the model's folder")


def _constant(shape, **values):
    return node("y", "Const", value={"tensor": {"dtype": 1, "shape": shape_of(shape), **values}})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("a", "AddV2", "x", "y"), node("y", "Neg", "a")], "cycle through"),
        ([node("y", "Neg", "x", "^y")], "cycle through"),
        ([node("y", "Neg", "gone")], "'gone', which is not there"),
        ([node("y", "Neg", "x"), node("y", "Abs", "x")], "same name"),
        ([node("y", "Exit", "x")], "must be a Switch"),
        ([node("y", "Merge", "x", "x")], "not the sides of one Switch"),
        ([node("y", "If", "x")], "does not name its functions"),
        ([call("y", "gone", "x")], "not in its library"),
        ([_constant([3], content=b"abcd")], "4 bytes do not make"),
        ([_constant([1 << 20, 1 << 20], floats=[1, 2])], "past the limit"),
        ([node("y", "Unpack", "x", num=1 << 40)], "num="),
        (
            [const("a", 0), const("b", 1e15), const("c", 1), node("y", "Range", *"abc")],
            "a range of",
        ),
    ],
)
def test_a_senseless_graph(write, nodes, message):
    refused(write([placeholder("x"), *nodes]), message, ["x"], ["y"])


def _sum_of(makers):
    nodes = [made for i in range(64) for made in makers(f"c{i}")]
    return [*nodes, node("y", "AddN", *(f"c{i}" for i in range(64)))]


def _repeated(name, **values):
    return [{**_constant([1 << 22], **values), "name": name}]


def _ranges(name):
    bounds = [const(f"{name}_{i}", n, "int64") for i, n in enumerate((0, 1 << 22, 1))]
    return [*bounds, node(name, "Range", *(bound["name"] for bound in bounds))]


def _table(size):
    longs = {"key_dtype": {"type": 9}, "value_dtype": {"type": 9}}
    nodes = [const("size", [size], "int64"), const("one", 1, "int64")]
    nodes += [node("keys", "Fill", "size", "one"), node("table", "HashTableV2", **longs)]
    nodes += [node("fill", "InitializeTableV2", "table", "keys", "keys")]
    return [*nodes, node("y", "LookupTableFindV2", "table", "one", "one")]


def _doubled_text(times):
    nodes = [node("s0", "Const", value={"tensor": {"dtype": 7, "strings": [b"ab"]}})]
    nodes += [node(f"s{i + 1}", "StringJoin", f"s{i}", f"s{i}") for i in range(times)]
    return [*nodes, node("y", "Identity", f"s{times}")]


def test_text_that_doubles_forty_times_is_not_made_at_load(write):
    tracemalloc.start()
    try:
        graph = import_tensorflow(write([placeholder("x"), *_doubled_text(40)]), ["x"], ["y"])
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()
    assert graph.outputs["y"].dtype == "string"


@pytest.mark.parametrize(
    "nodes",
    [
        _sum_of(lambda name: _repeated(name, floats=[1, 2])),
        _sum_of(lambda name: _repeated(name, floats=[1])),
        _sum_of(_ranges),
        _table(1 << 30),
    ],
    ids=["padded", "one value", "ranges", "a table"],
)
def test_a_tiny_file_cannot_allocate_more_than_its_allowance(write, nodes, monkeypatch):
    monkeypatch.setattr(allowance, "FREE_BYTES", 40 << 20)
    tracemalloc.start()
    try:
        refused(write([placeholder("x"), *nodes]), "past the limit", ["x"], ["y"])
        assert tracemalloc.get_traced_memory()[1] < 500 << 20
    finally:
        tracemalloc.stop()


def _chain(depth, calls=1):
    """Functions that each call the next."""
    library = [function(f"f{depth}", ["v"], [node("c", "Neg", "v")], ["c:y:0"])]
    for level in range(1, depth):
        inputs = ["v", *(f"c{i}:output:0" for i in range(calls))]
        nodes = [call(f"c{i}", f"f{level + 1}", inputs[i]) for i in range(calls)]
        library.append(function(f"f{level}", ["v"], nodes, inputs[-1:]))
    return [placeholder("x"), call("y", "f1", "x")], library


def test_functions_that_recurse_nest_or_multiply(write):
    assert import_tensorflow(write(*_chain(MAX_DEPTH))).run({"x": [[1, 2]]})["y"][0, 1] == -2
    refused(write(*_chain(MAX_DEPTH + 1)), f"more than {MAX_DEPTH} deep")
    refused(write(*_chain(2000)), f"more than {MAX_DEPTH} deep")
    refused(write(*_chain(30, calls=2)), "expand to more than")
    again = function("f1", ["v"], [call("c", "f1", "v")], ["c:output:0"])
    refused(write(_chain(1)[0], [again]), "calls itself")


def _conds(depth):
    nodes = [placeholder("s0", ()), *(placeholder(f"p{i}", (), 10) for i in range(depth))]
    for i in range(depth):
        nodes.append(node(f"s{i + 1}", "Switch", f"s{i}", f"p{i}"))
        nodes.append(node(f"m{i}", "Merge", f"m{i + 1}", f"s{i + 1}:1"))
    return [*nodes, node(f"m{depth}", "Neg", f"s{depth}")]


def test_version_1_branches_nest_to_the_limit(write):
    feeds = {"s0": [2, 2], **{f"p{i}": [False, i == 9] for i in range(MAX_DEPTH)}}
    assert import_tensorflow(write(_conds(MAX_DEPTH))).run(feeds)["m0"].tolist() == [-2, 2]
    refused(write(_conds(1000)), f"more than {MAX_DEPTH} deep")


def test_a_long_chain_is_not_nesting(write):
    nodes = [placeholder("n0"), *(node(f"n{i + 1}", "Neg", f"n{i}") for i in range(3000))]
    assert list(import_tensorflow(write(nodes)).outputs) == ["n3000"]


def _flip_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 1, 1, 5])] = rng.randbytes(rng.choice([0, 1, 1, 1]))
    return bytes(data)


def _rewire(rng, data):
    """Most flipped bytes just fail to parse, so this changes the parsed graph."""
    graph = protos.parse("GraphDef", data)
    nodes = rng.choice(
        [graph.node, graph.node, *(f.node for f in graph.library.function if f.node)]
    )
    victim, other = rng.choice(nodes), rng.choice(nodes)
    change = rng.randrange(4)
    if change == 0:
        victim.op = other.op
    elif change == 1:
        del victim.input[-1:]
    elif change == 2 and victim.input and other.input:
        victim.input[rng.randrange(len(victim.input))] = rng.choice(other.input)
    elif victim.attr:
        attr = rng.choice(victim.attr).value
        number = rng.choice([-1, 0, 3, 2**31 - 1])
        if attr.HasField("tensor"):
            attr.tensor.ints[:], attr.tensor.content = [number], b""
        elif attr.list.i:
            attr.list.i[rng.randrange(len(attr.list.i))] = number
        else:
            attr.i = number
    return graph.SerializeToString()


@pytest.mark.parametrize(
    ("name", "file", "mutate"),
    [
        ("branches-frozen_v1", "model.pb", _flip_bytes),
        ("branches-lowered", "model.pb", _rewire),
        ("nested_loops-frozen", "model.pb", _rewire),
        ("nested_loops-frozen_v1", "model.pb", _rewire),
        ("tensor_lists-frozen", "model.pb", _rewire),
        ("channels_first-frozen", "model.pb", _rewire),
        ("tables-saved_v1", "saved_model/saved_model.pb", _flip_bytes),
        ("variables-saved_v1", "saved_model/variables/variables.index", _flip_bytes),
    ],
)
def test_a_mutated_model_is_imported_or_refused(recorded, tmp_path, name, file, mutate):
    folder = shutil.copytree(recorded / name, tmp_path / name)
    rng, original, refusals = random.Random(0), (folder / file).read_bytes(), 0
    for _ in range(30):
        (folder / file).write_bytes(mutate(rng, original))
        try:
            import_tensorflow(folder / file.split("/")[0])
        except ModelError:
            refusals += 1
    assert refusals
