"""The command line: ``bigops run``, ``bigops inspect`` and ``bigops demo``."""

from bigops.cli.commands import main

__all__ = ["main"]
