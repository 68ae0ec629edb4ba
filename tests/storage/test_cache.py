"""The disk cache: shared, bounded, keyed by content, and never trusted."""

import gc
import multiprocessing
import os
import pickle
import shutil

import numpy as np
import pytest

import imgpack
from imgpack import DamagedError, ImgpackError, ImgpackWarning
from imgpack.storage.cache import Cache
from tests.support import contents, encoded, files_of, picture, write_files, write_photos
from tests.support.servers import served


@pytest.fixture
def web(tmp_path_factory):
    with served(tmp_path_factory.getbasetemp()) as proxy:
        yield proxy


def entries(cache):
    return sorted(path for path in cache.rglob("[!.]*") if path.is_file())


def used(cache):
    return sum(max(path.stat().st_size, 512 * path.stat().st_blocks) for path in entries(cache))


def requests_to_read(web, dataset, expected):
    """One sample at a time, so that this counts the samples that were not cached."""
    web.requests.clear()
    assert [dataset[index].data for index in range(len(dataset))] == [sample.data for sample in expected]
    return len(web.requests)


@pytest.mark.slow
def test_a_copy_of_a_pack_at_another_url_finds_its_entries(web, packs, format, tmp_path):
    local = imgpack.open(packs[format])
    assert requests_to_read(web, imgpack.open(web.at(packs[format]), cache_dir=tmp_path / "cache"), local) == 26
    web.requests.clear()
    again = imgpack.open(web.at(shutil.copytree(packs[format], tmp_path / "copy")), cache_dir=tmp_path / "cache")
    assert [request.path.rpartition("/")[2] for request in web.requests if request.method == "GET"] == ["imgpack.json"]
    assert requests_to_read(web, pickle.loads(pickle.dumps(again)), local) == 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pack", "loose", "archive"])
@pytest.mark.parametrize("remote", [True, False], ids=["url", "mounted"])
def test_new_content_of_the_same_size_in_the_same_place_is_fetched(web, kind, remote, tmp_path):
    for seed in (0, 1):
        images = {f"a/{n}.bmp": encoded(picture(10 * seed + n, 16, 16), "BMP") for n in range(3)}
        place = folder = write_files(tmp_path / "loose", images | {"b/0.jpg": None})
        if kind == "pack":
            imgpack.pack(folder, place := tmp_path / "pack", overwrite=True)
        elif kind == "archive":
            place = tmp_path / shutil.make_archive(tmp_path / "photos", "tar", folder)
        for path in (place, *place.rglob("*")):
            os.utime(path, (1e9 + seed, 1e9 + seed))  # HTTP tells the time in whole seconds
        for _ in range(2):
            cached = imgpack.open(web.at(place) if remote else place, cache_dir=tmp_path / "cache")
            assert contents(cached) == contents(imgpack.open(folder))


@pytest.mark.parametrize("kind", ["pack", "loose"])
def test_a_mounted_path_is_read_once(photos, packs, kind, tmp_path):
    mount = shutil.copytree(packs["lmdb"] if kind == "pack" else photos, tmp_path / "mount")
    before, dataset = files_of(mount), imgpack.open(mount, cache_dir=tmp_path / "cache")
    expected = contents(dataset)
    assert files_of(mount) == before
    for path in (*mount.rglob("*.jpg"), *mount.glob("*.mdb")):
        path.write_bytes(b"")
    assert contents(dataset) == expected == contents(imgpack.open(photos))


def test_damaged_entries_are_fetched_again_and_replaced(web, packs, tmp_path):
    url, local = web.at(packs["tfrecord"]), imgpack.open(packs["tfrecord"])
    contents(imgpack.open(url, cache_dir=tmp_path))
    *samples, index = entries(tmp_path)
    data = samples[0].read_bytes()
    samples[0].write_bytes(data[:500] + bytes([data[500] ^ 1]) + data[501:])
    samples[1].write_bytes(samples[1].read_bytes()[:-1])
    samples[2].write_bytes(b"")
    shutil.copy(samples[4], samples[3])
    index.write_bytes(index.read_bytes().replace(b"cat/", b"dog/"))
    dataset = imgpack.open(url, cache_dir=tmp_path, verify=False)
    assert dataset.table["key"] == local.table["key"]
    assert [requests_to_read(web, dataset, local) for _ in range(2)] == [4, 0]
    shutil.rmtree(tmp_path)
    assert [requests_to_read(web, dataset, local) for _ in range(2)] == [26, 0]


