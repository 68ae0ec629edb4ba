"""The loaders under test, and the parts that keep a measurement honest."""

import contextlib
import dataclasses
import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import imgpack
from imgpack import augment, cpus
from imgpack.augment import presets
from imgpack.bench.job import Assignment
from imgpack.bench.loaders import BASELINES, CEILING, LOADERS, PACKER, ULTRALYTICS, built_in
from imgpack.bench.measuring import page_cache as cache
from imgpack.bench.measuring import usage
from imgpack.bench.measuring.cases import CasePlanner
from imgpack.bench.measuring.corpus import draw
from imgpack.bench.measuring.forks import Forks
from imgpack.bench.measuring.steps import make_step, training_step
from imgpack.bench.measuring.trial import Trial, check_epochs
from imgpack.bench.options import BenchOptions
from imgpack.dataset import view_of
from imgpack.options import FORMATS
from tests.support import ROOT, dali_devices, error_between, lacking, peer, python, write_files

PAIRS = [(name, x) for name, entry in LOADERS.items() for x in entry.storages[:4] if name not in (CEILING, ULTRALYTICS)]
EVALUATION = augment.evaluation(64)


@pytest.fixture
def job(photos, packs):
    def make(storage, recipe=EVALUATION, stage="load", workers=1, device="cpu", **more):
        paths, labels = {name: str(path) for name, path in packs.items()}, imgpack.open(photos).labels
        place = {"folder": str(photos), "packs": paths, "storage": storage, "labels": labels, "stage": stage}
        return Assignment(recipe=recipe, batch_size=4, workers=workers, device=device, **place, **more)

    return make


def build(name, job):
    if LOADERS[name].needs:
        peer(LOADERS[name].needs)
    # A worker forked from pytest, whose other tests have started threads, could hang.
    return built_in(name)(dataclasses.replace(job, workers=0) if LOADERS[name].in_workers else job)


def epoch(loader):
    batches = [(np.array(images.numpy()), np.array(labels.numpy()).ravel()) for images, labels in loader]
    return [np.concatenate(part) for part in zip(*batches, strict=True)]


def two_epochs(name, job, log):
    def run(wait_for_ranks=None):
        loader = build(name, job)
        return {"epochs": [epoch(loader), epoch(loader)]}

    if name != "ffcv":
        return run()["epochs"]
    importlib.util.find_spec("ffcv") or lacking("ffcv")
    with contextlib.closing(Forks(log)) as forks:  # its threads would stay in this process
        (outcome,), _ = forks.run([run], 600)
    assert "reason" not in outcome
    return outcome["epochs"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "storage"), PAIRS)
def test_every_loader_gives_the_same_pictures_under_the_same_labels(job, photos, tmp_path, name, storage):
    expected, labels = epoch(imgpack.Loader(imgpack.open(photos), 26, EVALUATION))
    for images, received in two_epochs(name, job(storage), tmp_path / "log"):
        errors = np.array([[error_between(image, other) for other in expected] for image in images])
        assert sorted(errors.argmin(axis=1)) == list(range(26))
        assert errors.argmin(axis=1).tolist() != list(range(26))  # shuffled
        assert errors.min(axis=1).mean() < 0.2  # other pictures differ by about 1
        assert received.tolist() == labels[errors.argmin(axis=1)].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["few", "extensive", "heavy"])
@pytest.mark.parametrize("name", ["torchvision", "albumentations", "dali"])
def test_peers_run_the_named_recipes(job, photos, name, recipe):
    ours, _ = epoch(imgpack.Loader(imgpack.open(photos), 26, presets.named(recipe, 56)))
    theirs, _ = epoch(build(name, job("folder", presets.named(recipe, 56))))
    assert theirs.shape == ours.shape
    assert theirs.std() == pytest.approx(ours.std(), rel=0.35)  # the random choices differ
    assert (theirs[:, :, 0, 0].mean() < -1.2) == (recipe == "heavy")  # padding and rotation blacken the corners


def test_dalis_own_graph_follows_the_device(job):
    peer("nvidia.dali")
    from imgpack.bench.loaders.dali import pipeline

    jobs = {name: job("tfrecord", augment.heavy(56), device=name) for name in ("cpu", "cuda")}
    devices = {name: dali_devices(pipeline(each, None)) for name, each in jobs.items()}
    assert devices["cuda"]["ImageRandomCrop"] == {"mixed"}
    assert devices["cuda"]["Resize"] == devices["cuda"]["CropMirrorNormalize"] == {"gpu"}
    assert set().union(*devices["cpu"].values()) == {"cpu"}


