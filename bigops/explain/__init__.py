"""Showing what a graph does: as text, as a picture, and for one row."""
