"""Other tools' files, as those tools write them and as people keep them."""

import gzip
import io
import json
import multiprocessing
import os
import pickle
import shutil
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import imgpack
from imgpack import DamagedError, ImgpackError, ImgpackWarning
from imgpack.dataset import view_of
from imgpack.layouts.protobuf import bytes_field, number_field
from tests.support import cli, contents, python, write_files
from tests.support.foreign import (
    LABELS,
    PIXELS,
    PNGS,
    check,
    examples,
    raw_datum,
    shard_members,
    write_examples,
    write_h5,
    write_lmdb,
    write_tar,
)

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "count", "first", "size"),
    [
        ("tfrecord/slim_flowers/*.tfrecord", 70, "tulips sunflowers tulips dandelion sunflowers", (333, 500)),
        ("tfrecord/tfds_mnist", 10000, "2 0 4 8 7", (28, 28)),
        ("webdataset/wds_sample.tgz", 90, "0 6 9 0 1", (28, 28)),
        ("webdataset/clip_retrieval_image1.tar", 4, "", (456, 123)),
        ("lmdb/caffe_cat_dog", 20, "1 0 0 1 0", (227, 227)),
        ("lmdb/mmocr_imgs.lmdb", 10, "GRAND HOTEL HOTEL PACIFIC 03/09/2009", (26, 67)),
        ("hdf5/test_catvnoncat.h5", 50, "cat cat cat cat cat", (64, 64)),
    ],
)
def test_published_files_open_with_their_counts_and_labels(data, path, count, first, size):
    dataset = imgpack.open(data / "foreign" / path)
    names = [] if dataset.labels is None else [dataset.classes[label] for label in dataset.labels[:5]]
    assert (len(dataset), names, dataset[0].decode().shape) == (count, first.split(), (*size, 3))


def test_caffe_labels_agree_with_the_list_they_were_made_from(data):
    listed = dict(line.split() for line in (data / "foreign/lmdb/caffe_cat_dog.val.txt").read_text().splitlines())
    assert {s.key: str(s.label) for s in imgpack.open(data / "foreign/lmdb/caffe_cat_dog")} == listed


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [("image/encoded", "image/class/label"), ("image", "label"), ("jpeg_bytes", "category_id")]
)
def test_tfrecord_keys_are_guessed(tmp_path, keys):
    rows = [{keys[0]: png, keys[1]: label, "note": b"x"} for png, label in zip(PNGS, LABELS, strict=True)]
    assert check(imgpack.open(write_examples(tmp_path / "no-extension", rows)))[3].extras == {"note": "x"}


@pytest.mark.slow
def test_tfrecord_with_raw_pixels(tmp_path):
    rows = [{"image_raw": p.tobytes(), "height": 20, "width": 24} for p in PIXELS]
    check(imgpack.open(write_examples(tmp_path / "a.tfrecord", rows)), labels=None)


@pytest.mark.slow
def test_what_cannot_be_guessed_is_asked_with_the_keys_found(tmp_path):
    rows = [
        {"left": PNGS[0], "right": png, "fine_label": n, "coarse_label": 0} for png, n in zip(PNGS, LABELS, strict=True)
    ]
    path = write_examples(tmp_path / "a.tfrecord", rows)
    for flags, asked in [
        ((), "--image-key"),
        (("--image-key", "middle"), "--image-key"),
        (("--image-key", "right"), "--label-key"),
        (("--image-key", "right", "--label-key", "x"), "--label-key"),
    ]:
        output = cli("info", path, *flags, status=1)
        assert asked in output and "coarse_label, fine_label, left, right" in output
    check(imgpack.open(path, image_key="right", label_key="fine_label"))
    check(imgpack.open(path, image_key="right", label_key=""), labels=None)


@pytest.mark.slow
@pytest.mark.parametrize("names", ["none", "synsets", "list", "numbered", "background"])
def test_labels_from_one_are_never_shifted_silently(tmp_path, names):
    rows = examples([label + 1 for label in LABELS])
    for row in rows if names == "synsets" else ():
        row |= {"image/class/synset": b" abc"[row["image/class/label"] :][:1], "image/class/text": b"crane"}
    sidecars = {"list": "a\nb\nc\n", "numbered": "1:a\n2:b\n3:c\n", "background": "background\na\nb\nc"}
    if names in sidecars:
        (tmp_path / "labels.txt").write_text(sidecars[names])
    path = write_examples(tmp_path / "train-00000-of-00001", rows)
    with pytest.warns(ImgpackWarning, match="--label-base"):
        kept = check(imgpack.open(path), labels=[label + 1 for label in LABELS])
    assert kept.classes[1:] == list("123" if names in ("none", "list") else "abc")
    assert check(imgpack.open(path, label_base=1)).classes == list("012" if names == "none" else "abc")


