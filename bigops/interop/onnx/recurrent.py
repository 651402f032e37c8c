"""Rules for RNN, GRU and LSTM: a loop over time, after one product for all the steps' inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

from bigops import functional as bo
from bigops import nn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.interop.adapters import Rule, SourceNode, attribute, choice, flag
from bigops.interop.onnx.control import iterate
from bigops.interop.onnx.elementwise import hard_sigmoid
from bigops.interop.onnx.shapes import split
from bigops.interop.operators import reverse_sequence

Activation = Callable[[Value], Value]

# Each activation, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: Final[dict[str, tuple[Any, ...]]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, 1.0, 0.0),
    "elu": (lambda x, alpha: nn.ELU(alpha)(x), 1.0),
    "hardsigmoid": (hard_sigmoid, 0.2, 0.5),
    "leakyrelu": (lambda x, alpha: nn.LeakyReLU(alpha)(x), 0.01),
    "relu": (bo.relu,),
    "scaledtanh": (lambda x, alpha, beta: alpha * bo.tanh(x * beta), 1.0, 1.0),
    "sigmoid": (bo.sigmoid,),
    "softplus": (bo.softplus,),
    "softsign": (lambda x: x / (1 + bo.abs(x)),),
    "tanh": (bo.tanh,),
    "thresholdedrelu": (lambda x, alpha: bo.where(x > alpha, x, 0), 1.0),
}


def _activations(usual: Sequence[str], node: SourceNode) -> list[Activation]:
    """The activations of the first direction, and then those of the second."""
    given = {key: iter(node.attribute(f"activation_{key}", ())) for key in ("alpha", "beta")}
    functions: list[Activation] = []
    for name in node.attribute("activations", [*usual] * 2):
        if name.lower() not in _ACTIVATIONS:
            raise ModelError(f"the activation {name!r} is not one of ONNX's")
        function, *defaults = _ACTIVATIONS[name.lower()]
        settings = {key: next(given[key], d) for key, d in zip(given, defaults, strict=False)}
        functions.append(partial(function, **settings))
    return functions


@dataclass(frozen=True)
class _Direction:
    """What the steps of one direction share. `r` is transposed, and `bias` is the recurrent one."""

    r: Value
    bias: Value
    peepholes: Value | None
    activations: Sequence[Activation]
    clip: float | None
    variant: bool  # GRU's linear_before_reset, or LSTM's input_forget.

    def gate(self, index: int, x: Value) -> Value:
        return self.activations[index](bo.clip(x, -self.clip, self.clip) if self.clip else x)


def _parts(x: Value, count: int) -> list[Value]:
    return split(x, axis=-1, sizes=None, count=count)


def _rnn(d: _Direction, x: Value, h: Value) -> list[Value]:
    return [d.gate(0, x + (h @ d.r + d.bias))]


def _gru(d: _Direction, x: Value, h: Value) -> list[Value]:
    (xz, xr, xh), (rz, rr, rh), (bz, br, bh) = (_parts(v, 3) for v in (x, d.r, d.bias))
    update, reset = d.gate(0, xz + (h @ rz + bz)), d.gate(0, xr + (h @ rr + br))
    fresh = d.gate(1, xh + (reset * (h @ rh + bh) if d.variant else (reset * h) @ rh + bh))
    return [fresh + update * (h - fresh)]


def _lstm(d: _Direction, x: Value, h: Value, c: Value) -> list[Value]:
    i, o, f, fresh = _parts(x + (h @ d.r + d.bias), 4)
    peep = [] if d.peepholes is None else _parts(d.peepholes, 3)
    i = d.gate(0, i + peep[0] * c if peep else i)
    f = 1 - i if d.variant else d.gate(0, f + peep[2] * c if peep else f)
    c = f * c + i * d.gate(1, fresh)
    return [d.gate(0, o + peep[1] * c if peep else o) * d.activations[2](c), c]


@dataclass(frozen=True)
class _Cell:
    step: Callable[..., list[Value]]
    states: int
    activations: tuple[str, ...]

    def __call__(
        self,
        x: Value,
        w: Value,
        r: Value,
        *optional: Value | None,
        backwards: Sequence[bool],
        batch_first: bool,
        activations: Sequence[Activation],
        **options: Any,
    ) -> list[Value]:
        padded: list[Any] = [*optional, *[None] * (5 - len(optional))]
        bias, lengths, *starts, peepholes = padded
        if batch_first:
            x = bo.moveaxis(x, 0, 1)
            starts = [v if v is None else bo.moveaxis(v, 0, 1) for v in starts]
        zeros = bo.full([bo.shape(x)[1], bo.shape(r)[2]], 0, x.dtype)
        runs, each = [], len(self.activations)
        for d, back in enumerate(backwards):
            both = bo.full([2 * bo.shape(r)[1]], 0, x.dtype) if bias is None else bias[d]
            input_bias, recurrent_bias = _parts(both, 2)
            peep = None if peepholes is None else peepholes[d]
            direction = _Direction(r[d].T, recurrent_bias, peep, activations[d * each :], **options)
            init = [zeros if start is None else start[d] for start in starts[: self.states]]
            turn = partial(_reverse_steps, lengths) if back else lambda v: v
            y, *last = self._run(direction, turn(x) @ w[d].T + input_bias, init, lengths)
            runs.append([turn(y), *last])
        outputs, *finals = zip(*runs, strict=True)
        y, states = bo.stack(outputs, 1), [bo.stack(final, int(batch_first)) for final in finals]
        return [bo.moveaxis(y, 2, 0) if batch_first else y, *states]

    def _run(
        self, direction: _Direction, x: Value, init: Sequence[Value], lengths: Value | None
    ) -> list[Value]:
        """Every step's output, and the last state."""

        def step(t: Value, state: list[Value]) -> tuple[list[Value], list[Value]]:
            after = self.step(direction, x[t], *state)
            if lengths is None:
                return after, after[:1]
            live = (t < bo.cast(lengths, "int64"))[:, None]
            kept = [bo.where(live, new, old) for new, old in zip(after, state, strict=True)]
            return kept, [bo.where(live, after[0], 0)]

        last, (y,) = iterate(step, init, bo.shape(x)[0])
        if lengths is not None:  # As in ONNX Runtime, an empty sequence ends in zeros.
            last = [bo.where((lengths > 0)[:, None], state, 0) for state in last]
        return [bo.reshape(y, [bo.shape(x)[0], *bo.shape(init[0])]), *last]


def _reverse_steps(lengths: Value | None, x: Value) -> Value:
    if lengths is None:
        return bo.flip(x, 0)
    return reverse_sequence(x, lengths, batch_axis=1, time_axis=0)


def _rule(cell: _Cell, variant: Any = lambda node: False) -> Rule:
    directions = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    return Rule(
        cell,
        ignore=["hidden_size"],  # The weights' shapes say the same.
        backwards=choice("direction", directions, "forward"),
        batch_first=flag("layout"),
        activations=partial(_activations, cell.activations),
        clip=attribute("clip", None),
        variant=variant,
    )


RULES: Final = {
    "GRU": _rule(_Cell(_gru, 1, ("Sigmoid", "Tanh")), flag("linear_before_reset")),
    "LSTM": _rule(_Cell(_lstm, 2, ("Sigmoid", "Tanh", "Tanh")), flag("input_forget")),
    "RNN": _rule(_Cell(_rnn, 1, ("Tanh",))),
}
