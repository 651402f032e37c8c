"""Random graphs and awkward data, for comparing engines with the NumPy interpreter."""

import math
from decimal import Decimal

import numpy as np

import bigops as bo
from bigops.core.interpreter import without_bad_rows
from bigops.core.types import DTYPES, FLOAT, INTEGER, NUMBER, TEXT, numpy_dtype
from bigops.data.rows import to_array
from bigops.runtime.driver import Driver
from bigops.runtime.memory import MemoryDataset

# The dtypes that SQL and generated Java have.
NATIVE = [d for d in DTYPES if d not in ("uint16", "uint32", "uint64", "float16", "bfloat16")]
WORDS = ["", "a", "b", "ab", "A", "a ", "é", "\ufffd", "\U0001f600", "seventeen letters"]
WIDTH = 3
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1.5, 3e38, 2.0**63, math.inf, -math.inf, math.nan]

# These round exactly alike everywhere, so a later comparison cannot magnify a difference.
EXACT_UNARY = [bo.negative, bo.abs, bo.sign, bo.floor, bo.ceil, bo.round, bo.trunc]
BINARY = [bo.add, bo.subtract, bo.multiply, bo.maximum, bo.minimum]
BITWISE = [bo.bitwise_and, bo.bitwise_or, bo.bitwise_xor]
DIVISIONS = [bo.floor_divide, bo.remainder, bo.fmod]
COMPARISONS = [bo.equal, bo.not_equal, bo.less, bo.less_equal, bo.greater, bo.greater_equal]
INEXACT = [bo.exp, bo.log, bo.log1p, bo.tanh, bo.sigmoid, bo.atan, bo.expm1]


def element(rng, dtype, awkward=True):
    if dtype == "bool":
        return rng.random() < 0.5
    if dtype in TEXT:
        word = rng.choice(WORDS)
        return word if dtype == "string" else word.encode() + rng.choice([b"", b"\xff"])
    awkward = awkward and rng.random() < 0.4
    if dtype in FLOAT:
        number = rng.choice(SPECIAL) if awkward else rng.uniform(-9, 9)
        with np.errstate(over="ignore"):
            return float(numpy_dtype(dtype).type(number))
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    extremes = [low, high, low + 1, max(low, -1), 0, rng.randint(low, high)]
    return (
        rng.choice(extremes) if awkward else rng.randint(1, 9) * rng.choice([1, -1 if low else 1])
    )


def cell(rng, value, awkward):
    if rng.random() < 0.08 * awkward:
        return None
    if not value.ndim:
        return element(rng, value.dtype, awkward)
    items = [element(rng, value.dtype, awkward) for _ in range(WIDTH)]
    return rng.choices([items, items[1:], [None, *items[1:]]], [50, awkward, awkward])[0]


