"""torchvision doing the work of the presets `detection` and `segmentation`, with TorchCodec's decoder.

Each loader gives batches of uint8 images with their targets. `imgpack bench` has Albumentations and Ultralytics.
"""

import gc
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

from imgpack.bench.job import Assignment
from imgpack.bench.loaders.with_fields import Annotations, Photo, collate, field_files
from peer_loaders import in_workers

DETECTION_SIZE, SEGMENTATION_SIZE = 640, 512
_SHORT_SIDES = list(range(SEGMENTATION_SIZE // 2, 2 * SEGMENTATION_SIZE + 1))
_GREY, _IGNORED = 114, 255  # what the presets pad an image and a class mask with


class _Photos:
    def __init__(self, job: Assignment, load: Callable[[Photo], Any]) -> None:
        self.load = load
        self.photos = list(Annotations(job).photos.values())

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, number: int) -> Any:
        image, target = self.load(self.photos[number])
        return image, 0, target


def _loader(job: Assignment, load: Callable[[Photo], Any]) -> DataLoader:
    photos = _Photos(job, load)
    gc.freeze()  # or each worker's collector would walk, and so copy, all the annotations
    return in_workers(photos, job, collate_fn=collate)


# torchvision's advice for speed: v2 on uint8 tensors with channels last, bilinear, and TorchCodec's decoder.


def torchvision_detection(job: Assignment) -> DataLoader:
    from torchcodec.decoders import decode_jpeg

    size = (DETECTION_SIZE, DETECTION_SIZE)
    crop = v2.RandomCrop(size, pad_if_needed=True, fill={tv_tensors.Image: _GREY, "others": 0})
    transform = v2.Compose(
        [v2.ScaleJitter(size, (0.5, 1.5)), v2.RandomHorizontalFlip(), crop, v2.SanitizeBoundingBoxes()]
    )

    def load(photo: Photo) -> Any:
        image = tv_tensors.Image(decode_jpeg(f"{job.folder}/{photo.key}"))
        boxes = tv_tensors.BoundingBoxes(photo.objects["boxes"], format="XYXY", canvas_size=image.shape[1:])
        target = {"boxes": boxes, "labels": torch.from_numpy(photo.objects["labels"])}
        if photo.outlines is not None:
            target["masks"] = tv_tensors.Mask(photo.draw_masks(*image.shape[1:]))
        image, target = transform(image, target)
        return image, target | {name: target[name].numpy() for name in ("boxes", "labels")}

    return _loader(job, load)


def torchvision_segmentation(job: Assignment) -> DataLoader:
    from torchcodec.decoders import decode_jpeg, decode_png

    crop = v2.RandomCrop(SEGMENTATION_SIZE, pad_if_needed=True, fill={tv_tensors.Image: _GREY, "others": _IGNORED})
    # The flip comes last, where the picture is smallest. The results have the same distribution.
    transform = v2.Compose([v2.RandomShortestSize(_SHORT_SIDES), crop, v2.RandomHorizontalFlip()])
    files = field_files(job)

    def load(photo: Photo) -> Any:
        mask = tv_tensors.Mask(decode_png(str(files(photo.key)["mask"]), mode="UNCHANGED")[0])
        return transform(tv_tensors.Image(decode_jpeg(f"{job.folder}/{photo.key}")), {"mask": mask})

    return _loader(job, load)
