"""ND4J's backward operations, under their familiar names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.table import T, Table
from bigops.modules import Operation
from bigops.ops.control import If
from bigops.ops.elementwise import Maximum
from bigops.transforms.grad import backward

__all__ = ["IfDerivative", "MaximumBp"]


@dataclass(frozen=True)
class MaximumBp(Operation):
    """``T(x, y, gradient)`` to the gradients of x and y, each summed back to its shape.

    `ties` is ``"split"`` (PyTorch, JAX), ``"first"`` (TensorFlow, BigDL) or ``"both"`` (ND4J).

    >>> dx, dy = MaximumBp().forward(T([1.0, 5.0, 3.0], 3.0, [1.0, 1.0, 1.0]))
    >>> dx.tolist(), float(dy)
    ([0.0, 1.0, 0.5], 1.5)
    """

    ties: str = "split"

    def build(self, x: Value, y: Value, gradient: Value) -> Any:
        return backward(Maximum(ties=self.ties), T(x, y), gradient)


@dataclass(frozen=True)
class IfDerivative(Operation):
    """``T(pred, *operands, gradient)`` to the operands' gradients, by the branch `pred` names.

    It takes the `If`, or its two branches. One operand gives a tensor, and several a Table. The
    result can be differentiated again.

    >>> from bigops import nn
    >>> IfDerivative(nn.ReLU(), nn.Tanh()).forward(T(True, [-1.0, 2.0], [5.0, 5.0])).tolist()
    [0.0, 5.0]
    """

    then_branch: Any
    else_branch: Any = None

    def build(self, pred: Value, *entries: Any) -> Any:
        if len(entries) < 2:
            raise GraphError("takes T(pred, *operands, gradient), with at least one operand.")
        whole = self.else_branch is None
        if whole and not isinstance(self.then_branch, If):
            raise GraphError("give it an ops.If, or both branches.")
        forward = self.then_branch if whole else If(self.then_branch, self.else_branch)
        _, *gradients = backward(forward, T(pred, *entries[:-1]), entries[-1])
        return gradients[0] if len(gradients) == 1 else Table(gradients)