def test_damage_at_the_source_is_not_cached(web, packs, tmp_path):
    pack = shutil.copytree(packs["lmdb"], tmp_path / "pack")
    sample, data = imgpack.open(pack)[5], (pack / "data.mdb").read_bytes()
    dataset = imgpack.open(web.at(pack), cache_dir=tmp_path / "cache", verify=False)
    (pack / "data.mdb").write_bytes(data.replace(sample.data, sample.data[::-1]))
    with pytest.raises(DamagedError, match="fails its checksum"):
        dataset[5]
    (pack / "data.mdb").write_bytes(data)
    assert dataset[5] == sample


def test_a_small_cache_keeps_its_share_until_another_dataset_needs_the_room(web, packs, tmp_path):
    (mine := tmp_path / "mine.txt").write_text("not the cache's")
    for name, limit in (("hdf5", 200_000), ("beton", 200_000), ("beton", 100_000)):
        local = imgpack.open(packs[name])
        dataset = imgpack.open(web.at(packs[name]), cache_dir=tmp_path, cache_size=limit)
        _, second, third = (requests_to_read(web, dataset, local) for _ in range(3))
        assert 0 < second == third < 23
        assert 0.8 * limit < used(tmp_path / "imgpack-cache") <= limit
    assert mine.exists()


@pytest.mark.slow
@pytest.mark.parametrize("limit", [150_000, 10**9])
def test_ranks_share_one_cache_and_one_limit(web, packs, limit, tmp_path):
    url, local = web.at(packs["webdataset"]), imgpack.open(packs["webdataset"])
    dataset = imgpack.open(url, cache_dir=tmp_path, cache_size=limit)

    def rank(number):
        for index in np.random.default_rng(number).permutation(26):
            assert dataset[index] == local[index]

    ranks = [multiprocessing.get_context("fork").Process(target=rank, args=(number,)) for number in range(4)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(60)
        process.kill()
    assert [process.exitcode for process in ranks] == [0] * 4
    assert used(tmp_path) <= limit
    missed = requests_to_read(web, dataset, local)
    assert missed == 0 if limit == 10**9 else 0 < missed < 26


def test_a_large_entry_outlives_its_eviction_in_a_reader(tmp_path):
    data = os.urandom(17 << 20)
    Cache(tmp_path, 20 << 20).put({"large": data})
    held = Cache(tmp_path, 20 << 20).get("large")
    assert Cache(tmp_path, 1 << 20).get("large") is None and held == data


def test_a_cache_that_cannot_be_written_costs_a_warning_and_no_sample(web, packs, tmp_path):
    dataset = imgpack.open(web.at(packs["lmdb"]), cache_dir=tmp_path)
    (tmp_path / "imgpack-cache" / ".incoming").symlink_to("/dev/full")
    with pytest.warns(ImgpackWarning, match="No space left") as warned:
        assert contents(dataset) == contents(imgpack.open(packs["lmdb"]))
    assert len(warned) == 1


def test_unfit_cache_folders_are_refused(web, photos, tmp_path):
    with pytest.raises(ImgpackError, match="the cache is inside the source"):
        imgpack.open(photos, cache_dir=photos / "cache")
    (tmp_path / "file").touch()
    with pytest.raises(ImgpackError, match="Give a cache_dir"):
        imgpack.open(web.at(photos), cache_dir=tmp_path / "file")


@pytest.mark.slow
def test_a_copied_archive_is_fetched_once_checked_and_kept_while_it_is_open(web, tmp_path):
    folders = [write_photos(tmp_path / str(seed), {"a": 4, "b": 4}, seed) for seed in (0, 50)]
    first, second = (tmp_path / shutil.make_archive(folder, "tar", folder) for folder in folders)
    options = {"cache_dir": tmp_path / "cache", "cache_size": int(1.5 * first.stat().st_size)}

    def opened(archive, downloads):
        web.requests.clear()
        dataset = imgpack.open(web.at(archive), **options)
        assert contents(dataset) == contents(imgpack.open(archive))
        assert sum(request.method == "GET" and request.path.endswith(".tar") for request in web.requests) == downloads
        return dataset

    opened(first, 1)
    opened(first, 0)
    with open(next((tmp_path / "cache").rglob("*.tar")), "r+b") as copy:
        copy.seek(20_000)
        copy.write(b"damage")
    held = opened(first, 1)
    with pytest.raises(ImgpackError, match="Raise cache_size"):
        opened(second, 1)
    assert contents(held) == contents(imgpack.open(first))
    del held
    gc.collect()
    opened(second, 1)
    assert used(tmp_path / "cache") <= options["cache_size"]
