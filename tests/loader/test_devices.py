"""What the GPU paths depend on, as far as a CPU can show it; and the `gpu` tests of the same."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
import torch

import imgpack
from imgpack import augment as A
from imgpack import cpus
from imgpack.errors import FallbackWarning
from tests.support import ROOT, cli, encoded, error_between, peer, picture, python, write_files, write_photos

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture
def dead_decoder(monkeypatch):
    """DALI gets nothing that it can decode in place of each JPEG, and so fails as it would without nvJPEG."""
    pipeline = peer("nvidia.dali").Pipeline
    feed = pipeline.feed_input

    def spoil(self, name, values):
        feed(self, name, [x * 0 if x[0] == 0xFF else x for x in values] if name.endswith("encoded") else values)

    monkeypatch.setattr(pipeline, "feed_input", spoil)


@pytest.mark.slow
def test_a_dead_dali_decoder_fails_doctor(dead_decoder):
    printed = cli("doctor", status=1)
    assert "dali on CPU     FAILED: DALI could not decode" in printed and "cpu             ok" in printed


def test_fall_backs_are_counted_and_carry_dalis_message(dead_decoder, packs):
    dataset, recipe = imgpack.open(packs["hdf5"]), A.evaluation(64, dtype="uint8")
    with pytest.warns(FallbackWarning, match="(?s)DALI said:.*image_slice") as caught:
        images = torch.cat([batch.images for batch in imgpack.Loader(dataset, 2, recipe, backend="dali")])
    assert [str(each.message).split(",")[0][22:] for each in caught] == ["1 batch", "10 batches"]
    assert error_between(images, next(iter(imgpack.Loader(dataset, 26, recipe))).images) < 1


@pytest.mark.parametrize("device", DEVICES)
def test_dali_refuses_half_a_jpeg_with_an_end_marker_and_reads_rgb_coded_ones(tmp_path, device):
    whole = encoded(picture(0, 200, 160))
    files = {
        "a/half.jpg": whole[: len(whole) // 2] + b"\xff\xd9",
        "b/rgb.jpg": encoded(picture(1, 200, 160), keep_rgb=True),
    }
    dataset, recipe = imgpack.open(write_files(tmp_path, files)), A.evaluation(96, dtype="uint8")
    with pytest.raises(imgpack.ImgpackError, match=r"half\.jpg"):
        list(imgpack.Loader(dataset, 2, recipe, backend="dali", device=device))
    with pytest.warns(imgpack.ImgpackWarning, match="Skipping"):
        (batch,) = imgpack.Loader(dataset, 2, recipe, backend="dali", device=device, on_error="skip")
    assert error_between(batch.images.cpu(), next(iter(imgpack.Loader(dataset.subset([1]), 1, recipe))).images) < 1.5


def test_dali_has_two_batches_under_way(packs, monkeypatch):
    pipeline = peer("nvidia.dali").Pipeline
    run, meeting = pipeline.run, threading.Barrier(2, timeout=30)
    monkeypatch.setattr(pipeline, "run", lambda self: (meeting.wait(), run(self))[1])
    assert len(list(imgpack.Loader(imgpack.open(packs["hdf5"]), 13, A.training(32), backend="dali"))) == 2


def test_dali_does_not_examine_indexed_files_again_when_it_does_not_cut(tmp_path, monkeypatch):
    peer("nvidia.dali")
    from imgpack.augment.dali import backend

    folder, examine, examined = write_photos(tmp_path / "photos", {"a": 2, "b": 2}), backend.examine, []
    monkeypatch.setattr(backend, "examine", lambda *given: (examined.append(1), examine(*given))[1])

    def images():
        (batch,) = imgpack.Loader(imgpack.open(folder), 4, A.training(32), backend="dali", cut=False)
        return batch.images

    before = images()
    cli("index", folder)
    assert torch.equal(images(), before) and len(examined) == 4


@pytest.mark.slow
def test_a_fork_after_dali_has_run_neither_hangs_nor_dies(packs):
    peer("nvidia.dali")
    code = """
import gc, os, signal, sys, imgpack
dataset, recipe = imgpack.open(sys.argv[1]), imgpack.augment.training(16)
loader = imgpack.Loader(dataset, 8, recipe, backend="dali", output="numpy")
list(loader)
if os.fork() == 0:
    signal.alarm(60)
    del loader
    gc.collect()
    os._exit(len(list(imgpack.Loader(dataset, 8, recipe, output="numpy"))))
