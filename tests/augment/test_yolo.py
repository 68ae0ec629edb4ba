"""`augment.yolo`, and its steps for boxes: every field must lie where its object's pixels are."""

import json

import numpy as np
import pytest

import imgpack
from imgpack import augment as A
from imgpack import hashing
from imgpack.augment.recipe import draw_plan
from imgpack.dataset import RangeSource
from tests.support import error_between, peer, shapes

FIELDS = ["boxes", "labels", "keypoints", "masks"]
PLAIN = {"hsv_h": 0, "hsv_s": 0, "hsv_v": 0, "dtype": "uint8"}
SETTINGS = {
    "defaults": {},
    "some-mosaics": {"mosaic": 0.5, "flipud": 0.5, "translate": 0.4, "scale": (0.3, 2.0)},
    "no-mosaic": {"mosaic": 0},
    "turned": {"degrees": 40, "shear": 10, "flipud": 0.5},
    "perspective": {"perspective": 0.002, "degrees": 5, "mosaic": 0.7},
}
MIXING = {
    "mixup": {"mixup": 0.6},
    "pasted-mirror": {"copy_paste": 0.9},
    "pasted-from-another": {"copy_paste": 0.9, "copy_paste_mode": "mixup", "mosaic": 0},
    "all": {"mixup": 0.5, "copy_paste": 0.7, "degrees": 10},
}


@pytest.fixture(scope="module")
def dataset(shaped_packs):
    return imgpack.open(shaped_packs["lmdb"])


@pytest.fixture(scope="module")
def green_outlines(tmp_path_factory):
    """The other objects have boxes alone. It comes with the same data less all outlines."""
    root = tmp_path_factory.mktemp("green-outlines")
    path = shapes.write(root, 12)["annotations"]
    coco = json.loads(path.read_text())
    for annotation in coco["annotations"]:
        if annotation["category_id"] != shapes.CATEGORY_IDS[1]:
            annotation["segmentation"] = []
    path.write_text(json.dumps(coco))
    with pytest.warns(imgpack.ImgpackWarning, match="no outline"):
        return [imgpack.open(root / "images", annotations=path, **more) for more in ({}, {"drop_fields": ["masks"]})]


def load(dataset, recipe, batch_size=12, fields=FIELDS, **options):
    return list(imgpack.Loader(dataset, batch_size, recipe, fields=fields, output="numpy", **options))


def colour_numbers(image):
    """As the mask has them, where a pixel is plainly of one colour; else -1."""
    is_high = image > 200
    numbers = np.where(is_high.sum(axis=0) == 1, is_high.argmax(axis=0) + 1, 0)
    return np.where(((image < 50) | is_high).all(axis=0), numbers, -1)


