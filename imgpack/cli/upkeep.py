"""The commands that look after a pack: verify, index and unpack."""

import shlex
from collections.abc import Sequence
from typing import Any

import click
from rich.filesize import decimal

from imgpack.cli.common import given, open_options, say
from imgpack.cli.help import command
from imgpack.errors import DamagedError, ImgpackError, OptionError, counted
from imgpack.options import OpenOptions, as_flags

_SHOWN = 10  # names; the rest are counted


@command(
    "verify",
    examples={
        "Check a pack after copying it.": "imgpack verify packed",
        "Also check that it matches the folder that it was made from.": "imgpack verify packed --source photos",
    },
)
@click.argument("path")
@click.option(
    "--source",
    metavar="DIR",
    help="Also check that the pack holds all of this folder's images, and no others. The reading options "
    "describe this folder.",
)
@open_options
def verify_command(path: str, source: str | None, **options: Any) -> None:
    """Check a pack's checksums, and name any damaged samples.

    PATH is the pack's folder or URL. The exit status is 1 if anything is damaged, or differs from --source.
    """
    from imgpack.tools.verify import verify

    result = verify(path, source, OpenOptions(**given(options)))
    for name, cause in (*result.damaged_files, *result.damaged_samples, *result.differences):
        say(f"{name} {cause}")
    if result.damaged_files or result.damaged_samples:
        files = counted(len(result.damaged_files), "file")
        samples = counted(len(result.damaged_samples), "sample")
        remedy = "Restore those files" if result.damaged_samples else "Restore them, or try `imgpack index`"
        raise DamagedError(f"{path}: damage in {files} and {samples}. {remedy}, or pack again with --overwrite.")
    if result.differences:
        cause = f"the pack is sound, but has {counted(len(result.differences), 'difference')} from {source}"
        remedy = "Add new files with --append, or pack again with --overwrite."
        raise ImgpackError(f"{path}: {cause}. {remedy}")
    matches = f", and it holds all of {source}" if source is not None else ""
    say(f"{path}: {counted(result.samples, 'sample')} in {counted(result.files, 'file')} are sound{matches}.")


@command(
    "index",
    examples={
        "Index another tool's shards where they are.": "imgpack index 'imagenet/train-*'",
        "Share an index of remote shards.": "imgpack index s3://bucket/shards --index-dir s3://bucket/index",
    },
)
@click.argument("path")
@click.option(
    "--part",
    metavar="K/N",
    help="For shards at a URL, index only part K of N, counting from 1, so that N machines can share the work.",
)
@click.option("--ray", metavar="ADDRESS", help="For shards at a URL, do the work on the Ray cluster at this address.")
@click.option("--progress/--no-progress", default=None, help="Show a progress bar.  [default: only on a terminal]")
@open_options
def index_command(path: str, part: str | None, ray: str | None, progress: bool | None, **options: Any) -> None:
    """Index data so that it opens and loads faster without packing.

    PATH is an image folder, another tool's files, or shards at a URL. The data is not changed, and the index is
    saved in --index-dir.

    If PATH is a pack, this rebuilds its lost or damaged index files from its shards.
    """
    from imgpack.storage import is_url

    if is_url(path):
        _index_shards(path, OpenOptions(**given(options)), part, ray, progress)
        return
    if part or ray:
        raise OptionError(f"{path}: --part and --ray are for shards at a URL. Leave them out, or give a file:// URL.")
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
        _say_undecodable(result.undecodable)


def _index_shards(url: str, options: OpenOptions, part: str | None, ray: str | None, progress: bool | None) -> None:
    from imgpack.tools.shard_index import index_shards

    result = index_shards(url, options, part, ray, progress)
    kept = f", of which {result.kept:,} had been done before" if result.kept else ""
    say(f"Indexed {counted(result.samples, 'image')} in {counted(result.shards, 'shard')}{kept}: {result.path}")
    say(f"  The index is in {result.place}")
    if result.only_counted:
        cause = "since their images are compressed or encoded within them"
        say(f"  Only counted, {cause}: {counted(result.only_counted, 'shard')}. Open them with stream=True.")
    if result.waiting:
        say(f"  Not complete yet: other parts have {counted(result.waiting, 'shard')} left")
    _say_undecodable(result.undecodable)


def _say_undecodable(undecodable: Sequence[tuple[str, str]]) -> None:
    if undecodable:
        say(f"  Cannot be decoded: {len(undecodable):,}")
    for key, cause in undecodable[:_SHOWN]:
        say(f"    {key}: {cause}")


@command(
    "unpack",
    examples={
        "Get the image files back.": "imgpack unpack packed restored",
        "Export a detection dataset in YOLO's layout.": "imgpack unpack packed exported --as yolo",
    },
)
@click.argument("path")
@click.argument("target", metavar="DIR")
@click.option(
    "--as",
    "layout",
    type=click.Choice(["yolo", "coco", "voc"]),
    help="Export the images and their annotations in this layout. The summary names anything that the layout "
    "cannot hold.",
)
@open_options
def unpack_command(path: str, target: str, layout: str | None, **options: Any) -> None:
    """Write a dataset's images and annotations out as plain files.

    PATH is a pack, or any other source that `imgpack pack` reads. DIR must be a new or empty folder. The images get
    their original names, and any boxes, masks, captions and arrays are written too.
    """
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
