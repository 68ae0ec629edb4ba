"""Streamed and indexed shards mean what their copies on a disk do."""

import gzip
import json
import os

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import imgpack
from imgpack.errors import DamagedError, ImgpackError, ImgpackWarning, OptionError
from imgpack.images.decode import TELLING_HEAD
from imgpack.readers.formats.find import expand_braces
from imgpack.readers.shards import pack_pieces
from tests.support import cli, contents, encoded, picture, shapes
from tests.support.foreign import PIXELS, PNGS, examples, raw_datum, write_examples, write_lmdb, write_tar
from tests.support.servers import HttpServer, served
from tests.support.shards import bytes_asked, epoch_of, loader_of, members_of, write_parquets, write_tars


@pytest.fixture
def server(tmp_path):
    with served(tmp_path) as proxy:
        yield proxy


def everything(dataset):
    samples = [(x.key, np.asarray(x.label).tolist(), x.extras, x.decode().tobytes()) for x in dataset]
    return sorted(samples, key=str), sorted(shapes.fields_of(dataset), key=str)


def with_sizes(folder, **counts):
    (folder / "sizes.json").write_text(json.dumps({f"{name}.tar": count for name, count in counts.items()}))
    return folder


def labelled(folder, labels):
    members = [
        x
        for at, label in enumerate(labels)
        for x in ((f"{at}.png", PNGS[at % 12]), (f"{at}.json", json.dumps({"label": label}).encode()))
    ]
    write_tar(folder / "a.tar", members)
    return with_sizes(folder, a=len(labels))


NAMES, SIZES = [f"{shard:05d}.tar" for shard in range(3)], [4, 6, 5]
LISTS = {
    "sizes.json": dict(zip(NAMES, SIZES, strict=True)),
    "wids.json": {"shardlist": [{"url": f"x/{name}", "nsamples": n} for name, n in zip(NAMES, SIZES, strict=True)]},
    "_info.json": {"splits": {"train": {"filenames": "{00000..00002}.tar", "shard_lengths": SIZES}}},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LISTS)
def test_counts_come_from_the_writers_lists_and_only_the_first_shard_is_touched(tmp_path, server, name):
    folder = write_tars(tmp_path / "data", SIZES, stats=False)
    (folder / name).write_text(json.dumps(LISTS[name]))
    url = server.at(folder)
    for given in (url, f"{url}/{{00000..00002}}.tar", f"{url}/*.tar", [f"{url}/{name}" for name in NAMES]):
        before = len(server.requests)
        dataset = imgpack.open(given, stream=True)
        assert len(dataset) == 15
        assert {x.path for x in server.requests[before:] if x.path[-5:-4].isdigit() and "%" not in x.path} == {
            "/data/00000.tar"
        }
    assert sorted(epoch_of(loader_of(dataset))) == list(range(15))


@pytest.mark.parametrize("stats", [False, True])
def test_a_folder_that_lacks_a_counted_shard_says_so(tmp_path, stats):
    folder = write_tars(tmp_path / "data", SIZES, stats=stats)
    if not stats:
        (folder / "sizes.json").write_text(json.dumps(LISTS["sizes.json"]))
    (folder / "00001.tar").unlink()
    with pytest.warns(ImgpackWarning, match="lacks 1 shard .* such as 00001"):
        assert len(imgpack.open(folder, stream=True)) == 9


@pytest.mark.slow
def test_tfds_shards_with_raw_pixels_and_class_names(tmp_path, server):
    rows = [{"image": x.tobytes(), "label": at % 3, "height": 20, "width": 24} for at, x in enumerate(PIXELS)]
    for shard, some in enumerate((rows[:5], rows[5:])):
        write_examples(tmp_path / f"data/toy-train.tfrecord-0000{shard}-of-00002", some)
    (tmp_path / "data/dataset_info.json").write_text('{"splits": [{"name": "train", "shardLengths": ["5", "7"]}]}')
    (tmp_path / "data/label.labels.txt").write_text("cat\ndog\nowl\n")
    dataset, local = imgpack.open(server.at(tmp_path / "data"), stream=True), imgpack.open(tmp_path / "data")
    assert everything(dataset) == everything(local) and dataset.classes == ["cat", "dog", "owl"]