@pytest.mark.slow
def test_label_base_is_checked(tmp_path):
    check(imgpack.open(write_examples(tmp_path / "a", examples([1] * 12)), label_base=0), labels=[1] * 12)
    with pytest.raises(ImgpackError, match="has a label 0"):
        imgpack.open(write_examples(tmp_path / "b", examples()), label_base=1)


@pytest.mark.slow
def test_tfds_class_names_come_from_its_sidecar(tmp_path):
    write_examples(tmp_path / "x-test.tfrecord-00000-of-00001", examples())
    (tmp_path / "label.labels.txt").write_text("ant\nbee\ncat\ndog\n")
    assert check(imgpack.open(tmp_path)).classes == ["ant", "bee", "cat", "dog"]


@pytest.mark.slow
def test_samples_with_no_image_or_label_keep_their_places_loudly(tmp_path):
    rows = examples()
    del rows[3]["image/encoded"], rows[5]["image/class/label"]
    with pytest.warns(ImgpackWarning) as caught:
        summary = imgpack.pack(write_examples(tmp_path / "a", rows), tmp_path / "pack")
    assert all(text in str([w.message for w in caught]) for text in ("1 of its samples have no image", "no label"))
    assert [key for key, _ in summary.rejected] == ["a/000003"]
    assert imgpack.open(tmp_path / "pack").labels.tolist() == [2, 0, 1, 0, -1, 2, 1, 0, 0, 1, 2]


@pytest.mark.slow
def test_a_folder_never_mixes_splits_or_hides_missing_shards(tmp_path):
    write_examples(tmp_path / "train-00000-of-00002", examples())
    with pytest.warns(ImgpackWarning, match="1 of the 2 files"):
        imgpack.open(tmp_path)
    write_examples(tmp_path / "validation-00000-of-00001", examples()[:3])
    with pytest.raises(ImgpackError, match=r"several splits.*train-\*"):
        imgpack.open(tmp_path)
    check(imgpack.open(tmp_path / "train-*"))


