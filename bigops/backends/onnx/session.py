"""One region as an ONNX Runtime session. Importing this module imports onnx and onnxruntime."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Sequence
from typing import Any, Final

import numpy as np
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from bigops.backends.onnx.builder import Builder
from bigops.backends.onnx.devices import CUDA, gpu_index, no_gpu
from bigops.backends.onnx.model import Model
from bigops.backends.onnx.quirks import quirks_here
from bigops.backends.onnx.table import lower
from bigops.backends.onnx.tensors import Tensor, stack_rows
from bigops.core.columns import expand
from bigops.core.errors import BigOpsError
from bigops.core.function import Function
from bigops.core.ir import Node
from bigops.core.types import Array
from bigops.transforms.regions import Options

RUNTIME_ERRORS: Final = (
    errors.Fail,
    errors.InvalidArgument,
    errors.InvalidGraph,
    errors.NotImplemented,
    errors.RuntimeException,
)
_SILENT: Final = 4  # A bad row is an error to ONNX Runtime, and the interpreter reports it.


class Session:
    """Runs a function on rows of one shape. Several threads may call it at once.

    varies: for each parameter, whether rows may differ in it.
    long_layers: the quantised layers to run row by row. An If would make that choice too slow.
    is_stage: it takes turns with others, so they share their memory, which also stays in the cache.
    """

    def __init__(
        self,
        function: Function,
        options: Options,
        varies: Sequence[bool],
        windows_fit: bool = False,
        long_layers: frozenset[Node] = frozenset(),
        is_stage: bool = False,
    ) -> None:
        self.threads, self._on_gpu = options.threads or _cores(), options.device != "cpu"
        one_thread = self.threads == 1 and not self._on_gpu
        builder = Builder(
            quirks=quirks_here(),
            windows_fit=windows_fit,
            one_thread=one_thread,
            long_layers=long_layers,
            null_as_nan=False,
        )
        self.varies, self.long_layers, self._args = varies, long_layers, []
        for param, differs in zip(function.params, varies, strict=True):
            wire, shared = builder.wire(param.dtype), param.type.shared or not differs
            arg = Tensor(wire, param.shape) if shared else stack_rows(wire, param.shape)
            wire.dims = ["rows"] * arg.lead + list(param.shape)
            self._args.append(arg)
        self._results = [x.stacked() for x in lower(builder, function, self._args)]
        builder.scope.inputs = [arg.wire for arg in self._args]
        builder.scope.outputs = outputs = []
        for wire in (x.wire for x in self._results):  # An output is a node's, and is named once.
            outputs.append(wire if wire.source and wire not in outputs else wire.op("Identity"))
        self._names = [arg.wire.name for arg in self._args]
        self.results_vary = [x.varies for x in self._results]
        self._shared = [i for i, x in enumerate(self._results) if not x.varies]
        self._session = self._start(Model(builder), options.device, is_stage)

    def _start(self, model: Model, device: str, is_stage: bool) -> Any:
        settings = ort.SessionOptions()
        settings.intra_op_num_threads, settings.inter_op_num_threads = self.threads, 1
        settings.log_severity_level = _SILENT
        # The default order leaves the checks to the end, which keeps all that they read in memory.
        settings.execution_order = ort.ExecutionOrder.PRIORITY_BASED
        # Idle threads that spin would take the cores from Spark's other tasks.
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if is_stage:
            _register_arena()
            settings.add_session_config_entry("session.use_env_allocators", "1")
            settings.enable_mem_pattern = False  # It would plan anew for nearly every call.
        # The weights are lent, which copies nothing and avoids protobuf's limit of 2 GB.
        self._arrays = [np.ascontiguousarray(array) for array in model.weights.values()]
        self._weights = [ort.OrtValue.ortvalue_from_numpy(array) for array in self._arrays]
        settings.add_external_initializers(list(model.weights), self._weights)
        # TensorFloat-32 would round the operands of products to 10 bits.
        gpu = (CUDA, {"device_id": gpu_index(device), "use_tf32": 0})
        providers = [*[gpu] * self._on_gpu, "CPUExecutionProvider"]
        # On a CPU, BiasGelu takes longer than the two operators that it replaces.
        slower = [] if self._on_gpu else ["BiasGeluFusion"]
        serialised = model.proto.SerializeToString()
        session = ort.InferenceSession(serialised, settings, providers, disabled_optimizers=slower)
        session.disable_fallback()
        if self._on_gpu and CUDA not in session.get_providers():
            raise no_gpu(device, "ONNX Runtime could not start on it")
        return session

    def run(self, arrays: Sequence[Array], tile: int) -> list[Array] | None:
        """The results, computed `tile` rows at a time, or None if ONNX Runtime rejects a row."""
        pairs = list(zip(self._args, arrays, strict=True))
        count = max((len(array) for arg, array in pairs if arg.varies), default=1)
        feeds = {arg.wire.name: array[0, ...] for arg, array in pairs if not arg.varies}
        varying = {arg.wire.name: expand(array, count) for arg, array in pairs if arg.varies}
        results: list[Array] = []
        for start in range(0, count, tile):
            feeds.update({name: rows[start : start + tile] for name, rows in varying.items()})
            if (found := self._run_tile(feeds)) is None:
                return None
            parts = [y if x.varies else y[None] for x, y in zip(self._results, found, strict=True)]
            if count <= tile:
                return parts
            results = results or [
                np.empty((count if x.varies else 1, *part.shape[1:]), part.dtype)
                for x, part in zip(self._results, parts, strict=True)
            ]
            for x, result, part in zip(self._results, results, parts, strict=True):
                # Sizes that come from the data are checked within a tile only.
                if part.shape[1:] != result.shape[1:]:
                    return None
                if x.varies or not start:
                    result[start : start + tile] = part
                elif not np.array_equal(result, part):
                    return None
        return results

    def run_rows(self, arrays: Sequence[Array]) -> list[Array] | None:
        """`run` with the least overhead, for a few rows that are given in every array."""
        found = self._run_tile(dict(zip(self._names, arrays, strict=True)))
        for i in self._shared if found else ():
            found[i] = np.asarray(found[i])[None].repeat(len(arrays[0]), 0)  # type: ignore[index]
        return found

    def _run_tile(self, feeds: dict[str, Array]) -> list[Array] | None:
        try:
            found: list[Array] = self._session.run(None, feeds)
        except (*RUNTIME_ERRORS, UnicodeError) as error:
            if self._on_gpu and "cuda" in str(error).lower():
                raise BigOpsError(f"The GPU failed: {error}") from error
            return None
        return found


@functools.cache
def _register_arena() -> None:
    kind = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = ort.OrtMemoryInfo("Cpu", kind, 0, ort.OrtMemType.DEFAULT)
    with contextlib.suppress(RuntimeError):  # The user's program has one.
        ort.create_and_register_allocator(memory, None)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
