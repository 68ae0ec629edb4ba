"""YOLO, as Ultralytics has it: a data.yaml, and a text file for each image with boxes, polygons or poses."""

from typing import Any

import numpy as np
import yaml

from imgpack.dataset import View
from imgpack.fields import OUTLINES, are_numbered, boxes_as
from imgpack.tools.exports.export import Export, ExportedImage, crowds_in
from imgpack.tools.exports.polygons import joined, parts_of

_CONFIG = "data.yaml"
_LEAST_SIDE = 10  # of an image that Ultralytics takes
_SAME_BOX = 1  # pixel
_CORNERS = [0, 1, 2, 1, 2, 3, 0, 3]  # of a box, as a polygon


class YoloExport(Export):
    readers_turn_jpegs = True
    unfit_stem = "(^|/)images/"  # the last such folder of a path is where Ultralytics looks for `labels`

    def __init__(self, views: dict[str, View], target: str) -> None:
        super().__init__(views, target)
        self.leave_out_category_ids()
        if not are_numbered(self.objects.keypoints) and self.objects.keypoints:
            self.left_out.append("the keypoints' names")
        if self.objects.skeleton:
            self.left_out.append("the skeleton")

    def held_parts(self) -> list[str]:
        return ["boxes", "labels", "iscrowd", "keypoints" if self.objects.keypoints else OUTLINES]

    def image_path(self, split: str, name: str) -> str:
        return f"images/{split}/{name}"

    def add_objects(self, image: ExportedImage) -> None:
        is_crowd = crowds_in(image.columns)
        lines = [self._line(image, at) for at in np.flatnonzero(~is_crowd).tolist()]
        self.create(f"labels/{image.split}/{image.stem}.txt", "".join(lines).encode())
        self.counts["Crowds, which YOLO cannot mark, are left out"] += int(is_crowd.sum())
        self.counts["Objects that repeat another, and that YOLO's readers count once"] += len(lines) - len(set(lines))
        is_tiny = min(image.size) < _LEAST_SIDE
        self.counts[f"Images with a side under {_LEAST_SIDE} pixels, which Ultralytics passes over"] += is_tiny

    def write_lists(self) -> tuple[str, dict[str, Any]]:
        # With no `path`, the splits lie beside the file wherever it is moved.
        config: dict[str, Any] = {"train": None, "val": None} | {split: f"images/{split}" for split in self.views}
        config["names"] = dict(enumerate(self.objects.classes))
        if self.objects.keypoints:
            config["kpt_shape"] = [len(self.objects.keypoints), 3]
            if self.objects.mirrored:
                config["flip_idx"] = self.objects.mirrored
        elif self.has_outlines:
            config["task"] = "segment"
        self.create(_CONFIG, yaml.safe_dump(config, allow_unicode=True, sort_keys=False).encode())
        return f"{self.target}/{_CONFIG}", {}

    def notes(self) -> list[str]:
        notes = super().notes()
        if self.objects.keypoints and self.has_outlines:
            notes.append("A line holds keypoints or an outline. For the outlines, give --drop-fields keypoints.")
        if lacking := [split for split in ("train", "val") if split not in self.views]:
            cause = f"It has no {' or '.join(lacking)} split, which Ultralytics needs in order to train"
            notes.append(f"{cause}. Name one in {_CONFIG}, or pack with --split first.")
        return notes

    def _line(self, image: ExportedImage, at: int) -> str:
        stored = image.columns["boxes"][at].astype(float)
        box = stored.clip(0, image.size * 2)
        if self.has_outlines and not self.objects.keypoints:
            shares = (self._polygon(image, at, box) / image.size).ravel().tolist()
        else:
            self.counts["Boxes that are clipped to the picture"] += not np.allclose(box, stored, 0, 0.01)
            shares = (boxes_as("CXCYWH", box[None])[0] / (image.size * 2)).tolist()
            if self.objects.keypoints:
                shares += self._keypoints(image, at)
        numbers = (f"{share:.6f}".rstrip("0").rstrip(".") for share in shares)
        return f"{image.columns['labels'][at]} {' '.join(numbers)}\n"

    def _keypoints(self, image: ExportedImage, at: int) -> list[float]:
        """Ultralytics passes over a whole image if one of its points lies outside."""
        points = image.columns["keypoints"][at] / (*image.size, 1)
        is_outside = ((points < 0) | (points > (1, 1, np.inf))).any(axis=1)
        self.counts["Keypoints outside the picture, which become unlabelled"] += int((points[is_outside, 2] > 0).sum())
        points[is_outside] = 0
        return points.ravel().tolist()

    def _polygon(self, image: ExportedImage, at: int, box: np.ndarray) -> np.ndarray:
        parts = parts_of(image.outlines[at], image.size)
        if not parts:  # a file may not mix boxes and polygons
            self.counts["Objects with no outline, which get their box as one"] += 1
            return box[_CORNERS].reshape(-1, 2)
        polygon = joined(parts).clip(0, image.size)
        has_other_box = np.abs(np.concatenate([polygon.min(axis=0), polygon.max(axis=0)]) - box).max() > _SAME_BOX
        self.counts["Outlines with several parts or holes, which are joined by lines of no width"] += len(parts) > 1
        self.counts["Boxes that change, since YOLO takes the box around the outline"] += bool(has_other_box)
        return polygon
