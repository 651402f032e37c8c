"""When to compile a kernel, and where to keep it.

A kernel is compiled once NumPy has spent about as long on its work as compiling would take. A small
job therefore never imports numba, and a large one loses at most that long again.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
import threading
import types
import warnings
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any, Final

import numpy as np

# The dtype and rank of each argument, with None for a plain number.
Parameters = tuple[tuple[str, int | None], ...]

# Rough prices, in seconds.
_START: Final = 0.3  # Importing numba, and its first use.
_LOAD: Final = 0.01
_COMPILE: Final = 0.3
_COMPILE_LINE: Final = 0.01
# numba's time grows faster than the source, so longer kernels are not tried.
_MOST_LINES: Final = 2000

_lock: Final = threading.Lock()


def worth_planning(seconds: float) -> bool:
    """Whether work that has taken this long could pay even for a kernel that is on disk."""
    return seconds >= _LOAD


@functools.cache
def module_text(name: str) -> str:
    """The source of a module of this package, without importing it. It works from a zip too."""
    return resources.files(__package__).joinpath(f"{name}.py").read_text("utf-8")


def cache_folder() -> Path | None:
    """A folder that only this user can write to, since numba runs what it finds there."""
    user = os.getuid() if hasattr(os, "getuid") else None
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    usual = [Path(home, "bigops"), Path(tempfile.gettempdir(), f"bigops-{user}")]
    chosen = os.environ.get("BIGOPS_CACHE_DIR")
    for root in [Path(chosen).absolute()] if chosen else filter(Path.is_absolute, usual):
        with contextlib.suppress(OSError):
            root.mkdir(0o700, parents=True, exist_ok=True)
            status = root.stat()
            private = user is None or (status.st_uid == user and not status.st_mode & 0o022)
            if private and os.access(root, os.W_OK):
                return root
    return None


class Kernel:
    """The function `kernel` of some source. `function` is None until it has been paid for."""

    def __init__(self, source: str, signature: Parameters) -> None:
        self.function: Callable[..., Any] | None = None
        self._source, self._signature, self._paid = source, signature, 0.0
        self._name = f"kernel_{_digest(source, signature, module_text('scalars'))}"
        lines, folder = source.count("\n"), cache_folder()
        if folder and any(folder.glob(f"{self._name}_*.py")):
            self._price = _LOAD
        else:
            self._price = _COMPILE + _COMPILE_LINE * lines if lines <= _MOST_LINES else float("inf")

    def pay(self, seconds: float) -> None:
        """Count time that NumPy spent in this kernel's place, and compile if that is enough."""
        self._paid += seconds
        started = "bigops.backends.numba.scalars" in sys.modules
        if self.function or self._paid < self._price + _START * (not started):
            return
        with _lock:
            try:
                self.function = self.function or self._compile()
            except Exception as error:  # numba and LLVM have errors of many classes.
                self._price = float("inf")
                message = f"bigops goes on with NumPy, since numba failed: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _compile(self) -> Callable[..., Any]:
        import numba
        from llvmlite import binding

        # With one file for each signature and processor, workers that race write the same thing.
        host = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
        name = f"{self._name}_{_digest(host, numba.__version__, sys.version)}"
        signature = tuple(
            numba.from_dtype(dtype)
            if ndim is None
            else numba.types.Array(numba.from_dtype(dtype), ndim, "C", readonly=True)
            for dtype, ndim in ((np.dtype(kind), ndim) for kind, ndim in self._signature)
        )

        def build(path: Path | None) -> Any:
            module = sys.modules[name] = types.ModuleType(name)  # numba's cache finds it by name.
            exec(compile(self._source, str(path or f"<{name}>"), "exec"), vars(module))
            jit = numba.njit(signature, nogil=True, error_model="numpy", cache=path is not None)
            return jit(module.kernel)

        if folder := cache_folder():
            try:
                return build(_write_source(folder / f"{name}.py", self._source))
            except Exception:  # A full disk or a damaged entry. Any other fault comes again below.
                for entry in folder.rglob(f"{name}.*"):
                    with contextlib.suppress(OSError):
                        entry.unlink()
        return build(None)


# Work counts towards a kernel across graphs, queries and tasks, for as long as the process lives.
kernel_for: Final = functools.lru_cache(maxsize=1024)(Kernel)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _write_source(path: Path, text: str) -> Path:
    if not path.exists():
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", dir=path.parent, delete=False
        ) as file:
            file.write(text)
        os.utime(file.name, (0, 0))  # numba drops its cache when the time changes.
        os.replace(file.name, path)
    return path
