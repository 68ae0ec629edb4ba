"""The loader's threads, process, memory and errors."""

import gc
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
import pytest

import imgpack
from imgpack import augment as A
from imgpack import cpus
from imgpack.loader import checks
from tests.support import cli, encoded, picture, python, write_files

MODES = [{}, {"backend": "dali"}, {"process": True}]


@pytest.fixture(scope="module")
def dataset(packs):
    return imgpack.open(packs["tfrecord"])


@pytest.mark.slow
@pytest.mark.parametrize("options", MODES, ids=str)
def test_kept_batches_are_never_overwritten(dataset, options):
    loader = imgpack.Loader(dataset, 2, A.training(32), shuffle=True, **options)
    kept = [(batch.images[1:, 0], batch.images[1:, 0].clone()) for _ in range(3) for batch in loader]
    assert all(view.equal(copy) for view, copy in kept)


@pytest.mark.slow
def test_the_process_gives_the_same_batches(dataset):
    def epoch(**options):
        recipes = [A.training(32, 0.4, channels_last=True), A.Recipe([A.CenterCrop(20), lambda image: 255 - image])]
        return [
            (*(view.numpy().tobytes() for view in b.images), b.keys)
            for b in imgpack.Loader(dataset, 5, recipes, **options)
        ]

    assert epoch(process=True) == epoch()


@pytest.mark.slow
@pytest.mark.parametrize("options", MODES, ids=str)
def test_abandoned_iterators_leak_nothing(dataset, options):
    def abandon(times):
        for _ in range(times):
            next(iter(loader))
        list(loader)
        family = [psutil.Process(), *(set(psutil.Process().children()) - others)]
        return threading.active_count(), sum(process.memory_info().rss for process in family)

    others = set(psutil.Process().children())
    loader = imgpack.Loader(dataset, 4, A.training(160), **options)
    (threads, memory), (threads_after, memory_after) = abandon(20), abandon(200)
    assert threads_after <= threads
    assert memory_after - memory < 40e6  # each iterator starts 5 MB of batches


@pytest.mark.slow
@pytest.mark.parametrize("options", MODES, ids=str)
def test_a_dropped_loader_leaves_no_thread_or_process(dataset, options):
    def running():
        return {thread for thread in threading.enumerate() if "imgpack" in thread.name} | {*psutil.Process().children()}

    before = running()
    next(iter(imgpack.Loader(dataset, 4, A.training(32), **options)))
    deadline = time.monotonic() + 20
    while running() - before and time.monotonic() < deadline:
        gc.collect()
    assert not running() - before


LOOP = """
import sys, imgpack
options = {"output": "numpy", "process": bool(sys.argv[2])}
loader = imgpack.Loader(imgpack.open(sys.argv[1]), 4, imgpack.augment.training(64), **options)
next(iter(loader))
print("torch" in sys.modules, flush=True)
while True:
    list(loader)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("process", "number"), [("", signal.SIGINT), ("yes", signal.SIGINT), ("yes", signal.SIGKILL)])
def test_a_signal_stops_everything(packs, process, number):
    command = [sys.executable, "-c", LOOP, packs["hdf5"], process]
    interruptible = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, **interruptible) as trainer:
        try:
            assert trainer.stdout.readline() == b"False\n"  # NumPy output needs no torch
            children = psutil.Process(trainer.pid).children()
            maps = (line.split(None, 5) for line in Path(f"/proc/{trainer.pid}/maps").read_text().splitlines())
            shared = [fields[-1] for fields in maps if fields[1] == "rw-s"]
            trainer.send_signal(number)
            assert trainer.wait(20) == -number
        finally:
            trainer.kill()
    assert len(children) == bool(process)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 5)[1])
    # Batches came through shared memory that has no name, and so cannot be left behind.
    assert bool(shared) == bool(process)
    assert all(name.endswith("(deleted)") for name in shared)


@pytest.mark.slow
def test_a_killed_pool_process_is_an_error_and_then_replaced(dataset):
    loader = imgpack.Loader(dataset, 1, A.training(16), process=True)
    with pytest.raises(imgpack.ImgpackError, match="process ended"):
        for _ in loader:
            loader._maker._pool._child.kill()
    assert len(list(loader)) == 26


@pytest.mark.slow
@pytest.mark.parametrize("options", MODES, ids=str)
@pytest.mark.parametrize("content", [b"<html>", encoded(picture(0))[:3000]], ids=["html", "truncated"])
def test_a_bad_image_surfaces_with_its_key_or_is_skipped_and_counted(tmp_path, content, options):
    dataset = imgpack.open(write_files(tmp_path, {"a/0.jpg": None, "a/1.jpg": content, "b/2.jpg": None}))
    with pytest.raises(imgpack.ImageError, match=r"a/1\.jpg"):
        list(imgpack.Loader(dataset, 3, A.evaluation(16), **options))
    loader = imgpack.Loader(dataset.subset([0, 1, 2, 1]), 3, A.evaluation(16), on_error="skip", **options)
    with pytest.warns(imgpack.ImgpackWarning, match=r"a/1\.jpg"):
        first, last = loader
    assert (first.keys, first.labels.tolist(), last.valid.tolist()) == (["a/0.jpg", "b/2.jpg"], [0, 1], [False])
    assert first.images.equal(next(iter(imgpack.Loader(dataset.subset([0, 2]), 2, A.evaluation(16), **options))).images)
    assert loader.skipped == ["a/1.jpg"] * 2


def test_a_flipped_bit_in_a_pack_is_an_error_not_a_picture(photos, packs, tmp_path):
    pack = shutil.copytree(packs["beton"], tmp_path / "pack")
    content = bytearray((pack / "data.beton").read_bytes())
    content[content.index((photos / "dog/003.jpg").read_bytes()) + 3000] ^= 1
    (pack / "data.beton").write_bytes(content)
    with pytest.raises(imgpack.DamagedError, match=r"dog/003\.jpg"):
        list(imgpack.Loader(imgpack.open(pack), 8, A.training(16)))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([A.CenterCrop(9), lambda image: 1 / 0], "cat/000.jpg: the recipe's function raised ZeroDivisionError"),
        ([A.CenterCrop(9), lambda image: image[1:]], "cat/000.jpg: .* must return uint8"),
        ([A.RandomCrop(160)], "cat/000.jpg: at 150 x 190 it is smaller"),
        ([A.Resize(32)], "cat/001.jpg: it comes out as 32 x 35, but cat/000.jpg"),
    ],
)
def test_an_image_that_does_not_fit_the_recipe_is_named(dataset, steps, message):
    with pytest.raises(imgpack.ImgpackError, match=message):
        list(imgpack.Loader(dataset, 4, A.Recipe(steps)))


def test_prefetch_is_bounded(dataset):
    calls = []
    recipe = A.Recipe([A.CenterCrop(8), lambda image: calls.append(1) or image])
    loader = imgpack.Loader(dataset, 2, recipe, prefetch=2)
    batches = iter(loader)
    next(batches)
    time.sleep(0.3)
    assert 2 <= len(calls) <= 6


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_used_loader_works_in_a_fork(packs):
    code = """
