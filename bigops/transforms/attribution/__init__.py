"""Splitting a score among the features that it was computed from."""
