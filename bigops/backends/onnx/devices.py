"""The devices that ONNX Runtime regions run on."""

from __future__ import annotations

import re
from typing import Final

from bigops.core.errors import BigOpsError, GraphError

CUDA: Final = "CUDAExecutionProvider"


def gpu_index(device: str) -> int | None:
    """The GPU that `device` names, or None for the CPU."""
    found = re.fullmatch("cpu|cuda(?::([0-9]{1,4}))?", device) if isinstance(device, str) else None
    if not found:
        raise GraphError(f"device={device!r} is not known. Use one of: cpu, cuda, cuda:N.")
    return None if device == "cpu" else int(found[1] or 0)


def no_gpu(device: str, why: str) -> BigOpsError:
    return BigOpsError(
        f"device={device!r} needs a GPU, but none is available: {why}. Install onnxruntime-gpu "
        'in place of onnxruntime on a machine with an NVIDIA GPU, or pass device="cpu".'
    )


def check_device(device: str) -> None:
    """Raise unless this process can run regions on `device`."""
    if gpu_index(device) is None:
        return
    import onnxruntime

    if CUDA not in onnxruntime.get_available_providers():
        raise no_gpu(device, "this build of ONNX Runtime has no CUDA provider")
