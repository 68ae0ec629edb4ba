import gc
import os
import sys
from pathlib import Path

import pytest

import imgpack
from imgpack.options import FORMATS
from imgpack.tools.compiling import all_kernels
from tests.support import ROOT, lacking, shapes, write_photos
from tests.support.servers import stop_seaweedfs

os.environ["PYTHONPATH"] = str(ROOT)  # so that a test's own processes find `tests.support`
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("YOLO_OFFLINE", "1")
os.environ.setdefault("LITDATA_DISABLE_VERSION_CHECK", "1")
os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
sys.modules.setdefault("triton", None)  # no test needs it, and it prints pages about its own leaks at exit
KERNELS = all_kernels()


@pytest.fixture(scope="session", autouse=True)
def _own_cache_folder(tmp_path_factory):
    """Saved indexes and downloads stay out of the user's cache. Model weights may stay in it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")))
        patch.setenv("UV_CACHE_DIR", os.environ.get("UV_CACHE_DIR", str(Path.home() / ".cache/uv")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def _no_idle_s3_server():
    """An idle SeaweedFS can start to spin, and then takes a core from the other tests."""
    yield
    stop_seaweedfs()


@pytest.fixture(autouse=True)
def _only_declared_kernels():
    """Any other version is one that `imgpack doctor` does not compile, and that some user would wait for."""
    before = {kernel: set(kernel.signatures) for kernel in KERNELS}
    yield
    for kernel, known in before.items():
        assert all(each in known or each in kernel.declared for each in kernel.signatures), kernel.signatures


def pytest_collection_finish():
    """The imported libraries hold millions of objects, which each garbage collection would take a second to visit."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("IMGPACK_NO_SKIPS") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"only gpu tests may skip here: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def data():
    """The folder of real data: imagenet, flowers, coco, yolo and the rest."""
    if not os.environ.get("IMGPACK_TEST_DATA"):
        lacking("real data: set IMGPACK_TEST_DATA")
    return Path(os.environ["IMGPACK_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """26 distinct JPEGs of several sizes in three classes. Shared: do not change it."""
    return write_photos(tmp_path_factory.mktemp("photos"), {"cat": 9, "dog": 10, "owl": 7})


@pytest.fixture(scope="session")
def packs(photos, tmp_path_factory):
    """`photos` in every format, in several shards where the format is sharded. Shared: do not change them."""
    root = tmp_path_factory.mktemp("packs")
    for name in FORMATS:
        imgpack.pack(photos, root / name, name, shard_size=None if name in ("lmdb", "beton") else "150kB")
    return {name: root / name for name in FORMATS}


@pytest.fixture(scope="session")
def shaped(tmp_path_factory):
    """12 pictures of shapes with every kind of field, opened from loose files. Shared: do not change them."""
    root = tmp_path_factory.mktemp("shapes")
    return imgpack.open(root / "images", **shapes.write(root, 12))


@pytest.fixture(scope="session")
def shaped_packs(shaped, tmp_path_factory):
    """`shaped` in every format. Shared: do not change them."""
    root = tmp_path_factory.mktemp("shaped-packs")
    for name in FORMATS:
        imgpack.pack(shaped, root / name, name, shard_size=None if name in ("lmdb", "beton") else "30kB")
    return {name: root / name for name in FORMATS}


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param
