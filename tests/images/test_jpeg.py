"""Cutting a region out, and decoding it directly, equal that region of a full decode, bit for bit."""

import io
import shutil

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import imgpack
from imgpack import augment as A
from imgpack.errors import ImageError
from imgpack.images.examine import examine
from imgpack.images.facts import Decoder
from imgpack.images.jpeg.crops import cut_out
from imgpack.images.regions import BOX
from tests.support import encoded, error_between, picture, write_files
from tests.support.images import decoded_directly


def check_box(data, record, whole, left, top, right, bottom, scale=1):
    """Returns whether the direct decoder took the image. `whole` is the full decode at this scale."""
    box, expected = np.array((left, top, right, bottom, scale), BOX)[()], whole[top // scale :, left // scale :]
    expected = expected[: -(-bottom // scale) - top // scale, : -(-right // scale) - left // scale]
    jpeg, (_, x, y, width, height) = cut_out(data, record, box)
    part = simplejpeg.decode_jpeg(
        jpeg, min_width=-(-width // scale), min_height=-(-height // scale) if scale > 1 else height
    )
    assert np.array_equal(
        part[(top - y) // scale :, (left - x) // scale :][: len(expected), : expected.shape[1]], expected
    )
    (pixels,) = decoded_directly([data], [record], box)
    assert pixels is None or np.array_equal(pixels, expected)
    return pixels is not None


def spans(size):
    edges = st.sampled_from([0, 1, 2, 7, 8, 9, 15, 16, 17, size - 9, size - 2, size - 1, size]) | st.integers(0, size)
    return st.lists(edges, min_size=2, max_size=2, unique=True).map(sorted)


@pytest.mark.slow
@settings(max_examples=250, derandomize=True, deadline=None, database=None)
@given(
    size=st.tuples(st.integers(97, 260), st.integers(97, 260)),
    sampling=st.sampled_from(["444", "422", "420", "440", "411", "grey", "rgb"]),
    quality=st.integers(3, 100),
    grain=st.sampled_from([0, 10, 200]),
    optimise=st.booleans(),
    restart=st.sampled_from([0, 0, 1, 7, 16, 50]),
    choices=st.data(),
)
def test_any_region_of_any_baseline_jpeg(size, sampling, quality, grain, optimise, restart, choices):
    pixels, options = picture(quality, *size, grain), {"optimize": optimise, "restart_marker_blocks": restart}
    if sampling in ("440", "411"):
        data = simplejpeg.encode_jpeg(pixels, quality, colorsubsampling=sampling)
    elif sampling in ("grey", "rgb"):
        data = encoded(pixels[..., 0] if sampling == "grey" else pixels, quality=quality, keep_rgb=True, **options)
    else:
        data = encoded(pixels, quality=quality, subsampling=":".join(sampling), **options)
    data += bytes(20 * len(data) + 50_000)  # the index's budget follows the file's size; this makes sure of one
    record, whole = (
        examine(data[: len(data) if restart or choices.draw(st.booleans()) else -50_000]).seek,
        Image.open(io.BytesIO(data)),
    )
    assert record
    for _ in range(4):
        (left, right), (top, bottom) = (choices.draw(spans(side)) for side in size)
        taken = check_box(data, record, np.asarray(whole.convert("RGB")), left, top, right, bottom)
        assert taken == (sampling not in ("440", "411", "rgb"))


@pytest.mark.slow
@pytest.mark.parametrize("scale", [2, 4, 8])
@pytest.mark.parametrize("sampling", ["444", "422", "420", "440", "411", "Gray"])
@pytest.mark.parametrize(("width", "height"), [(603, 517), (592, 497)])
def test_scaled_regions(scale, sampling, width, height):
    data = simplejpeg.encode_jpeg(picture(scale, width, height, 60), 90, colorsubsampling=sampling)
    whole = simplejpeg.decode_jpeg(data, min_width=-(-width // scale), min_height=-(-height // scale))
    rng, is_direct = np.random.default_rng(0), sampling in ("444", "420", "Gray") or (sampling == "422" and scale < 8)
    for _ in range(20):
        left, top, across, down = (scale * rng.integers((-8, -8, 16, 16), 300 // scale).clip(0)).tolist()
        right, bottom = min(left + 2 * across, width), min(top + 2 * down, height)
        assert check_box(data, examine(data).seek, whole, left, top, right, bottom, scale) == is_direct


def test_rows_of_any_width_are_decoded_directly():
    data = encoded(picture(0, 9000, 40, 30), quality=90)
    assert check_box(data, examine(data).seek, np.asarray(Image.open(io.BytesIO(data))), 3, 1, 8990, 39)


@pytest.mark.slow
def test_every_real_jpeg(data):
    rng, indexed, direct = np.random.default_rng(0), 0, 0
    for path in sorted(data.rglob("*")):
        if not path.is_file() or (content := path.read_bytes())[:2] != b"\xff\xd8":
            continue
        try:
            facts, record, *_ = examine(content)
        except ImageError:
            assert path.name == "turbo_monkey12.jpg"
            continue
        whole = np.asarray(Image.open(path).convert("RGB"))
        if not record:
            assert facts.decoder != Decoder.JPEG or np.array_equal(simplejpeg.decode_jpeg(content), whole), path
            continue
        height, width, _ = whole.shape
        indexed += 1
        direct += check_box(content, record, whole, 0, 0, width, height)
        for _ in range(3):
            (left, right), (top, bottom) = (np.sort(rng.choice(side + 1, 2, replace=False)) for side in (width, height))
            check_box(content, record, whole, left, top, right, bottom)
        scale = int(rng.choice([2, 4, 8]))
        if min(width, height) > 16 * scale:
            small = simplejpeg.decode_jpeg(content, min_width=-(-width // scale), min_height=-(-height // scale))
            check_box(content, record, small, 0, 0, width, height, scale)
    assert direct > 0.95 * indexed > 480


@pytest.mark.slow
def test_the_index_is_small(data, tmp_path):
    imgpack.pack(data / "imagenet", tmp_path / "pack")
    seek = sum(path.stat().st_size for path in (tmp_path / "pack").glob("*.seek"))
    assert 0 < seek <= 0.06 * sum(imgpack.open(tmp_path / "pack").table["size"].to_pylist())


def _images(path, recipe, **options):
    dataset = imgpack.open(path)
    return next(iter(imgpack.Loader(dataset, len(dataset), recipe, output="numpy", **options))).images


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "dali"])
def test_crops_follow_every_rotation(tmp_path, backend):
    files = {
        f"a/{turn}.jpg": encoded(picture(turn, 331, 250, 30), orientation=turn, quality=95) for turn in range(1, 9)
    }
    imgpack.pack(write_files(tmp_path / "turned", files), tmp_path / "pack")
    upright = {
        key + ".png": encoded(ImageOps.exif_transpose(Image.open(io.BytesIO(data))), "PNG")
        for key, data in files.items()
    }
    write_files(tmp_path / "upright", upright)
    for seed in range(3):
        for recipe in (
            A.Recipe([A.RandomCrop((70, 90)), A.RandomHorizontalFlip()], dtype="uint8"),
            A.training(96, dtype="uint8"),
        ):
            packed, loose, expected = (
                _images(tmp_path / name, recipe, backend=backend, seed=seed) for name in ("pack", "turned", "upright")
            )
            assert np.array_equal(packed, loose)
            assert max(map(error_between, packed, expected)) <= (0 if packed.shape[-1] == 90 else 0.3)


@pytest.mark.slow
def test_large_photos_use_the_decoders_scaling_unless_told_not_to(tmp_path):
    files = {f"a/{turn}.jpg": encoded(picture(turn, 1203, 905), orientation=turn, quality=90) for turn in (1, 3, 6)}
    imgpack.pack(write_files(tmp_path / "source", files), tmp_path / "pack")
    for size in (48, 100, 160):
        recipe = A.training(size, dtype="uint8")
        scaled, exact = _images(tmp_path / "pack", recipe), _images(tmp_path / "pack", recipe, dct_scaling=False)
        assert 0 < error_between(scaled, exact) < 0.8
        assert np.array_equal(scaled, _images(tmp_path / "source", recipe))


def test_a_damaged_or_missing_seek_index_only_slows_loading(packs, tmp_path):
    pack, recipe = shutil.copytree(packs["lmdb"], tmp_path / "pack"), A.training(48)
    expected, (seek,) = _images(pack, recipe), pack.glob("*.seek")
    seek.write_bytes(seek.read_bytes()[::-1])
    with pytest.warns(imgpack.ImgpackWarning, match="seek index is damaged"):
        assert np.array_equal(_images(pack, recipe), expected)
    seek.unlink()
    assert np.array_equal(_images(pack, recipe), expected)


@pytest.mark.slow
def test_small_jpegs_are_decoded_directly_to_the_same_pixels(data):
    def refused(jpegs):
        expected = np.array([Image.open(io.BytesIO(jpeg)) for jpeg in jpegs])
        count, height, width, _ = expected.shape
        box = np.array((0, 0, width, height, 1), BOX)[()]
        found = decoded_directly([*jpegs[:-1], jpegs[-1][:-9]], [b""] * count, box)
        assert np.array_equal(found[:-1], expected[:-1])
        return [at for at, pixels in enumerate(found) if pixels is None]

    assert refused([path.read_bytes() for path in sorted(data.glob("cifar10/*/*"))]) == [1999]
    rng = np.random.default_rng(0)
    for width, height in rng.integers((5, 1), 40, (150, 2)).tolist():
        style = {"subsampling": int(rng.integers(3)), "restart_marker_blocks": int(rng.integers(3))}
        assert refused(
            [encoded(picture(width, width, height, 60), quality=int(rng.integers(1, 101)), **style)] * 2
        ) == [1]
