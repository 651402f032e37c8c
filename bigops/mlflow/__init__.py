"""Graphs as MLflow models, which ``mlflow.pyfunc`` serves without Spark and ``bo.load`` opens."""

from __future__ import annotations

import os
import sys
import tempfile
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, Final

import bigops
from bigops.core.errors import GraphError
from bigops.mlflow.requirements import WHEEL, list_requirements, write_wheel
from bigops.mlflow.serving import ServedGraph
from bigops.mlflow.signatures import infer_signature, read_example
from bigops.modules import Graph
from bigops.primitives.control.library import list_library_steps
from bigops.primitives.extras import extra
from bigops.runtime.driver import needs_dataset

__all__ = ["log_model", "save_model"]

FLAVOR_NAME: Final = "bigops"


def save_model(
    graph: Graph, path: str | os.PathLike[str], input_example: Any = None, **options: Any
) -> None:
    """Write the graph as an MLflow model, with a signature and its requirements, to a new folder.

    Its ``predict`` gives a pandas DataFrame with a column for each output.

    input_example: rows as `run` takes them. They are saved with the model, and give the signature
        their types. An imported model's answers depend on those.
    options: those of ``mlflow.pyfunc.save_model``, such as ``metadata``, ``signature`` and
        ``extra_pip_requirements``.
    """
    models, pyfunc = extra("mlflow.models"), extra("mlflow.pyfunc")
    if not isinstance(graph, Graph):
        raise GraphError("save_model takes a Graph. Make one of a model with bo.import_model.")
    if needs_dataset(graph._signature):
        raise GraphError(
            "A served model has no dataset for bo.rows. Save graph.freeze(df), and if that has a "
            "gate, select the outputs that do not pass through it."
        )
    example = None if input_example is None else read_example(graph, input_example)
    graph = graph if example is None else graph.specialise(example)
    served = ServedGraph(graph)  # What cannot be served fails now, before anything is written.
    if example is not None:
        served.predict(example)
    if options.get("signature") is None:
        options["signature"] = infer_signature(graph, example)
    model = options.pop("mlflow_model", None) or models.Model()
    model.add_flavor(FLAVOR_NAME, bigops_version=bigops.__version__)
    with tempfile.TemporaryDirectory(prefix="bigops-") as scratch:
        graph.save(file := Path(scratch, "graph.bigops"))
        save = partial(
            pyfunc.save_model, loader_module=__name__, data_path=str(file), input_example=example
        )
        if is_listed := options.get("pip_requirements") is None and not options.get("conda_env"):
            imported = []
            if list_library_steps(graph._signature.to_parts()[0]):
                # MLflow finds what a pickle imports, by loading the model in a process of its own.
                save(trial := f"{scratch}/trial", mlflow_model=deepcopy(model), pip_requirements=[])
                imported = models.infer_pip_requirements(trial, pyfunc.FLAVOR_NAME)
            more = options.pop("extra_pip_requirements", None) or []
            more = [f"-r {more}"] if isinstance(more, str) else more
            options["pip_requirements"] = [*list_requirements(graph, imported), *more]
        save(os.fspath(path), mlflow_model=model, **options)
    if is_listed:
        write_wheel(Path(path, WHEEL))


def log_model(graph: Graph, name: str = "model", **options: Any) -> Any:
    """Log the graph to MLflow's tracking server, in the active run if there is one.

    It takes the options of `save_model`, and those of MLflow's own ``log_model`` functions, such as
    ``registered_model_name`` and ``tags``. It returns a ``ModelInfo``, which has the ``model_uri``.
    """
    log = extra("mlflow.models").Model.log
    return log(artifact_path=None, flavor=sys.modules[__name__], name=name, graph=graph, **options)


def _load_pyfunc(data: str) -> ServedGraph:
    """MLflow calls this. It opens pickles unless it was told not to, and so does this."""
    from bigops.interop.mlflow import from_path

    trust = os.environ.get("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "1").lower() in ("true", "1")
    return ServedGraph(from_path(Path(data).parents[1], trust, fallback=False))
