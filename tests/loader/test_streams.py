"""Loaders over streams, from real servers."""

import itertools
import json
import os
import pickle
import random
import shutil
import threading
import time
import warnings

import numpy as np
import pytest
import torch

import imgpack
from imgpack import augment
from imgpack.errors import DamagedError, ImgpackError, ImgpackWarning, OptionError, StorageError
from imgpack.loader import drift
from tests.support import cli
from tests.support.foreign import write_tar
from tests.support.servers import Proxy, faults, on_s3, served
from tests.support.shards import bytes_asked, epoch_of, loader_of, members_of, numbers_in, write_parquets, write_tars

COUNTS = [31, 40, 0, 17, 40, 9, 26]
TOTAL = sum(COUNTS)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("streams")
    write_tars(root / "tars", COUNTS)
    write_tars(root / "indexed", COUNTS, stats=False)
    write_parquets(root / "parquet", list(filter(None, COUNTS)), row_group_size=6)
    write_tars(root / "others", [12, 8], first=1000)
    write_tars(root / "large", [24] * 24, side=64)
    imgpack.pack(imgpack.open(root / "parquet", captions="txt"), root / "pack", shard_size="60kB")
    return root


@pytest.fixture(scope="module")
def server(root):
    with served(root) as proxy:
        cli("index", proxy.at(root / "indexed"))
        yield proxy


def streamed(server, path, **options):
    return imgpack.open(server.at(path), stream=True, **options)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tars", "indexed", "parquet", "pack"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("ignore:The epoch's last")
def test_stopped_at_random_steps_and_resumed_on_other_ranks_it_gives_every_sample_once(root, server, kind, seed):
    dataset = streamed(server, root / kind, **({} if kind == "pack" else {"captions": "txt"}))
    assert len(dataset) == TOTAL and dataset.fields == ["caption"]
    rng, seen, state = random.Random(seed), [], None
    while state is None or state["epoch"] == 0:
        ranks, batch_size, steps = rng.randint(1, 4), rng.randint(2, 9), rng.randint(1, 6)
        states, lengths = [], set()
        for rank in range(ranks):
            loader = loader_of(pickle.loads(pickle.dumps(dataset)), batch_size, rank=rank, world_size=ranks, seed=seed)
            if state:
                loader.load_state_dict(state)
            batches = list(itertools.islice(loader, steps))
            assert all(0 < len(batch.images) <= batch_size for batch in batches)
            seen += [number for batch in batches for number in numbers_in(batch)]
            lengths.add(len(batches))
            states.append(json.loads(json.dumps(loader.state_dict())))
        state = states[0]
        assert len(lengths) == 1 and states == [state] * ranks
    assert sorted(seen) == list(range(TOTAL))


@pytest.mark.slow
@pytest.mark.parametrize("process", [False, True])
def test_on_as_many_ranks_it_resumes_with_the_very_batches(root, server, process):
    dataset, recipe = streamed(server, root / "large"), augment.training(16)
    whole = list(loader_of(dataset, 16, recipe, rank=1, world_size=3))
    first, second = (loader_of(dataset, 16, recipe, rank=1, world_size=3, process=x) for x in (False, process))
    assert len(list(itertools.islice(first, 5))) == 5 and len(first) == len(whole)
    second.load_state_dict(first.state_dict())
    for resumed, expected in zip(second, whole[5:], strict=True):
        assert resumed.keys == expected.keys and np.array_equal(resumed.images, expected.images)
        assert resumed.extras["url"] == [f"u{number}" for number in resumed.indices]
    assert [batch.keys for batch in second] != [batch.keys for batch in whole]


