"""Appending to an array in time that does not depend on its length, as a loop's outputs need."""

from __future__ import annotations

from typing import Any

import numpy as np

from bigops.core.types import Array


class _Room(np.ndarray[Any, Any]):
    """A buffer whose head along one axis is in use. What was handed out of it is never changed."""

    # The one view that may be extended in place, by its shape and axis. Extending it uses that up.
    latest: dict[tuple[tuple[int, ...], int], bool]


def append_in_place(head: Array, tail: Array, axis: int) -> Array:
    """The concatenation. If `head` came from this function, it gets room for more to come."""
    length, before = head.shape[axis], (slice(None),) * axis
    shape = (*head.shape[:axis], length + tail.shape[axis], *head.shape[axis + 1 :])
    if tail.shape[:axis] + tail.shape[axis + 1 :] != shape[:axis] + shape[axis + 1 :]:
        raise ValueError("the other axes differ in size")
    room = _room_of(head, axis)
    if room is None or room.shape[axis] < shape[axis]:
        capacity = shape[axis] * (1 if room is None else 2)
        room = _Room((*shape[:axis], capacity, *shape[axis + 1 :]), head.dtype)
        room.latest = {}
        room[(*before, slice(length))] = head
    joined = room.view(np.ndarray)[(*before, slice(shape[axis]))]
    joined[(*before, slice(length, None))] = tail
    room.latest[shape, axis] = True
    return joined


def _room_of(array: Array, axis: int) -> _Room | None:
    """The buffer that `array` is the whole used part of. No other caller will get it."""
    room: Any = array.base
    while type(room) is np.ndarray:
        room = room.base
    if not isinstance(room, _Room) or array.ndim != room.ndim:
        return None
    steps = zip(array.shape, array.strides, room.strides, strict=True)
    in_order = all(size == 1 or mine == its for size, mine, its in steps)
    same = in_order and array.dtype == room.dtype and array.ctypes.data == room.ctypes.data
    return room if same and room.latest.pop((array.shape, axis), False) else None
