"""The dtypes that Spark and NumPy lack or treat apart: wide unsigned integers, and bfloat16."""

import ml_dtypes
import numpy as np
import pytest

import bigops as bo

UNSIGNED = ["uint16", "uint32", "uint64"]


def run(build, dtype, rows, shape=(), **options):
    x = bo.Input("x", dtype, shape)
    return bo.Graph([x], {"y": build(x)}).run({"x": rows}, **options)["y"]


@pytest.mark.parametrize("dtype", UNSIGNED)
def test_unsigned_arithmetic_is_exact_and_wraps(dtype):
    top = int(np.iinfo(dtype).max)
    rows = [0, 7, top - 1, top] * 20_000
    found = run(lambda x: (x * 3 + 2) // 5 ^ (x >> 1), dtype, np.array(rows, dtype))
    assert found.dtype == dtype
    assert found[:4].tolist() == [(n * 3 + 2) % (top + 1) // 5 ^ (n >> 1) for n in rows[:4]]


@pytest.mark.parametrize("dtype", UNSIGNED)
def test_what_an_unsigned_input_cannot_hold_is_a_bad_row(dtype):
    top = int(np.iinfo(dtype).max)
    found = run(lambda x: x, dtype, [-1, top, 0.5, float(top + 1), 3], on_error="null")
    assert found.tolist() == [None, top, None, None, 3]


def test_a_cast_between_signs_checks_the_value():
    rows = np.array([2**63, 5], "uint64")
    assert run(lambda x: bo.cast(x, "int64"), "uint64", rows, on_error="null").tolist() == [None, 5]


def test_any_number_may_be_rounded_into_a_float():
    assert run(lambda x: x, "float32", [2**24 + 1]).tolist() == [2**24]


def test_bfloat16_is_computed_in_float32_and_rounded_after_each_step():
    half = ml_dtypes.bfloat16
    rows, w = np.random.default_rng(0).random((2, 300)).astype(half), np.ones((300, 2), half)
    found = run(lambda x: bo.sigmoid(x @ w / 100) + bo.sum(x), "bfloat16", rows, (300,))
    total = rows.astype("float32").sum(1, keepdims=True)
    assert found.dtype == half
    wanted = np.tile(1 / (1 + np.exp(-total / 100)) + total, 2)
    np.testing.assert_allclose(found.astype("float32"), wanted, rtol=2**-7)


@pytest.mark.parametrize("engine", ["auto", "pandas"])
def test_they_cross_to_spark_and_back(spark, engine):
    dtypes = [*UNSIGNED, "bfloat16"]
    inputs = [bo.Input(dtype, dtype) for dtype in dtypes]
    outputs = {f"{x.name}_y": x - 2 for x in inputs} | {f"{x.name}_v": x[None] for x in inputs}
    big = f"CAST({2**64 - 1} AS DECIMAL(20, 0))"
    df = spark.sql(f"SELECT 1 uint16, 1 uint32, {big} uint64, 1.5D bfloat16")
    graph = bo.Graph(inputs, outputs)
    row = graph.transform(df, engine=engine).first()
    assert [row[f"{dtype}_y"] for dtype in dtypes] == [2**16 - 1, 2**32 - 1, 2**64 - 3, -0.5]
    assert [row[f"{dtype}_v"] for dtype in dtypes] == [[1], [1], [2**64 - 1], [1.5]]
    packed = graph.transform(df, engine=engine, layout="packed")
    assert bo.unpack(packed, "bfloat16_v").first().bfloat16_v == [1.5]
