"""Batches with boxes, masks, pairs and captions."""

import json
import pickle

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

import imgpack
from imgpack import ImgpackError
from imgpack import augment as A
from tests.support import encoded, field_parity, peer, shapes, write_files


def load(dataset, steps=(), batch_size=4, **options):
    recipe = steps if isinstance(steps, A.Recipe) else A.Recipe(steps, dtype="uint8")
    return imgpack.Loader(dataset, batch_size, recipe, **{"output": "numpy", **options})


def everything(batches):
    def plain(values):
        return [value if isinstance(value, str) else np.asarray(value).tobytes() for value in values]

    return [(x.keys, plain(x.images), {name: plain(y) for name, y in x.fields.items()}) for x in batches]


@pytest.mark.slow
@pytest.mark.parametrize("name", field_parity.CASES)
def test_boxes_and_masks_are_torchvisions(shaped, name):
    found = field_parity.errors(shaped.subset(range(6)), name)
    assert found.box < 0.01 and found.mask_share < 0.02 and found.off_edge == 0


def test_a_resized_mask_is_torchs_nearest_exact(shaped):
    (batch,) = load(shaped.subset([3]), [A.Resize((77, 205))], fields=["mask"])
    source = torch.from_numpy(shaped[3].fields["mask"])[None, None]
    assert np.array_equal(
        batch.fields["mask"], torch.nn.functional.interpolate(source, (77, 205), mode="nearest-exact")[0]
    )


def test_the_default_fields_and_their_forms(shaped):
    batch = next(iter(imgpack.Loader(shaped, 6, A.detection(64))))
    assert set(shaped.fields) - set(batch.fields) == {"masks"} and batch.labels is None
    dense = {name: (batch.fields[name].dtype, batch.fields[name].shape) for name in ("mask", "depth", "pair")}
    assert dense == {
        "mask": (torch.uint8, (6, 64, 64)),
        "depth": (torch.int32, (6, 64, 64)),
        "pair": (torch.float32, (6, 3, 32, 32)),
    }
    assert [batch.fields[name][5].shape for name in ("boxes", "labels", "keypoints")] == [(0, 4), (0,), (0, 3, 3)]
    assert (batch.fields["boxes"][0].dtype, batch.fields["labels"][0].dtype) == (torch.float32, torch.int64)
    assert all(each.is_contiguous() for name in ("boxes", "keypoints") for each in batch.fields[name])
    assert batch.to("meta").fields["boxes"][0].is_meta and batch.to("meta").fields["caption"] == batch.fields["caption"]
    assert list(next(iter(load(shaped, A.detection(64), fields=["labels"]))).fields) == ["labels"]
    with pytest.raises(ImgpackError, match=r"no field 'box'. It has 'boxes'"):
        load(shaped, fields=["box"])


@pytest.mark.slow
@pytest.mark.parametrize("way", [{"threads": 1}, {"process": True}, {"prefetch": 1, "cut": False}])
def test_loose_files_packs_and_processes_give_the_same_batches(shaped, shaped_packs, way):
    steps = [A.RandomIoUCrop(), A.RandomHorizontalFlip(), A.PadToBatch()]
    expected = everything(load(shaped, steps, fields=shaped.fields, shuffle=True))
    packed = pickle.loads(pickle.dumps(imgpack.open(shaped_packs["tfrecord"])))
    assert everything(load(packed, steps, fields=shaped.fields, shuffle=True, **way)) == expected
    assert len(next(iter(load(packed.subset([5]), steps, fields=["masks"], **way))).fields["masks"][0]) == 0


def test_resuming_gives_the_same_fields_and_each_caption_gets_its_turn(shaped):
    loader = load(shaped, A.detection(64), shuffle=True)
    whole = everything(loader)
    loader.set_epoch(0)
    next(iter(loader))
    resumed = load(shaped, A.detection(64), shuffle=True)
    resumed.load_state_dict(loader.state_dict())
    assert everything(resumed) == whole[1:] and loader.state_dict()["version"] == 1
    one = load(shaped.subset([3]), fields=["caption"])
    assert {batch.fields["caption"][0] for _ in range(12) for batch in one} == {"picture 3", "déjà vu 3"}


