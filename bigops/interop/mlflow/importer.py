"""Choosing between a folder's own flavour, which is compiled, and MLflow's ``pyfunc``."""

from __future__ import annotations

import pickle
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from bigops.core.errors import BigOpsError, ModelError, Option
from bigops.interop.keys import refuse_unknown_keys
from bigops.interop.mlflow.flavours import FLAVOURS
from bigops.interop.mlflow.folder import PYFUNC, Folder, NotCompiledError, read_description
from bigops.interop.problems import MALFORMED
from bigops.modules import Graph


def from_path(
    path: Path,
    trust: bool = False,
    params: Mapping[str, Any] | None = None,
    model_config: Mapping[str, Any] | None = None,
    fallback: bool = True,
    ignore_keys: Collection[str] = (),
    **options: Any,
) -> Graph:
    """The model in an MLflow folder. `options` go to its flavour's importer.

    params, model_config: values in place of those that the model was logged with.
    """
    try:
        description = read_description(path)
        name = next((name for name in FLAVOURS if name in description["flavors"]), PYFUNC)
        folder = Folder(
            path, description, name, trust, params or {}, model_config or {}, ignore_keys
        )
        folder.check_given()
        try:
            return _compile(folder, fallback=fallback, **options)
        except NotCompiledError as error:
            return _fall_back(folder, str(error), fallback, options)
    except BigOpsError as error:
        raise ModelError(f"Cannot load {path}: {str(error).rstrip('.')}.") from None
    except ImportError as error:
        raise ModelError(f"Cannot load {path}: it needs {error.name}. Install that.") from None
    except (*MALFORMED, EOFError, pickle.PickleError, yaml.YAMLError, zipfile.BadZipFile) as error:
        raise ModelError(
            f"Cannot load {path}: it is damaged ({type(error).__name__}: {str(error)[:200]}). "
            "Copy the whole folder again."
        ) from None


def _compile(folder: Folder, **options: Any) -> Graph:
    if folder.flavour == PYFUNC:
        raise NotCompiledError(
            f"its flavours are {', '.join(folder.description['flavors'])}, and bigops compiles "
            f"{', '.join(FLAVOURS)}"
        )
    flavour = FLAVOURS[folder.flavour]
    usual = flavour.loader or f"mlflow.{folder.flavour}"
    loader = folder.pyfunc.get("loader_module", usual)
    method = folder.pyfunc.get("predict_fn", "predict")
    if loader != usual:
        raise NotCompiledError(f"its loader is {loader}")
    if method != "predict" and (folder.flavour, method) != ("sklearn", "predict_proba"):
        raise NotCompiledError(f"it predicts with {method}")
    unknown = folder.find_unknown_keys(flavour.keys, flavour.config)
    try:
        refuse_unknown_keys(unknown, folder.ignore_keys, "MLflow may read them")
    except ModelError as error:
        raise NotCompiledError(str(error)) from None
    return flavour.read(folder, **options)


def _fall_back(folder: Folder, reason: str, fallback: bool, options: Mapping[str, Any]) -> Graph:
    from bigops.interop.mlflow.pyfunc import import_pyfunc

    if PYFUNC not in folder.description["flavors"]:
        raise ModelError(f"{reason}. Log it with the flavour {PYFUNC} too")
    if not fallback:
        raise ModelError(
            f"{reason}. Leave out ", Option("fallback", False), ", and MLflow itself runs it"
        )
    folder.require_trust(f"{reason}. MLflow itself can run it")
    if unused := [name for name in options if name != "example"]:
        raise ModelError(f"{reason}. MLflow itself runs it, and takes none of the options {unused}")
    return import_pyfunc(folder, **options)
