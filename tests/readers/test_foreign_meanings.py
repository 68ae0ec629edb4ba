"""Other tools' files that could be misread, and those that are not read at all."""

import gzip
import io
import json
import struct

import h5py
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import imgpack
from imgpack import DamagedError, ImgpackError, ImgpackWarning
from tests.support import cli, write_files
from tests.support.foreign import (
    LABELS,
    PIXELS,
    PNGS,
    check,
    shard_members,
    write_examples,
    write_h5,
    write_lmdb,
    write_tar,
)

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")
NAMES = ["cat", "dog", "eel"]


def write_parquet(path, features=None, **columns):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    pq.write_table(pa.table(columns, metadata=metadata), path)
    return path


SECOND_IMAGES = {
    "parquet": lambda path: write_parquet(path, image=PNGS, mask=PNGS, label=LABELS),
    "tfrecord": lambda path: write_examples(
        path, [{"image": p, "mask": p, "label": n} for p, n in zip(PNGS, LABELS, strict=True)]
    ),
    "hdf5": lambda path: write_h5(path, {"images": PIXELS, "mask": PIXELS[..., 0], "labels": LABELS}),
    "webdataset": lambda path: write_tar(path, [*shard_members(), ("3.mask.npy", b"\x93NUMPY")]),
}


@pytest.mark.slow
@pytest.mark.parametrize("format", SECOND_IMAGES)
def test_fields_that_are_not_carried_are_named(tmp_path, format):
    path = SECOND_IMAGES[format](tmp_path / "data")
    with pytest.warns(ImgpackWarning, match="'mask.*' are left out.*--image-key (images?|png) confirms") as caught:
        assert "'mask" in imgpack.pack(path, tmp_path / "pack").reading["left_out"]
    check(imgpack.open(path, image_key=str(caught[0].message).split()[-3]))


@pytest.mark.parametrize("shape", [(12, 1, 1, 1), (1, 12), (12, 1)])
def test_hdf5_labels_may_have_axes_of_one(tmp_path, shape):
    check(imgpack.open(write_h5(tmp_path / "a.h5", {"x": PIXELS, "y": np.uint8(LABELS).reshape(shape)})))


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_hdf5_files_of_one_image_each(tmp_path, axes):
    for number, pixels in enumerate(PIXELS):
        write_h5(tmp_path / f"{number}.h5", {"image": pixels.transpose(axes), "label": LABELS[number]})
    check(imgpack.open(tmp_path))


def test_matlabs_arrays_are_turned_round(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        for name, values in {"images": PIXELS.transpose(0, 3, 2, 1), "labels": np.float64([LABELS])}.items():
            file.create_dataset(name, data=values).attrs["MATLAB_class"] = np.bytes_(values.dtype.name)
    check(imgpack.open(tmp_path / "a.mat"))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"y": np.uint8(LABELS).reshape(12, 1, 1, 1)}, r"'y' is uint8 of shape \(12, 1, 1, 1\)"),
        ({"images": PIXELS / np.float32(255), "masks": PIXELS[..., 0]}, "'images' is float32"),
        ({"x": PIXELS[..., 0].transpose(1, 2, 0), "y": LABELS}, "axes are in another order"),
    ],
)
def test_hdf5_arrays_that_are_no_images_are_described(tmp_path, arrays, cause):
    with pytest.raises(ImgpackError, match=cause):
        imgpack.open(write_h5(tmp_path / "a.h5", arrays))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"raw": np.float32(PIXELS[0, ..., 0] / 255).tobytes(), "height": 20, "width": 24}, "4 bytes a pixel"),
        ({"raw": np.float32(PIXELS[0]).tobytes(), "height": 20, "width": 24, "depth": 3}, "12 bytes a pixel"),
        ({"raw": PIXELS[0].tobytes()}, "need features called height and width"),
    ],
)
def test_raw_records_that_are_not_uint8_pixels_are_refused(tmp_path, row, cause):
    with pytest.raises(ImgpackError, match=cause):
        imgpack.open(write_examples(tmp_path / "a.tfrecord", [row]))


@pytest.mark.slow
def test_raw_rgba_is_not_taken_for_floats(tmp_path):
    rows = [
        {"raw": np.dstack([p, np.full((20, 24), 255, np.uint8)]).tobytes(), "height": 20, "width": 24} for p in PIXELS
    ]
    check(imgpack.open(write_examples(tmp_path / "a.tfrecord", rows)), labels=None)


@pytest.mark.parametrize("lists", [[[0, 2], [1, 2]], [[0, 2], [1]], [[0], [1]]])
def test_a_list_of_class_labels_is_multi_label_whatever_its_lengths(tmp_path, lists):
    features = {"labels": {"_type": "List", "feature": {"_type": "ClassLabel", "names": NAMES}}}
    dataset = imgpack.open(write_parquet(tmp_path / "a.parquet", features, image=PNGS[:2], labels=lists))
    assert (dataset.classes, [np.flatnonzero(row).tolist() for row in dataset.labels]) == (NAMES, lists)


