"""`imgpack pack`."""

from typing import TYPE_CHECKING, Any

import click
from rich.filesize import decimal

import imgpack
from imgpack.cli.common import given, open_options, reading_lines, say
from imgpack.cli.help import command, under
from imgpack.errors import counted, listed
from imgpack.options import ENCODINGS, FORMATS
from imgpack.progress import images_per_second

if TYPE_CHECKING:
    from imgpack.packers.summary import PackSummary

_layout = under("Format and layout")
_encoding = under("Resizing and re-encoding")
_splitting = under("Splitting")
_existing = under("Writing to an existing pack")
_running = under("Running")


@command(
    "pack",
    examples={
        "Pack class folders, and hold out 10% for validation.": "imgpack pack photos packed --split 0.9,0.1",
        "Pack images with their COCO annotations.": "imgpack pack images packed --annotations instances.json",
    },
)
@click.argument("sources", metavar="SRC...", nargs=-1, required=True)
@click.argument("destination", metavar="DST")
@_layout("--format", type=click.Choice(FORMATS), help=f"Write the shards in this format.  [default: {FORMATS[0]}]")
@_layout(
    "--shard-size",
    metavar="SIZE",
    help="Limit each shard to about this size, such as 500MB."
    "  [default: 1GB; lmdb and beton get one file, except with --part or --ray]",
)
@_layout(
    "--shuffle/--no-shuffle",
    default=None,
    help="Shuffle the samples on disk, for readers that stream shards. A dataset from `imgpack.open` keeps the "
    "source's order either way.  [default: on]",
)
@_layout("--seed", type=int, metavar="N", help="Seed the shuffle and --split with this number.  [default: 0]")
@_layout(
    "--seek-index/--no-seek-index",
    default=None,
    help="Write the seek index, which lets the loader decode only the part of a JPEG that it crops.  [default: on]",
)
@_encoding("--short-side", type=int, metavar="N", help="Shrink images so that their short side is at most N pixels.")
@_encoding("--max-side", type=int, metavar="N", help="Shrink images so that their long side is at most N pixels.")
@_encoding(
    "--encode",
    type=click.Choice(ENCODINGS),
    help="Store each image's own bytes (keep), the lossless form of about the same size that loads fastest "
    "(lossless), a new JPEG (jpeg), or uncompressed pixels (pixels).  [default: keep]",
)
@_encoding(
    "--quality",
    type=int,
    metavar="Q",
    help="Use this JPEG quality, from 1 to 100, for images that are re-encoded or shrunk.  [default: 90]",
)
@_encoding(
    "--rewrite-unusual",
    is_flag=True,
    default=None,
    help="Re-encode the images that other tools may read wrongly, such as CMYK, 16-bit and EXIF-rotated ones.",
)
@_encoding(
    "--value-range",
    metavar="LOW,HIGH",
    help="Convert images of more than 8 bits to 8 bits, with LOW as black and HIGH as white. For 12-bit "
    "images, give 0,4095.",
)
@_encoding(
    "--background",
    metavar="COLOUR",
    help="Lay transparent images over this colour, such as white or #808080. With `none`, their alpha channel "
    "is dropped.",
)
@_splitting(
    "--split",
    metavar="0.9,0.1",
    help="Split the samples into DST/train and DST/val in these shares, stratified by class. A third share "
    "makes DST/test.",
)
@_splitting(
    "--group-by",
    metavar="COLUMN",
    help="With --split, keep samples that have the same value in this column, such as a patient's id, in the "
    "same split.",
)
@_splitting(
    "--group-duplicates",
    is_flag=True,
    default=None,
    help="With --split, keep copies of an image in the same split, even if they were re-saved or resized.",
)
@_existing(
    "--append",
    is_flag=True,
    help="Add the samples that are new in SRC to the pack at DST. Give the whole source. The format and the "
    "other packing options come from the pack.",
)
@_existing(
    "--overwrite",
    is_flag=True,
    help="Replace the pack at DST. The old pack stays readable until the new one is complete.",
)
@_running("--dry-run", is_flag=True, help="Check every file and print the summary, but write nothing.")
@_running(
    "--on-error",
    type=click.Choice(["skip", "fail"]),
    help="Leave out any number of bad files (skip), or fail if there is one (fail)."
    "  [default: leave out up to 10 files, or 1% if that is more]",
)
@_running(
    "--workers",
    type=int,
    metavar="N",
    help="Use N threads.  [default: one for each CPU; with --ray, one for each shard]",
)
@_running(
    "--part",
    metavar="K/N",
    help="Pack only part K of N, counting from 1, so that N machines can share the work. The last part to "
    "finish completes the pack.",
)
@_running("--ray", metavar="ADDRESS", help="Write the shards on the Ray cluster at this address.")
@_running("--progress/--no-progress", default=None, help="Show a progress bar.  [default: only on a terminal]")
@open_options
def pack_command(sources: tuple[str, ...], destination: str, **options: Any) -> None:
    """Pack images and their labels into shards for training.

    Each SRC is an image folder, an archive, a glob pattern, a data.yaml, a pack, another tool's files (such as
    WebDataset or TFRecord shards), or a URL. Several sources are joined into one pack. DST is a folder or a URL.

    If packing is interrupted, run the same command again to resume.
    """
    summary = imgpack.pack(sources[0] if len(sources) == 1 else list(sources), destination, **given(options))
    _report(summary, options["dry_run"], options["encode"] == "lossless")


