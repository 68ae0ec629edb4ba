"""The commands that look after a pack: verify, index and unpack."""

import shlex
from typing import Any

import click
from rich.filesize import decimal

from imgpack.cli.common import given, open_options, say
from imgpack.errors import DamagedError, ImgpackError, counted
from imgpack.options import OpenOptions

_SHOWN = 10  # names; the rest are counted


@click.command("verify")
@click.argument("path")
@click.option("--source", metavar="DIR", help="Also prove that the pack holds all of DIR's images, and no others.")
@open_options
def verify_command(path: str, source: str | None, **options: Any) -> None:
    """Check every checksum of a pack, and name the damaged samples."""
    from imgpack.tools.verify import verify

    result = verify(path, source, OpenOptions(**given(options)))
    for name, cause in (*result.damaged_files, *result.damaged_samples, *result.differences):
        say(f"{name} {cause}")
    if result.damaged_files or result.damaged_samples:
        files, samples = counted(len(result.damaged_files), "file"), counted(len(result.damaged_samples), "sample")
        remedy = "Restore those files" if result.damaged_samples else "Restore them, or try `imgpack index`"
        raise DamagedError(f"{path}: damage in {files} and {samples}. {remedy}, or pack again with --overwrite.")
    if result.differences:
        cause = f"the pack is sound, but has {counted(len(result.differences), 'difference')} from {source}"
        remedy = "Add new files with --append, or pack again with --overwrite."
        raise ImgpackError(f"{path}: {cause}. {remedy}")
    matches = f", and it holds all of {source}" if source is not None else ""
    say(f"{path}: {counted(result.samples, 'sample')} in {counted(result.files, 'file')} are sound{matches}.")


@click.command("index")
@click.argument("path")
@click.option("--progress/--no-progress", default=None, help="Show a progress bar.  [default: on a terminal]")
@open_options
def index_command(path: str, progress: bool | None, **options: Any) -> None:
    """Index a folder or another tool's files, or rebuild a pack's index."""
    from imgpack.tools.index import Indexed, index

    for result in index(path, OpenOptions(**given(options)), progress):
        images = counted(result.count, "image")
        if not isinstance(result, Indexed):
            done = f"Rebuilt {', '.join(result.written[-_SHOWN:])}" if result.written else "Nothing to rebuild"
            more = f" and {len(result.written) - _SHOWN:,} more" if len(result.written) > _SHOWN else ""
            say(f"{done}{more}: {result.path}, {images}")
            continue
        say(f"Indexed {images}: {result.path}")
        say(f"  {decimal(result.size)} in {result.folder}")
        if result.undecodable:
            say(f"  Cannot be decoded: {len(result.undecodable):,}")
            for key, cause in result.undecodable[:_SHOWN]:
                say(f"    {key}: {cause}")


@click.command("unpack")
@click.argument("path")
@click.argument("target", metavar="DIR")
@open_options
def unpack_command(path: str, target: str, **options: Any) -> None:
    """Restore the source's images under their own names, and any fields, in the new folder DIR."""
    from imgpack.tools.unpack import unpack

    result = unpack(path, target, OpenOptions(**given(options)))
    say(f"Unpacked {counted(result.count, 'image')}: {target}")
    if result.field_options:
        say(f"  To read them with their fields: {shlex.join(['imgpack', 'info', target, *result.field_options])}")
    if result.renumbers_categories:
        say("  Its sources gave the classes different ids, so the categories are numbered anew. Match them by name.")
    if result.rewritten:
        say(f"  Rewritten when packed, so not the source's bytes: {counted(result.rewritten, 'image')}")
    if not result.labels_in_folders:
        say("  The folder names do not give the labels and extras, so keep the pack or its label table.")
    elif not result.classes_are_sorted:
        say(f"  The folders sort in another order than the classes. To keep their numbers, give --classes {path}")
    if result.renamed:
        say(f"  Renamed, since the key is taken or is no safe file name: {len(result.renamed):,}")
    for key, name in result.renamed:
        say(f"    {key} is {name}")
    for key, _ in result.damaged:
        say(f"  Damaged, and left out: {key}")
    if result.damaged:
        raise DamagedError(f"{counted(len(result.damaged), 'image')} could not be read. {result.damaged[0].cause}")
