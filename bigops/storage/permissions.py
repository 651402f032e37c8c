"""Who may use a file or folder, so that its successor is open to the same people and no others."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Final

GROUP_BITS: Final = 0o070
_ACLS: Final = {"system.posix_acl_access", "system.posix_acl_default"}


@dataclass(frozen=True)
class Permissions:
    """`owner`, `group` and the access control list `acl` are in their file system's own terms."""

    is_folder: bool
    mode: int
    owner: Any
    group: Any
    acl: Any

    def for_folder(self) -> Permissions:
        """Whoever could read the file may enter the folder."""
        mode = self.mode | (self.mode & 0o444) >> 2 | 0o700
        return self if self.is_folder else replace(self, is_folder=True, mode=mode)


def inherit(top: Permissions, inner: Sequence[Permissions], is_folder: bool) -> Permissions:
    """Those of the most private file, or folder, in an earlier output. Failing that, its own."""
    if alike := [found for found in inner if found.is_folder == is_folder]:
        return min(alike, key=lambda found: found.mode.bit_count())
    if is_folder:
        return top.for_folder()
    return replace(top, is_folder=False, mode=top.mode & 0o666) if top.is_folder else top


def read_permissions(path: str | os.PathLike[str]) -> Permissions:
    found = os.stat(path)
    acl = {name: os.getxattr(path, name) for name in _list_acls(path)}
    mode = found.st_mode
    return Permissions(stat.S_ISDIR(mode), stat.S_IMODE(mode), found.st_uid, found.st_gid, acl)


def set_permissions(path: str | os.PathLike[str], wanted: Permissions) -> None:
    """Only root can give a file away. If the group cannot be kept, no other gets its rights."""
    mode, found = wanted.mode, read_permissions(path)
    if found.group != wanted.group:
        try:
            os.chown(path, -1, wanted.group)
        except OSError:
            mode &= ~GROUP_BITS
    for name in found.acl:
        os.removexattr(path, name)
    for name, entries in wanted.acl.items():
        if found.is_folder or name.endswith("access"):
            os.setxattr(path, name, entries)
    if wanted.acl or found.mode != mode:  # Some mounts give all files one mode, and refuse chmod.
        os.chmod(path, mode)
    if found.owner != wanted.owner:
        with suppress(OSError):
            os.chown(path, wanted.owner, -1)


def _list_acls(path: str | os.PathLike[str]) -> set[str]:
    with suppress(AttributeError, OSError):  # Only Linux has them, and not on every file system.
        return _ACLS.intersection(os.listxattr(path))
    return set()
