"""Random graphs and awkward data, for comparing engines with the NumPy interpreter."""

import math

import numpy as np

import bigops as bo
from bigops.core.interpreter import without_bad_rows
from bigops.driver.memory import MemoryDataset, to_array
from bigops.driver.passes import Driver

FLOATS, INTEGERS = ["float32", "float64"], ["int8", "int32", "int64"]
DTYPES = [*FLOATS, *INTEGERS, "bool"]
WIDTH = 3
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1.5, 3e38, 2.0**63, math.inf, -math.inf, math.nan]

# These round exactly alike everywhere, so a later comparison cannot magnify a difference.
EXACT_UNARY = [bo.negative, bo.abs, bo.sign, bo.floor, bo.ceil, bo.round, bo.trunc]
BINARY = [bo.add, bo.subtract, bo.multiply, bo.maximum, bo.minimum]
DIVISIONS = [bo.floor_divide, bo.remainder, bo.fmod]
COMPARISONS = [bo.equal, bo.not_equal, bo.less, bo.less_equal, bo.greater, bo.greater_equal]
INEXACT = [bo.exp, bo.log, bo.log1p, bo.tanh, bo.sigmoid, bo.atan, bo.expm1]


def element(rng, dtype):
    if dtype == "bool":
        return rng.random() < 0.5
    if dtype in FLOATS:
        number = rng.choice(SPECIAL) if rng.random() < 0.4 else rng.uniform(-9, 9)
        return float(np.dtype(dtype).type(number))
    info = np.iinfo(dtype)
    extremes = [info.min, info.max, info.min + 1, -1, 0, rng.randint(info.min, info.max)]
    return rng.choice(extremes) if rng.random() < 0.4 else rng.randint(-9, 9)


def cell(rng, value):
    if rng.random() < 0.08:
        return None
    if not value.ndim:
        return element(rng, value.dtype)
    items = [element(rng, value.dtype) for _ in range(WIDTH)]
    return rng.choices([items, items[1:], [None, *items[1:]]], [30, 1, 1])[0]


class Builder:
    """Grows expressions over a pool of values, which later expressions share."""

    def __init__(self, rng, pool):
        self.rng, self.pool = rng, list(pool)

    def value(self, dtype, vector, depth):
        known = [v for v in self.pool if v.dtype == dtype and bool(v.ndim) == vector]
        if depth <= 0 or self.rng.random() < 0.1:
            if vector or self.rng.random() < 0.85:
                return self.rng.choice(known)
            return bo.asarray(element(self.rng, dtype), dtype)
        self.pool.append(self.fresh(dtype, vector, depth - 1))
        return self.pool[-1]

    def fresh(self, dtype, vector, depth):
        rng = self.rng
        other = rng.choice(FLOATS + INTEGERS)

        def same(kind=dtype):
            return self.value(kind, vector, depth)

        def scalar(kind):
            return self.value(kind, False, depth)

        def either(kind=dtype):
            return same(kind) if rng.random() < 0.7 else scalar(kind)

        def branch():
            return Builder(rng, self.pool).value(dtype, vector, depth)

        choices = [
            lambda: bo.cond(scalar("bool"), branch, branch),
            lambda: bo.cond(scalar("bool"), branch, branch),
            lambda: bo.switch(scalar("int8") % 7 // 2 % 4 * rng.choice([0, 1]), [branch] * 3),
            lambda: bo.where(either("bool"), same(), either()),
            lambda: bo.fill_null(same(), same()),
            lambda: bo.cast(same(other), dtype, wrap=other in INTEGERS and rng.random() < 0.8),
        ]
        if not vector:
            choices.append(lambda: self.value(dtype, True, depth)[rng.randrange(-WIDTH, WIDTH)])
            choices.append(lambda: self.value(dtype, True, depth)[scalar("int64") % 7 - 3])
        if dtype == "bool":
            choices += [lambda: rng.choice(COMPARISONS)(same(other), either(other))] * 6
            choices += [lambda: same() & either(), lambda: same() | either(), lambda: ~same()]
            choices.append(lambda: rng.choice([bo.isnan, bo.isinf])(same(other)))
            if not vector:
                choices.append(lambda: bo.is_null(same(other)))
                choices.append(lambda: rng.choice([bo.any, bo.all])(self.value(dtype, True, depth)))
                choices.append(lambda: bo.rows.max(same("int32") % 3) > 1)
        else:
            choices += [lambda: rng.choice(BINARY)(same(), either())] * 6
            choices += [lambda: rng.choice(EXACT_UNARY)(same())] * 2
            choices.append(lambda: rng.choice(DIVISIONS)(same(), either()))
            if dtype in FLOATS:
                choices += [lambda: same() / either(), lambda: bo.sqrt(same())]
            if dtype == "int64" and not vector:
                choices.append(lambda: bo.sum(self.value(rng.choice(INTEGERS), True, depth)))
                choices.append(lambda: rng.choice([bo.rows.sum, bo.rows.min])(same()) + same())
            if not vector:
                # Which of 0.0 and -0.0 wins is unspecified, and adding 0 hides that.
                choices.append(
                    lambda: rng.choice([bo.max, bo.min])(self.value(dtype, True, depth)) + 0
                )
        return rng.choice(choices)()


def random_case(rng, rows=24, outputs=5, depth=3):
    """A graph, and a list of cells for each of its inputs."""
    scalars = [bo.Input(f"{dtype}_{i}", dtype) for dtype in DTYPES for i in range(2)]
    vectors = [bo.Input(f"{dtype}_v", dtype, (WIDTH,)) for dtype in DTYPES]
    builder, results = Builder(rng, scalars + vectors), {}
    for i in range(outputs):
        value = builder.value(rng.choice(DTYPES), rng.random() < 0.25, depth)
        inexact = value.dtype in FLOATS and rng.random() < 0.3
        results[f"y{i}"] = rng.choice(INEXACT)(value) if inexact else value
    graph = bo.Graph(scalars + vectors, results)
    return graph, {v.name: [cell(rng, v) for _ in range(rows)] for v in graph.inputs}


def reference(graph, data):
    """Each row's answers from the interpreter alone, and under "_error" whether it is bad."""
    size = len(next(iter(data.values())))
    dataset = MemoryDataset(data, size, "null")
    function = Driver(dataset).resolve(graph._function)
    results, batch = dataset.run(function)
    results = without_bad_rows(results, batch)
    found = {
        name: as_cells(to_array(column, value.type, size, ()))
        for name, column, value in zip(graph.outputs, results, function.results, strict=True)
    }
    return {**found, "_error": [row in batch.errors for row in range(size)]}


def as_cells(array):
    masked = np.ma.getmaskarray(array).reshape(len(array), -1).any(axis=1)
    return [None if null else row for null, row in zip(masked, array.tolist(), strict=True)]


def assert_same(found, wanted, where=""):
    """Integers and nulls exactly, floats to a relative 1e-6, and NaN equal to NaN."""
    if isinstance(wanted, list) and isinstance(found, list):
        assert len(found) == len(wanted), f"{where}: {found} != {wanted}"
        for i, pair in enumerate(zip(found, wanted, strict=True)):
            assert_same(*pair, f"{where}[{i}]")
    elif isinstance(wanted, float) and isinstance(found, float):
        both_nan = math.isnan(found) and math.isnan(wanted)
        close = math.isclose(found, wanted, rel_tol=1e-6, abs_tol=1e-37)
        assert both_nan or close, f"{where}: {found} != {wanted}"
    else:
        assert found == wanted and type(found) is type(wanted), f"{where}: {found!r} != {wanted!r}"
