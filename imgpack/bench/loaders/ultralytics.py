"""The loader that Ultralytics' trainer builds, with no cache. Importing it patches Pillow, OpenCV and torch."""

import dataclasses
import itertools
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from imgpack import augment
from imgpack.augment import arguments
from imgpack.augment.colour import RandomBGR
from imgpack.augment.yolo_geometry import YoloGeometry
from imgpack.bench.job import Assignment
from imgpack.bench.loaders import ULTRALYTICS, dataloaders
from imgpack.bench.loaders.with_fields import Annotations, ImagesAndLabels, Photo
from imgpack.bench.measuring import page_cache
from imgpack.errors import Unsupported
from imgpack.fields import OUTLINES
from imgpack.images import frame_of
from imgpack.options import ANY_SIZE
from imgpack.storage import sync


def _hyperparameters(recipe: augment.Recipe) -> dict[str, Any]:
    values: dict[str, Any] = dict.fromkeys(("hsv_h", "hsv_s", "hsv_v"), 0.0)
    for step in recipe.steps:
        match step:
            case YoloGeometry(size) if len(set(sides := arguments.width_and_height(size))) == 1:
                values |= {name: value for name, value in vars(step).items() if name != "size"} | {"imgsz": sides[0]}
            case augment.RandomHSV(hue, saturation, value):
                values |= {"hsv_h": hue, "hsv_s": saturation, "hsv_v": value}
            case RandomBGR(chance):
                values["bgr"] = chance
            case augment.Normalize(0, 1):
                pass
            case _:
                raise Unsupported(f"Ultralytics has no counterpart of this {type(step).__name__}.")
    return values


def _label_lines(photo: Photo, size: tuple[int, int]) -> Iterable[str]:
    """A box, or one polygon, in shares of the picture. Its format has no run lengths, so those become their boxes."""
    for at, (label, box) in enumerate(zip(photo.objects["labels"], photo.objects["boxes"], strict=True)):
        corners = np.clip(box.reshape(2, 2) / size, 0, 1)
        if photo.outlines is None:
            numbers = [*corners.mean(axis=0), *(corners[1] - corners[0])]
        elif isinstance(outline := photo.outlines[at], list) and len(points := [*itertools.chain(*outline)]) >= 6:
            numbers = np.clip(np.reshape(points, (-1, 2)) / size, 0, 1).ravel().tolist()
        else:
            numbers = corners.ravel()[[0, 1, 2, 1, 2, 3, 0, 3]].tolist()
        yield f"{label} {' '.join(f'{number:.6f}' for number in numbers)}\n"


def _lay_out(job: Assignment, annotations: Annotations) -> Path:
    """This rank's share in YOLO's layout. Ultralytics rewrites JPEGs that end oddly, so it gets copies."""
    root = Path(job.folder).with_name(f"{ULTRALYTICS}-{job.rank}-of-{job.ranks}")
    if not (whole := root / "whole").exists():
        for folder in ("images", "labels"):
            (root / folder).mkdir(parents=True, exist_ok=True)
        for number, photo in enumerate([*annotations.photos.values()][job.rank :: job.ranks]):
            copy = shutil.copyfile(Path(job.folder, photo.key), root / f"images/{number}{Path(photo.key).suffix}")
            size = frame_of(copy.read_bytes(), ANY_SIZE).size
            (root / f"labels/{number}.txt").write_text("".join(_label_lines(photo, size)))
        whole.touch()
    return root / "images"


def loader(job: Assignment) -> Iterable[Any]:
    """Each worker keeps the last photos that it decoded, and takes a mosaic's partners from those."""
    if job.stage in ("read", "decode"):
        return dataloaders.image_folder(dataclasses.replace(job, library=ULTRALYTICS))
    if job.url:
        raise Unsupported("It reads only local files.")
    if job.file_fields:
        raise Unsupported(f"It cannot load {', '.join(job.file_fields)} beside boxes. Name the others with --fields.")
    task = "segment" if OUTLINES in job.fields else "detect"
    overrides = {**_hyperparameters(job.recipe), "task": task, "cache": False}
    sys.modules["albumentations"] = None  # type: ignore[assignment]  # with it, it adds blurs that `yolo` does not do
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_dataloader, build_yolo_dataset

    annotations = Annotations(job)
    images = _lay_out(job, annotations)
    about = {"names": dict(enumerate(annotations.classes)), "channels": 3}
    dataset = build_yolo_dataset(get_cfg(overrides=overrides), str(images), job.batch_size, about)
    batches = build_dataloader(dataset, job.batch_size, job.workers, device=job.device)
    for _ in itertools.islice(batches, max(job.workers, 1) * dataset.max_buffer_length // job.batch_size):
        pass  # it is slower while those buffers grow
    if job.is_cold:
        _evict(list(images.iterdir()))
    if job.recipe.dtype == "uint8":
        return ImagesAndLabels(batches, lambda batch: (batch["img"], None))
    return ImagesAndLabels(batches, lambda batch: (batch["img"].to(job.device, non_blocking=True) / 255, None))


def _evict(paths: list[Path]) -> None:
    """Checking the files and filling the buffers has just read them."""
    for path in paths:
        sync(path)  # unwritten pages cannot be evicted
    page_cache.evict(paths)
