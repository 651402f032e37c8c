"""What the planner knows of an engine. `bigops.spark.engines` has the engines themselves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from bigops.core.function import Function
from bigops.data.feeds import Feed
from bigops.planner.costs import Rates

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from bigops.spark.engines.calls import Call


@dataclass(frozen=True)
class Work:
    """A stage that is to be priced: its function, the columns that it reads and those it makes.

    shares: for each column that it reads, the share of the rows in which that is not null.
    optional: another engine could take it, so this one may refuse what it does badly.
    """

    function: Function
    feeds: Sequence[Feed]
    made: Sequence[Feed]
    shares: Sequence[float]
    optional: bool


@dataclass(frozen=True)
class Engine(ABC):
    """One way to run a stage. `name` is what ``engine=`` calls it."""

    name: ClassVar[str]
    in_python: ClassVar[bool] = False

    @abstractmethod
    def describe(self) -> str:
        """Where the stage runs, for a user."""

    @abstractmethod
    def price(self, work: Work) -> float | str:
        """Nanoseconds of one core for one row, or else why it cannot run the work."""

    def install(self, call: Call) -> None:  # noqa: B027
        """Do now whatever Spark may refuse, while another plan can still be made."""

    @abstractmethod
    def apply(self, df: DataFrame, call: Call) -> tuple[DataFrame, list[str]]:
        """`df` with temporary columns, and on it the SQL of each of the call's fields."""


@dataclass(frozen=True)
class Engines:
    """Those that a plan may use.

    inside: the engines within Spark's query.
    java: the rates of generated Java, if it can prepare what Python needs.
    request: the option that leaves no other choice, if there is one.
    """

    inside: tuple[Engine, ...]
    python: Engine | None
    java: Rates | None = None
    request: str = ""
