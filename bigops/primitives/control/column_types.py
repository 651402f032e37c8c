"""Asking for the type of the column that feeds an input."""

from __future__ import annotations

from typing import Final

import numpy as np

from bigops.core.ir import Primitive
from bigops.core.types import TensorType

# False, until the graph meets its columns and `decide_types` puts the answer in its place.
column_is: Final = Primitive(
    "column_is",
    lambda x, *, types: TensorType("bool", shared=True),
    evaluate=lambda batch, x, *, types: (np.zeros(1, bool),),
    sets_level=True,
)