@pytest.mark.parametrize(
    "pair", [("torchvision", "folder"), ("webdataset",) * 2, ("dali", "folder"), ("imgpack-cpu", "hdf5")]
)
def test_ranks_share_out_the_wanted_classes(job, pair):
    parts = [epoch(build(pair[0], job(pair[1], rank=rank, ranks=2, classes=2)))[1] for rank in range(2)]
    assert np.bincount(np.concatenate(parts)).tolist() == [9, 10]


def test_labels_are_checked_across_ranks_and_in_a_cut_epoch():
    expected = np.array([0, 0, 1, 1])
    assert check_epochs([[(np.array([0, 1]), False)], [(np.array([1, 0]), False)]], expected) == ""
    assert check_epochs([[(np.array([0, 1]), True)]], expected) == ""
    assert "labels" in check_epochs([[(np.array([0, 0, 0]), True)]], expected)
    assert "labels" in check_epochs([[(np.array([0, 0, 1, -1]), False)]], expected)
    assert "2 samples" in check_epochs([[(np.array([0, 1]), False)]], expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pauses", "url", "timed"),
    [
        ([0] * 2 + [0.01] * 10 + [0] * 2, "", 10),
        ([0.04, 0, 0, 0], "", 4),
        ([0.08] + [0] * 7 + [0.01] * 8, "http://127.0.0.1", 16),
    ],
    ids=["ends were prefetched", "the whole epoch fits in the queue", "a remote queue is deeper"],
)
def test_a_filled_queue_does_not_raise_the_rate(job, pauses, url, timed):
    def batches(job):
        return ((time.sleep(pause), np.zeros(4)) for pause in pauses)

    reading = job("folder", stage="read", url=url)
    outcome = Trial(reading, batches, None, None, seconds=9, once=True, threads=1)(lambda: None)
    assert outcome["batches"] == timed
    assert outcome["rate"] <= 4 / 0.01


@pytest.mark.slow
@pytest.mark.parametrize("loader", ["torchvision", "imgpack-cpu", "dali"])
def test_each_round_has_an_order_of_its_own(job, loader):
    def order(seed):
        trial = Trial(job("folder", seed=seed), functools.partial(build, loader), None, None, 9, once=True, threads=1)
        return trial(lambda: None)["epochs"][0][0].tolist()

    assert order(0) == order(0) != order(1)


@pytest.mark.slow
def test_each_case_has_its_own_process_and_a_time_limit(tmp_path):
    def pid(wait_for_ranks):
        wait_for_ranks()
        return {"pid": os.getpid()}

    with contextlib.closing(Forks(tmp_path / "log")) as forks:
        (stopped,), _ = forks.run([lambda wait: time.sleep(600)], 0.2)
        pids = [outcome["pid"] for _ in range(2) for outcome in forks.run([pid, pid], 60)[0]]
        _, memory = forks.run([lambda wait: {"keep_alive": b"x" * 100_000_000}], 60)
    assert "time limit" in stopped["reason"]
    assert len({*pids, os.getpid()}) == 5
    assert 90e6 < memory < 150e6


@pytest.mark.slow
def test_a_busy_loop_beside_a_case_is_other_work(tmp_path):
    with contextlib.closing(Forks(tmp_path / "log")) as forks:
        forks.run([], 0)
        loop = subprocess.Popen([sys.executable, "-c", "while True: pass"])
        try:
            (outcome,), _ = forks.run([lambda wait: {"slept": time.sleep(1)}], 60)
        finally:
            loop.kill()
            loop.wait()
    assert outcome["other_cores"] > 0.25


