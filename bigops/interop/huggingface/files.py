"""A model's files, on the disk or on the hub, and the cache of what is made from them."""

from __future__ import annotations

import glob
import hashlib
import json
import logging
import os
import pickle
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Final, NoReturn

from bigops.backends.numba.kernels import cache_folder
from bigops.core.errors import ModelError
from bigops.primitives.extras import extra

_SETTINGS: Final = ("*config*.json", "modules.json")
_MAX_SETTINGS_BYTES: Final = 16 << 20
WEIGHTS: Final = ("model.safetensors", "model.safetensors.index.json")
PICKLED: Final = ("pytorch_model.bin", "pytorch_model.bin.index.json")


@dataclass(frozen=True)
class Folder:
    """A folder inside a model. From the hub, a file is downloaded when it is asked for."""

    root: Path
    trust: bool
    ignored: Collection[str] = ()  # Keys of its settings that are read as if they were not there.
    repository: str | None = None
    listed: frozenset[str] = frozenset()  # The files that the hub has.
    inner: PurePosixPath = PurePosixPath()  # noqa: RUF009

    @staticmethod
    def on_hub(address: str, trust: bool, ignored: Collection[str]) -> Folder:
        repository, _, revision = address.removeprefix("hf://").rstrip("/").partition("@")
        root = _download(repository, revision or None, _SETTINGS)  # It is named by its commit.
        try:
            listed = extra("huggingface_hub").list_repo_files(repository, revision=root.name)
        except _hub_errors():
            listed = []  # Without the network, what was downloaded before has to do.
        return Folder(root, trust, ignored, repository, frozenset(listed))

    @property
    def path(self) -> Path:
        return self.root / self.inner

    def under(self, name: str) -> Folder:
        return replace(self, inner=self._relative(name))

    def _relative(self, name: str) -> PurePosixPath:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or "\\" in name:
            raise ModelError(f"the path {name!r} leads out of the model's folder.")
        return self.inner / path

    def has(self, *names: str) -> bool:
        """Whether the model has any of the named files. Nothing is downloaded."""
        paths = map(self._relative, names)
        return any(str(path) in self.listed or (self.root / path).is_file() for path in paths)

    def find_files(self, *names: str) -> list[Path]:
        """Those of the named files that the model has."""
        paths = [str(self._relative(name)) for name in names]
        absent = [path for path in paths if path in self.listed and not (self.root / path).exists()]
        if self.repository and absent:
            _download(self.repository, self.root.name, list(map(glob.escape, absent)))
        return [self.root / path for path in paths if (self.root / path).is_file()]

    def first(self, *names: str) -> Path | None:
        """The first of the named files that the model has. The later ones are not downloaded."""
        return next((file for name in names for file in self.find_files(name)), None)

    def settings(self, name: str, default: Any = None) -> Any:
        """The content of a JSON file of settings, or else `default`, or else no settings."""
        file = self.root / self._relative(name)
        if not file.is_file():
            return {} if default is None else default
        if file.stat().st_size > _MAX_SETTINGS_BYTES:
            raise ModelError(f"its {name} is past the limit of {_MAX_SETTINGS_BYTES >> 20} MiB.")
        try:
            content = json.loads(file.read_bytes())
        except (ValueError, RecursionError) as error:
            raise ModelError(f"its {name} is damaged: {error}. Copy it again.") from None
        if not isinstance(content, dict):
            return content
        return {key: item for key, item in content.items() if key not in self.ignored}

    def check_keys(
        self, name: str, known: Collection[str], fixed: Mapping[str, Sequence[Any]] | None = None
    ) -> None:
        """Refuse a file's settings, but for those that are null or are accounted for.

        known: the keys that the reader uses, or that have no effect on the answer.
        fixed: further keys, with the only values that it follows.
        """
        for key, item in self.settings(name).items():
            if key not in known and item not in (None, *(fixed or {}).get(key, ())):
                self.refuse_key(name, key, f"is {str(item)[:100]}, which bigops does not follow")

    def refuse_key(self, name: str, key: str, reason: str) -> NoReturn:
        raise ModelError(
            f"{key} in its {self.inner / name} {reason}. If the answer is right without it, pass "
            f"ignore_keys={json.dumps([*self.ignored, key])}."
        )

    def weights(self, *choices: str) -> list[Path]:
        """The first of the named weights: one file, or an index and its shards.

        Pickles need trust.
        """
        choices = choices or (*WEIGHTS, *PICKLED)
        safe = (".safetensors", ".safetensors.index.json")
        first = self.first(*(name for name in choices if self.trust or name.endswith(safe)))
        if first is None:
            advice = (
                "Check that the copy is whole."
                if self.trust
                else "Weights in a .bin file are a pickle: if you trust its maker, pass "
                "trust=True, or --trust on the command line."
            )
            raise ModelError(f"it has no {self.inner / choices[0]}. {advice}")
        if first.suffix != ".json":
            return [first]
        names = sorted(set(self.settings(first.name)["weight_map"].values()))
        if not self.trust and not all(name.endswith(".safetensors") for name in names):
            raise ModelError(f"its {first.name} lists pickles, which need trust=True.")
        if len(shards := self.find_files(*names)) < len(names):
            raise ModelError(f"it lacks files that {first.name} lists. Copy it again.")
        return [first, *shards]


