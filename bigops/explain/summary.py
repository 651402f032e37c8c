"""A plan in a page, in the user's names: what `Graph.explain` gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

from bigops.analysis.names import name_node
from bigops.core import tree
from bigops.core.errors import format_count, list_items
from bigops.core.function import Function, ancestors, bodies
from bigops.core.ir import Node
from bigops.core.leaves import weight_name
from bigops.core.signature import Signature
from bigops.explain.steps import prepare_stage, steps
from bigops.planner.plan import Plan, Stage
from bigops.primitives.control.library import library_step
from bigops.primitives.control.opaque import opaque
from bigops.transforms.regions import region

_MOST_NAMES: Final = 8
_MOST_LINES: Final = 8  # Of each kind.
_PLACES: Final = {"numpy": "NumPy", "onnxruntime": "ONNX Runtime"}
# What a user knows each heavy primitive as. The others are counted together.
_NOUNS: Final = {
    "matmul": "matrix product",
    "conv": "convolution",
    "conv_transpose": "convolution",
    "position_in": "lookup",
    "tokenize": "tokenizer",
    "decode_image": "image decoder",
    "numpy_function": "NumPy function",
    "switch": "choice between branches",
    "tree_ensemble": "tree",
    "tree_shap": "explanation by SHAP",
    "interventional_shap": "explanation by SHAP",
    "while": "loop",
    "generate": "generation loop",
}
_OTHER: Final = "small operation"


def summarise_plan(
    graph: Signature, plan: Plan, passes: Sequence[str], threads: int | None, verbose: bool
) -> str:
    """`passes` is the driver's log. With `verbose`, every name and node is listed."""
    most = len(plan.columns) + len(graph.layers) + 1 if verbose else _MOST_NAMES
    names = [name for name, output in graph.outputs.items() for _ in tree.leaves(output)]
    lines = list(passes if verbose else _shorten(passes)) or [
        "No pass over the data is needed first"
    ]
    for number, stage in enumerate(plan.stages, 1):
        made = plan.made_by(stage)
        outputs = list({n: 0 for n, i in zip(names, plan.results, strict=True) if i in made})
        head = f"Output{'s' * (len(outputs) > 1)} {list_items(outputs, most)}"
        lines.append(
            f"{head if outputs else f'Stage {number}'}: {stage.engine.name} engine, "
            f"as {stage.reason}"
        )
        lines.append(f"  It runs {stage.engine.describe()}")
        verb = "cross to Python" if stage.in_python else "it reads"
        lines.append(f"  Columns that {verb}: {_list_columns(plan, stage, most)}")
        function, place = prepare_stage(stage, threads)
        if parts := _list_model_parts(graph, outputs, stage.function):
            lines.append(f"  Layers of the model: {list_items(parts, most)}")
        if verbose:
            lines += (line for step in steps(function, place) for line in step.lines(1))
        else:
            lines += _shorten([f"  {line}" for line in _describe_work(function, place, stage)])
    return "\n".join(lines)


def _shorten(lines: Sequence[str]) -> list[str]:
    rest = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], *[f"  ... and {rest:,} more. Pass verbose=True"] * (rest > 0)]


def _list_columns(plan: Plan, stage: Stage, most: int) -> str:
    """The user's own by name, and how many each earlier stage made."""
    ranges = [plan.made_by(each) for each in plan.stages]
    own = {feed.name for feed in plan.columns[: ranges[0].start]}  # A stage may only pack one.
    names = [feed.name for feed in plan.feeds(stage) if feed.name in own]
    others = [i for i in stage.operands if plan.columns[i].name not in own]
    counts = Counter(n for n, made in enumerate(ranges, 1) for i in others if i in made)
    earlier = (f"{_count(count, 'value')} from stage {n}" for n, count in counts.items())
    return ", ".join(filter(None, [list_items(names, most), *earlier])) or "none"


def _list_model_parts(graph: Signature, outputs: Sequence[str], function: Function) -> list[str]:
    """The named layers that lead to these outputs, and the layers whose weights the stage reads."""
    before = set(ancestors(tree.leaves({name: graph.outputs[name] for name in outputs})))
    named = (name for name, value in graph.layers.items() if value.node in before)
    weights = filter(None, (weight_name(node.outputs[0]) for node in function.walk()))
    return list(dict.fromkeys([*named, *(name.rpartition(".")[0] or name for name in weights)]))


def _describe_work(function: Function, place: str, stage: Stage) -> Iterator[str]:
    """A line for each step that runs apart, and one for each back end."""
    counts: dict[str, Counter[str]] = {}
    apart: dict[str, None] = {}
    for node, where in _walk_work(function, place):
        if node.primitive is library_step:
            apart[f"{name_node(node)} [its own library: {node.attrs['reason']}]"] = None
        elif node.primitive is opaque:
            apart[f"{name_node(node)} [ONNX Runtime: it has no native mapping]"] = None
        elif node.inputs:
            noun = _NOUNS.get(node.primitive.name, _OTHER)
            counts.setdefault(where, Counter())[noun] += len(node.attrs.get("roots", [node]))
    for where, found in counts.items():
        nouns = sorted(found, key=lambda noun: noun == _OTHER)
        head = f"In {_PLACES.get(where, where)}" if stage.in_python else "Work"
        yield f"{head}: {', '.join(_count(found[noun], noun) for noun in nouns)}"
    yield from apart


def _walk_work(function: Function, place: str) -> Iterator[tuple[Node, str]]:
    for node in function.nodes:
        if node.primitive is not region:
            yield node, place
        for body in bodies(node):
            yield from _walk_work(body, node.attrs.get("backend", place))


def _count(count: int, noun: str) -> str:
    first, by, rest = noun.partition(" by " if " by " in noun else " between ")
    return format_count(count, first) + by + rest
