"""Running a network several times for a row: on each window of a long text, or for each label."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.primitives.text.spans import MOST_CHARACTERS


def concat_steps(
    count: Value, step: Callable[[Value], Sequence[Value]], dtypes: Sequence[str]
) -> list[Value]:
    """The vectors that ``step(0)`` to ``step(count - 1)`` give, each joined end to end."""

    def body(i: Value, *joined: Value) -> tuple[Value, ...]:
        return i + 1, *map(fn.concat, zip(joined, step(i), strict=True))

    zero = count * 0  # Unlike a constant, it has the state's type, so `step` is traced only once.
    start = (zero, *(fn.full([zero], 0, dtype) for dtype in dtypes))
    return list(fn.while_loop(lambda i, *_: i < count, body, start, MOST_CHARACTERS)[1:])


class Window(NamedTuple):
    """What ``locate_tokens`` gives for a window's tokens, and which are those of the long text."""

    ids: Value
    kinds: Value
    offsets: Value
    words: Value
    inside: Value


@dataclass(frozen=True)
class Windows:
    """The windows of transformers' ``return_overflowing_tokens``, where `overlap` is its stride.

    Each has at most `length` tokens: a stretch of the long text, amid all the others of `whole`.
    """

    whole: Window
    length: int
    overlap: int

    def __post_init__(self) -> None:
        if not 0 <= self.overlap < self.length:
            raise ModelError(
                f"overlap is from 0 to less than a window's {self.length} tokens, "
                f"but got {self.overlap}."
            )

    def map(
        self, step: Callable[[Window], Sequence[Value]], dtypes: Sequence[str]
    ) -> tuple[list[Value], Value]:
        """The joined results of `step`, and the number of windows. No tokens make no window."""
        inside = self.whole.inside
        size, before = fn.sum(inside), fn.sum(fn.cumulative_sum(inside) == 0)
        others = fn.shape(inside)[0] - size
        room = self.length - others
        message = (
            f"Beside the question or the special tokens, a window of {self.length} tokens has no "
            f"room for more than its overlap of {self.overlap}. Raise max_length, or lower overlap."
        )
        stride = fn.check(room - self.overlap, (size <= room) | (room > self.overlap), message)
        count = fn.minimum(size, 1) - fn.minimum(room - size, 0) // fn.maximum(stride, 1)

        def run_window(i: Value) -> Sequence[Value]:
            held = fn.minimum(room, size - i * stride)
            at = fn.arange(others + held)
            at += fn.where(at < before + held, fn.where(at < before, 0, i * stride), size - held)
            return step(Window(*(part[at] for part in self.whole)))

        return concat_steps(count, run_window, dtypes), count
