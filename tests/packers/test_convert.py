"""Converting is packing: any format to any other, whole packs or their bare data files."""

import json
import shutil

import numpy as np
import pytest

import imgpack
from imgpack.dataset.manifest import MANIFEST
from imgpack.options import FORMATS
from tests.support import contents, encoded, picture, write_files

KEYS = ["z/a.b.jpg", "a/é 1.jpg", "a/a.c.jpg", "m/x.jpg", "a/a.jpg", "m/" + "long" * 60 + ".jpg"]
LABELS = {
    "names": ["owl", "cat", "cat", "dog", "owl", "cat"],
    "floats": [0.1, 2.0, -3.5, 1e-9, 4.0, 5.0],
    "several": [["a", "b"], ["b"], ["c"], ["a"], ["a", "c"], ["b"]],
}


def labelled(root, kind):
    rows = [
        {"file_name": key, "label": label, "fold": n}
        for n, (key, label) in enumerate(zip(KEYS, LABELS[kind], strict=True))
    ]
    (root / "labels.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return imgpack.open(write_files(root / "images", dict.fromkeys(KEYS)), labels=root / "labels.jsonl")


def data_files(pack):
    names = [shard["data"] for shard in json.loads((pack / MANIFEST).read_text())["shards"]]
    return pack / (names[0] if len(names) == 1 else "{" + ",".join(names) + "}")


@pytest.mark.slow
def test_any_format_converts_to_any_other_intact(tmp_path, format):
    source = labelled(tmp_path, "names")
    assert [sample.key for sample in source] == KEYS and source[4].extras == {"fold": 4}
    imgpack.pack(source, tmp_path / "first", format, shard_size="8kB")
    for other in FORMATS:
        imgpack.pack(tmp_path / "first", tmp_path / other, other)
        converted = imgpack.open(tmp_path / other)
        assert (contents(converted), converted.classes) == (contents(source), source.classes)


@pytest.mark.slow
@pytest.mark.parametrize("kind", LABELS)
def test_data_files_alone_give_order_keys_labels_and_extras(tmp_path, format, kind):
    source = labelled(tmp_path, kind)
    imgpack.pack(source, tmp_path / "pack", format, shard_size="8kB")
    pattern = data_files(tmp_path / "pack")
    assert imgpack.open(pattern).classes == source.classes
    (tmp_path / "pack" / MANIFEST).unlink()
    bare = imgpack.open(pattern)
    assert contents(bare) == contents(source) and bare.labels.dtype == source.labels.dtype
    if kind != "several" or format in ("hdf5", "beton", "parquet"):
        assert bare.classes == source.classes


def test_one_shard_copied_away_keeps_its_samples_labels_and_names(tmp_path, packs, photos, format):
    first = json.loads((packs[format] / MANIFEST).read_text())["shards"][0]
    shard, whole = imgpack.open(shutil.copy(packs[format] / first["data"], tmp_path / "copy")), imgpack.open(photos)
    keys = {sample.key for sample in shard}
    assert len(shard) == first["count"] and contents(shard) == [row for row in contents(whole) if row[0] in keys]
    assert all(shard.classes[sample.label] == sample.key.partition("/")[0] for sample in shard)


@pytest.mark.slow
def test_pixels_survive_a_trip_through_beton(tmp_path, format):
    images = write_files(tmp_path / "images", {"a/0.png": encoded(picture(0, 30, 20), "PNG"), "b/1.jpg": None})
    imgpack.pack(images, tmp_path / "beton", "beton")
    imgpack.pack(tmp_path / "beton/data.beton", tmp_path / "back", format)
    for before, after in zip(imgpack.open(images), imgpack.open(tmp_path / "back"), strict=True):
        assert (before.key, before.label) == (after.key, after.label)
        assert np.array_equal(before.decode(), after.decode())


@pytest.mark.slow
@pytest.mark.parametrize("path", ["lmdb/caffe_cat_dog", "webdataset/wds_sample.tgz", "hdf5/test_catvnoncat.h5"])
def test_published_files_convert(tmp_path, data, path, format):
    source = imgpack.open(data / "foreign" / path)
    imgpack.pack(data / "foreign" / path, tmp_path / "pack", format)
    packed = imgpack.open(tmp_path / "pack")
    assert packed.classes == source.classes
    for before, after in zip(source, packed, strict=True):
        assert (before.key, before.label) == (after.key, after.label)
        assert before.data == after.data or (format == "beton" and np.array_equal(before.decode(), after.decode()))
