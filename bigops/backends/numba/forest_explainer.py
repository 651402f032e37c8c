"""Running one SHAP node as a compiled kernel, on tables that are made of its attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigops.backends.numba.kernels import kernel_for, module_text
from bigops.core.ir import Node
from bigops.core.types import Array


@dataclass(eq=False)
class Explainer:
    """The Runner of a function that is this one node. `row_seconds` is NumPy's time for a row."""

    node: Node
    module: str
    make_tables: Callable[[Node], Sequence[Array]]
    row_seconds: float

    @cached_property
    def _tables(self) -> list[Array]:
        return list(map(np.ascontiguousarray, self.make_tables(self.node)))

    def __call__(self, x: Array) -> list[Array] | None:
        signature = ("float64", 2), *((table.dtype.name, table.ndim) for table in self._tables)
        kernel = kernel_for(module_text(self.module), signature)
        # Paid ahead, since NumPy could take minutes over the first batch.
        kernel.pay(self.row_seconds * len(x))
        if not kernel.function:
            return None
        return [kernel.function(np.ascontiguousarray(x, np.float64), *self._tables).astype(x.dtype)]
