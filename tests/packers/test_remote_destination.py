import os
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import imgpack
from imgpack import ImgpackError
from imgpack.storage.remote import multipart
from tests.support import cli, contents, encoded, files_of, write_files
from tests.support.servers import Answer, HttpServer, Proxy, faults, seaweedfs

SMALL = {"shard_size": "9kB"}


@pytest.fixture
def source(tmp_path):
    return write_files(tmp_path / "source", {f"{name}/{i}.jpg": None for name in ("cat", "dog") for i in range(4)})


@pytest.mark.slow
def test_s3(source, tmp_path):
    """One test, since each costs a new interpreter in the server's namespace."""
    seaweedfs().run(all_on_s3, source, tmp_path)


def all_on_s3(s3, source, tmp_path):
    warnings.simplefilter("ignore", imgpack.ImgpackWarning)
    for scene in (
        killed_run_resumes,
        overwrite_verify_unpack,
        growth_and_parts,
        faulty_network,
        slow_and_mangled_uploads,
        large_files,
        second_writer,
        refusals,
    ):
        scene(s3, source, tmp_path / scene.__name__, s3.url(scene.__name__))


def objects(s3, url):
    return {name.partition(url[len("s3://") :] + "/")[2]: s3.fs.cat_file(name) for name in s3.fs.find(url)}


def slow_and_mangled_uploads(s3, source, local, url):
    for code in ("RequestTimeout", "BadDigest"):
        answers = [Answer(400, code=code)] * 3  # more than botocore itself tries
        with Proxy(s3.port) as proxy:
            proxy.fault = lambda request, left=answers: left.pop() if left and request.method == "PUT" else None
            imgpack.pack(source, url, overwrite=True, storage_options=s3.options(proxy))
        assert not answers and len(imgpack.open(url)) == 8


def large_files(s3, source, local, url):
    assert multipart.part_size(5 * 10**12) * 10_000 >= 5 * 10**12
    noise = np.random.default_rng(0).integers(0, 256, (2000, 2000, 3), np.uint8)
    large = write_files(local, {"noise.bmp": encoded(noise, "BMP")})
    imgpack.pack(source, url)
    with mock.patch.multiple(multipart, LEAST_FILE=1 << 20, _LEAST_PART=5 << 20), Proxy(s3.port) as proxy:
        options = {"overwrite": True, "storage_options": s3.options(proxy) | {"retries": 0}}
        is_copy = lambda request: "partNumber=2" in request.path and "partial" not in request.path  # noqa: E731
        proxy.fault = lambda request: 403 if is_copy(request) else None
        with pytest.raises(ImgpackError, match="denied"):
            imgpack.pack(large, url, **options)
        assert contents(imgpack.open(url)) == contents(imgpack.open(source))
        assert any(request.method == "DELETE" and "uploadId" in request.path for request in proxy.requests)
        proxy.fault = None
        assert imgpack.pack(large, url, **options).resumed == 1
    assert contents(imgpack.open(url)) == contents(imgpack.open(large))


def overwrite_verify_unpack(s3, source, local, url):
    s3.fs.pipe(f"{url}/notes.txt", b"mine")
    write_files(local, {"notes.txt": b"mine"})
    for format in ("lmdb", "parquet"):  # the first has folders; to a destination, the rest are alike
        for destination in (local, url):
            imgpack.pack(source, destination, format, overwrite=True, **SMALL)
        assert objects(s3, url) == files_of(local)
    assert contents(imgpack.open(url)) == contents(imgpack.open(source))
    cli("verify", url, "--source", source)
    cli("unpack", url, local / "unpacked")
    assert files_of(local / "unpacked") == files_of(source)
    s3.fs.pipe(f"{url}/shard-00001.parquet", files_of(local)["shard-00001.parquet"][:500])
    assert "is damaged in shard-00001.parquet" in cli("verify", url, status=1)


