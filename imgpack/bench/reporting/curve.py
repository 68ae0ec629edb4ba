"""Predicts training speed for any step time. On a GPU, loading and the step overlap, so the slower sets the pace."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from imgpack.bench.loaders import CEILING, FOLDER, OURS, UNINDEXED
from imgpack.bench.reporting import tables
from imgpack.bench.reporting.blocks import Lines, Section, Table
from imgpack.bench.results import Results, Row

_MARGIN = 3  # the curves reach this many times beyond their bends
_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))


def bend_ms(row: Row) -> float:
    """The milliseconds that this row takes to load a batch. A model with a shorter step waits for it."""
    return 1000 * row.case.batch_size / row.rate


def epoch_seconds(results: Results, row: Row, step_ms: float) -> float:
    return results.source["count"] / row.case.batch_size * max(step_ms, bend_ms(row)) / 1000


def cores_needed(row: Row, step_ms: float) -> float:
    return row.median("cpu_cores") * bend_ms(row) / step_ms


def loading_rows(results: Results) -> list[Row]:
    """Each loader once, but ours with and without a pack. Its formats share a reader, so one stands for all."""
    loading = {"stage": "load", "cache": results.setup["cache"]}
    names = dict.fromkeys(row.case.loader for row in results.find(**loading))
    formats = (results.best(loader=OURS, storage=format, **loading) for format in results.options["formats"])
    rows = [results.best(loader=results.baseline, **loading), next(filter(None, formats), None)]
    rows.append(results.best(loader=OURS, storage=FOLDER, **loading))
    rows += [results.best(loader=name, **loading) for name in names if name not in (results.baseline, OURS, UNINDEXED)]
    return [row for row in (*rows, *results.find("remedy")) if row and row.rate]


class Check(NamedTuple):
    """A run with a step, against the curve."""

    step_ms: float
    epoch_s: float
    error: float  # by this share it took longer


def checks(results: Results, stage: str) -> Iterator[Check]:
    """Compares measured runs with the curve, for the baseline and for imgpack on a pack."""
    ceiling = results.best(loader=CEILING)
    for loading in loading_rows(results)[:2]:
        for row in results.find(**loading.case._replace(stage=stage)._asdict()):
            if row.rate and ceiling:
                step_ms = results.setup["paces"][row.case.loader] if stage == "paced" else bend_ms(ceiling)
                epoch_s = results.source["count"] / row.rate
                yield Check(step_ms, epoch_s, epoch_s / epoch_seconds(results, loading, step_ms) - 1)


def charts(results: Results) -> Iterator[Section]:
    if not (rows := loading_rows(results)):
        return
    runs = [*checks(results, "train"), *checks(results, "paced")]
    marks = [*map(bend_ms, rows), *(run.step_ms for run in runs)]
    least = min(marks) / _MARGIN
    most = max(marks) * _MARGIN
    shortest = min(epoch_seconds(results, row, least) for row in rows)
    unit, seconds = next((each for each in _UNITS if shortest >= each[1]), _UNITS[-1])
    steps = f"your model's step, ms for a batch of {results.options['batch_size']}"
    measured = [(run.step_ms, run.epoch_s / seconds) for run in runs]
    epochs = Lines(steps, f"epoch, {unit}", {}, is_curve=True, measured=measured)
    cores = Lines(steps, "cores", {}, is_curve=True, level=("this machine", results.machine["cores"]))
    for row in rows:
        name = tables.name(row.case)
        epochs.series[name] = [(ms, epoch_seconds(results, row, ms) / seconds) for ms in (least, bend_ms(row), most)]
        if row.median("cpu_cores"):
            cores.series[name] = [(ms, cores_needed(row, ms)) for ms in (least, most)]
    yield Section("Where a GPU starts to wait", [epochs, "Left of its bend, a loader sets the pace."], is_chart=True)
    yield Section("Cores that keep it busy", [cores, "For one GPU, if loading scales with the cores."], is_chart=True)


def _milliseconds(value: float) -> str:
    return f"{value:.3g} ms" if value < 100 else f"{value:,.0f} ms"


def figures(results: Results) -> Iterator[Section]:
    """The charts as a table."""
    if not (rows := loading_rows(results)):
        return
    middle = 10 ** round(math.log10(bend_ms(rows[0])))
    steps = sorted({0.1 * middle, 0.3 * middle, middle, results.options["step_ms"] or middle}, reverse=True)
    table = Table(["Loader", "Images/s", "Holds back steps under", *(f"Cores for {ms:g} ms" for ms in steps)], [])
    for row in sorted(rows, key=lambda row: -row.rate):
        cores = (f"{cores_needed(row, ms):.1f}" for ms in steps)
        table.rows.append([tables.name(row.case), tables.rate_text(row), _milliseconds(bend_ms(row)), *cores])
    about = f"From loading alone, in batches of {results.options['batch_size']}. The trainer needs a core besides."
    shares_cores = results.setup["device"] == "cpu" and not results.options["step_ms"]
    training = "The training runs, whose model takes cores from loading," if shares_cores else "The training runs"
    runs = {"train": training, "paced": "Runs with a simulated step as long as a loader's limit"}
    for stage, subject in runs.items():
        if errors := [f"{check.error:+.0%}" for check in checks(results, stage)]:
            about += f" {subject} differed from the predicted time by {' and '.join(errors)}."
    yield Section("Step times and cores", [about, table], in_terminal=True, is_folded=True)
