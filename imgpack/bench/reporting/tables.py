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
    """Fastest first. A row shares the place of the one that opened its group if the two tie."""
    baseline = max((row for row in rows if row.case.loader == against and row.rate), key=_rate, default=None)
    ranked = sorted((row for row in rows if row.rate and row.case.loader != CEILING), key=_rate, reverse=True)
    ceiling = next((row for row in rows if row.case.loader == CEILING), None)
    leaders: dict[Row, Row] = {}
    for above, row in zip([None, *ranked], ranked, strict=False):
        leaders[row] = leaders[above] if above and ratio(leaders[above], row).is_tie else row
    table = Table(["Loader", "Images/s", "Gain", "Place", "Range (rounds)"], [])
    for row in sorted(rows, key=_rate, reverse=True):
        label = name(row.case) + (f", {row.case.workers} workers" if row.case.loader in BASELINES else "")
        if not row.rate:
            table.rows.append([label, f"{row.status}: {row.reason}"])
            continue
        place = "ceiling"
        if row in leaders:
            place = f"{ranked.index(leaders[row]) + 1}{' (tie)' if [*leaders.values()].count(leaders[row]) > 1 else ''}"
        lead = str(gain(row, baseline, ceiling)) if baseline and row is not baseline else ""
        table.rows.append([label, bar(row), lead, place, "{:,.0f}-{:,.0f} ({})".format(*row.range, len(row.runs))])
    return table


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
