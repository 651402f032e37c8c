"""A model's folder as its MLmodel file describes it, read without MLflow."""

from __future__ import annotations

import json
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

import yaml

from bigops.core.errors import ModelError
from bigops.interop.keys import Keys

MAX_DESCRIPTION_BYTES: Final = 4 << 20
PYFUNC: Final = "python_function"

_DESCRIPTION: Final = Keys(
    read="flavors",
    no_effect="artifact_path run_id model_id model_uuid utc_time_created mlflow_version metadata "
    "databricks_runtime model_size_bytes saved_input_example_info resources env_vars auth_policy "
    "prompts is_signature_from_type_hint type_hint_from_example",
    parts={"signature": Keys("inputs outputs params"), "inference": Keys("batchable")},
)
_PYFUNC: Final = Keys(
    read="loader_module predict_fn",
    # The files are those that the library's own flavour names too.
    no_effect="data model_path code env python_version pickle_module_name streamable",
)
_CONFIGS: Final = ("config", "model_config")
_COLUMN_TYPES: Final = {
    "boolean": "bool",
    "integer": "int32",
    "long": "int64",
    "float": "float32",
    "double": "float64",
    "string": "string",
    "binary": "bytes",
    "datetime": "datetime64[ns]",
    "sparkml_vector": "array<float64>",
}


class NotCompiledError(ModelError):
    """The folder is sound, but only MLflow itself gives its answers."""


@dataclass(frozen=True)
class Folder:
    """`flavour` names the one that is read. `given` and `given_config` hold the user's values."""

    path: Path
    description: Mapping[str, Any]
    flavour: str
    trust: bool
    given: Mapping[str, Any]
    given_config: Mapping[str, Any]
    ignore_keys: Collection[str]

    @property
    def entries(self) -> Mapping[str, Any]:
        return dict(self.description["flavors"][self.flavour])

    @property
    def pyfunc(self) -> Mapping[str, Any]:
        return dict(self.description["flavors"].get(PYFUNC, {}))

    def _read_signature(self, part: str) -> Sequence[Mapping[str, Any]]:
        return list(json.loads((self.description.get("signature") or {}).get(part) or "[]"))

    @property
    def inputs(self) -> Sequence[Mapping[str, Any]]:
        return self._read_signature("inputs")

    @property
    def outputs(self) -> Sequence[Mapping[str, Any]]:
        return self._read_signature("outputs")

    @property
    def params(self) -> dict[str, Any]:
        """The signature's defaults, and the user's values in place of them."""
        defaults = {spec["name"]: spec["default"] for spec in self._read_signature("params")}
        return defaults | dict(self.given)

    @property
    def config(self) -> dict[str, Any]:
        """The model_config that was logged, and the user's values in place of its own."""
        logged: Any = next(filter(None, map(self.pyfunc.get, _CONFIGS)), {})
        return {**logged, **self.given_config}

    def check_given(self) -> None:
        logged = replace(self, given={}, given_config={})
        for option, given, known in (
            ("params", self.given, logged.params),
            ("model_config", self.given_config, logged.config),
        ):
            if unknown := [name for name in given if name not in known]:
                raise ModelError(
                    f"{option} has {unknown}, which MLflow would ignore, as the model was logged "
                    f"with only the {option} {list(known)}"
                )

    @property
    def types(self) -> dict[str, str]:
        """The type that MLflow converts each input to. A lone unnamed one is ``features``."""
        names = [spec.get("name") for spec in self.inputs]
        names = ["features"] if names == [None] else names
        pairs = zip(names, self.inputs, strict=True)
        return {} if None in names else {str(name): find_type(spec) for name, spec in pairs}

    @property
    def columns(self) -> dict[str, str]:
        """The same, if the inputs are named columns of single values."""
        plain = all("name" in spec and spec["type"] in _COLUMN_TYPES for spec in self.inputs)
        return self.types if plain and "array<float64>" not in self.types.values() else {}

    @property
    def optional(self) -> list[str]:
        """The columns that a table may lack."""
        return [spec["name"] for spec in self.inputs if not spec.get("required", True)]

    def find_unknown_keys(self, keys: Keys, config: Keys) -> Iterator[str]:
        """Those of the whole description, given the flavour's `keys` and those of its `config`."""
        pyfunc = replace(_PYFUNC, parts=dict.fromkeys(_CONFIGS, config))
        yield from _DESCRIPTION.find_unknown(self.description)
        yield from pyfunc.find_unknown(self.pyfunc, f"flavors.{PYFUNC}.")
        yield from keys.find_unknown(self.entries, f"flavors.{self.flavour}.")

    def part(self, entry: str) -> Path:
        """What an entry of the flavour, or else of pyfunc, names. It must lie inside the folder."""
        name = Path({**self.pyfunc, **self.entries}[entry])
        if name.is_absolute() or ".." in name.parts or not (self.path / name).exists():
            raise ModelError(f"its {entry} is {str(name)!r}, which is not in the folder")
        if (self.path / name / "MLmodel").exists():
            raise ModelError(f"its {entry} is an MLflow folder again")
        return self.path / name

    def require_trust(self, why: str) -> None:
        if not self.trust:
            raise ModelError(
                f"{why}, so opening it may run code. If you trust its maker, pass trust=True, or "
                "--trust on the command line"
            )

    @contextmanager
    def run_code(self, why: str) -> Iterator[None]:
        """While code may run, the modules that were saved with the model can be imported."""
        self.require_trust(why)
        before = list(sys.path)
        sys.path[:0] = [str(self.part("code"))] if self.entries.get("code") else []
        try:
            yield
        finally:
            sys.path[:] = before


def read_description(path: Path) -> Mapping[str, Any]:
    if (file := path / "MLmodel").stat().st_size > MAX_DESCRIPTION_BYTES:
        raise ModelError(f"its MLmodel is larger than {MAX_DESCRIPTION_BYTES >> 20} MiB")
    description: Mapping[str, Any] = yaml.safe_load(file.read_bytes())
    if (description.get("inference") or {}).get("batchable", {}).get("value") is False:
        raise ModelError(
            "it was logged as not batchable, so a row's answer would depend on its batch"
        )
    return description


def find_type(spec: Mapping[str, Any]) -> str:
    """As `transforms.specialise` names a column's."""
    if spec["type"] == "tensor":
        tensor = spec["tensor-spec"]
        dtype = {"str": "string", "object": "string"}.get(tensor["dtype"], tensor["dtype"])
        return f"array<{dtype}>" if len(tensor["shape"]) > 1 else str(dtype)
    if spec["type"] == "array" and (inner := find_type(spec["items"])).startswith(("fl", "int")):
        return f"array<{inner}>"
    return _COLUMN_TYPES.get(spec["type"], "json")
