"""One import of a Python model, for one set of column types: survey, probe, check, fall back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from bigops.core.errors import ModelError, Option
from bigops.core.function import ancestors
from bigops.core.signature import Signature
from bigops.interop.classical.answers import Answers
from bigops.interop.classical.features import vector
from bigops.interop.classical.inputs import Inputs
from bigops.interop.problems import FAILED
from bigops.interop.sklearn import tables
from bigops.interop.sklearn.fallback import Fallback, call_library
from bigops.interop.sklearn.frames import Frame
from bigops.interop.sklearn.layouts import TensorLayout
from bigops.interop.sklearn.reader import StepReader, Survey, unwrap
from bigops.interop.sklearn.routes import Cells, Route
from bigops.interop.sklearn.self_check import Checker, keep_answered
from bigops.interop.sklearn.tables import Table
from bigops.primitives.control.library import list_library_steps
from bigops.primitives.trees.ensemble import tree_ensemble
from bigops.transforms.specialise import ColumnTypes, Group


@dataclass(frozen=True)
class Compiled:
    """The graph, and the groups of columns that `TypeTable` describes.

    hashed: the inputs that are read as text although the model shows no text for them.
    """

    signature: Signature
    rounded: Sequence[Group] = ()
    stacked: Sequence[Group] = ()
    hashed: Sequence[str] = ()


@dataclass(frozen=True)
class Compiler:
    """example: rows of the user's, by input. They are probed beside the model's own."""

    model: Any
    table: Table
    example: Mapping[str, Any]
    fallback: bool

    @property
    def _method(self) -> str:
        return "predict" if hasattr(self.model, "predict") else "transform"

    @property
    def _title(self) -> str:
        return type(unwrap(self.model)).__name__

    def compile(self, types: ColumnTypes) -> Compiled:
        if not self.table.is_known:
            return self._compile_unnamed(types)
        # The routes of the survey only record the steps, since the columns' kinds come from it.
        inputs, frame = self.table.open(types)
        frame = replace(frame, route=self.table.plan_route(types, inputs))
        survey, result = self._survey(inputs, frame)
        route = self.table.plan_route(types, inputs)
        route, probes = self._find_probes(route, inputs, types, survey)
        if probes is None:
            return self._leave_whole(types, route, survey)
        checker = Checker(inputs, probes, _has_trees(survey))
        if not survey.problems:
            signature = self._name_outputs(inputs, result)
            with suppress(ModelError):  # The second reading finds the step, and falls back.
                for step, own, made in survey.steps:
                    if own:
                        checker.check(step, _with_columns(own, route), made)
                texts = (v.name for v in signature.inputs if v.dtype == "string" and not v.ndim)
                hashed = [name for name in texts if not inputs.hints[name, None].is_text]
                return Compiled(signature, inputs.list_rounded(), tuple(survey.stacked), hashed)
        inputs, frame = self.table.open(types, route)
        fallback = Fallback(inputs, probes)
        reader = StepReader(inputs, (replace(checker, inputs=inputs), fallback))
        try:
            signature = self._name_outputs(inputs, self._read(reader, frame))
        except ModelError as error:
            raise ModelError(f"Cannot import the {self._title}: {error}") from None
        self._check_fallback(signature, list(survey.problems))
        for node in signature.function.nodes:
            if node in fallback.calls:
                fallback.calls[node].check_rows_apart(probes)
        return Compiled(signature, inputs.list_rounded(), tuple(reader.survey.stacked))

    def list_categorical(self, types: ColumnTypes) -> set[str]:
        """The columns that some step reads as categories, texts or maps."""
        if not self.table.is_known:
            return set()
        inputs, frame = self.table.open(types)
        self._survey(inputs, frame)
        return {
            name
            for (name, place), own in inputs.hints.items()
            if own.is_text or own.keys or (place is None and (own.categories or own.codes))
        }

    def _survey(self, inputs: Inputs, frame: Any) -> tuple[Survey, Any]:
        reader = StepReader(inputs)
        return reader.survey, self._read(reader, frame)

    def _read(self, reader: StepReader, frame: Any) -> Any:
        read = reader.predict if self._method == "predict" else reader.transform
        return read(None, self.model, frame)

    def _find_probes(
        self, plain: Route, inputs: Inputs, types: ColumnTypes, survey: Survey
    ) -> tuple[Route, Cells | None]:
        """A route on which the model answers, and the rows that it answers there."""
        given = tables.find_example_types(self.example)
        usable = any(map(len, self.example.values()))
        usable = usable and all(_holds(types.get(n), kind) for n, kind in given.items())
        example = [tables.to_cells(plain, self.example)] if usable else []
        for name, cells in example[0].items() if example else ():
            if cells.ndim == 1 and not (hints := inputs.hints[name, None]).categories:
                hints.add("typical", cells.compressed() if cells.dtype.kind == "f" else [])
        batches = [*example, *tables.make_batches(plain, inputs)]
        # A step of the user's own may change a column before a booster gets its categories.
        bare = replace(plain, columns=tuple(replace(c, codes=()) for c in plain.columns))
        behind = (
            not all(isinstance(made, Answers) for _, _, made in survey.steps) or survey.problems
        )
        routes: tuple[Route, ...] = (bare, plain) if behind else (plain, bare)
        coded = tables.with_example_categories(plain, self.example)
        # A boolean beside numbers makes an array of objects, which a later encoder may insist on.
        guesses = (replace(c, as_objects=c.name not in types) for c in plain.columns)
        routes = (*routes, coded, replace(plain, columns=tuple(guesses)))
        for route in dict.fromkeys((*routes, *map(tables.with_floats_for_decimals, routes))):
            if probes := keep_answered(self.model, self._method, route, batches):
                return route, probes
        if example and types == given:
            try:
                call_library(self.model, self._method, plain, example[0])
            except ModelError as error:
                raise ModelError(f"The model itself refuses the example rows: {error}") from None
        return plain, None

    def _compile_unnamed(self, types: ColumnTypes) -> Compiled:
        """A model that does not record its columns gets those of the table."""
        inputs = Inputs()
        survey, _ = self._survey(inputs, FAILED)
        if not types:
            return self._leave_whole(types, Route((), "frame"), survey)
        guesses = tables.guess_tables(types, [name for name, _ in inputs.hints])
        trials = [replace(self, table=table) for table in guesses]
        return next((t for t in trials if t._answers_probes(types)), trials[0]).compile(types)

    def _answers_probes(self, types: ColumnTypes) -> bool:
        inputs, frame = self.table.open(types)
        survey, _ = self._survey(inputs, frame)
        route = self.table.plan_route(types, inputs)
        return bool(self._find_probes(route, inputs, types, survey)[1])

    def _leave_whole(self, types: ColumnTypes, route: Route, survey: Survey) -> Compiled:
        """With no row that it answers, nothing can be checked, so nothing is compiled."""
        inputs, title = self.table.open(types)[0], self._title
        reason = "it answers none of the probe rows" if route.columns else "its columns are unknown"
        reason += ", so no step could be checked. An example would give such rows"
        fallback = Fallback(inputs, None)
        if self._method == "predict":
            signature = inputs.signature(fallback.predict(title, reason, self.model, route))
        else:
            layout = TensorLayout("float64", (None,))
            (made,) = fallback.add_node(title, reason, self.model, "transform", route, layout)
            signature = inputs.signature(None, {"transformed": made})
        self._check_fallback(signature, list(survey.problems))
        return Compiled(signature)

    def _name_outputs(self, inputs: Inputs, result: Answers | Frame) -> Signature:
        if isinstance(result, Answers):
            return inputs.signature(result)
        return inputs.signature(None, {"transformed": vector(result.features, "float64")})

    def _check_fallback(self, signature: Signature, problems: Sequence[str]) -> None:
        if not self.fallback and (steps := list_library_steps(signature.to_parts()[0])):
            lines = (f"- {line}." for line in dict.fromkeys([*problems, *steps]))
            raise ModelError(
                f"Cannot import the {self._title} with ",
                Option("fallback", False),
                "\n".join([":", *lines]),
                "\nLeave that option out to run these steps in their own library, or give "
                "bigops.interop.sklearn.register a rule for them.",
            )


def _holds(kind: str | None, example: str) -> bool:
    """Whether a column of this type can hold the example's."""
    return kind is None or kind == example or ("float" in kind and "float" in example)


def _has_trees(survey: Survey) -> bool:
    answers = [made.prediction for _, _, made in survey.steps if isinstance(made, Answers)]
    return any(node.primitive is tree_ensemble for node in ancestors(answers))


def _with_columns(route: Route, planned: Route) -> Route:
    columns = {column.name: column for column in planned.columns}
    return replace(route, columns=tuple(columns[column.name] for column in route.columns))
