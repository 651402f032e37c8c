"""Turning a graph with ``bo.rows`` values into one that each row can run alone."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any

from bigops import functional as fn
from bigops.analysis.constants import compute_constants
from bigops.core.aggregator import Together
from bigops.core.errors import BadRowError, BigOpsError
from bigops.core.function import Function, ancestors, inline, substitute
from bigops.core.ir import Node, Value
from bigops.core.leaves import CONSTANT, NULL_CONSTANT, PLACEHOLDER, as_value, constant_value, null
from bigops.core.signature import Signature
from bigops.core.types import Array
from bigops.primitives.control.flow import limit_message, switch, while_loop
from bigops.primitives.dataset.over_rows import is_row_id, keys_of, over_rows, reduces_rows
from bigops.primitives.dataset.vocabulary import find
from bigops.primitives.math.elementwise import check
from bigops.primitives.shape.lookup import position_in
from bigops.runtime.loops import Iterations
from bigops.runtime.reductions import Dataset, run_pass, show_constant
from bigops.transforms.passes import Pass
from bigops.transforms.simplify import simplify


def needs_dataset(signature: Signature) -> bool:
    return signature.once("needs dataset", lambda: any(map(reduces_rows, signature.function.nodes)))


def per_row(signature: Signature, driver: Driver | None = None) -> Function:
    """The simplified function. Only a graph that needs the dataset needs a `driver`."""
    if driver and needs_dataset(signature):
        return driver.resolve(signature.function)
    return signature.once("simplified", lambda: simplify(signature.function))


@dataclass
class _Derived(Dataset):
    """A dataset whose columns are the results of `columns` on another one."""

    base: Dataset
    columns: Function

    def aggregate(self, function: Function, aggregator: Together) -> list[Any]:
        composed = self.columns.returning(inline(function, self.columns.results))
        return self.base.aggregate(simplify(composed), aggregator)

    def cache_rows(self) -> AbstractContextManager[object]:
        return self.base.cache_rows()


@dataclass
class Driver:
    """Runs the passes over `dataset`, and keeps a line in `log` for each pass and decision."""

    dataset: Dataset
    log: list[str] = field(default_factory=list)
    passes: int = 0

    def resolve(self, function: Function) -> Function:
        """`function`, simplified, with every dataset value computed and its branches decided."""
        function = simplify(function)
        while ready := _ready(function):
            if _reductions(function):
                after = self._reduce(function)
            else:
                looping = ready[0].primitive is while_loop
                known = self._iterate(function, ready[0]) if looping else self._decide(ready[0])
                if not known:
                    break  # Running it will name the reduction that is out of reach.
                self._log_branches(substitute(function.returning(_shared_indices(function)), known))
                after = _tidy_function(substitute(function, known))
            raise_failed_checks(function := after)
        return function

    def _reduce(self, function: Function) -> Function:
        if node := next(filter(is_row_id, _reductions(function)), None):
            return self._number(function, node)
        # The branches' indices ride along, so that the log can say which ones this pass decides.
        indices, count = _shared_indices(function), len(function.results)
        whole = function.returning([*function.results, *indices])
        whole, found = run_pass(self.dataset, whole, _reductions(function))
        self.passes += 1
        self.log.append(f"Pass {self.passes} over the data: {found}")
        self._log_branches(whole.returning(whole.results[count:]))
        return _tidy_function(whole.returning(whole.results[:count]))

    def _number(self, function: Function, node: Node) -> Function:
        """`function`, with a further parameter in place of the rows' ids."""
        read = (param for param in function.params if param in function.used)
        # Ranked by what the graph reads, so that rows in memory get the ids that they get on Spark.
        order = sum(fn.fill_null(fn.random_uniform(v, dtype="float64"), 0.0) for v in read)
        ids = self.dataset.row_ids(simplify(function.returning([node.inputs[0], as_value(order)])))
        self.log.append("The rows are numbered, to deal them into folds")
        wider = Function((*function.params, ids), function.results)
        return substitute(wider, {node.outputs[0]: ids})

    def _decide(self, node: Node) -> dict[Value, Value]:
        """Run a shared predicate that did not fold: it calls a user's function, or it fails."""
        index = node.inputs[0]
        if node.primitive is not switch or not index.type.shared:
            return {}
        if constant_value(index) is not None:
            raise BadRowError(
                f"switch: the dataset's index {show_constant(index)} is out of range."
            )
        return {index: compute_constants([index])[0]}

    def _iterate(self, function: Function, node: Node) -> dict[Value, Value]:
        """Run a loop whose condition is shared, one iteration at a time."""
        test, body, limit = (node.attrs[name] for name in ("test", "body", "max_iterations"))
        if not test.results[0].type.shared:
            return {}
        # `args` holds what the driver knows, and a placeholder for what only the rows do.
        count, args = len(body.results), list(node.inputs)
        own = [i for i, param in enumerate(body.params[:count]) if not param.type.shared]
        read = [i for i in range(count, len(args)) if not _needs_no_rows(args[i])]
        history = Iterations([args[i] for i in own], [args[i] for i in read])
        for i in own + read:
            args[i] = body.params[i]
        params = tuple(args[i] for i in own + read)
        with self.dataset.cache_rows():
            for iteration in range(limit + 1):
                state = history.state()
                rows = _Derived(self.dataset, function.returning([*state, *history.outer]))
                driver = Driver(rows, self.log, self.passes)
                both = Function(params, (*inline(test, args), *inline(body, args)))
                verdict, step = driver._step(both, last=iteration == limit)
                self.passes = driver.passes
                if step is None:
                    break
                history.add(step.returning(step.results[i] for i in own))
                for i in set(range(count)) - set(own):
                    (args[i],) = compute_constants([step.results[i]])
        if verdict:
            raise BadRowError(limit_message(limit))
        self.log.append(f"The driver ran a loop for {iteration} iterations")
        for i, value in zip(own, state, strict=True):
            args[i] = value
        final = args[:count] if verdict is not None else [null(v.type) for v in node.outputs]
        return dict(zip(node.outputs, final, strict=True))

    def _step(self, both: Function, last: bool) -> tuple[Array | None, Function | None]:
        """A loop's verdict, and its resolved body if it is to run. `both` returns them in turn."""
        both = simplify(both)
        # The body's reductions join the passes that the condition needs anyway. If that fails, the
        # condition goes first, since a body that is not to run must not raise.
        with suppress(BigOpsError):
            while not last and _reductions(both.returning(both.results[:1])):
                both = self._reduce(both)
        going = self.resolve(both.returning(both.results[:1]))
        verdict = constant_value(compute_constants(going.results)[0])
        return verdict, self.resolve(
            both.returning(both.results[1:])
        ) if verdict and not last else None

    def _log_branches(self, indices: Function) -> None:
        names = {"True": "the then branch", "False": "the else branch", "null": "no branch"}
        for index in simplify(indices).results:
            if index.node.primitive in (CONSTANT, NULL_CONSTANT):
                taken = names.get(show_constant(index), f"branch {show_constant(index)}")
                self.log.append(f"The driver takes {taken} of a dataset-level branch")


