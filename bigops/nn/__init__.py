"""Layers and containers."""

from bigops.nn.activations import *  # noqa: F403
from bigops.nn.containers import *  # noqa: F403
from bigops.nn.layers import *  # noqa: F403
from bigops.nn.tables import *  # noqa: F403
