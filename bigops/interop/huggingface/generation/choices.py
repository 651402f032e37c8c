"""Holding an answer to one of several texts: each step takes the best token that leads to one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array


@dataclass(frozen=True)
class Choices:
    """Each row of `paths` has the tokens of one way to write a choice, padded with -1."""

    texts: Array
    paths: Array
    owners: Array  # The number of each path's text.

    @staticmethod
    def of(texts: Any, spell: Callable[[str], Sequence[Sequence[int]]]) -> Choices:
        """`spell` gives the ways to write a text, each with the token that ends it."""
        listed = isinstance(texts, list | tuple | np.ndarray) and len(texts)
        if not listed or not all(isinstance(text, str) and text.strip() for text in texts):
            raise ModelError(
                f"choices is a list of texts that are not blank, but got {str(texts)[:100]}."
            )
        texts, owners = list(dict.fromkeys(map(str, texts))), dict[tuple[int, ...], int]()
        for i, text in enumerate(texts):
            for path in spell(text):
                if (other := owners.setdefault(tuple(path), i)) != i:
                    raise ModelError(
                        f"its tokenizer cannot tell the choices {texts[other]!r} and {text!r} "
                        "apart. Word one of them differently."
                    )
        depth = max(map(len, owners))
        paths = np.array([[*path, *[-1] * (depth - len(path))] for path in owners], np.int64)
        return Choices(np.array(texts, object), paths, np.array(list(owners.values())))

    def _match_paths(self, tokens: Value, count: Any) -> Value:
        """Whether each path begins with the last `count` of the `tokens`."""
        places = fn.asarray(np.arange(self.paths.shape[1]))
        written = fn.take(tokens, fn.minimum(places - count, -1))
        return fn.all((written == self.paths) | (places >= count), axis=1)

    def choose(self, scores: Value, tokens: Value, count: Value, most: Value) -> tuple[Value, ...]:
        """The next token, and whether only one choice is then left."""
        following = fn.take(self.paths, count, axis=1)
        possible = self._match_paths(tokens, count) & (following >= 0)
        best = fn.argmax(fn.where(possible, fn.take(scores, following), -np.inf))
        token = fn.take(following, best)
        rivals = possible & (following == token) & (fn.take(self.owners, best) != self.owners)
        return token, ~fn.any(rivals)

    def name(self, tokens: Value) -> Value:
        """The choice that an answer's tokens begin."""
        path = fn.argmax(fn.cast(self._match_paths(tokens, fn.shape(tokens)[0]), "int8"))
        return fn.take(self.texts[self.owners], path)
