"""Tensor dataflow graphs on Apache Spark."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from bigops import functional as _functional
from bigops import nn, ops, optim
from bigops.core.errors import BadRowError, BigOpsError, GraphError, ModelError
from bigops.core.ir import Value
from bigops.core.leaves import Input, Parameter
from bigops.core.table import T, Table
from bigops.functional import *  # noqa: F403
from bigops.functional import rows
from bigops.interop.load import import_model, load
from bigops.modules import Graph, Module, Operation
from bigops.modules.attributions import attributions
from bigops.modules.module import evaluate
from bigops.modules.quantize import quantize
from bigops.transforms.grad import grad, vjp

if TYPE_CHECKING:
    from bigops.interop.onnx import import_onnx as import_onnx
    from bigops.interop.tensorflow import import_tensorflow as import_tensorflow
    from bigops.monitoring import diagnose as diagnose
    from bigops.monitoring import drift_report as drift_report
    from bigops.monitoring import metrics as metrics
    from bigops.monitoring import plot_drift as plot_drift
    from bigops.spark.columns.packing import pack as pack
    from bigops.spark.columns.packing import unpack as unpack
    from bigops.spark.search.join import nearest as nearest
    from bigops.training import cascade as cascade
    from bigops.training import fit as fit

__version__ = "0.1.0"

# These need heavy libraries, which load on first use.
_LAZY = {
    "cascade": "bigops.training",
    "diagnose": "bigops.monitoring",
    "drift_report": "bigops.monitoring",
    "fit": "bigops.training",
    "import_onnx": "bigops.interop.onnx",
    "import_tensorflow": "bigops.interop.tensorflow",
    "metrics": "bigops.monitoring",
    "nearest": "bigops.spark.search.join",
    "pack": "bigops.spark.columns.packing",
    "plot_drift": "bigops.monitoring",
    "unpack": "bigops.spark.columns.packing",
}


def __getattr__(name: str) -> Any:
    if name == "mlflow":
        return importlib.import_module("bigops.mlflow")
    if name not in _LAZY:
        raise AttributeError(f"module 'bigops' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


__all__ = [
    "BadRowError",
    "BigOpsError",
    "Graph",
    "GraphError",
    "Input",
    "ModelError",
    "Module",
    "Operation",
    "Parameter",
    "T",
    "Table",
    "Value",
    "attributions",
    "evaluate",
    "grad",
    "import_model",
    "load",
    "nn",
    "ops",
    "optim",
    "quantize",
    "rows",
    "vjp",
]
if not TYPE_CHECKING:
    __all__ += [*_functional.__all__, *_LAZY]