@pytest.mark.parametrize(
    ("quota", "counter", "used"),
    [
        ({"cpu.max": "200000 100000"}, "cpu.stat", "usage_usec {}000000\nnr_periods 1\n"),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, "cpuacct/cpuacct.usage", "{}000000000"),
    ],
    ids=["cgroup 2", "cgroup 1"],
)
def test_work_that_shares_our_quota_counts_though_other_cpus_are_idle(tmp_path, monkeypatch, quota, counter, used):
    def after(seconds):
        write_files(tmp_path, {name: text.encode() for name, text in (quota | {counter: used.format(seconds)}).items()})
        monkeypatch.setattr(usage, "time", SimpleNamespace(monotonic=lambda: seconds))

    monkeypatch.setattr(cpus, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    monkeypatch.setattr(usage, "_times_of_our_cpus", lambda: [SimpleNamespace(user=0, nice=0, system=0)] * 64)
    after(5)
    others = usage.OtherWork()
    after(1005)
    assert others.cores() == pytest.approx(1, abs=0.01)


def test_mixed_precision_reaches_the_layers():
    kinds = []
    with torch.nn.modules.module.register_module_forward_hook(lambda layer, given, out: kinds.append(out.dtype)):
        for amp in (False, True):
            training_step("small", 2, "cpu", amp)(torch.randn(2, 3, 32, 32), torch.tensor([0, 1]))
    assert (kinds[0], kinds[-1]) == (torch.float32, torch.bfloat16)


@pytest.mark.parametrize("stage", ["load", "train"])
def test_on_a_gpu_every_loaders_batch_is_uploaded_and_only_its_stream_is_awaited(job, monkeypatch, stage):
    done = []
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device, **_: done.append(device))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(synchronize=lambda: done.append("wait")))
    make_step(job("folder", stage=stage, device="cuda"), None, 1, True)(torch.zeros(1), None)
    assert done == ["cuda", "wait"]


def written(folder):
    with (path := Path(folder, "data")).open("wb") as file:
        file.write(os.urandom(1 << 20))
        file.flush()
        os.fsync(file.fileno())
    return [path]


def test_eviction_empties_the_cache_and_warming_fills_it():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:  # /tmp is often in memory
        paths = written(folder)
        assert cache.evict(paths) == ""
        assert cache.cached_share(paths) == 0
        assert cache._share_not_fetched(paths) == 0
        cache.warm(paths)
        assert cache.cached_share(paths) == 1


def test_files_that_stay_in_memory_are_not_called_cold():
    if not Path("/dev/shm").is_dir():
        lacking("a tmpfs")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert "100% of the data stayed" in cache.evict(written(folder))
        assert cache._share_not_fetched(written(folder)) == 1


@pytest.mark.parametrize(("samples", "linked"), [(12, True), (40, False)])
def test_the_sample_is_read_in_place_unless_it_must_be_repeated(photos, tmp_path, samples, linked):
    sample = draw(view_of(imgpack.open(photos)), tmp_path, BenchOptions(samples=samples))
    source, drawn = {item.data: item.label for item in imgpack.open(photos)}, imgpack.open(tmp_path / "folder")
    assert [source[item.data] for item in drawn] == sample.labels.tolist() == drawn.labels.tolist()
    assert len(drawn) == samples
    assert {path.is_symlink() for path in sample.files("folder")} == {linked}


def test_the_full_plan_has_both_studies_and_the_remote_scenario():
    planner = CasePlanner(
        BenchOptions(full=True, fields=["boxes"]), cores=4, cache="warm", classes=20, wanted=bool, best_workers=8
    )

    def values(group, field):
        return {
            getattr(case, field)
            for case_set in planner.case_sets()
            for case in case_set.cases
            if case_set.group == group
        }

    assert values("packing", "recipe") == {"few", "extensive", "heavy"}
    assert values("workers", "workers") == {0, 1, 2, 4, 8}
    assert values("batch_size", "stage") == {"load", "train"}
    assert values("classes", "classes") == {0, 4}
    assert values("ranks", "ranks") == {1, 2, 4}
    assert values("remote", "loader") == {*BASELINES, "webdataset", "imgpack-cpu"}
    assert values("remote", "storage") == {"folder", *FORMATS}
    assert values("main", "loader") | values("key", "loader") == {*LOADERS, PACKER}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flag", "count", "classes"),
    [("make_noise_images.py", "--count=40", 40, 20), ("support/make_demo_images.py", "--per-class=2", 8, 4)],
)
def test_the_scripts_make_image_folders(tmp_path, script, flag, count, classes):
    code = f"import runpy; runpy.run_path({str(ROOT / 'scripts' / script)!r}, run_name='__main__')"
    python(code, tmp_path / "made", flag)
    dataset = imgpack.open(tmp_path / "made")
    assert (len({sample.data for sample in dataset}), len(dataset.classes)) == (count, classes)
    assert min(dataset[0].decode().shape[:2]) >= 256
