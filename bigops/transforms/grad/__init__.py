"""Reverse-mode differentiation. A gradient is an ordinary graph."""

from bigops.transforms.grad.api import backward, grad, pooled_grad, vjp

__all__ = ["backward", "grad", "pooled_grad", "vjp"]
