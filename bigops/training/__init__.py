"""Training on a DataFrame, as ordinary Spark jobs."""

from bigops.training.cascading import Cascade, cascade
from bigops.training.fitting import TrainedGraph, fit
from bigops.training.history import History

__all__ = ["Cascade", "History", "TrainedGraph", "cascade", "fit"]
