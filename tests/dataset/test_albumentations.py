"""`to_torch` with Albumentations' transforms, on pictures of rectangles that show where their fields should be."""

import pickle
import re

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import imgpack
from tests.support import ROOT, encoded, error_between, peer, picture, shapes, write_files

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "error::imgpack.ImgpackWarning")
PAGE = (ROOT / "docs/albumentations.md").read_text()
OF_OBJECTS = ["boxes", "labels", "id", "area", "masks", "keypoints"]


@pytest.fixture(scope="module")
def alb():
    return peer("albumentations")


@pytest.fixture(scope="module")
def paired(tmp_path_factory):
    """Each picture is its own pair."""
    root = tmp_path_factory.mktemp("paired")
    options = shapes.write(root, 3)
    (root / "copies").mkdir()
    for path in (root / "images").iterdir():
        (root / "copies" / path.name).write_bytes(path.read_bytes())
    return imgpack.open(root / "images", pairs=root / "copies", masks=options["masks"])


def bounds(mask):
    rows, columns = np.nonzero(np.asarray(mask))
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Compose", "ReplayCompose", "Sequential", "bare"])
def test_images_alone_come_as_the_transform_gives_them(alb, photos, kind):
    crop = alb.CenterCrop(40, 50)
    transform = crop if kind == "bare" else getattr(alb, kind)([crop], p=1)
    dataset = imgpack.open(photos)
    image, label = dataset.to_torch(transform)[20]
    assert label == 2 and np.array_equal(image, alb.CenterCrop(40, 50)(image=dataset[20].decode())["image"])


def test_a_compose_for_objects_takes_images_alone(alb, photos):
    transform = alb.Compose([alb.Resize(8, 9), alb.ToTensorV2()], alb.BboxParams("coco", ["c"]), {"format": "xy"})
    batch = next(iter(DataLoader(imgpack.open(photos).to_torch(transform, as_dict=True), 2)))
    assert list(batch) == ["pixel_values", "labels"] and batch["pixel_values"].shape == (2, 3, 8, 9)


@pytest.mark.slow
@pytest.mark.parametrize("label_fields", [None, ["category", "labels"]])
@pytest.mark.parametrize(
    ("boxes", "points", "tensors"),
    [
        *[("pascal_voc", "xy", True), ("coco", "yx", False), ("yolo", "xyas", True), ("albumentations", "xyz", False)],
        *[("pascal_voc", "xya", False), ("coco", "xys", True), ("yolo", "xysa", False)],
    ],
)
def test_all_of_an_objects_values_follow_its_pixels(alb, shaped, boxes, points, tensors, label_fields):
    steps = [alb.RandomCrop(90, 70), alb.Resize(180, 140), *([alb.ToTensorV2()] if tensors else [])]
    box_params = alb.BboxParams(boxes, label_fields, min_visibility=0.4)
    point_params = alb.KeypointParams(points, label_fields and ["point_names"])
    transform = alb.Compose(steps, box_params, point_params, strict=True, seed=1)
    dropped = points_lost = 0
    stock = shaped.to_torch(transform, [*OF_OBJECTS, "mask", "depth", "caption"])
    for sample, (image, target) in zip(shaped, stock, strict=False):
        assert target.pop("caption") == sample.fields["caption"] and target["size"].tolist() == [180, 140]
        assert all(type(target[name]) is type(image) for name in (*OF_OBJECTS, "mask", "depth"))
        corners = target.get("corners", target["boxes"])
        target = {name: np.asarray(value) for name, value in target.items()}
        image = image.permute(1, 2, 0).numpy() if tensors else image
        assert np.abs(image - shapes.COLOURS[target["mask"]].astype(int)).mean() < 4
        assert np.array_equal(target["depth"], target["mask"].astype(np.int32) * shapes.DEPTH_STEP)
        rows = [sample.fields["id"].tolist().index(number) for number in target["id"]]
        assert all(target[name].tolist() == sample.fields[name][rows].tolist() for name in ("labels", "area"))
        assert target["masks"].shape == (len(rows), 180, 140) and target["keypoints"].shape == (len(rows), 3, 3)
        for box, label, mask, marks in zip(corners, *map(target.get, ("labels", "masks", "keypoints")), strict=True):
            assert np.array_equal(mask, target["mask"] == label + 1) and np.allclose(box, bounds(mask), atol=0.01)
            assert all(mask[int(y), int(x)] if seen else x == y == 0 for x, y, seen in marks)
            assert all(seen in (0, given) for seen, given in zip(marks[:, 2], (2, 2, 1), strict=True))
            points_lost += (marks[:, 2] == 0).sum()
        dropped += len(sample.fields["id"]) - len(rows)
    assert dropped and points_lost


