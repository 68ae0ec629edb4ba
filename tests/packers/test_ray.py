"""A real two-node Ray cluster, in a network namespace that holds only loopback."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import imgpack
from imgpack.dataset import view_of
from tests.support import cli, contents, files_of, lacking, shapes, write_files
from tests.support.servers import loopback_only, served
from tests.support.shards import write_tars

QUIET = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@pytest.mark.slow
def test_two_nodes_with_a_worker_killed_give_the_bytes_of_a_local_run(tmp_path):
    if not importlib.util.find_spec("ray"):
        lacking("ray")
    with tempfile.TemporaryDirectory(prefix="ray") as short:  # its sockets' paths must be short
        command = loopback_only([sys.executable, __file__, tmp_path])
        environment = os.environ | QUIET | {"RAY_TMPDIR": short, "HOME": short}  # it saves a token at home
        with open(tmp_path / "log", "w+") as log:
            run = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
            try:
                assert run.wait(600) == 0, (tmp_path / "log").read_text()[-6000:]
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(run.pid, signal.SIGKILL)


def gated(source, notes):
    """The source as a Dataset whose readers note their node. The first worker to read sample 7 kills itself."""
    import ray

    dataset = imgpack.open(source)

    class Noting(type(view_of(dataset).source)):
        def fetch(self, rows):
            (notes / f"node-{ray.get_runtime_context().get_node_id()}").touch()
            wait_for(lambda: len(list(notes.glob("node-*"))) == 2)
            if 7 in rows and not (notes / "killed").exists():
                (notes / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().fetch(rows)

    view_of(dataset).source.__class__ = Noting
    return dataset


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def on_a_cluster(work):
    import ray
    from ray.cluster_utils import Cluster

    source = write_files(work / "source", {f"{name}/{i}.jpg": None for name in ("cat", "dog") for i in range(8)})
    for format in ("webdataset", "lmdb"):
        imgpack.pack(source, work / f"local-{format}", format, shard_size="6kB")
    assert "could not connect" in cli("pack", source, work / "none", "--ray", "127.0.0.1:6399", status=1)
    node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        cluster.add_node(**node)
        cli("pack", source, work / "lmdb", "--format", "lmdb", "--shard-size", "6kB", "--ray", cluster.address)
        assert files_of(work / "lmdb") == files_of(work / "local-lmdb")

        cluster.connect()  # the rest share one connection, as a program that uses Ray itself would
        imgpack.pack(gated(source, work), work / "webdataset", shard_size="6kB", ray=cluster.address)
        assert (work / "killed").exists() and len(list(work.glob("node-*"))) == 2
        assert files_of(work / "webdataset") == files_of(work / "local-webdataset")

        options = shapes.write(work / "shapes", 6)
        imgpack.pack(work / "shapes/images", work / "local-fields", shard_size="20kB", **options)
        imgpack.pack(work / "shapes/images", work / "fields", shard_size="20kB", ray=cluster.address, **options)
        assert files_of(work / "fields") == files_of(work / "local-fields")

        with served(work) as server:
            url = server.at(write_tars(work / "tars", [5, 4, 6], stats=False))
            assert "15 images in 3 shards" in cli("index", url, "--index-dir", work / "index", "--ray", cluster.address)
            assert contents(imgpack.open(url, index_dir=work / "index")) == contents(imgpack.open(work / "tars"))

        write_files(source, {"cat/bad.jpg": b"no image"})
        with pytest.raises(imgpack.ImgpackError, match=r"cat/bad\.jpg"):
            imgpack.pack(source, work / "failed", on_error="fail", ray=cluster.address)
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    on_a_cluster(Path(sys.argv[1]))
