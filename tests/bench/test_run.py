"""Whole runs. Each starts a server that imports torch, so there are few, and tests share them."""

import csv
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from imgpack import augment, bench
from imgpack.bench.reporting.verdict import judge
from imgpack.bench.results import Results
from tests.support import cli, encoded, files_of, peer, picture, shapes, write_files, write_photos

pytestmark = pytest.mark.slow

ODD = ['=1+1 "<b>cat', "<img src=x>"]
QUICK = {"size": 32, "batch_size": 4, "samples": 32, "seconds": 0.02, "repeats": 1}


def rows(results, **wanted):
    return [row for row in results["rows"] if wanted.items() <= row["case"].items()]


def verdict_if_quiet(path):
    """Other tests run beside this one, and the verdict would say so."""
    results = Results.load(path)
    for run in (run for row in results.rows for run in row.runs):
        run["other_cores"] = 0
    return judge(results)


def plain(job):
    import torch
    from torchvision.datasets import ImageFolder

    return torch.utils.data.DataLoader(ImageFolder(job.folder, job.transform), job.batch_size, shuffle=True)


@pytest.fixture(scope="module")
def slow_model(tmp_path_factory):
    """A run with a slow step, odd names, a broken file, and loaders that fail in different ways."""
    root = tmp_path_factory.mktemp("slow-model")
    source = write_photos(root / "photos", dict.fromkeys(ODD, 9))
    write_files(source, {f"{ODD[0]}/<i>broken.jpg": b"\xff\xd8 not a JPEG"})
    write_files(source, {f"{ODD[1]}/scans.jpg": encoded(picture(0, 100, 100), progressive=True)})
    before, make = files_of(source), type(plain)(plain.__code__, {})  # a copy that pickles by value

    def short(job):
        return list(make(job))[1:]

    def mislabelled(job):
        return [(images, labels * 0) for images, labels in make(job)]

    def raises(job):
        raise RuntimeError(f"cannot read {job.folder}")

    loaders = {"mine": make, "short": short, "mislabelled": mislabelled, "raises": raises}
    loaders["dies"] = lambda job: os.kill(os.getpid(), signal.SIGKILL)
    recipe = augment.Recipe([augment.RandomResizedCrop(32), lambda image: 255 - image, augment.Normalize(0.5, 0.5)])
    options = {**QUICK, "formats": ["hdf5"], "only": ["imgpack-cpu", "dali"], "recipe": recipe, "loaders": loaders}
    results = bench.run(source, root / "out", step_ms=500, scratch=root / "scratch", **options)
    assert files_of(source) == before
    return root, results


def test_a_slow_step_is_model_bound(slow_model):
    root, results = slow_model
    assert verdict_if_quiet(root / "out/results.json").headline == "Model-bound: packing will not help"
    assert results["verdict"]["commands"] == []
    assert "simulated accelerator step of 500 ms" in (root / "out/report.md").read_text()


def test_slow_files_are_counted_and_their_remedies_measured(slow_model):
    root, results = slow_model
    assert results["remedies"]["lossless"]["kinds"] == results["sample"]["slow"] == {"progressive JPEG": 1}
    assert results["remedies"]["short-side"]["bytes"] < results["packs"]["hdf5"]["bytes"]
    assert all(rows(results, storage=name)[0]["rate"] for name in ("lossless", "short-side"))
    assert "5% are progressive JPEG. Packing with --encode lossless" in (root / "out/report.md").read_text()


def test_a_run_leaves_the_four_files_and_no_scratch(slow_model):
    root, results = slow_model
    assert sorted(files_of(root / "out")) == ["report.html", "report.md", "results.csv", "results.json"]
    assert list((root / "scratch").iterdir()) == []
    assert (results["version"], results["complete"]) == (3, True)
    assert results["sample"]["unreadable_names"] == [f"{ODD[0]}/<i>broken.jpg"]
    with (root / "out/results.csv").open() as file:
        assert len(list(csv.DictReader(file))) == len(results["rows"])


@pytest.mark.parametrize(
    ("loader", "status", "reason"),
    [
        ("mine", "ok", ""),
        ("short", "failed", "28 samples, not 32"),
        ("mislabelled", "failed", "labels were not the sample's"),
        ("raises", "failed", "RuntimeError: cannot read SCRATCH/folder"),
        ("dies", "failed", "died: Killed"),
        ("dali", "unsupported", "Lambda"),
    ],
)
def test_a_failed_case_is_a_row(slow_model, loader, status, reason):
    if loader == "dali":
        peer("nvidia.dali")
    (row,) = rows(slow_model[1], loader=loader, stage="load", cache="warm")
    assert row["status"] == status
    assert reason in row["reason"]
    assert bool(row["rate"]) == (status == "ok")