@pytest.mark.slow
def test_unshuffled_it_keeps_the_shards_order(root, server):
    dataset = streamed(server, root / "tars")
    assert epoch_of(loader_of(dataset, shuffle=False)) == list(range(TOTAL))
    assert [(x.key, x.label, x.extras) for x in dataset] == [
        (x.key, x.label, x.extras)
        for x in imgpack.open(root / "parquet" / ".." / "indexed/{00000,00001,00003,00004,00005,00006}.tar")
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "valid", "total"), [("pad", TOTAL, 165), ("drop_last", 160, 160)])
def test_an_uneven_end_is_padded_or_dropped(root, server, ending, valid, total):
    dataset = streamed(server, root / "tars")
    batches = [x for rank in range(5) for x in loader_of(dataset, 4, rank=rank, world_size=5, **{ending: True})]
    numbers = [number for batch in batches for number in numbers_in(batch)]
    assert len(set(numbers)) == len(numbers) == valid and sum(len(batch.images) for batch in batches) == total


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_the_job_fetches_each_byte_about_once_and_keeps_none_on_the_disk(tmp_path, monkeypatch, kind):
    folder = (write_tars if kind == "tar" else write_parquets)(
        tmp_path / "data", [50] * 10, side=96, **({} if kind == "tar" else {"row_group_size": 10})
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    with served(tmp_path) as server:
        seen = [x for rank in range(3) for x in epoch_of(loader_of(streamed(server, folder), rank=rank, world_size=3))]
    size = sum(path.stat().st_size for path in folder.glob(f"*.{kind}"))
    assert sorted(seen) == list(range(500)) and size <= bytes_asked(server.requests, folder, kind) < 1.35 * size
    assert not (tmp_path / "home").exists()


@pytest.mark.slow
def test_a_resumed_epoch_leaves_the_finished_shards_alone(root, server):
    dataset = streamed(server, root / "large")
    loader = loader_of(dataset, 16)
    seen = {number for batch in itertools.islice(loader, 30) for number in numbers_in(batch)}
    finished = {f"/large/{shard:05d}.tar" for shard in range(24) if seen >= set(range(24 * shard, 24 * shard + 24))}
    for ranks in (1, 2):
        resumed = loader_of(dataset, 16, rank=0, world_size=ranks)
        resumed.load_state_dict(loader.state_dict())
        before = len(server.requests)
        assert seen.isdisjoint(epoch_of(resumed))
        assert finished and finished.isdisjoint(request.path for request in server.requests[before:])


@pytest.mark.slow
def test_the_cache_stays_within_its_size_and_saves_that_much(root, server, tmp_path):
    loader = loader_of(streamed(server, root / "large", cache_dir=tmp_path, cache_size="2MB"))
    fetched = []
    for _ in range(2):
        before = len(server.requests)
        assert sorted(epoch_of(loader)) == list(range(576))
        fetched.append(bytes_asked(server.requests[before:], root / "large", "tar"))
    assert 1.5e6 < sum(path.stat().st_size for path in tmp_path.rglob("[!.]*") if path.is_file()) <= 2e6
    assert fetched[1] < fetched[0] - 1.2e6


def spoil(folder, how):
    """Returns the numbers that are lost."""
    shard = folder / "00001.tar"
    if how == "missing":
        shard.unlink()
        return range(31, 71)
    if how == "truncated":
        os.truncate(shard, shard.read_bytes().index(b"000000061.png") + 700)
        return range(60, 71)  # the one before the cut may have had more members
    numbers = {"short": range(31, 66), "long": [*range(31, 71), 999]}.get(how, range(31, 71))
    members = dict(each for number in numbers for each in members_of(number))
    if how == "undecodable":
        members["000000040.png"] = b"no picture"
    write_tar(shard, members.items())
    return {"short": range(66, 71), "long": [], "undecodable": [40]}[how]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["missing", "truncated", "short", "long", "undecodable"])
def test_damage_is_named_or_skipped_and_the_ranks_stay_in_step(root, tmp_path, how):
    folder = shutil.copytree(root / "tars", tmp_path / "tars")
    with served(tmp_path) as server:
        dataset = streamed(server, folder)
        lost = spoil(folder, how)
        with pytest.raises(ImgpackError, match="000000040.png" if how == "undecodable" else "00001.tar"):
            epoch_of(loader_of(dataset))
        loaders = [loader_of(dataset, 4, rank=rank, world_size=3, on_error="skip") for rank in range(3)]
        with pytest.warns(ImgpackWarning, match="Skipping damaged"):
            by_rank = [list(loader) for loader in loaders]
    assert [len(batches) for batches in by_rank] == [len(loaders[0])] * 3
    seen = [number for batches in by_rank for batch in batches for number in numbers_in(batch)]
    assert sorted(seen) == [number for number in range(TOTAL) if number not in lost]
    skipped = [key for loader in loaders for key in loader.skipped]
    assert len(skipped) == len(lost) if lost else skipped == ["000000999.png"]


@pytest.mark.slow
def test_a_damaged_sample_of_a_pack_fails_its_checksum(root, tmp_path):
    pack = shutil.copytree(root / "pack", tmp_path / "pack")
    shard = sorted(pack.glob("*.tar"))[1]
    data = bytearray(shard.read_bytes())
    data[data.index(b"IDAT") + 40] ^= 1
    shard.write_bytes(data)
    with pytest.raises(DamagedError, match="fails its checksum"):
        epoch_of(loader_of(imgpack.open(pack, stream=True)))