def bounds_of(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@pytest.mark.slow
@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_fields_lie_where_their_pixels_are(dataset, settings):
    (batch,) = load(dataset, A.yolo((128, 160), **PLAIN, **settings), fields=[*FIELDS, "mask"], seed=2)
    assert batch.images.shape == (12, 3, 128, 160) and sum(map(len, batch.fields["boxes"])) > 12
    for at, image in enumerate(batch.images):
        fields, seen = {name: values[at] for name, values in batch.fields.items()}, colour_numbers(image)
        assert np.mean((seen == fields["mask"])[seen >= 0]) > 0.985
        padding = image[:, fields["mask"] == 255]
        assert padding.size < 1000 or np.median(padding) == 114
        for box, label, points, mask in zip(*(fields[name] for name in FIELDS), strict=True):
            assert (fields["mask"][mask > 0] == label + 1).all()
            if label and mask.sum() > 100:  # the red ones have run lengths, and so keep their boxes
                assert np.abs(bounds_of(mask) - box).max() < 4
            assert all(
                seen[int(y), int(x)] in (label + 1, -1) for x, y, shown in points if shown and x < 160 and y < 128
            )


def test_matrices_lead_from_each_samples_own_picture(dataset):
    (batch,) = load(dataset, A.yolo(128, **PLAIN, **SETTINGS["turned"]), fields=["mask"], seed=4)
    checked = 0
    for sample, matrix, mask in zip(dataset, batch.matrices, batch.fields["mask"], strict=True):
        for box, label in zip(sample.fields["boxes"], sample.fields["labels"], strict=True):
            x, y, _ = matrix @ (*(box[:2] + box[2:]) / 2, 1)
            if 0 <= x < 128 and 0 <= y < 128 and mask[int(y), int(x)] != 255:
                checked += 1
                assert mask[int(y), int(x)] == label + 1
    assert checked >= 3


@pytest.mark.slow
@pytest.mark.parametrize("settings", [SETTINGS["defaults"], SETTINGS["turned"], MIXING["all"]], ids=str)
def test_a_sample_depends_on_neither_batch_size_nor_threads_nor_resuming(dataset, settings):
    def samples(batches):
        return [(x.images[at].tobytes(), x.fields["boxes"][at].tolist()) for x in batches for at in range(len(x.keys))]

    recipe = A.yolo(64, dtype="uint8", **settings)
    whole = samples(load(dataset, recipe, shuffle=True, threads=1))
    assert samples(load(dataset, recipe, 1, shuffle=True, threads=5)) == whole
    first, second = (
        imgpack.Loader(dataset, size, recipe, fields=FIELDS, shuffle=True, output="numpy") for size in (4, 3)
    )
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert samples(second) == whole[4:]


def test_partners_come_from_all_of_the_epoch_and_only_from_it(shaped_packs):
    dataset = imgpack.open(shaped_packs["hdf5"])

    def pictures_seen(**options):
        loader = imgpack.Loader(dataset, 1, A.yolo(64, scale=(0.5, 0.5)), fields=["id"], output="numpy", **options)
        return {number // 10 for _ in range(8) for batch in loader for number in batch.fields["id"][0].tolist()}

    assert pictures_seen(sampler=[0, 1, 2]) == {0, 1, 2}
    assert len(pictures_seen(rank=0, world_size=12)) > 6


def test_pictures_that_do_not_show_are_not_read(dataset, monkeypatch):
    rows, read = [], RangeSource.read_chunk
    monkeypatch.setattr(
        RangeSource, "read_chunk", lambda self, some, *more: rows.extend(some) or read(self, some, *more)
    )
    load(dataset, A.yolo(64, mosaic=0.01, mixup=0.01), fields=[])
    assert 12 <= len(rows) < 20  # of the 96 that it might have read


def test_mixup_blends_two_images_and_keeps_the_objects_of_both(dataset):
    (batch,) = load(dataset, A.yolo(96, **PLAIN, mixup=1.0, mosaic=0, scale=0, translate=0), seed=1)
    own = [len(sample.fields["boxes"]) for sample in dataset]
    assert all(len(boxes) >= count for boxes, count in zip(batch.fields["boxes"], own, strict=True))
    assert sum(map(len, batch.fields["boxes"])) > 1.5 * sum(own)
    for image, masks, labels in zip(batch.images, batch.fields["masks"], batch.fields["labels"], strict=True):
        assert all(np.median(image[label][mask > 0]) > 70 for mask, label in zip(masks, labels, strict=True))
    assert 0.1 < np.mean((batch.images > 70) & (batch.images < 180)) < 0.6


@pytest.mark.parametrize("mode", ["flip", "mixup"])
def test_pasted_objects_show_and_cover_little_of_the_others(dataset, mode):
    settings = PLAIN | {"mosaic": 0, "copy_paste_mode": mode, "scale": 0, "translate": 0, "fliplr": 0}
    (without,), (pasted,) = (load(dataset, A.yolo(128, copy_paste=share, **settings), seed=3) for share in (0, 1))
    assert sum(map(len, pasted.fields["boxes"])) > sum(map(len, without.fields["boxes"])) + 5
    for at, image in enumerate(pasted.images):
        count, masks = len(without.fields["boxes"][at]), pasted.fields["masks"][at].astype(bool)
        is_pasted = masks[count:].any(axis=0)
        assert np.array_equal(image[:, ~is_pasted], without.images[at][:, ~is_pasted])
        assert all((old & new).sum() < 0.35 * old.sum() for old in masks[:count] for new in masks[count:])
        for mask, label in zip(masks[count:], pasted.fields["labels"][at][count:], strict=True):
            assert np.median(colour_numbers(image)[mask]) == label + 1


def test_an_object_with_no_outline_is_not_pasted(green_outlines):
    settings = PLAIN | {"mosaic": 0, "copy_paste_mode": "mixup", "scale": 0, "translate": 0, "fliplr": 0}
    (without,), (pasted,) = (load(green_outlines[0], A.yolo(128, copy_paste=share, **settings)) for share in (0, 1))
    each = zip(without.fields["labels"], pasted.fields["labels"], strict=True)
    assert {label for own, labels in each for label in labels[len(own) :].tolist()} == {1}


def test_an_object_with_no_outline_must_show_as_much_as_in_a_dataset_with_none(green_outlines):
    def counts_by_class(dataset):
        batches = load(dataset, A.yolo(64, scale=(2, 3), **PLAIN), 100, ["labels"], sampler=[*range(12)] * 25)
        return np.bincount(np.concatenate([labels for batch in batches for labels in batch.fields["labels"]]))

    red, green, blue = counts_by_class(green_outlines[0]) - counts_by_class(green_outlines[1])
    assert red == blue == 0 < green


@pytest.mark.parametrize("mixup", [0, 0.5])
def test_the_pixel_mask_has_only_the_pasted_objects_of_a_pasted_picture(dataset, mixup):
    geometry = A.yolo(96, mosaic=0, translate=0.4, copy_paste=1, copy_paste_mode="mixup", mixup=mixup, **PLAIN).steps
    recipe = A.Recipe([*geometry, A.Pad(4, fill=114, mask_fill=7)], dtype="uint8")
    for batch in load(dataset, recipe, 4, [], prefetch=9):
        assert np.mean(batch.pixel_mask != (batch.images != 114).any(axis=1)) < 0.005


def test_no_batch_shows_the_pasted_shapes_of_the_one_before(dataset):
    recipe = A.yolo(96, copy_paste=1, copy_paste_mode="mixup", **PLAIN)
    (whole,) = load(dataset, recipe, threads=1)
    one_by_one = load(dataset, recipe, 1, threads=1, prefetch=1)
    assert np.array_equal(np.concatenate([batch.images for batch in one_by_one]), whole.images)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [*SETTINGS.values(), *MIXING.values()], ids=[*SETTINGS, *MIXING])
def test_dali_gives_the_same_batch(dataset, settings):
    peer("nvidia.dali")
    recipe = A.yolo((64, 96), dtype="uint8", bgr=0.3, **settings)
    ours, theirs = (load(dataset, recipe, 6, backend=name) for name in ("cpu", "dali"))
    for first, second in zip(ours, theirs, strict=True):
        assert max(map(error_between, first.images, second.images)) < 1.5
        assert all(map(np.array_equal, first.fields["boxes"], second.fields["boxes"]))


def test_dali_takes_a_batch_whose_mosaics_all_meet_outside_the_image(dataset):
    peer("nvidia.dali")
    recipe = A.yolo(48, translate=1, **PLAIN)
    ours, theirs = (load(dataset, recipe, 1, [], backend=name) for name in ("cpu", "dali"))
    assert max(error_between(first.images, second.images) for first, second in zip(ours, theirs, strict=True)) < 1.5


def test_hsv_is_opencvs(photos):
    cv2 = peer("cv2")
    dataset, crop = imgpack.open(photos), A.CenterCrop(96)
    (plain,) = load(dataset, A.Recipe([crop], dtype="uint8"), 26, [])
    recipe = A.Recipe([crop, A.RandomHSV(0.4, 0.7, 0.4)], dtype="uint8")
    (changed,) = load(dataset, recipe, 26, [])
    amounts = draw_plan(recipe, hashing.derive(0, 0, 1), np.arange(26), np.full((26, 2), 96)).ops[-1].amounts
    for before, after, (turns, saturation, value) in zip(plain.images, changed.images, amounts, strict=True):
        hsv = cv2.cvtColor(before.transpose(1, 2, 0).astype(np.float32) / 255, cv2.COLOR_RGB2HSV)
        hsv = np.dstack([(hsv[..., 0] + 360 * turns) % 360, np.minimum(hsv[..., 1:] * (saturation, value), 1)])
        wanted = 255 * cv2.cvtColor(hsv.astype(np.float32), cv2.COLOR_HSV2RGB)
        assert np.abs(after.transpose(1, 2, 0) - wanted).max() < 0.51


def test_refitted_boxes_are_tight_after_a_rotation_in_any_recipe(dataset):
    steps = [A.RandomRotation((30, 60)), A.RandomResizedCrop(128, scale=(0.3, 0.6))]
    (loose,), (tight,) = (load(dataset, A.Recipe(each)) for each in (steps, [*steps, A.RefitBoxes()]))

    def slack(batch):
        objects = zip(*(np.concatenate(batch.fields[name]) for name in ("boxes", "masks", "labels")), strict=True)
        return max(np.abs(bounds_of(mask) - box).max() for box, mask, label in objects if label and mask.sum() > 100)

    assert slack(tight) < 4 < 10 < slack(loose)


@pytest.mark.parametrize(
    ("step", "is_kept"),
    [
        (A.FilterBoxes(12, 0, np.inf), lambda sides, share: sides.min() > 12),
        (A.FilterBoxes(0, 0.6, np.inf), lambda sides, share: share > 0.6),
        (A.FilterBoxes(0, 0, 1.5), lambda sides, share: sides.max() < 1.5 * sides.min()),
    ],
)
def test_the_filter_drops_small_hidden_and_thin_boxes(dataset, step, is_kept):
    steps = [A.RandomCrop(70)]
    (every,), (kept,) = (
        load(dataset, A.Recipe(each), fields=["boxes", "id", "area"]) for each in (steps, [*steps, step])
    )
    boxes, numbers, areas = (np.concatenate(every.fields[name]) for name in ("boxes", "id", "area"))
    sides = boxes[:, 2:] - boxes[:, :2]
    wanted = numbers[list(map(is_kept, sides, sides.prod(axis=1) / areas))].tolist()
    assert np.concatenate(kept.fields["id"]).tolist() == wanted and 0 < len(wanted) < len(numbers)


def test_evaluation_is_a_letterbox_from_0_to_1(dataset):
    (batch,) = load(dataset, A.yolo(64, train=False))
    (same,) = load(dataset, A.detection(64, train=False, mean=0, std=1))
    assert np.array_equal(batch.images, same.images) and batch.images.min() == 0 < batch.images.max() <= 1


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        (lambda: A.yolo(mosaic=2), {}, "mosaic is"),
        (lambda: A.yolo(hsv_h=2), {}, "hsv_h is 2;"),
        (lambda: A.yolo(degrees=(-10, 10)), {}, r"degrees is \(-10, 10\); expected a number from 0 to 360"),
        (lambda: A.yolo(copy_paste_mode="cut"), {}, "copy_paste_mode is"),
        (lambda: A.Recipe([A.Resize(8), *A.yolo().steps]), {}, "first step"),
        (lambda: A.yolo(), {"fields": ["pair"]}, "yolo cannot carry pair"),
        (lambda: A.yolo(), {"fields": ["caption"]}, "yolo cannot carry caption"),
        (lambda: A.yolo(mixup=0.1), {"fields": ["mask"]}, "mixup cannot carry mask"),
        (lambda: A.yolo(), {"fields": ["boxes"], "on_error": "skip"}, "on_error='fail'"),
        (lambda: [A.yolo(), A.yolo(mixup=0.5)], {"fields": []}, "share their partners"),
    ],
)
def test_what_cannot_work_is_refused_by_name(dataset, recipe, options, message):
    with pytest.raises(imgpack.ImgpackError, match=message):
        imgpack.Loader(dataset, 2, recipe(), **options)


def test_steps_that_need_outlines_say_so(tmp_path):
    masks = imgpack.open(tmp_path / "images", masks=shapes.write(tmp_path, 2)["masks"])
    for recipe, name in ((A.yolo(copy_paste=0.1), "copy_paste"), (A.Recipe([A.RefitBoxes()]), "RefitBoxes")):
        with pytest.raises(imgpack.ImgpackError, match=f"{name} goes by the objects' outlines"):
            imgpack.Loader(masks, 2, recipe, fields=[])


@pytest.mark.slow
def test_it_serves_loose_files_views_a_process_and_a_dataloader(shaped, dataset):
    recipe = A.yolo(64, dtype="uint8", **MIXING["all"])
    (wanted,) = load(dataset, recipe)
    (loose,), (apart,) = load(shaped, recipe), load(dataset, recipe, process=True)
    (views,) = load(dataset, [recipe, A.yolo(32, train=False)])
    assert all(np.array_equal(images, wanted.images) for images in (loose.images, apart.images, views.images[0]))
    image, target = dataset.to_torch(recipe, fields=FIELDS)[0]
    assert image.shape == (3, 64, 64) and len(target["boxes"]) == len(target["masks"])
