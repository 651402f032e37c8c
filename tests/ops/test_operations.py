"""Every operation against its oracle: eagerly, in a graph, after loading, and on each engine."""

import json
from pathlib import Path

import numpy as np
import pytest

import bigops as bo
from bigops import Table, ops
from tests.ops.cases import CASES, COLUMNS, ROWS, Column, median

NAMES = [f"{type(module).__name__}_{i}" for i, (module, _, _) in enumerate(CASES)]
BY_NAME = dict(zip(NAMES, CASES, strict=True))
INPUTS = {column: bo.Input(column.name, column.dtype, column.shape) for column in COLUMNS}
SPARK_TYPES = {"bool": "boolean", "int32": "int", "int64": "long", "float32": "float"}
SPARK_TYPES |= {"float64": "double", "string": "string", "bytes": "binary"}


def filled(entry, read, nest=Table):
    if isinstance(entry, Table):
        return nest([filled(item, read, nest) for item in entry])
    return read(entry) if isinstance(entry, Column) else entry


def given(name, read):
    entries = filled(Table(BY_NAME[name][1]), read)
    return entries if len(entries) > 1 else entries[1]


def expected(name, row):
    _, entries, oracle = BY_NAME[name]
    with np.errstate(all="ignore"):
        return oracle(*filled(Table(entries), lambda column: column.rows[row], tuple))


def assert_same(found, wanted, where, dtypes=True):
    if isinstance(wanted, tuple):
        assert len(found) == len(wanted), where
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair, where, dtypes)
        return
    if np.asarray(wanted).dtype.kind in "US":
        found = bytes(found) if isinstance(found, bytearray) else found
        assert np.array(found, object).tolist() == np.array(wanted, object).tolist(), where
        return
    found, wanted = np.asarray(found), np.asarray(wanted)
    if not dtypes and found.size == wanted.size == 0:
        return  # Spark's empty array has no inner sizes.
    assert found.shape == wanted.shape, where
    assert found.dtype == wanted.dtype or not dtypes, where
    if wanted.dtype.kind == "f":
        tolerance = 2e-5 if wanted.dtype == np.float32 else 1e-11
        np.testing.assert_allclose(found, wanted, tolerance, tolerance / 10, err_msg=where)
    else:
        np.testing.assert_array_equal(found, wanted, err_msg=where)


def graph_of(names):
    outputs = {name: BY_NAME[name][0](given(name, INPUTS.get)) for name in names}
    return bo.Graph(list(INPUTS.values()), outputs)


def is_null(found):
    if isinstance(found, Table | tuple):
        return all(map(is_null, found))
    return found is None or np.ma.getmaskarray(found).all()


def check_run(graph, name):
    """The rows of the table, and then one of nulls."""
    found = graph.run({column.name: [*column.rows, None] for column in COLUMNS})[name]

    def row_of(result, row):
        return tuple(row_of(r, row) for r in result) if isinstance(result, Table) else result[row]

    for row in range(ROWS):
        assert_same(row_of(found, row), expected(name, row), f"{name}, row {row}")
    assert is_null(row_of(found, ROWS))


def test_the_table_has_every_operation():
    tested = {type(module).__name__ for module, _, _ in CASES}
    # Switch and Merge are tested as a pair, and `operation` makes the NumpyOperation.
    assert set(ops.__all__) - tested == {"Switch", "Merge", "operation"}


@pytest.mark.parametrize("name", NAMES)
def test_eagerly(name):
    for row in range(ROWS):
        found = BY_NAME[name][0].forward(given(name, lambda c: bo.asarray(c.rows[row], c.dtype)))  # noqa: B023
        assert_same(found, expected(name, row), f"{name}, row {row}")


@pytest.mark.parametrize("name", NAMES)
def test_in_a_graph_and_after_loading(name, tmp_path):
    graph, path = graph_of([name]), tmp_path / "graph.bigops"
    check_run(graph, name)
    if BY_NAME[name][0] is median:
        with pytest.raises(bo.ModelError, match="Python code"):
            graph.save(path)
    else:
        graph.save(path)
        check_run(bo.load(path), name)


@pytest.fixture(scope="module")
def df(spark):
    def plain(row):
        return row.tolist() if hasattr(row, "tolist") else row

    def spark_type(column):
        return "array<" * len(column.shape) + SPARK_TYPES[column.dtype] + ">" * len(column.shape)

    rows = [[row, *(plain(c.rows[row]) for c in COLUMNS)] for row in range(ROWS)]
    schema = ", ".join(["id int", *(f"{c.name} {spark_type(c)}" for c in COLUMNS)])
    return spark.createDataFrame([*rows, [ROWS] + [None] * len(COLUMNS)], schema)


def is_refused(name, df, engine):
    try:
        graph_of([name]).transform(df, engine=engine)
    except bo.GraphError as error:
        assert "cannot express" in str(error)
        return True
    return False


@pytest.mark.parametrize("engine", ["auto", "jvm", "arrow", "pandas", "catalyst"])
def test_on_spark(df, engine):
    listed = json.loads(Path(__file__).with_name("refused.json").read_text()).get(engine, [])
    assert [name for name in listed if not is_refused(name, df, engine)] == []
    names = [name for name in NAMES if name not in listed]
    *rows, nulls = sorted(
        graph_of(names).transform(df, engine=engine).select("id", *names).collect()
    )
    for name in names:
        for row in range(ROWS):
            assert_same(rows[row][name], expected(name, row), f"{name}, row {row}", dtypes=False)
        assert is_null(nulls[name]), name
