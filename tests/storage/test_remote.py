"""Reading from S3 and HTTP. S3's tests each start an interpreter, so HTTP's cover what the two have in common."""

import multiprocessing
import os
import pickle
import shutil
import socket
import sys
import tarfile
import threading
import time
import types
from email.utils import formatdate
from pathlib import Path

import fsspec
import pytest

import imgpack
from imgpack import DamagedError, ImgpackError, augment
from imgpack.dataset.manifest import MANIFEST, STAGING
from tests.support import cli, contents, files_of, write_files, write_photos
from tests.support.servers import NO_CLOUD, Answer, HttpServer, Proxy, faults, on_s3, served


@pytest.fixture(autouse=True)
def own_cache_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))


@pytest.fixture
def web(tmp_path_factory):
    with served(tmp_path_factory.getbasetemp()) as proxy:
        yield proxy


def epoch(dataset, **options):
    options = {"shuffle": "block", "output": "numpy", "threads": 2, **options}
    loader = imgpack.Loader(dataset, 8, augment.training(32, dtype="uint8"), **options)
    batches = [(batch.keys, batch.labels.tolist(), batch.images.tobytes()) for batch in loader]
    loader.close()
    return batches


def in_fork(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.slow
@on_s3
def test_s3_gives_the_samples_of_every_kind_of_source(s3, photos, packs, tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    expected = contents(imgpack.open(photos))
    imgpack.pack(photos, tmp_path / "many", shard_size=1)  # enough files to be listed rather than asked about
    shutil.make_archive(tmp_path / "photos", "zip", photos)
    sources = {**packs, "many": tmp_path / "many", "loose #1": photos, "photos.zip": tmp_path / "photos.zip"}
    os.environ["XDG_CACHE_HOME"] = str(tmp_path / "home")
    for name, path in sources.items():
        assert contents(imgpack.open(s3.upload(path, name), storage_options=s3.options())) == expected, name

    assert sorted(contents(imgpack.open(s3.url("tfrecord/*.tfrecord")))) == sorted(expected)

    imgpack.pack(photos, tmp_path / "split", split="0.7,0.3")
    cli("pack", s3.upload(tmp_path / "split", "split"), tmp_path / "again", "--format", "lmdb")
    for name in ("train", "val"):
        assert contents(imgpack.open(tmp_path / "again" / name)) == contents(imgpack.open(tmp_path / "split" / name))

    s3.fs.call_s3("put_object", Bucket=s3.bucket, Key=f"{s3.prefix}/loose #1/cat/")  # as consoles mark a folder
    s3.fs.rm_file(s3.upload(photos / "cat/000.jpg", "loose #1/zebra/gone.jpg"))
    assert contents(imgpack.open(s3.url("loose #1"))) == expected

    s3.fs.rm_file(s3.url("many/shard-00003.tar"))
    with pytest.raises(DamagedError, match=r"shard-00003\.tar: this file of the pack is missing"):
        imgpack.open(s3.url("many"))
    with pytest.raises(ImgpackError, match="nothing: no such file or folder"):
        imgpack.open(s3.url("nothing"))
    with pytest.raises(ImgpackError, match="access is denied") as caught:
        imgpack.open(s3.url("lmdb"), storage_options=s3.options() | {"secret": "wrong"})
    assert not isinstance(caught.value, DamagedError)


@pytest.mark.slow
@on_s3
def test_s3_loads_through_faults_forks_and_pickles_and_then_from_the_cache(s3, packs, tmp_path):
    local, url = imgpack.open(packs["webdataset"]), s3.upload(packs["webdataset"], "pack")
    with Proxy(s3.port, fault=faults(503, 500, "drop", "cut")) as proxy:
        dataset = imgpack.open(url, storage_options=s3.options(proxy))
        assert epoch(dataset, shuffle=True) == epoch(local, shuffle=True)
        proxy.fault = None
        reads = [request for request in proxy.requests if ".tar" in request.path and request.method == "GET"]
        assert reads and all("X-Amz-Signature" in request.path for request in reads)

        def read_all():
            assert contents(dataset) == contents(pickle.loads(pickle.dumps(dataset))) == contents(local)

        in_fork(read_all)
        read_all()

        # A bucket's policy may forbid signed links.
        proxy.fault = lambda request: 403 if "X-Amz-Signature" in request.path else None
        cached = imgpack.open(url, storage_options=s3.options(proxy), cache_dir=tmp_path)
        assert epoch(cached) == epoch(local)
        proxy.requests.clear()
        assert epoch(cached, seed=1) == epoch(local, seed=1)
        assert proxy.requests == []


@pytest.mark.slow
def test_http_gives_the_local_batches_in_every_format(web, packs, format):
    assert epoch(imgpack.open(web.at(packs[format]))) == epoch(imgpack.open(packs[format]))


def test_loose_files_over_http_follow_the_rules_for_folders(web, tmp_path):
    names = ["a b/1#?%20.jpg", "a b/deep/é&.jpg", "c/no-extension", "c/.DS_Store", ".hidden/1.jpg"]
    folder = write_files(tmp_path / "loose", {**dict.fromkeys(names), "c/notes.txt": b"text"})
    remote, local = imgpack.open(web.at(folder) + "/"), imgpack.open(folder)
    assert contents(remote) == contents(local) and len(remote) == 3
    assert epoch(remote) == epoch(local)
    with open(folder / names[0], "ab") as file:
        file.write(b"more")
    with pytest.raises(DamagedError, match="changed since"):
        remote[0]


@pytest.mark.slow
def test_other_tools_files_are_found_by_folder_name_or_pattern_with_their_class_names(web, tmp_path):
    folder = write_files(tmp_path / "shards", {"classes.txt": b"cat\ndog\n"})
    for number in range(3):
        members = write_files(tmp_path / str(number), {f"{number}.jpg": None, f"{number}.cls": b"%d" % (number % 2)})
        with tarfile.open(folder / f"part-00{number}.tar", "w") as shard:
            for member in sorted(members.iterdir()):
                shard.add(member, member.name)
    for name, count in {"": 3, "part-000.tar": 1, "part-{000..001}.tar": 2, "part-*": 3, "../sh*/*[02].tar": 2}.items():
        path = Path(os.path.normpath(folder / name))
        dataset = imgpack.open(web.at(path))
        assert contents(dataset) == contents(imgpack.open(path, cache_dir=tmp_path / "cache"))
        assert (len(dataset), dataset.classes) == (count, ["cat", "dog"])
    with pytest.raises(ImgpackError, match=f"{web.at(folder)}/part-003.tar: no such file"):
        imgpack.open(web.at(folder / "part-{000..003}.tar"))
    with pytest.raises(ImgpackError, match=f"{web.at(folder)}/classes.txt: it is a text file"):
        imgpack.open(web.at(folder / "classes.txt"))


def test_label_tables_and_class_lists_may_be_urls(web, packs, tmp_path):
    folder = write_files(tmp_path / "flat", {"1.jpg": None, "2.jpg": None, "t.csv": b"id,label\n2,owl\n1,dog\n"})
    dataset = imgpack.open(web.at(folder), labels=web.at(folder / "t.csv"), classes=web.at(packs["lmdb"]))
    assert [(sample.key, sample.label) for sample in dataset] == [("2.jpg", 2), ("1.jpg", 1)]


def test_other_fsspec_urls_work(photos, packs):
    expected, memory = contents(imgpack.open(photos)), fsspec.filesystem("memory")
    for name, path in {"pack": packs["parquet"], "loose": photos}.items():
        memory.pipe({f"/remote-{name}/{key}": data for key, data in files_of(path).items()})
        assert contents(imgpack.open(f"memory://remote-{name}")) == contents(imgpack.open(f"file://{path}")) == expected
        memory.rm(f"/remote-{name}", recursive=True)
    with pytest.raises(ImgpackError, match="nonsense://a: Protocol not known"):
        imgpack.open("nonsense://a")


def test_neighbours_share_a_request_and_distant_samples_do_not(web, tmp_path):
    imgpack.pack(write_photos(tmp_path / "photos", {"a": 60}), tmp_path / "pack", shuffle=False)
    dataset, local = imgpack.open(web.at(tmp_path / "pack")), imgpack.open(tmp_path / "pack")
    for indices, requests in (([*range(16)], 1), ([3, 1, 59, 1, 58, 30], 3)):
        web.requests.clear()
        assert dataset.read(indices) == local.read(indices)
        assert len(web.requests) == requests


def test_requests_run_side_by_side(web, photos):
    dataset, together = imgpack.open(web.at(photos)), threading.Barrier(20, timeout=20)

    def wait_for_the_others(_):
        together.wait()

    web.fault = wait_for_the_others
    assert len(dataset.read(range(20))) == 20 and not together.broken


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"allow_redirects": True}], ids=["direct", "through fsspec"])
def test_passing_faults_lose_nothing(web, photos, packs, options):
    web.fault = faults(503, 429, "drop", "cut", "stall", share=0.2)
    for path in (packs["tfrecord"], photos):
        dataset = imgpack.open(web.at(path), storage_options={"timeout": 0.5, **options})
        assert contents(dataset) == contents(imgpack.open(photos))