@pytest.mark.parametrize("flavour", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
def test_tar_flavours_with_long_names(tmp_path, flavour, mode):
    prefix = "é.v1/" + "long" * 30 + "/"
    path = write_tar(tmp_path / "a.tgz", [("README.md", b"hi"), *shard_members(prefix=prefix)], mode, format=flavour)
    assert check(imgpack.open(path))[11].key == f"{prefix}11.png"


def test_brace_patterns_name_shards_that_must_all_exist(tmp_path):
    for number in range(3):
        write_tar(tmp_path / f"s-{number + 8:03d}.tar", shard_members(range(4 * number, 4 * number + 4)))
    pq.write_table(pa.table({"url": ["x"]}), tmp_path / "s-008.parquet")  # as img2dataset leaves them
    for pattern in ("s-{008..010}.tar", "s-{008,009,010}.tar", "s-*.tar", ""):
        check(imgpack.open(tmp_path / pattern))
    with pytest.raises(ImgpackError, match=r"s-011\.tar: no such file"):
        imgpack.open(tmp_path / "s-{008..011}.tar")
    (tmp_path / "s-009.tar").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    with pytest.raises(ImgpackError, match=r"s-009\.tar: it is a Git LFS pointer"):
        imgpack.open(tmp_path)


def test_webdataset_members_may_be_scattered_and_hold_json_labels(tmp_path):
    notes = [(f"{i}.json", json.dumps({"label": LABELS[i], "by": "me"}).encode()) for i in reversed(range(12))]
    dataset = imgpack.open(write_tar(tmp_path / "a.tar", shard_members()[::2] + notes))
    assert check(dataset)[0].extras == {"by": "me"}


def test_webdataset_with_two_images_a_sample_asks_which(tmp_path):
    members = [m for i in range(12) for m in ((f"{i}.mask.png", PNGS[0]), (f"{i}.rgb.png", PNGS[i]))]
    with pytest.raises(ImgpackError, match=r"mask\.png, rgb\.png"):
        imgpack.open(write_tar(tmp_path / "a.tar", members))
    check(imgpack.open(tmp_path / "a.tar", image_key="rgb.png"), labels=None)


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_tar_of_an_image_folder_is_no_shard(tmp_path, mode):
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("x/y.png", PNGS[5])
    members = [("cat/a.png", PNGS[0]), ("cat/a.txt", b"box"), ("dog/a.png", PNGS[1]), ("z.zip", zipped.getvalue())]
    dataset = imgpack.open(write_tar(tmp_path / "a.tar", members, mode))
    assert check(pickle.loads(pickle.dumps(dataset)), PIXELS[:2], [0, 1]).classes == ["cat", "dog"]
    names = ["a.b.png", "a.c.png", "a.jpg", "a.png"]
    check(imgpack.open(write_tar(tmp_path / "b.tar", zip(names, PNGS, strict=False), mode)), PIXELS[:4], None)


def test_stray_tables_and_archives_leave_a_folder_an_image_folder(tmp_path):
    write_files(tmp_path, {"cat/a.png": PNGS[0], "dog/b.png": PNGS[1], "old.zip": b"PK\5\6" + bytes(18)})
    pq.write_table(pa.table({"id": ["a"], "label": [1]}), tmp_path / "labels.parquet")
    check(imgpack.open(tmp_path), PIXELS[:2], [0, 1])
    write_tar(tmp_path / "shard-000.tar", shard_members())
    with pytest.warns(ImgpackWarning, match="shard-000.tar"):
        check(imgpack.open(tmp_path), PIXELS[:2], [0, 1])


def test_caffe_datums_raw_grey_and_encoded(tmp_path):
    datums = [raw_datum(pixels, label) for pixels, label in zip(PIXELS, LABELS, strict=True)]
    datums[1] = bytes_field(4, PNGS[1]) + number_field(5, LABELS[1]) + number_field(7, 1)
    datums[2], expected = raw_datum(PIXELS[2, ..., :1], LABELS[2]), PIXELS.copy()
    expected[2] = PIXELS[2, ..., :1]
    dataset = imgpack.open(write_lmdb(tmp_path / "db", {f"{i:08d}_x/{i}.png": d for i, d in enumerate(datums)}))
    assert check(dataset, expected)[4].key == "x/4.png"
    recipe = imgpack.augment.evaluation(20, resize=20, dtype="uint8")
    images, _ = next(iter(imgpack.Loader(dataset, batch_size=12, recipe=recipe)))
    assert np.array_equal(images.permute(0, 2, 3, 1), expected[:, :, 2:22])


def test_lmdb_of_numbered_images_and_labels(tmp_path):
    entries = {f"image-{i:09d}": png for i, png in enumerate(PNGS, 1)}
    entries |= {f"label-{i:09d}": b"%d" % label for i, label in enumerate(LABELS, 1)}
    check(imgpack.open(write_lmdb(tmp_path / "db", entries | {"num-samples": b"12"})))
    with pytest.raises(DamagedError, match="holds 12 samples but says 13"):
        imgpack.open(write_lmdb(tmp_path / "short", entries | {"num-samples": b"13"}))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("number", [int, np.int64])
def test_lmdb_of_pickles(tmp_path, protocol, number):
    entries = {str(i): (png, number(LABELS[i])) for i, png in enumerate(PNGS)}
    entries |= {"__keys__": [key.encode() for key in entries], "__len__": 12}
    pickles = {key: pickle.dumps(value, protocol) for key, value in entries.items()}
    check(imgpack.open(write_lmdb(tmp_path / "train.lmdb", pickles, subdir=False)))


def test_a_pickle_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    with pytest.raises(ImgpackError, match=r"would run posix\.mkdir"):
        imgpack.open(write_lmdb(tmp_path / "db", {"0": pickle.dumps((PNGS[0], Trap()))}))
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    "settings", [{}, {"chunks": (5, 20, 24, 3)}, {"chunks": (5, 8, 8, 1)}, {"compression": "gzip"}]
)
def test_hdf5_dense_arrays(tmp_path, settings):
    datasets = {"x": PIXELS, "y": np.array(LABELS)[:, None], "classes": [b"a", b"b", b"c"]}
    assert check(imgpack.open(write_h5(tmp_path / "a.h5", datasets, **settings))).classes == ["a", "b", "c"]


def test_hdf5_planar_and_grey_arrays(tmp_path):
    check(imgpack.open(write_h5(tmp_path / "a.h5", {"x": PIXELS.transpose(0, 3, 1, 2)})), labels=None)
    check(imgpack.open(write_h5(tmp_path / "b.h5", {"x": PIXELS[..., 0]})), PIXELS[..., [0, 0, 0]], None)


