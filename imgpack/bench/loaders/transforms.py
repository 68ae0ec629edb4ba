"""A Recipe as torchvision transforms. Steps have torchvision's names and parameters, so most translate directly."""

import dataclasses
import io
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

from imgpack import augment
from imgpack.augment.colour import as_step
from imgpack.augment.recipe import IGNORED
from imgpack.bench.job import Assignment
from imgpack.bench.loaders import with_fields
from imgpack.errors import Unsupported
from imgpack.fields import OUTLINES, Mask
from imgpack.images import frame_of
from imgpack.options import ANY_SIZE

_ON_TENSORS = (augment.Normalize, augment.GaussianNoise, augment.RandomErasing)
_OF_IMAGES = {tv_tensors.Image: torch.float32, "others": None}
_ON_BATCHES = (augment.MixUp, augment.CutMix, augment.RandomChoice)


def to_torchvision(recipe: augment.Recipe) -> Callable[[Any], Any]:
    steps = [_translate(step) for step in recipe.steps]
    first = next((at for at, step in enumerate(recipe.steps) if isinstance(step, _ON_TENSORS)), len(steps))
    return transforms.Compose([*steps[:first], transforms.ToTensor(), *steps[first:]])


class TorchvisionPreparer:
    """For images with fields: Pillow's decoder, and the v2 transforms on uint8 tensors."""

    collate = staticmethod(with_fields.collate)

    def __init__(self, job: Assignment) -> None:
        steps = [_translate(step, v2, 0 if OUTLINES in job.fields else IGNORED) for step in job.recipe.steps]
        first = next((at for at, step in enumerate(job.recipe.steps) if isinstance(step, _ON_TENSORS)), len(steps))
        self._transform = v2.Compose([*steps[:first], v2.ToDtype(_OF_IMAGES, scale=True), *steps[first:]])
        self._annotations = with_fields.Annotations(job)

    def __call__(self, encoded: Any, label: int, key: str, blobs: dict[str, Any]) -> tuple[Any, int, dict[str, Any]]:
        photo, picture = self._annotations.photos[key], Image.open(io.BytesIO(encoded))
        ImageOps.exif_transpose(picture, in_place=True)  # which the fields fit
        image = v2.functional.to_image(picture.convert("RGB"))
        given = {name: self._decoded(name, bytes(blob), encoded) for name, blob in blobs.items()}
        if photo.objects:
            boxes = photo.objects["boxes"]
            given["boxes"] = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=image.shape[1:])
        if photo.outlines is not None:
            given[OUTLINES] = tv_tensors.Mask(photo.draw_masks(*image.shape[1:]))
        image, target = self._transform(image, given)
        if photo.objects:
            boxes, kept = v2.functional.sanitize_bounding_boxes(target["boxes"])
            target |= {name: values[kept.numpy()] for name, values in photo.objects.items()} | {"boxes": boxes.numpy()}
            if photo.outlines is not None:
                target[OUTLINES] = target[OUTLINES][kept]
        return image, label, target | photo.captions

    def _decoded(self, name: str, blob: bytes, encoded: Any) -> Any:
        kind = self._annotations.kinds[name]
        values = kind.part(name, blob, frame_of(encoded, ANY_SIZE), ANY_SIZE)
        if isinstance(kind, Mask):  # torch does little with uint16
            return tv_tensors.Mask(values.astype(np.int32) if values.dtype == np.uint16 else values)
        return tv_tensors.Image(values.transpose(2, 0, 1))


def _translate(step: Any, library: Any = transforms, mask_fill: int = 0) -> Callable[[Any], Any]:
    name = type(step).__name__
    values = {field.name: getattr(step, field.name) for field in dataclasses.fields(step)}
    if isinstance(step, augment.Lambda) and library is transforms:
        generator = [np.random.default_rng()] if step.random else []
        return lambda image: Image.fromarray(step.function(np.array(image), *generator))
    if isinstance(step, augment.Resize) and step.size is None:
        return v2.Resize(None, transforms.InterpolationMode(step.interpolation), step.max_size)
    kind = getattr(library, name, None) or getattr(v2, name, None)
    if kind is None or isinstance(step, (*_ON_BATCHES, augment.Lambda)):
        raise Unsupported(f"torchvision has no {name} for single images.")
    if "transforms" in values:
        values["transforms"] = [_translate(as_step(inner), library, mask_fill) for inner in values["transforms"]]
    if values.get("interpolation") == "random":
        raise Unsupported("torchvision has no random interpolation.")
    if "fill" in values and library is v2:
        values["fill"] = {tv_tensors.Mask: mask_fill, "others": values["fill"]}
    if "policy" in values:
        values["policy"] = transforms.AutoAugmentPolicy(values["policy"])
    if isinstance(values.get("interpolation"), str):
        values["interpolation"] = transforms.InterpolationMode(values["interpolation"])
    if isinstance(step, augment.Normalize):
        values["inplace"] = True
    return kind(**{key: value for key, value in values.items() if value is not None})
