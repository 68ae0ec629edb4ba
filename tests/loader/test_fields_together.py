"""Whatever the recipe, the picture and all its fields show the same shapes in the same places."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
from scipy import ndimage

import imgpack
from imgpack import augment as A
from tests.support import peer, shapes, write_files

FILL = 255
STEPS = [
    A.RandomResizedCrop((96, 128), (0.3, 1)),
    A.Resize(110, "bicubic"),
    A.CenterCrop((130, 150)),
    A.RandomCrop(110, padding=6, pad_if_needed=True),
    A.RandomCrop(140, pad_if_needed=True),
    A.Pad((2, 4, 6, 8)),
    A.RandomHorizontalFlip(),
    A.RandomApply([A.RandomVerticalFlip(), A.RandomRotation(40, "bilinear")]),
    A.RandomRotation(60, expand=True),
    A.RandomAffine(20, (0.1, 0.2), (0.8, 1.3), (-10, 10, -5, 5), "bilinear"),
    A.RandomRotate90(),
    A.RandomPerspective(0.4, 0.8),
    A.ScaleJitter((150, 150), (0.7, 1.4)),
    A.RandomShortestSize([100, 130], 200),
    A.RandomZoomOut(side_range=(1, 1.5)),
    A.Letterbox((140, 160), fill=0),
    A.ColorJitter(0.1),
]
STARTS = [[], [A.RandomIoUCrop(0.6)]]
MIDDLES = [[], [], [A.Mosaic(150, 0.7, fill=0)], [A.Mosaic(fill=0)]]
ENDS = [[A.PadToBatch(8)], [A.Resize((120, 136))]]
some_steps = st.lists(st.sampled_from(STEPS), max_size=2)
recipes = st.tuples(st.sampled_from(STARTS), some_steps, st.sampled_from(MIDDLES), some_steps, st.sampled_from(ENDS))


def numbers_shown(picture):
    return np.where(picture.max(axis=0) > 110, picture.argmax(axis=0) + 1, 0)


def away_from_edges(mask, reach):
    size = 2 * reach + 1
    return ndimage.maximum_filter(mask, size, mode="constant", cval=FILL) == ndimage.minimum_filter(mask, size)


def check_sample(picture, fields, may_have_dropped):
    mask, shown = fields["mask"], fields["mask"] % FILL
    inner, deep_inside = away_from_edges(mask, 4), away_from_edges(mask, 8)[::2, ::2]
    assert set(np.unique(mask)) <= {0, 1, 2, 3, FILL}
    assert (numbers_shown(picture) != shown)[inner].mean() < 0.002
    assert (numbers_shown(fields["pair"]) != shown[::2, ::2])[deep_inside].sum() <= 0.002 * deep_inside.size
    assert np.array_equal(fields["depth"], np.where(mask == FILL, FILL, shapes.DEPTH_STEP * mask.astype(int)))
    covered = np.zeros_like(mask)
    for box, label, own, points in zip(*map(fields.get, ("boxes", "labels", "masks", "keypoints")), strict=True):
        assert (mask[own > 0] == label + 1).all()
        covered[own > 0] = label + 1
        rows, columns = np.nonzero(own)
        assert (np.column_stack([columns, rows]) + 0.5 >= box[:2] - 3).all()
        assert (np.column_stack([columns, rows]) + 0.5 <= box[2:] + 3).all()
        for x, y, _ in points[points[:, 2] > 0]:
            assert own[max(int(y) - 3, 0) : int(y) + 4, max(int(x) - 3, 0) : int(x) + 4].any()
        if (points[:, 2] > 0).all():  # seen from the nose, the left foot is still on the same side of the right
            assert np.linalg.det(points[1:, :2] - points[0, :2]) < 0
    assert may_have_dropped or (covered != shown).sum() < 0.002 * shown.size


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "examples"), [("cpu", 60), ("dali", 25)])
def test_picture_masks_boxes_and_keypoints_stay_together(shaped_packs, backend, examples):
    if backend == "dali":
        peer("nvidia.dali")
    dataset = imgpack.open(shaped_packs["webdataset"])
    fields = [name for name in dataset.fields if name != "caption"]  # which a mosaic cannot carry

    @hypothesis.settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    @hypothesis.given(recipes, st.integers(0, 99))
    def check(parts, seed):
        recipe = A.Recipe([step for part in parts for step in part], dtype="uint8")
        options = {"fields": fields, "backend": backend, "seed": seed, "shuffle": True, "output": "numpy"}
        batch = next(iter(imgpack.Loader(dataset.subset(range(seed % 7, seed % 7 + 5)), 5, recipe, **options)))
        for at, picture in enumerate(batch.images):
            check_sample(picture, {name: values[at] for name, values in batch.fields.items()}, bool(parts[0]))

    check()


@pytest.mark.parametrize("name", ["mask", "boxes", "keypoints", "pair"])
def test_the_check_notices_a_field_that_was_left_behind(shaped, name):
    def first(p):
        recipe = A.Recipe([A.RandomHorizontalFlip(p)], dtype="uint8")
        batch = next(iter(imgpack.Loader(shaped, 1, recipe, fields=shaped.fields, output="numpy")))
        return batch.images[0], {name: values[0] for name, values in batch.fields.items()}

    (picture, fields), (_, unmoved) = first(1), first(0)
    check_sample(picture, fields, False)
    with pytest.raises(AssertionError):
        check_sample(picture, fields | {name: unmoved[name]}, False)


@pytest.mark.slow
@pytest.mark.parametrize("process", [False, True])
def test_small_batches_that_are_made_together_are_those_made_one_by_one(shaped_packs, process):
    def batches(**options):
        dataset = imgpack.open(shaped_packs["hdf5"])
        recipe = A.Recipe([*A.detection(48).steps, A.RandomErasing(value="random")])
        loader = imgpack.Loader(dataset, 2, recipe, fields=dataset.fields, shuffle=True, output="numpy", **options)
        return loader._maker._batches_per_job, [
            (x.keys, x.images.tobytes(), x.matrices.tobytes(), x.pixel_mask.tobytes(), repr(x.fields)) for x in loader
        ]

    with np.printoptions(threshold=10**9):
        (one, alone), (several, together) = (
            batches(prefetch=1, threads=1),
            batches(prefetch=12, threads=5, process=process),
        )
    assert (one, several) == (1, 4) and alone == together


def test_damage_is_met_in_its_own_batch_when_several_are_made_together(tmp_path):
    write_files(tmp_path, {f"{number}.jpg": b"\xff\xd8\xff cut short" if number == 5 else None for number in range(8)})
    options = {"recipe": A.training(8), "prefetch": 12, "output": "numpy"}
    batches = iter(imgpack.Loader(imgpack.open(tmp_path), 2, **options))
    assert [next(batches).keys for _ in range(2)] == [["0.jpg", "1.jpg"], ["2.jpg", "3.jpg"]]
    with pytest.raises(imgpack.ImageError, match=r"5\.jpg"):
        next(batches)
    with pytest.warns(imgpack.ImgpackWarning, match="Skipping"):
        sizes = [len(batch.images) for batch in imgpack.Loader(imgpack.open(tmp_path), 2, on_error="skip", **options)]
    assert sizes == [2, 2, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "process"), [([], False), ([], True), ([A.PadToBatch(8)], False)], ids=str)
def test_single_images_keep_their_own_sizes_however_many_are_in_the_making(shaped, ending, process):
    recipe = A.Recipe([A.Resize((64, 64)), A.RandomIoUCrop(), *ending])

    def shapes_with(**options):
        loader = imgpack.Loader(shaped, 1, recipe, fields=["boxes"], output="numpy", **options)
        return [batch.images.shape for batch in loader]

    alone = shapes_with(prefetch=1)
    assert len(set(alone)) > 3 and shapes_with(prefetch=12, process=process) == alone


def test_an_image_that_the_recipe_cannot_take_stops_only_its_own_batch(shaped):
    recipe = A.Recipe([A.RandomCrop((110, 110))])
    batches = iter(imgpack.Loader(shaped, 2, recipe, fields=[], output="numpy", prefetch=12))
    assert [next(batches).indices.tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    with pytest.raises(imgpack.ImgpackError, match=r"004\.jpg"):
        next(batches)
