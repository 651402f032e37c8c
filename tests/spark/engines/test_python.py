import os
import random
from decimal import Decimal

import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

import bigops as bo
from bigops.core.types import DTYPES
from bigops.spark.columns.schema import spark_type
from tests.planner.helpers import plan_of
from tests.random_graphs import NATIVE, assert_same, random_case, reference
from tests.spark.helpers import cells, configured, frame
from tests.spark.relational import FILTERS, REMOVALS, stored

EXAMPLES = int(os.environ.get("BIGOPS_EXAMPLES", 4))


def as_frame(spark, graph, data, partitions=1):
    def decimals(cell):
        if isinstance(cell, list):
            return list(map(decimals, cell))
        return None if cell is None else Decimal(cell)

    schema = ", ".join(f"{v.name} {spark_type(v.type).simpleString()}" for v in graph.inputs)
    columns = [decimals(column) if "uint64" in name else column for name, column in data.items()]
    return frame(spark, schema, *columns, partitions=partitions)


def expressible(graph, engine):
    """The graph, or for SQL the outputs that it can express. A case with none is drawn again."""

    def in_sql(name):
        try:
            return plan_of(graph.select(name), engine="catalyst")
        except bo.GraphError as error:
            assert "Catalyst cannot express" in str(error)

    if engine != "catalyst":
        return graph
    assume(names := list(filter(in_sql, graph.outputs)))
    return graph.select(names)


def check_case(spark, seed, ansi, dtypes, engines):
    graph, data = random_case(random.Random(seed), dtypes=dtypes, over_rows=engines != ["catalyst"])
    graph = expressible(graph, engines[0])
    # The filter empties one of the three partitions.
    df = as_frame(spark, graph, data, partitions=3).where("i < 8 OR i >= 16")
    data = {name: column[:8] + column[16:] for name, column in data.items()}
    wanted = reference(graph, data)
    with configured(spark, {"spark.sql.ansi.enabled": ansi}):
        for engine in engines:
            result = graph.transform(df, engine=engine, on_error="null")
            *found, errors = cells(result, *wanted)
            found.append([message is not None for message in errors])
            for name, column in reversed(list(zip(wanted, found, strict=True))):
                assert_same(column, wanted[name], f"{engine}, ANSI {ansi}, {name}")


@settings(max_examples=EXAMPLES, phases=[Phase.generate])
@given(st.integers(0, 2**32), st.booleans())
def test_every_engine_equals_the_reference(spark, seed, ansi):
    check_case(spark, seed, ansi, NATIVE, ["jvm", "auto"])


@settings(max_examples=EXAMPLES, phases=[Phase.generate])
@given(st.integers(0, 2**32), st.booleans())
def test_sql_equals_the_reference(spark, seed, ansi):
    check_case(spark, seed, ansi, NATIVE, ["catalyst"])


@settings(max_examples=EXAMPLES, phases=[Phase.generate])
@given(st.integers(0, 2**32), st.booleans())
def test_every_dtype_equals_the_reference(spark, seed, ansi):
    check_case(spark, seed, ansi, DTYPES, ["auto", "arrow", "pandas"])


@pytest.mark.parametrize("seed", range(2 * EXAMPLES))
def test_generated_java_equals_the_reference_on_more_graphs(spark, seed):
    check_case(spark, seed, False, NATIVE, ["jvm"])


@settings(max_examples=EXAMPLES, phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_no_engine_meets_the_bad_rows_that_earlier_steps_removed(spark, tmp_path_factory, seed):
    rng = random.Random(seed)
    graph, data = random_case(rng, dtypes=NATIVE, depth=1, over_rows=False)
    graph = expressible(graph, "catalyst")
    graph = graph.select(rng.sample(list(graph.outputs), min(3, len(graph.outputs))))
    wanted = reference(graph, data)
    bad = [i for i, is_bad in enumerate(wanted.pop("_error")) if is_bad]
    df = stored(as_frame(spark, graph, data), tmp_path_factory.mktemp("rows"))
    for engine in ("jvm", "catalyst", rng.choice(["arrow", "pandas"])):
        before, after = rng.choice(list(REMOVALS)), rng.choice(list(FILTERS))
        name = rng.choice(list(wanted))
        result = graph.transform(REMOVALS[before](df, bad), engine=engine)
        kept = [i for i, cell in enumerate(wanted[name]) if cell is not None and i not in bad]
        found = cells(FILTERS[after](result, name), "i", *wanted)
        right = [kept, *([column[i] for i in kept] for column in wanted.values())]
        assert_same(found, right, f"{engine}, after {before} and before {after}")
