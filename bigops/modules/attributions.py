"""``bo.attributions``: a graph that also says what each feature added to its score."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Final

import numpy as np

import bigops.functional as fn
from bigops.core.errors import GraphError
from bigops.core.function import Function, inline
from bigops.core.ir import Value
from bigops.core.leaves import NULL_CONSTANT, Input
from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.core.types import FLOAT, Array
from bigops.modules.graph import Graph
from bigops.primitives.control.flow import switch
from bigops.primitives.dataset.over_rows import reduces_rows
from bigops.transforms.attribution.contributions import Baseline, contributions
from bigops.transforms.grad.terms import null_with
from bigops.transforms.simplify import simplify
from bigops.transforms.specialise import derive

OUTPUT: Final = "contributions"
REASONS: Final = "reasons"
_BLANK: Final = {"string": "", "bytes": b"", "bool": False}


def attributions(
    graph: Graph, output: str | None = None, baseline: Any = None, top: int | None = None
) -> Graph:
    """The graph with the further output ``contributions``: what each feature added to the score.

    It holds one number for each element of the inputs, in order, and then the base value. They add
    up to the raw score. With several scores, as for several classes, there is one such row for
    each. Trees and linear models get exact SHAP values, and anything else integrated gradients.

    output: the output or layer to explain. The default is the layer ``score``, which is an
        imported model's raw score, or else the only float output.
    baseline: the row, or some rows, to compare with, by input name or as an array. The default is
        the training data for trees, and else zeros. Trees get interventional SHAP against it.
    top: gives the output ``reasons`` in its place: so many records of ``feature`` and
        ``contribution``, the largest in size first. They explain the second of two classes, and
        else the highest score.

    >>> import bigops as bo
    >>> area, age = bo.Input("area", "float64"), bo.Input("age", "float64")
    >>> graph = bo.Graph([area, age], {"price": 3 * area - 2 * age + 10})
    >>> explained = bo.attributions(graph, baseline={"area": 50, "age": 20})
    >>> explained.run({"area": [60], "age": [25]})["contributions"].tolist()
    [[30.0, -10.0, 120.0]]
    >>> bo.attributions(graph, top=1).run({"area": [10], "age": [25]})["reasons"].tolist()
    [[{'feature': 'age', 'contribution': -50.0}]]
    """
    if not isinstance(graph, Graph):
        raise GraphError("attributions takes a Graph. Make one of a model with bo.import_model.")
    if top is not None and (
        isinstance(top, bool) or not isinstance(top, int | np.integer) or top < 1
    ):
        raise GraphError(f"attributions: top is a number of reasons, such as 3, but got {top!r}.")
    rows, given = _rows(graph._signature.inputs, baseline), baseline is not None
    change = partial(_add_contributions, output=output, rows=rows, given=given, top=top)
    return Graph._of(derive(graph._signature, change))


def _add_contributions(
    signature: Signature, output: str | None, rows: Mapping[str, Any], given: bool, top: int | None
) -> Signature:
    if (added := REASONS if top else OUTPUT) in signature.outputs:
        raise GraphError(f"The graph already has an output {added!r}. Rename it with select.")
    score = _score(signature, output)
    function = simplify(Function(signature.inputs, (_strip_null_guard(score),)))
    if any(map(reduces_rows, function.walk())):
        raise GraphError("attributions: the score depends on other rows. Call graph.freeze first.")
    found = contributions(function, Baseline(partial(_evaluate, signature, rows), given))
    if _strip_null_guard(score) is not score:
        found = null_with(found, fn.sum(score))
    metadata = dict(signature.metadata)
    if found.shape[0] == 1:
        found, names = fn.squeeze(found, 0), [value.name for value in signature.inputs]
        if not any(value.shape for value in signature.inputs) and "_base" not in names:
            metadata[OUTPUT] = {"labels": [*names, "_base"]}
    if not top:
        return replace(signature, outputs={**signature.outputs, OUTPUT: found}, metadata=metadata)
    # Of two classes the second, as for a single score, so that a sign means the same in each row.
    is_binary = found.shape[0] == 2 and "probability" in signature.outputs
    chosen = 1 if is_binary else fn.argmax(fn.reshape(score, (-1,)))
    parts = found if found.ndim == 1 else found[chosen]
    _, places = fn.top_k(abs(parts[:-1]), top)
    features = fn.take(np.array(_name_features(signature), object), places)
    reasons = fn.records(feature=features, contribution=fn.take(parts, places))
    outputs, layers = {**signature.outputs, REASONS: reasons}, {**signature.layers, OUTPUT: found}
    return replace(signature, outputs=outputs, layers=layers, metadata=metadata)


def _name_features(signature: Signature) -> list[str]:
    """In the order of the contributions. An element is named by its key, or by its place."""
    names: list[str] = []
    for x in signature.inputs:
        if x.name in signature.keys:
            names += (f"{x.name}[{key}]" for key in signature.keys[x.name])
        elif x.ndim and x.type.static:
            names += (
                f"{x.name}{list(place)}" for place in np.ndindex(*(size or 0 for size in x.shape))
            )
        else:
            names.append(x.name)
    return names


def _score(signature: Signature, output: str | None) -> Value:
    def floats(named: Mapping[str, Any]) -> dict[str, Value]:
        return {name: v for name, v in named.items() if isinstance(v, Value) and v.dtype in FLOAT}

    outputs = floats(signature.outputs)
    known = floats(signature.layers) | outputs
    if output is None and ("score" in known or len(outputs) == 1):
        output = "score" if "score" in known else next(iter(outputs))
    if output is None or output not in known:
        raise GraphError(
            f"attributions: output={output!r} must name one float output or layer. The float "
            f"outputs are {list(outputs)}."
        )
    return known[output]


def _strip_null_guard(score: Value) -> Value:
    """The score behind a last branch that only makes it null in some rows."""
    if score.node.primitive is switch and len(score.node.outputs) == 1:
        branches = score.node.attrs["branches"]
        kept = [b for b in branches if b.results[0].node.primitive is not NULL_CONSTANT]
        if len(kept) == 1:
            return _strip_null_guard(inline(kept[0], score.node.inputs[1:])[0])
    return score


def _rows(inputs: Sequence[Input], baseline: Any) -> dict[str, list[Any]]:
    """For every input, equally many rows."""
    rows = {}
    given = _by_name(inputs, baseline)
    for value in inputs:
        data = given.get(value.name, _BLANK.get(value.dtype, 0))
        if hasattr(data, "notna"):  # pandas has several marks of its own for a null.
            data = data.astype(object).where(data.notna(), None)
        array = np.array(data, object)
        if not array.ndim:
            array = np.full([size or 0 for size in value.shape], data, object)
        rows[value.name] = (array[None] if array.ndim == value.ndim else array).tolist()
    counts = set(map(len, rows.values()))
    if 0 in counts or len(counts - {1}) > 1:
        raise GraphError(
            f"attributions: the baseline's inputs have {sorted(counts)} rows. Give each input one "
            "row, or as many as the others."
        )
    return {name: some * (max(counts) // len(some)) for name, some in rows.items()}


def _by_name(inputs: Sequence[Input], baseline: Any) -> Mapping[str, Any]:
    names = [value.name for value in inputs]
    if baseline is None:
        return {}
    if isinstance(baseline, Mapping):
        if unknown := [name for name in baseline if name not in names]:
            raise GraphError(f"attributions: the baseline has {unknown}, not among {names}.")
        return baseline
    if hasattr(baseline, "keys") and all(name in baseline for name in names):
        return {name: baseline[name] for name in names}
    array = np.array(baseline, object)
    if not array.ndim and np.isscalar(baseline):
        return {value.name: baseline for value in inputs if value.dtype not in _BLANK}
    if array.ndim and len(names) == 1 and inputs[0].shape:
        return {names[0]: array}
    if array.shape[-1:] != (len(names),) or hasattr(baseline, "keys"):
        raise GraphError(
            "attributions: the baseline is a dictionary, a pandas table or an array, with a "
            f"column for each of {names}."
        )
    return dict(zip(names, np.moveaxis(array, -1, 0), strict=True))


def _evaluate(
    signature: Signature, rows: Mapping[str, Any], values: Sequence[Value]
) -> list[Array]:
    if not values:
        return []
    outputs = {str(i): value for i, value in enumerate(values)}
    graph = Graph._of(replace(signature, outputs=outputs, layers={}))
    found = graph.run(rows, on_error="null")
    problem = next(filter(None, found.pop(ERROR_COLUMN)), None)
    if problem or any(map(np.ma.is_masked, found.values())):
        raise GraphError(
            f"attributions: the model cannot score the baseline. {problem or 'It gives null.'} "
            "Pass ordinary rows as baseline=."
        )
    return list(map(np.asarray, found.values()))
