"""Options and output that several commands share."""

import os
from collections.abc import Callable
from typing import Any

import click

from imgpack.cli.help import under
from imgpack.errors import printable
from imgpack.options import BOX_FORMATS, DRAWN_ON, LABEL_TYPES, MASK_CHANNELS, MAX_PIXELS, PIXELS, default_name


def _by_name(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> Any:
    """From WHERE, or from several NAME=WHERE."""
    named = {}
    for text in texts:
        name, is_named, where = text.partition("=")
        if not is_named or os.path.exists(text) or not name.isidentifier():
            name = default_name(str(parameter.name), text)
            where = text
        if name in named:
            raise click.BadParameter(f"two are called {name!r}. Give each a name: NAME=WHERE.")
        named[name] = where
    return named or None


_labels = under("Reading labels")
_classes = under("Reading classes")
_fields = under("Reading boxes, masks, captions and arrays")
_images = under("Reading images")
_storage = under("Indexes and caching")


def _field_option(flag: str, help: str) -> Any:
    text = f"{help} Repeat the option with a NAME for each further field."
    return _fields(flag, multiple=True, callback=_by_name, metavar="[NAME=]WHERE", help=text)


def class_map_option(option: Callable[..., Any]) -> Any:
    """`option` gives the heading, which differs between commands."""
    return option(
        "--class-map",
        multiple=True,
        callback=lambda context, parameter, texts: ",".join(texts) or None,
        metavar="MAP",
        help="Rename, merge or drop classes and mask values. Give a table with an old and a new column, or pairs "
        "such as van=car,bus=none or 255=1. You can repeat this option.",
    )


_OPEN_OPTIONS = (
    _labels(
        "--labels",
        metavar="FILE",
        help="Take labels from this table, which may be CSV, TSV, JSON, Parquet, or lines of `path label`.",
    ),
    _labels(
        "--no-labels",
        is_flag=True,
        help="Read the images without labels, even if they are in class folders or have a label column.",
    ),
    _labels(
        "--id-column",
        metavar="NAME",
        help="Take each image's file name or id from this column of a table.  [default: guessed]",
    ),
    _labels(
        "--label-column",
        metavar="NAME[,NAME...]",
        help="Take labels from these columns of a table. Give '' if it has no labels.  [default: guessed]",
    ),
    _labels("--label-separator", metavar="TEXT", help="Split a cell that holds several labels at this text."),
    _labels(
        "--label-type",
        type=click.Choice(LABEL_TYPES),
        help="Read labels as class numbers (class), class names (name) or regression targets (number)."
        "  [default: guessed]",
    ),
    _labels(
        "--label-key", metavar="NAME", help="Take labels from this column of another tool's files.  [default: guessed]"
    ),
    _labels(
        "--label-base",
        type=click.IntRange(0, 1),
        metavar="0|1",
        help="Say whether class numbers or mask values start from 0 or from 1. With 1, imgpack subtracts 1 "
        "from each, and a 0 in a mask becomes 255.",
    ),
    _labels(
        "--blank-label",
        metavar="VALUE",
        help="Read a blank label cell as this value."
        "  [default: the image is rejected; in columns of mostly blank flags, 0]",
    ),
    _labels(
        "--decimal",
        type=click.Choice([".", ","]),
        help="Read this as the decimal mark in tables, and the other mark as the thousands separator.",
    ),
    _labels(
        "--encoding",
        metavar="NAME",
        help="Read tables and class lists in this text encoding, such as cp1252.  [default: utf-8]",
    ),
    _classes(
        "--classes",
        metavar="FILE",
        help="Number the classes in this order. Give a file of names, a pack, or names separated by commas."
        "  [default: sorted by name]",
    ),
    class_map_option(_classes),
    _classes(
        "--numeric-classes",
        is_flag=True,
        help="Use folder names as class numbers, so that a folder called 10 is class 10.",
    ),
    _classes(
        "--class-depth",
        type=int,
        metavar="N",
        help="Name an image's class after the first N folders of its path. With -1, use only the folder that holds "
        "the image.  [default: guessed]",
    ),
    _fields(
        "--annotations",
        multiple=True,
        callback=lambda context, parameter, paths: list(paths) or None,
        metavar="WHERE",
        help="Read bounding boxes, instance masks and keypoints from a COCO JSON file, a VOC, YOLO or LabelMe "
        "folder, a data.yaml, a table, or a column of another tool's files. You can repeat this option.",
    ),
    _fields(
        "--box-format",
        type=click.Choice(BOX_FORMATS),
        help="Read a bounding box as two corners (xyxy), as a corner and a size (xywh), or as a centre and a size "
        "(cxcywh).  [default: from the file's format or column names]",
    ),
    _fields(
        "--drawn-on",
        type=click.Choice(DRAWN_ON),
        help="Say whether the annotations were drawn after the image's EXIF rotation (upright) or before it (stored).",
    ),
    _field_option(
        "--masks",
        help="Read each image's segmentation mask or depth map from a folder, a glob pattern, or a column of "
        "another tool's files.",
    ),
    _fields(
        "--mask-colours", metavar="FILE", help="Turn colour masks into classes with this table of each class's colour."
    ),
    _fields(
        "--mask-channel",
        type=click.Choice(MASK_CHANNELS),
        help="Take the mask values from this channel of the mask files.",
    ),
    _fields(
        "--mask-threshold", type=float, metavar="N", help="Turn mask values above N into 1, and all others into 0."
    ),
    _field_option(
        "--pairs",
        help="Read a second image for each sample from a folder, a glob pattern, or a column of another tool's files.",
    ),
    _field_option(
        "--captions", help="Read captions from a table, a folder of .txt files, or a column of another tool's files."
    ),
    _field_option(
        "--arrays",
        help="Read an array for each image from a folder or glob pattern of .npy files, or from a column of another "
        "tool's files.",
    ),
    _fields(
        "--drop-fields",
        multiple=True,
        callback=lambda context, parameter, texts: ",".join(texts) or None,
        metavar="NAME[,NAME...]",
        help="Leave out these fields, such as keypoints or masks. Dropping boxes leaves out the objects altogether.",
    ),
    _images(
        "--image-key", metavar="NAME", help="Take images from this column of another tool's files.  [default: guessed]"
    ),
    _images(
        "--pixels",
        type=click.Choice(PIXELS),
        help="Decode images to 8-bit RGB (rgb), or keep their own bands and bit depth (native)."
        "  [default: rgb, or what a pack was made with]",
    ),
    _images("--bands", metavar="N[,N...]", help="With native pixels, read only these bands. The first band is 0."),
    _images("--nodata", type=float, metavar="N", help="With native pixels, treat this pixel value as missing data."),
    _images(
        "--max-pixels",
        type=int,
        metavar="N",
        help="Refuse images with more than N pixels. For a tiled TIFF, this limits how much is decoded at once."
        f"  [default: {MAX_PIXELS}]",
    ),
    _storage(
        "--index-dir",
        metavar="DIR",
        help="Use this folder for the index that `imgpack index` saves.  [default: the user's cache folder]",
    ),
    _storage("--cache-dir", metavar="DIR", help="Cache data from a URL or a slow disk in this folder."),
    _storage("--cache-size", metavar="SIZE", help="Limit the cache to this size.  [default: 50GB]"),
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
