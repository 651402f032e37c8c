"""Branches, loops, nulls, and nodes that run other code."""
