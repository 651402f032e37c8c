"""The first thing that a task runs: a check that the executor has what bigops imports.

This module is pickled into each task by value, so it may import the standard library only.
"""

import importlib.util
import os
import pickle
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

PREFIX = "The executors' Python"

# For each library, its oldest supported version and the driver's version.
Needs = Mapping[str, tuple[str, str | None]]


def run_guarded(needs: Needs, task: bytes, *args: Any) -> Iterator[Any]:
    """Run a pickled task. Unpickling it is what imports bigops, in a worker's first task."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Before anything loads ONNX Runtime.
    if "bigops" not in sys.modules and (faults := _faults(needs)):
        raise _error(faults)
    try:
        yield from pickle.loads(task)(*args)
    except ModuleNotFoundError as error:  # A library of the user's, behind a numpy_function.
        name = str(error.name).partition(".")[0]
        raise ImportError(
            f"{PREFIX} ({sys.executable}) lacks the module {name}. Install it on each "
            "executor, or pass a file of your own with --py-files."
        ) from None


def import_from_bytes(package: bytes) -> None:
    """Put a compressed zip file on the path, for workers that do not see the session's files."""
    import tempfile
    import zlib

    if "bigops" not in sys.modules:
        with tempfile.TemporaryFile() as file:  # It has no name, so it goes with the worker.
            file.write(zlib.decompress(package))
            sys.path.insert(0, f"/dev/fd/{os.dup(file.fileno())}")


def installed_version(package: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # Or it has another name, such as onnxruntime-gpu.
        return None


def _faults(needs: Needs) -> dict[str, str]:
    """What is wrong, by the requirement that mends it."""
    faults = {}
    for package, (oldest, drivers) in needs.items():
        wanted = f"{package}=={drivers}" if drivers else f'"{package}>={oldest}"'
        if importlib.util.find_spec(package) is None:
            faults[wanted] = f"lacks {package}"
        elif (found := installed_version(package)) is None:
            continue
        elif _numbers(found) < _numbers(oldest):
            faults[wanted] = f"has {package} {found}, older than {oldest}"
        elif package == "numpy" and drivers and _numbers(found)[0] != _numbers(drivers)[0]:
            # Arrays are pickled both ways, and NumPy 1 cannot read those of NumPy 2.
            faults[wanted] = f"has numpy {found}, while the driver has {drivers}"
    return faults


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


def _error(faults: Mapping[str, str]) -> ImportError:
    return ImportError(
        f"{PREFIX} ({sys.executable}) {' and '.join(faults.values())}. "
        f"Run `pip install {' '.join(faults)}` on each executor, "
        "or point PYSPARK_PYTHON at an environment that matches the driver's."
    )