@pytest.mark.slow
@pytest.mark.parametrize("place", ["url", "disk"])
def test_without_counts_the_error_names_the_command_that_mends_it(tmp_path, server, place):
    folder = write_tars(tmp_path / "data", SIZES, stats=False)
    path = server.at(folder) if place == "url" else folder
    with pytest.raises(ImgpackError, match=r"no file says how many .* Run `imgpack index \S+data --index-dir"):
        imgpack.open(path, stream=True, index_dir=tmp_path / "index")
    cli("index", path, "--index-dir", tmp_path / "index")
    assert sorted(epoch_of(loader_of(imgpack.open(path, stream=True, index_dir=tmp_path / "index")))) == list(range(15))


@pytest.mark.slow
def test_compressed_shards_stream_and_a_cut_one_is_named(tmp_path, server):
    folder = write_tars(tmp_path / "data", [30, 30], side=128)
    for shard in list(folder.glob("*.tar")):
        shard.with_suffix(".tar.gz").write_bytes(gzip.compress(shard.read_bytes(), 1))
        shard.unlink()
    dataset = imgpack.open(server.at(folder), stream=True, captions="txt")
    seen = [x for rank in range(3) for x in epoch_of(loader_of(dataset, rank=rank, world_size=3))]
    assert sorted(seen) == list(range(60))
    os.truncate(folder / "00001.tar.gz", 1_200_000)
    with pytest.raises(DamagedError, match=r"00001\.tar\.gz"):
        epoch_of(loader_of(dataset))


@pytest.mark.slow
@pytest.mark.parametrize("first", ["txt", "png"])
def test_a_tar_whose_members_are_scattered_needs_its_index(tmp_path, server, first):
    members = [each for number in range(12) for each in members_of(number)]
    write_tar(tmp_path / "data/a.tar", sorted(members, key=lambda member: not member[0].endswith(first)))
    url = server.at(with_sizes(tmp_path / "data", a=12))
    with pytest.raises(ImgpackError, match="imgpack index"):
        list(imgpack.open(url, stream=True))
    cli("index", url)
    assert sorted(epoch_of(loader_of(imgpack.open(url, stream=True, captions="txt")))) == list(range(12))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["owl"] * 9 + ["cat", "dog"], {"classes": ["dog", "owl", "cat"]}),
        (["owl"] * 9 + ["cat", "dog"], {"classes": ["dog", "owl", "cat"], "class_map": {"cat": "dog"}}),
        ([2] * 9 + [1, 3], {"classes": ["a", "b", "c"], "label_base": 1}),
        ([0.5] * 9 + [2, 3], {}),
        ([1] * 9 + [0.5, 2], {"label_type": "number"}),
        ([[0.0, 1.0]] * 9 + [[0.5, 2.0]], {}),
        ([["b"]] * 3 + [["a", "b"]] * 6 + [[], ["c"]], {"classes": ["c", "b", "a"]}),
        ([3] * 11, {"no_labels": True}),
    ],
)
def test_labels_mean_what_they_do_on_a_disk_however_late_a_class_first_comes(tmp_path, server, labels, options):
    folder = labelled(tmp_path / "data", labels)
    local, dataset = imgpack.open(folder, **options), imgpack.open(server.at(folder), stream=True, **options)
    assert contents(dataset) == contents(local) and dataset.classes == local.classes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        (["owl"] * 12, {}, "List them with classes="),
        (["owl"] * 9 + ["cat"], {"classes": ["owl"]}, "lacks 1 of its classes"),
        ([1, 0] * 5 + [0.5], {}, "one number for each image, but its first samples"),
        (["1", "0"] * 5 + ["cat"], {}, "some labels are names"),
        ([1, 0] * 5, {"class_map": {0: 1}}, "do not list the classes for class_map"),
        (["a", "b"] * 5, {"classes": ["a", "b"], "class_map": {"a": None}}, "class_map drops images"),
    ],
)
def test_labels_that_a_stream_cannot_settle_are_refused(tmp_path, server, labels, options, cause):
    with pytest.raises(ImgpackError, match=cause):
        list(imgpack.open(server.at(labelled(tmp_path / "data", labels)), stream=True, **options))


