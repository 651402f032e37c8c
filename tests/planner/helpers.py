from dataclasses import replace

import numpy as np

import bigops as bo
from bigops.core.interpreter import Batch
from bigops.data.feeds import Feed
from bigops.planner.choice import choose
from bigops.planner.settings import Settings
from bigops.runtime.driver import per_row
from bigops.spark.engines.cluster import Cluster, list_engines

rng = np.random.default_rng(0)
LARGE = [rng.normal(size=shape).astype("float32") / 40 for shape in [(8, 2048), (2048, 2048)]]


def large_network(x):
    """So large that no cost model would leave it to single rows."""
    return bo.sum(bo.tanh(x @ LARGE[0]) @ LARGE[1])


def in_python(x):
    return bo.numpy_function(lambda rows: rows, x.dtype, x.shape)(x)


def plan_of(graph, cluster=None, **settings):
    feeds = [replace(Feed.exactly(x.name, x.type), trusted=False) for x in graph.inputs]
    options = Settings(**settings)
    allowed = list_engines(cluster or Cluster(), options)
    return choose(per_row(graph._signature), feeds, options.layout, allowed)


def engines(plan):
    return [stage.engine.name for stage in plan.stages]


def places(plan):
    return ["python" if stage.in_python else "inside" for stage in plan.stages]


def columns_of(plan, *arrays):
    """Each of the plan's columns, from running its stages in the interpreter."""
    columns = list(arrays)
    for stage in plan.stages:
        batch = Batch.of(len(arrays[0]), "raise", None)
        columns += batch.run(stage.function, [columns[i] for i in stage.operands])
    return columns
