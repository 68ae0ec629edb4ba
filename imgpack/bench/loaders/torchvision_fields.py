"""What torchvision's users do for images with fields."""

import io
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision import tv_tensors
from torchvision.transforms import v2

from imgpack.augment.recipe import IGNORED
from imgpack.bench.job import Assignment
from imgpack.bench.loaders import with_fields
from imgpack.bench.loaders.transforms import ON_TENSORS, translate
from imgpack.fields import OUTLINES, Mask
from imgpack.images import frame_of
from imgpack.options import ANY_SIZE

_OF_IMAGES = {tv_tensors.Image: torch.float32, "others": None}


class TorchvisionPreparer:
    """For images with fields: Pillow's decoder, and the v2 transforms on uint8 tensors."""

    collate = staticmethod(with_fields.collate)

    def __init__(self, job: Assignment) -> None:
        steps = [translate(step, v2, 0 if OUTLINES in job.fields else IGNORED) for step in job.recipe.steps]
        first = next((at for at, step in enumerate(job.recipe.steps) if isinstance(step, ON_TENSORS)), len(steps))
        self._transform = v2.Compose([*steps[:first], v2.ToDtype(_OF_IMAGES, scale=True), *steps[first:]])
        self._annotations = with_fields.Annotations(job)

    def __call__(self, encoded: Any, label: int, key: str, blobs: dict[str, Any]) -> tuple[Any, int, dict[str, Any]]:
        photo = self._annotations.photos[key]
        picture = Image.open(io.BytesIO(encoded))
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
