from typing import Any

import click

from imgpack.cli.common import counted, given, open_options, say
from imgpack.errors import DamagedError
from imgpack.options import OpenOptions


@click.command("unpack")
@click.argument("path")
@click.argument("target", metavar="DIR")
@open_options
def command(path: str, target: str, **options: Any) -> None:
    """Restore the source's images, under their own names, in the new folder DIR."""
    from imgpack.tools.unpack import unpack

    result = unpack(path, target, OpenOptions(**given(options)))
    say(f"Unpacked {counted(result.count, 'image')}: {target}")
    if result.rewritten:
        say(f"  Rewritten when packed, so not the source's bytes: {counted(result.rewritten, 'image')}")
    if not result.labels_in_folders:
        say("  The folder names do not give the labels and extras, so keep the pack or its label table.")
    if result.renamed:
        say(f"  Renamed, since the key is taken or is no safe file name: {len(result.renamed):,}")
    for key, name in result.renamed:
        say(f"    {key} is {name}")
    for key, _ in result.damaged:
        say(f"  Damaged, and left out: {key}")
    if result.damaged:
        raise DamagedError(f"{counted(len(result.damaged), 'image')} could not be read. {result.damaged[0].cause}")
