"""Deciding where each part of a function runs. Nothing here needs Spark."""
