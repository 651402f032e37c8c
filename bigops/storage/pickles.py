"""Pickling a user's model, for executors that lack the user's own modules."""

from __future__ import annotations

import pickle
import site
import sys
import sysconfig
import threading
from types import ModuleType
from typing import Any, Final

from bigops.core.errors import ModelError

_lock: Final = threading.RLock()  # cloudpickle has one list of modules for all threads.


def pickle_code(item: Any) -> bytes:
    """The pickle of `item`, with the code of the classes and functions that are not installed."""
    from pyspark import cloudpickle  # Every executor has this copy.

    with _lock:
        own = _find_own_modules(cloudpickle.list_registry_pickle_by_value())
        try:
            for module in own:
                cloudpickle.register_pickle_by_value(module)
            return bytes(cloudpickle.dumps(item))
        except (TypeError, pickle.PicklingError):
            pass  # A module may hold what cannot travel. The executors then import it.
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)
        try:
            return bytes(cloudpickle.dumps(item))
        except (TypeError, pickle.PicklingError) as error:
            raise ModelError(
                f"The model cannot be pickled for the executors: {error}. "
                "Create locks, files and connections inside its methods."
            ) from None


def unpickle_code(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except ImportError as error:
        raise ModelError(
            f"A step of the model runs in its own library, and {sys.executable} lacks the module "
            f"{error.name}. Install it on the driver and on every executor, in the version that "
            "the model was fitted with."
        ) from None


def _find_own_modules(registered: set[str]) -> list[ModuleType]:
    installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    return [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType
        and module.__name__ == name not in registered
        and name.partition(".")[0] not in ("bigops", "pyspark", "py4j")
        and (file := vars(module).get("__file__") or "").endswith(".py")
        and not file.startswith(installed)
        and "-packages" not in file
    ]
