"""From the column names that people type to those of the input."""

from __future__ import annotations

import difflib
import fnmatch
import re
import unicodedata
from collections.abc import Sequence

from bigops.core.errors import BigOpsError


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def _named(name: str, present: Sequence[str]) -> list[str]:
    """The column of this name, or else the one that differs in case and spacing only."""
    alike = [name] if name in present else [p for p in present if _plain(p) == _plain(name)]
    return alike if len(alike) == 1 else []


def _item(item: str, present: Sequence[str]) -> list[str]:
    if found := _named(item, present):
        return found
    ends = [present.index(name) for end in item.split(":") for name in _named(end, present)]
    if len(ends) == 2 and item.count(":") == 1:
        return list(present[ends[0] : ends[1] + 1])
    return [name for name in present if fnmatch.fnmatchcase(_plain(name), _plain(item))]


def _items(text: str, present: Sequence[str]) -> list[str]:
    return [text] if _named(text, present) else text.split(",")


def check_distinct(names: Sequence[str]) -> None:
    """Refuse names that differ only in case or in the spaces around them."""
    seen: dict[str, str] = {}
    for name in names:
        if (key := name.strip().lower()) in seen:
            raise BigOpsError(
                f"The input has both {seen[key]!r} and {name!r}. Give each column a name of its "
                "own, spelled the same in every row."
            )
        seen[key] = name


def finds_all(wanted: Sequence[str], present: Sequence[str]) -> bool:
    return all(_item(item, present) for text in wanted for item in _items(text, present))


def select(text: str, present: Sequence[str], purpose: str, advice: str) -> list[str]:
    """The columns that `text` lists, by name, as FIRST:LAST or with * and ?.

    >>> select("ID,p*,a:c", ["id", "a", "b", "c", "p1", "p2"], "to keep", "")
    ['id', 'p1', 'p2', 'a', 'b', 'c']
    """
    found = []
    for item in _items(text, present):
        if not (names := _item(item, present)):
            close = difflib.get_close_matches(item, present, 1)
            listed = ", ".join(map(repr, present[:20])) + ", ..." * (len(present) > 20)
            guess = f" Did you mean {close[0]!r}?" if close else ""
            raise BigOpsError(
                f"There is no column {item!r} {purpose}.{guess}\n"
                f"The columns are {listed}.\n{advice}"
            )
        found += names
    return found