@pytest.mark.slow
def test_lists_in_tfrecords_take_their_names_from_the_fields_sidecar(tmp_path):
    rows = [{"image": PNGS[0], "class_ids": labels} for labels in ([0, 1], [1], [])]
    path = write_examples(tmp_path / "a.tfrecord", rows)
    (tmp_path / "class_ids.labels.txt").write_text("\n".join(NAMES))
    for _ in ("scanned", "from the saved index"):
        dataset = imgpack.open(path)
        assert (dataset.classes, dataset.labels.tolist()) == (NAMES, [[1, 1, 0], [0, 1, 0], [0, 0, 0]])
        cli("index", path)


def test_lists_of_one_length_are_a_doubt(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", image=PNGS[:2], labels=[[0, 2], [1, 2]])
    with pytest.warns(ImgpackWarning, match="--label-type"):
        assert imgpack.open(path).labels.tolist() == [[0, 2], [1, 2]]
    assert imgpack.open(path, label_type="class").labels.tolist() == [[1, 0, 1], [0, 1, 1]]


@pytest.mark.parametrize("texts", [["42", "7", "1999"], ["42", "007", "1999"]])
def test_transcriptions_of_digits_do_not_change_meaning_unsaid(tmp_path, texts):
    entries = {f"image-{n}": PNGS[n] for n in range(3)} | {f"label-{n}": text.encode() for n, text in enumerate(texts)}
    path = write_lmdb(tmp_path / "db", entries)
    with pytest.warns(ImgpackWarning, match="text of digits"):
        imgpack.open(path, label_base=0)
    assert imgpack.open(path, label_type="name").classes == sorted(texts)
    assert imgpack.open(path, label_type="class").labels.tolist() == [42, 7, 1999]


@pytest.mark.slow
def test_a_table_may_name_samples_by_any_field_that_tells_them_apart(tmp_path):
    path = write_examples(tmp_path / "a.tfrec", [{"image": p, "image_name": b"id_%d" % n} for n, p in enumerate(PNGS)])
    (tmp_path / "t.csv").write_text("image_name,target\n" + "".join(f"id_{n},{y}\n" for n, y in enumerate(LABELS)))
    check(imgpack.open(path, labels=tmp_path / "t.csv"))


def test_lmdb_fields_may_be_numbers(tmp_path):
    entries = {f"{side}-{n:05d}": PNGS[n if side == 32 else 0] for side in (16, 32) for n in range(12)}
    path = write_lmdb(tmp_path / "db", entries | {"length": b"12"})
    assert "any of 16, 32" in cli("info", path, status=1).replace("32, 16", "16, 32")
    check(imgpack.open(path, image_key="32"), labels=None)


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_an_empty_shard_is_passed_over_with_a_word(tmp_path, mode):
    write_tar(tmp_path / "000.tar", [], mode)
    write_tar(tmp_path / "001.tar", shard_members(), mode)
    with pytest.warns(ImgpackWarning, match=r"000\.tar: the file is empty"):
        check(imgpack.open(tmp_path))


def saved_with(save):
    save(out := io.BytesIO(), PIXELS)
    return out.getvalue()


def arrow_file(out, _):
    with pa.ipc.new_file(out, pa.schema({"x": pa.int8()})):
        pass


UNREAD = {
    "scan.dcm": (bytes(128) + b"DICM" + bytes(64), "DICOM"),
    "IM0001": (bytes(128) + b"DICM" + bytes(64), "DICOM"),
    "x.npz": (saved_with(np.savez), "NumPy"),
    "x.npy": (saved_with(np.save), "NumPy"),
    "x.mat": (b"MATLAB 5.0 MAT-file".ljust(128, b"\0"), "MATLAB"),
    "images-idx3-ubyte.gz": (gzip.compress(struct.pack(">4I", 2051, 12, 20, 24) + PIXELS.tobytes()), "MNIST"),
    "data_batch_1.bin": (b"\6" + PIXELS.tobytes()[:3072], "CIFAR"),
    "data.feather": (saved_with(arrow_file), "Arrow"),
}


@pytest.mark.parametrize("name", UNREAD)
def test_a_format_that_is_not_read_is_named_and_not_called_damaged(tmp_path, name):
    content, format = UNREAD[name]
    write_files(tmp_path, {name: content, "index.json": b"{}"})
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(ImgpackError, match=format) as caught:
            imgpack.open(path)
        assert not isinstance(caught.value, DamagedError) and "damaged" not in str(caught.value)


def test_pictures_that_are_not_read_are_not_skipped_unsaid(tmp_path):
    with pytest.warns(ImgpackWarning, match="DICOM"):
        imgpack.open(write_files(tmp_path, {"1.jpg": None, "2.dcm": UNREAD["scan.dcm"][0]}))


def test_a_label_file_that_is_not_read_is_named(photos, tmp_path):
    write_files(tmp_path, {"labels.mat": UNREAD["x.mat"][0], "labels.xlsx": b"PK\3\4"})
    for name, format in {"labels.mat": "MATLAB", "labels.xlsx": "spreadsheet"}.items():
        assert format in cli("info", photos, "--labels", tmp_path / name, status=1)


def test_a_feature_that_is_not_read_is_no_damage(tmp_path):
    with lmdb.open(str(tmp_path), max_dbs=1) as env:
        env.open_db(b"named")
    with pytest.raises(ImgpackError, match="does not read this kind of lmdb: it has named databases"):
        imgpack.open(tmp_path)
