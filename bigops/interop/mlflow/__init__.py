"""MLflow's model folders. The graph's ``prediction`` is what ``pyfunc.load_model`` predicts."""

from bigops.interop.mlflow.importer import from_path

__all__ = ["from_path"]
