"""MXNet's RecordIO. MXNet 1.9.1 predates NumPy 2, so `write_rec` stands in for its writer, byte for byte."""

import struct

import numpy as np
import pytest

import imgpack
from imgpack import ImgpackError
from imgpack.errors import DamagedError
from tests.support import cli, contents
from tests.support.foreign import LABELS, PNGS, check
from tests.support.servers import served

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")

MAGIC = struct.pack("<I", 0xCED7230A)


def packed(number, label, image=b""):
    if isinstance(label, list):
        return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, number, 0, *label) + image
    return struct.pack("<IfQQ", 0, label, number, 0) + image


def framed(record):
    """As dmlc-core's RecordIOWriter does it: the magic number, where it is aligned, ends a part."""
    cuts = [at for at in range(0, len(record), 4) if record[at : at + 4] == MAGIC]
    parts = [record[start + 4 : end] for start, end in zip([-4, *cuts], [*cuts, None], strict=True)]
    kinds = [1, *[2] * (len(cuts) - 1), 3] if cuts else [0]
    return b"".join(
        MAGIC + struct.pack("<I", kind << 29 | len(part)) + part + bytes(-len(part) % 4)
        for kind, part in zip(kinds, parts, strict=True)
    )


def write_rec(path, rows):
    """Rows are (number, label, image)."""
    with path.open("wb") as data, path.with_suffix(".idx").open("w") as index:
        for row in rows:
            index.write(f"{row[0]}\t{data.tell()}\n")
            data.write(framed(packed(*row)))
    return path


def test_records_of_one_part_and_of_several(tmp_path):
    images = [png + bytes(-len(png) % 4) + (MAGIC + b"tail") * (number % 3) for number, png in enumerate(PNGS)]
    write_rec(tmp_path / "train.rec", zip(range(12), LABELS, images, strict=True))
    dataset = check(imgpack.open(tmp_path))
    assert [sample.data for sample in dataset] == images and dataset[7].extras == {"id": 7}
    (tmp_path / "train.idx").unlink()
    assert contents(imgpack.open(tmp_path / "train.rec")) == contents(dataset)


@pytest.mark.parametrize("label", [0.5, [0.5, 2.0], [0.0, 1.0, 1.0]])
def test_numbers_and_vectors_are_targets(tmp_path, label):
    path = write_rec(tmp_path / "a.rec", [(0, label, PNGS[0]), (1, label, PNGS[1])])
    assert np.array_equal(imgpack.open(path).labels, [label, label])


@pytest.mark.slow
@pytest.mark.parametrize("is_header_first", [False, True])
@pytest.mark.parametrize("has_vectors", [False, True])
def test_insightfaces_records_without_images_are_no_samples(tmp_path, is_header_first, has_vectors):
    faces = [(n + 1, [label, 1] if has_vectors else label, PNGS[n]) for n, label in enumerate(LABELS)]
    header, people = [(0, [13, 16])], [(13, [1, 5]), (14, [5, 9]), (15, [9, 13])]
    path = write_rec(tmp_path / "train.rec", (header + faces if is_header_first else faces + header) + people)
    check(imgpack.open(tmp_path))
    with served(tmp_path) as web:
        check(imgpack.open(web.at(path)))
    path.with_suffix(".idx").unlink()
    if has_vectors and not is_header_first:
        with pytest.raises(ImgpackError, match=r"InsightFace.*train\.idx"):
            imgpack.open(path)
    else:
        check(imgpack.open(path))


def test_a_file_that_is_cut_anywhere_is_damaged(tmp_path):
    path = write_rec(tmp_path / "a.rec", zip(range(12), LABELS, PNGS, strict=True))
    whole = path.read_bytes()
    last = whole.rindex(MAGIC)
    for content in (whole[:last], whole[: last + 6], whole[:-9], whole[:last] + b"?" + whole[last + 1 :]):
        path.write_bytes(content)
        with pytest.raises(DamagedError, match=r"a\.rec"):
            imgpack.open(path)


def test_records_that_are_no_images_are_refused(tmp_path):
    (tmp_path / "text.rec").write_bytes(framed(b"a record may hold any bytes, such as a sentence"))
    with pytest.raises(ImgpackError, match="does not read this kind of recordio"):
        imgpack.open(tmp_path)


@pytest.mark.slow
def test_a_remote_file_is_read_by_range_and_streamed_once_indexed(tmp_path):
    path = write_rec(tmp_path / "train.rec", [(number, number % 3, image) for number, image in enumerate(PNGS)])
    with served(tmp_path) as web:
        cli("index", web.at(path))
        for stream in (False, True):
            assert contents(imgpack.open(web.at(path), stream=stream)) == contents(imgpack.open(path))
