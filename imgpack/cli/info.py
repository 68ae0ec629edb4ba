import json
from typing import Any

import click

from imgpack.cli.common import counted, given, open_options, say, size_text
from imgpack.options import OpenOptions

_SHOWN = 12


@click.command("info")
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print everything, for programs.")
@open_options
def command(path: str, as_json: bool, **options: Any) -> None:
    """Show format, counts, sizes, class balance and duplicates."""
    from imgpack.readers.api import open_splits
    from imgpack.tools.info import describe

    found = describe(path, open_splits(path, OpenOptions(**given(options))))
    if as_json:
        click.echo(json.dumps(found, indent=1))
        return
    for name, part in found.get("splits", {"": found}).items():
        say(f"{path.rstrip('/')}/{name}".rstrip("/"))
        _show(part)
    duplicates = found["duplicates"]
    across = f", {duplicates['across_splits']:,} shared between splits" if "splits" in found else ""
    differing = duplicates["with_different_labels"]
    _row("Duplicates", f"{duplicates['copies']:,}{across}" + (f", {differing:,} under two labels" if differing else ""))
    for group in duplicates["groups"][:5]:
        _row("", " = ".join(group[:4]) + (" = ..." if len(group) > 4 else ""))


def _row(title: str, text: str) -> None:
    say(f"  {title:<12}{text}")


def _show(part: dict[str, Any]) -> None:
    pack = part.get("pack")
    shards = f", {counted(pack['shards'], 'shard')}, {size_text(pack['bytes'])} on disk" if pack else ""
    _row("Format", part["format"] + shards)
    _row("Images", f"{part['count']:,}, {size_text(part['bytes'])}")
    if sizes := part["image_sizes"]:
        note = f" (of {sizes['measured']:,} images)" if sizes["measured"] < part["count"] else ""
        for side in ("width", "height"):
            _row(side.title(), "{min} to {max}, median {median}".format(**sizes[side]) + note)
    seek = part["seek_index_bytes"]
    _row("Seek index", f"{size_text(seek)}, {seek / part['bytes']:.1%} of the images" if seek else "none")
    if pack and (counts := [f"{pack[name]:,} {name}" for name in ("rejected", "skipped", "rewritten") if pack[name]]):
        _row("When packed", ", ".join(counts))
    if part["skipped"]:
        _row("Skipped", ", ".join(f"{kind} ({count:,})" for kind, count in part["skipped"].items()))
    if part["rejected"]:
        _row(
            "Rejected", f"{len(part['rejected']):,}" + (" (--json lists all)" if len(part["rejected"]) > _SHOWN else "")
        )
        for rejection in part["rejected"][:_SHOWN]:
            _row("", "{key}: {cause}".format(**rejection))
    if not (counts := part["class_counts"]):
        _row("Labels", part["labels"])
        return
    _row("Classes", f"{len(counts):,}, with {min(counts):,} to {max(counts):,} images each")
    for number, count in enumerate(counts[:_SHOWN]):
        _row("", f"{number:>3} {count:>9,}  {part['classes'][number]}")
    if len(counts) > _SHOWN:
        _row("", f"    and {len(counts) - _SHOWN:,} more (--json lists all)")
