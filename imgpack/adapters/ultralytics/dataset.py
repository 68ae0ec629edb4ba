"""A split as Ultralytics' own kind of dataset. It lists the labels, and makes the batches of a validation.

Scores depend on how pictures are resized and how outlines are drawn, and a trained model predicts on pictures that
Ultralytics resized. So imgpack only reads here, and the rest is left to Ultralytics.
"""

import math
from typing import Any

import cv2
import numpy as np
from ultralytics.data.converter import merge_multi_segment
from ultralytics.data.dataset import YOLODataset
from ultralytics.data.utils import get_split_fraction

from imgpack.adapters.ultralytics.arguments import Data
from imgpack.dataset import Dataset, Sample, contents_of, unfit, view_of
from imgpack.dataset.frames import picture_sizes
from imgpack.errors import ImageError, OptionError
from imgpack.fields import OUTLINES
from imgpack.fields.object_rows import ObjectRows, boxes_as
from imgpack.fields.outline_checks import checked_outlines

Label = dict[str, Any]  # one picture's, as Ultralytics has it
_YOLO_DECIMALS = 6  # as label files usually have. Ultralytics rounds an outline down to whole pixels, so they matter
_NOWHERE = np.full((3, 2), -100, np.float32)  # a polygon that draws nothing


class SplitDataset(YOLODataset):
    def __init__(
        self, dataset: Dataset, data: Data, args: Any, split: str, batch: int, stride: int, rect: bool
    ) -> None:
        _check_classes(args.classes, dataset.classes)
        self.samples = _first_by_name(dataset, get_split_fraction(args.fraction, split))
        self._read_ahead: dict[int, Sample] = {}
        super().__init__(
            img_path=view_of(dataset).path,
            data=data,
            task=args.task,
            imgsz=args.imgsz,
            hyp=args,
            augment=False,
            rect=rect,
            batch_size=batch,
            stride=stride,
            classes=args.classes,
            single_cls=args.single_cls,
        )

    def get_img_files(self, img_path: str) -> list[str]:
        return view_of(self.samples).keys()

    def get_labels(self) -> list[Label]:
        """Until a picture is loaded, `segments` has only its objects' places among its outlines."""
        view = view_of(self.samples)
        sizes = picture_sizes(view.source, view.rows(), view.max_pixels)
        objects = view.fields.object_rows(view.rows())
        assert objects
        objects = objects[is_usable(objects, self.use_keypoints)]
        scales = sizes[objects.owners].astype(np.float32)
        columns = {
            "cls": objects.columns["labels"][:, None].astype(np.float32),
            "bboxes": boxes_as("CXCYWH", objects.columns["boxes"]) / np.tile(scales, 2),
        }
        if self.use_keypoints:
            columns["keypoints"] = objects.columns["keypoints"].copy()
            columns["keypoints"][..., :2] /= scales[:, None]

        labels = []
        ends = objects.ends(len(view)).tolist()
        for index, (size, original) in enumerate(zip(sizes.tolist(), view.original_sizes(), strict=True)):
            own = slice(ends[index], ends[index + 1])
            shape = tuple(original or size)[::-1]
            label = {"im_file": self.im_files[index], "shape": shape, "bbox_format": "xywh", "normalized": True}
            label |= {"index": index, "stored_size": tuple(size), "ori_shape": shape}
            label["segments"] = objects.places[own].tolist() if self.use_segments else []
            labels.append(label | {name: values[own] for name, values in columns.items()})
        return labels

    def __getitems__(self, places: list[int]) -> list[Label]:
        """A DataLoader's batch is read at once, so that remote requests go out together."""
        indices = [self.labels[place]["index"] for place in places]
        self._read_ahead = dict(zip(indices, self.samples.read(indices), strict=True))
        try:
            return [self[place] for place in places]
        finally:
            self._read_ahead = {}

    def load_image(self, place: int) -> tuple[np.ndarray, tuple[int, int], tuple[int, int]]:
        """BGR pixels with a long side of `imgsz`; the shape before any pack shrank the picture; and their own."""
        label = self.labels[place]
        longest = int(np.max(self.imgsz))
        scale = longest / max(label["ori_shape"])
        height, width = (min(math.ceil(side * scale), longest) for side in label["ori_shape"])
        pixels = cv2.resize(self._sample_of(label).decode(), (width, height))
        return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), label["ori_shape"], (height, width)

    def update_labels_info(self, label: Label) -> Label:
        if label["segments"]:
            label["segments"] = _polygons_of(self._sample_of(label), label["segments"], label["stored_size"])
        label["image_id"] = self._sample_of(label).extras.get("image_id")
        return super().update_labels_info(label)

    def _sample_of(self, label: Label) -> Sample:
        index = label["index"]
        if index not in self._read_ahead:
            self._read_ahead = {index: self.samples[index]}
        return self._read_ahead[index]


def is_usable(objects: ObjectRows, for_pose: bool) -> np.ndarray:
    """False for the objects that COCO's evaluation ignores: crowds, and for pose, those without a labelled keypoint.

    Ultralytics would count them as missed, so it leaves them out when it converts COCO's JSON. It keeps every line of
    YOLO's own files, whose objects have no `iscrowd`.
    """
    columns = objects.columns
    if "iscrowd" not in columns:
        return np.ones(len(objects.owners), bool)
    usable = columns["iscrowd"] == 0
    if for_pose:
        usable &= columns["keypoints"][..., 2].any(axis=1)
    return usable


def _check_classes(classes: Any, names: list[str]) -> None:
    numbers = [classes] if isinstance(classes, int | str) else classes or []
    if unknown := [number for number in numbers if number not in range(len(names))]:
        raise OptionError(f"classes has {unknown[0]!r}; expected numbers from 0 to {len(names) - 1}.")


def _first_by_name(dataset: Dataset, fraction: float) -> Dataset:
    """The first `fraction` of the samples by name, as Ultralytics chooses them. An int is a count."""
    count = fraction if isinstance(fraction, int) else max(round(len(dataset) * fraction), 1)
    keys = view_of(dataset).keys()
    return dataset.subset(sorted(range(len(keys)), key=keys.__getitem__)[:count])


def _polygons_of(sample: Sample, places: list[int], size: tuple[int, int]) -> list[np.ndarray]:
    """A polygon for each of these objects, in fractions of the picture's size."""
    try:
        outlines = checked_outlines(contents_of(sample)[OUTLINES], size)
        if len(outlines) <= max(places):
            raise ImageError("it has fewer outlines than boxes")
    except ImageError as error:
        raise unfit(sample.key, OUTLINES, error) from error
    polygons = []
    for outline in (outlines[place] for place in places):
        parts = [part for part in outline if part] if isinstance(outline, list) else _traced(outline, size)
        if not parts:
            polygons.append(_NOWHERE)
            continue
        points = np.concatenate(merge_multi_segment(parts)) if len(parts) > 1 else np.reshape(parts[0], (-1, 2))
        polygons.append((points / size).round(_YOLO_DECIMALS).astype(np.float32))
    return polygons


def _traced(run_lengths: np.ndarray, size: tuple[int, int]) -> list[np.ndarray]:
    """The borders of a mask and of its holes, through the pixels' centres."""
    mask = (np.arange(len(run_lengths)) % 2).astype(np.uint8).repeat(run_lengths).reshape(size).T
    borders, _ = cv2.findContours(np.ascontiguousarray(mask), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return [border.reshape(-1, 2) + 0.5 for border in borders]