@pytest.mark.parametrize("settings", [{}, {"chunks": (5,)}, {"compression": "gzip"}])
def test_hdf5_variable_length_bytes(tmp_path, settings):
    with h5py.File(write_h5(tmp_path / "a.h5", {"targets": LABELS, "filenames": list("abcdefghijkl")}), "a") as file:
        images = file.create_dataset("encoded_images", (12,), h5py.vlen_dtype(np.uint8), **settings)
        for row, png in enumerate(PNGS):
            images[row] = np.frombuffer(png, np.uint8)
    dataset = check(imgpack.open(tmp_path / "a.h5"))
    assert dataset[2].key == "c" and bool(view_of(dataset).source.spool.size) == ("compression" in settings)


def test_hdf5_takes_the_labels_of_the_split_asked_for(tmp_path):
    path = write_h5(
        tmp_path / "a.h5", {"train_x": PIXELS[::-1], "train_y": [0] * 12, "test_x": PIXELS, "test_y": LABELS}
    )
    with pytest.raises(ImgpackError, match="test_x, test_y, train_x, train_y"):
        imgpack.open(path)
    check(imgpack.open(path, image_key="test_x"))


def test_hdf5_rows_that_were_never_written_are_not_black_pictures(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", PIXELS.shape, np.uint8, chunks=(1, 20, 24, 3))[:5] = PIXELS[:5]
    with pytest.raises(DamagedError, match="never written"):
        imgpack.open(tmp_path / "a.h5")


@pytest.mark.parametrize(
    "settings",
    [{}, *({"compression": "none", "use_dictionary": False, "data_page_version": v} for v in ("1.0", "2.0"))],
)
def test_parquet_is_read_in_place_where_it_can_be(tmp_path, settings):
    images = [{"bytes": png, "path": f"{i % 11}.png"} for i, png in enumerate(PNGS)]
    table = pa.table({"img": images, "label": ["abc"[label] for label in LABELS], "score": np.arange(12) / 2})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=5, **settings)
    dataset = check(imgpack.open(tmp_path / "a.parquet"))
    assert (dataset.classes, dataset[3].key, dataset[3].extras) == (["a", "b", "c"], "3.png", {"score": 1.5})
    assert len(set(dataset.table["key"].to_pylist())) == 12
    assert bool(view_of(dataset).source.spool.size) == (not settings)


def test_a_null_image_in_parquet_shifts_no_label(tmp_path):
    table = pa.table({"image": [None, *PNGS[1:]], "label": LABELS})
    pq.write_table(table, tmp_path / "a.parquet", compression="none", use_dictionary=False)
    with pytest.warns(ImgpackWarning, match="no image"):
        check(imgpack.open(tmp_path / "a.parquet").subset(range(1, 12)), PIXELS[1:], LABELS[1:])


@pytest.mark.parametrize(
    ("content", "called"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "HTML"),
        (b"", "empty"),
        (PNGS[0], "single image"),
        (b"id,label\n1,2\n", "text file"),
        (pickle.dumps([1]), "pickle"),
        (gzip.compress(bytes(99)), "not a TFRecord"),
    ],
    ids=range(7),
)
def test_a_wrong_file_is_called_what_it_is(tmp_path, content, called):
    (tmp_path / "data.tfrecord").write_bytes(content)
    assert called in cli("info", tmp_path / "data.tfrecord", status=1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_unpacked_data_serves_threads_forks_and_later_processes(tmp_path):
    path = write_tar(tmp_path / "a.tgz", shard_members(), "w:gz")
    dataset = imgpack.open(path)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda i: dataset[i % 12].data, range(96))) == PNGS * 8
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(contents, (dataset,)) == contents(dataset)
    python(
        "import imgpack, pickle, sys; pickle.dump(imgpack.open(sys.argv[1]), open(sys.argv[2], 'wb'))",
        path,
        tmp_path / "p",
    )
    check(pickle.loads((tmp_path / "p").read_bytes()))


def test_opening_writes_nothing_among_the_data(tmp_path):
    write_lmdb(tmp_path / "db", {"0": raw_datum(PIXELS[0], 0)})
    shutil.copytree(tmp_path / "db", tmp_path / "copy", ignore=shutil.ignore_patterns("lock.mdb"))
    check(imgpack.open(tmp_path / "copy"), PIXELS[:1], [0])
    assert os.listdir(tmp_path / "copy") == ["data.mdb"]
