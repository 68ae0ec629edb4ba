"""The numbers that masks hold: how users change them, and what they are told of them."""

import json
import warnings

import numpy as np
import pytest
from PIL import Image

import imgpack
from imgpack import augment as A
from tests.support import cli, encoded, picture, write_files

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")

SHAPE = (20, 24)  # that of write_files' JPEGs


def stripes(*values, dtype=np.uint8):
    return np.array(values, dtype)[np.arange(SHAPE[1]) * len(values) // SHAPE[1]] + np.zeros(SHAPE, dtype)


def write(root, *masks, kind="PNG", **settings):
    """Returns the source and the option that name them."""
    files = {f"images/{number:03d}.jpg": None for number in range(len(masks))}
    files |= {f"masks/{at:03d}.{kind.lower()}": encoded(mask, kind, **settings) for at, mask in enumerate(masks)}
    write_files(root, files)
    return root / "images", {"masks": root / "masks"}


def masks_of(dataset):
    return [sample.fields["mask"].tolist() for sample in dataset]


def everywhere(root, images, **options):
    """The first mask and the classes, which loose files, their loader and their pack must agree on."""
    loose = imgpack.open(images, **options)
    imgpack.pack(images, root / "pack", overwrite=True, **options)
    packed = imgpack.open(root / "pack")
    (batch,) = imgpack.Loader(loose, len(loose), A.Recipe([A.CenterCrop(SHAPE)]), output="numpy")
    assert masks_of(loose) == masks_of(packed) == batch.fields["mask"].tolist() and loose.classes == packed.classes
    return loose[0].fields["mask"], loose.classes


CITYSCAPES = dict.fromkeys(range(34), 255) | {7: 0, 8: 1, 26: 2, -1: -1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "options", "wanted", "classes"),
    [
        ((0, 255), {"class_map": {255: 1}}, (0, 1), []),
        ((0, 255), {"class_map": "255=1", "classes": ["sound", "defect"]}, (0, 1), ["sound", "defect"]),
        ((0, 1, 2, 3), {"class_map": {1: 2, 2: 1, 3: None}}, (0, 2, 1, 255), []),
        ((0, 7, 8, 26), {"class_map": CITYSCAPES}, (255, 0, 1, 2), []),
        ((0, 1, 2, 255), {"label_base": 1}, (255, 0, 1, 255), []),
        ((0, 1, 2, 3), {"label_base": 1, "classes": "a,b,c"}, (255, 0, 1, 2), ["a", "b", "c"]),
        ((0, 1, 2), {"class_map": {0: -100, 2: 300}}, (-100, 1, 300), []),
        ((0, 100, 200), {"mask_threshold": 100}, (0, 0, 1), []),
        ((7, 8, 26, 255), {"classes": {7: "road", 8: "walk", 26: "car"}}, (0, 1, 2, 255), ["road", "walk", "car"]),
        (
            (0, 1, 2, 3, 4, 255),
            {"classes": "sky,person,car,truck,road", "class_map": {"car": "auto", "truck": "auto", "person": None}},
            (0, 255, 1, 1, 2, 255),
            ["sky", "auto", "road"],
        ),
    ],
)
def test_values_change_as_the_options_say(tmp_path, values, options, wanted, classes):
    images, masks = write(tmp_path, stripes(*values))
    found, found_classes = everywhere(tmp_path, images, **masks, **options)
    assert (found.tolist(), found_classes) == (stripes(*wanted, dtype=int).tolist(), classes)


@pytest.mark.parametrize(("dtype", "kind"), [(np.uint16, "PNG"), (np.int32, "TIFF"), (np.float32, "TIFF")])
def test_deeper_masks_are_mapped_too(tmp_path, dtype, kind):
    images, masks = write(tmp_path, stripes(0, 300, 65535, dtype=dtype), kind=kind)
    found, _ = everywhere(tmp_path, images, **masks, class_map={65535: 1})
    assert found.tolist() == stripes(0, 300, 1, dtype=int).tolist()


def test_masks_in_colour_are_mapped_and_reordered_by_name(tmp_path):
    colours = np.uint8([(9, 9, 200), (200, 0, 0), (0, 200, 0)])
    images, masks = write(tmp_path, colours[stripes(0, 1, 2)])
    (table := tmp_path / "colours.csv").write_text("sky,9,9,200\ncar,200,0,0\ntree,0,200,0\n")
    found, classes = everywhere(tmp_path, images, **masks, mask_colours=table, class_map={"sky": None})
    assert (found.tolist(), classes) == (stripes(255, 0, 1).tolist(), ["car", "tree"])
    found, classes = everywhere(tmp_path, images, **masks, mask_colours=table, classes="tree,sky,car")
    assert (found.tolist(), classes) == (stripes(1, 2, 0).tolist(), ["tree", "sky", "car"])


