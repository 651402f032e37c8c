"""Opening a model of any kind, from a path or from an object."""

from __future__ import annotations

import os
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from bigops.core.errors import ModelError
from bigops.formats.saved import OTHER_FORMATS, read
from bigops.interop.importers import HUB, OBJECTS, PATHS, Importer, call
from bigops.interop.problems import MALFORMED
from bigops.modules import Graph
from bigops.storage import fetch_local


def load(path: str | os.PathLike[str], trust: bool = False, **options: Any) -> Graph:
    """Open a model's file or folder as a graph.

    That is a saved graph, an ONNX or TensorFlow model, a file of XGBoost, LightGBM or CatBoost, a
    Spark ML, MLflow or Hugging Face folder, ``hf://owner/name``, or an address of MLflow's such as
    ``models:/name@alias``. No code in it is run, unless it is a pickle, which opens only with
    ``trust=True``. `options` go to the model's importer.
    With a Spark session running, the path may be any URI that Spark reaches, such as ``s3a://``.

    >>> import bigops as bo
    >>> x = bo.Input("x", "int64")
    >>> bo.Graph([x], {"y": 2 * x}).save("double.bigops")
    >>> bo.load("double.bigops")
    Graph(x: int64[] -> y: int64[])
    """
    if is_hub(path):
        return call(HUB, path, trust=trust is True, **options)
    with on_disk(path) as file:
        importer = _importer(file)
        if importer.runs_code and trust is not True:
            raise ModelError(
                f"Cannot load {path}: it looks like a pickle, and opening one runs the code in it. "
                "If you trust its maker, pass trust=True, or --trust on the command line."
            )
        return call(importer, file, trust=trust is True, **options)


def is_hub(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).startswith("hf://")


def is_mlflow_address(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).startswith(("models:/", "runs:/", "mlflow-artifacts:/"))


def is_address(path: str | os.PathLike[str]) -> bool:
    """Whether a registry of models resolves it, so that it is no path of Spark's."""
    return is_hub(path) or is_mlflow_address(path)


def on_disk(path: str | os.PathLike[str]) -> AbstractContextManager[Path]:
    """A model's file or folder on the driver, with any weights that lie beside it."""

    def beside(file: Path) -> Iterable[str]:
        if source_format(file) != "onnx":
            return ()
        from bigops.interop.onnx.weight_files import weight_files

        return weight_files(file)

    return (
        _download_from_mlflow(os.fspath(path))
        if is_mlflow_address(path)
        else fetch_local(path, beside)
    )


@contextmanager
def _download_from_mlflow(address: str) -> Iterator[Path]:
    try:
        from mlflow.artifacts import download_artifacts
        from mlflow.exceptions import MlflowException
    except ImportError:
        raise ModelError(f"Cannot open {address} without MLflow. pip install mlflow") from None
    with tempfile.TemporaryDirectory(prefix="bigops-") as folder:
        try:
            copy = download_artifacts(address, dst_path=folder)
        except (MlflowException, OSError) as error:
            raise ModelError(
                f"Cannot open {address}: {str(error).rstrip('.')}. Check the address, and "
                "MLFLOW_TRACKING_URI."
            ) from None
        try:
            yield Path(copy)
        except ModelError as error:
            error.args = (str(error).replace(str(Path(copy)), address),)
            raise


def import_model(model: Any, example: Any = None, **options: Any) -> Graph:
    """A fitted scikit-learn, XGBoost, LightGBM, CatBoost, Spark ML or PyTorch model as a graph.

    Any other object with ``predict`` or ``transform`` will do too. Each step is compiled if that
    gives the library's own answers on probe rows, and otherwise runs in its library, which
    ``fallback=False`` refuses.

    The graph has one input for each feature name that the model knows, or else one called
    ``features``. A null is the library's missing value. The outputs are ``prediction``, and for a
    classifier ``probability``, in the order of its classes.

    example: rows as the model takes them. They are checked beside the probe rows.
        PyTorch needs them, and keeps its own inputs and outputs.

    >>> import bigops as bo
    >>> from sklearn.linear_model import LinearRegression
    >>> model = LinearRegression().fit([[0.0], [1.0]], [1.0, 3.0])
    >>> bo.import_model(model)
    Graph(features: float64[1] -> prediction: float64[])
    """
    if isinstance(model, Graph):
        return model
    if isinstance(model, str | os.PathLike):
        raise ModelError(f"import_model takes a fitted model. Open {model} with bo.load.")
    for importer in OBJECTS:
        if importer.takes(model):
            return call(importer, model, example, **options)
    raise ModelError(
        f"Cannot import a {type(model).__module__}.{type(model).__qualname__}. import_model takes "
        f"fitted models of {', '.join(i.name for i in OBJECTS)}, and any other object "
        "that has predict or transform."
    )


def source_format(path: str | os.PathLike[str]) -> str:
    """The name of the importer that opens the path, such as ``"saved"`` or ``"onnx"``."""
    return _importer(path).name


def _importer(path: str | os.PathLike[str]) -> Importer:
    if is_hub(path):
        return HUB
    file = Path(path)
    try:
        file.stat()
        found = next((importer for importer in PATHS if importer.takes(file)), None)
    except OSError as error:
        like_a_name = re.fullmatch(r"[\w-]+/[\w-]+", name := os.fspath(path))
        hub = f" A model on the Hugging Face hub is hf://{name}." if like_a_name else ""
        raise ModelError(
            f"Cannot open {error.filename}: {error.strerror}. Check the path.{hub}"
        ) from None
    if found is None:
        raise ModelError(f"Cannot load {file}: it is damaged, or not a model. {OTHER_FORMATS}")
    return found


def from_pickle(path: Path, **options: Any) -> Graph:
    """The model in a trusted file of pickle or joblib."""
    return import_model(unpickle_file(path), **options)


def unpickle_file(path: Path) -> Any:
    try:
        # joblib reads plain pickles too, but comes only with scikit-learn.
        from joblib import load as unpickle
    except ImportError:

        def unpickle(path: Path) -> Any:
            return pickle.loads(path.read_bytes())

    try:
        return unpickle(path)
    except ImportError as error:
        raise ModelError(
            f"Cannot load {path}: the pickle needs the module {error.name}. Install it, in the "
            "version that the model was fitted with."
        ) from None
    except (pickle.UnpicklingError, EOFError, *MALFORMED) as error:
        raise ModelError(
            f"Cannot load {path}: it is damaged, or was pickled with other classes or versions "
            f"than those here ({type(error).__name__}: {error})."
        ) from None


def from_saved(path: Path, trust: bool = False) -> Graph:
    signature = read(path, trust)
    # A graph whose first stages run in Spark is pickled whole, in the specialiser's place.
    return getattr(signature.specialiser, "staged_graph", None) or Graph._of(signature)
