import os
import random

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import bigops as bo
from bigops.spark.schema import spark_type
from tests.random_graphs import assert_same, random_case, reference
from tests.spark.helpers import cells, configured, frame


def check_case(spark, seed, ansi, engines=("jvm", "catalyst", "auto", "arrow", "pandas")):
    graph, data = random_case(random.Random(seed))
    schema = ", ".join(f"{v.name} {spark_type(v.type).simpleString()}" for v in graph.inputs)
    # The filter empties one of the three partitions.
    df = frame(spark, schema, *data.values(), partitions=3).where("i < 8 OR i >= 16")
    data = {name: column[:8] + column[16:] for name, column in data.items()}
    wanted = reference(graph, data)
    with configured(spark, {"spark.sql.ansi.enabled": ansi}):
        for engine in engines:
            try:
                result = graph.transform(df, engine=engine, on_error="null")
            except bo.GraphError as error:
                assert engine == "catalyst" and "Catalyst cannot express" in str(error)
                continue
            *found, errors = cells(result, *wanted)
            found.append([message is not None for message in errors])
            for name, column in reversed(list(zip(wanted, found, strict=True))):
                assert_same(column, wanted[name], f"{engine}, ANSI {ansi}, {name}")


@settings(max_examples=int(os.environ.get("BIGOPS_EXAMPLES", 8)), phases=[Phase.generate])
@given(st.integers(0, 2**32), st.booleans())
def test_every_engine_equals_the_reference(spark, seed, ansi):
    check_case(spark, seed, ansi)