@pytest.mark.parametrize("form", ["pascal_voc", "coco", "yolo", "albumentations"])
def test_a_seeded_compose_gives_what_it_gives_when_called_in_its_own_format(alb, shaped, form):
    def compose():
        steps = [alb.Affine(rotate=(-20, 20)), alb.RandomBrightnessContrast(), alb.HorizontalFlip()]
        return alb.Compose(steps, alb.BboxParams(form, ["labels"]), seed=7, p=0.8)

    own, utils = compose(), alb.core.bbox_utils
    for sample, (image, target) in zip(shaped, shaped.to_torch(compose(), ["boxes", "labels"]), strict=False):
        picture = sample.decode()
        shape = {"height": picture.shape[0], "width": picture.shape[1]}
        boxes = utils.convert_bboxes_to_albumentations(sample.fields["boxes"], "pascal_voc", shape).clip(1e-6, 1)
        boxes = boxes if form == "albumentations" else utils.convert_bboxes_from_albumentations(boxes, form, shape)
        expected = own(image=picture, bboxes=boxes, labels=sample.fields["labels"])
        assert np.array_equal(image, expected["image"]) and np.allclose(target["boxes"], expected["bboxes"], atol=1e-3)


def test_a_bare_transform_moves_objects(alb, shaped):
    _, target = shaped.to_torch(alb.Pad(5), OF_OBJECTS)[0]
    fields = shaped[0].fields
    assert np.allclose(target["boxes"], fields["boxes"] + 5) and bounds(target["masks"][0]) == [*fields["boxes"][0] + 5]
    assert np.allclose(target["keypoints"], fields["keypoints"] + [5, 5, 0])


def test_colours_need_no_params_for_objects(alb, shaped):
    _, target = shaped.to_torch(alb.Compose([alb.ToGray(p=1)]), OF_OBJECTS)[0]
    assert all(np.array_equal(target[name], shaped[0].fields[name]) for name in OF_OBJECTS)


@pytest.mark.parametrize("declared", [None, "pair", "image0"])
def test_a_pair_keeps_its_colours_unless_the_compose_has_a_target_for_it(alb, paired, declared):
    steps = [alb.RandomCrop(30, 40), alb.InvertImg(p=1), alb.Normalize(0.5, 0.5), alb.ToTensorV2()]
    transform = alb.Compose(steps, additional_targets=declared and {declared: "image"}, strict=True)
    image, target = paired.to_torch(transform)[1]
    assert torch.allclose(target["pair"], image if declared else -image, atol=1e-5)
    assert target["mask"].shape == target["depth"].shape == (30, 40)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [None, 137])
def test_workers_and_epochs_draw_anew_and_follow_torchs_seed(alb, photos, seed):
    transform = alb.Compose([alb.OneOf([alb.RandomCrop(8, 8)], p=1)], seed=seed)
    loader = DataLoader(imgpack.open(photos).to_torch(transform), batch_sampler=[[0, 0]] * 2, num_workers=2)

    def crops():
        return [image.numpy().tobytes() for images, _ in loader for image in images]

    torch.manual_seed(0)
    first, second = crops(), crops()
    torch.manual_seed(0)
    assert len({*first, *second}) == 8 and crops() == first