def test_fields_change_no_pixel_of_the_picture(shaped):
    recipe = A.heavy(56, dtype="uint8")
    with_them, without = (load(shaped, recipe, fields=fields) for fields in (["boxes", "mask", "caption"], []))
    assert [x[1] for x in everything(with_them)] == [x[1] for x in everything(without)]


def test_colour_and_erasing_touch_the_image_alone(shaped):
    plain, spoilt = [A.Resize((64, 64))], [A.RandomPhotometricDistort(p=1), A.GaussianNoise(), A.RandomErasing(1)]
    (_, images, fields), (_, others, other_fields) = (everything(load(shaped, x))[0] for x in (plain, plain + spoilt))
    assert fields == other_fields and not set(images) & set(others)


def test_a_dropped_box_takes_its_other_values_along(shaped):
    (batch,) = load(shaped, [A.CenterCrop((200, 20))], 12, fields=shaped.fields)
    kept = [{int(number) for number in numbers} for numbers in batch.fields["id"]]
    assert kept == [{10 * seed + 1} if len(shapes.paint(seed)[1]) > 1 else set() for seed in range(12)]
    for at, sample in enumerate(shaped):
        assert len({len(batch.fields[name][at]) for name in ("boxes", "labels", "area", "masks", "keypoints")}) == 1
        assert batch.fields["labels"][at].tolist() == sample.fields["labels"][1:2].tolist()


def test_a_mirror_swaps_keypoints_and_a_crop_hides_them(shaped):
    before = shaped[0].fields["keypoints"][0]
    after = next(iter(load(shaped, [A.RandomHorizontalFlip(1)], 1))).fields["keypoints"][0][0]
    assert after.tolist() == [[120 - x, y, visibility] for x, y, visibility in before[[0, 2, 1]].tolist()]
    left = int(shaped[0].fields["boxes"][0, 0])
    (narrow,) = load(shaped.subset([0]), [A.CenterCrop((180, 120 - 2 * (left + 12)))])
    assert narrow.fields["keypoints"][0][0, 1].tolist() == [0, 0, 0] and narrow.fields["keypoints"][0][0, 2, 2] == 1


def test_matrices_lead_from_the_source_to_the_batch(shaped):
    steps = [A.RandomVerticalFlip(), A.ScaleJitter((200, 200), (0.5, 1)), A.RandomRotate90(), A.Letterbox(90)]
    (batch,) = load(shaped, steps, 12)
    for sample, matrix, boxes in zip(shaped, batch.matrices, batch.fields["boxes"], strict=True):
        corners = np.insert(boxes.reshape(-1, 2, 2), 2, 1, axis=2) @ np.linalg.inv(matrix).T
        assert np.allclose(np.sort(corners[..., :2], axis=1).reshape(-1, 4), sample.fields["boxes"], atol=0.01)


def test_labelled_batches_have_matrices_too(photos):
    batch = next(iter(load(imgpack.open(photos), [A.Resize((95, 75)), A.RandomHorizontalFlip(1)], 1)))
    assert batch.matrices[0].tolist() == [[-0.5, 0, 75], [0, 0.5, 0], [0, 0, 1]] and batch.fields == {}


@pytest.mark.parametrize("backend", ["cpu", "dali"])
def test_pad_to_batch(shaped, backend):
    steps = [A.Resize(60), A.Normalize(), A.PadToBatch(16)]
    recipe = A.Recipe(steps, mask_fill={"depth": 0, "mask": -100})
    batch = next(iter(load(shaped, recipe, 5, backend=backend)))
    assert batch.sizes.tolist() == [[90, 60], [66, 60], [60, 72], [60, 96], [60, 72]]
    assert (
        batch.images.shape == (5, 3, 96, 96)
        and batch.pixel_mask.sum(axis=(1, 2)).tolist() == batch.sizes.prod(1).tolist()
    )
    assert np.array_equal(batch.images[:, 0] != 0, batch.pixel_mask)
    assert np.array_equal(batch.fields["pair"][:, 0] != 0, batch.pixel_mask[:, ::2, ::2])
    assert np.array_equal(batch.fields["mask"] != -100, batch.pixel_mask)
    assert not batch.fields["depth"][~batch.pixel_mask].any()