def _report(summary: "PackSummary", dry_run: bool, is_lossless: bool) -> None:
    classes = f" in {counted(len(summary.classes), 'class')}" if summary.classes else ""
    what = f"{counted(summary.count, 'image')}{classes} as {summary.format}"
    if dry_run:
        say(f"Would pack {what}, about {decimal(summary.size)}. Nothing was written.")
    else:
        say(f"Packed {what}: {summary.path}")
        seconds = max(summary.seconds - summary.compile_seconds, 1e-9)
        besides = f", and {summary.compile_seconds:.1f} s of compiling" if summary.compile_seconds else ""
        say(f"  {decimal(summary.size)} in {seconds:.1f} s, {images_per_second(summary.count / seconds)}{besides}")
    if summary.earlier:
        say(f"  With the {summary.earlier:,} already there, that makes {summary.earlier + summary.count:,}.")
    if summary.resumed:
        say(f"  Resumed: kept {counted(summary.resumed, 'finished shard')}")
    if waiting := summary.waiting_for:
        say(f"  Not complete yet: waiting for {counted(len(waiting), 'part')} ({listed(waiting, 20)})")
    readings = {name: reading_lines(split.reading) for name, split in summary.splits.items()}
    shared = [line for line in reading_lines(summary.reading) if all(line in lines for lines in readings.values())]
    for title, text in shared:
        say(f"  {title}: {text}")
    for name, split in summary.splits.items():
        say(f"  {name}: {counted(split.count, 'image')}")
        for title, text in (line for line in readings[name] if line not in shared):
            say(f"    {title}: {text}")
    if summary.skipped:
        say("  Skipped: " + ", ".join(f"{kind} ({count:,})" for kind, count in sorted(summary.skipped.items())))
    if summary.rewritten:
        say(f"  Rewritten: {counted(summary.rewritten, 'image')}")
    if summary.unusual:
        images = counted(summary.unusual, "image")
        say(f"  Unusual: other tools' readers may show {images} differently; --rewrite-unusual rewrites those.")
    if summary.slow:
        from imgpack.images.slowness import slowness

        share, *remedies = slowness(summary.slow, summary.count, is_lossless)
        say(f"  Slow to load: {share}")
        for remedy in remedies:
            say(f"    {remedy}")
    if summary.rejected:
        shown = summary.rejected if dry_run else summary.rejected[:10]
        say(f"  Rejected: {len(summary.rejected):,}" + ("" if dry_run else ", listed in rejected.csv"))
        for key, cause in shown:
            say(f"    {key}: {cause}")
