"""What a converted transform does to fields, together with the loader's other features."""

import numpy as np
import pytest
import torch
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

import imgpack
from imgpack import augment as A

SQUARE = v2.Resize((64, 64))


def first(dataset, steps, fields, count=12, recipe_options=(), **options):
    recipe = A.from_transform(steps, **dict(recipe_options))
    return next(iter(imgpack.Loader(dataset, count, recipe, fields=fields, **options)))


def test_a_mask_fill_of_the_recipe_takes_the_place_of_the_transforms(shaped):
    def corners(steps, **options):
        fields = first(shaped, steps, ["mask", "depth", "masks"], 1, options).fields
        return [fields[name][0].flatten()[0].item() for name in fields]

    assert corners(v2.Pad(4, 9)) == [9, 9, 9]
    assert corners(v2.Pad(4, 9), mask_fill={"depth": 0}) == [255, 0, 0]
    assert corners(v2.RandomApply([v2.RandomRotation((45, 45), fill=9)], 1), mask_fill=77) == [77, 77, 0]
    # torchvision has no fill for masks in these: it refuses a colour, and v1 takes no masks.
    assert corners(v2.Pad(4, (9, 8, 7))) == corners(transforms.Pad(4, 9)) == [255, 255, 0]


def test_a_steps_own_fill_stays_inside_its_tile_and_out_of_the_pixel_mask(shaped):
    def batch(**options):
        steps = [A.Resize((40, 40)), A.Pad(6, **options), A.Mosaic(64, fill=0), A.Pad(2)]
        return next(iter(imgpack.Loader(shaped, 12, A.Recipe(steps), fields=["mask"])))

    plain, filled = batch(), batch(mask_fill=7)
    masks = filled.fields["mask"]
    assert (masks == 7).any() and (masks[:, :2] == 255).all()
    assert torch.equal(masks.where(masks != 7, 255), plain.fields["mask"])
    assert torch.equal(filled.pixel_mask, plain.pixel_mask)


def test_small_boxes_are_dropped_after_a_mosaic_too(shaped):
    fields = ["boxes", "id", "masks"]
    every = first(shaped, [A.Mosaic(96)], fields, 3).fields
    large = first(shaped, [A.Mosaic(96), v2.SanitizeBoundingBoxes(14)], fields, 3).fields
    for at, boxes in enumerate(every["boxes"]):
        is_large = (boxes[:, 2:] - boxes[:, :2] >= 14).all(1)
        assert all(torch.equal(large[name][at], every[name][at][is_large]) for name in fields)
    assert 0 < sum(map(len, large["id"])) < sum(map(len, every["id"]))


@pytest.mark.parametrize("style", ["torchvision", "transformers", "ultralytics"])
def test_targets_are_right_whatever_the_boxes_format(shaped, style):
    formats = (v2.ConvertBoundingBoxFormat(name) for name in ("XYXY", "CXCYWH"))
    torch.testing.assert_close(*(first(shaped, [SQUARE, each], None).targets(style) for each in formats))


@pytest.mark.slow
@pytest.mark.parametrize("way", [{"output": "numpy"}, {"process": True}, {"backend": "dali"}], ids=str)
def test_formats_types_and_fills_hold_however_batches_are_made(shaped, way):
    steps = [SQUARE, v2.Grayscale(), v2.RGB(), v2.Pad(3, 5), v2.SanitizeBoundingBoxes(13), v2.ToImage()]
    steps += [v2.ConvertBoundingBoxFormat("XYWH"), v2.ToDtype({tv_tensors.Mask: torch.int64, "others": None})]
    usual, other = (first(shaped, steps, ["boxes", "mask"], **options) for options in ({}, way))
    assert other.images.shape == usual.images.shape == (12, 3, 70, 70)
    torch.testing.assert_close(torch.as_tensor(other.fields["mask"]), usual.fields["mask"])
    assert all(map(np.array_equal, other.fields["boxes"], usual.fields["boxes"]))


def test_transforms_of_fields_leave_images_alone_where_there_are_none(packs):
    steps = [v2.SanitizeBoundingBoxes(9), v2.ConvertBoundingBoxFormat("XYWH"), v2.ClampKeyPoints()]
    dataset = imgpack.open(packs["hdf5"])
    assert torch.equal(first(dataset, [SQUARE, *steps], None).images, first(dataset, SQUARE, None).images)


def test_a_random_order_that_changes_the_size_on_the_way_still_runs_for_images(shaped):
    steps = [SQUARE, v2.RandomOrder([v2.Pad(4), v2.Pad(-4)])]
    assert first(shaped, steps, []).images.shape == (12, 3, 64, 64)