def test_a_pairs_crop_is_its_own_pixels_at_either_scale(tmp_path):
    rng = np.random.default_rng(0)
    small = [rng.integers(0, 256, (30 + n, 41, 3), np.uint8) for n in range(6)]
    write_files(tmp_path, {f"{n}_LR.png": encoded(x, "PNG") for n, x in enumerate(small)})
    write_files(tmp_path, {f"{n}_HR.png": encoded(x.repeat(3, 0).repeat(3, 1), "PNG") for n, x in enumerate(small)})
    down = imgpack.open(tmp_path / "*_HR.png", pairs=tmp_path / "*_LR.png")
    up = imgpack.open(tmp_path / "*_LR.png", pairs=tmp_path / "*_HR.png")
    turns = [A.RandomHorizontalFlip(), A.RandomRotate90()]
    (batch,) = load(down, [A.RandomCrop(48, padding=3), *turns], 6)
    assert np.array_equal(batch.fields["pair"].repeat(3, 2).repeat(3, 3), batch.images)
    (batch,) = load(up, [A.RandomCrop(17), *turns], 6)
    assert np.array_equal(batch.images.repeat(3, 2).repeat(3, 3), batch.fields["pair"])
    with pytest.raises(ImgpackError, match="multiples of 3"):
        load(down, [A.RandomCrop(50)])


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ([A.Resize((8, 8)), A.MixUp()], {}, "MixUp and CutMix cannot carry boxes"),
        ([A.Pad(2, padding_mode="reflect")], {"fields": ["boxes"]}, "mirrors the picture cannot carry boxes"),
        ([A.Mosaic(64)], {}, "Mosaic cannot carry caption"),
        ([A.Mosaic(64)], {"fields": ["boxes"], "on_error": "skip"}, "damaged image"),
        ([A.Mosaic(64), A.RandomIoUCrop()], {}, "before Mosaic"),
        ([A.PadToBatch(), A.RandomHorizontalFlip()], {}, "before PadToBatch"),
        ([A.RandomHorizontalFlip(), A.AspectBuckets(64, 16)], {}, "first step"),
    ],
)
def test_what_cannot_be_carried_is_refused_at_the_start(shaped, steps, options, message):
    with pytest.raises(ImgpackError, match=message):
        load(shaped, A.Recipe(steps), **options)


def test_steps_for_objects_are_refused_for_classes(photos):
    for step, message in ((A.RandomIoUCrop(), "has none"), (A.Mosaic(64), "labels of whole images")):
        with pytest.raises(ImgpackError, match=message):
            load(imgpack.open(photos), [step])


def test_mirrored_padding_mirrors_a_mask(shaped):
    (batch,) = load(shaped.subset([0]), [A.Pad(40, padding_mode="reflect")], fields=["mask"])
    assert np.array_equal(batch.fields["mask"][0], np.pad(shaped[0].fields["mask"], 40, "reflect"))


def test_the_iou_crop_keeps_just_the_objects_whose_centres_it_holds(shaped):
    loader, cropped = load(shaped, [A.RandomIoUCrop(sampler_options=[0.1]), A.PadToBatch(1)], 12), 0
    for (batch,) in (loader, loader):
        for sample, matrix, size, ids in zip(shaped, batch.matrices, batch.sizes, batch.fields["id"], strict=True):
            centres = sample.fields["boxes"].reshape(-1, 2, 2).mean(1) + matrix[:2, 2]
            assert ids.tolist() == sample.fields["id"][((centres > 0) & (centres < size[::-1])).all(1)].tolist()
            assert len(ids) or sample.key == "005.jpg"
            cropped += size.prod() < sample.fields["mask"].size
    assert cropped == 22


