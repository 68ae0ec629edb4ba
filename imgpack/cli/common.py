"""Options and output that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from imgpack.errors import printable
from imgpack.options import LABEL_TYPES, MAX_PIXELS

_OPEN_OPTIONS = (
    click.option("--labels", metavar="FILE", help="Label table: CSV, TSV, JSON, Parquet or `path label` lines."),
    click.option("--no-labels", is_flag=True, help="Give the images no labels, whatever the folders or fields say."),
    click.option("--id-column", metavar="NAME", help="The table's column that names the image."),
    click.option("--label-column", metavar="NAME[,NAME...]", help="The table's label columns; '' for none."),
    click.option("--label-separator", metavar="TEXT", help="What stands between several labels in one cell."),
    click.option("--label-type", type=click.Choice(LABEL_TYPES), help="Class numbers, names, or numbers to predict."),
    click.option("--blank-label", metavar="VALUE", help="What a blank label cell means.  [default: a rejection]"),
    click.option(
        "--decimal", type=click.Choice([".", ","]), help="The table's decimal mark; the other parts thousands."
    ),
    click.option("--encoding", metavar="NAME", help="Of the table and class list, such as cp1252.  [default: utf-8]"),
    click.option("--classes", metavar="FILE", help="Class order: a file of names, a pack, or names between commas."),
    click.option("--numeric-classes", is_flag=True, help="A folder called 10 is class 10."),
    click.option("--class-depth", type=int, metavar="N", help="The first N folders name the class; -1, the innermost."),
    click.option("--image-key", metavar="NAME", help="In another tool's file, the field with the image."),
    click.option("--label-key", metavar="NAME", help="In another tool's file, the field with the label."),
    click.option("--label-base", type=click.IntRange(0, 1), help="The number that the labels start from."),
    click.option("--index-dir", metavar="DIR", help="Where `imgpack index` keeps the index.  [default: a cache]"),
    click.option("--cache-dir", metavar="DIR", help="Keep what is read from a URL or a slow path here."),
    click.option("--cache-size", metavar="SIZE", help="The cache's limit.  [default: 50GB]"),
    click.option("--max-pixels", type=int, metavar="N", help=f"Refuse larger images.  [default: {MAX_PIXELS}]"),
)


def open_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `imgpack.open`."""
    for option in reversed(_OPEN_OPTIONS):
        command = option(command)
    return command


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Without those left unset, so that the library's defaults apply."""
    return {name: value for name, value in options.items() if value is not None}


def say(line: str = "", err: bool = False) -> None:
    """Print one line, in which users' text stays text."""
    click.echo(printable(line), err=err)


def reading_lines(reading: dict[str, str]) -> list[tuple[str, str]]:
    """How a source was read: a title and a text for each line."""
    return [(name.replace("_", " ").capitalize(), text) for name, text in reading.items()]
