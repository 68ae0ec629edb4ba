"""The commands that look after a pack: verify, index and unpack."""

import shlex
from typing import Any

import click
from rich.filesize import decimal

from imgpack.cli.common import given, open_options, say
from imgpack.errors import DamagedError, ImgpackError, counted
from imgpack.options import OpenOptions, as_flags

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
@click.option(
    "--as",
    "layout",
    type=click.Choice(["yolo", "coco", "voc"]),
    help="Write the images and their objects in this layout, and say what it cannot hold.",
)
@open_options
def unpack_command(path: str, target: str, layout: str | None, **options: Any) -> None:
    """Restore the source's images under their own names, and any fields, in the new folder DIR."""
    from imgpack.tools.exports.export import RENAMED_LIST
    from imgpack.tools.unpack import write_out

    result = write_out(path, target, layout, OpenOptions(**given(options)))
    say(f"Unpacked {counted(result.count, 'image')}: {target}")
    if layout or result.options:
        command = shlex.join(["imgpack", "info", result.source, *as_flags(result.options)])
        say(f"  To read them with their fields: {command}")
    for note in result.notes:
        say(f"  {note}")
    if result.renamed and layout:
        say(f"  Renamed to fit the layout, and listed in {RENAMED_LIST}: {len(result.renamed):,}")
    elif result.renamed:
        say(f"  Renamed, since the key is taken or is no safe file name: {len(result.renamed):,}")
    for key, name in result.renamed[: _SHOWN if layout else None]:
        say(f"    {key} is {name}")
    for key, _ in result.damaged:
        say(f"  Damaged, and left out: {key}")
    result.raise_if_damaged()
