from typing import Any

import click

from imgpack.cli.common import counted, given, open_options, say, size_text
from imgpack.options import OpenOptions

_SHOWN = 10


@click.command("index")
@click.argument("path")
@click.option("--progress/--no-progress", default=None, help="Show a progress bar.  [default: on a terminal]")
@open_options
def command(path: str, progress: bool | None, **options: Any) -> None:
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
        say(f"  {size_text(result.size)} in {result.folder}")
        if result.undecodable:
            say(f"  Cannot be decoded: {len(result.undecodable):,}")
            for key, cause in result.undecodable[:_SHOWN]:
                say(f"    {key}: {cause}")
