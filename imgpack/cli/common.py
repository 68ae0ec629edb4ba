"""Options and output that several commands share."""

import os
from collections.abc import Callable
from typing import Any

import click

from imgpack.errors import printable
from imgpack.options import BOX_FORMATS, DRAWN_ON, LABEL_TYPES, MASK_CHANNELS, MAX_PIXELS, PIXELS, default_name


def _by_name(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> Any:
    """From WHERE, or from several NAME=WHERE."""
    named = {}
    for text in texts:
        name, is_named, where = text.partition("=")
        if not is_named or os.path.exists(text) or not name.isidentifier():
            name, where = default_name(str(parameter.name), text), text
        if name in named:
            raise click.BadParameter(f"two are called {name!r}. Give each a name: NAME=WHERE.")
        named[name] = where
    return named or None


def _field_option(flag: str, text: str) -> Any:
    return click.option(flag, multiple=True, callback=_by_name, metavar="[NAME=]WHERE", help=text)


class_map_option = click.option(
    "--class-map",
    multiple=True,
    callback=lambda context, parameter, texts: ",".join(texts) or None,
    metavar="MAP",
    help="Rename, merge or drop classes and mask values: a table of two columns, or such as 255=1 or van=car,bus=none.",
)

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
    class_map_option,
    click.option("--numeric-classes", is_flag=True, help="A folder called 10 is class 10."),
    click.option("--class-depth", type=int, metavar="N", help="The first N folders name the class; -1, the innermost."),
    click.option("--image-key", metavar="NAME", help="In another tool's file, the field with the image."),
    click.option("--label-key", metavar="NAME", help="In another tool's file, the field with the label."),
    click.option("--label-base", type=click.IntRange(0, 1), help="The number that labels or mask values start from."),
    click.option(
        "--annotations",
        multiple=True,
        callback=lambda context, parameter, paths: list(paths) or None,
        metavar="WHERE",
        help="Objects: COCO's JSON, a VOC, YOLO or LabelMe folder, a data.yaml, a table or a field. May be repeated.",
    ),
    click.option("--box-format", type=click.Choice(BOX_FORMATS), help="What a box's numbers are, if no name says."),
    click.option(
        "--drawn-on", type=click.Choice(DRAWN_ON), help="Objects fit the picture after or before its EXIF turn."
    ),
    _field_option("--masks", "A folder, pattern or field with each image's mask or depths. May be repeated."),
    click.option("--mask-colours", metavar="FILE", help="Each class's colour, for masks that are in colour."),
    click.option("--mask-channel", type=click.Choice(MASK_CHANNELS), help="The channel that holds the masks' numbers."),
    click.option("--mask-threshold", type=float, metavar="N", help="Mask values above this become 1, and the rest 0."),
    _field_option("--pairs", "A folder, pattern or field with a second picture for each image. May be repeated."),
    _field_option("--captions", "A table, a folder of .txt files, or a field. May be repeated."),
    _field_option("--arrays", "A folder or pattern of .npy files, or a field. May be repeated."),
    click.option(
        "--drop-fields",
        multiple=True,
        callback=lambda context, parameter, texts: ",".join(texts) or None,
        metavar="NAME[,NAME...]",
        help="Fields to leave out, such as keypoints or masks. With boxes, whole objects go.",
    ),
    click.option("--pixels", type=click.Choice(PIXELS), help="8-bit RGB, or each picture's own bands and numbers."),
    click.option("--bands", metavar="N[,N...]", help="With native pixels: the bands to read, numbered from 0."),
    click.option("--nodata", type=float, metavar="N", help="With native pixels: the value that means no data."),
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