@pytest.mark.slow
@pytest.mark.parametrize("fault", [503, 403, "drop", "cut", "stall"])
def test_an_outage_is_never_taken_for_damaged_samples(web, photos, packs, fault, tmp_path):
    for path in (packs["hdf5"], photos):
        web.fault = None
        dataset = imgpack.open(web.at(path), storage_options={"retries": 1, "timeout": 0.3 if fault == "stall" else 9})
        web.fault = lambda _: fault
        with pytest.raises(ImgpackError, match=web.url) as loading:
            epoch(dataset.subset([0, 1]), on_error="skip")
        with pytest.raises(ImgpackError, match=web.url) as packing:
            imgpack.pack(dataset.subset([0, 1]), tmp_path / path.name, on_error="skip")
        assert not isinstance(loading.value, DamagedError) and not isinstance(packing.value, DamagedError)


def test_an_outage_while_opening_is_not_a_missing_file_and_pauses_grow(web, packs, monkeypatch):
    web.fault, pauses = lambda request: 503 if ".seek" in request.path else None, []
    monkeypatch.setattr("imgpack.storage.remote.failures.time", types.SimpleNamespace(sleep=pauses.append))
    with pytest.raises(ImgpackError, match="seek: the server answers with status 503; tried 9 times"):
        imgpack.open(web.at(packs["lmdb"]))
    assert pauses == sorted(pauses) and 10 < sum(pauses) < 30


