"""Training on a DataFrame, as ordinary Spark jobs."""

from bigops.training.api import fit
from bigops.training.cascades import cascade
from bigops.training.history import History
from bigops.training.results import Cascade, TrainedGraph

__all__ = ["Cascade", "History", "TrainedGraph", "cascade", "fit"]
