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

AFFINE = {"angle": 17.0, "translate": [0, 0], "scale": 1.2, "shear": [8.0, -5.0]}


def _crop_of(plan):
    (left, top), (right, bottom) = (
        plan.ops[0].windows[edge][0].round().astype(int).tolist() for edge in ("start", "end")
    )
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
        # torchvision's resize takes the pixel at a corner and not at the centre, so one source pixel counts as near.
        reach = 2 * int(np.ceil(batch.matrices[0, :2, :2].abs().max().item())) + 1
        is_flat = [ndimage.maximum_filter(x, reach) == ndimage.minimum_filter(x, reach) for x in (theirs, ours)]
        off_edge += int(((theirs != ours) & is_flat[0] & is_flat[1]).sum())
    return Errors(box, float(np.mean(differing)), off_edge)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    chosen = imgpack.open(folder / "images/train2017", annotations=folder / "config.yaml", masks=folder / "masks")
    for case in CASES:
        found = errors(chosen, case)
        print("", case, f"{found.box:.4f}", f"{found.mask_share:.2%}", found.off_edge, "", sep=" | ", flush=True)