def test_a_mosaic_shows_four_samples_or_one_whole(shaped):
    (batch,) = load(shaped, [A.Resize((40, 40)), A.Mosaic(160)], 12, fields=["id"])
    assert all({x // 10 for x in ids} <= {(at + n) % 12 for n in range(4)} for at, ids in enumerate(batch.fields["id"]))
    assert max(len({x // 10 for x in ids}) for ids in batch.fields["id"]) > 2
    never, boxed = (load(shaped, [step], fields=["boxes", "mask"]) for step in (A.Mosaic(96, 0), A.Letterbox(96)))
    assert [x.fields["boxes"][0].shape for x in never] == [x.fields["boxes"][0].shape for x in boxed]


def test_a_bad_mask_is_named_or_its_sample_skipped(tmp_path):
    options = shapes.write(tmp_path, 4)
    write_files(tmp_path, {"masks/001.png": encoded(np.zeros((9, 7), np.uint8), "PNG"), "small/003.png": b"no image"})
    dataset, recipe = imgpack.open(tmp_path / "images", **options), A.detection(64, dtype="uint8")
    with pytest.raises(
        ImgpackError, match=r"001\.jpg: its mask cannot be used: it is 7 x 9, but the picture is 144 x 160"
    ):
        list(load(dataset, recipe))
    loader = load(dataset, recipe, fields=dataset.fields, on_error="skip")
    with pytest.warns(imgpack.ImgpackWarning, match="Skipping"):
        (batch,) = loader
    assert loader.skipped == ["001.jpg", "003.jpg"] and batch.keys == ["000.jpg", "002.jpg"]
    assert {len(values) for values in (*batch.fields.values(), batch.matrices, batch.sizes)} == {2}
    assert {int(x) // 10 for x in batch.fields["id"][1]} == {2} and len(batch.fields["masks"][1]) == len(
        batch.fields["id"][1]
    )


def test_each_view_has_its_own_fields(shaped):
    recipes = [A.detection(64, dtype="uint8"), A.detection(32, train=False, dtype="uint8")]
    batch = next(iter(imgpack.Loader(shaped, 3, recipes)))
    assert [fields["mask"].shape for fields in batch.fields] == [(3, 64, 64), (3, 32, 32)]
    assert len(batch.matrices) == len(batch.targets("torchvision")) == 2


def test_unknown_sides_refuse_a_flip(tmp_path):
    options = shapes.write(tmp_path, 2)
    document = json.loads(options["annotations"].read_text())
    for category in document["categories"]:
        category["keypoints"] = ["a", "b", "c"]
    options["annotations"].write_text(json.dumps(document))
    dataset = imgpack.open(tmp_path / "images", **options)
    with pytest.raises(ImgpackError, match="confuse left and right"):
        load(dataset, A.detection(64))
    assert list(load(dataset, A.detection(64, train=False))) and list(load(dataset, A.detection(64), fields=["boxes"]))


def test_to_torch_gives_tv_tensors_that_v2_transforms_move(shaped):
    flipping = v2.Compose([v2.ToImage(), v2.RandomHorizontalFlip(1)])
    image, target = shaped.to_torch(flipping, ["boxes", "labels", "masks", "depth", "keypoints", "caption"])[0]
    kinds = [type(target[name]) for name in ("boxes", "masks", "depth", "keypoints")]
    assert kinds == [tv_tensors.BoundingBoxes, tv_tensors.Mask, tv_tensors.Mask, tv_tensors.KeyPoints]
    fields = shaped[0].fields
    assert np.array_equal(target["depth"], fields["depth"][:, ::-1]) and image.shape == (3, 180, 120)
    assert np.array_equal(target["boxes"][:, 0], 120 - fields["boxes"][:, 2]) and target["caption"] == fields["caption"]
    assert set(shaped.to_torch()[0][1]) == set(shaped.fields) - {"masks"} | {"visibility"}
    assert shaped.to_torch(fields=[])[0].size == (120, 180)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cpu", "dali"])
def test_fields_reach_a_gpu(shaped, backend):
    if backend == "dali":
        peer("nvidia.dali")
    recipe = A.Recipe([A.Mosaic(64), A.RandomAffine(10)], dtype="uint8")
    options = {"fields": ["boxes", "masks", "mask", "pair"], "backend": backend}
    here, there = (next(iter(imgpack.Loader(shaped, 4, recipe, device=x, **options))) for x in ("cpu", "cuda"))
    assert there.fields["boxes"][0].is_cuda and everything([there.to("cpu")])[0][2] == everything([here])[0][2]
