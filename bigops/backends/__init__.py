"""Faster ways to run parts of a graph. Each is tested against the NumPy interpreter."""

from __future__ import annotations

from typing import Final

from bigops.core.errors import check_choice
from bigops.core.function import Function
from bigops.transforms.regions import Backend, Options, partition

# In order of choice: a later one gets what the earlier ones left.
BACKENDS: Final[list[Backend]] = []


def accelerate(function: Function, options: Options) -> Function:
    """A simplified function, cut into regions for the back ends."""
    check_choice("device", options.device, ("cpu", "cuda"))
    for backend in BACKENDS:
        function = partition(function, backend, options)
    return function
