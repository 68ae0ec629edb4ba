"""`--encode lossless` changes the bytes of slow files, and no pixel; and what is slow is said."""

import contextlib
import io
import json

import numpy as np
import pytest
import simplejpeg
from PIL import Image

import imgpack
from imgpack import augment as A
from imgpack.images import decode_image, stored_png
from imgpack.images.examine import examine
from imgpack.images.jpeg import segments as jpeg
from imgpack.images.jpeg.baseline import _code_lengths, as_baseline
from imgpack.images.slowness import slow_kind
from imgpack.options import MAX_PIXELS
from tests.support import cli, encoded, picture, write_files
from tests.support.images import scan_for_each_component, several_scans

PHOTO = picture(0, 331, 250, 20)
PROGRESSIVE = encoded(PHOTO, progressive=True, quality=90)


def stored(tmp_path, files, **options):
    imgpack.pack(write_files(tmp_path / "source", files), tmp_path / "pack", encode="lossless", **options)
    return {sample.key: sample.data for sample in imgpack.open(tmp_path / "pack")}


@pytest.mark.slow
def test_every_kind_of_several_scans_becomes_one_with_the_same_pixels():
    rng = np.random.default_rng(0)
    for _ in range(300):
        data = several_scans(rng, *rng.integers(1, 120, 2).tolist())
        rewritten = as_baseline(data, MAX_PIXELS)
        assert jpeg.has_several_scans(data) and not jpeg.has_several_scans(rewritten)
        assert decode_image(rewritten).tobytes() == decode_image(data).tobytes()


def test_no_code_is_longer_than_16_bits():
    lengths = _code_lengths([2**power for power in range(30, 0, -1)])
    assert max(lengths) <= 16 and lengths[0] == 1 and sum(2.0**-length for length in lengths) == 1


@pytest.mark.slow
def test_real_files_gain_a_seek_record_and_stay_about_their_size(data, tmp_path):
    summary = imgpack.pack(data / "captions", tmp_path / "pack", encode="lossless")
    source, pack = imgpack.open(data / "captions"), imgpack.open(tmp_path / "pack")
    assert summary.rewritten == 28 and summary.slow == {"WebP": 1}
    for before, after in zip(source, pack, strict=True):
        assert (before.data == after.data) == (slow_kind(before.data) != "progressive JPEG")
        assert len(after.data) < 1.2 * len(before.data) and np.array_equal(before.decode(), after.decode())
        assert before.data == after.data or examine(after.data).seek
    for size in (32, 224):  # with and without DCT scaling
        batches = (next(iter(imgpack.Loader(each, 40, A.training(size), output="numpy"))) for each in (source, pack))
        assert np.array_equal(*(batch.images for batch in batches))


def test_metadata_and_what_follows_the_picture_are_kept(tmp_path):
    notes = {"icc_profile": bytes(range(256)) * 400, "comment": b"a note", "xmp": b"<x/>", "dpi": (300, 300)}
    data = encoded(PHOTO, orientation=6, progressive=True, **notes) + b"a trailer"
    after = stored(tmp_path, {"a.jpg": data})["a.jpg"]
    info, expected = (Image.open(io.BytesIO(each)).info for each in (after, data))
    assert info == {name: value for name, value in expected.items() if not name.startswith("progress")}
    assert after.endswith(b"\xff\xd9a trailer") and decode_image(after).size == (250, 331)


def test_what_is_fast_or_would_lose_something_stays_byte_for_byte(tmp_path):
    scans = list(jpeg.segments_of(PROGRESSIVE))
    third = [at for at, each in enumerate(scans) if each.marker == jpeg.SCAN][2]
    noise = np.random.default_rng(0).integers(0, 256, (60, 60, 4), np.uint8)
    files = {
        "baseline.jpg": encoded(PHOTO),
        "smoothed.jpg": b"\xff\xd8" + b"".join(each.to_bytes() for each in (*scans[: third - 1], scans[-1])),
        "two.jpg": encoded(PHOTO, "MPO", progressive=True, save_all=True, append_images=[Image.fromarray(PHOTO)]),
        "photo.png": encoded(picture(0, grain=0), "PNG"),
        "alpha.png": encoded(noise, "PNG"),
        "deep.tiff": encoded(noise.view(np.uint16)[..., 0], "TIFF"),
        "floats.tiff": encoded(noise[..., 0] / np.float32(255), "TIFF"),
        "pages.tiff": encoded(PHOTO, "TIFF", save_all=True, append_images=[Image.fromarray(PHOTO)]),
        "grey.bmp": encoded(PHOTO[..., 0], "BMP"),
        "lossy.webp": encoded(PHOTO, "WEBP"),
    }
    with pytest.warns(imgpack.ImgpackWarning):
        assert stored(tmp_path, files) == files


