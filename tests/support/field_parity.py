"""Boxes and masks against torchvision v2's. `python -m tests.support.field_parity YOLO_FOLDER` prints the errors."""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

import imgpack
from imgpack import augment as A
from imgpack import hashing
from imgpack.augment.recipe import draw_plan

ALL_FIELDS = ("boxes", "labels", "id", "keypoints", "mask", "masks")
AFFINE = {"angle": 17.0, "translate": [0, 0], "scale": 1.2, "shear": [8.0, -5.0]}


def _crop_of(plan):
    (left, top), (right, bottom) = (plan.ops[0].rois[edge][0].round().astype(int).tolist() for edge in ("start", "end"))
    return top, left, bottom - top, right - left


def _resized(x, plan):
    return F.resize(x, plan.ops[0].sizes[0, ::-1].tolist())


def _padded(x, plan):
    before = -plan.ops[1].corners[0]
    return F.pad(_resized(x, plan), [*before.tolist(), *(plan.sizes[0] - plan.ops[0].sizes[0] - before).tolist()], 255)


def _quarter_turns(x, plan):
    (cos, _, _), (sin, _, _) = plan.ops[1].matrices[0]
    return F.rotate(x, round(np.degrees(np.arctan2(sin, cos))) % 360, expand=True)


# The steps, and torchvision's result from the input and the plan of that one sample.
CASES = {
    "random resized crop": ([A.RandomResizedCrop(512)], lambda x, p: F.resized_crop(x, *_crop_of(p), [512, 512])),
    "resize": ([A.Resize(300)], lambda x, _: F.resize(x, 300)),
    "scale jitter": ([A.ScaleJitter((500, 400))], _resized),
    "random shortest size": ([A.RandomShortestSize([200, 700], 900)], _resized),
    "letterbox": ([A.Letterbox(320)], _padded),
    "centre crop": ([A.CenterCrop(100)], lambda x, _: F.center_crop(x, 100)),
    "random crop": ([A.RandomCrop(90)], lambda x, p: F.crop(x, *_crop_of(p))),
    "pad": ([A.Pad((1, 2, 3, 4))], lambda x, _: F.pad(x, [1, 2, 3, 4], 255)),
    "zoom out": ([A.RandomZoomOut(side_range=(1, 2), p=1)], _padded),
    "horizontal flip": ([A.RandomHorizontalFlip(1)], lambda x, _: F.hflip(x)),
    "vertical flip": ([A.RandomVerticalFlip(1)], lambda x, _: F.vflip(x)),
    "quarter turns": ([A.RandomRotate90()], _quarter_turns),
    "rotation": ([A.RandomRotation((25, 25))], lambda x, _: F.rotate(x, 25, fill=255)),
    "affine": (
        [A.RandomAffine((17, 17), None, (1.2, 1.2), (8, 8, -5, -5))],
        lambda x, _: F.affine(x, **AFFINE, fill=255),
    ),
}


class Errors(NamedTuple):
    box: float  # the largest, in pixels
    mask_share: float  # of the pixels, that differ
    off_edge: int  # those of them that are on no edge


def errors(dataset, name):
    steps, reference = CASES[name]
    recipe, box, differing, off_edge = A.Recipe(steps, dtype="uint8"), 0.0, [], 0
    for at, (sample, batch) in enumerate(
        zip(dataset, imgpack.Loader(dataset, 1, recipe, fields=["boxes", "mask"]), strict=True)
    ):
        mask = tv_tensors.Mask(sample.fields["mask"])
        boxes = tv_tensors.BoundingBoxes(sample.fields["boxes"], format="XYXY", canvas_size=mask.shape)
        plan = draw_plan(recipe, hashing.derive(0, 0, 1), np.array([at]), np.array([mask.shape[::-1]]))
        expected = F.clamp_bounding_boxes(reference(boxes, plan)).as_subclass(torch.Tensor)
        expected = expected[(expected[:, 2:] > expected[:, :2]).all(1)]
        box = max(box, np.abs((batch.fields["boxes"][0] - expected).numpy()).max(initial=0))
        assert len(expected) == len(batch.fields["boxes"][0])
        theirs, ours = reference(mask, plan).numpy(), batch.fields["mask"][0].numpy()
        differing.append((theirs != ours).mean())
        off_edge += _differences_off_edges(ours, theirs, batch.matrices[0].numpy())
    return Errors(box, float(np.mean(differing)), off_edge)


