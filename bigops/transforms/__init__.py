"""Rewrites from Function to Function."""
