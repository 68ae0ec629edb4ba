"""StyleGAN's TFRecords, and LMDBs whose values are msgpack."""

import msgspec
import numpy as np
import pytest

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from tests.support import encoded, picture
from tests.support.foreign import write_examples, write_lmdb

PIXELS = picture(0, 24, 16)
PNG = encoded(PIXELS, "PNG")
packed = msgspec.msgpack.encode


@pytest.mark.slow
@pytest.mark.parametrize("stored", [PIXELS.transpose(2, 0, 1), PIXELS], ids=["channels first", "channels last"])
def test_raw_pixels_are_read_by_their_shape(stored, tmp_path):
    write_examples(tmp_path / "set-r04.tfrecords", [{"shape": list(stored.shape), "data": stored.tobytes()}] * 2)
    assert np.array_equal(imgpack.open(tmp_path)[1].decode(), PIXELS)


@pytest.mark.slow
def test_stylegans_other_files_are_named(tmp_path):
    for power in (2, 3):
        side = 2**power
        write_examples(tmp_path / f"set-r0{power}.tfrecords", [{"shape": [3, side, side], "data": bytes(3 * side**2)}])
    with pytest.raises(ImgpackError, match=r"several resolutions.*set-r03\.tfrecords"):
        imgpack.open(tmp_path)
    (tmp_path / "set-rxx.labels").write_bytes(b"")
    with pytest.warns(ImgpackWarning, match="labels are not read"):
        assert imgpack.open(tmp_path / "set-r02.tfrecords")[0].decode().shape == (4, 4, 3)


@pytest.mark.parametrize(
    ("count", "value"),
    [(3, lambda n: [PNG, n]), (50, lambda n: {b"image": PNG, b"label": n}), (130, lambda n: {"img": PNG, "y": n})],
)
def test_msgpack_values_are_read(count, value, tmp_path):
    entries = {str(n): packed(value(n % 3)) for n in range(count)}
    write_lmdb(tmp_path / "db", entries | {"__len__": packed(count), "__keys__": packed(list(entries))})
    dataset = imgpack.open(tmp_path / "db")
    assert dataset.labels.tolist() == [n % 3 for n in range(count)] and dataset[2].data == PNG


@pytest.mark.parametrize(
    "value", [packed([{"nd": True, "data": b"1"}, 1]), packed([PNG, 1])[:-9], b"\x91" * 9999], ids=range(3)
)
def test_other_msgpack_is_refused_by_name(value, tmp_path):
    write_lmdb(tmp_path / "db", {"0": value})
    with pytest.raises(ImgpackError, match="msgpack"):
        imgpack.open(tmp_path / "db")