def _differences_off_edges(ours, theirs, matrix):
    # torchvision's resize takes the pixel at a corner and not at the centre, so one source pixel counts as near.
    reach = 2 * int(np.ceil(np.abs(matrix[:2, :2]).max())) + 1
    is_flat = [ndimage.maximum_filter(x, reach) == ndimage.minimum_filter(x, reach) for x in (theirs, ours)]
    return int(((theirs != ours) & is_flat[0] & is_flat[1]).sum())


class Item(NamedTuple):
    image: torch.Tensor
    fields: dict
    matrix: np.ndarray
    source_size: np.ndarray  # width and height


def converted_items(dataset, recipe, fields):
    loader = imgpack.Loader(dataset, 1, recipe, fields=fields, threads=1, dct_scaling=False)
    for sample, batch in zip(dataset, loader, strict=True):
        own = {name: values[0] for name, values in batch.fields.items()}
        size = np.array(sample.fields["mask"].shape[::-1])
        yield Item(batch.images[0], own, batch.matrices[0].double().numpy(), size)


def box_in_source(matrix, size):
    """The corners of what a crop of this width and height shows."""
    corners = np.array([(0, 0, 1), (*size, 1)]) @ np.linalg.inv(matrix).T
    return np.rint(corners[:, :2]).astype(int).tolist()


def assert_same_fields(ours, target):
    """But for what the manual lists: empty boxes go at once, and masks' edges and keypoints may be a pixel off."""
    kept = slice(None)
    if isinstance(boxes := target.get("boxes"), tv_tensors.BoundingBoxes):
        kept = (F.convert_bounding_box_format(boxes, new_format="XYWH")[:, 2:] > 0.01).all(1)
    for name, value in ours.fields.items():
        theirs = target[name] if name == "mask" else target[name][kept]
        theirs = theirs.as_subclass(torch.Tensor)
        if name == "keypoints":
            _assert_same_points(value, theirs, ours)
            continue
        assert (value.shape, value.dtype) == (theirs.shape, theirs.dtype), name
        if name not in ("mask", "masks"):
            assert torch.allclose(value, theirs, atol=0.01), name
            continue
        is_resampled = not np.allclose(ours.matrix, np.rint(ours.matrix), atol=1e-4)
        planes = (each.float().reshape(-1, *value.shape[-2:]).numpy() for each in (value, theirs))
        for first, second in zip(*planes, strict=True):
            assert (first != second).mean() <= (0.05 if is_resampled else 0), name
            assert _differences_off_edges(first, second, ours.matrix) == 0, name


def _assert_same_points(points, theirs, ours):
    """torchvision swaps no sides in a mirror, and keeps points that leave."""
    assert (points.shape[:2], points.dtype) == (theirs.shape[:2], theirs.dtype)
    if np.linalg.det(ours.matrix) < 0:
        theirs = theirs[:, [0, 2, 1]]
    is_shown = points[..., 2] > 0
    assert torch.allclose(points[..., :2][is_shown], theirs[is_shown], atol=1.01)
    is_well_inside = ((theirs > 1) & (theirs < torch.tensor(ours.image.shape[:0:-1]) - 1)).all(2)
    assert is_shown[is_well_inside].all()


def has_same_fields(ours, target):
    try:
        assert_same_fields(ours, target)
    except AssertionError:
        return False
    return True


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    chosen = imgpack.open(folder / "images/train2017", annotations=folder / "config.yaml", masks=folder / "masks")
    for case in CASES:
        found = errors(chosen, case)
        print("", case, f"{found.box:.4f}", f"{found.mask_share:.2%}", found.off_edge, "", sep=" | ", flush=True)