@pytest.mark.slow
def test_an_outage_is_never_skipped(root):
    with served(root) as server:
        loader = loader_of(streamed(server, root / "tars", storage_options={"retries": 1}), on_error="skip")
        server.fault = lambda request: 503
        with pytest.raises(StorageError, match="503"):
            epoch_of(loader)
        server.fault = None
        assert sorted(epoch_of(loader)) == list(range(TOTAL))


@pytest.mark.slow
@on_s3
def test_a_stream_from_s3_survives_dropped_connections(s3, root):
    urls = [s3.upload(root / name, name) for name in ("tars", "parquet")]
    with Proxy(s3.port, fault=faults("drop", "cut", 503, share=0.25)) as proxy:
        for url in urls:
            dataset = imgpack.open(url, stream=True, captions="txt", storage_options=s3.options(proxy))
            assert sorted(epoch_of(loader_of(dataset))) == list(range(TOTAL))
        assert len(proxy.requests) > len(set(proxy.requests))
    cli("index", urls[0], "--index-dir", s3.url("index"))
    indexed = imgpack.open(urls[0], index_dir=s3.url("index"), captions="txt")
    assert sorted(epoch_of(loader_of(indexed, shuffle="block"))) == list(range(TOTAL))


@pytest.mark.slow
@pytest.mark.parametrize("stream", [True, False])
def test_a_mixture_keeps_its_shares_and_repeats_nothing_early(root, server, stream):
    paths = [root / "parquet", root / "others"]
    options = {"captions": "txt", "classes": list("abcdefg")}
    dataset = imgpack.open(list(map(server.at, paths)) if stream else paths, stream=stream, **options)
    loader = loader_of(dataset, weights=[1, 2], shuffle=True if stream else "block")
    numbers = np.array([number for _ in range(4) for number in epoch_of(loader)])
    assert len(numbers) == 4 * (TOTAL + 20) and (numbers < 1000).sum() == 4 * 61
    for own, count in ((numbers[numbers < 1000], TOTAL), (numbers[numbers >= 1000], 20)):
        assert all(len(set(own[at : at + count])) == len(own[at : at + count]) for at in range(0, len(own), count))

    loader.set_epoch(1)
    first = [number for batch in itertools.islice(loader, 7) for number in numbers_in(batch)]
    for rank in range(2):
        resumed = loader_of(dataset, weights=[1, 2], shuffle=True if stream else "block", rank=rank, world_size=2)
        resumed.load_state_dict(loader.state_dict())
        first += epoch_of(resumed)
    assert sorted(first) == sorted(numbers[183:366])


@pytest.mark.slow
def test_a_state_fits_only_its_own_stream_and_order(root, server):
    dataset = streamed(server, root / "tars")
    loader = loader_of(dataset)
    next(iter(loader))
    state = loader.state_dict()
    loader_of(imgpack.open(root / "tars", stream=True)).load_state_dict(state)  # a copy elsewhere
    for other, cause in [
        (loader_of(dataset, shuffle=False), "another order"),
        (loader_of(streamed(server, root / "others")), "other samples"),
        (loader_of(imgpack.open(root / "parquet")), "other samples"),
    ]:
        with pytest.raises(ImgpackError, match=cause):
            other.load_state_dict(state)
    with pytest.raises(ImgpackError, match="damaged"):
        loader.load_state_dict(state | {"legs": [[2, 8]]})


@pytest.mark.slow
def test_what_needs_the_whole_table_says_so(root, server, tmp_path):
    dataset = streamed(server, root / "parquet")
    for attempt in [
        lambda: dataset[0],
        lambda: dataset.labels,
        lambda: dataset.table,
        lambda: dataset.subset([0]),
        lambda: dataset.filter(classes=["a"]),
        lambda: dataset.to_torch(),
        lambda: dataset.to_torch(augment.training(8)),
        lambda: imgpack.pack(dataset, tmp_path / "pack"),
        lambda: imgpack.Loader(dataset, sampler=[0, 1]),
        lambda: imgpack.Loader(dataset, weights="balanced"),
        lambda: imgpack.Loader(dataset, weights=np.ones(TOTAL)),
        lambda: imgpack.Loader(dataset, 2, augment.Recipe([augment.AspectBuckets(64)])),
        lambda: streamed(server, root / "tars", labels=root / "tars/00000.parquet"),
        lambda: streamed(server, root / "tars", captions=root / "tars/00000.parquet"),
    ]:
        with pytest.raises(OptionError, match="whole table"):
            attempt()


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "dali"])
def test_a_packs_fields_come_as_they_do_without_streaming(shaped_packs, backend):
    recipe, path = augment.detection(48, train=False), shaped_packs["tfrecord"]
    fields = imgpack.open(path).fields
    found = []
    for stream in (False, True):
        batches = list(loader_of(imgpack.open(path, stream=stream), 5, recipe, fields=fields, backend=backend))
        found.append({
            key: [batch.images[at], batch.matrices[at], *(batch.fields[x][at] for x in fields if x != "caption")]
            for batch in batches
            for at, key in enumerate(batch.keys)
        })  # fmt: skip
    assert len(found[1]) == 12
    for key, values in found[0].items():
        assert all(map(np.array_equal, values, found[1][key]))


