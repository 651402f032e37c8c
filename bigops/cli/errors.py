"""Errors as a few lines in the command line's terms, with no traceback, and notes."""

from __future__ import annotations

import logging
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Final

import click

from bigops.cli.request import NANOS_AS_LONG
from bigops.core.errors import BigOpsError

# The library's advice names keyword arguments.
_AS_OPTIONS: Final = {
    r'\bon_error="(\w+)"': r"--on-error \1",
    r'\b(engine|missing)="(\w+)"': r"--\1 \2",
    r"\bfallback=False": "--model-option fallback=false",
    r"\b(input|output)s=\{[^}]*\}": r"--\1 NAME=COLUMN",
}
# Spark's refusals of ordinary files, which do not say what to do.
_ADVICE: Final = {
    "TIMESTAMP(NANOS": "Spark has no nanosecond timestamps. To read them as integers, pass "
    f"--conf {NANOS_AS_LONG}=true.",
    "Relative path in absolute URI": "Spark cannot use a name with a colon. Choose another.",
}


def note(text: str) -> None:
    click.echo(text, err=True)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _show_warning(message: Warning | str, category: type[Warning], *_: object) -> None:
    note(_with_options(str(message)))


@contextmanager
def brief_errors(verbose: bool = False) -> Iterator[None]:
    if verbose:
        yield
        return
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("once", category=UserWarning, module=r"bigops\.")
        warnings.showwarning = _show_warning  # type: ignore[assignment]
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
    for keyword, option in _AS_OPTIONS.items():
        message = re.sub(keyword, option, message)
    return message


def _spark_message(error: Exception) -> str:
    """What Spark says first, and the cause at the bottom of its chain."""
    text = str(error).strip() or type(error).__name__
    chain = re.findall(r"^(?:: |Caused by: )(?:[\w$]+\.)+(.*)", text, re.M)
    python = re.findall(r"^[\w.]+: .*", text.partition("Traceback")[2], re.M)
    found = python[-1:] or chain[:1] + chain[-1:] or text.splitlines()[:1]
    lines = [textwrap.shorten(line, 400, placeholder=" ...") for line in dict.fromkeys(found)]
    lines += (advice for sign, advice in _ADVICE.items() if sign in text)
    return "\n".join(["Spark failed. Pass --verbose for its whole report.", *lines])
