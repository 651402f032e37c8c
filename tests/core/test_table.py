import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bigops as bo
from bigops import T, Table, nn

nested = st.recursive(st.integers(), lambda inner: st.lists(inner, max_size=3).map(Table))


def test_keys_count_from_one_and_names_come_last():
    table = Table({"b": 0, 2: "y", "a": 1, 1: "x"})
    assert table.keys() == [1, 2, "b", "a"]
    assert list(table) == ["x", "y", 0, 1]
    assert (table(1), table[np.int64(2)], table.length()) == ("x", "y", 4)
    assert (table.get(3), table.get_or_else("c", 9), table.contains("a")) == (None, 9, True)


def test_bigdls_constructors():
    assert T.seq([4, 5]) == T.array(np.array([4, 5])) == Table([4, 5]) == T(4, 5)


def test_a_missing_key_lists_the_keys():
    with pytest.raises(KeyError, match=r"no entry 0.*\[1, 'a'\]") as caught:
        T("x", a=1)[0]
    assert isinstance(caught.value, bo.BigOpsError)


@pytest.mark.parametrize("key", [0, -1, 1.0, None, True, (1,)])
def test_other_keys_are_refused(key):
    table = T("a")
    with pytest.raises(bo.GraphError, match="integers from 1"):
        table[key] = 1
    with pytest.raises(bo.GraphError, match="integers from 1"):
        table.insert(key, 1)
    assert table == T("a")


@given(st.lists(st.tuples(st.sampled_from(["add", "put", "pop", "cut"]), st.integers(0, 9))))
def test_insert_and_remove_behave_as_a_list(actions):
    table, model = T(name="kept"), []
    for value, (action, at) in enumerate(actions):
        at %= len(model) + 1
        if action == "add":
            table.insert(value)
            model.append(value)
        elif action == "put":
            table.insert(at + 1, value)
            model.insert(at, value)
        elif action == "pop":
            assert table.remove() == (model.pop() if model else None)
        else:
            assert table.remove(at + 1) == (model.pop(at) if at < len(model) else None)
        assert table == T(*model, name="kept")


def test_beyond_the_run_nothing_shifts():
    table = T("a").insert(5, "e").insert(4, "d")
    assert table.items() == [(1, "a"), (4, "d"), (5, "e")]
    assert (table.remove(4), table.keys()) == ("d", [1, 5])
    assert eval(repr(table)) == table


def test_delete_leaves_a_hole_which_ends_the_run():
    table = T("a", "b", "c").delete(2).delete("absent")
    with pytest.raises(bo.GraphError, match=r"\[1, 3\]"):
        table.to_seq()
    assert (table.remove(), table.keys()) == ("a", [3])
    assert table.insert("x").insert("y").to_seq() == ["x", "y", "c"]


def test_add_merges_names_only():
    assert T(1, a=2).add(T(a=3, b=4)) == T(1, a=3, b=4)
    with pytest.raises(bo.GraphError, match="named entries only"):
        T(1).add(T(2))


@given(st.lists(nested).map(Table))
def test_flatten_has_an_inverse(table):
    flat = table.flatten()
    assert not any(isinstance(leaf, Table) for leaf in flat)
    assert flat.inverse_flatten(table) == table
    with pytest.raises(bo.GraphError, match="Cannot nest"):
        flat.insert(0).inverse_flatten(table)


def test_equality_compares_every_entry():
    assert T(np.ones(2), T(np.ones(2))) == T([1, 1], T([1, 1]))
    assert T(np.ones(2), np.ones(2)) != T(np.ones(2), np.zeros(2))
    assert T(T(1)) != T([1]) != T(a=[1])
    x, y = bo.Input("x", "bool"), bo.Input("y", "bool")
    assert T(x) == T(x) != T(y)


@pytest.mark.parametrize("duplicate", [Table.clone, copy.copy])
def test_a_copy_is_shallow_and_has_its_own_keys(duplicate):
    table = T(T(1), a=2)
    other = duplicate(table).delete("a")
    assert other[1] is table[1]
    assert pickle.loads(pickle.dumps(table)) == T(T(1), a=2)


def test_a_nested_table_goes_to_and_from_a_struct_column(spark):
    schema = "s struct<price: double, size: struct<w: long, h: array<long>>>"
    df = spark.createDataFrame([((-1.5, (-2, [3, -4])),), ((None, (5, [])),)], schema)
    module = nn.ParallelTable(bo.abs, nn.MapTable(bo.negative))
    found = module.transform(df, ["s"], ["t"])
    assert found.schema["t"].dataType.simpleString() == df.schema["s"].dataType.simpleString()
    assert [row.t for row in found.collect()] == [(1.5, (2, [-3, 4])), (None, (-5, []))]

    numbered = nn.FlattenTable().transform(df, ["s"], ["flat"])
    assert nn.SelectTable(2).transform(numbered, ["flat"], ["w"]).first().w == -2
