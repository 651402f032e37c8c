"""Faster ways to run parts of a graph. Each is tested against the NumPy interpreter."""

from __future__ import annotations

import os
from typing import Final

from bigops.backends import numba, onnx
from bigops.backends.numba import forest_shap
from bigops.backends.onnx import check_device, gpu_index
from bigops.backends.onnx.layers import fuse_quantised_layers
from bigops.core.function import Function
from bigops.transforms.composites import expand_composites
from bigops.transforms.regions import Backend, Options, partition
from bigops.transforms.selections import with_selections

__all__ = ["BACKENDS", "accelerate", "check_device", "gpu_index"]

# ONNX Runtime reads this as it loads, which is later: on the driver, and in every worker.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# In order of choice: a later one gets what the earlier ones left.
BACKENDS: Final[list[Backend]] = [onnx.BACKEND, numba.BACKEND, forest_shap.BACKEND]


def accelerate(function: Function, options: Options) -> Function:
    """A simplified function, cut into regions for the back ends.

    A device that this process cannot use is an error, however small the job.
    """
    check_device(options.device)
    if options.device == "cpu":  # A GPU writes to a repeated index in any order.
        function = with_selections(function, lambda node: onnx.BACKEND.accepts(node, options))
        function = fuse_quantised_layers(function)
    # numba compiles a kernel for each shape, so it cannot be done with that in advance.
    for backend in BACKENDS[: 1 if options.eager else None]:
        # An imported operator stays whole only for a back end that takes it so.
        function = expand_composites(function, lambda node: backend.accepts(node, options))  # noqa: B023
        function = partition(function, backend, options)
    return expand_composites(function)