import os, sys, imgpack
loader = imgpack.Loader(imgpack.open(sys.argv[1]), 8, imgpack.augment.training(16), output="numpy")
list(loader)
if os.fork() == 0:
    os._exit(len(list(loader)))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python(code, packs["lmdb"]) == "4\n"


def test_batches_carry_indices_into_the_dataset_as_given(dataset):
    batch = next(iter(imgpack.Loader(dataset.subset([20, 3]), 2, A.evaluation(16))))
    images, labels = batch
    assert (images.shape, labels.tolist(), batch.indices.tolist()) == ((2, 3, 16, 16), [2, 0], [0, 1])
    assert (batch.keys, batch.extras) == (["owl/001.jpg", "cat/003.jpg"], {})
    assert np.asarray(batch.valid).all()


def test_cpus_follow_the_cgroup_and_are_shared_among_local_ranks(tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text("250000 100000\n")
    monkeypatch.setattr(cpus, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    assert cpus.usable_cpus() == 3
    monkeypatch.setattr(cpus, "usable_cpus", lambda: 24)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert cpus.cpus_per_rank() == 6


@pytest.mark.slow
@pytest.mark.parametrize("process", [False, True])
def test_an_iterator_goes_on_in_both_sides_of_a_fork(packs, process):
    code = """
import imgpack, os, signal, sys
dataset, recipe = imgpack.open(sys.argv[1]), imgpack.augment.training(16)
loader = imgpack.Loader(dataset, 2, recipe, output="numpy", process=sys.argv[2] == "True")
expected = [batch.images.tobytes() for batch in loader][1:]
loader.set_epoch(0)
batches = iter(loader)
next(batches)
pid = os.fork()
signal.alarm(60)
is_right = [batch.images.tobytes() for batch in batches] == expected
if not pid:
    os._exit(0 if is_right else 1)
print(is_right, os.waitpid(pid, 0)[1])
"""
    assert python(code, packs["lmdb"], process) == "True 0\n"


def test_skip_goes_on_when_a_shard_disappears(packs, tmp_path):
    dataset = imgpack.open(shutil.copytree(packs["webdataset"], tmp_path / "pack"))
    (tmp_path / "pack/shard-00001.tar").unlink()
    loader = imgpack.Loader(dataset, 8, imgpack.augment.training(8), on_error="skip")
    with pytest.warns(imgpack.ImgpackWarning, match="shard-00001.tar"):
        keys = [key for batch in loader for key in batch.keys]
    assert loader.skipped and sorted(keys + loader.skipped) == dataset.table["key"].to_pylist()


def test_a_large_folder_with_no_index_gets_one_hint(photos, packs, tmp_path, monkeypatch):
    def hints(path):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                imgpack.Loader(imgpack.open(path, index_dir=tmp_path / "index"))
        return sum("`imgpack index`" in str(each.message) for each in caught)

    plain, indexed = (shutil.copytree(photos, tmp_path / name) for name in ("plain", "indexed"))
    cli("index", indexed, "--index-dir", tmp_path / "index")
    assert hints(plain) == 0
    monkeypatch.setattr(checks, "_LARGE_COUNT", 26)
    assert [hints(plain), hints(indexed), hints(packs["hdf5"])] == [1, 0, 0]
