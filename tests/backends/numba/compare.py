"""Running one function with and without the fused back end."""

import contextlib
import math
import warnings
from unittest import mock

import numpy as np

from bigops.backends.numba import BACKEND, kernels, runners
from bigops.core.columns import from_rows, pieces
from bigops.core.function import Function
from bigops.core.interpreter import Batch
from bigops.transforms.regions import Options, partition
from bigops.transforms.simplify import simplify


@contextlib.contextmanager
def compiled_at_once():
    """Every kernel is paid for at its first call, and a failure to compile it raises."""
    pay = kernels.Kernel.pay
    with (
        mock.patch.object(kernels.Kernel, "pay", lambda kernel, _: pay(kernel, math.inf)),
        mock.patch.object(runners, "worth_planning", lambda _: True),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("error", "bigops goes on with NumPy")
        yield


def fused(function, threads=1):
    return partition(function, BACKEND, Options(threads))


def outcome(function, columns, size):
    """Each result's rows, with None for null, and the errors by row."""
    batch, results = Batch.of(size, "null"), []
    for column in batch.run(function, columns):
        rows = [None] * size
        for numbers, data in pieces(column, size):
            for i, number in enumerate(numbers):
                rows[number] = data[i % len(data), ...]
        results.append(rows)
    return results, batch.errors


def assert_same(data, outputs, rounded=(), kernel_runs=True):
    """Compiled results equal the interpreter's, exactly but for the `rounded` ones.

    `data` has each input's array, or its list of rows. Returns the errors by row.
    """
    function = simplify(Function(tuple(data), (*outputs, *rounded)))
    size = max(map(len, data.values()))
    columns = [from_rows(rows) if isinstance(rows, list) else rows for rows in data.values()]
    expected, errors = outcome(function, columns, size)
    answers = []

    class Watched(runners.Launch):
        def __init__(self, kernel, call):
            super().__init__(kernel, lambda *args: answers.append(call(*args)) or answers[-1])

    with (
        compiled_at_once(),
        mock.patch("bigops.backends.numba.runners.Launch", Watched),
        mock.patch("bigops.backends.numba.forest.Launch", Watched),
    ):
        actual, found = outcome(fused(function), columns, size)
    assert found == errors
    assert answers or not kernel_runs
    assert errors or None not in answers, "a kernel saw a bad row where there is none"
    for i, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        kinds = [[r is None or (r.dtype, r.shape) for r in rows] for rows in (ours, theirs)]
        name = f"result {i}, {function.results[i].node}"
        assert kinds[0] == kinds[1], name
        if all(row is None for row in ours):
            continue
        a, b = (
            np.concatenate([r.ravel() for r in rows if r is not None]) for rows in (ours, theirs)
        )
        if i < len(outputs) or a.dtype.kind != "f":
            np.testing.assert_array_equal(a, b, name)
        else:
            tolerance = 200 * np.finfo(a.dtype).eps
            np.testing.assert_allclose(a, b, tolerance, tolerance, err_msg=name)
    return errors


def awkward(dtype):
    """The values of a dtype at which arithmetic tends to go wrong."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype.startswith("float"):
        info = np.finfo(dtype)
        sizes = [0, 0.5, 1, 1.5, 2.5, 7.3, np.inf, np.nan, info.max, info.smallest_subnormal]
        return np.array([*sizes, *np.negative(sizes)], dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 7, 8, 31, 63, 64, -1, -7, info.min, info.min + 1, info.max]
    return np.array([value for value in values if value >= info.min], dtype)
