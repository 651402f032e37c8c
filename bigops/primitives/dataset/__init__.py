"""Reductions over all the rows of a dataset."""
