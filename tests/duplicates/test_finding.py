"""Which images count as copies of one picture, and what `info` says of them."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps

import imgpack
from imgpack.dataset import view_of
from imgpack.duplicates import Tones, find_copies, thumbnails
from imgpack.duplicates.search import group_alike
from imgpack.duplicates.thumbnails import SIDE, Thumbnails
from tests.support import cli, encoded, picture, write_files


def resized(pixels, factor):
    image = Image.fromarray(pixels)
    return image.resize((round(image.width * factor), round(image.height * factor)))


def groups_of(root, files, tones=None):
    write_files(root, {f"{number:04d}.jpg": data for number, data in enumerate(files)})
    return find_copies([view_of(imgpack.open(root))], tones or Tones()).groups.tolist()


def test_copies_in_any_format_size_and_orientation_are_one_group(tmp_path):
    pixels = picture(0, 640, 520)
    small = resized(pixels, 0.3)
    copies = [
        encoded(pixels),
        encoded(pixels, quality=20, progressive=True),
        *(encoded(small, kind) for kind in ("JPEG", "PNG", "WEBP", "BMP", "TIFF")),
        encoded(small.convert("L")),
        encoded(small.convert("CMYK")),
        encoded(small.resize((224, 224))),
        encoded(small.resize((32, 32)), "PNG"),
        encoded(small.transpose(Image.ROTATE_90), orientation=6),
    ]
    others = [encoded(picture(seed)) for seed in range(1, 9)]
    assert groups_of(tmp_path, copies + others) == [0] * len(copies) + list(range(len(copies), len(copies) + 8))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_copy_that_lost_its_exif_orientation_is_found(tmp_path, orientation):
    files = [encoded(picture(0), orientation=orientation), encoded(picture(0), quality=60), encoded(picture(1))]
    assert groups_of(tmp_path, files) == [0, 0, 2]


def test_a_large_jpeg_is_decoded_to_its_dc_terms_and_agrees_with_its_png(tmp_path, monkeypatch):
    scales, decode = [], thumbnails.decode_with_libjpeg

    def watched(data, record, box, *size):
        scales.append(box["scale"])
        return decode(data, record, box, *size)

    monkeypatch.setattr(thumbnails, "decode_with_libjpeg", watched)
    pixels = picture(0, 643, 517)
    write_files(tmp_path, {"a.jpg": encoded(pixels, quality=95), "b.png": encoded(pixels, "PNG", compress_level=0)})
    of_jpeg, of_png = thumbnails.shrink(view_of(imgpack.open(tmp_path)), np.arange(2), Tones()).thumbnails.grey
    assert scales == [8]
    assert np.abs(of_jpeg.astype(int) - of_png).max() <= 2


def test_a_shared_background_does_not_make_copies(tmp_path):
    def with_object(background, seed):
        pixels = background.copy()
        pixels[40:80, 60:100] = picture(seed, 40, 40)
        return encoded(pixels)

    white, scene = np.full((120, 160, 3), 255, np.uint8), picture(99)
    files = [with_object(background, seed) for background in (white, scene) for seed in range(8)]
    plain = [encoded(white - level) for level in (0, 1, 100)]
    assert groups_of(tmp_path, [*files, *plain, plain[0]]) == [*range(19), 16]


def test_transparent_pictures_are_compared_over_the_background_that_is_given(tmp_path):
    alpha = picture(0)[..., :1]
    files = [encoded(np.dstack([0 * picture(0), alpha]), "PNG"), encoded(255 - alpha[..., 0])]
    assert groups_of(tmp_path, files) == [0, 1]
    assert groups_of(tmp_path, files, Tones(background="white")) == [0, 0]


@pytest.mark.slow
def test_the_search_finds_pairs_among_many_and_beside_a_plain_cluster():
    rng, count, pairs = np.random.default_rng(0), 6000, 500
    planes = rng.integers(20, 236, (count, 3, SIDE // 4, SIDE // 4), np.uint8).repeat(4, axis=2).repeat(4, axis=3)
    planes[pairs : 2 * pairs] = planes[:pairs] + rng.integers(-6, 7, planes[:pairs].shape)
    planes[count // 2 :] = 255
    rows = np.arange(count)
    expected = np.where((pairs <= rows) & (rows < 2 * pairs), rows - pairs, rows)
    for threads in (1, 3):
        assert (group_alike(Thumbnails.of(planes, np.full(count, 256)), rows, rows, threads) == expected).all()


def test_copies_of_real_photos_are_found_and_video_frames_are_told_apart(data, tmp_path):
    paths = [*sorted(data.glob("imagenet/*/*"))[:30], *sorted(data.glob("camvid/val/*"))[:10]]
    photos = (np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB")) for path in paths)
    copies = [encoded(resized(pixels, 0.5), quality=50) for pixels in photos]
    assert groups_of(tmp_path, [*(path.read_bytes() for path in paths), *copies]) == 2 * list(range(40))


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    files = {
        "train/a/1.jpg": encoded(picture(1)),
        "train/a/2.jpg": encoded(picture(2)),
        "train/a/3.jpg": encoded(picture(3)),
        "train/b/2.jpg": encoded(picture(2), quality=40),
        "val/a/1.png": encoded(resized(picture(1), 0.6), "PNG"),
        "val/a/3.jpg": encoded(picture(3)),  # identical, and so counted elsewhere
        "val/b/4.jpg": encoded(picture(4)),
    }
    return write_files(tmp_path_factory.mktemp("leaky"), files)


@pytest.mark.slow
def test_info_lists_copies_between_splits_first_in_every_format(leaky, tmp_path, format):
    imgpack.pack(leaky, tmp_path, format)
    groups = [["train/a/1.jpg", "val/a/1.png"], ["train/a/2.jpg", "train/b/2.jpg"]]
    expected = {"copies": 2, "across_splits": 1, "with_different_labels": 1, "groups": groups, "not_decoded": 0}
    assert json.loads(cli("info", tmp_path, "--json"))["near_duplicates"] == expected


def test_info_says_when_it_has_not_looked(leaky, monkeypatch):
    found = "Near-copies 2, 1 shared between splits, 1 under two labels\n              train/a/1.jpg ~ val/a/1.png"
    assert found in cli("info", leaky)
    assert "Near-copies" not in cli("info", leaky, "--no-near-duplicates")
    monkeypatch.setattr("imgpack.tools.repeats._MOST_IMAGES", 6)
    assert "not sought" in cli("info", leaky)
    assert json.loads(cli("info", leaky, "--json"))["near_duplicates"] is None
    assert found in cli("info", leaky, "--near-duplicates")


def test_info_counts_the_images_that_it_could_not_compare(tmp_path):
    whole = encoded(picture(0))
    files = [whole, encoded(picture(0), quality=40), whole[:900], b"no image", encoded(picture(1), "PNG")[:2000]]
    write_files(tmp_path, {f"{number}.jpg": data for number, data in enumerate(files)})
    found = json.loads(cli("info", tmp_path, "--json"))["near_duplicates"]
    assert (found["groups"], found["not_decoded"]) == ([["0.jpg", "1.jpg"]], 3)


def test_info_goes_on_past_a_damaged_sample(leaky, tmp_path):
    imgpack.pack(leaky, tmp_path)
    shard, data = tmp_path / "val/shard-00000.tar", (leaky / "val/b/4.jpg").read_bytes()
    shard.write_bytes(shard.read_bytes().replace(data, data[::-1]))
    printed = cli("info", tmp_path)
    assert "Near-copies 2," in printed and "1 image could not be decoded" in printed
