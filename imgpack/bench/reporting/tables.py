"""Rows of results as tables and charts."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from rich.filesize import decimal

from imgpack.bench.loaders import BASELINES, CEILING, FOLDER, TORCHVISION
from imgpack.bench.ratios import gain, ratio
from imgpack.bench.reporting.blocks import Bar, Lines, Table
from imgpack.bench.results import Case, Row
from imgpack.options import FORMATS

_rate = operator.attrgetter("rate")
_DETAILS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "rate": ("Images/s", "{:,.0f}".format),
    "first_batch_s": ("First batch", "{:.2f} s".format),
    "waiting_share": ("Waiting", "{:.0%}".format),
    "latency_median_ms": ("Median wait", "{:.1f} ms".format),
    "latency_p99_ms": ("p99 wait", "{:.1f} ms".format),
    "cpu_cores": ("Cores busy", "{:.1f}".format),
    "peak_memory": ("Peak memory", lambda size: decimal(max(int(size), 0))),
    "bytes_read": ("Read from disk", lambda size: decimal(int(size))),
    "gpu_use": ("GPU use", "{:.0%}".format),
    "other_cores": ("Cores of other work", "{:.1f}".format),
}


def name(case: Case) -> str:
    if case.storage in ("memory", "own"):
        return case.loader
    return (
        f"{case.loader} on {case.storage}" if case.storage in (FOLDER, *FORMATS) else f"{case.loader}, {case.storage}"
    )


def bar(row: Row) -> Bar:
    loader = row.case.loader
    kind = "ours" if loader.startswith("imgpack") else "peer"
    if loader in (*BASELINES, CEILING):
        kind = "baseline"
    return Bar(f"{row.rate:,.0f}", row.rate, *row.range, kind)


def rate_text(row: Row | None) -> str:
    if row is None or not row.rate:
        return row.status if row else ""
    low, high = row.range
    return f"{row.rate:,.0f}" + (f" ±{(high - low) / 2 / row.rate:.0%}" if len(row.runs) > 1 else "")


def ranking(rows: Sequence[Row], against: str = TORCHVISION) -> Table:
    """Fastest first. One round shows nothing of how a rate varies, so such a row gets no place and no interval."""
    baseline = max((row for row in rows if row.case.loader == against and row.rate), key=_rate, default=None)
    ceiling = next((row for row in rows if row.case.loader == CEILING), None)
    places = _places([row for row in rows if row.rate and row is not ceiling and len(row.runs) > 1])
    table = Table(["Loader", "Images/s", "Gain", "Place", "Range (rounds)"], [])
    for row in sorted(rows, key=_rate, reverse=True):
        label = name(row.case) + (f", {row.case.workers} workers" if row.case.loader in BASELINES else "")
        if not row.rate:
            table.rows.append([label, f"{row.status}: {row.reason}"])
            continue
        place = "ceiling" if row is ceiling else places.get(row, "not ranked")
        lead = ""
        if baseline and row is not baseline:
            found = gain(row, baseline, ceiling)
            lead = str(found) if min(len(row.runs), len(baseline.runs)) > 1 else f"about {found.value:.1f}x"
        table.rows.append([label, bar(row), lead, place, "{:,.0f}-{:,.0f} ({})".format(*row.range, len(row.runs))])
    return table


def _places(rows: list[Row]) -> dict[Row, str]:
    """A row that ties with the fastest row of the group above it joins that group, and shares its place."""
    groups: list[list[Row]] = []
    for row in sorted(rows, key=_rate, reverse=True):
        if groups and ratio(groups[-1][0], row).is_tie:
            groups[-1].append(row)
        else:
            groups.append([row])
    places: dict[Row, str] = {}
    for group in groups:
        places |= dict.fromkeys(group, f"{len(places) + 1} (tie)" if len(group) > 1 else str(len(places) + 1))
    return places


def grid(rows: Sequence[Row], column: Callable[[Case], str], text: Callable[[Row], str] = rate_text) -> Table:
    """One line per loader and storage. Of several rows for a cell, the fastest."""
    cells = {(name(row.case), column(row.case)): text(row) for row in sorted(rows, key=_rate)}
    names, columns = (list(dict.fromkeys(part(row.case) for row in rows)) for part in (name, column))
    return Table(["Loader", *columns], [[line, *(cells.get((line, at), "") for at in columns)] for line in names])


def sweep(rows: Sequence[Row], field: str, label: str) -> Lines:
    lines = Lines(label, "images/s", {})
    for row in filter(_rate, rows):
        lines.series.setdefault(name(row.case), []).append((getattr(row.case, field), row.rate))
    return lines


def timeline(rows: Sequence[Row]) -> Lines:
    series = {name(row.case): [(at, float(n)) for n, at in enumerate(row.runs[0]["timeline_s"], 1)] for row in rows}
    return Lines("seconds since the loader was asked for", "batches received", series)


def details(rows: Sequence[Row]) -> Table:
    shown = {metric: how for metric, how in _DETAILS.items() if any(row.median(metric) is not None for row in rows)}
    table = Table(["Loader", "Case", *(title for title, _ in shown.values())], [])
    for row in filter(_rate, rows):
        case = row.case
        what = f"{case.stage}, {case.cache}, {case.recipe}, {case.workers} workers, batch {case.batch_size}"
        if case.ranks > 1:
            what += f", {case.ranks} ranks"
        if case.classes:
            what += f", {case.classes} classes"
        values = ("" if row.median(metric) is None else text(row.median(metric)) for metric, (_, text) in shown.items())
        table.rows.append([name(case), what, *values])
    return table
