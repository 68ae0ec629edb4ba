from typing import Any

import click

from imgpack.cli.common import counted, given, open_options, say
from imgpack.errors import DamagedError, ImgpackError
from imgpack.options import OpenOptions


@click.command("verify")
@click.argument("path")
@click.option("--source", metavar="DIR", help="Also prove that the pack holds all of DIR's images, and no others.")
@open_options
def command(path: str, source: str | None, **options: Any) -> None:
    """Check every checksum of a pack, and name the damaged samples."""
    from imgpack.tools.verify import verify

    verdict = verify(path, source, OpenOptions(**given(options)))
    for name, cause in (*verdict.damaged_files, *verdict.damaged_samples, *verdict.differences):
        say(f"{name} {cause}")
    if verdict.damaged_files or verdict.damaged_samples:
        files, samples = counted(len(verdict.damaged_files), "file"), counted(len(verdict.damaged_samples), "sample")
        remedy = "Restore those files" if verdict.damaged_samples else "Restore them, or try `imgpack index`"
        raise DamagedError(f"{path}: damage in {files} and {samples}. {remedy}, or pack again with --overwrite.")
    if verdict.differences:
        raise ImgpackError(
            f"{path}: the pack is sound, but has {counted(len(verdict.differences), 'difference')} from {source}. "
            "Add new files with --append, or pack again with --overwrite."
        )
    matches = f", and it holds all of {source}" if source is not None else ""
    say(f"{path}: {counted(verdict.samples, 'sample')} in {counted(verdict.files, 'file')} are sound{matches}.")