@pytest.fixture(scope="module")
def slow_reads(photos, tmp_path_factory):
    """A run on remote storage that is killed midway, then continued. webdataset is made to look absent."""
    root = tmp_path_factory.mktemp("slow-reads")
    write_files(root, {"hidden/webdataset.py": b"raise ImportError('hidden')"})
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]
    flags += ["--formats=webdataset", "--only=imgpack-cpu,webdataset", "--cache=remote", "--delay-ms=150"]
    command = [sys.executable, "-m", "imgpack", "bench", photos, "-o", root / "out", *flags]
    path = os.pathsep.join(filter(None, [str(root / "hidden"), os.environ.get("PYTHONPATH")]))
    environment, saved = {**os.environ, "PYTHONPATH": path}, root / "out/results.json"
    with subprocess.Popen(command, env=environment) as first:
        while not saved.exists() or sum(bool(row["runs"]) for row in json.loads(saved.read_text())["rows"]) < 3:
            assert first.poll() is None
            time.sleep(0.05)
        children = psutil.Process(first.pid).children(recursive=True)
        first.kill()
    psutil.wait_procs(children, 10)
    orphans = [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]
    interrupted = json.loads(saved.read_text())
    second = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert second.returncode == 0, second.stderr
    return root, orphans, interrupted, json.loads(saved.read_text()), second


def test_slow_reads_are_disk_bound(slow_reads):
    root, *_, results, printed = slow_reads
    assert verdict_if_quiet(root / "out/results.json").bottleneck == "disk"
    assert results["verdict"]["headline"] in printed.stdout
    assert "Packing webdataset" in printed.stderr and "starts over" not in printed.stderr
    remote = rows(results, loader="imgpack-cpu", cache="remote")
    assert {(row["case"]["storage"], row["status"]) for row in remote} == {("webdataset", "ok"), ("short-side", "ok")}


def test_a_killed_run_continues_and_cleans_up(slow_reads):
    root, orphans, interrupted, results, _ = slow_reads
    assert orphans == []
    assert not interrupted["complete"] and results["complete"]
    for row in interrupted["rows"]:
        assert not row["runs"] or rows(results, **row["case"])[0]["runs"] == row["runs"]
    assert sorted(path.suffix for path in (root / "out").iterdir()) == [".csv", ".html", ".json", ".md"]


def test_an_absent_peer_says_how_to_install_it(slow_reads):
    *_, results, printed = slow_reads
    assert {row["status"] for row in rows(results, loader="webdataset")} == {"absent"}
    assert "pip install webdataset" in printed.stdout


def test_nothing_is_written_inside_the_source(photos, tmp_path):
    assert "inside the source" in cli("bench", photos, "-o", photos / "out", status=1)
    assert "--scratch" in cli("bench", photos, "-o", tmp_path, "--scratch", photos / "cat", status=1)
    assert not (photos / "out").exists()


def test_space_is_checked_first(photos, tmp_path):
    assert "is free" in cli("bench", photos, "-o", tmp_path, "--samples", 10**13, status=1)
    assert list(tmp_path.iterdir()) == []


def test_another_tools_results_are_not_overwritten(photos, tmp_path):
    (tmp_path / "results.json").write_text('{"accuracy": 0.9}')
    assert "not written by" in cli("bench", photos, "-o", tmp_path, status=1)
    assert (tmp_path / "results.json").read_text() == '{"accuracy": 0.9}'


@pytest.mark.parametrize(
    "flags", ["--model resnet18 --step-ms 5", "--formats zip", "--only spdl", "--recipe some", "--seconds 0"]
)
def test_wrong_usage(photos, tmp_path, flags):
    cli("bench", photos, "-o", tmp_path, *flags.split(), status=2)


def test_data_with_fields_is_compared_with_them_against_the_fastest_baseline(tmp_path):
    peer("albumentations")
    options = shapes.write(tmp_path / "data", 8)
    chosen = {"formats": ["parquet"], "only": ["imgpack-cpu", "albumentations", "ultralytics", "dali"], "step_ms": 1}
    results = bench.run(tmp_path / "data/images", tmp_path / "report", **QUICK, **chosen, **options)
    assert {"boxes", "mask", "caption"} < set(results["sample"]["fields"])
    assert {row["case"]["recipe"] for row in results["rows"]} == {"detection"}
    tried = [row for row in rows(results, workers=results["machine"]["cores"]) if "tuning" in row["groups"]]
    assert max(tried, key=lambda row: row["rate"] or 0)["case"]["loader"] == results["setup"]["baseline"]
    statuses = {(row["case"]["loader"], row["status"]) for row in rows(results, cache="warm")}
    ran = ("torchvision", "albumentations", "imgpack-cpu", "replayed-batch", "imgpack-pack")
    assert statuses == {(name, "ok") for name in ran} | {("ultralytics", "unsupported"), ("dali", "unsupported")}
    text = (tmp_path / "report/report.md").read_text()
    assert "Measured without keypoints, masks, pair" in text
    assert "Cannot run this (ultralytics): It runs only YOLO's augmentation" in text
