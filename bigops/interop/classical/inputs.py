"""A classical model's inputs. A model seldom records their dtypes, so their use decides them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Final

from bigops import functional as fn
from bigops.core import tree
from bigops.core.errors import ModelError
from bigops.core.function import Function, inline
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.signature import Signature
from bigops.interop.classical.answers import Answers
from bigops.interop.classical.features import Feature, Raw
from bigops.interop.classical.hints import Hints
from bigops.modules import Graph
from bigops.primitives.control.column_types import column_is
from bigops.transforms.specialise import TypeTable, decide_types

UNNAMED: Final = "features"
# A column that is used in several ways is read as the last of them.
_WIDTHS: Final = ("float32", "float64", "int64", "bytes", "string")

HintsByColumn = defaultdict[tuple[str, int | None], Hints]  # By name, and place in a vector.


class Inputs:
    """One input for each of `names`, or without names one vector of `count` called ``features``."""

    def __init__(
        self, names: Sequence[str] | None = None, count: int = 0, hints: HintsByColumn | None = None
    ) -> None:
        self.hints: HintsByColumn = defaultdict(Hints) if hints is None else hints
        self.missing = "nan"
        self.encodings: dict[str, str] = {}
        self._uses: dict[str, dict[str, Input]] = {}
        self._filled: dict[Value, Value] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self.keys: dict[str, list[Any]] = {}
        self.features: list[Feature] = []
        if names is not None:
            self.features += [self.column(str(name)) for name in names]
        elif count:
            self.features += self.vector(UNNAMED, count)

    def column(self, name: str, shape: tuple[int, ...] = ()) -> Raw:
        """One more input."""
        if name in self._uses:
            raise ModelError(f"Two of the model's features are called {name!r}. Rename one.")
        self._uses[name], self._shapes[name] = {}, shape
        return Raw(name, partial(self.read, name), None, self.hints[name, None])

    def vector(self, name: str, count: int) -> list[Feature]:
        """The elements of one more input."""
        read = self.column(name, (count,)).read
        return [Raw(name, read, i, self.hints[name, i]) for i in range(count)]

    def read_keys(self, name: str, keys: Sequence[Any]) -> list[Feature]:
        """The values of these keys in an input, which is then a map."""
        if self.keys.setdefault(name, list(keys)) != list(keys):
            raise ModelError(f"the map {name!r} is read with two different lists of keys")
        self._shapes[name] = (len(keys),)
        return [Raw(name, partial(self.read, name), i) for i in range(len(keys))]

    def read_json(self, name: str) -> Value:
        """A map, a struct or an array, as its text."""
        self.encodings[name] = "json"
        return self._uses[name].setdefault("string", Input(name, "string"))

    def is_read_as(self, name: str, dtype: str) -> bool:
        return dtype in self._uses[name]

    def list_rounded(self) -> list[tuple[str, ...]]:
        """The groups of columns whose types decide whether a step computes in float32."""
        groups = {group for hints in self.hints.values() for group in hints.rounded_with}
        return sorted(group for group in groups if set(group) <= self._uses.keys())

    def read(self, name: str, dtype: str, filled: bool = False) -> Value:
        uses = self._uses[name]
        if dtype not in uses:
            uses[dtype] = Input(name, dtype, self._shapes[name])
        value = uses[dtype]
        if not filled or value.ndim:
            return value
        if value not in self._filled:
            self._filled[value] = fn.fill_null(value, math.nan)
        return self._filled[value]

    def graph(self, answers: Answers | None, more: Mapping[str, Value] | None = None) -> Graph:
        """The graph from these inputs to a model's answers, and to `more` outputs."""
        signature = self.signature(answers, more)
        if not any(node.primitive is column_is for node in signature.to_parts()[0].nodes):
            return Graph._of(signature)
        return Graph._of(decide_types(signature, {}).with_specialiser(TypeTable({(): signature})))

    def signature(
        self, answers: Answers | None, more: Mapping[str, Value] | None = None
    ) -> Signature:
        """As `graph`, with each `column_is` still open."""
        outputs, layers, metadata = {}, {}, {}
        if answers:
            outputs["prediction"] = answers.prediction
            if answers.probability is not None:
                outputs["probability"] = answers.probability
            if answers.classes is not None:
                metadata["probability"] = {"labels": answers.classes.tolist()}
            if answers.score is not None:
                layers["score"] = answers.score
        outputs.update(more or {})
        every = tuple(value for uses in self._uses.values() for value in uses.values())
        function = Function(every, (*tree.leaves(outputs), *layers.values()))
        inputs = {name: self._declare_input(name, function.used) for name in self._uses}
        results: Sequence[Value] = function.results
        if any(v in function.used and v is not inputs[v.name] for v in every):
            args = [fn.cast(inputs[v.name], v.dtype) if v in function.used else v for v in every]
            results = inline(function, args)
        made = iter(results)
        named = {name: tree.refill(output, made) for name, output in outputs.items()}
        return Signature(
            tuple(inputs.values()),
            named,
            dict(zip(layers, made, strict=True)),
            {name: noted for name, noted in metadata.items() if name in outputs},
            self.missing,
            {name: keys for name, keys in self.keys.items() if inputs[name].ndim},
            {name: how for name, how in self.encodings.items() if not inputs[name].ndim},
        )

    def _declare_input(self, name: str, used: set[Value]) -> Input:
        uses = self._uses[name]
        needed = [dtype for dtype, value in uses.items() if value in used]
        if "string" in needed and len(needed) > 1:
            raise ModelError(
                f"The model reads {name!r} both as text and as numbers, which no column holds. "
                "Fit it on a DataFrame, or name its columns with feature_names=[...]."
            )
        dtype = max(needed or uses or ["float64"], key=_WIDTHS.index)
        return uses[dtype] if dtype in uses else Input(name, dtype, self._shapes[name])
