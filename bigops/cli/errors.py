"""Errors as a few lines in the command line's terms, with no traceback, and notes."""

from __future__ import annotations

import json
import logging
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Final

import click

from bigops.cli.request import NANOS_AS_LONG
from bigops.core.errors import BigOpsError, Option

_OTHER_COLUMNS: Final = (
    "A table keeps its columns. Choose those with --keep and --output, or add the new ones with "
    "ALTER TABLE, or for Delta with --write-option mergeSchema=true."
)
_CHANGED_ROWS: Final = (
    "--checkpoint follows added rows only. To pass over the commits that change or delete rows, "
    "and over their rows, pass --option "
)
# Spark's refusals of ordinary files and tables, which do not say what to do.
_ADVICE: Final = {
    "TIMESTAMP(NANOS": "Spark has no nanosecond timestamps. To read them as integers, pass "
    f"--conf {NANOS_AS_LONG}=true.",
    "Relative path in absolute URI": "Spark cannot use a name with a colon. Choose another.",
    "A schema mismatch detected": _OTHER_COLUMNS,
    "Partition columns do not match": "A table keeps its partitions. Omit --partition-by.",
    "INSERT_COLUMN_ARITY_MISMATCH": _OTHER_COLUMNS,
    "INCOMPATIBLE_DATA_FOR_TABLE": _OTHER_COLUMNS,
    "not found in source schema": _OTHER_COLUMNS,
    "DELTA_SOURCE_TABLE_IGNORE_CHANGES": f"{_CHANGED_ROWS}skipChangeCommits=true.",
    "DELTA_SOURCE_IGNORE_DELETE": f"{_CHANGED_ROWS}skipChangeCommits=true.",
    "process overwrite snapshot": f"{_CHANGED_ROWS}streaming-skip-overwrite-snapshots=true.",
    "process delete snapshot": f"{_CHANGED_ROWS}streaming-skip-delete-snapshots=true.",
}


def note(text: str) -> None:
    click.echo(text, err=True)


def _show_warning(message: Warning | str, category: type[Warning], *_: object) -> None:
    note(str(message))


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
            raise click.ClickException(_word_error(error)) from None
        except Exception as error:
            if type(error).__module__.partition(".")[0] not in ("py4j", "pyspark"):
                raise
            raise click.ClickException(_spark_message(error)) from None


def list_causes(error: BaseException | None) -> list[BigOpsError]:
    """The error, and those of bigops that it was raised for."""
    return [error, *list_causes(error.__context__)] if isinstance(error, BigOpsError) else []


def _word_error(error: BigOpsError) -> str:
    message = str(error)
    for option in (option for cause in list_causes(error) for option in cause.options):
        message = message.replace(str(option), word_option(option))
    return message


def word_option(option: Option) -> str:
    name, value = option
    if name in ("inputs", "outputs"):
        return f"--{name[:-1]} NAME=COLUMN"
    if name in ("on_error", "engine", "missing"):
        return f"--{name.replace('_', '-')} {value}"
    if name.startswith("spark."):
        return f"--conf {name}={value}"
    return f"--model-option {name}={json.dumps(value)}"


def _spark_message(error: Exception) -> str:
    """What Spark says first, and the cause at the bottom of its chain."""
    text = str(error).strip() or type(error).__name__
    chain = re.findall(r"^(?:: |Caused by: )(?:[\w$]+\.)+(.*)", text, re.M)
    python = re.findall(r"^[\w.]+: .*", text.partition("Traceback")[2], re.M)
    found = python[-1:] or chain[:1] + chain[-1:] or text.splitlines()[:1]
    lines = [textwrap.shorten(line, 400, placeholder=" ...") for line in dict.fromkeys(found)]
    lines += (advice for sign, advice in _ADVICE.items() if sign in text)
    return "\n".join(["Spark failed. Pass --verbose for its whole report.", *lines])
