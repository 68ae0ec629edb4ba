"""`imgpack pack`."""

from typing import TYPE_CHECKING, Any

import click
from rich.filesize import decimal

import imgpack
from imgpack.cli.common import given, open_options, reading_lines, say
from imgpack.errors import counted, listed
from imgpack.options import ENCODINGS, FORMATS

if TYPE_CHECKING:
    from imgpack.packers.summary import PackSummary


@click.command("pack")
@click.argument("sources", metavar="SRC...", nargs=-1, required=True)
@click.argument("destination", metavar="DST")
@click.option("--format", type=click.Choice(FORMATS), help=f"[default: {FORMATS[0]}]")
@click.option("--shuffle/--no-shuffle", default=None, help="Shuffle the layout on disk, but not the order of ds[i].")
@click.option("--seed", type=int, help="For the layout and --split.  [default: 0]")
@click.option("--shard-size", metavar="SIZE", help="Such as 500MB.  [default: 1GB; one file for lmdb and beton]")
@click.option("--short-side", type=int, metavar="N", help="Shrink so that the short side is at most N.")
@click.option("--max-side", type=int, metavar="N", help="Shrink so that the long side is at most N.")
@click.option(
    "--encode",
    type=click.Choice(ENCODINGS),
    help="Keep the bytes (default); store the fastest lossless form of about their size; re-encode; or store pixels.",
)
@click.option("--quality", type=int, metavar="Q", help="For JPEGs that are re-encoded or shrunk.  [default: 90]")
@click.option("--rewrite-unusual", is_flag=True, default=None, help="Rewrite what other readers would show wrongly.")
@click.option(
    "--value-range", metavar="LOW,HIGH", help="Black and white in images of more than 8 bits, such as 0,4095."
)
@click.option("--background", metavar="COLOUR", help="Lay transparent images over this; `none` drops their alpha.")
@click.option("--seek-index/--no-seek-index", default=None, help="Write the index that lets crops be decoded alone.")
@click.option("--split", metavar="0.9,0.1", help="Make a stratified DST/train, DST/val and maybe DST/test.")
@click.option("--group-by", metavar="COLUMN", help="With --split: samples that agree in this column stay together.")
@click.option(
    "--group-duplicates", is_flag=True, default=None, help="With --split: re-saved and resized copies stay together."
)
@click.option(
    "--on-error",
    type=click.Choice(["skip", "fail"]),
    help="Tolerate any number of bad files, or none.  [default: up to 10, or 1% if that is more]",
)
@click.option("--append", is_flag=True, help="Add what SRC has gained to the pack at DST, under its own options.")
@click.option("--overwrite", is_flag=True, help="Replace the pack at DST, once the new one is whole.")
@click.option("--part", metavar="K/N", help="Do the Kth of N shares, from 1. The last to end completes the pack.")
@click.option("--ray", metavar="ADDRESS", help="Make the shards on this Ray cluster.")
@click.option("--dry-run", is_flag=True, help="Check every file and report; write nothing.")
@click.option("--workers", type=int, metavar="N", help="Threads.  [default: all CPUs; on Ray, 1 for each shard]")
@click.option("--progress/--no-progress", default=None, help="Show a progress bar.  [default: on a terminal]")
@open_options
def pack_command(sources: tuple[str, ...], destination: str, **options: Any) -> None:
    """Pack image folders, archives or other packs into DST, a directory or a URL.

    If it is interrupted, the same command resumes.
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
        say(f"  {decimal(summary.size)} in {seconds:.1f} s, {summary.count / seconds:,.0f} images/s{besides}")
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
