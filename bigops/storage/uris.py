"""URIs as Hadoop writes them: a scheme, perhaps a host, and a path in which nothing is escaped."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from typing import Final
from urllib.parse import unquote

SCHEME: Final = re.compile(r"[a-z][a-z0-9+.-]+:/", re.I)  # One letter is a drive of Windows.
_ROOT: Final = re.compile(r"([^/:]+:(//[^/]*)?)?/?")
_THROUGH_LAST_ESCAPE: Final = re.compile(r".*%[0-9a-f]{2}[^/]*", re.I)


def decode_uri(text: str, exists: Callable[[str], bool]) -> str:
    """A user's URI without its escapes, such as %20, unless a file has that very name.

    A new name is decoded in a ``file:`` URI only. Spark takes any other's as it is written.

    >>> decode_uri("file:///my%20files/a", lambda uri: False)
    'file:///my files/a'
    >>> decode_uri("file:///time=12%3A00/a", lambda uri: uri == "file:///time=12%3A00")
    'file:///time=12%3A00/a'
    """
    escaped = _THROUGH_LAST_ESCAPE.match(text)
    if not (escaped and SCHEME.match(text)) or exists(escaped[0]):
        return text
    folder = _THROUGH_LAST_ESCAPE.match(parent_of(text)) or escaped
    is_local = text.lower().startswith("file:")
    return unquote(text) if is_local or exists(unquote(folder[0])) else text


def parent_of(uri: str) -> str:
    """The root is its own parent.

    >>> [parent_of(uri) for uri in ("s3a://bucket/a/b/", "s3a://bucket/a", "file:/", "a")]
    ['s3a://bucket/a', 's3a://bucket/', 'file:/', '']
    """
    root = _ROOT.match(uri)
    assert root
    return root[0] + uri[root.end() :].rstrip("/").rpartition("/")[0]


def path_of(uri: str) -> str:
    """A URI without its scheme and host."""
    return _ROOT.sub("/", uri, 1)


def with_parents(uris: Iterable[str]) -> list[str]:
    """These and all the folders above them, the outermost first."""
    found: set[str] = set()
    for uri in uris:
        while uri not in found:
            found.add(uri)
            uri = parent_of(uri)
    return sorted(found)


def escape_pattern(uri: str) -> str:
    """For Spark's readers, which would take brackets and stars for a pattern."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", uri)


def local_path(uri: str) -> str | None:
    return re.sub("^file:/*", "/", uri) if uri.startswith("file:") else None


def follow_links(uri: str) -> str:
    path = local_path(uri)
    return uri if path is None else f"file:{os.path.realpath(path)}"
