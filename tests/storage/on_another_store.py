"""Reads a folder's data through gcsfs or huggingface_hub. `test_other_stores.py` runs it where only loopback exists."""

import contextlib
import os
import re
import sys
from pathlib import Path

import pytest

import imgpack
from imgpack import ImgpackError, augment
from imgpack.images.decode import TELLING_HEAD
from tests.support import contents
from tests.support.hub import Hub
from tests.support.servers import HOST, Proxy, served

GCS_PORT = 9023  # the namespace has no other user


@contextlib.contextmanager
def gcs(data):
    """Gives the folder's URL, the `storage_options`, and a proxy that sees each request for bytes."""
    import gcsfs
    from gcp_storage_emulator.server import create_server

    with create_server(HOST, GCS_PORT, in_memory=True, default_bucket="test"), Proxy(GCS_PORT) as proxy:
        direct = gcsfs.GCSFileSystem(token="anon", endpoint_url=f"http://{HOST}:{GCS_PORT}")
        for path in filter(Path.is_file, data.rglob("*")):
            direct.pipe_file(f"test/data/{path.relative_to(data)}", path.read_bytes())
        yield "gs://test/data", {"token": "anon", "endpoint_url": proxy.url}, proxy


@contextlib.contextmanager
def hub(data):
    with served(data.parent) as proxy, Hub(data.parent, proxy.url) as server:
        os.environ["HF_ENDPOINT"] = server.url
        yield f"hf://datasets/test/{data.name}", {"token": False}, proxy


def epoch(dataset):
    loader = imgpack.Loader(dataset, 8, augment.training(32, dtype="uint8"), shuffle="block", output="numpy", threads=2)
    with contextlib.closing(loader):
        return [(batch.keys, batch.labels.tolist(), batch.images.tobytes()) for batch in loader]


def check_store(data, url, options, proxy):
    def opened(name, **more):
        return imgpack.open(f"{url}/{name}", storage_options=options | more)

    def downloads(ending):
        ranges = (re.findall("[0-9]+", each.range) for each in proxy.requests if each.range and ending in each.path)
        return [int(last) - int(first) + 1 for first, last in ranges]

    for name in ("pack", "photos", "shards", "shards/001.tar", "shards/*.tar", "shards/{000..001}.tar"):
        assert contents(opened(name)) == contents(imgpack.open(data / name)), name
    pack = opened("pack")
    assert epoch(pack) == epoch(imgpack.open(data / "pack"))

    proxy.requests.clear()
    size = len(pack[3].data)
    assert downloads(".tar") in ([size], [size + 1]), "a sample costs only its own bytes"

    proxy.requests.clear()
    opened("shards")
    assert all(size <= TELLING_HEAD + 1 for size in downloads(".tar")), "the copy in the cache is known again"

    for name in ("nothing", "shards/nothing-*"):
        with pytest.raises(ImgpackError, match="no such file"):
            opened(name)

    for status in (401, 403):
        proxy.requests.clear()
        proxy.fault = lambda _, status=status: status
        with pytest.raises(ImgpackError, match="access is denied"):
            pack[4].data  # noqa: B018
        assert len(proxy.requests) == 1, "a denial is not tried again"

    faults = ["cut"]
    proxy.fault = lambda request: faults.pop() if faults and request.range else None
    assert pack[5].data == imgpack.open(data / "pack")[5].data and not faults


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    with {"gs": gcs, "hf": hub}[sys.argv[1]](folder) as store:
        check_store(folder, *store)
