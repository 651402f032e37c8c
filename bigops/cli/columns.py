"""From the column names that people type to those of the input."""

from __future__ import annotations

import difflib
import fnmatch
import functools
import re
import unicodedata
from collections.abc import Sequence

from bigops.core.errors import BigOpsError, list_items


@functools.lru_cache(maxsize=1 << 16)
def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


@functools.lru_cache(maxsize=1 << 16)
def _sanitise_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", _plain(name)).strip("_")


def find_column(name: str, present: Sequence[str]) -> list[str]:
    """The column of this name, or else the one that differs in case and spacing only.

    A converter puts underscores for punctuation too, so a name without any finds that as well.
    """
    if name in present:
        return [name]
    for key in (_plain, _sanitise_name) if re.fullmatch(r"\w+", name) else (_plain,):
        if alike := [other for other in present if key(other) == key(name)]:
            return alike if len(alike) == 1 else []
    return []


def _item(item: str, present: Sequence[str]) -> list[str]:
    if found := find_column(item, present):
        return found
    ends = [present.index(name) for end in item.split(":") for name in find_column(end, present)]
    if len(ends) == 2 and item.count(":") == 1:
        return list(present[ends[0] : ends[1] + 1])
    return [name for name in present if fnmatch.fnmatchcase(_plain(name), _plain(item))]


def _items(text: str, present: Sequence[str]) -> list[str]:
    return [text] if find_column(text, present) else text.split(",")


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


def no_column(name: str, present: Sequence[str], purpose: str, advice: str) -> BigOpsError:
    close = difflib.get_close_matches(name, present, 1)
    columns = list_items(list(map(repr, present)))
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return BigOpsError(
        f"There is no column {name!r} {purpose}.{guess}\nThe columns are {columns}.\n{advice}"
    )


def select(text: str, present: Sequence[str], purpose: str, advice: str) -> list[str]:
    """The columns that `text` lists, by name, as FIRST:LAST or with * and ?.

    >>> select("ID,p*,a:c", ["id", "a", "b", "c", "p1", "p2"], "to keep", "")
    ['id', 'p1', 'p2', 'a', 'b', 'c']
    """
    found = []
    for item in _items(text, present):
        if not (names := _item(item, present)):
            raise no_column(item, present, purpose, advice)
        found += names
    return found
