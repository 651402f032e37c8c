"""Whether two addresses lead to the same files, through links, mounts or a host's other names."""

from __future__ import annotations

import functools
import os
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from bigops.storage.table_formats import TableFolder, find_table
from bigops.storage.uris import follow_links, local_path, parent_of, with_parents

if TYPE_CHECKING:
    from bigops.storage.hadoop import Location


def resolve_files(anywhere: Location, uris: Iterable[str]) -> list[str]:
    """The files' real addresses. Hadoop is asked once for each folder, as there may be millions."""
    if anywhere.over_connect:
        return list(uris)
    resolve = functools.cache(lambda folder: anywhere.at(folder).resolve().uri.removesuffix("/"))
    return [
        follow_links(uri if local_path(uri) else f"{resolve(parent_of(uri))}/{_name(uri)}")
        for uri in uris
    ]


def find_inside(place: Location, uris: Sequence[str], may_write: bool = False) -> str | None:
    """One of the real addresses `uris` that is `place` or lies in it.

    may_write: whether to make a trial beside `place`, which finds its host's other names too.
    """
    if not place.exists():
        return None
    place = place.resolve()
    for other in with_parents(uris):
        if _is_same(place, other) or (may_write and _shares_folder(place, other)):
            return next(uri for uri in uris if f"{uri}/".startswith(f"{other.removesuffix('/')}/"))
    return None


def list_folder(anywhere: Location, uri: str) -> list[str] | None:
    """The names in a folder, or None if there is none that this user can see."""
    if anywhere.over_connect or (path := local_path(uri)) is None:
        return anywhere.at(uri).visible_names()
    with suppress(OSError):
        return os.listdir(path)
    return None


def find_table_among(places: Sequence[Location], files: Sequence[str]) -> TableFolder | None:
    """A table that one of `places`, or of the `files` below them, belongs to."""
    anywhere = places[0]
    real = [*(place.resolve().uri for place in places if place.is_folder())]
    real += map(parent_of, resolve_files(anywhere, [*files, *(place.uri for place in places)]))
    return find_table(real, functools.partial(list_folder, anywhere))


def find_table_at(place: Location) -> TableFolder | None:
    """The table whose own folder `place` is."""
    uri = place.resolve().uri
    table = find_table([uri], functools.partial(list_folder, place))
    return table if table and table.is_at(uri) else None


def _name(uri: str) -> str:
    return uri.rstrip("/").rpartition("/")[2]


def _is_same(place: Location, uri: str) -> bool:
    if place.local and (path := local_path(uri)):
        return os.path.exists(path) and os.path.samefile(str(place), path)
    return place.uri == uri


def _shares_folder(place: Location, uri: str) -> bool:
    if not place.name or place.name != _name(uri) or (place.local and local_path(uri)):
        return False
    # Only a trial tells that s3://b and s3a://b, or a host with and without its port, are one.
    trial = place.sibling(name := f".bigops-{uuid.uuid4().hex[:12]}.tmp")
    if not trial.make_folder():
        return False
    try:
        return place.at(uri).sibling(name).visible_names() is not None
    finally:
        trial.delete()
