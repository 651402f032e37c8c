"""The one primitive that means something else while ``bo.fit`` runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Final, NamedTuple

from bigops.core.errors import GraphError, check_choice
from bigops.core.function import Function, bodies
from bigops.core.ir import Node, Primitive
from bigops.core.types import FLOAT, TensorType, same_dtype

CUMULATIVE: Final = -1.0  # As a momentum: the running statistics are the mean of all batches'.
# How many further operands each role takes. A module has one for each of its names.
_OPERANDS: Final = {"dropout": 0, "statistic": 1, "batch_norm": 5, "padding": 1, "module": 0}


def _training_type(
    x: TensorType, *rest: TensorType, role: str, rate: float = 0.0, **attrs: Any
) -> TensorType:
    check_choice("role", role, tuple(_OPERANDS))
    if role != "module":
        same_dtype(x, *rest[: role == "statistic"], among=FLOAT)
    count = _OPERANDS[role] + len(attrs.get("names", ()))
    if len(rest) != count or (role == "statistic" and rest[0].shape != x.shape):
        raise GraphError(f"a {role} cannot take {', '.join(map(str, (x, *rest)))}.")
    if not 0 <= rate < 1:
        raise GraphError(f"the rate is at least 0 and less than 1, not {rate}.")
    return x


# Its first operand, which `simplify` puts in its place. The roles during training:
# dropout: zeroes elements at `rate`. With `axes`, only so many leading axes have their own draws.
# statistic: the mean over the rows of the second operand.
# batch_norm: PyTorch's, of x with its channels on axis 1. The further operands are x, the scale,
#     the bias, the running mean and the running variance.
# padding: no gradient passes where the second operand, which lacks the last axis, is true.
# module: still the first operand. The others are the `state_dict` of an imported module.
in_training: Final = Primitive(
    "in_training",
    _training_type,
    gradient=lambda g, out, x, *rest, **_: (g, *[None] * len(rest)),
    evaluate=lambda batch, x, *rest, **_: (x,),
    sets_level=True,
)


def role_of(node: Node) -> str | None:
    return node.attrs["role"] if node.primitive is in_training else None


class ModuleWeight(NamedTuple):
    """An entry of a module's ``state_dict``. Tied entries have one node.

    kind: ``"trained"``, ``"sparse"``, ``"pretrained"``, ``"frozen"`` or ``"buffer"``.
    problem: why the module cannot be trained as PyTorch would, if it cannot.
    """

    name: str
    node: Node
    kind: str
    problem: str


def module_weights(function: Function, outer: Any = None) -> Iterator[ModuleWeight]:
    """A body takes Parameters as operands, and `outer` has the values behind its own."""
    for node in function.nodes:
        inputs = [(outer or {}).get(value, value) for value in node.inputs]
        if role_of(node) == "module":
            entries = zip(node.attrs["names"], inputs[1:], node.attrs["kinds"], strict=True)
            for name, value, kind in entries:
                yield ModuleWeight(name, value.node, kind, node.attrs["problem"])
        for body in bodies(node):
            passed = zip(reversed(body.params), reversed(inputs), strict=False)
            yield from module_weights(body, dict(passed))
