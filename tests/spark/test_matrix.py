"""Every kind of column, from every source, on every engine."""

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import functions as F
from pyspark.sql import types as st

import bigops as bo
from tests.spark.helpers import ENGINES, physical_plan

ROWS, WIDE = 12, 1000
rng = np.random.default_rng(0)
NAMES = [f"c{i}" for i in range(WIDE)]
WIDTHS = {"scalars": 2, "gathered": WIDE, "array": 3, "field": 3, "dense": 3, "sparse": 3}
WIDTHS["packed"] = 3
# Small whole numbers, so that every order of adding gives the same sum.
DATA = {kind: rng.integers(-2, 3, (ROWS, size)).astype(float) for kind, size in WIDTHS.items()}
WEIGHTS = {kind: rng.integers(1, 9, size).astype(float) for kind, size in WIDTHS.items()}
NULL_ROW = {kind: 1 + i for i, kind in enumerate(WIDTHS)}
INPUTS = {"gathered": NAMES, "field": "parent.field"}
SCHEMA = st.StructType(
    [
        st.StructField("i", st.IntegerType()),
        st.StructField("a", st.DoubleType()),
        st.StructField("b", st.LongType()),
        st.StructField("array", st.ArrayType(st.FloatType())),
        st.StructField("parent", st.StructType().add("field", st.ArrayType(st.DoubleType()))),
        st.StructField("dense", VectorUDT()),
        st.StructField("sparse", VectorUDT()),
        st.StructField("packed", st.BinaryType()),
        *(st.StructField(name, st.DoubleType()) for name in NAMES),
    ]
)


def build():
    a, b = bo.Input("a", "float64"), bo.Input("b", "float64")
    tensors = [bo.Input(kind, "float64", (WIDTHS[kind],)) for kind in list(WIDTHS)[1:]]
    sums = {"scalars": a * WEIGHTS["scalars"][0] + b * WEIGHTS["scalars"][1]}
    for x in tensors:
        weights = WEIGHTS[x.name]
        each = (x[i] * weights[i] for i in range(3))
        sums[x.name] = x @ weights if x.name == "gathered" else sum(each)
    return bo.Graph([a, b, *tensors], {f"of_{kind}": y for kind, y in sums.items()})


GRAPH = build()


def row(i):
    def cell(kind, made):
        return None if NULL_ROW[kind] == i else made(DATA[kind][i])

    wide = DATA["gathered"][i].tolist()
    wide[700] = cell("gathered", lambda x: float(x[700]))
    return (
        i,
        float(DATA["scalars"][i, 0]),
        cell("scalars", lambda x: int(x[1])),
        cell("array", np.ndarray.tolist),
        cell("field", lambda x: (x.tolist(),)),
        cell("dense", Vectors.dense),
        cell("sparse", lambda x: Vectors.sparse(3, {j: v for j, v in enumerate(x) if v})),
        cell("packed", lambda x: x.astype("<f8").tobytes()),
        *wide,
    )


@pytest.fixture(scope="module")
def sources(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("matrix")
    rows = spark.sparkContext.parallelize(map(row, range(ROWS)), 1)
    spark.createDataFrame(rows, SCHEMA).write.parquet(path := str(folder / "parquet"))
    parquet = spark.read.parquet(path)
    parquet.write.orc(str(folder / "orc"))
    cached = parquet.where("i >= 0").cache()
    yield {
        "parquet": parquet,
        "orc": spark.read.orc(str(folder / "orc")),
        "join": parquet.join(F.broadcast(spark.range(ROWS)), F.col("i") == F.col("id")),
        "cache": cached,
        "stream": spark.readStream.schema(SCHEMA).parquet(path),
    }
    cached.unpersist()


def collected(df, folder):
    if not df.isStreaming:
        return df.collect()
    writer = df.writeStream.option("checkpointLocation", str(folder)).trigger(availableNow=True)
    writer.format("memory").queryName("matrix").start().awaitTermination()
    return df.sparkSession.table("matrix").collect()


@pytest.mark.parametrize("engine", ["auto", *ENGINES])
@pytest.mark.parametrize("source", ["parquet", "orc", "join", "cache", "stream"])
def test_every_column_from_every_source_on_every_engine(sources, tmp_path, source, engine):
    kinds = [kind for kind in WIDTHS if (engine, kind) != ("catalyst", "packed")]
    outputs = [f"of_{kind}" for kind in kinds]
    scored = GRAPH.transform(sources[source], INPUTS, outputs, engine=engine).select("i", *outputs)
    found = sorted(collected(scored, tmp_path))
    for kind in kinds:
        wanted = (DATA[kind] @ WEIGHTS[kind]).tolist()
        wanted[NULL_ROW[kind]] = None
        assert [row[f"of_{kind}"] for row in found] == wanted, kind
    if source == "parquet":
        plan = physical_plan(scored)
        assert ("Python" in plan or "InArrow" in plan) == (engine in ("arrow", "pandas"))


def test_catalyst_refuses_a_packed_column(sources):
    with pytest.raises(bo.GraphError, match="Catalyst cannot express"):
        GRAPH.transform(sources["parquet"], INPUTS, "of_packed", engine="catalyst")
