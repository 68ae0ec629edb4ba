"""Very large pictures: reading them in parts, their masks, and their tiles."""

import io
import json
import pickle

import numpy as np
import pytest
import tifffile
from PIL import Image

import imgpack
from imgpack import augment as A
from imgpack.options import FORMATS
from imgpack.storage import Files
from tests.support import cli, encoded, peer, picture, write_files
from tests.support.native import scene, write_tiff

LIMIT = 600 * 600  # pixels that may be decoded at once


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slide")
    tiles = {"tile": (128, 128), "photometric": "rgb", "compression": "jpeg"}
    pixels = tifffile.imread(write_tiff(folder / "images/a.svs", picture(0, 2200, 2000), **tiles))
    mask = (np.add.outer(np.arange(2000) // 70, np.arange(2200) // 90) % 5).astype(np.uint8)
    write_tiff(folder / "masks/a.tif", mask, tile=(128, 128), compression="zlib")
    return folder, pixels, mask


@pytest.fixture
def bytes_read(monkeypatch):
    """Of files that are read in parts."""
    sizes, read = [], Files._read
    monkeypatch.setattr(
        Files, "_read", lambda self, number, offset, size: sizes.append(size) or read(self, number, offset, size)
    )
    return sizes


def check_crops(dataset, pixels, mask, scale=255, **options):
    loader = imgpack.Loader(dataset, 1, A.Recipe([A.RandomCrop(200)]), output="numpy", **options)
    for _ in range(3):
        (batch,) = loader
        x, y = np.rint(-batch.matrices[0][:2, 2]).astype(int)
        assert np.array_equal(np.rint(scale * batch.images[0].transpose(1, 2, 0)), pixels[y : y + 200, x : x + 200])
        assert mask is None or np.array_equal(batch.fields["mask"][0], mask[y : y + 200, x : x + 200])


@pytest.mark.slow
@pytest.mark.parametrize("pixels", ["rgb", "native"])
@pytest.mark.parametrize("name", ["loose", "joined", *FORMATS])
def test_a_crop_decodes_and_reads_only_its_tiles(slide, tmp_path, bytes_read, name, pixels):
    folder, expected, mask = slide
    if name == "beton" and pixels == "rgb":  # which stores whole pictures as pixels
        return
    dataset = imgpack.open(folder / "images", masks=folder / "masks", max_pixels=LIMIT, pixels=pixels)
    if name != "loose":
        imgpack.pack(dataset, tmp_path / "pack", name if name in FORMATS else None)
        dataset = imgpack.open(tmp_path / "pack", max_pixels=LIMIT)
        assert dataset[0].data == (folder / "images/a.svs").read_bytes()
        cli("verify", tmp_path / "pack", "--max-pixels", LIMIT)
    if name == "joined":
        with pytest.warns(imgpack.ImgpackWarning, match="also in an earlier source"):
            dataset = imgpack.open([dataset, dataset], max_pixels=LIMIT).subset([1])
    bytes_read.clear()
    check_crops(pickle.loads(pickle.dumps(dataset)), expected, mask, 255 if pixels == "rgb" else 1)
    assert 0 < sum(bytes_read) < (folder / "images/a.svs").stat().st_size
    with pytest.raises(imgpack.ImageError, match="exceed the limit"):
        next(iter(imgpack.Loader(dataset, 1, A.Recipe([A.Resize(64)]))))


@pytest.mark.slow
def test_parts_have_the_pixels_of_a_whole_decode_and_a_class_map_applies_to_them(slide, tmp_path):
    folder, pixels, mask = slide
    assert np.array_equal(imgpack.open(folder / "images")[0].decode(), pixels)
    dataset = imgpack.open(folder / "images", masks=folder / "masks", max_pixels=LIMIT, class_map={1: 4, 2: None})
    mapped = np.array([0, 4, 255, 3, 4])[mask]
    check_crops(dataset, pixels, mapped)
    imgpack.pack(dataset, tmp_path / "pack")
    check_crops(imgpack.open(tmp_path / "pack", max_pixels=LIMIT), pixels, mapped)
    assert np.array_equal(dataset.tiles(400)[7].fields["mask"], mapped[400:800, 400:800])


def test_only_the_chosen_bands_are_read_and_damage_to_them_is_noticed(tmp_path, bytes_read):
    pixels = scene(0, 12, 256, 256)
    write_tiff(tmp_path / "in/a.tif", pixels)
    imgpack.pack(tmp_path / "in", tmp_path / "pack", pixels="native", encode="lossless")
    bytes_read.clear()
    check_crops(imgpack.open(tmp_path / "pack", bands=[11]), pixels[..., 11:], None, 1)
    assert 0 < sum(bytes_read) < 3 * pixels.nbytes / 6
    shard = tmp_path / "pack/shard-00000.tar"
    damaged = bytearray(shard.read_bytes())
    damaged[-50_000] ^= 1
    shard.write_bytes(damaged)
    for seek_index in (True, False):
        with pytest.raises(imgpack.DamagedError, match=r"'a.tif' fails its checksum"):
            check_crops(imgpack.open(tmp_path / "pack", bands=[11]), pixels, None)
        (tmp_path / "pack/shard-00000.seek").unlink(missing_ok=not seek_index)


@pytest.mark.slow
def test_a_slide_at_a_url_is_read_by_ranges_and_cached(slide, tmp_path, monkeypatch):
    folder, pixels, mask = slide
    monkeypatch.setattr("imgpack.dataset.source._LEAST_REMOTE_PARTED_BYTES", 1 << 18)
    imgpack.pack(folder / "images", url := f"memory://{tmp_path.name}/pack", masks=folder / "masks")
    check_crops(imgpack.open(url, max_pixels=LIMIT), pixels, mask)
    check_crops(imgpack.open(url, max_pixels=LIMIT, cache_dir=tmp_path / "cache"), pixels, mask)
    cached = sum(file.stat().st_size for file in (tmp_path / "cache").rglob("*") if file.is_file())
    assert cached < (folder / "images/a.svs").stat().st_size


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_large_mask_is_packed_as_a_png_of_which_any_rows_decode_alone(slide, tmp_path, dtype):
    _, pixels, mask = slide
    mask = mask.astype(dtype) * (np.iinfo(dtype).max // 1000 + 1)
    write_files(tmp_path, {"images/a.jpg": encoded(pixels), "masks/a.png": encoded(mask, "PNG")})
    imgpack.pack(tmp_path / "images", tmp_path / "pack", masks=tmp_path / "masks")
    (sample,) = peer("webdataset").WebDataset(str(tmp_path / "pack/shard-00000.tar"), shardshuffle=False)
    assert b"stRp" in sample["mask.png"][:50] and np.array_equal(Image.open(io.BytesIO(sample["mask.png"])), mask)
    dataset = imgpack.open(tmp_path / "pack")
    assert np.array_equal(dataset[0].fields["mask"], mask)
    check_crops(dataset, dataset[0].decode(), mask)
    recipe = A.Recipe([A.RandomResizedCrop(64), A.RandomRotation(30)])
    loose = imgpack.open(tmp_path / "images", masks=tmp_path / "masks")
    assert np.array_equal(*(next(iter(imgpack.Loader(x, 1, recipe))).fields["mask"] for x in (dataset, loose)))
    assert imgpack.pack(tmp_path / "images", tmp_path / "pack", masks=tmp_path / "masks", append=True).count == 0


@pytest.mark.slow
def test_lossless_stores_a_very_large_png_in_tiles(tmp_path):
    pixels = np.tile(picture(0, 512, 512)[..., 0], (8, 8)) ^ scene(0, 1, 4096, 4096, "uint8")[..., 0] >> 6
    write_files(tmp_path, {"in/a.png": encoded(pixels, "PNG", compress_level=1)})
    imgpack.pack(tmp_path / "in", tmp_path / "pack", encode="lossless")
    check_crops(imgpack.open(tmp_path / "pack", max_pixels=LIMIT), np.dstack([pixels] * 3), None)


@pytest.fixture(scope="module")
def annotated(tmp_path_factory):
    """JPEGs with a mask, a pair, a caption, an array, and a square object in each picture's top left."""
    folder, samples = tmp_path_factory.mktemp("annotated"), []
    for number, (width, height) in enumerate([(250, 180), (100, 100), (60, 130), (300, 100)] * 2):
        mask = np.zeros((height, width), np.uint8)
        mask[10:90, 20 : 55 if width < 100 else 95] = 1
        image = picture(number, width, height)
        fields = {"mask": mask, "masks": mask[None], "pair": image[::2, ::2], "caption": f"of {number}"}
        objects = {"boxes": [[20, 10, 55 if width < 100 else 95, 90]], "labels": [0]}
        samples.append(
            {"image": encoded(image), "key": f"{number}.jpg", "site": number, "code": np.ones(2) * number}
            | fields
            | objects
        )
    imgpack.pack(samples, folder / "pack")
    return imgpack.open(folder / "pack")


def check_tiles(tiles, whole):
    by_key = {sample.key: sample for sample in whole}
    for tile in tiles:
        picture, x, y = by_key[tile.extras["tile_of"]], tile.extras["tile_x"], tile.extras["tile_y"]
        height, width, _ = tile.decode().shape
        window = np.s_[y : y + height, x : x + width]
        assert np.array_equal(tile.decode(), picture.decode()[window])
        mask = picture.fields["mask"][window]
        assert np.array_equal(tile.fields["mask"], mask)
        assert np.array_equal(
            tile.fields["pair"], picture.fields["pair"][y // 2 :, x // 2 :][: height // 2, : width // 2]
        )
        assert tile.fields["caption"] == picture.fields["caption"] and tile.fields["code"][0] == tile.extras["site"]
        rows, columns = mask.nonzero()
        boxes = [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]] if mask.any() else []
        assert tile.fields["boxes"].tolist() == boxes and np.array_equal(tile.fields["masks"].sum(axis=0), mask)


@pytest.mark.slow
@pytest.mark.parametrize("pixels", ["rgb", "native"])
def test_tiles_cover_each_picture_with_whole_cells_and_cut_every_field(annotated, pixels, tmp_path):
    whole = imgpack.open(annotated, pixels=pixels)
    tiles = pickle.loads(pickle.dumps(whole.tiles(80, overlap=20)))
    corners = [(x.extras["tile_x"], x.extras["tile_y"]) for x in tiles if x.extras["tile_of"] == "0.jpg"]
    assert corners == [(x, y) for y in (0, 60, 100) for x in (0, 60, 120, 170)]
    assert set(tiles.table["width"].to_pylist()) == {80, 60} and len(set(tiles.table["key"].to_pylist())) == len(tiles)
    check_tiles(tiles, whole)
    check_tiles(tiles.subset([5, 0]).tiles(40), whole)
    some = tiles.subset(range(12))
    (batch,) = imgpack.Loader(some, 12, fields=some.fields, output="numpy")
    for at, tile in enumerate(some):
        assert np.array_equal(
            np.rint(batch.images[at] * (255 if pixels == "rgb" else 1)), tile.decode().transpose(2, 0, 1)
        )
        assert all(np.array_equal(batch.fields[x][at], tile.fields[x]) for x in ("mask", "masks", "boxes"))
    imgpack.pack(tiles, tmp_path / "pack", split=(0.5, 0.5))
    sides = [imgpack.open(tmp_path / "pack" / name) for name in ("train", "val")]
    train, val = ({tile.extras["tile_of"] for tile in side} for side in sides)
    assert sum(map(len, sides)) == len(tiles) and train and val and not train & val
    check_tiles(sides[1], whole)


@pytest.mark.slow
def test_tiles_on_the_dali_back_end_and_in_a_process(annotated):
    tiles = annotated.subset([0]).tiles(64)
    expected = np.stack([tile.decode().transpose(2, 0, 1) for tile in tiles])
    for options in ({"backend": "dali"}, {"process": True}):
        (batch,) = imgpack.Loader(tiles, len(tiles), A.Recipe(dtype="uint8"), fields=[], **options)
        assert np.array_equal(batch.images, expected)


@pytest.mark.slow
def test_blank_and_empty_cells_can_be_left_out(annotated, tmp_path):
    for dataset in (annotated, imgpack.open(annotated, drop_fields="boxes")):
        expected = [tile.key for tile in dataset.tiles(50) if tile.fields["mask"].any()]
        assert dataset.tiles(50, drop_empty=True).table["key"].to_pylist() == expected
    pixels = np.random.default_rng(0).integers(240, 244, (100, 200, 3), np.uint8)
    pixels[50:, 150:] = picture(0, 50, 50)
    write_files(tmp_path, {"a.png": encoded(pixels, "PNG")})
    dataset = imgpack.open(tmp_path)
    assert [tile.key for tile in dataset.tiles(50, drop_blank=True)] == ["a.png_150_50.png"]
    assert len(dataset.tiles((50, 100), drop_blank=0.5)) == 4
    with pytest.raises(imgpack.ImgpackError, match="no objects and no mask"):
        dataset.tiles(50, drop_empty=True)
    with pytest.raises(imgpack.ImgpackError, match="overlap is 50"):
        dataset.tiles(50, 50)


@pytest.mark.slow
def test_a_real_slides_tissue_is_found_and_described(data):
    dataset = imgpack.open(data / "deep/slide", max_pixels=LIMIT)
    every, tissue = dataset.tiles(256), dataset.tiles(256, drop_blank=True)
    assert len(every) == 9 * 12 and 0.3 < len(tissue) / len(every) < 0.9
    assert np.array_equal(
        every[40].decode(), tifffile.imread(data / "deep/slide/cmu-1-small-region.svs")[1024:1280, 1024:1280]
    )
    assert (
        json.loads(cli("info", data / "deep/slide", "--max-pixels", LIMIT, "--json"))["image_sizes"]["width"]["max"]
        == 2220
    )


@pytest.mark.parametrize("name", ["deep.tif", "deep.png", "infrared.tif"])
def test_tiles_in_rgb_say_what_they_lose_and_refuse_options_that_come_too_late(tmp_path, name):
    (path := tmp_path / "in" / name).parent.mkdir()
    if name == "infrared.tif":
        write_tiff(path, scene(0, 4, dtype="uint8"), photometric="rgb", extrasamples=[0])
    else:
        Image.fromarray(scene(0, 1)[..., 0] // 16).save(path)
    with pytest.warns(imgpack.ImgpackWarning, match=f"{name}' has more bits or bands.*pixels='native'"):
        tiles = imgpack.open(path.parent).tiles(32)
    for source in (tiles, imgpack.open([tiles.subset([0]), tiles.subset([1])])):
        with pytest.raises(imgpack.ImgpackError, match="cut from 8-bit RGB"):
            imgpack.pack(source, tmp_path / "pack", pixels="native")
        for option in ({"value_range": (0, 4095)}, {"background": "white"}):
            with pytest.raises(imgpack.ImgpackError, match="would change nothing"):
                imgpack.pack(source, tmp_path / "pack", **option)


@pytest.mark.slow
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "float32"])
@pytest.mark.filterwarnings("ignore:.*255 seems to mark an object")
def test_a_large_masks_numbers_are_those_of_a_small_one(tmp_path, dtype, photometric):
    mask = (np.add.outer(np.arange(2048) // 7, np.arange(2048) // 9) % 5 - 1).astype(dtype)
    found = []
    for side in (64, 2048):
        folder = tmp_path / str(side)
        write_tiff(folder / "images/a.tif", np.zeros((side, side), np.uint8), tile=(256, 256))
        write_tiff(folder / "masks/a.tif", mask[:side, :side], tile=(256, 256), photometric=photometric)
        try:
            dataset = imgpack.open(folder / "images", masks=folder / "masks")
            found.append([dataset[0].fields["mask"][:64, :64], dataset.tiles(64)[0].fields["mask"]])
        except imgpack.ImgpackError:  # Pillow knows only some of these
            found.append([])
    for small, large in zip(*found, strict=False):
        np.testing.assert_array_equal(large, small, strict=True)
    assert found[0] or photometric == "miniswhite"
