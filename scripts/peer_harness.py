"""Runs some cases of `imgpack bench` in interleaved rounds, and prints them as a table."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from imgpack.bench.api import run_cases
from imgpack.bench.results import Case, Results
from imgpack.options import FORMATS

OURS, BASELINE = ("imgpack-cpu", "webdataset"), ("torchvision", "folder")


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
