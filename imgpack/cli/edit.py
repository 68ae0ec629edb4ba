"""`imgpack edit`."""

from collections.abc import Sequence
from typing import Any

import click

import imgpack
from imgpack.cli.common import class_map_option, given, say
from imgpack.cli.help import command, under
from imgpack.errors import counted, listed
from imgpack.options import BOX_FORMATS, DRAWN_ON, LABEL_TYPES

_SHOWN = 10  # changes of each kind; a dry run lists them all

_changes = under("Changing samples")
_fields = under("Adding and removing fields, in a run of its own")
_reading = under("Reading the tables and annotations")


def _by_name(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str] | None:
    named = {name: where for name, _, where in (text.partition("=") for text in texts)}
    if len(named) < len(texts) or not all(named.values()):
        raise click.BadParameter("give each as NAME=WHERE, with a name of its own.")
    return named or None


@command(
    "edit",
    examples={
        "See what new labels would change.": "imgpack edit packed --relabel fixes.csv --dry-run",
        "Merge two classes into one.": "imgpack edit packed --class-map car=vehicle,truck=vehicle",
    },
)
@click.argument("path", metavar="PACK")
@_changes(
    "--relabel",
    metavar="TABLE",
    help="Give new labels to the samples in this table. Existing classes keep their numbers.",
)
@_changes(
    "--annotations",
    multiple=True,
    callback=lambda context, parameter, paths: list(paths) or None,
    metavar="WHERE",
    help="Replace the objects of the images that these annotations name. They may be in any format that "
    "`imgpack pack` reads. You can repeat this option.",
)
@_changes(
    "--drop",
    metavar="FILE",
    help="Remove the samples whose keys are in this file, one on each line. A key is a path such as cat/1.jpg.",
)
@_changes(
    "--add-columns",
    metavar="TABLE",
    help="Add this table's columns to the metadata (`extras`) of the samples that it names.",
)
@class_map_option(_changes)
@_fields(
    "--add-fields",
    multiple=True,
    callback=_by_name,
    metavar="NAME=WHERE",
    help="Add or replace arrays, captions, masks or a metadata column, from a .npy file, a table or a folder. "
    "You can repeat this option.",
)
@_fields("--drop-fields", metavar="NAME[,NAME...]", help="Remove these arrays, captions, masks or metadata columns.")
@_fields(
    "--part",
    metavar="K/N",
    help="Treat --add-fields as part K of N, counting from 1. The new fields appear when the last part finishes.",
)
@_reading(
    "--id-column",
    metavar="NAME",
    help="Take each image's file name or id from this column of a table.  [default: guessed]",
)
@_reading(
    "--label-column",
    metavar="NAME[,NAME...]",
    help="Take labels from these columns of --relabel or --annotations.  [default: guessed]",
)
@_reading("--label-separator", metavar="TEXT", help="Split a cell that holds several labels at this text.")
@_reading(
    "--label-type",
    type=click.Choice(LABEL_TYPES),
    help="Read labels as class numbers (class), class names (name) or regression targets (number).  [default: guessed]",
)
@_reading(
    "--decimal",
    type=click.Choice([".", ","]),
    help="Read this as the decimal mark in tables, and the other mark as the thousands separator.",
)
@_reading(
    "--encoding",
    metavar="NAME",
    help="Read the tables and the list of keys in this text encoding, such as cp1252.  [default: utf-8]",
)
@_reading(
    "--box-format",
    type=click.Choice(BOX_FORMATS),
    help="Read a bounding box as two corners (xyxy), as a corner and a size (xywh), or as a centre and a size "
    "(cxcywh).  [default: from the file's format or column names]",
)
@_reading(
    "--drawn-on",
    type=click.Choice(DRAWN_ON),
    help="Say whether the annotations were drawn after the image's EXIF rotation (upright) or before it (stored).",
)
@click.option("--dry-run", is_flag=True, help="List what would change, but write nothing.")
@click.option("--progress/--no-progress", default=None, help="Show a progress bar.  [default: only on a terminal]")
def edit_command(path: str, **options: Any) -> None:
    """Change a pack's labels, annotations, samples or fields.

    Only the shards that change are rewritten. If the command is killed, imgpack reads either the old pack or the
    new one. For a pack with splits, give the folder that holds them.
    """
    summary = imgpack.edit(path, **given(options))
    dry_run = options["dry_run"]
    if summary.waiting_for:
        say(f"Handed in part {options['part']}. Still to come: {listed(summary.waiting_for, _SHOWN)}")
        return
    if not (summary.shards or summary.added_fields or summary.removed_fields):
        say(f"Nothing changes: {summary.path}")
        return
    changed = counted(len(summary.shards), "shard") if summary.shards else "the fields"
    images = counted(summary.count, "image")
    say(f"Would change {changed}. Nothing was written." if dry_run else f"Changed {changed}: {summary.path}, {images}")
    for title, names in (("Fields written", summary.added_fields), ("Fields removed", summary.removed_fields)):
        if names:
            say(f"  {title}: {listed(names, _SHOWN)}")
    _list("Relabelled", [f"{key}: {old} -> {new}" for key, old, new in summary.relabelled], dry_run)
    _list(
        "Annotated anew",
        [f"{key}: {old} -> {counted(new, 'object')}" for key, old, new in summary.reannotated],
        dry_run,
    )
    _list("Dropped", summary.dropped, dry_run)
    if summary.dropped_objects:
        say(f"  Dropped objects: {summary.dropped_objects:,}")
    if options["class_map"] and summary.classes:
        say(f"  Classes: {len(summary.classes):,} ({listed(summary.classes, _SHOWN)})")
    elif summary.new_classes:
        say(f"  New classes: {listed(summary.new_classes, _SHOWN)}")
    if summary.with_new_extras:
        say(f"  With new extras: {summary.with_new_extras:,}")


def _list(title: str, lines: Sequence[str], is_whole: bool) -> None:
    if lines:
        say(f"  {title}: {len(lines):,}")
    for line in lines if is_whole else lines[:_SHOWN]:
        say(f"    {line}")
