"""Errors as a few lines in the command line's terms, with no traceback and no warnings."""

from __future__ import annotations

import logging
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import click

from bigops.core.errors import BigOpsError


@contextmanager
def brief_errors(verbose: bool = False) -> Iterator[None]:
    if verbose:
        yield
        return
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.simplefilter("ignore")
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()  # PySpark logs an error's whole stack before raising it.
        try:
            yield
        except BigOpsError as error:
            raise click.ClickException(_with_options(str(error))) from None
        except Exception as error:
            if type(error).__module__.partition(".")[0] not in ("py4j", "pyspark"):
                raise
            raise click.ClickException(_spark_message(error)) from None


def _with_options(message: str) -> str:
    """The library's advice, with its keyword arguments as options."""
    return re.sub(
        r"""\b(on_error|engine)=["'](\w+)["']""",
        lambda found: f"--{found[1].replace('_', '-')} {found[2]}",
        message,
    )


def _spark_message(error: Exception) -> str:
    """What Spark says first, and the cause at the bottom of its chain."""
    text = str(error).strip() or type(error).__name__
    chain = re.findall(r"^(?:: |Caused by: )(?:[\w$]+\.)+(.*)", text, re.M)
    python = re.findall(r"^[\w.]+(?:Error|Exception): .*", text.partition("Traceback")[2], re.M)
    found = python[-1:] or chain[:1] + chain[-1:] or text.splitlines()[:1]
    lines = [textwrap.shorten(line, 400, placeholder=" ...") for line in dict.fromkeys(found)]
    return "\n".join(["Spark failed. Pass --verbose for its whole report.", *lines])
