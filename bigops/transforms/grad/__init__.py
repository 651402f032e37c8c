"""Reverse-mode differentiation. A gradient is an ordinary graph."""

from bigops.transforms.grad.api import backward, grad, pooled_grad, vjp
from bigops.transforms.grad.views import as_view

__all__ = ["as_view", "backward", "grad", "pooled_grad", "vjp"]
