"""Builders of classical models, which the importers share."""