@contextmanager
def reading_weights() -> Iterator[None]:
    """Turns what a damaged file of weights raises into a ModelError."""
    try:
        yield
    except (extra("safetensors").SafetensorError, pickle.UnpicklingError, EOFError) as error:
        raise ModelError(f"its weights are damaged: {str(error)[:200]}. Copy it again.") from None


def _hub_errors() -> tuple[type[Exception], ...]:
    return OSError, ValueError, extra("huggingface_hub.errors").HTTPError


def _download(repository: str, revision: str | None, patterns: Sequence[str]) -> Path:
    hub = extra("huggingface_hub")
    try:
        return Path(hub.snapshot_download(repository, revision=revision, allow_patterns=patterns))
    except _hub_errors() as error:
        said = " ".join(str(error).split())[:300]
        raise ModelError(
            f"the hub does not give it ({type(error).__name__}: {said}). Check the name, which is "
            "hf://owner/name or hf://owner/name@revision, and the network. "
            "A private model needs HF_TOKEN."
        ) from None


@contextmanager
def cache_file(
    sources: Sequence[Path],
    name: str,
    recipe: str,
    make: Callable[[Path, Path], None],
    announce: bool = True,
) -> Iterator[Path]:
    """The file that ``make(folder, target)`` writes, kept for as long as nothing changes.

    That folder holds the `sources` alone, so nothing else can bear on the result, or be run.
    With `announce`, the user is told before it is made.
    """
    digest = hashlib.sha256(recipe.encode())
    for source in sources:
        digest.update(f"\0{source.name}\0{source.stat().st_size}\0".encode())
        with source.open("rb") as stream:
            while block := stream.read(1 << 20):
                digest.update(block)
    home = cache_folder()
    with tempfile.TemporaryDirectory(prefix="export-", dir=home) as scratch:
        kept = Path(home or scratch, "pretrained", digest.hexdigest()[:32])
        if not (kept / name).is_file():
            if announce:
                logging.getLogger("bigops").warning(
                    "bigops is exporting the model to %s. That may take a few minutes, %s.",
                    kept,
                    "and later loads reuse it" if home else "and without a cache it is not kept",
                )
            given, made = Path(scratch, "given"), Path(scratch, "made")
            for folder in (given, made, kept):
                folder.mkdir(parents=True, exist_ok=True)
            for source in sources:
                (given / source.name).symlink_to(source.absolute())
            make(given, made / name)
            # The named file comes last, after any weights that lie beside it.
            for file in sorted(made.iterdir(), key=lambda file: file.name == name):
                os.replace(file, kept / file.name)
        yield kept / name
