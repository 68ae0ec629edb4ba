"""The kernel that paints PNG masks gives what decoding each file in Python does."""

import numpy as np
import pytest
from PIL import Image

import imgpack
from imgpack import augment as A
from imgpack.fields import Mask
from imgpack.loader import painting
from tests.support import encoded, picture, write_files

WIDTH, HEIGHT = 150, 90
COLOURS = np.array([[0, 0, 0], [9, 9, 9], [255, 0, 0], [0, 128, 64]], np.uint8)
RECIPES = [
    A.segmentation(64),
    A.Recipe([A.Pad(20, mask_fill=7), A.RandomRotation(30), A.RandomCrop(80)]),
    A.Recipe([A.Mosaic(48)], mask_fill=-1),
]


def classes(seed):
    return np.random.default_rng(seed).integers(4, size=(9, 3), dtype=np.uint8).repeat(10, axis=0).repeat(50, axis=1)


def with_palette(values, palette, **options):
    image = Image.fromarray(values)
    image.putpalette(palette.tobytes())
    return encoded(image, "PNG", **options)


FILES = {
    "grey": lambda values: encoded(values, "PNG"),
    "16 bits": lambda values: encoded(values * np.uint16(9999), "PNG"),
    "1 bit": lambda values: encoded(values > 1, "PNG"),
    "palette of 2 bits": lambda values: with_palette(values, COLOURS),
    "palette": lambda values: with_palette(values, COLOURS[::-1], bits=8),
    "grey as RGB": lambda values: encoded(np.dstack([values] * 3), "PNG"),
}
IN_COLOUR = {
    "RGB": lambda values: encoded(COLOURS[values], "PNG"),
    "grey": lambda values: encoded(values % 2 * 9, "PNG"),
    "palette": FILES["palette"],
    "palette of 2 bits": FILES["palette of 2 bits"],
}


def opened(folder, masks, **options):
    write_files(folder / "images", {f"{at}.jpg": encoded(picture(at, WIDTH, HEIGHT)) for at in range(len(masks))})
    write_files(folder / "masks", {f"{at}.png": mask for at, mask in enumerate(masks)})
    return imgpack.open(folder / "images", masks=folder / "masks", **options)


def masks_of(dataset, recipe):
    return next(iter(imgpack.Loader(dataset, len(dataset), recipe, output="numpy"))).fields["mask"]


def assert_kernel_gives_pythons_masks(tmp_path, monkeypatch, loose):
    imgpack.pack(loose, tmp_path / "pack")
    with monkeypatch.context() as patch:
        patch.setattr(painting, "paint_pngs", lambda files, reading, routes, images, *more: images)
        expected = [masks_of(loose, recipe) for recipe in RECIPES]
    monkeypatch.setattr(Mask, "raster", lambda *arguments: pytest.fail("a mask was decoded in Python"))
    for dataset in (loose, imgpack.open(tmp_path / "pack")):
        for recipe, masks in zip(RECIPES, expected, strict=True):
            found = masks_of(dataset, recipe)
            assert found.dtype == masks.dtype and np.array_equal(found, masks)


@pytest.mark.slow
@pytest.mark.parametrize("kind", FILES)
def test_usual_files_need_no_python(tmp_path, monkeypatch, kind):
    masks = [FILES[kind](classes(seed)) for seed in range(5)]
    assert_kernel_gives_pythons_masks(tmp_path, monkeypatch, opened(tmp_path, masks))


def colour_table(folder):
    (folder / "colours.txt").write_text("".join(f"{r} {g} {b} class{r}{g}\n" for r, g, b in COLOURS))
    return folder / "colours.txt"


def test_files_in_colour_need_no_python(tmp_path, monkeypatch):
    masks = [write(classes(seed)) for seed, write in enumerate(IN_COLOUR.values())]
    loose = opened(tmp_path, masks, mask_colours=colour_table(tmp_path))
    assert_kernel_gives_pythons_masks(tmp_path, monkeypatch, loose)


def test_a_loose_files_unknown_colour_is_an_error_outside_the_crop_too(tmp_path):
    stray = COLOURS[classes(0)]
    stray[-1, -1] = (1, 2, 3)
    dataset = opened(tmp_path, [encoded(stray, "PNG")], mask_colours=colour_table(tmp_path))
    with pytest.raises(imgpack.ImageError, match="#010203"):
        masks_of(dataset, A.Recipe([A.CenterCrop(8)]))


@pytest.mark.parametrize(
    ("kinds", "dtype"),
    [([np.uint8, np.uint16, np.uint8], np.int32), ([np.float32, np.uint8, np.uint16], np.float32)],
)
def test_a_batch_of_mixed_files_has_the_type_that_holds_them_all(tmp_path, kinds, dtype):
    values = [(classes(seed) * 60).astype(kind) for seed, kind in enumerate(kinds)]
    masks = [encoded(each, "TIFF" if each.dtype == np.float32 else "PNG") for each in values]
    found = masks_of(opened(tmp_path, masks), A.Recipe([A.Resize((HEIGHT, WIDTH))]))
    assert found.dtype == dtype and np.array_equal(found, values)


def test_a_masks_type_does_not_depend_on_the_batches_that_are_made_with_it(tmp_path):
    kinds = [np.uint8, np.uint8, np.uint16, np.uint8]
    dataset = opened(tmp_path, [encoded(classes(0).astype(kind), "PNG") for kind in kinds])
    batches = imgpack.Loader(dataset, 1, A.segmentation(16), output="numpy", prefetch=12)
    assert [batch.fields["mask"].dtype for batch in batches] == [np.uint8, np.uint8, np.int32, np.uint8]
