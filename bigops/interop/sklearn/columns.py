"""Symbolic columns, on which a registered rule, or one of NumPy's own functions, builds a graph."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Final, NoReturn

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.interop.classical import features as ft
from bigops.interop.sklearn.frames import Frame, join_frames


def _truth(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *operands: function(*(x != 0 for x in operands))


_SAME_NAME: Final = (
    "add subtract multiply divide floor_divide remainder fmod maximum minimum negative sign floor "
    "ceil trunc exp expm1 log log1p sqrt square reciprocal sin cos tan sinh cosh tanh isnan isinf "
    "isfinite equal not_equal less less_equal greater greater_equal erf"
)
_UFUNCS: Final[dict[str, Callable[..., Value]]] = {
    **{name: getattr(fn, name) for name in _SAME_NAME.split()},
    **{f"arc{f}": getattr(fn, f"a{f}") for f in "sin cos tan tan2 sinh cosh tanh".split()},
    **{f"logical_{f}": _truth(getattr(fn, f"logical_{f}")) for f in "and or xor not".split()},
    "absolute": fn.abs,
    "fabs": fn.abs,
    "power": fn.pow,
    "rint": fn.round,
    "expit": fn.sigmoid,
    "positive": lambda x: x,
    "log2": lambda x: fn.log(x) / float(np.log(2)),
    "log10": lambda x: fn.log(x) / float(np.log(10)),
    "exp2": lambda x: 2**x,
    "cbrt": lambda x: fn.sign(x) * fn.abs(x) ** (1 / 3),
    "hypot": lambda x, y: fn.sqrt(x * x + y * y),
    "deg2rad": lambda x: x * (np.pi / 180),
    "radians": lambda x: x * (np.pi / 180),
}
_OF_BOOLEANS: Final = {
    "bitwise_and": np.logical_and,
    "bitwise_or": np.logical_or,
    "bitwise_xor": np.logical_xor,
    "invert": np.logical_not,
}


class Columns(np.lib.mixins.NDArrayOperatorsMixin):
    """The columns that a step gets, for the rule that you give to `register`.

    They take NumPy's elementwise functions and operators, ``X["name"]``, ``X[:, [0, 2]]`` and
    assignment by name. `number` and `text` give symbolic values, for any ``bo`` function.
    """

    def __init__(self, frame: Frame, flat: bool = False) -> None:
        self._frame, self._flat = frame, flat

    def number(self) -> Value:
        """One column as a float64 scalar, or several as a vector. A missing value is NaN."""
        if self._flat:
            return ft.number(self._frame.only(), "float64")
        return ft.vector(self._frame.features, "float64")

    def text(self) -> Value:
        """One column as a string. A missing value is null."""
        return ft.text(self._frame.only())

    @property
    def columns(self) -> list[str]:
        """The names, if the step gets a DataFrame."""
        if self._frame.names is None:
            raise ModelError("its columns have no names. Pass example rows or feature_names=[...]")
        return list(self._frame.names)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """As an array's, with None for the number of rows."""
        return (None,) if self._flat else (None, len(self._frame))

    def __getitem__(self, key: Any) -> Columns:
        if isinstance(key, tuple) and len(key) == 2 and _is_everything(key[0]):
            key = key[1]
            if key is None and self._flat:
                return Columns(self._frame)
        elif isinstance(key, slice | Columns) or np.asarray(key).dtype.kind not in "UO":
            self._refuse("picking rows")
        if not isinstance(key, slice) and np.asarray(key).dtype.kind in "UO":
            names = self.columns
            if unknown := [name for name in np.ravel(key).tolist() if name not in names]:
                raise ModelError(f"it asks for the columns {unknown}, but gets only {names}")
            key = np.reshape([names.index(name) for name in np.ravel(key)], np.shape(key))
        at = np.arange(len(self._frame))[key]
        return Columns(self._frame.take(np.ravel(at).tolist()), flat=not np.ndim(at))

    def __setitem__(self, key: str | Sequence[str], value: Any) -> None:
        if not isinstance(key, str | list):
            self._refuse("assigning by position")
        frame, new = self._frame, as_frame(value)
        table = dict(zip(self.columns, zip(frame.features, frame.dtypes, strict=True), strict=True))
        names = [key] if isinstance(key, str) else key
        table.update(zip(names, zip(new.features, new.dtypes, strict=True), strict=True))
        features, dtypes = zip(*table.values(), strict=True)
        self._frame = replace(frame, features=features, dtypes=dtypes, names=list(table))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        (target,) = options.pop("out", (None,))
        if all(
            isinstance(x, Columns) and set(x._frame.dtypes) == {np.dtype(bool)} for x in operands
        ):
            ufunc = _OF_BOOLEANS.get(ufunc.__name__, ufunc)
        if method != "__call__" or options or ufunc.__name__ not in _UFUNCS:
            self._refuse(f"numpy.{ufunc.__name__}" + ("" if method == "__call__" else f".{method}"))
        result = _elementwise(_UFUNCS[ufunc.__name__], ufunc, operands)
        if target is not None:
            target._frame = result._frame
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function.__name__ not in _FUNCTIONS:
            self._refuse(f"numpy.{function.__name__}")
        return _FUNCTIONS[function.__name__](*args, **options)

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        self._refuse("making a NumPy array")

    def __bool__(self) -> NoReturn:
        self._refuse("an if on the data")

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            self._refuse("assigning to an attribute")
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name] if name in (self._frame.names or ()) else self._refuse(f".{name}")

    @staticmethod
    def _refuse(what: str) -> NoReturn:
        raise ModelError(f"its rule uses {what}, which symbolic columns do not have")

    def copy(self) -> Columns:
        """The same columns, to assign to."""
        return Columns(self._frame, self._flat)

    def assign(self, **columns: Any) -> Columns:
        """With more columns."""
        result = self.copy()
        for name, value in columns.items():
            result[name] = value(result) if callable(value) else value
        return result