def test_damage_on_the_server_is_named_and_can_be_skipped(web, packs, tmp_path):
    pack = shutil.copytree(packs["lmdb"], tmp_path / "pack")
    dataset, data = imgpack.open(web.at(pack)), (pack / "data.mdb").read_bytes()
    victim = dataset[11]
    (pack / "data.mdb").write_bytes(data.replace(victim.data, victim.data[:-9] + b"123456789"))
    with pytest.raises(DamagedError, match=f"data.mdb: sample '{victim.key}' fails its checksum"):
        dataset[11]
    with pytest.warns(imgpack.ImgpackWarning, match="Skipping"):
        keys = [key for batch in epoch(dataset, on_error="skip") for key in batch[0]]
    assert len(set(keys)) == len(keys) == 25 and victim.key not in keys
    (pack / "data.mdb").write_bytes(data[:9000])
    with pytest.raises(DamagedError, match="truncated"):
        dataset[11]
    with pytest.raises(DamagedError, match="truncated"):
        imgpack.open(web.at(pack))


def test_a_server_that_refuses_hidden_names_is_not_asked_for_them(web, photos, packs, tmp_path):
    web.fault = lambda request: 400 if "/." in request.path else None
    for source in (photos, shutil.copytree(packs["webdataset"], tmp_path / "train")):
        assert len(imgpack.open(web.at(source))) == 26