def test_other_files_take_a_faster_form_of_about_their_size(tmp_path):
    smooth = picture(0, grain=1)
    files = {"a.bmp": encoded(PHOTO, "BMP"), "b.ppm": encoded(PHOTO, "PPM"), "c.tiff": encoded(PHOTO, "TIFF", 6)}
    files |= {"d.tiff": encoded(smooth, "TIFF", compression="tiff_lzw"), "e.gif": encoded(smooth, "GIF")}
    files["f.jpg"] = scan_for_each_component(PHOTO, 2, 2)
    after = stored(tmp_path, files)
    assert [stored_png.view(data) is not None for data in after.values()][:3] == [True] * 3
    assert [slow_kind(data) for data in after.values()][-2:] == ["PNG", ""] and after["d.tiff"][:4] == b"\x89PNG"
    for key, data in files.items():
        assert decode_image(after[key]).tobytes() == decode_image(data).tobytes() and len(after[key]) < 1.25 * len(data)


@pytest.mark.slow
def test_every_format_keeps_every_pixel(tmp_path, format):
    files = {"a.jpg": PROGRESSIVE, "turned.jpg": encoded(PHOTO, orientation=6, progressive=True)}
    with pytest.warns(match="times its size") if format == "beton" else contextlib.nullcontext():
        after = stored(tmp_path, files, format=format)
    assert [decode_image(data).tobytes() for data in after.values()] == [
        decode_image(x).tobytes() for x in files.values()
    ]
    assert examine(after["a.jpg"]).seek and simplejpeg.decode_jpeg(after["a.jpg"]).shape == PHOTO.shape
    cli("verify", tmp_path / "pack", "--source", tmp_path / "source")


@pytest.mark.parametrize("sampling", [(1, 4), (3, 1), (4, 2)])
def test_samplings_that_turbojpeg_has_no_name_for_are_packed(tmp_path, sampling):
    data = scan_for_each_component(PHOTO, *sampling)
    after = stored(tmp_path, {"a.jpg": data})["a.jpg"]
    assert after != data and decode_image(after).tobytes() == decode_image(data).tobytes()


def test_shrinking_is_not_lossless(photos, tmp_path):
    with pytest.raises(imgpack.ImgpackError, match="shrinking"):
        imgpack.pack(photos, tmp_path / "pack", encode="lossless", short_side=64)


def test_pack_and_info_give_the_slow_share_and_the_remedy(photos, tmp_path):
    files = {"a.jpg": PROGRESSIVE, "b.jpg": encoded(PHOTO), "c.jpg": None, "d.png": encoded(PHOTO, "PNG")}
    source, share = write_files(tmp_path / "source", files), "50% of the images"
    commands = [
        ("pack", source, tmp_path / "pack", "--dry-run"),
        ("pack", source, tmp_path / "pack", "--shard-size", 1),
    ]
    for printed in (cli(*command) for command in (*commands, ("info", source), ("info", tmp_path / "pack"))):
        assert (
            share in printed
            and "lossless keeps every pixel, and speeds up progressive JPEG" in printed
            and "PNG (1)" in printed
        )
    assert imgpack.open(tmp_path / "pack")[0].data == PROGRESSIVE
    slow = json.loads(cli("info", source, "--json"))["slow_to_load"]
    assert slow == {"counts": {"progressive JPEG": 1, "PNG": 1}, "is_estimate": False}
    assert "progressive" not in cli("pack", source, tmp_path / "faster", "--encode", "lossless")
    assert "Slow" not in cli("pack", photos, tmp_path / "fast") + cli("info", photos)


def test_a_jpeg_whose_coefficients_would_overflow_a_decoder_is_kept(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (130, 129, 3), np.uint8)
    data = bytearray(encoded(noise, quality=100, subsampling=0, progressive=True))
    data[data.index(b"\xff\xdb") + 66] ^= 128  # a factor of the quantisation table
    imgpack.pack(write_files(tmp_path / "source", {"0.jpg": bytes(data)}), tmp_path / "pack", encode="lossless")
    assert imgpack.open(tmp_path / "pack")[0].data == data
