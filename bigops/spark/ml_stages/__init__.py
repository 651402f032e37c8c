"""Spark ML's own stages: running those that an import does not compile, and probing the others."""
