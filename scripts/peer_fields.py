"""Peers that do the work of the presets `yolo`, `detection` and `segmentation`, on what `peer_data.coco` wrote.

Each gives batches of uint8 images with their targets. Annotations are parsed beforehand, as peers' users do it.
"""

import dataclasses
import gc
import itertools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pycocotools.mask
import torch
from torch.utils.data import DataLoader, default_collate
from torchvision import tv_tensors
from torchvision.transforms import v2

import peer_data
from imgpack.bench import Job
from peer_loaders import Epochs, in_workers

DETECTION_SIZE, SEGMENTATION_SIZE = 640, 512
_SHORT_SIDES = list(range(SEGMENTATION_SIZE // 2, 2 * SEGMENTATION_SIZE + 1))
_GREY, _IGNORED = 114, 255  # what the presets pad an image and a class mask with


@dataclasses.dataclass
class Photo:
    path: str
    mask_path: str
    size: tuple[int, int]  # height and width
    boxes: np.ndarray  # corners, in pixels
    labels: np.ndarray
    outlines: list[list[list[float]]]

    def draw_masks(self) -> np.ndarray:
        """Objects x height x width, in one call of pycocotools. Both peers are faster with rows in order."""
        if not self.outlines:
            return np.zeros((0, *self.size), np.uint8)
        runs = [pycocotools.mask.merge(pycocotools.mask.frPyObjects(each, *self.size)) for each in self.outlines]
        return np.ascontiguousarray(pycocotools.mask.decode(runs).transpose(2, 0, 1))


class _Photos:
    def __init__(self, folder: Path, load: Callable[[Photo], Any]) -> None:
        self.load = load
        self.photos = []
        for image, objects in peer_data.images_with_objects(folder / "instances.json"):
            boxes = np.array([each["bbox"] for each in objects], np.float32).reshape(-1, 4)
            boxes[:, 2:] += boxes[:, :2]
            photo = Photo(
                path=str(folder / "images" / image["file_name"]),
                mask_path=str(folder / f"masks/{image['id']}.png"),
                size=(image["height"], image["width"]),
                boxes=boxes,
                labels=np.array([each["category_id"] for each in objects], np.int64),
                outlines=[each["segmentation"] for each in objects],
            )
            self.photos.append(photo)

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, number: int) -> Any:
        return self.load(self.photos[number])


def _collate(items: list[Any]) -> Any:
    """Images and class masks are stacked in shared memory. Boxes stay arrays, which cross faster than many tensors."""
    images, targets = zip(*items, strict=True)
    return default_collate(images), default_collate(targets) if torch.is_tensor(targets[0]) else targets


def _loader(job: Job, load: Callable[[Photo], Any]) -> DataLoader:
    photos = _Photos(Path(job.folder), load)
    gc.freeze()  # or each worker's collector would walk, and so copy, all the annotations
    return in_workers(photos, job, collate_fn=_collate)


# torchvision's advice for speed: v2 on uint8 tensors with channels last, bilinear, and TorchCodec's decoder.


def torchvision_detection(job: Job, with_masks: bool = False) -> DataLoader:
    from torchcodec.decoders import decode_jpeg

    size = (DETECTION_SIZE, DETECTION_SIZE)
    crop = v2.RandomCrop(size, pad_if_needed=True, fill={tv_tensors.Image: _GREY, "others": 0})
    transform = v2.Compose(
        [v2.ScaleJitter(size, (0.5, 1.5)), v2.RandomHorizontalFlip(), crop, v2.SanitizeBoundingBoxes()]
    )

    def load(photo: Photo) -> Any:
        boxes = tv_tensors.BoundingBoxes(photo.boxes, format="XYXY", canvas_size=photo.size)
        target = {"boxes": boxes, "labels": torch.from_numpy(photo.labels)}
        if with_masks:
            target["masks"] = tv_tensors.Mask(photo.draw_masks())
        image, target = transform(tv_tensors.Image(decode_jpeg(photo.path)), target)
        return image, target | {name: target[name].numpy() for name in ("boxes", "labels")}

    return _loader(job, load)


def torchvision_segmentation(job: Job) -> DataLoader:
    from torchcodec.decoders import decode_jpeg, decode_png

    crop = v2.RandomCrop(SEGMENTATION_SIZE, pad_if_needed=True, fill={tv_tensors.Image: _GREY, "others": _IGNORED})
    # The flip comes last, where the picture is smallest. The results have the same distribution.
    transform = v2.Compose([v2.RandomShortestSize(_SHORT_SIDES), crop, v2.RandomHorizontalFlip()])

    def load(photo: Photo) -> Any:
        mask = tv_tensors.Mask(decode_png(photo.mask_path, mode="UNCHANGED")[0])
        return transform(tv_tensors.Image(decode_jpeg(photo.path)), mask)

    return _loader(job, load)


# Albumentations' advice for speed: uint8, OpenCV's decoder straight to RGB, and none of OpenCV's own threads.
# Its images stay channels last, which spares it a copy, and its resize is not antialiased.


def _albumentations_and_opencv() -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations
    import cv2

    cv2.setNumThreads(0)
    return albumentations, cv2


def _channels_first(loader: DataLoader) -> Epochs:
    return Epochs(lambda: ((images.permute(0, 3, 1, 2), targets) for images, targets in loader))


def albumentations_detection(job: Job, with_masks: bool = False) -> Epochs:
    albumentations, cv2 = _albumentations_and_opencv()
    size = DETECTION_SIZE
    steps = [
        albumentations.LongestMaxSize(list(range(size // 2, size * 3 // 2 + 1))),
        albumentations.RandomCrop(size, size, pad_if_needed=True, pad_position="random", fill=_GREY),
        albumentations.HorizontalFlip(),
    ]
    transform = albumentations.Compose(steps, albumentations.BboxParams("pascal_voc", clip=True))

    def load(photo: Photo) -> Any:
        numbered = np.column_stack([photo.boxes, np.arange(len(photo.boxes), dtype=np.float32)])
        masks = {"masks": photo.draw_masks()} if with_masks and photo.outlines else {}
        done = transform(image=cv2.imread(photo.path, cv2.IMREAD_COLOR_RGB), bboxes=numbered, **masks)
        boxes = done["bboxes"].reshape(-1, 5)
        kept = boxes[:, 4].astype(int)
        target = {"boxes": boxes[:, :4], "labels": photo.labels[kept]}
        if with_masks:
            target["masks"] = torch.from_numpy(done["masks"][kept] if masks else np.zeros((0, size, size), np.uint8))
        return torch.from_numpy(done["image"]), target

    return _channels_first(_loader(job, load))


def albumentations_segmentation(job: Job) -> Epochs:
    albumentations, cv2 = _albumentations_and_opencv()
    padding = {"pad_if_needed": True, "pad_position": "random", "fill": _GREY, "fill_mask": _IGNORED}
    steps = [
        albumentations.SmallestMaxSize(_SHORT_SIDES),
        albumentations.RandomCrop(SEGMENTATION_SIZE, SEGMENTATION_SIZE, **padding),
        albumentations.HorizontalFlip(),
    ]
    transform = albumentations.Compose(steps)

    def load(photo: Photo) -> Any:
        image = cv2.imread(photo.path, cv2.IMREAD_COLOR_RGB)
        done = transform(image=image, mask=cv2.imread(photo.mask_path, cv2.IMREAD_UNCHANGED))
        return torch.from_numpy(done["image"]), torch.from_numpy(done["mask"])

    return _channels_first(_loader(job, load))


def ultralytics(job: Job) -> Epochs:
    """The loader that its trainer builds, with default hyperparameters and no cache.

    Even so, each worker keeps its last 128 decoded photos and takes a mosaic's partners from those, as on any data.
    """
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=job.folder)
    sys.modules["albumentations"] = None  # where it finds that, it adds blurs that `yolo` does not do
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_dataloader, build_yolo_dataset

    settings = get_cfg(overrides={"imgsz": DETECTION_SIZE, "cache": False})
    about = {"names": {number: str(number) for number in range(peer_data.CLASSES)}, "channels": 3}
    dataset = build_yolo_dataset(settings, f"{job.folder}/images", job.batch_size, about)
    loader = build_dataloader(dataset, job.batch_size, job.workers, device="cpu")
    for _ in itertools.islice(loader, job.workers * dataset.max_buffer_length // job.batch_size):
        pass  # it is slower while those buffers grow
    return Epochs(lambda: ((batch["img"], batch) for batch in loader))