def test_a_sample_with_no_caption_is_left_out_and_listed(tmp_path, server):
    members = dict(each for number in range(20) for each in members_of(number))
    write_tar(tmp_path / "data/a.tar", (members | {"000000013.txt": b" "}).items())
    loader = loader_of(imgpack.open(server.at(with_sizes(tmp_path / "data", a=20)), stream=True, captions="txt"))
    with pytest.warns(ImgpackWarning, match="000000013.png is left out: it has no caption"):
        assert sorted(epoch_of(loader)) == [number for number in range(20) if number != 13]
    assert loader.skipped == ["000000013.png"]


def write_with_fields(folder):
    """As a Hugging Face set for detection, with a mask and a smaller picture too."""
    folder.mkdir()
    features = {"objects": {"feature": {"category": {"names": ["cat", "dog", "owl"]}}}}
    for shard in range(2):
        numbers = range(40 * shard, 40 * shard + 40)
        columns = {
            "image": [{"bytes": encoded(picture(n, 24, 20)), "path": f"{n}.jpg"} for n in numbers],
            "seg": [{"bytes": encoded(np.full((20, 24), n % 3, np.uint8), "PNG"), "path": None} for n in numbers],
            "small": [encoded(picture(n, 12, 10), "PNG") for n in numbers],
            "objects": [{"bbox": [[1.0, 2, 3 + n % 9, 8]] * (n % 3), "category": [n // 30] * (n % 3)} for n in numbers],
            "text": [[f"one {n}", f"two {n}"] for n in numbers],
        }
        table = pa.table(columns).replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
        pq.write_table(table, folder / f"{shard}.parquet", row_group_size=16, compression="none", use_dictionary=False)
    return {"annotations": "objects", "box_format": "xywh", "masks": "seg", "pairs": "small", "captions": "text"}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["streamed", "indexed", "indexed and streamed"])
@pytest.mark.parametrize("more", [{}, {"class_map": {"owl": "cat", 2: 1}, "drop_fields": "pair"}])
def test_fields_in_other_tools_shards(tmp_path, server, way, more):
    options, url = write_with_fields(tmp_path / "data") | more, server.at(tmp_path / "data")
    if "indexed" in way:
        cli("index", url)
    dataset = imgpack.open(url, stream="streamed" in way, **options)
    local = imgpack.open(tmp_path / "data", **options)
    assert everything(dataset) == everything(local) and dataset.classes == local.classes
    assert sum(len(batch.fields["mask"]) for batch in loader_of(dataset)) == 80


@pytest.mark.slow
def test_a_pack_of_any_format_streams_whole(shaped_packs, packs, format):
    for path in (shaped_packs[format], packs[format]):
        dataset, whole = imgpack.open(path, stream=True), imgpack.open(path)
        assert everything(dataset) == everything(whole)
        assert (dataset.classes, dataset.category_ids) == (whole.classes, whole.category_ids)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["webdataset", "tfrecord"])
def test_a_pack_with_a_large_index_streams_without_it(shaped_packs, packs, format, monkeypatch):
    monkeypatch.setattr(pack_pieces, "_LARGEST_INDEX", 0)
    for path in (shaped_packs[format], packs[format]):
        with served(path.parent) as server:
            for url in (server.at(path), f"{server.at(path)}/shard-*"):
                assert everything(imgpack.open(url, stream=True)) == everything(imgpack.open(path))
        assert not [request for request in server.requests if request.path.endswith(".arrow")]


def test_sources_join_by_the_names_of_their_classes(tmp_path, server):
    first = imgpack.open(server.at(write_parquets(tmp_path / "first", [9])), stream=True)
    second = imgpack.open(labelled(tmp_path / "second", ["z", "b"]), stream=True, classes=["z", "b"])
    joined = imgpack.open([first, second])
    assert joined.classes == list("abcdefgz") and [sample.label for sample in joined][-2:] == [7, 1]
    with pytest.raises(OptionError, match="open with its whole table"):
        imgpack.open([first, imgpack.open(tmp_path / "second")])


@pytest.mark.slow
def test_an_index_reads_each_byte_once_keeps_no_image_and_serves_any_fields(tmp_path, server):
    folder, index = write_tars(tmp_path / "data", [20, 0, 20, 20], side=64), tmp_path / "index"
    url, size = server.at(folder), sum(path.stat().st_size for path in folder.glob("*.tar"))
    assert "60 images in 4 shards" in cli("index", url, "--index-dir", index)
    assert bytes_asked(server.requests, folder, ".tar") == size + 4  # a byte of each shard shows that ranges work
    assert sum(path.stat().st_size for path in index.rglob("*.*")) < size / 20
    for options in ({}, {"captions": "txt"}, {"label_key": "similarity"}, {"no_labels": True}, {"captions": "cls"}):
        before = len(server.requests)
        dataset = imgpack.open(url, index_dir=index, **options)
        assert bytes_asked(server.requests[before:], folder, ".tar") <= 4 * TELLING_HEAD
        with pytest.warns(ImgpackWarning, match="empty"):
            local = imgpack.open(folder, **options)
        assert everything(dataset) == everything(local) and dataset.classes == local.classes


@pytest.mark.slow
def test_an_index_gives_seek_records_checksums_and_a_cache(tmp_path, server):
    members = [x for n in range(6) for x in ((f"{n}.jpg", encoded(picture(n, 200, 160))), (f"{n}.cls", b"%d" % n))]
    shard = write_tar(tmp_path / "data/a.tar", members)
    cli("index", server.at(shard))
    dataset, recipe = imgpack.open(server.at(shard), cache_dir=tmp_path / "cache"), imgpack.augment.training(32)
    (expected,), (batch,) = (loader_of(each, 6, recipe) for each in (imgpack.open(shard), dataset))
    source = imgpack.dataset.view_of(dataset).source
    assert np.array_equal(batch.images, expected.images) and all(map(len, source.seek_records(np.arange(6))))
    before = len(server.requests)
    assert len(list(dataset)) == 6 and len(server.requests) == before

    stamp, data = shard.stat(), bytearray(shard.read_bytes())
    data[3000] ^= 1
    shard.write_bytes(data)
    os.utime(shard, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    for stream in (False, True):
        with pytest.raises(DamagedError, match=r"'0\.jpg' fails its checksum"):
            list(imgpack.open(server.at(shard), stream=stream))


@pytest.mark.slow
def test_indexing_resumes_takes_parts_and_notices_a_changed_shard(tmp_path, server):
    folder, index = write_tars(tmp_path / "data", SIZES, stats=False), ("--index-dir", tmp_path / "index")
    url = server.at(folder)
    assert "other parts have 1 shard left" in cli("index", url, *index, "--part", "1/2")
    with pytest.raises(ImgpackError, match=r"lacks 1 shard, such as \S+00001\.tar"):
        imgpack.open(url, index_dir=index[1])
    assert "left" not in cli("index", url, *index, "--part", "2/2")
    assert len(imgpack.open(f"{url}/0000{{0,2}}.tar", index_dir=index[1], stream=True)) == 9

    write_tar(folder / "00001.tar", [each for number in range(100, 109) for each in members_of(number)])
    for stream in (False, True):
        with pytest.raises(ImgpackError, match=r"00001\.tar: it has changed since it was indexed"):
            list(imgpack.open(url, index_dir=index[1], stream=stream))
    next(index[1].rglob("00002*.arrow")).write_bytes(b"")
    before = len(server.requests)
    assert "of which 1 had been done before" in cli("index", url, *index)
    assert bytes_asked(server.requests[before:], folder, "00000.tar") == 0
    assert len(list(imgpack.open(url, index_dir=index[1], stream=True))) == 18


@pytest.mark.slow
def test_an_index_leaves_the_choice_of_the_image_to_open(tmp_path, server):
    mask = encoded(np.ones((20, 24), np.uint8), "PNG")
    shard = write_tar(
        tmp_path / "data/a.tar",
        [x for n in range(5) for x in ((f"{n}.seg.png", mask), (f"{n}.png", PNGS[n]), (f"{n}.cls", b"0"))],
    )
    cli("index", server.at(shard))
    with pytest.raises(ImgpackError, match="the image could be any of"):
        imgpack.open(server.at(shard))
    for stream in (False, True):
        dataset = imgpack.open(server.at(shard), masks="seg.png", stream=stream)
        assert everything(dataset) == everything(imgpack.open(shard, masks="seg.png"))


@pytest.mark.slow
@pytest.mark.parametrize("format", ["lmdb", "hdf5", "tfrecord"])
def test_other_formats_are_read_by_range_and_streamed_once_indexed(tmp_path, server, format):
    path = tmp_path / f"data.{format}"
    if format == "lmdb":
        write_lmdb(path, {f"{n:08d}_{n}": raw_datum(pixels, n % 3) for n, pixels in enumerate(PIXELS)})
    elif format == "hdf5":
        with h5py.File(path, "w") as file:
            file["images"], file["labels"] = PIXELS, np.arange(12) % 3
    else:
        write_examples(path, examples())
    cli("index", server.at(path))
    for stream in (False, True):
        assert everything(imgpack.open(server.at(path), stream=stream)) == everything(imgpack.open(path))


@pytest.mark.slow
def test_compressed_images_are_only_counted(tmp_path, server):
    url = server.at(write_parquets(tmp_path / "data", [9, 9]))
    assert "Only counted" in cli("index", url)
    with pytest.warns(ImgpackWarning, match="cannot be read by range"):
        assert len(imgpack.open(url)) == 18
    assert sorted(epoch_of(loader_of(imgpack.open(url, stream=True)))) == list(range(18))


def test_what_is_no_shard_is_not_indexed(tmp_path, server, photos):
    imgpack.pack(photos, tmp_path / "pack")
    write_tar(tmp_path / "archive.tar", [("cat/0.png", PNGS[0]), ("dog/1.png", PNGS[1])])
    for name in ("cat", "dog"):
        write_tar(tmp_path / f"classes/{name}.tar", [("0.png", PNGS[0]), ("1.png", PNGS[1])])
    assert "an index of its own" in cli("index", server.at(tmp_path / "pack"), status=1)
    for name in ("archive.tar", "classes"):
        assert "an archive of images" in cli("index", server.at(tmp_path / name), status=1)
    assert "--part and --ray are for" in cli("index", photos, "--part", "1/2", status=2)


def test_each_choice_in_a_streams_pattern_must_match(tmp_path):
    write_tars(tmp_path / "old/first", [3])
    write_tars(tmp_path / "new", [4], first=3)
    assert len(imgpack.open(tmp_path / "{old/first,new}/*.tar", stream=True)) == 7
    with pytest.raises(ImgpackError, match=r"nwe/\*\.tar: no shard has such a name"):
        imgpack.open(tmp_path / "{old/first,nwe}/*.tar", stream=True)


@pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")
@pytest.mark.parametrize("stream", [False, True])
def test_a_class_map_is_for_all_sources_together(tmp_path, stream):
    packs = [tmp_path / "abc", tmp_path / "bcd"]
    for pack in packs:
        imgpack.pack([{"image": PNGS[0], "key": f"{name}-{pack.name}.png", "label": name} for name in pack.name], pack)
    for class_map in ({"a": "b"}, {"a": "b", "d": "x"}):
        dataset = imgpack.open(packs, stream=stream, class_map=class_map)
        assert all(dataset.classes[x.label] == class_map.get(x.key[0], x.key[0]) for x in dataset)
    with pytest.raises(OptionError, match="number their classes differently"):
        imgpack.open(packs, stream=stream, class_map={0: 1})
    with pytest.raises(OptionError, match="has no class 'z'"):
        imgpack.open(packs, stream=stream, class_map={"z": "a"})
    with pytest.warns(ImgpackWarning, match="has no class 'z'"):
        imgpack.open(packs, stream=stream, class_map={"a": "b", "z": "a"})


def test_a_streams_state_is_refused_by_a_pack_in_another_order(photos, tmp_path):
    def loader(name, seed):
        imgpack.pack(photos, tmp_path / name, seed=seed)
        return imgpack.Loader(imgpack.open(tmp_path / name, stream=True), 4, imgpack.augment.evaluation(8))

    first = loader("first", 0)
    used = next(iter(first)).keys
    (again := loader("again", 0)).load_state_dict(first.state_dict())
    assert len({*used, *(key for batch in again for key in batch.keys)}) == 26
    with pytest.raises(ImgpackError, match="state"):
        loader("shuffled", 1).load_state_dict(first.state_dict())


def test_indexing_refuses_a_server_that_ignores_ranges(tmp_path):
    folder = write_tars(tmp_path / "data", SIZES, stats=False)
    with HttpServer(folder, ranges=False) as server:
        assert "ignores range requests" in cli("index", server.url, "--index-dir", tmp_path / "index", status=1)
    assert not list(tmp_path.glob("index/**/*.json"))


def test_braces_are_padded_to_the_width_of_the_first_number():
    assert list(expand_braces("{08..100}.tar"))[::46] == ["08.tar", "54.tar", "100.tar"]