def _is_everything(key: Any) -> bool:
    return key is ... or (isinstance(key, slice) and key == slice(None))


def _elementwise(build: Callable[..., Value], like: Any, operands: Sequence[Any]) -> Columns:
    """`build` on each column. `like` is the same in NumPy, and tells the result's dtype."""
    symbolic = [x for x in operands if isinstance(x, Columns)]
    widest = max(symbolic, key=lambda x: len(x._frame))
    if len({x._flat for x in symbolic}) > 1:
        Columns._refuse("one column against a matrix")
    count, features, dtypes = len(widest._frame), [], []
    for i in range(count):
        own = [_column(x, i, count) for x in operands]
        for column in own:
            if isinstance(column, Frame):
                column.note_rounding()
        samples = [_sample(x) if isinstance(x, Frame) else x for x in own]
        with np.errstate(all="ignore"):
            kind, wide = like(*samples).dtype, np.result_type(*samples)
        dtype = "float32" if wide == np.float32 else "float64"
        y = build(*(_number(x, dtype) for x in own))
        features.append(ft.Computed(fn.cast(fn.cast(y, "bool") if kind.kind == "b" else y, dtype)))
        dtypes.append(kind)
    return Columns(Frame(features, dtypes, widest._frame.names, widest._frame.sparse), widest._flat)


def _sample(column: Frame) -> Any:
    (dtype,) = column.dtypes
    return np.ones(1, float if dtype is None or dtype.kind == "O" else dtype)


def _column(x: Any, i: int, count: int) -> Any:
    if isinstance(x, Columns):
        if len(x._frame) not in (1, count):
            raise ModelError(f"its function combines {len(x._frame)} columns with {count}")
        return x._frame.take([i % len(x._frame)])
    if isinstance(x, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
        Columns._refuse("arithmetic on dates")
    return x if np.isscalar(x) else np.broadcast_to(x, (1, count))[:, i]


def _number(x: Any, dtype: str) -> Value:
    if isinstance(x, Frame):
        return ft.number(x.only(), dtype)
    return fn.asarray(np.asarray(x, dtype).reshape(()))


def _side_by_side(parts: Sequence[Any], axis: int = 0) -> Columns:
    if axis not in (1, -1):
        Columns._refuse("joining rows")
    return Columns(as_frame(list(parts)))


_FUNCTIONS: Final[dict[str, Any]] = {
    "clip": lambda x, a_min, a_max: np.minimum(np.maximum(x, a_min), a_max),
    "where": lambda *three: _elementwise(lambda c, x, y: fn.where(c != 0, x, y), np.where, three),
    "round": lambda x, decimals=0: np.rint(x * 10.0**decimals) / 10.0**decimals,
    "concatenate": _side_by_side,
    "column_stack": lambda parts: _side_by_side(parts, 1),
    "hstack": lambda parts: _side_by_side(parts, int(len(parts[0].shape) > 1)),
}


def as_frame(result: Any) -> Frame:
    """What a user's function returned."""
    if isinstance(result, Columns):
        return result._frame
    if isinstance(result, Value):
        kind = object if result.dtype == "string" else result.dtype
        return Frame.of(ft.elements(result), kind)
    if isinstance(result, Mapping):
        frame = as_frame(list(result.values()))
        return replace(frame, names=list(result)) if len(frame) == len(result) else frame
    if isinstance(result, list | tuple):
        return join_frames([as_frame(part) for part in result], sparse=False)
    raise ModelError(f"its function must return columns or values, not {type(result).__name__}")
