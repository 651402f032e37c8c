"""The commands and their options. Spark is imported only by the commands that need it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

import bigops
from bigops.cli.errors import brief_errors
from bigops.cli.inspection import describe, report
from bigops.cli.request import FORMATS, Request
from bigops.storage import replacing

_FORMAT = click.Choice(FORMATS, case_sensitive=False)


def _pairs(*names: str, metavar: str, help: str, alone: bool = False) -> Callable[[Any], Any]:
    """A repeatable KEY=VALUE option, as a dictionary. With `alone`, KEY means KEY=KEY."""

    def parse(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for key, equals, value in (text.partition("=") for text in given):
            if not key or not (equals or alone):
                raise click.BadParameter(f"{key + equals + value!r} is not of the form {metavar}.")
            if key in found:
                raise click.BadParameter(f"{key!r} is given twice.")
            found[key] = value if equals else key
        return found

    return click.option(*names, metavar=metavar, help=help, multiple=True, callback=parse)


_conf = _pairs(
    "--conf", metavar="KEY=VALUE", help="A Spark setting, such as spark.master=local[4]."
)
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
    type=click.Choice(["auto", "catalyst", "arrow", "pandas"]),
    default="auto",
    help="Where the graph runs. All give the same results.",
)
@click.option("--overwrite", is_flag=True, help="Replace OUTPUT, once the new one is whole.")
@click.option("--input-format", type=_FORMAT, help="Default: by the extension.")
@click.option("--output-format", type=_FORMAT, help="Default: by the extension, or else Parquet.")
@_pairs("--option", "read_options", metavar="KEY=VALUE", help="An option of Spark's reader.")
@_pairs("--write-option", "write_options", metavar="KEY=VALUE", help="An option of its writer.")
@click.option(
    "--skip-rows",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="The rows above a CSV file's header, not counting blank lines.",
)
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark in text numbers.")
@click.option(
    "--thousands", type=click.Choice([",", ".", " ", "'"]), metavar="MARK", help="Their group mark."
)
@click.option("--progress/--no-progress", default=None, help="Default: a bar on a terminal only.")
@_conf
@_verbose
def run(conf: dict[str, str], verbose: bool, **options: Any) -> None:
    """Score the rows of INPUT with MODEL, and write them to OUTPUT.

    MODEL is a saved graph, an ONNX model, a GraphDef or a SavedModel. INPUT is a file, a folder or
    a pattern of Parquet, CSV or JSON Lines.
    """
    with brief_errors(verbose):
        from bigops.cli.scoring import score
        from bigops.cli.session import spark_session

        request = Request(**options)
        graph = bigops.load(request.model).select(request.outputs or None)
        with spark_session(conf, verbose) as spark:
            click.echo(score(spark, graph, request))


@main.command()
@click.argument("model")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also draw the graph in this .svg file.",
)
def inspect(model: str, plot: Path | None) -> None:
    """Print MODEL's inputs, outputs and operators, and whatever bigops cannot run."""
    if plot and plot.suffix.lower() != ".svg":
        raise click.BadParameter(
            "the picture is SVG, so end its name in .svg.", param_hint="--plot"
        )
    with brief_errors():
        description = describe(model)
        click.echo(report(description))
        if description.unsupported:
            raise click.ClickException(f"{model} cannot be imported. See the list above.")
        if plot:
            with replacing(plot) as scratch:
                scratch.write_text(bigops.load(model)._repr_svg_(), "utf-8")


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
        from bigops.cli.demo import demonstrate
        from bigops.cli.session import spark_session

        with spark_session(conf, verbose) as spark:
            graph = demonstrate(spark, rows)
        if save:
            graph.save(save)
