"""Checking an imported model against its own answers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

import numpy as np

from bigops.core.errors import ModelError
from bigops.core.types import Array

_TOLERANCE: Final = 1e-4  # Wide enough for a library that adds in float32.
_EXACT: Final = 1e-11
_TINY: Final = 1e-7


def compare(found: Mapping[str, Any], expected: Mapping[str, Any], exact: bool = False) -> None:
    """Raise unless the outputs agree. A class may differ where two are equally probable."""
    for name, given in expected.items():
        if name not in found:
            raise ModelError(f"its compiled form has no {name}")
        ours = found[name]
        theirs = np.asarray(given.toarray() if hasattr(given, "toarray") else given)
        if theirs.size != ours.size:
            raise ModelError(
                f"its compiled {name} has the shape {ours.shape}, but its own has {theirs.shape}"
            )
        theirs = theirs.reshape(ours.shape)
        wrong = find_differences(ours, theirs, exact)
        if name == "prediction" and np.ndim(found.get("probability", ())) == 2 > ours.ndim:
            top = np.sort(np.ma.getdata(found["probability"]))[:, -2:]
            wrong &= ~(np.ptp(top, axis=1) <= _TOLERANCE) | np.ma.getmaskarray(ours)
        if wrong.any():
            row = int(wrong.argmax())
            at = int(find_differences(np.ravel(ours[row]), np.ravel(theirs[row]), exact).argmax())
            raise ModelError(
                f"its compiled {name} differs from its own on {wrong.sum()} of {len(wrong)} rows, "
                f"as {np.ravel(ours[row])[at]} does from {np.ravel(theirs[row])[at]}"
            )


def find_differences(ours: Array, theirs: Array, exact: bool = False) -> Array:
    """The rows that differ by more than rounding: float32's, or if `exact`, float64's."""
    values = np.ma.getdata(ours)
    if values.dtype.kind != "f" or theirs.dtype.kind not in "biuf":
        same = np.asarray(values == theirs) | ((values != values) & (theirs != theirs))
    else:
        theirs, tolerance = theirs.astype(np.float64), _EXACT if exact else _TOLERANCE
        sizes = np.where(np.isfinite(theirs), np.abs(theirs), 0)
        # A sum that nearly cancels keeps the rounding of its terms, which are of the usual size.
        usual = np.quantile(sizes, 0.75, axis=0) if len(sizes) else 0
        slack = tolerance * np.maximum(sizes, usual) * (theirs != 0 if exact else 1)
        slack = slack if exact else slack + _TINY
        with np.errstate(invalid="ignore"):
            same = (np.abs(values - theirs) <= slack) | (values == theirs)
        same |= np.isnan(values) & np.isnan(theirs)
    same &= ~np.ma.getmaskarray(ours)
    return np.asarray(~same.all(axis=tuple(range(1, same.ndim))))
