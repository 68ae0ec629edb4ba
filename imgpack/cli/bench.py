"""`imgpack bench` and `imgpack report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from imgpack.cli.common import given, open_options, say
from imgpack.options import RECIPES, PathLike


def _names(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


@click.command("bench")
@click.argument("source", metavar="SRC")
@click.option("-o", "--output", metavar="DIR", default="imgpack-report", show_default=True, help="For the report.")
@click.option("--scratch", metavar="DIR", help="The storage to try packs on.  [default: the output folder]")
@click.option("--model", metavar="NAME", help="A torchvision classifier.  [default: resnet18 on a GPU, else small]")
@click.option("--step-ms", type=float, metavar="MS", help="Simulate an accelerator that takes this long a batch.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), help="[default: cuda if there is a GPU]")
@click.option("--amp/--no-amp", default=None, help="Train in mixed precision.  [default: on a GPU]")
@click.option("--recipe", type=click.Choice(RECIPES), help="[default: few, or what suits the fields]")
@click.option("--fields", callback=_names, metavar="NAME,...", help="To load.  [default: all but instance masks]")
@click.option("--size", type=int, metavar="N", help="The batches' side.  [default: by the recipe and the images]")
@click.option("--batch-size", type=int, metavar="N", help="[default: 32; 16 with a recipe for boxes or masks]")
@click.option(
    "--cache",
    type=click.Choice(["warm", "cold", "remote"]),
    help="What the verdict assumes.  [default: warm if the data fits in memory, else cold]",
)
@click.option("--full", is_flag=True, help="Every study and case, on a larger sample. Takes hours.")
@click.option("--studies", callback=_names, metavar="NAME,...", help="Some of: packing, sweeps, remote.")
@click.option("--delay-ms", type=float, metavar="MS", help="Remote storage's delay per request.  [default: 30]")
@click.option("--formats", callback=_names, metavar="NAME,...", help="[default: all six]")
@click.option("--only", callback=_names, metavar="LOADER,...", help="Compare just these with the baseline.")
@click.option("--samples", type=int, metavar="N", help="Images in the sample.  [default: by their size and the cores]")
@click.option("--repeats", type=int, metavar="N", help="Rounds.  [default: 5, and more if there is time]")
@click.option("--seconds", type=float, metavar="S", help="The least time for which a case runs.  [default: 0.5]")
@click.option("--minutes", type=float, metavar="M", help="The time to plan for.  [default: 4.5; any for studies]")
@click.option("--case-timeout", type=float, metavar="S", help="Seconds after which a case has failed.  [default: 120]")
@click.option("--progress/--no-progress", default=True, help="Show progress.")
@open_options
def bench_command(source: str, output: str, **options: Any) -> None:
    """Find out which format and loader pay on your data and this machine.

    Packs a sample of SRC in each format, times loaders alone and while training, and writes report.html,
    report.md, results.json and results.csv. If it is interrupted, the same command continues.
    """
    from imgpack import bench

    try:
        bench.run(source, output, **given(options))
    except KeyboardInterrupt:
        say("\nInterrupted. The same command continues from here.", err=True)
        raise
    _show([Path(output).expanduser() / "results.json"], output)


@click.command("report")
@click.argument("results", metavar="RESULTS.json...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="DIR", help="[default: beside the results; for several, imgpack-comparison]")
def report_command(results: tuple[str, ...], output: str | None) -> None:
    """Draw the report of `imgpack bench` again, or set several runs side by side."""
    from imgpack import bench

    first = Path(results[0])
    output = output or ("imgpack-comparison" if len(results) > 1 else str(first if first.is_dir() else first.parent))
    bench.report(results, output)
    _show(results, output)


def _show(results: Sequence[PathLike], output: str) -> None:
    from imgpack.bench.api import read_documents
    from imgpack.bench.reporting.text import print_summary

    print_summary(read_documents(results)[1])
    say()
    say(f"Report: {Path(output, 'report.html')}")