def test_a_mosaic_takes_its_partners_from_the_window_and_resumes_exactly(shaped_packs):
    dataset, fields = imgpack.open(shaped_packs["webdataset"], stream=True), ["boxes", "labels"]
    first, second = (loader_of(dataset, size, augment.yolo(64), fields=fields) for size in (3, 2))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    rest, resumed = list(batches), list(second)
    assert np.array_equal(*(np.concatenate([batch.images for batch in each]) for each in (rest, resumed)))
    assert sum(len(boxes) for batch in rest for boxes in batch.fields["boxes"]) > 9


@pytest.mark.parametrize("batch_size", [4, 8, 23])
def test_drop_last_does_not_hide_samples_beyond_a_count(tmp_path, batch_size):
    folder = write_tars(tmp_path / "tars", [15, 16, 15], stats=False)
    (folder / "sizes.json").write_text(json.dumps({f"{shard:05d}.tar": 15 for shard in range(3)}))
    dataset = imgpack.open(folder, stream=True)
    with pytest.raises(DamagedError, match=r"00001.tar: it holds 16 samples"):
        epoch_of(loader_of(dataset, batch_size, drop_last=True))
    loader = loader_of(dataset, batch_size, drop_last=True, on_error="skip")
    with pytest.warns(ImgpackWarning, match="Skipping damaged"):
        epoch_of(loader)
    assert loader.skipped == ["000000030.png"]


def test_a_shard_that_is_stated_to_be_empty_must_be(tmp_path):
    folder = write_tars(tmp_path / "tars", [3, 0, 3])
    write_tar(folder / "00001.tar", members_of(99))
    with pytest.raises(DamagedError, match=r"00001.tar: it holds samples, but none were stated"):
        imgpack.open(folder, stream=True)


def test_what_would_repeat_samples_or_have_no_effect_is_told(root, tmp_path):
    with pytest.warns(ImgpackWarning, match="Several sources have .*00001.tar"):
        imgpack.open([root / "others", root / "others" / "00001.tar"], stream=True)
    with pytest.warns(ImgpackWarning, match="only with cache_dir"):
        imgpack.open(root / "others", stream=True, cache_size="1GB")
    with pytest.warns(ImgpackWarning, match="has no index of these shards"):
        imgpack.open(root / "others", stream=True, index_dir=tmp_path)
    with pytest.warns(ImgpackWarning, match=r"weights\[1\] is less than one sample"):
        loader_of(imgpack.open([root / "tars", root / "others"], stream=True), weights=[1000, 1])


@pytest.mark.slow
def test_ranks_notice_that_only_one_has_an_index_that_changes_the_order(tmp_path, monkeypatch):
    folder = write_parquets(
        tmp_path / "parquet", [40, 40], side=128, row_group_size=10, compression="none", use_dictionary=False
    )
    with served(tmp_path) as server:
        cli("index", server.at(folder), "--index-dir", tmp_path / "index")
        store = torch.distributed.HashStore()
        monkeypatch.setattr(drift, "group_store", lambda: store)

        def run(rank, **options):
            monkeypatch.setattr(drift, "group_rank", lambda: (rank, 3))
            epoch_of(loader_of(streamed(server, folder, **options), rank=rank, world_size=3))

        with warnings.catch_warnings():
            warnings.simplefilter("error", ImgpackWarning)
            run(0)
            run(1)
        with pytest.warns(ImgpackWarning, match="different shards or indexes"):
            run(2, index_dir=tmp_path / "index")


@pytest.mark.slow
def test_prepare_sees_one_batch_at_a_time_even_after_a_peek(root):
    lock = threading.Lock()

    def alone(batch):
        assert lock.acquire(blocking=False)
        time.sleep(0.1)
        lock.release()

    loader = loader_of(imgpack.open(root / "others"), 10, prepare=alone)
    next(iter(loader))
    assert len(list(zip(loader, loader, strict=True))) == 2
