"""Translates a Recipe to Albumentations, following that library's advice for speed.

That is uint8 until the end, OpenCV's decoder straight to RGB, and none of OpenCV's own threads. Images stay channels
last, which spares a copy.
"""

import itertools
from typing import Any

import albumentations
import cv2
import numpy as np
import torch

from imgpack import augment
from imgpack.augment import arguments
from imgpack.augment.recipe import IGNORED, statistics
from imgpack.bench.job import Assignment
from imgpack.bench.loaders import opencv, with_fields
from imgpack.errors import Unsupported
from imgpack.fields import OUTLINES, Field, Mask
from imgpack.images import frame_of
from imgpack.options import ANY_SIZE

_FILTERS = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC, "nearest": cv2.INTER_NEAREST}
_GREY_PNG = slice(24, 26), b"\x08\x00"  # the depth and colour type in its header


def _translate(step: Any, mask_fill: int) -> list[Any]:
    resizing = {"interpolation": _FILTERS.get(getattr(step, "interpolation", "bilinear"))}
    padding = {"fill": getattr(step, "fill", 0), "fill_mask": mask_fill}
    match step:
        case _ if resizing["interpolation"] is None:
            pass
        case augment.RandomResizedCrop(size, scale, ratio):
            return [albumentations.RandomResizedCrop(_height_and_width(size), scale, ratio, **resizing)]
        case augment.Resize(int(side), max_size=None):
            return [albumentations.SmallestMaxSize(side, **resizing)]
        case augment.Resize((height, width), max_size=None):
            return [albumentations.Resize(height, width, **resizing)]
        case augment.ScaleJitter((width, height), (least, most)) if width == height:
            sides = range(max(int(width * least), 1), int(width * most) + 1)
            return [albumentations.LongestMaxSize(list(sides), **resizing)]
        case augment.RandomShortestSize(sides, None):
            return [albumentations.SmallestMaxSize(np.ravel(sides).tolist(), **resizing)]
        case augment.Letterbox(int(side)):
            return [albumentations.LongestMaxSize(side, **resizing), albumentations.PadIfNeeded(side, side, **padding)]
        case augment.CenterCrop(size):
            return [albumentations.CenterCrop(*_height_and_width(size), pad_if_needed=True, **padding)]
        case augment.RandomCrop(size, None, pads, padding_mode="constant"):
            place = {"pad_if_needed": pads, "pad_position": "random"}
            return [albumentations.RandomCrop(*_height_and_width(size), **place, **padding)]
        case augment.Pad(int(margin), padding_mode="constant"):
            return [albumentations.Pad(margin, **padding)]
        case augment.RandomHorizontalFlip(chance):
            return [albumentations.HorizontalFlip(p=chance)]
        case augment.RandomVerticalFlip(chance):
            return [albumentations.VerticalFlip(p=chance)]
        case augment.RandomRotation(degrees, expand=False, center=None):
            return [albumentations.Rotate(degrees, **resizing, **padding, p=1)]
        case augment.ColorJitter(brightness, contrast, saturation, hue):
            return [albumentations.ColorJitter(brightness or 0, contrast or 0, saturation or 0, hue or 0, p=1)]
        case augment.GaussianNoise(mean, sigma):
            return [albumentations.GaussNoise((sigma, sigma), (mean, mean), p=1)]
    raise Unsupported(f"The harness has no Albumentations counterpart of this {type(step).__name__}.")


def _height_and_width(size: Any) -> tuple[int, int]:
    return arguments.width_and_height(size)[::-1]


def _transforms(job: Assignment) -> list[Any]:
    steps = [step for step in job.recipe.steps if not isinstance(step, augment.Normalize)]
    for at, (first, second) in enumerate(itertools.pairwise(tuple(steps))):
        if isinstance(first, augment.RandomHorizontalFlip) and isinstance(second, augment.RandomCrop):
            steps[at : at + 2] = second, first  # a crop flips faster, and the results have the same distribution
    mask_fill = 0 if OUTLINES in job.fields else IGNORED  # it has one fill for both kinds of mask
    transforms = [transform for step in steps for transform in _translate(step, mask_fill)]
    if job.recipe.dtype != "uint8":
        mean, std = statistics(job.recipe)
        transforms.append(albumentations.Normalize(mean.tolist(), std.tolist()))
    return transforms


class AlbumentationsPreparer:
    def __init__(self, job: Assignment) -> None:
        self._annotations = with_fields.Annotations(job) if job.fields else None
        kinds = self._annotations.kinds if self._annotations else {}
        targets = {f"field_{name}": "mask" if isinstance(kind, Mask) else "image" for name, kind in kinds.items()}
        boxes = albumentations.BboxParams("pascal_voc", clip=True, filter_invalid_bboxes=True)
        self._transform = albumentations.Compose(
            _transforms(job), boxes if "boxes" in job.fields else None, additional_targets=targets, seed=job.seed
        )

    def __call__(self, encoded: Any, label: int, key: str, blobs: dict[str, Any]) -> tuple[Any, int, dict[str, Any]]:
        image = opencv.decode(encoded)
        if not self._annotations:
            return torch.from_numpy(self._transform(image=image)["image"]), label, {}
        photo = self._annotations.photos[key]
        kinds = self._annotations.kinds
        given = {f"field_{name}": _decoded(kinds[name], blob, encoded, image) for name, blob in blobs.items()}
        if photo.objects:
            boxes = photo.objects["boxes"]
            given["bboxes"] = np.column_stack([boxes, np.arange(len(boxes), dtype=np.float32)])
        if photo.outlines:
            given["masks"] = photo.draw_masks(*image.shape[:2])
        done = self._transform(image=image, **given)
        target = {name: _tensor(done[f"field_{name}"]) for name in blobs} | photo.captions
        if photo.objects:
            boxes = done["bboxes"].reshape(-1, 5)
            kept = boxes[:, 4].astype(int)
            target |= {name: values[kept] for name, values in photo.objects.items()} | {"boxes": boxes[:, :4]}
            if photo.outlines is not None:
                masks = done["masks"][kept] if photo.outlines else photo.draw_masks(*done["image"].shape[:2])
                target[OUTLINES] = torch.from_numpy(masks)
        return torch.from_numpy(done["image"]), label, target

    @staticmethod
    def collate(items: list[Any]) -> tuple[Any, Any, dict[str, Any]]:
        images, labels, fields = with_fields.collate(items)
        return images.permute(0, 3, 1, 2), labels, fields


def _decoded(kind: Field, blob: Any, encoded: Any, image: np.ndarray) -> np.ndarray:
    """A mask or a pair. OpenCV would turn a palette's numbers into colours, so it gets only grey masks."""
    if not isinstance(kind, Mask):
        return opencv.decode(blob)
    place, grey = _GREY_PNG
    if bytes(blob[place]) == grey and not kind.colours:
        mask = cv2.imdecode(np.frombuffer(blob, np.uint8), cv2.IMREAD_UNCHANGED)
        if mask.shape == image.shape[:2]:
            return mask
    return kind.part(kind.name, bytes(blob), frame_of(encoded, ANY_SIZE), ANY_SIZE)


def _tensor(values: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(values.astype(np.int32) if values.dtype == np.uint16 else values)
