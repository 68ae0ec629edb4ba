"""`imgpack edit`."""

from collections.abc import Sequence
from typing import Any

import click

import imgpack
from imgpack.cli.common import class_map_option, given, say
from imgpack.errors import counted, listed
from imgpack.options import BOX_FORMATS, DRAWN_ON, LABEL_TYPES

_SHOWN = 10  # changes of each kind; a dry run lists them all


def _by_name(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str] | None:
    named = {name: where for name, _, where in (text.partition("=") for text in texts)}
    if len(named) < len(texts) or not all(named.values()):
        raise click.BadParameter("give each as NAME=WHERE, with a name of its own.")
    return named or None


@click.command("edit")
@click.argument("path", metavar="PACK")
@click.option("--relabel", metavar="TABLE", help="New labels for some samples. Classes keep their numbers.")
@click.option(
    "--annotations",
    multiple=True,
    callback=lambda context, parameter, paths: list(paths) or None,
    metavar="WHERE",
    help="New objects for the images that it names, in any form that `pack` reads. May be repeated.",
)
@click.option("--drop", metavar="FILE", help="Samples to remove: a key a line.")
@click.option("--add-columns", metavar="TABLE", help="Columns that join the extras of the samples that it names.")
@click.option(
    "--add-fields",
    multiple=True,
    callback=_by_name,
    metavar="NAME=WHERE",
    help="Arrays, captions, masks or a column, from a .npy file, a table or a folder. May be repeated.",
)
@click.option("--drop-fields", metavar="NAME[,NAME...]", help="Arrays, captions, masks or columns to remove.")
@click.option("--part", metavar="K/N", help="These --add-fields are one of N shares. The last to end publishes all.")
@class_map_option
@click.option("--dry-run", is_flag=True, help="List what would change; write nothing.")
@click.option("--box-format", type=click.Choice(BOX_FORMATS), help="What a box's numbers are, if no name says.")
@click.option("--drawn-on", type=click.Choice(DRAWN_ON), help="Objects fit the picture after or before its EXIF turn.")
@click.option("--id-column", metavar="NAME", help="The tables' column that names the image.")
@click.option("--label-column", metavar="NAME[,NAME...]", help="The label columns of --relabel or --annotations.")
@click.option("--label-separator", metavar="TEXT", help="What stands between several labels in one cell.")
@click.option("--label-type", type=click.Choice(LABEL_TYPES), help="Class numbers, names, or numbers to predict.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The tables' decimal mark.")
@click.option("--encoding", metavar="NAME", help="Of the tables and the list, such as cp1252.")
@click.option("--progress/--no-progress", default=None, help="Show a progress bar.  [default: on a terminal]")
def edit_command(path: str, **options: Any) -> None:
    """Correct a pack's labels, objects or classes, drop samples, or add and remove fields.

    Only the shards that change are rewritten. A kill leaves the old pack or the new.
    """
    summary, dry_run = imgpack.edit(path, **given(options)), options["dry_run"]
    if summary.waiting_for:
        say(f"Handed in part {options['part']}. Still to come: {listed(summary.waiting_for, _SHOWN)}")
        return
    if not (summary.shards or summary.added_fields or summary.removed_fields):
        say(f"Nothing changes: {summary.path}")
        return
    shards, images = counted(len(summary.shards), "shard"), counted(summary.count, "image")
    say(f"Would change {shards}. Nothing was written." if dry_run else f"Changed {shards}: {summary.path}, {images}")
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
