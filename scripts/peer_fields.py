"""Times boxes and masks against torchvision v2 and Albumentations, on a YOLO set that has a mask for each image."""

import os
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.io import decode_image
from torchvision.transforms import v2

import imgpack
from imgpack import augment
from imgpack.cpus import usable_cpus

SIZE, SCALE, BATCH, SAMPLES = 512, (0.25, 1.0), 16, 1024
FOLDERS = {"images": ".jpg", "masks": ".png", "labels": ".txt"}


def repeat(source: Path, target: Path) -> None:
    images = sorted(source.glob("images/*/*.jpg"))
    for folder, suffix in FOLDERS.items():
        (target / folder).mkdir(parents=True)
        for number in range(SAMPLES):
            image = images[number % len(images)]
            shutil.copy(
                source / folder / image.parent.name / f"{image.stem}{suffix}", target / folder / f"{number}{suffix}"
            )


class Files:
    """Boxes are parsed beforehand, as peers' users do it."""

    def __init__(self, folder: Path, with_masks: bool, load: Callable[..., Any]) -> None:
        self.folder, self.with_masks, self.load = folder, with_masks, load
        texts = ((folder / f"labels/{number}.txt").read_text() for number in range(SAMPLES))
        self.rows = [np.array(text.split(), np.float32).reshape(-1, 5) for text in texts]

    def __len__(self) -> int:
        return SAMPLES

    def __getitem__(self, number: int) -> Any:
        mask = str(self.folder / f"masks/{number}.png") if self.with_masks else None
        labels, centres, sides = np.hsplit(self.rows[number], (1, 3))
        shares = np.hstack([centres - sides / 2, centres + sides / 2]).clip(0, 1)
        return self.load(str(self.folder / f"images/{number}.jpg"), mask, shares, labels[:, 0].astype(np.int64))


def by_torchvision(with_masks: bool) -> Callable[..., Any]:
    steps = [v2.RandomResizedCrop(SIZE, SCALE), v2.RandomHorizontalFlip()]
    transform = v2.Compose(steps if with_masks else [*steps, v2.SanitizeBoundingBoxes()])

    def load(image_path: str, mask: str | None, shares: np.ndarray, labels: np.ndarray) -> Any:
        image = tv_tensors.Image(decode_image(image_path, "RGB"))
        if mask:
            return transform(image, tv_tensors.Mask(decode_image(mask)[0]))
        size = tuple(image.shape[1:])
        boxes = tv_tensors.BoundingBoxes(shares * np.float32(size[::-1] * 2), format="XYXY", canvas_size=size)
        image, target = transform(image, {"boxes": boxes, "labels": torch.from_numpy(labels)})
        return image, (target["boxes"].numpy(), target["labels"].numpy())

    return load


def by_albumentations(with_masks: bool) -> Callable[..., Any]:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations
    import cv2

    cv2.setNumThreads(0)
    steps = [albumentations.RandomResizedCrop((SIZE, SIZE), SCALE), albumentations.HorizontalFlip()]
    boxes = None if with_masks else albumentations.BboxParams("albumentations", label_fields=["labels"])
    transform = albumentations.Compose(steps, boxes)

    def load(image_path: str, mask: str | None, shares: np.ndarray, labels: np.ndarray) -> Any:
        others = {"mask": cv2.imread(mask, cv2.IMREAD_UNCHANGED)} if mask else {"bboxes": shares, "labels": labels}
        done = transform(image=cv2.imread(image_path, cv2.IMREAD_COLOR_RGB), **others)
        target = torch.from_numpy(done["mask"]) if mask else (done["bboxes"], done["labels"])
        return torch.from_numpy(done["image"]), target  # channels last, which spares it a copy

    return load


def collate(items: list[Any]) -> Any:
    """Masks are stacked in shared memory. Boxes stay arrays, which cross from a worker faster than many tensors."""
    images, targets = zip(*items, strict=True)
    stack = torch.utils.data.default_collate
    return stack(images), stack(targets) if torch.is_tensor(targets[0]) else targets


def measure(source: Path, work: Path, rounds: int) -> None:
    repeat(source, folder := work / "yolo")
    imgpack.pack(folder / "images", work / "pack", annotations=folder / "labels", masks=folder / "masks")
    recipe = augment.Recipe([augment.RandomResizedCrop(SIZE, SCALE), augment.RandomHorizontalFlip()], dtype="uint8")
    workers = {"num_workers": usable_cpus(), "persistent_workers": True, "multiprocessing_context": "fork"}
    loaders: dict[tuple[str, str], Any] = {}
    for task, fields in {"masks": ["mask"], "boxes": ["boxes", "labels"], "images alone": []}.items():
        peers = {"torchvision v2": by_torchvision, "Albumentations": by_albumentations} if fields else {}
        for name, make in peers.items():
            files = Files(folder, task == "masks", make(task == "masks"))
            loaders[task, name] = DataLoader(files, BATCH, shuffle=True, collate_fn=collate, **workers)
        loaders[task, "imgpack"] = imgpack.Loader(
            imgpack.open(work / "pack"), BATCH, recipe, fields=fields, shuffle=True
        )
    rates: dict[tuple[str, str], list[float]] = {case: [] for case in loaders}
    for _ in range(rounds + 1):
        for case, loader in loaders.items():
            started = time.perf_counter()
            count = sum(len(batch[0]) for batch in loader)
            rates[case].append(count / (time.perf_counter() - started))
    for (task, name), (_, *values) in rates.items():  # the first round starts the workers
        print(f"| {task} | {name} | {statistics.median(values):,.0f} | {min(values):,.0f}-{max(values):,.0f} |")