def _shared_indices(function: Function) -> list[Value]:
    switches = (node for node in function.nodes if node.primitive is switch)
    return [node.inputs[0] for node in switches if node.inputs[0].type.shared]


def with_known_keys(function: Function) -> Function:
    """`function`, with `position_in` for each search whose keys have become constant."""

    def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if node.primitive is find and (keys := constant_value(inputs[1])) is not None:
            return position_in.bind(inputs[0], keys=keys)
        return None

    searches = any(node.primitive is find for node in function.walk())
    return Pass("look up known keys", rule).over(function) if searches else function


def _tidy_function(function: Function) -> Function:
    return with_known_keys(simplify(function))


def raise_failed_checks(function: Function) -> None:
    """A check that all rows would fail, since its condition is the dataset's, fails here."""
    for node in function.nodes:
        if node.primitive is check and (condition := node.inputs[1]).type.shared:
            if not _needs_no_rows(condition) or any(map(reduces_rows, ancestors([condition]))):
                continue
            holds = constant_value(compute_constants([condition])[0])
            if holds is not None and not holds.all():
                raise BadRowError(f"A check on the whole dataset failed: {node.attrs['message']}")


def _ready(function: Function) -> list[Node]:
    """The nodes that need the driver, and wait for no other such node."""
    waiting: set[Node] = set()
    ready = []
    for node in function.nodes:
        # A default is not reduced, so its reduction need not wait for it.
        read = (node.inputs[0], *keys_of(node)) if node.primitive is over_rows else node.inputs
        if any(value.node in waiting for value in read):
            waiting.add(node)
        elif reduces_rows(node):
            waiting.add(node)
            ready.append(node)
    return ready


def _reductions(function: Function) -> list[Node]:
    return [node for node in _ready(function) if node.primitive is over_rows]


def _needs_no_rows(value: Value) -> bool:
    """Whether it can be computed without any row."""
    return all(node.primitive is not PLACEHOLDER for node in ancestors([value]))
