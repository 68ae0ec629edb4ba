"""Options and output that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from imgpack.errors import printable
from imgpack.options import MAX_PIXELS

_OPEN_OPTIONS = (
    click.option("--labels", metavar="FILE", help="Label table: CSV, TSV, JSON Lines, Parquet or `path label` lines."),
    click.option("--id-column", metavar="NAME", help="The table's column that names the image."),
    click.option("--label-column", metavar="NAME[,NAME...]", help="The table's column, or columns, with the label."),
    click.option("--label-separator", metavar="TEXT", help="What stands between several labels in one cell."),
    click.option("--classes", metavar="FILE", help="Class order: a file of names, a pack, or names between commas."),
    click.option("--numeric-classes", is_flag=True, help="A folder called 10 is class 10."),
    click.option("--image-key", metavar="NAME", help="In another tool's file, the field with the image."),
    click.option("--label-key", metavar="NAME", help="In another tool's file, the field with the label."),
    click.option("--label-base", type=click.IntRange(0, 1), help="The number that such a file's labels start from."),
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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
