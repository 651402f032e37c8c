"""What ``bigops run`` has to say of the rows. Spark counts it all while it writes them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Final

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.cli.errors import word_option
from bigops.cli.input_columns import Feeding
from bigops.core.signature import ERROR_COLUMN
from bigops.monitoring.diagnosis import RowCounter
from bigops.storage.hadoop import SPARK_ERRORS

_METRICS: Final = "bigops"
_LABEL_COLUMNS: Final = 5  # A row's label is its first cell that is not blank, among so many.
_TOTAL: Final = (
    r"(?i)^\W*(grand\W*|sub\W*)?"
    r"(totals?|sum|summe|gesamt(summe)?|totaal|totale|somme|suma|итого|всего|合計|合计|总计)\b"
)


class Findings:
    """What ``bo.diagnose`` finds, and a row of totals.

    columns: what must be added to the fed rows, and kept until they are scored.
    """

    def __init__(self, counter: RowCounter, fed: Feeding, typed_by_hand: bool, prefix: str) -> None:
        self._counter, self._observation = counter, Observation()
        self.columns, self._last_label = list(counter.columns), list[Column]()
        types = {field.name: field.dataType for field in fed.df.schema}
        texts = [name for name in fed.stored.values() if isinstance(types[name], st.StringType)]
        if typed_by_hand and texts and not fed.df.isStreaming:
            cells = ", ".join(f"nullif(trim({name}), '')" for name in texts[:_LABEL_COLUMNS])
            self.columns += [
                f"left(coalesce({cells}), 60) AS {prefix}label",
                f"monotonically_increasing_id() AS {prefix}row",
            ]
            self._last_label = [F.expr(f"ifnull(max_by({prefix}label, {prefix}row), '') AS last")]

    def observe_rows(self, df: DataFrame, bad: Column) -> DataFrame:
        """The scored rows, counted as they pass."""
        df, summary = self._counter.summarise(df, bad)
        observation = _METRICS if df.isStreaming else self._observation
        return df.observe(observation, summary, *self._last_label)

    def report(self, progress: Sequence[Any] | None) -> tuple[int | None, list[str]]:
        """How many rows were written, and a line for each finding. A stream has its `progress`."""
        batches: list[Any] = [None]
        if progress is None:
            with suppress(*SPARK_ERRORS):
                batches = [self._observation.get]
        else:
            busy = (batch for batch in progress if any(s["numInputRows"] for s in batch["sources"]))
            batches = [(batch.get("observedMetrics") or {}).get(_METRICS) for batch in busy]
        if not all(batches):  # A writer may run a query of its own, which Spark does not observe.
            return None, []
        # Over Spark Connect, a stream's row arrives as its values and its schema.
        found = self._counter.read(b["values"][0] if "values" in b else b["found"] for b in batches)
        lines = found.list_findings(word_option)
        if found.bad_rows:
            lines.insert(0, f"Bad rows: {found.bad_rows:,}, each with a message in {ERROR_COLUMN}.")
        if self._last_label and re.match(_TOTAL, last := batches[0]["last"]):
            lines.append(
                f"The last row is labelled {last!r}, and was scored like any other. "
                "If it is a total, remove it."
            )
        return found.rows, lines