def test_it_is_pickled_and_takes_another_transform(alb, shaped):
    stock = pickle.loads(pickle.dumps(shaped.to_torch(alb.Compose([alb.Resize(8, 8)]), ["mask", "depth"])))
    assert stock[0][1]["depth"].shape == (8, 8)
    stock.transform = alb.Resize(6, 6)
    image, target = stock[-1]
    assert image.shape == (6, 6, 3) and target["depth"].shape == (6, 6) and target["image_id"] == 111


@pytest.mark.filterwarnings("ignore:.*Got processor for bboxes")
def test_what_cannot_be_carried_is_refused_by_name(alb, shaped):
    def compose(step):
        return alb.Compose([alb.OneOf([step])], alb.BboxParams("coco"), alb.KeypointParams("xy"))

    class Roll(alb.DualTransform):
        def apply(self, image, **_):
            return np.roll(image, 5, 0)

    for transform, fields, cause in (
        (alb.Compose([alb.Resize(9, 9)]), ["boxes"], "no bbox_params.*Resize"),
        (alb.Compose([alb.Resize(9, 9)]), ["keypoints"], "no keypoint_params"),
        (compose(Roll()), ["boxes"], "Roll cannot carry boxes"),
        (compose(alb.Pad(30, border_mode=4)), ["boxes", "masks"], "border_mode of Pad repeats"),
        (compose(alb.RandomGridShuffle()), ["boxes", "masks"], "RandomGridShuffle cuts"),
        (compose(alb.Mosaic()), ["boxes"], "Mosaic needs 'mosaic_metadata'"),
        (compose(alb.CenterCrop3D((2, 2, 2))), [], "CenterCrop3D needs 'volume'"),
        (alb.Resize(9, 9), ["pair"], r"pair \(1/2 of the image's size\)"),
        (alb.Resize(9, 9), ["matrix"], "only under a recipe"),
    ):
        with pytest.raises(imgpack.ImgpackError, match=cause):
            shaped.to_torch(transform, fields)
    with pytest.warns(imgpack.ImgpackWarning, match="HorizontalFlip does not swap left and right"):
        shaped.to_torch(compose(alb.HorizontalFlip()), ["keypoints"])


def test_a_mirrored_border_repeats_an_objects_values_with_its_box(alb, shaped):
    _, target = shaped.to_torch(alb.Pad(60, border_mode=2), ["boxes", "labels", "mask"])[0]
    assert len(target["boxes"]) > len(shaped[0].fields["boxes"])
    for (left, top, right, bottom), label in zip(target["boxes"], target["labels"], strict=True):
        assert target["mask"][int(top + bottom) // 2, int(left + right) // 2] == label + 1


def test_the_examples_run(alb, shaped, tmp_path, monkeypatch):
    imgpack.pack(shaped.subset([0]), tmp_path / "packed/train")
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, side in zip(re.findall(r"^```python\n(.*?)^```", PAGE, re.S | re.M), (80, 96), strict=True):
        exec(code, names)
        assert names["image"].shape == (3, side, side) and len(names["target"]["boxes"]) == len(
            names["target"]["labels"]
        )


def test_the_tables_steps_do_what_albumentations_does(alb, tmp_path):
    dataset = imgpack.open(write_files(tmp_path, {"a.png": encoded(picture(0, 160, 120, grain=0), "PNG")}))
    rows = re.findall(r"^\| `(.*)` \| `(.*)` \| (same|like) \|$", PAGE, re.M)
    assert len(rows) >= 25
    for theirs, ours, result in rows:
        last = [] if theirs == "Normalize()" else [alb.ToFloat()]
        expected = dataset.to_torch(alb.Compose([*eval(f"[{theirs}]", vars(alb)), *last, alb.ToTensorV2()]))[0]
        image = dataset.to_torch(imgpack.augment.Recipe(eval(f"[{ours}]", vars(imgpack.augment))))[0]
        assert sorted(image.shape) == sorted(expected.shape), ours
        assert result == "like" or error_between(image, expected) < 1 / 255, ours