def growth_and_parts(s3, source, local, url):
    options, cats = {"split": "0.5,0.5", **SMALL}, imgpack.open(source).filter(classes=["cat"], relabel=True)
    for destination in (local, url):
        imgpack.pack(cats, destination, **options)
    reader = imgpack.open(f"{url}/val")
    imgpack.pack(source, local, append=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda part: imgpack.pack(source, url, append=True, part=part), ["1/2", "2/2"]))
    assert objects(s3, url) == files_of(local)
    assert contents(reader) == contents(imgpack.open(local / "val"))[:2]


def faulty_network(s3, source, local, url):
    imgpack.pack(source, local, **SMALL)
    with Proxy(s3.port, fault=faults(500, "drop", share=0.1)) as proxy:
        imgpack.pack(source, url, storage_options=s3.options(proxy), **SMALL)
    assert objects(s3, url) == files_of(local)


def killed_run_resumes(s3, source, local, url):
    def kill_at_second_receipt(request):
        if request.method == "PUT" and request.path.endswith("/1.done"):
            os.kill(run.pid, signal.SIGKILL)
            return "drop"

    local.mkdir()
    with Proxy(s3.port, fault=kill_at_second_receipt) as proxy:
        command = [sys.executable, "-m", "imgpack", "pack", source, url, "--shard-size", "9kB"]
        run = subprocess.Popen(command, env=os.environ | {"AWS_ENDPOINT_URL": proxy.url, "TMPDIR": str(local)})
        assert run.wait() == -signal.SIGKILL
    with pytest.raises(ImgpackError, match="has not finished"):
        imgpack.open(url)
    assert imgpack.pack(source, url, **SMALL).resumed == 1
    imgpack.pack(source, local / "wanted", **SMALL)
    assert objects(s3, url) == files_of(local / "wanted")


def second_writer(s3, source, local, url):
    uploading, refused = threading.Event(), threading.Event()

    def hold_the_upload(request):
        if request.method == "PUT" and request.path.endswith(".tar"):
            uploading.set()
            refused.wait(120)

    with Proxy(s3.port, fault=hold_the_upload) as proxy, ThreadPoolExecutor(1) as pool:
        first = pool.submit(imgpack.pack, source, url, storage_options=s3.options(proxy))
        try:
            assert uploading.wait(120)
            with pytest.raises(ImgpackError, match="another imgpack is writing"):
                imgpack.pack(source, url, overwrite=True)
        finally:
            refused.set()
        assert first.result().count == 8
    cli("verify", url, "--source", source)


def refusals(s3, source, local, url):
    s3.upload(source, "refusals")
    for origin, destination, options, cause in [
        (source, url, {}, "exists"),
        (url, f"{url}/cat/pack", {}, "inside the source"),
        (source, url + "2", {"storage_options": {**s3.options(), "secret": "wrong"}}, "denied"),
    ]:
        with pytest.raises(ImgpackError, match=cause):
            imgpack.pack(origin, destination, **options)
    assert objects(s3, url) == files_of(source)


def test_other_file_systems_come_with_fsspec(source, tmp_path):
    import fsspec

    url, memory = f"memory://{tmp_path.name}/pack", fsspec.filesystem("memory")
    imgpack.pack(source, url, "lmdb", **SMALL)
    imgpack.pack(source, url, "lmdb", overwrite=True)
    assert contents(imgpack.open(url)) == contents(imgpack.open(source))
    left = [name.rpartition("/")[2] for name in memory.ls(url, detail=False)]
    assert sorted(left) == ["data.mdb", "imgpack.json", "index-00000.arrow"]
    memory.rm(url, recursive=True)


def test_http_can_be_verified_but_not_written(source, tmp_path):
    imgpack.pack(source, f"file://{tmp_path}/pack")
    with HttpServer(tmp_path) as server:
        cli("verify", f"{server.url}/pack", "--source", source)
        assert "read-only" in cli("pack", source, f"{server.url}/other", status=1)
