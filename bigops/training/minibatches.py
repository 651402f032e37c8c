"""Which rows meet in a step. That depends on their contents and the seed, not on the replicas.

Rows go to windows by a hash, which is their first column. A window's rows are laid out in a grid,
with a lane for each place in a minibatch. A replica holds whole lanes, each epoch shuffles every
lane, and a step takes the next row of each. So the replicas' shares of a step are equal.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from bigops.core.columns import NULL, expand
from bigops.core.types import Array
from bigops.training.blocks import Block

_PLACE_BITS: Final = 40


def _hashes(block: Block) -> Array:
    column: Any = block.columns[0]
    return expand(column, block.size)


def split_windows(block: Block, windows: int) -> Iterator[tuple[int, Block]]:
    """The rows of each window. Equal rows are spread over all of them."""
    hashes = _hashes(block)
    order = np.argsort(hashes, kind="stable")
    repeats = np.arange(block.size) - hashes[order].searchsorted(hashes[order])
    window = np.empty(block.size, np.int64)
    window[order] = (hashes[order] % windows + repeats) % windows
    return block.group_rows(window)


def _grid(rows: int, batch_size: int) -> tuple[int, int]:
    """The steps and the lanes. A last minibatch of a few rows would be the noisiest step."""
    steps = -(-rows // batch_size)
    return steps, -(-rows // steps)


@dataclass(frozen=True)
class Share(Block):
    """One replica's rows of a window, which has `total`. The first column numbers them."""

    window: int
    total: int

    def minibatches(self, batch_size: int, seed: Sequence[int]) -> list[Block]:
        """Its rows of each step. Where it has none, it has one that is null."""
        (steps, lanes), rng = _grid(self.total, batch_size), np.random.default_rng(seed)
        grid = rng.permuted(np.broadcast_to(np.arange(steps)[:, None], (steps, lanes)), axis=0)
        # The last lanes lack a row. Each of them sits out another step.
        full = self.total - (steps - 1) * lanes
        idle = rng.permutation(steps)[: lanes - full]
        grid[:, full:] = (grid[:, full:] - grid[-1, full:] + idle) % steps
        step = grid.ravel()[_hashes(self) % (1 << _PLACE_BITS)] if self.size else np.zeros(0, int)
        found, nothing = dict(self.group_rows(step)), Block(1, [NULL] * len(self.columns))
        return [found.get(i, nothing) for i in range(steps)]


def join_share(parts: Sequence[Share]) -> Share:
    """A share that travelled in parts, which may have changed places."""
    if len(parts) == 1:
        return parts[0]
    whole = Block.joined(sorted(parts, key=lambda part: _hashes(part)[0]))
    return Share(whole.size, whole.columns, parts[0].window, parts[0].total)


def deal_window(block: Block, window: int, batch_size: int, replicas: int) -> list[Share]:
    """Each replica's share. Sorting by the hash undoes the order of the DataFrame."""
    places, (_, lanes) = np.arange(block.size), _grid(block.size, batch_size)
    rest = Block(block.size, block.columns[1:])
    rest = rest.reorder_rows(np.argsort(_hashes(block), kind="stable"))
    numbered = Block(block.size, [places + (window << _PLACE_BITS), *rest.columns])
    found = dict(numbered.group_rows(places % lanes % replicas)) if replicas > 1 else {0: numbered}
    parts = (found.get(i, Block(0, [NULL] * len(block.columns))) for i in range(replicas))
    return [Share(part.size, part.columns, window, block.size) for part in parts]