def test_a_swapped_index_and_an_unfinished_pack_are_refused(web, packs, tmp_path):
    pack = shutil.copytree(packs["webdataset"], tmp_path / "pack")
    (index,) = pack.glob("index*.arrow")
    index.write_bytes(index.read_bytes().replace(b"cat/000", b"dog/000"))
    with pytest.raises(DamagedError, match="the index is damaged"):
        imgpack.open(web.at(pack))
    (pack / MANIFEST).unlink()
    with pytest.raises(DamagedError, match="a pack without its"):
        imgpack.open(web.at(pack))
    write_files(pack, {f"{STAGING}/work": b""})
    with pytest.raises(ImgpackError, match="packing has not finished"):
        imgpack.open(web.at(pack))


@pytest.mark.parametrize("options", [{}, {"allow_redirects": True}], ids=["direct", "through fsspec"])
def test_a_server_that_ignores_ranges_gives_an_error_and_no_wrong_bytes(packs, options):
    with HttpServer(packs["lmdb"], ranges=False) as server:
        dataset = imgpack.open(server.url, storage_options=options, verify=False)
        with pytest.raises(ImgpackError, match="ignores range requests"):
            dataset[3]


def test_passwords_and_tokens_are_sent_but_not_shown(web, packs):
    dataset = imgpack.open(web.at(packs["beton"]).replace("//", "//me:hush@") + "?token=hush")
    assert dataset[0] == imgpack.open(packs["beton"])[0]
    assert all(request.path.endswith("?token=hush") for request in web.requests)
    web.fault = lambda _: 403
    with pytest.raises(ImgpackError) as caught:
        dataset[0]
    assert "hush" not in repr(dataset) + str(caught.value)


@pytest.mark.slow
def test_a_loader_in_its_own_process_reads_urls(web, packs, tmp_path):
    dataset = imgpack.open(web.at(packs["parquet"]), cache_dir=tmp_path)
    assert epoch(dataset, process=True) == epoch(imgpack.open(packs["parquet"]))


@pytest.mark.parametrize("module", ["s3fs", "aiohttp"])
def test_a_missing_package_names_the_extra(web, module, monkeypatch):
    for name, value in {**NO_CLOUD, "AWS_ENDPOINT_URL": web.url}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(sys.modules, module, None)
    output = cli("info", "s3://bucket/pack" if module == "s3fs" else web.url, status=1)
    assert f'"{"s3" if module == "s3fs" else "http"}" extra' in output and module in output.partition("pip install")[2]
    assert output.count("\n") == 1


def test_http_goes_through_the_proxy_that_the_environment_names(packs, monkeypatch):
    with HttpServer(packs["lmdb"]) as proxy, socket.socket() as unreachable:
        unreachable.bind(("127.0.0.1", 0))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        dataset = imgpack.open(f"http://127.0.0.1:{unreachable.getsockname()[1]}", storage_options={"retries": 0})
        assert contents(dataset) == contents(imgpack.open(packs["lmdb"]))


@pytest.mark.parametrize("method", ["GET", "HEAD"])
@pytest.mark.parametrize("is_date", [False, True])
def test_a_server_gets_the_pause_that_it_asks_for(packs, monkeypatch, method, is_date):
    asked = formatdate(time.time() + 100, usegmt=True) if is_date else 100
    pauses, sleep = [], time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: pauses.append(seconds) if seconds > 50 else sleep(seconds))
    with served(packs["lmdb"].parent) as proxy:
        busy = Answer(503, f"Retry-After: {asked}\r\n")
        proxy.fault = lambda request: (
            busy if not pauses and ".mdb" in request.path and method in ("HEAD", request.method) else None
        )
        assert len(contents(imgpack.open(proxy.at(packs["lmdb"])))) == 26
    assert 70 < pauses[0] <= 100
