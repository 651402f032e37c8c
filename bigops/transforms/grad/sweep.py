"""The backward sweep over a list of nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from bigops.core.errors import GraphError
from bigops.core.function import Function
from bigops.core.ir import Node, Value
from bigops.core.leaves import as_value
from bigops.core.types import FLOAT
from bigops.functional import zeros_like
from bigops.primitives.math.pooled import pool
from bigops.transforms.grad.control import RULES, BackwardStep, find_influenced, replay
from bigops.transforms.grad.terms import Term, add_terms, unbroadcast


@dataclass(frozen=True)
class Backward:
    """Sends cotangents from results back to sources.

    A shared value's cotangent is each row's own share of it. With `pooled`, only the sum of those
    shares over the rows is right, which saves building them.
    """

    pooled: bool = False

    def add(self, terms: Sequence[Term], of: Value) -> Term:
        """The sum of the contributions to the cotangent `of` a value."""
        if self.pooled and of.type.shared:
            return Term(pool([term.value for term in terms]), partial=True)
        return add_terms(terms)

    def run(
        self,
        nodes: Sequence[Node],
        seeds: Iterable[tuple[Value, Term]],
        sources: Collection[Value],
        ends: Collection[Value],
        env: Mapping[Value, Value],
    ) -> dict[Value, list[Term]]:
        """The contributions that reach each value.

        ends: the sources whose cotangent no rule will see, so that zeros do them no harm.
        env: what stands for a value in the graph being built, if not the value itself.
        """
        active = find_influenced(nodes, sources)
        terms: dict[Value, list[Term]] = defaultdict(list)

        def send(value: Value, term: Term | None) -> None:
            if term and value in active:
                fitted = unbroadcast(term.value, env.get(value, value))
                terms[value].append(Term(fitted, term.partial))

        for seed in seeds:
            send(*seed)
        for node in reversed(nodes):
            wanted = [value in active for value in node.inputs]
            if any(wanted) and any(value in terms for value in node.outputs):
                step = BackwardStep(
                    node,
                    inputs=[env.get(value, value) for value in node.inputs],
                    outputs=[env.get(value, value) for value in node.outputs],
                    cotangents=[
                        self.add(terms[v], v) if v in terms else None for v in node.outputs
                    ],
                    wanted=wanted,
                    ends=[value in ends for value in node.inputs],
                )
                found = RULES.get(node.primitive, _by_rule)(self, step)
                for value, term in zip(node.inputs, found, strict=True):
                    send(value, term)
        return terms

    def through(
        self,
        function: Function,
        args: Sequence[Value],
        cotangents: Sequence[Term | None],
        wanted: Sequence[bool],
        ends: Sequence[bool] = (),
        results: Sequence[Value] = (),
    ) -> list[Term | None]:
        """The cotangents of `args`. What the rules need is computed again, but for `results`."""
        seeds = [(v, term) for v, term in zip(function.results, cotangents, strict=True) if term]
        params = function.params
        found = self.run(
            function.nodes,
            seeds,
            sources={param for param, want in zip(params, wanted, strict=True) if want},
            ends={param for param, end in zip(params, ends, strict=False) if end},
            env=replay(function, args, results),
        )
        return [self.add(found[param], param) if param in found else None for param in params]


def _by_rule(sweep: Backward, step: BackwardStep) -> Sequence[Term | None]:
    """Apply the rule that the node's primitive carries."""
    primitive = step.node.primitive
    if primitive.gradient is None:
        raise GraphError(
            f"The node {step.node!r} has no gradient. Wrap its result in bo.stop_gradient to "
            "treat it as a constant."
        )
    partial = any(term.partial for term in step.cotangents if term)
    if len(step.outputs) == 1 and step.cotangents[0]:
        g, out = step.cotangents[0].value, step.outputs[0]
    else:
        pairs = zip(step.cotangents, step.outputs, strict=True)
        g = tuple(
            t.dense(v) if t else zeros_like(v) if v.dtype in FLOAT else None for t, v in pairs
        )  # type: ignore[assignment]
        out = tuple(step.outputs)  # type: ignore[assignment]
    found = primitive.gradient(g, out, *step.inputs, **step.node.attrs)
    if isinstance(found, Function):  # The node's definition in terms of other primitives.
        return sweep.through(found, step.inputs, step.cotangents, step.wanted)
    if len(found) != len(step.inputs):
        raise GraphError(
            f"The gradient of {step.node!r} must give one value, or None, for each operand."
        )
    return [
        Term(_check_cotangent(step.node, value, x), partial) if want and value is not None else None
        for value, x, want in zip(found, step.inputs, step.wanted, strict=True)
    ]


def _check_cotangent(node: Node, given: Value, x: Value) -> Value:
    g = as_value(given, x.dtype)
    if g.dtype != x.dtype or g.ndim < x.ndim:
        raise GraphError(f"The gradient of {node!r} gave {g.type} for an operand of {x.type}.")
    return g
