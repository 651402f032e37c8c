"""The options of `Graph.transform`, which the other ways to run on Spark share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final, TypedDict

import numpy as np

from bigops.core.errors import GraphError, check_choice
from bigops.core.options import check_known
from bigops.core.signature import MISSING

ENGINES: Final = ("auto", "catalyst", "jvm", "arrow", "pandas")


class SettingsByName(TypedDict, total=False):
    """`Settings` as keyword arguments."""

    engine: str
    on_error: str
    layout: str
    device: str
    threads: int | None
    missing: str | None


@dataclass(frozen=True)
class Settings:
    engine: str = "auto"
    on_error: str = "raise"
    layout: str = "array"
    device: str = "cpu"
    threads: int | None = None
    missing: str | None = None  # None leaves it to the graph.
    for_reductions: bool = False

    @staticmethod
    def of(options: Mapping[str, Any]) -> Settings:
        check_known(options, SettingsByName.__annotations__)
        return Settings(**options)

    @property
    def error_mode(self) -> str:
        """`on_error`, or ``"skip"``: a bad row is null only in the results that need what failed.

        That is what a reduction wants, since it skips only the rows on which its operand failed.
        """
        return "skip" if self.for_reductions and self.on_error == "null" else self.on_error

    def __post_init__(self) -> None:
        check_choice("engine", self.engine, ENGINES)
        check_choice("on_error", self.on_error, ("raise", "null"))
        check_choice("layout", self.layout, ("array", "packed", "vector", "map"))
        check_choice("device", self.device, ("cpu", "cuda"))
        if self.missing is not None:
            check_choice("missing", self.missing, MISSING)
        whole = isinstance(self.threads, int | np.integer) and not isinstance(self.threads, bool)
        if self.threads is not None and (not whole or self.threads < 1):
            raise GraphError(
                f"threads={self.threads!r} is too few, or no integer. Give at least 1."
            )
        if self.engine in ("catalyst", "jvm") and self.device == "cuda":
            raise GraphError(
                f'The {self.engine} engine runs on the CPU. Use engine="auto" with device="cuda".'
            )
