"""Keeping an operator whole: as a composite node, whose definition is what its rule built."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from bigops.core.function import Function, ancestors, copy
from bigops.core.ir import Value
from bigops.core.leaves import constant_value, placeholder, weight_name
from bigops.primitives.control.composite import NEW_AXIS, BatchAxis, composite

_MOST_INSIDE: Final = 64  # Elements of a constant that a definition holds, and does not take.


@dataclass(frozen=True)
class Form:
    """An operator as ONNX Runtime runs it on many rows at once.

    inputs: each with its batch axis. An omitted one is None.
    outputs: the batch axis of each result.
    """

    op: str
    inputs: Sequence[tuple[Value | None, BatchAxis]]
    outputs: Sequence[int]
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def fits(self) -> bool:
        """Whether each batch axis is there, and has size 1."""
        return all(
            x is None or axis is None or axis == NEW_AXIS or x.shape[axis : axis + 1] == (1,)
            for x, axis in self.inputs
        )


def lead(*tensors: Value, axis: int | None = None) -> int:
    """The batch axis of an operator that treats leading axes alike, and works from `axis` on."""
    spare = all(x.shape[:1] == (1,) and (axis is None or axis % x.ndim) for x in tensors)
    return 0 if spare else NEW_AXIS


def kept_whole(form: Form, results: Sequence[Value], mark: int) -> Sequence[Value]:
    """One node in place of those made since the serial number `mark`, which gave `results`."""
    nodes = ancestors(results, lambda value: value.node.serial < mark)
    if not form.fits or any(y.node.serial < mark or not y.node.inputs for y in results):
        return results
    given = [(i, x, axis) for i, (x, axis) in enumerate(form.inputs) if x is not None]
    operands = [x for _, x, _ in given]
    params = [placeholder(x.type) for x in operands]
    env = {x: param for x, param in zip(operands, params, strict=True) if not _stays_inside(x)}

    def local(x: Value) -> Value:
        if x not in env and not _stays_inside(x):
            operands.append(x)
            params.append(env.setdefault(x, placeholder(x.type)))
        return env.get(x, x)

    for node in nodes:
        if node.inputs:
            env.update(zip(node.outputs, copy(node, list(map(local, node.inputs))), strict=True))
    return composite.bind(
        *operands,
        body=Function(tuple(params), tuple(env[y] for y in results)),
        op=form.op,
        attributes=tuple(
            (name, tuple(value) if isinstance(value, list) else value)
            for name, value in sorted(form.attributes.items())
        ),
        inputs=tuple((i, axis) for i, _, axis in given),
        outputs=tuple(form.outputs[: len(results)]),
    )


def _stays_inside(x: Value) -> bool:
    """Weights are operands, so that they are held once, and training reaches them."""
    array = constant_value(x)
    return array is not None and array.size <= _MOST_INSIDE and not weight_name(x)