def test_joined_sources_keep_their_own_maps(tmp_path):
    first, its_masks = write(tmp_path / "first", stripes(0, 255))
    second, other_masks = write(tmp_path / "second", stripes(7, 26))
    parts = imgpack.open(first, **its_masks, class_map={255: 1}), imgpack.open(second, **other_masks, class_map="7=0")
    with pytest.warns(imgpack.ImgpackWarning, match="also in an earlier source"):
        joined = imgpack.open(parts, class_map={26: 2})
    assert masks_of(joined) == [stripes(0, 1).tolist(), stripes(0, 2).tolist()]


@pytest.mark.parametrize("in_colour", [False, True])
def test_a_threshold_mends_jpeg_masks(tmp_path, in_colour):
    mask = stripes(0, 255, 0, 255, 0)
    images, masks = write(tmp_path, np.dstack([mask, mask, mask // 2]) if in_colour else mask, kind="JPEG", quality=80)
    assert everywhere(tmp_path, images, **masks, mask_threshold=127)[0].tolist() == (mask // 255).tolist()


def matte(columns, colour):
    pixels = np.full((*SHAPE, 4), colour, np.uint8)
    pixels[..., 3] = 255 * (np.arange(SHAPE[1]) < columns)
    return pixels


@pytest.mark.slow
@pytest.mark.parametrize("colour", [0, 255])
@pytest.mark.parametrize("widths", [(0, 12, 24), (24,) * 37 + (12,) + (24,) * 12, (0, 24)])
def test_a_field_of_mattes_is_read_from_alpha_in_every_file(tmp_path, colour, widths):
    images, masks = write(tmp_path, *(matte(width, colour) for width in widths))
    everywhere(tmp_path, images, **masks, class_map={255: 1})
    assert [np.sum(mask) / SHAPE[0] for mask in masks_of(imgpack.open(tmp_path / "pack"))] == list(widths)


def test_a_field_of_classes_is_read_from_its_colours_in_every_file(tmp_path):
    opaque = np.dstack([*[stripes(0, 3)] * 3, stripes(255)])
    images, masks = write(tmp_path, opaque, opaque, matte(12, 3))
    with pytest.warns(imgpack.ImgpackWarning, match="all are read from the colours"):
        assert masks_of(imgpack.open(images, **masks))[2] == stripes(3).tolist()


def test_a_channel_can_be_chosen(tmp_path):
    images, masks = write(tmp_path, np.dstack([stripes(1, 2), stripes(3, 4), stripes(5), stripes(6, 7)]))
    with pytest.raises(imgpack.ImgpackError, match="--mask-channel"):
        imgpack.open(images, **masks)
    for channel, wanted in {"red": (1, 2), "green": (3, 4), "blue": (5,), "alpha": (6, 7)}.items():
        assert everywhere(tmp_path, images, **masks, mask_channel=channel)[0].tolist() == stripes(*wanted).tolist()


def test_a_photograph_that_is_cut_out_gives_its_alpha(tmp_path):
    alpha = np.tile(np.uint8([0, 255]).repeat(80), (120, 1))
    write_files(tmp_path, {"a/0.jpg": encoded(picture(0)), "b/0.png": encoded(np.dstack([picture(0), alpha]), "PNG")})
    assert np.array_equal(
        imgpack.open(tmp_path / "a", masks=tmp_path / "b", class_map="255=1")[0].fields["mask"], alpha > 0
    )


def test_a_mask_that_the_map_does_not_change_keeps_its_bytes(tmp_path):
    with_palette = Image.fromarray(stripes(0, 1))
    with_palette.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    images, masks = write(tmp_path, with_palette, stripes(0, 2))
    imgpack.pack(images, tmp_path / "pack", **masks, class_map={2: 1})
    assert (tmp_path / "masks/000.png").read_bytes() in (tmp_path / "pack/shard-00000.tar").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "options", "shown", "warning"),
    [
        ((0, 255), {}, "0, 255", "pad masks with 255 too.*--class-map 255=1"),
        ((0, 128, 255), {}, "0, 128, 255", "Number them from 0 with --class-map"),
        ((0, 1, 3, 253, 254, 255), {}, "0, 1, 3, 253 to 255", "--mask-threshold 127"),
        ((0, 1, 2), {"classes": "a,b"}, "0 to 2", "or --class-map 2=none if 2 is no class"),
        ((1, 2), {"classes": "a,b"}, "1, 2", "2 classes count from 0, so none is 2. Give --label-base 1"),
        ((0, 1, 7), {"classes": "a,b"}, "0, 1, 7", "so none is 7"),
        ((0, 1, 2, 255), {"classes": "a,b,c"}, "0 to 2, 255", None),
        ((0, 7, 26), {}, "0, 7, 26", None),
    ],
)
def test_pack_and_info_show_the_values_and_warn_of_clashes(tmp_path, values, options, shown, warning):
    images, masks = write(tmp_path, *(stripes(values[0], value) for value in values))
    for dry_run in (True, False):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            summary = imgpack.pack(images, tmp_path / "pack", **masks, **options, dry_run=dry_run, shard_size="5kB")
        assert summary.reading["mask_values"] == shown and len(caught) == bool(warning)
    with warnings.catch_warnings():
        warnings.resetwarnings()
        said = cli("info", tmp_path / "pack")
    assert f"Mask values {shown}\n" in said and ("its mask holds" in said) == bool(warning)
    if warning:
        with pytest.warns(imgpack.ImgpackWarning, match=warning):
            imgpack.open(images, **masks, **options)


@pytest.mark.slow
def test_info_gives_the_range_of_depths(shaped_packs):
    assert "mask has 0 to 3; depth has numbers from 0 to 60000" in cli("info", shaped_packs["hdf5"])
    found = json.loads(cli("info", shaped_packs["hdf5"], "--json"))["mask_values"]
    assert found == {"values": {"mask": [0, 1, 2, 3], "depth": [0, 60000]}, "measured": 12}


def test_values_that_a_numbered_class_list_lacks_are_named(tmp_path):
    images, masks = write(tmp_path, stripes(0, 7, 8))
    (classes := tmp_path / "classes.txt").write_text("7 road\n8 sidewalk\n")
    with pytest.warns(imgpack.ImgpackWarning, match="no class for the mask's value 0, which becomes 255"):
        assert masks_of(imgpack.open(images, **masks, classes=classes)) == [stripes(255, 0, 1).tolist()]


@pytest.mark.parametrize("option", [{"class_map": {1: 0}}, {"mask_threshold": 0}, {"label_base": 1}])
def test_of_several_masks_only_the_one_called_mask_changes(tmp_path, option):
    images, masks = write(tmp_path, stripes(1, 2))
    sample = imgpack.open(images, masks={"depth": masks["masks"], "mask": masks["masks"]}, **option)[0]
    assert sample.fields["depth"].tolist() == stripes(1, 2).tolist() != sample.fields["mask"].tolist()
    with pytest.raises(imgpack.ImgpackError, match=r"(?i)call that .* 'mask'"):
        imgpack.open(images, masks={"near": masks["masks"], "far": masks["masks"]}, **option)


NUMBERED = {7: "road", 8: "path", 26: "car"}
ALL_IDS = ["void", "sky", "road", "car"]


@pytest.mark.parametrize(
    ("values", "classes", "class_map", "wanted", "names"),
    [
        ((0, 255), ["background", "crack"], {255: "crack"}, (0, 1), ["background", "crack"]),
        ((7, 8, 26), ["road", "car"], {7: "road", 8: "road", 26: "car"}, (0, 0, 1), ["road", "car"]),
        ((0, 7, 8, 26), NUMBERED, {0: None, "path": "road"}, (255, 0, 0, 1), ["road", "car"]),
        ((0, 1, 2, 3), ALL_IDS, {0: 255, 1: 255, 2: 0, 3: 1, -1: -1}, (255, 255, 0, 1), ["road", "car"]),
        ((0, 1, 2, 3), ["road", "car"], {0: 255, 1: 255, 2: 0, 3: 1}, (255, 255, 0, 1), ["road", "car"]),
    ],
)
def test_values_keep_their_names_under_a_list_and_a_map(tmp_path, values, classes, class_map, wanted, names):
    images, masks = write(tmp_path, stripes(*values))
    if isinstance(classes, dict):
        (tmp_path / "classes.txt").write_text("".join(f"{number} {name}\n" for number, name in classes.items()))
        classes = tmp_path / "classes.txt"
    mask, found = everywhere(tmp_path, images, **masks, classes=classes, class_map=class_map)
    assert (mask.tolist(), found) == (stripes(*wanted).tolist(), names)


@pytest.mark.parametrize("option", [{"class_map": {2: 1, 1: 0}}, {"mask_threshold": np.uint8(1)}, {"label_base": 1}])
def test_a_pack_follows_its_option_in_an_append_and_never_applies_it_twice(tmp_path, option):
    images, masks = write(tmp_path, stripes(1, 2))
    imgpack.pack(images, tmp_path / "pack", **masks, **option)
    write(tmp_path, stripes(1, 2), stripes(2, 1))
    imgpack.pack(images, tmp_path / "pack", **masks, append=True)
    with pytest.warns(imgpack.ImgpackWarning, match="not applied again"):
        assert masks_of(imgpack.open(tmp_path / "pack", **option)) == [stripes(0, 1).tolist(), stripes(1, 0).tolist()]


def test_a_threshold_that_empties_the_masks_is_named(tmp_path):
    images, masks = write(tmp_path, stripes(0, 1).astype(bool))
    with pytest.warns(imgpack.ImgpackWarning, match="up to only 1, so --mask-threshold 127 empties them"):
        imgpack.open(images, **masks, mask_threshold=127)


@pytest.mark.parametrize(("palette", "threshold"), [([200, 0, 200, 0, 0, 90], 0), ([0, 0, 0, 255, 255, 255], 127)])
def test_a_threshold_is_for_the_shades_of_a_grey_palette_and_the_numbers_of_any_other(tmp_path, palette, threshold):
    images, masks = write(tmp_path, stripes(0, 1))
    mask = Image.fromarray(stripes(0, 1))
    mask.putpalette(palette)
    mask.save(tmp_path / "masks/000.png")
    assert masks_of(imgpack.open(images, **masks, mask_threshold=threshold)) == [stripes(0, 1).tolist()]


def test_wide_values_neither_meet_at_255_nor_wrap_around_in_silence(tmp_path):
    images, masks = write(tmp_path, stripes(0, 255, 256, 299, dtype=np.uint16))
    with pytest.raises(imgpack.ImgpackError, match="go beyond 255"):
        imgpack.open(images, **masks, label_base=1)
    with pytest.warns(imgpack.ImgpackWarning, match="255 is the class 'c255'.*mask_fill"):
        imgpack.open(images, **masks, classes=[f"c{number}" for number in range(300)], class_map={0: None})
    with pytest.raises(imgpack.ImgpackError, match="too large"):
        imgpack.open(images, **masks, class_map={256: 2**32})


def test_255_is_no_clash_beside_the_late_classes_of_a_long_list(tmp_path):
    images, masks = write(tmp_path, stripes(0, 60, 255))
    assert len(imgpack.open(images, **masks, classes=[f"c{number}" for number in range(171)]).classes) == 171


@pytest.mark.parametrize("other", [{"class_map": {1: 6}}, {"mask_threshold": 1}, {}])
def test_the_parts_of_a_pack_must_agree_on_how_masks_change(tmp_path, other):
    images, masks = write(tmp_path, *[stripes(1, 2)] * 4)
    options = {**masks, "shard_size": "5kB"}
    imgpack.pack(images, tmp_path / "pack", **options, part="1/2", class_map={1: 5})
    with pytest.raises(imgpack.ImgpackError, match=r"other options \(.*class_map"):
        imgpack.pack(images, tmp_path / "pack", **options, part="2/2", **other)
    imgpack.pack(images, tmp_path / "pack", **options, part="2/2", class_map={1: 5})
    assert masks_of(imgpack.open(tmp_path / "pack")) == [stripes(5, 2).tolist()] * 4


def test_names_that_would_leave_a_class_at_255_are_told_to_come_with_a_list(tmp_path):
    images, masks = write(tmp_path, stripes(0, 255))
    options = masks | {"class_map": {0: "bg", 255: "fg"}}
    with pytest.warns(imgpack.ImgpackWarning, match="255 is the class 'fg'.*--classes"):
        imgpack.open(images, **options)
    listed = imgpack.open(images, **options, classes=["bg", "fg"])
    assert listed.classes == ["bg", "fg"]
    assert masks_of(listed) == [stripes(0, 1).tolist()]


@pytest.mark.parametrize(
    ("values", "options"), [((7, 8), {"class_map": {7: 0, 8: None}}), ((0, 1, 150), {"label_base": 1})]
)
def test_pixels_that_the_user_drops_are_not_taken_for_an_object(tmp_path, values, options):
    images, masks = write(tmp_path, stripes(*values))
    imgpack.pack(images, tmp_path / "pack", **masks, **options)
    assert imgpack.open(images, **masks, **options)[0].fields["mask"].max() == 255
    write(tmp_path, stripes(*values, 255))
    with pytest.warns(imgpack.ImgpackWarning, match="seems to mark an object"):
        imgpack.open(images, **masks, **options)
