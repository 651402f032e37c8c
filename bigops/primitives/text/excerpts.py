"""Short excerpts of long texts, for which a truncating tokenizer gives the same ids.

A tokenizer works through a whole text before it truncates, at some 200 bytes for a character.
Here a text is read from the end that is kept, so one that is cut on the left is read backwards.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Final

SHORT: Final = 1 << 13  # Characters. For fewer, an excerpt would save nothing.
_BLOCK: Final = 1 << 9
_LARGEST_BLOCK: Final = 1 << 16
_MARGIN: Final = 32  # Tokens between the kept ones and the cut.
# In a run of digits or of one syllable, every token may depend on the run's length. Whatever the
# period, up to the longest of these, one of them moves the cut by a single period and shows that.
_SHIFTS: Final = (1, 2, 4, 8, 16, 32, 64, 128)

Encode = Callable[[str], list[int]]


def cut_excerpts(texts: Sequence[str], encode: Encode, max_length: int, left: bool) -> list[str]:
    """What stands in for a text or a pair. `encode` neither truncates nor adds special tokens."""
    step = -1 if left else 1
    ids_of = lru_cache(8)(lambda text: encode(text[::step])[::step])
    texts = [text[::step] for text in texts]
    excerpts = [_excerpt(text, ids_of, max_length) for text in texts]
    if len(texts) == 2 and min(len(ids_of(excerpt)) for excerpt in excerpts) > max_length // 4:
        # Where both are cut, the longer gets the odd token, so it has to stay the longer.
        longer = _find_longer(texts, ids_of)
        needed = max(max_length, len(ids_of(excerpts[1 - longer])) + 1)
        excerpts[longer] = _excerpt(texts[longer], ids_of, needed)
    return [excerpt[::step] for excerpt in excerpts]


def _excerpt(text: str, ids_of: Encode, kept: int) -> str:
    """A text with the same first `kept` ids. Where these depend on its far end, it has it all."""
    if len(text) <= max(SHORT, 4 * len(_SHIFTS) * kept):
        return text
    blocks, count, wanted = [], 0, kept + _MARGIN
    for block, added, end in _read_blocks(text, ids_of):
        blocks.append(block)
        count += added
        if count >= wanted:
            start = "".join(blocks)
            if len(start) * len(_SHIFTS) > len(text):
                return start + text[end:]
            # A special token may swallow all the spaces before it.
            endings = [*(text[end : end + n] for n in _SHIFTS), text[end:].lstrip()[: _SHIFTS[-1]]]
            ids = ids_of(start)[:kept]
            if len(ids) == kept and all(ids_of(start + more)[:kept] == ids for more in endings):
                return start
            wanted = 4 * count
    return "".join(blocks)


def _read_blocks(text: str, ids_of: Encode) -> Iterator[tuple[str, int, int]]:
    """Each block, the number of ids that it adds, and where it ends.

    Blocks that change nothing are left out, such as those inside a run of spaces or a giant word.
    """
    before, start, size = "", 0, _BLOCK
    while start < len(text):
        end = start + size
        if size == _BLOCK and (space := text.rfind(" ", end - _BLOCK // 2, end)) > 0:
            end = space
        block, after = text[start:end], text[end : end + _BLOCK]
        # The letter shows whether a word is still open, where what follows is also left out.
        if all(ids_of(before + block + more) == ids_of(before + more) for more in ("a", after)):
            start, size = end, min(2 * size, _LARGEST_BLOCK)
        elif size > _BLOCK:
            size //= 2
        else:
            yield block, len(ids_of(before + block)) - len(ids_of(before)), end
            before, start = block, end


def _find_longer(texts: Sequence[str], ids_of: Encode) -> int:
    """Which of two texts has more ids, or else the second. It reads as far as the shorter goes."""
    readers, counts = [_read_blocks(text, ids_of) for text in texts], [0, 0]
    while True:
        behind = int(counts[0] > counts[1])
        if (found := next(readers[behind], None)) is None:
            return 1 - behind
        counts[behind] += found[1]