print(os.waitstatus_to_exitcode(os.wait()[1]), len(list(loader)))
"""
    assert python(code, packs["lmdb"], timeout=120) == "4 4\n"


@pytest.fixture
def pretended_gpu(monkeypatch):
    """Stands in for CUDA, and logs what is asked of it. Tensors stay where they are."""
    log, local, empty, to = (
        SimpleNamespace(pinned=[], uploads=[], recorded=[]),
        threading.local(),
        torch.empty,
        torch.Tensor.to,
    )

    @contextlib.contextmanager
    def setting(name, value):
        before = getattr(local, name, 0)
        setattr(local, name, value)
        yield
        setattr(local, name, before)

    def stream_context(stream):
        assert local.device == 1, "leaving this would open a context on GPU 0"
        return setting("stream", stream)

    def pinning(*size, pin_memory=False, **options):
        tensor = empty(*size, **options)
        if pin_memory:
            assert local.device == 1
            log.pinned.append(tensor)
        return tensor

    def uploading(tensor, target, **options):
        if target != torch.device("cuda:1"):
            return to(tensor, target, **options)
        assert local.stream == "side" and not options.get("non_blocking"), "its memory may be used again at once"
        log.uploads.append(tensor)
        return tensor.clone()

    cuda = {"device_count": lambda: 2, "Stream": lambda gpu: "side", "current_stream": lambda gpu: "current"}
    cuda |= {"set_device": lambda gpu: setattr(local, "device", gpu), "device": lambda gpu: setting("device", gpu)}
    for name, function in (cuda | {"stream": stream_context}).items():
        monkeypatch.setattr(torch.cuda, name, function)
    monkeypatch.setattr(torch, "empty", pinning)
    monkeypatch.setattr(torch.Tensor, "to", uploading)
    monkeypatch.setattr(
        torch.Tensor, "record_stream", lambda tensor, stream: log.recorded.append((tensor.shape, stream))
    )
    return log


def test_batches_are_decoded_into_pinned_memory_with_the_right_gpu_set(packs, pretended_gpu):
    dataset = imgpack.open(packs["hdf5"])
    for here, there in zip(
        *(imgpack.Loader(dataset, 8, A.training(32), device=x) for x in ("cpu", "cuda:1")), strict=True
    ):
        assert torch.allclose(here.images, there.images, atol=1e-5)
    images = [tensor for tensor in pretended_gpu.uploads if tensor.ndim == 4]
    pinned = [range(x.data_ptr(), x.data_ptr() + x.nbytes) for x in pretended_gpu.pinned]
    assert len(images) == 4 and all(any(x.data_ptr() in memory for memory in pinned) for x in images)
    assert pretended_gpu.recorded == [(tensor.shape, "current") for tensor in pretended_gpu.uploads]


def test_a_whole_batch_is_claimed_for_the_stream_before_samples_are_left_out(tmp_path, pretended_gpu):
    dataset = imgpack.open(write_files(tmp_path, {"a/1.jpg": None, "a/2.jpg": b"\xff\xd8 no", "b/3.jpg": None}))
    with pytest.warns(imgpack.ImgpackWarning, match="Skipping"):
        (batch,) = imgpack.Loader(dataset, 3, A.training(32), device="cuda:1", on_error="skip")
    assert len(batch.images) == 2 and pretended_gpu.recorded[0] == ((3, 3, 32, 32), "current")


@pytest.mark.parametrize(("world_size", "gpus", "threads"), [(8, 8, 16), (32, 8, 16), (2, 8, 64), (4, 0, 32)])
def test_ranks_that_no_launcher_counts_share_the_cpus(monkeypatch, world_size, gpus, threads):
    monkeypatch.setattr(cpus, "usable_cpus", lambda: 128)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: world_size)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert cpus.cpus_per_rank() == threads


def test_batches_in_the_making_are_bounded_in_bytes(packs):
    def in_flight(**options):
        loader = imgpack.Loader(imgpack.open(packs["hdf5"]), 256, A.training(224), threads=128, **options)
        return loader._maker.spec.prefetch * 256 * 3 * 224 * 224 * 4

    assert 1e9 < in_flight() < 2.2e9 < in_flight(prefetch=24)


@pytest.mark.slow
def test_gpu_check_says_what_it_skipped_where_there_is_no_gpu(tmp_path):
    environment = os.environ | {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run([ROOT / "scripts/gpu-check"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 1 and "Nothing ran on a GPU" in result.stdout
    first, *others = json.loads((tmp_path / "gpu-check.json").read_text())["checks"].values()
    assert "finds no GPU" in first["reason"] and {each["status"] for each in others} == {"skipped"}


@pytest.mark.slow
def test_gpu_check_names_a_missing_dependency_without_a_traceback(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.path[:] = [x for x in sys.path if 'packages' not in x]")
    (tmp_path / "torch.py").touch()
    environment = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(tmp_path)}
    result = subprocess.run([ROOT / "scripts/gpu-check"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 1 and "simplejpeg" in result.stdout.splitlines()[0]
    assert "device: skipped\n  reason: needs numpy\n" in result.stdout


@pytest.mark.slow
def test_gpu_checks_comparisons_pass_on_the_cpu(photos, tmp_path):
    for name in ("photos", "busy_stream", "dali"):
        subprocess.run(
            [sys.executable, ROOT / "scripts/support/gpu_checks.py", name, tmp_path, "cpu", photos], check=True
        )
        outcome = json.loads((tmp_path / f"{name}.json").read_text())
        assert outcome["status"] == "ok", outcome
