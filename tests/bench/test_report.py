"""Verdicts and reports, from results whose figures are set here."""

import csv
import html
import json
import os
import re
import shutil
import subprocess

import pytest

from imgpack.bench.options import BenchOptions
from imgpack.bench.reporting.tables import ranking
from imgpack.bench.reporting.verdict import judge
from imgpack.bench.results import METRICS, Case, Results, Row
from tests.support import cli, lacking

NAME, CLASS, FILE = '=cmd|"<b>data', "<script>document.title='x'</script>", "a/<img src=x>\x1b[2J\udcff.jpg"


def row(stage, loader, storage, *rates, cache="warm"):
    runs = [{**dict.fromkeys(METRICS, 0.5), "gpu_use": None, "rate": rate, "timeline_s": [0.1, 0.2]} for rate in rates]
    return Row(Case(stage, loader, storage, "few", cache, 2, 32), ["key", "main"], "", "ok", "", runs)


def results(read=9000, decode=700, load=500, ceiling=5000, loose=800, packed=1000, cache="warm", train=None):
    rows = [
        row("read", "torchvision", "folder", 9000),
        row("read", "torchvision", "folder", read, cache="cold"),
        row("decode", "torchvision", "folder", decode),
        row("load", "torchvision", "folder", load),
        row("train", "replayed-batch", "memory", ceiling),
        row("train", "torchvision", "folder", train or min(read, load, ceiling), cache=cache),
        row("train", "imgpack-cpu", "folder", min(loose, ceiling), cache=cache),
        row("train", "imgpack-cpu", "webdataset", min(packed, ceiling), cache=cache),
        row("train", "imgpack-cpu", "lmdb", min(packed, ceiling) * 1.01, cache=cache),
    ]
    disk = {"type": "nfs4", "networked": True}
    source = {"name": NAME, "split": "", "options": {}, "count": 100_000, "bytes": 10**10, "classes": 1}
    sample = {"count": 1000, "distinct": 1000, "bytes": 10**8, "classes": 1, "has_classes": True, "linked": True}
    sample |= {"unusual": 0, "unreadable": 1, "unreadable_names": [FILE], "same_device": False}
    return Results(
        BenchOptions().recorded(),
        {**source, "first_classes": [CLASS]},
        {"cpu": "Some CPU", "cores": 2, "memory": 8 * 10**9, "gpu": None, "system": "Linux", "versions": {}},
        {**sample, "source_file_system": disk, "scratch_file_system": disk},
        {"size": 224, "device": "cpu", "model": "small", "fits_in_memory": False, "cache": cache, "cold_refused": ""},
        {name: {"seconds": 2.5, "bytes": 10**8, "rewritten": 0} for name in ("webdataset", "lmdb")},
        rows,
        complete=True,
    )


@pytest.mark.parametrize(
    ("figures", "bottleneck", "format", "headline"),
    [
        ({}, "decode", "webdataset", "Decode-bound: webdataset through imgpack-cpu makes epochs 50% shorter"),
        ({"load": 200}, "augmentation", "webdataset", "Augmentation-bound"),
        ({"read": 100, "loose": 110, "cache": "cold"}, "disk", "webdataset", "Disk-bound"),
        ({"ceiling": 50}, "model", "folder", "Model-bound: packing will not help"),
        ({"ceiling": 300, "train": 200}, "model", "folder", "Mostly model-bound"),
        ({"loose": 990}, "decode", "folder", "with no packing"),
        ({"loose": 510, "packed": 520}, "decode", "folder", "Decode-bound: packing will not help"),
    ],
)
def test_verdicts(figures, bottleneck, format, headline):
    verdict = judge(results(**figures))
    assert (verdict.bottleneck, verdict.format) == (bottleneck, format)
    assert headline in verdict.headline


def test_savings_are_scaled_to_the_whole_data_set():
    verdict = judge(results())
    assert (verdict.epoch_s, verdict.saved_s, verdict.pays_after_epochs) == (200, 100, 2.5)
    assert verdict.commands[0] == f"imgpack pack '{NAME}' '{NAME}-webdataset' --format webdataset"
    assert "after 3 epochs" in (said := " ".join(verdict.reasons + verdict.conditions))
    assert "extrapolated from a sample of 1,000" in said


def test_there_is_no_verdict_without_the_baseline():
    lacking_one = results()
    lacking_one.rows[5].status, lacking_one.rows[5].reason = "failed", "It broke."
    verdict = judge(lacking_one)
    assert (verdict.bottleneck, verdict.reasons) == (None, ["train, torchvision: It broke."])


def test_rows_within_noise_are_ties():
    rates = {"a": (900, 1000, 1100), "b": (890, 900, 910), "c": (690, 700, 710)}
    table = ranking([row("load", name, "folder", *values) for name, values in rates.items()])
    assert [cells[3] for cells in table.rows] == ["1 (tie)", "1 (tie)", "3"]


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    results().save(folder / "results.json")
    return folder, cli("report", folder / "results.json")


def test_users_text_stays_text_in_csv_markdown_and_terminal(drawn):
    folder, printed = drawn
    with (folder / "results.csv").open() as file:
        assert {line["source"] for line in csv.DictReader(file)} == {"'" + NAME}
    assert "\x1b" not in printed and r"<img src=x>\x1b[2J\udcff.jpg" in printed
    assert not re.search(r"(?<!\\)<(script|img)", (folder / "report.md").read_text())


def test_the_report_states_where_it_was_measured(drawn):
    assert "another device than the source" in drawn[1]
    assert "only this client is cold" in drawn[1]


@pytest.mark.slow
def test_the_page_in_chromium(drawn, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or lacking("chromium")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [chromium, *flags.split(), f"--user-data-dir={tmp_path}", (drawn[0] / "report.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert re.search(r"<h2>(.*?)</h2>", dom)[1].startswith("Decode-bound")
    text = html.unescape(re.sub(r"<[^>]*>", "", dom))
    assert NAME in text and CLASS in text and "<img src=x>" in text
    assert "<script" not in dom
    assert {link[:5] for link in re.findall(r'<[^>]*(?:src|href)="([^"]*)', dom)} == {"data:"}


def test_two_runs_side_by_side(tmp_path):
    results().save(tmp_path / "a.json")
    results(ceiling=50, load=432).save(tmp_path / "b.json")
    cli("report", tmp_path / "a.json", tmp_path / "b.json", "-o", tmp_path / "both")
    text = (tmp_path / "both/report.md").read_text()
    assert "A. Decode-bound" in text and "B. Model-bound" in text
    assert "| torchvision on folder | 500 | 432 |" in text


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 2}, "Upgrade"), ({"rows": [{}]}, "damaged"), ({"sample": {}}, "damaged")]
)
def test_unusable_results_are_refused(drawn, tmp_path, change, message):
    (tmp_path / "r.json").write_text(json.dumps(json.loads((drawn[0] / "results.json").read_text()) | change))
    assert message in cli("report", tmp_path / "r.json", status=1)
