"""Runs cases of `imgpack bench`, or other tasks, in interleaved rounds."""

import argparse
import contextlib
import functools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from imgpack.bench.api import run_cases
from imgpack.bench.measuring import machine
from imgpack.bench.measuring.forks import Forks, Outcome
from imgpack.bench.results import Case, Results
from imgpack.options import FORMATS
from imgpack.tools.compiling import compile_everything

OURS, BASELINE = ("imgpack-cpu", "webdataset"), ("torchvision", "folder")
OURS_BY_NAME = "imgpack"  # starts the names of our rows in `compare`
_TURN_LIMIT = 300  # seconds


def measure(args: argparse.Namespace, source: Path, rows: list[tuple[str, ...]], **options: Any) -> Results:
    """Loading by the baseline, by `loaders` if given, and by `rows`: a loader, a storage, and a cache unless warm."""
    wanted = {(*row, "warm")[:3] for row in (BASELINE, *rows)}
    wanted |= {(name, "own", "warm") for name in options.get("loaders", ())}

    def is_wanted(case: Case) -> bool:
        return case.stage == "load" and (case.loader, case.storage, case.cache) in wanted

    formats = [name for name in FORMATS if any(name == storage for _, storage, _ in wanted)] or FORMATS[:1]
    options = {"samples": 4000, "batch_size": 64, "seconds": 1, "formats": formats, **options}
    with tempfile.TemporaryDirectory(dir=args.work) as output:
        results = run_cases(source, output, is_wanted, repeats=args.rounds, minutes=600, case_timeout=600, **options)
    print("| Loader | Images/s | Range | First batch | Peak memory |")
    for row in sorted(results.rows, key=lambda row: -row.rate):
        name = f"{row.case.loader}, {row.case.storage}, {row.case.cache}, {row.case.workers} workers"
        if not row.rate:
            print(f"| {name} | {row.status}: {row.reason} |")
            continue
        start, memory = row.median("first_batch_s"), row.median("peak_memory") / 1e6
        low, high = row.range
        print(f"| {name} | {row.rate:,.0f} | {low:,.0f}-{high:,.0f} | {start:.2f} s | {memory:.0f} MB |")
    return results


def take_turns(forks: Forks, work: Path, tasks: dict[Any, Any], rounds: int) -> dict[Any, list[Outcome]]:
    """Each turn has a new process. A task that fails is reported, and left out."""
    outcomes: dict[Any, list[Outcome]] = {name: [] for name in tasks}
    with contextlib.closing(forks):
        forks.prepare(functools.partial(machine.preload, work))
        for number in range(rounds):
            print(f"Round {number + 1} of {rounds}", file=sys.stderr)
            for name in list(outcomes):
                (outcome,), _ = forks.run([tasks[name]], _TURN_LIMIT)
                outcomes[name].append(outcome)
                if "status" in outcome:
                    print(f"Failed: {name}: {outcome['reason']}")
                    del outcomes[name]
    return outcomes


def spread(values: list[float], digits: int = 0) -> str:
    return "{:,.{d}f} ({:,.{d}f}-{:,.{d}f})".format(statistics.median(values), min(values), max(values), d=digits)


def compare(args: argparse.Namespace, tasks: dict[str, Any], title: str) -> None:
    """Each of ours is compared with the fastest of the others, round by round."""
    compile_everything()
    outcomes = take_turns(Forks(args.work / "log"), args.work, tasks, args.rounds)
    rates = {name: [turn["rate"] for turn in turns] for name, turns in outcomes.items()}
    fastest = max((own for name, own in rates.items() if not name.startswith(OURS_BY_NAME)), key=statistics.median)
    print(f"\n| {title} | Samples/s | Times the fastest other |\n|---|---|---|")
    for name, own in rates.items():
        ratios = [mine / other for mine, other in zip(own, fastest, strict=True)]
        print(f"| {name} | {spread(own)} | {spread(ratios, 2) if name.startswith(OURS_BY_NAME) else ''} |")


def endlessly(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from loader


def time_batches(make: Callable[[], Iterable[Any]], warm_up: int, seconds: float, _: Any) -> Outcome:
    """After `warm_up` samples."""
    batches, count = iter(make()), 0
    while count < warm_up:
        count += len(next(batches))
    started, count = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        count += len(next(batches))
    return {"rate": count / (time.perf_counter() - started)}
