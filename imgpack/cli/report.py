from collections.abc import Sequence
from pathlib import Path

import click

from imgpack.cli.common import say
from imgpack.options import PathLike


@click.command("report")
@click.argument("results", metavar="RESULTS.json...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="DIR", help="[default: beside the results; for several, imgpack-comparison]")
def command(results: tuple[str, ...], output: str | None) -> None:
    """Draw the report of `imgpack bench` again, or set several runs side by side."""
    from imgpack import bench

    first = Path(results[0])
    output = output or ("imgpack-comparison" if len(results) > 1 else str(first if first.is_dir() else first.parent))
    bench.report(results, output)
    show(results, output)


def show(results: Sequence[PathLike], output: str) -> None:
    from imgpack.bench.api import read_documents
    from imgpack.bench.reporting.text import print_summary

    print_summary(read_documents(results)[1])
    say()
    say(f"Report: {Path(output, 'report.html')}")
