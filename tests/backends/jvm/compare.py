"""The JVM engine beside the NumPy interpreter, with the messages of bad rows too."""

import numpy as np

import bigops as bo
from bigops.runtime.driver import per_row
from bigops.runtime.memory import MemoryDataset
from bigops.spark.columns.schema import spark_type
from bigops.transforms.regions import Options
from tests.random_graphs import assert_same
from tests.spark.helpers import cells, frame, physical_plan


def listed(array):
    if isinstance(array, np.ma.MaskedArray):
        masked = np.ma.getmaskarray(array).reshape(len(array), -1).any(axis=1)
        return [None if null else row for null, row in zip(masked, array.tolist(), strict=True)]
    return [row.tolist() if isinstance(row, np.ndarray) else row for row in array.tolist()]


def as_bytes(cell):
    if isinstance(cell, list):
        return list(map(as_bytes, cell))
    return bytes(cell) if isinstance(cell, bytearray) else cell


def check(spark, data, outputs, close=False, **options):
    """`data` has the rows of each Input. Returns the messages."""
    outputs = outputs if isinstance(outputs, dict) else {f"y{i}": y for i, y in enumerate(outputs)}
    graph = bo.Graph(list(data), outputs)
    schema = ", ".join(f"{x.name} {spark_type(x.type).simpleString()}" for x in data)
    df = graph.transform(
        frame(spark, schema, *data.values()), engine="jvm", on_error="null", **options
    )
    assert "Python" not in physical_plan(df)
    wanted = graph.run({x.name: rows for x, rows in data.items()}, on_error="null", **options)
    found = dict(zip(wanted, cells(df, *wanted), strict=True))
    # Of two faults in one row, the interpreter alone says which comes first.
    rows = {x.name: rows for x, rows in data.items()}
    dataset = MemoryDataset.of(graph._signature, rows, "null", Options(), options.get("missing"))
    _, batch = dataset.run(per_row(graph._signature))
    assert_same(found["_error"], list(map(batch.errors.get, range(batch.size))))
    for name in outputs:
        if not close:
            assert_same(as_bytes(found[name]), listed(wanted[name]), name)
            continue
        for got, right in zip(found[name], listed(wanted[name]), strict=True):
            assert (got is None) == (right is None), name
            if got is not None:
                np.testing.assert_allclose(got, right, rtol=1e-4, atol=1e-5, err_msg=name)
    return found["_error"]
