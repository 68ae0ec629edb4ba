"""Version 3 of `imgpack bench`'s results, whose baseline need not be torchvision."""

import csv
import json
from pathlib import Path

import pytest

from imgpack import bench

GOLDEN = Path(__file__).with_name("results_3.json")


@pytest.mark.slow
def test_it_draws_with_all_its_rows_against_its_baseline(tmp_path):
    bench.report(GOLDEN, tmp_path)
    rows = json.loads(GOLDEN.read_bytes())["rows"]
    with (tmp_path / "results.csv").open() as file:
        drawn = [(line["stage"], line["loader"], line["status"]) for line in csv.DictReader(file)]
    assert drawn == [(row["case"]["stage"], row["case"]["loader"], row["status"]) for row in rows]
    text = (tmp_path / "report.md").read_text()
    assert "Gain is against Ultralytics" in text and "Cannot run this (torchvision)" in text
