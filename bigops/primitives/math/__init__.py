"""Arithmetic, products, reductions and sliding windows."""
