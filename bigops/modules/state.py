"""A graph's weights by name, also in the form that PyTorch loads."""

from __future__ import annotations

from typing import Any

import numpy as np

from bigops.core.function import Function
from bigops.core.types import Array, widen_bfloat16
from bigops.core.weights import weight_names
from bigops.primitives.control.training import module_weights


def list_weights(function: Function) -> dict[str, Array]:
    """Each weight's array, which is read-only. A tied one is there under each of its names."""
    nodes = {name: node for node, name in weight_names(function).items()}
    for weight in module_weights(function):
        nodes.setdefault(weight.name, weight.node)
    return {name: node.attrs["value"] for name, node in nodes.items()}


class StateArray(np.ndarray):
    """An array that PyTorch takes for a tensor, as ``load_state_dict`` needs."""

    @classmethod
    def __torch_function__(cls, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        import torch
        from torch.utils._pytree import tree_map_only

        def to_tensor(array: Array) -> Any:
            return torch.from_numpy(widen_bfloat16(np.asarray(array)))

        args, kwargs = tree_map_only(cls, to_tensor, (args, kwargs or {}))
        return call(*args, **kwargs)
