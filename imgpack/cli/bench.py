"""`imgpack bench` and `imgpack report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from imgpack.cli.common import given, open_options, say
from imgpack.cli.help import command, under
from imgpack.options import RECIPES, PathLike

_output = under("Output")
_training = under("The training to measure")
_compared = under("What to compare")
_time = under("How long to measure")


def _names(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


@command(
    "bench",
    examples={
        "Compare formats and loaders, in about five minutes.": "imgpack bench photos -o report",
        "Get a verdict for an accelerator that takes 40 ms for a batch.": "imgpack bench photos -o report --step-ms 40",
    },
)
@click.argument("source", metavar="SRC")
@_output(
    "-o",
    "--output",
    metavar="DIR",
    default="imgpack-report",
    show_default=True,
    help="Write the report into this folder.",
)
@_output(
    "--scratch",
    metavar="DIR",
    help="Write the trial packs here, on the storage that you want to measure. They are removed at the end."
    "  [default: the output folder]",
)
@_output("--progress/--no-progress", default=True, help="Show progress.  [default: on]")
@_training(
    "--model",
    metavar="NAME",
    help="Train this torchvision classifier, or `small`, which has three convolutions."
    "  [default: resnet18 on a GPU, otherwise small]",
)
@_training(
    "--step-ms",
    type=float,
    metavar="MS",
    help="Instead of training a model, simulate an accelerator that takes this many milliseconds for a batch.",
)
@_training(
    "--device", type=click.Choice(["cpu", "cuda"]), help="Train on this device.  [default: cuda if there is a GPU]"
)
@_training("--amp/--no-amp", default=None, help="Train in mixed precision.  [default: only on a GPU]")
@_training(
    "--recipe",
    type=click.Choice(RECIPES),
    help="Augment the images with this preset.  [default: few, or the preset that suits the data's boxes or masks]",
)
@_training(
    "--fields",
    callback=_names,
    metavar="NAME,...",
    help="Load these fields with the images.  [default: all but instance masks]",
)
@_training(
    "--size",
    type=int,
    metavar="N",
    help="Make each image in a batch N pixels wide and high.  [default: chosen for the recipe and the images]",
)
@_training(
    "--batch-size",
    type=int,
    metavar="N",
    help="Put N images in a batch.  [default: 32; 16 with a recipe for boxes or masks]",
)
@_training(
    "--cache",
    type=click.Choice(["warm", "cold", "remote"]),
    help="Base the verdict on reading from the page cache (warm), from the disk (cold) or from simulated "
    "remote storage (remote).  [default: warm if the data fits in memory, otherwise cold]",
)
@_training(
    "--delay-ms",
    type=float,
    metavar="MS",
    help="Delay each request to the simulated remote storage by this many milliseconds.  [default: 30]",
)
@_compared("--formats", callback=_names, metavar="NAME,...", help="Compare only these formats.  [default: all six]")
@_compared("--only", callback=_names, metavar="LOADER,...", help="Compare only these loaders with the baseline.")
@_compared(
    "--studies",
    callback=_names,
    metavar="NAME,...",
    help="Also run these longer studies. Choose from packing, sweeps and remote.",
)
@_compared("--full", is_flag=True, help="Run every study and every loader, on more images. This takes hours.")
@_time(
    "--minutes",
    type=float,
    metavar="M",
    help="Plan the run to take about M minutes.  [default: 4.5; no limit with --studies or --full]",
)
@_time("--samples", type=int, metavar="N", help="Measure on N images.  [default: about 40 MB of images for each core]")
@_time("--repeats", type=int, metavar="N", help="Time each case N times.  [default: 5, and up to 12 if there is time]")
@_time("--seconds", type=float, metavar="S", help="Run each case for at least S seconds each time.  [default: 0.5]")
@_time("--case-timeout", type=float, metavar="S", help="Count a case as failed after S seconds.  [default: 120]")
@open_options
def bench_command(source: str, output: str, **options: Any) -> None:
    """Compare formats and loaders on your data and this machine.

    This packs some of the images of SRC in each format, and times loaders on them, both alone and while training.
    Each such measurement is called a case. It writes report.html, report.md, results.json and results.csv, with a
    verdict on what to use. It needs the `bench` extra.

    If the run is interrupted, run the same command again to resume.
    """
    from imgpack import bench

    try:
        bench.run(source, output, **given(options))
    except KeyboardInterrupt:
        say("\nInterrupted. The same command continues from here.", err=True)
        raise
    _show([Path(output).expanduser() / "results.json"], output)


@command(
    "report",
    examples={
        "Draw a report again.": "imgpack report report/results.json",
        "Compare two machines.": "imgpack report laptop/results.json server/results.json -o both",
    },
)
@click.argument("results", metavar="RESULTS.json...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    help="Write the report into this folder."
    "  [default: the folder of the results; for several runs, imgpack-comparison]",
)
def report_command(results: tuple[str, ...], output: str | None) -> None:
    """Redraw a benchmark's report, or compare several runs.

    Give the results.json of each run of `imgpack bench`, or the folder that holds it. Nothing is measured again.
    """
    from imgpack import bench

    first = Path(results[0])
    if not output and len(results) > 1:
        output = "imgpack-comparison"
    elif not output:
        output = str(first if first.is_dir() else first.parent)
    bench.report(results, output)
    _show(results, output)


def _show(results: Sequence[PathLike], output: str) -> None:
    from imgpack.bench.api import read_documents
    from imgpack.bench.reporting.text import print_summary

    print_summary(read_documents(results)[1])
    say()
    say(f"Report: {Path(output, 'report.html')}")
