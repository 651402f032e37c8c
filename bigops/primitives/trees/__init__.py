"""Tree ensembles and their Shapley values."""
