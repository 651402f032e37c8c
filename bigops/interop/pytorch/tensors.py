"""A module's arguments and results, to and from arrays."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any, Final

import numpy as np

from bigops.core.errors import ModelError
from bigops.core.types import Array

# What a module raises for arguments that it does not take.
REJECTIONS: Final = (AssertionError, IndexError, RuntimeError, TypeError, ValueError)


def by_argument(module: Any, example: Any) -> dict[str, Array]:
    """The example's arrays, by the names of `forward`'s arguments."""
    if not hasattr(module, "forward"):
        raise ModelError(f"Cannot import a {type(module).__name__}. Pass a torch.nn.Module.")
    parameters = inspect.signature(module.forward).parameters
    if isinstance(example, Mapping):
        given = dict(example)
    else:
        arrays = example if isinstance(example, tuple) else (example,)
        if len(arrays) > len(parameters):
            raise ModelError(f"The module takes {list(parameters)}, not {len(arrays)} inputs.")
        given = dict(zip(parameters, arrays, strict=False))
    # The exporter names its inputs in the order of the arguments.
    order = [*(name for name in parameters if name in given), *given]
    return {name: to_array(given[name]) for name in order}


def to_array(data: Any) -> Array:
    array = np.asarray(data.detach().cpu() if hasattr(data, "detach") else data)
    if array.dtype.kind not in "biuf" or not array.ndim or not len(array):
        raise ModelError(
            "A PyTorch module's inputs and outputs must be numbers with the rows on the first "
            f"axis, but one is {array.dtype}{list(array.shape)}."
        )
    return array


def to_tensors(module: Any, rows: Mapping[str, Array]) -> dict[str, Any]:
    """The rows on the module's device, with floats in the dtype of its weights."""
    import torch

    like = next((p for p in module.parameters() if p.is_floating_point()), torch.zeros(()))
    return {
        name: torch.tensor(
            np.ascontiguousarray(array),
            dtype=like.dtype if array.dtype.kind == "f" else None,
            device=like.device,
        )
        for name, array in rows.items()
    }


def name_results(returned: Any, name: str = "") -> dict[str, Any]:
    """The tensors of a nest, in order, each under a name."""
    if hasattr(returned, "_asdict"):
        returned = returned._asdict()
    if isinstance(returned, Mapping):
        parts = {f"{name}_{key}" if name else str(key): part for key, part in returned.items()}
    elif isinstance(returned, tuple | list):
        parts = {f"{name or 'output'}_{i}": part for i, part in enumerate(returned)}
    else:
        return {} if returned is None else {name or "output": returned}
    return {
        key: leaf for own, part in parts.items() for key, leaf in name_results(part, own).items()
    }
