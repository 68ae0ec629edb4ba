"""`gs://` against an emulator, and `hf://` against our stand-in for the Hub, each through its real fsspec package."""

import importlib.util
import os
import shutil
import subprocess
import sys

import pytest

import imgpack
from tests.support import lacking, python
from tests.support.foreign import shard_members, write_tar
from tests.support.servers import loopback_only

PACKAGES = {"gs": ("gcsfs", "gcp_storage_emulator"), "hf": ("huggingface_hub",)}
NO_CREDENTIALS = {
    "NO_GCE_CHECK": "true",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # it asks for a bucket's kind by gRPC, which the emulator lacks
    "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


@pytest.mark.slow
@pytest.mark.parametrize("protocol", PACKAGES)
def test_packs_images_and_shards_are_read(protocol, photos, tmp_path):
    if not all(map(importlib.util.find_spec, PACKAGES[protocol])):
        lacking(" and ".join(PACKAGES[protocol]))
    data = tmp_path / "data"
    shutil.copytree(photos, data / "photos")
    imgpack.pack(photos, data / "pack")
    for number in range(2):
        write_tar(data / f"shards/{number:03d}.tar", shard_members(range(6 * number, 6 * number + 6)))
    kept = {name: value for name, value in os.environ.items() if name in ("PATH", "PYTHONPATH")}
    environment = kept | NO_CREDENTIALS | {"HOME": str(tmp_path / "home")}
    command = loopback_only([sys.executable, "-m", "tests.storage.on_another_store", protocol, data])
    result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr[-4000:]


@pytest.mark.slow
def test_a_stores_missing_package_is_named():
    code = """
import sys, imgpack
sys.modules["gcsfs"] = sys.modules["huggingface_hub"] = None
for url in ("gs://bucket/data", "hf://datasets/owner/data"):
    try:
        imgpack.open(url)
    except imgpack.ImgpackError as error:
        print(error)
"""
    gs, hf = python(code).splitlines()
    assert gs.endswith("pip install gcsfs") and hf.endswith("pip install huggingface_hub")
