"""Which files make up the network: its settings, its weights, an adapter, or an ONNX file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Final

import numpy as np
import onnx
import onnx.numpy_helper

from bigops.core.errors import ModelError
from bigops.core.types import Array
from bigops.interop.huggingface import timm
from bigops.interop.huggingface.files import PICKLED, WEIGHTS, Folder, reading_weights
from bigops.primitives.extras import extra

_ONNX: Final = ("onnx/model.onnx", "model.onnx")
_ADAPTER: Final = "adapter_config.json"
_HEADS: Final = {
    "SEQ_CLS": "SequenceClassification",
    "TOKEN_CLS": "TokenClassification",
    "QUESTION_ANS": "QuestionAnswering",
}


@dataclass(frozen=True)
class Model:
    """`base` holds the weights. It is `folder` itself, unless that has only an adapter."""

    folder: Folder
    base: Folder
    adapter: Mapping[str, Any]

    @staticmethod
    def read(folder: Folder) -> Model:
        adapter = folder.settings(_ADAPTER)
        if not adapter or folder.has(*WEIGHTS, *PICKLED):
            return Model(folder, folder, adapter)
        if not (name := adapter.get("base_model_name_or_path")):
            raise ModelError(
                f"its {_ADAPTER} has no base_model_name_or_path. Name the base model there, or "
                "save its weights into this folder."
            )
        # A model from the hub is not let into this machine's folders.
        if not folder.repository and Path(name).is_dir():
            return Model(folder, Folder(Path(name), folder.trust, folder.ignored), adapter)
        try:
            address = f"{name}@{adapter.get('revision') or ''}"
            return Model(folder, Folder.on_hub(address, folder.trust, folder.ignored), adapter)
        except ModelError as error:
            raise ModelError(
                f"its adapter's base model, {name}, is no folder here, and {error}"
            ) from None

    def folder_with(self, *names: str) -> Folder:
        """The model's own folder if that has one of these files, and else its base's."""
        return self.folder if self.folder.has(*names) else self.base

    @cached_property
    def config(self) -> Any:
        """The network's own settings, of which none can be ignored."""
        return replace(self.folder_with("config.json"), ignored=()).settings("config.json")

    @property
    def architecture(self) -> str:
        """The name of the model's class. An adapter may bring a head for another task."""
        if head := _HEADS.get(self.adapter.get("task_type", "")):
            return f"AutoModelFor{head}"
        return str((self.config.get("architectures") or ["AutoModel"])[0])

    def list_labels(self, count: int | None = None) -> list[str]:
        """The names of a classifier's logits. `count` is their number, where it is known."""
        named = self.config.get("id2label") or {}
        if timm.is_timm(self.config):
            named = timm.read_labels(self.folder_with("config.json"))
        return [str(named.get(str(i), f"LABEL_{i}")) for i in range(count or len(named) or 2)]

    def scores_labels_apart(self, count: int) -> bool:
        """Whether each of `count` logits gets a sigmoid, where otherwise they share a softmax."""
        return count == 1 or self.config.get("problem_type") == "multi_label_classification"

    @property
    def export_libraries(self) -> list[str]:
        own = ["peft"] * bool(self.adapter) + ["timm"] * timm.is_timm(self.config)
        return ["torch", "onnxscript", "transformers", *own]

    @property
    def _needs_code(self) -> bool:
        return "auto_map" in self.config or "quantization_config" in self.config

    def find_sources(self) -> list[Path]:
        """All that an export is made from."""
        if self._needs_code:
            raise ModelError(
                "it needs code of its own or of a quantising library, and bigops runs neither. "
                'Export it to ONNX yourself, into its folder, and pass onnx="model.onnx".'
            )
        if timm.is_timm(self.config):
            timm.check_source(self.config)
        sources = self.folder_with("config.json").find_files("config.json")
        sources += self.base.weights(*self._weight_names())
        if self.adapter:
            sources += self.folder.find_files(_ADAPTER)
            sources += self.folder.weights("adapter_model.safetensors", "adapter_model.bin")
        return sources

    def _weight_names(self) -> Sequence[str]:
        named = self.config.get("transformers_weights")
        return [named] if named else [*WEIGHTS, *PICKLED]

    def find_onnx(self, choice: str | bool) -> Path | None:
        """The ONNX file to run, or None for an export. `choice` is the option `onnx`."""
        if isinstance(choice, str):
            if not (file := self._fetch_onnx(choice)):
                raise ModelError(f"it has no file {choice}.")
            return file
        name = next(filter(self.folder.has, _ONNX), None)
        can_export = not self._needs_code and all(map(find_spec, self.export_libraries))
        # Only an export has the weights under their own names, and the dropouts for training.
        if can_export and self.folder.has(*WEIGHTS):
            return None
        if not choice or self.adapter or not name or not (file := self._fetch_onnx(name)):
            return None
        if self._is_current(file):
            return file
        if not can_export:
            raise ModelError(
                f"its {name} may be from before the weights beside it last changed, and a new "
                "export needs torch and transformers, and a model without code of its own. If "
                f'that file is the model that you want, pass onnx="{name}".'
            )
        return None

    def _fetch_onnx(self, name: str) -> Path | None:
        self.folder.find_files(f"{name}_data", f"{name}.data")  # A large model's weights.
        return self.folder.first(name)

    def _is_current(self, file: Path) -> bool:
        """Whether an ONNX file was made from the folder's weights, if it has any.

        Copying a folder changes the files' times, so these count only for a pickle on the disk.
        """
        name = next(filter(self.folder.has, self._weight_names()), None)
        if name is None:
            return True
        if "safetensors" not in name:
            pickle = None if self.folder.repository else self.folder.first(name)
            return not pickle or pickle.stat().st_mtime <= file.stat().st_mtime
        tensors = map(onnx.numpy_helper.to_array, onnx.load(file).graph.initializer)
        with reading_weights():
            exported, saved = map(_digest, (tensors, _read_arrays(self.folder.weights(name))))
        # An export may leave out a head, or add tables of its own.
        return bool(exported) and (exported <= saved or saved <= exported)


def _read_arrays(files: Sequence[Path]) -> Iterator[Array]:
    for file in files:
        if file.suffix != ".json":
            with extra("safetensors").safe_open(file, "np") as opened:
                yield from map(opened.get_tensor, opened.keys())


def _digest(arrays: Iterable[Array]) -> set[tuple[int, int]]:
    """For each array of weights, its size and the sum of its bits, which no transpose changes."""
    return {
        (array.size, int(array.astype(np.float32).view(np.uint32).sum(dtype=np.uint64)))
        for array in arrays
        if array.size > 1 and array.dtype not in (np.bool_, np.int32, np.int64)
    }