class Builder:
    """Grows expressions over a pool of values, which later expressions share."""

    def __init__(self, rng, pool, over_rows):
        self.rng, self.pool, self.over_rows = rng, list(pool), over_rows
        self.numbers = sorted({v.dtype for v in pool if v.dtype in NUMBER})

    def constant(self, dtype, shape=()):
        items = [element(self.rng, dtype) for _ in range(math.prod(shape))]
        return bo.asarray(np.array(items, numpy_dtype(dtype)).reshape(shape), dtype)

    def value(self, dtype, vector, depth):
        known = [v for v in self.pool if v.dtype == dtype and bool(v.ndim) == vector]
        if depth <= 0 or self.rng.random() < 0.1:
            if self.rng.random() < 0.85:
                return self.rng.choice(known)
            return self.constant(dtype, (WIDTH,) * vector)
        self.pool.append(self.fresh(dtype, vector, depth - 1))
        return self.pool[-1]

    def fresh(self, dtype, vector, depth):
        rng = self.rng
        other = rng.choice(self.numbers)

        def same(kind=dtype):
            return self.value(kind, vector, depth)

        def scalar(kind):
            return self.value(kind, False, depth)

        def several(kind=dtype):
            return self.value(kind, True, depth)

        def either(kind=dtype):
            return rng.choice([same, same, scalar, self.constant, self.constant])(kind)

        def branch():
            return Builder(rng, self.pool, self.over_rows).value(dtype, vector, depth)

        def cast():
            x, tame = same(other), rng.random() < 0.85
            if other in FLOAT and dtype in INTEGER and tame:
                x = bo.abs(x) % 100
            return bo.cast(x, dtype, wrap=other in INTEGER and tame)

        def looked_up():
            table, default = self.constant(dtype, (4,)), self.constant(dtype)
            return bo.lookup(same("string"), rng.sample(WORDS, 4), table, default)

        choices = [
            lambda: bo.cond(scalar("bool"), branch, branch),
            lambda: bo.cond(scalar("bool"), branch, branch),
            lambda: bo.switch(scalar("int8") % rng.choice([1, 3, 3, 4]), [branch] * 3),
            lambda: bo.where(either("bool"), same(), either()),
            lambda: bo.fill_null(same(), same()),
        ]
        if rng.random() < 0.2:  # Rarely, since SQL cannot express it.
            choices.append(looked_up)
        if not vector:
            choices.append(lambda: several()[rng.randrange(-WIDTH, WIDTH)])
            choices.append(lambda: several()[scalar("int64") % rng.choice([6, 6, 7]) - 3])
        if dtype not in TEXT:
            choices += [cast] * 2
        if dtype == "bool":
            kind = rng.choice([*self.numbers, *TEXT])
            choices += [lambda: rng.choice(COMPARISONS)(same(kind), either(kind))] * 6
            choices += [lambda: same() & either(), lambda: same() | either(), lambda: ~same()]
            choices.append(lambda: rng.choice([bo.isnan, bo.isinf])(same(other)))
            if not vector:
                choices.append(lambda: bo.is_null(same(other)))
                choices.append(lambda: rng.choice([bo.any, bo.all])(several()))
                choices += [lambda: bo.rows.max(same("int32") % 3) > 1] * self.over_rows
        elif dtype in NUMBER:
            choices += [lambda: rng.choice(BINARY)(same(), either())] * 8
            choices += [lambda: rng.choice(EXACT_UNARY)(same())] * 2
            choices.append(lambda: rng.choice(DIVISIONS)(same(), either()))
            if dtype in FLOAT:
                choices += [lambda: same() / either(), lambda: bo.sqrt(same())]
            else:
                choices.append(lambda: rng.choice(BITWISE)(same(), either()))
            if dtype == "int64" and not vector:
                reduce = rng.choice([bo.rows.sum, bo.rows.min])
                choices.append(lambda: bo.sum(several(rng.choice(["int8", "int16", "int64"]))))
                choices += [lambda: reduce(same()) + same()] * 3 * self.over_rows
            if not vector:
                # Which of 0.0 and -0.0 wins is unspecified, and adding 0 hides that.
                choices.append(lambda: rng.choice([bo.max, bo.min])(several()) + 0)
        return rng.choice(choices)()


def random_case(rng, rows=24, dtypes=DTYPES, depth=2, over_rows=True):
    """A graph with an output of each dtype, and a list of cells for each of its inputs.

    Every other row has plain values only, since a row that is bad in one output shows no other.
    """
    scalars = [bo.Input(f"{dtype}_{i}", dtype) for dtype in dtypes for i in range(2)]
    vectors = [bo.Input(f"{dtype}_v", dtype, (WIDTH,)) for dtype in dtypes]
    builder, results = Builder(rng, scalars + vectors, over_rows), {}
    for i, dtype in enumerate(rng.sample(dtypes, len(dtypes))):
        value = builder.value(dtype, rng.random() < 0.25, depth + (i < 2))
        inexact = dtype in ("float32", "float64") and rng.random() < 0.3
        results[f"y{i}"] = rng.choice(INEXACT)(value) if inexact else value
    graph = bo.Graph(scalars + vectors, results)
    return graph, {v.name: [cell(rng, v, row % 2) for row in range(rows)] for v in graph.inputs}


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
    if isinstance(found, Decimal | bytearray):  # How Spark returns uint64 and bytes.
        found = int(found) if isinstance(found, Decimal) else bytes(found)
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
