"""Reducing a DataFrame, for the driver's passes and for training."""
