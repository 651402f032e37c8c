from dataclasses import replace

import numpy as np

import bigops as bo
from bigops.core.interpreter import Batch
from bigops.data.feeds import Feed
from bigops.planner.choice import choose
from bigops.planner.plan import Cluster
from bigops.planner.settings import Settings
from bigops.runtime.driver import per_row

rng = np.random.default_rng(0)
LARGE = [rng.normal(size=shape).astype("float32") / 40 for shape in [(8, 2048), (2048, 2048)]]


def large_network(x):
    """So large that no cost model would leave it to single rows."""
    return bo.sum(bo.tanh(x @ LARGE[0]) @ LARGE[1])


def in_python(x):
    return bo.numpy_function(lambda rows: rows, x.dtype, x.shape)(x)


def plan_of(graph, cluster=None, **settings):
    feeds = [replace(Feed.exactly(x.name, x.type), trusted=False) for x in graph.inputs]
    return choose(per_row(graph._signature), feeds, Settings(**settings), cluster or Cluster())


def engines(plan):
    return [stage.engine for stage in plan.stages]


def places(plan):
    return ["python" if stage.in_python else "inside" for stage in plan.stages]


def columns_of(plan, *arrays):
    """Each of the plan's columns, from running its stages in the interpreter."""
    columns = list(arrays)
    for stage in plan.stages:
        batch = Batch.of(len(arrays[0]), "raise", None)
        columns += batch.run(stage.function, [columns[i] for i in stage.operands])
    return columns
