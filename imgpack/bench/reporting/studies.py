"""The sections of the studies."""

from collections.abc import Iterator

from imgpack.bench.loaders import CEILING, TORCHVISION
from imgpack.bench.ratios import gain
from imgpack.bench.reporting import tables
from imgpack.bench.reporting.blocks import Block, Section, Table
from imgpack.bench.reporting.words import duration, step_name
from imgpack.bench.results import Results, Row

_SWEEPS = {"workers": "workers", "batch_size": "batch size", "ranks": "ranks"}


def sections(results: Results) -> Iterator[Section]:
    if rows := results.find("packing"):
        yield Section("Loose or packed, by torchvision or DALI", _packing(results, rows), in_terminal=True)
    if rows := results.find("remote"):
        about = (
            f"Loading over HTTP from a server on this machine, which waits {results.options['delay_ms']:g} ms before "
            "each answer, limits no bandwidth, and shares the cores. Loose files are fetched one by one."
        )
        yield Section(
            "Remote storage",
            [about, tables.ranking(rows, results.baseline)],
            in_terminal=bool(results.options["studies"]),
        )
    for field, label in _SWEEPS.items():
        for stage, title in (("load", "without a model"), ("train", f"with {step_name(results)}")):
            if rows := results.find(field, stage=stage):
                rows.sort(key=lambda row: getattr(row.case, field))
                table = tables.grid(rows, lambda case: str(getattr(case, field)))  # noqa: B023
                yield Section(f"Images a second by {label}, {title}", [tables.sweep(rows, field, label), table])
    if rows := results.find("classes"):

        def text(row: Row) -> str:
            start = f", first batch {row.median('first_batch_s'):.2f} s" if row.rate else ""
            return tables.rate_text(row) + start

        table = tables.grid(rows, lambda case: f"{case.classes or 'All'} of {results.sample['classes']} classes", text)
        yield Section("Images a second when filtering to a few classes", [table])


def _packing(results: Results, rows: list[Row]) -> list[Block]:
    table = Table(["Loader", "Recipe", "Images/s", "Epoch", "To ImageFolder", "Waiting", "Loading's share"], [])
    ceiling = results.best(loader=CEILING)
    for row in sorted(rows, key=lambda row: ("few", "extensive", "heavy").index(row.case.recipe)):
        (baseline,) = (
            other for other in rows if (other.case.loader, other.case.recipe) == (TORCHVISION, row.case.recipe)
        )
        cells = [f"{row.status}: {row.reason}"]
        if row.rate:
            speed = gain(row, baseline, ceiling) if row is not baseline and baseline.rate else None
            change = f"{1 / speed.value - 1:+.0%}" if speed else ""
            if speed and speed.is_tie:
                change += " (tie)"
            cells = [
                tables.rate_text(row),
                duration(results.source["count"] / row.rate),
                change,
                f"{row.median('waiting_share'):.0%}",
                f"{max(1 - row.rate / ceiling.rate, 0):.0%}" if ceiling else "",
            ]
        table.rows.append([tables.name(row.case), row.case.recipe, *cells])
    about = (
        "The study of Zolnouri, Li and Partovi Nia (arXiv 2005.02130), who report epochs 20-40% shorter on 4 and 8 "
        f"GPUs, repeated here with {step_name(results)}. Epochs are extrapolated from the sample. Loading's share "
        "is the part of an epoch beyond what the step takes on a replayed batch."
    )
    return [about, table]
