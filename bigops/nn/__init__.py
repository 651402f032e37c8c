"""Layers and containers."""

from bigops.nn import activations, containers, layers, tables
from bigops.nn.activations import *  # noqa: F403
from bigops.nn.containers import *  # noqa: F403
from bigops.nn.layers import *  # noqa: F403
from bigops.nn.tables import *  # noqa: F403

__all__: list[str] = []
__all__ += activations.__all__
__all__ += containers.__all__
__all__ += layers.__all__
__all__ += tables.__all__
