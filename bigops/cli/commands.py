"""The commands and their options. Spark is imported only by the commands that need it."""

from __future__ import annotations

import functools
import importlib
import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

import bigops
from bigops.cli.errors import brief_errors
from bigops.cli.inspection import describe, report
from bigops.cli.models import fetch_model, hash_model, load_model
from bigops.cli.request import FORMATS, OUTPUT_FORMATS, Request
from bigops.core.signature import MISSING
from bigops.planner.settings import ENGINES
from bigops.storage import replace_file


def _pairs(*names: str, metavar: str, help: str, alone: bool = False) -> Callable[[Any], Any]:
    """A repeatable KEY=VALUE option, as a dictionary. With `alone`, a bare KEY has None."""

    def parse(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
        found: dict[str, str | None] = {}
        for key, equals, value in (text.partition("=") for text in given):
            if not key or not (equals or alone):
                raise click.BadParameter(f"{key + equals + value!r} is not of the form {metavar}.")
            if key in found:
                raise click.BadParameter(f"{key!r} is given twice.")
            found[key] = value if equals else None
        return found

    return click.option(*names, metavar=metavar, help=help, multiple=True, callback=parse)


def _parse_value(text: str) -> Any:
    """A number, a boolean or a list as JSON writes them. Anything else is text."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def _require_spark() -> None:
    importlib.import_module("bigops.spark")  # It says what to install if there is no PySpark.


_conf = _pairs(
    "--conf", metavar="KEY=VALUE", help="A Spark setting, such as spark.master=local[4]."
)
_trust = click.option("--trust", is_flag=True, help="Open a pickle, which runs the code in it.")
_verbose = click.option("--verbose", is_flag=True, help="Show Spark's log and whole tracebacks.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(bigops.__version__, prog_name="bigops")
def main() -> None:
    """Tensor dataflow graphs on Apache Spark."""


@main.command()
@click.argument("model")
@click.argument("source", metavar="INPUT")
@click.argument("target", metavar="OUTPUT")
@_pairs(
    "-i",
    "--input",
    "inputs",
    metavar="NAME=COLUMNS",
    help="The column that feeds an input. Several make a tensor: a,b,c or a:c or 'p*'.",
)
@_pairs(
    "-o",
    "--output",
    "outputs",
    metavar="NAME[=COLUMN]",
    help="An output or inner layer to write, and its column. Default: all outputs.",
    alone=True,
)
@click.option(
    "-k",
    "--keep",
    metavar="COLUMNS",
    multiple=True,
    help="The input's columns to keep, or '' for none. Default: all.",
)
@click.option(
    "--on-error",
    type=click.Choice(["raise", "null"]),
    default="raise",
    help="Stop at a bad row (default), or give it null outputs and a message in _error.",
)
@click.option(
    "--engine",
    type=click.Choice(ENGINES),
    default="auto",
    help="Where the graph runs. All give the same results.",
)
@click.option(
    "--missing",
    type=click.Choice(MISSING),
    help="What a missing number is to the model: null, which gives null, or NaN. Default: its own.",
)
@click.option("--attributions", is_flag=True, help="Also write each feature's contribution.")
@click.option("--attributions-of", metavar="OUTPUT", help="The same, for this one of the outputs.")
@_trust
@_pairs("--model-option", metavar="KEY=VALUE", help="An option of bo.load, such as max_length=128.")
@click.option("--overwrite", is_flag=True, help="Replace OUTPUT, once the new one is whole.")
@click.option("--partition-by", metavar="COLUMNS", multiple=True, help="Partition OUTPUT by these.")
@click.option(
    "--checkpoint",
    metavar="FOLDER",
    help="Score only the files or commits that this folder has not seen, and add them to OUTPUT.",
)
@click.option(
    "--input-format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="Default: a table's own, or by the extension.",
)
@click.option(
    "--output-format",
    type=click.Choice(OUTPUT_FORMATS, case_sensitive=False),
    help="Default: a table's own, or by the extension, or else Parquet.",
)
@_pairs("--option", "read_options", metavar="KEY=VALUE", help="An option of Spark's reader.")
@_pairs("--write-option", "write_options", metavar="KEY=VALUE", help="An option of its writer.")
@click.option(
    "--skip-rows",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="The rows above a CSV header, not counting blank lines. Default: its titles.",
)
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark in text numbers.")
@click.option(
    "--thousands", type=click.Choice([",", ".", " ", "'"]), metavar="MARK", help="Their group mark."
)
@click.option("--progress/--no-progress", default=None, help="Default: a bar on a terminal only.")
@click.option(
    "--remote",
    metavar="sc://HOST",
    envvar="SPARK_REMOTE",
    help="A Spark Connect server to run on. INPUT and OUTPUT are then its own.",
)
@_conf
@_verbose
def run(
    conf: dict[str, str],
    remote: str | None,
    verbose: bool,
    trust: bool,
    model_option: dict[str, str],
    attributions: bool,
    attributions_of: str | None,
    **options: Any,
) -> None:
    """Score the rows of INPUT with MODEL, and write them to OUTPUT.

    MODEL is a saved graph, a file or folder of ONNX, TensorFlow, XGBoost, LightGBM, CatBoost,
    Spark ML, MLflow or Hugging Face, hf://owner/name, models:/name@alias, or a pickle. INPUT is a
    file, a folder or a pattern of Parquet, ORC, CSV, JSON Lines or images. INPUT and OUTPUT may be
    the folder of a Delta or Iceberg table, or table:NAME.
    """
    if clash := {"trust", "path"}.intersection(model_option):
        raise click.UsageError(f"{min(clash)} is no --model-option. Use MODEL and --trust.")
    with brief_errors(verbose), ExitStack() as stack:
        _require_spark()
        from bigops.cli.run_job import score
        from bigops.cli.session import spark_session

        request = Request(**options)
        has_tables = bool(request.source_table or request.target_table)
        session = spark_session(conf, verbose, has_tables, remote)
        start = functools.cache(lambda: stack.enter_context(session))
        chosen = {key: _parse_value(text) for key, text in model_option.items()}
        model, digest = request.model, ""
        if request.checkpoint:  # An alias may move, so the copy that is hashed is the one loaded.
            model = stack.enter_context(fetch_model(model, start))
        graph = load_model(model, start, trust=trust, **chosen)
        if request.checkpoint:
            choices = chosen, request.inputs, request.outputs, request.missing
            digest = hash_model(model, graph, [*choices, attributions_of or attributions])
        outputs = {name: column or name for name, column in request.outputs.items()}
        if attributions or attributions_of:
            graph = bigops.attributions(graph, attributions_of)
            if outputs:
                outputs.setdefault("contributions", "contributions")
        graph = graph.select(outputs or None)
        click.echo(score(start(), graph, request, digest))


@main.command()
@click.argument("model")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also draw the graph in this .svg file.",
)
@_trust
@_conf
def inspect(model: str, plot: Path | None, trust: bool, conf: dict[str, str]) -> None:
    """Print MODEL's inputs, outputs and operators, and whatever bigops cannot run."""
    if plot and plot.suffix.lower() != ".svg":
        raise click.BadParameter(
            "the picture is SVG, so end its name in .svg.", param_hint="--plot"
        )
    with brief_errors(), ExitStack() as stack:

        @functools.cache
        def start() -> None:
            _require_spark()
            from bigops.cli.session import spark_session

            stack.enter_context(spark_session(conf))

        path = stack.enter_context(fetch_model(model, start))
        opened = functools.cache(lambda: load_model(path, start, trust=trust))
        description, library_steps = describe(path, opened)
        click.echo(report(description, library_steps))
        if description.unsupported:
            raise click.ClickException(f"{model} cannot be imported. See the list above.")
        if plot:
            if not (picture := opened()._repr_svg_()):
                raise click.ClickException("Stages that run in Spark cannot be drawn. Omit --plot.")
            with replace_file(plot) as scratch:
                scratch.write_text(picture, "utf-8")


@main.command()
@click.option(
    "--rows",
    type=click.IntRange(min=1),
    default=400_000,
    show_default=True,
    help="How many rows to time.",
)
@click.option("--save", type=click.Path(dir_okay=False), help="Save the graph in this file.")
@_conf
@_verbose
def demo(rows: int, save: str | None, conf: dict[str, str], verbose: bool) -> None:
    """Train a cascade on handwritten digits, score it on Spark, and time it beside pandas UDFs."""
    with brief_errors(verbose):
        _require_spark()
        from bigops.cli.demo import demonstrate
        from bigops.cli.session import spark_session

        with spark_session(conf, verbose) as spark:
            graph = demonstrate(spark, rows)
            if save:
                graph.save(save)
