"""Ultralytics' validators, with imgpack in the place of their files."""

import itertools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ultralytics.models import yolo
from ultralytics.utils import LOGGER, YAML

from imgpack.adapters.ultralytics import arguments
from imgpack.adapters.ultralytics.dataset import SplitDataset
from imgpack.dataset import Dataset, view_of
from imgpack.errors import OptionError, warn


class DetectionValidator(yolo.detect.DetectionValidator):
    """For `YOLO.val(validator=..., data=...)`. `data` is as for the trainer, or one split alone."""

    _task = "detect"
    args: Any

    def __init__(self, dataloader: Any = None, save_dir: Any = None, args: Any = None, _callbacks: Any = None) -> None:
        if not isinstance(args, Mapping):
            args = vars(args) if args else {}
        args = dict(args)
        arguments.check_task(args, self._task, "Validator")
        self._given = args.get("data")
        self._image_ids: dict[str, Any] = {}  # by key, for the batch under way
        super().__init__(dataloader, save_dir, args | {"data": arguments.recorded(self._given)}, _callbacks)

    def __call__(self, trainer: Any = None, model: Any = None) -> Any:
        if self.dataloader is None:
            self._opened = arguments.open_data(self._given, self.args, (self.args.split,))
        else:
            self._opened = self.dataloader.dataset.data
        if trainer is not None:
            return super().__call__(trainer, model)
        # Outside training, Ultralytics insists on reading a data.yaml. It gets one that has only the classes.
        with tempfile.TemporaryDirectory() as folder:
            stand_in = str(Path(folder, "data.yaml"))
            YAML.save(stand_in, dict.fromkeys(arguments.SPLITS, ".") | {"names": self._opened["names"]})
            self.args.data = stand_in
            try:
                return super().__call__(None, model)
            finally:
                self.args.data = arguments.recorded(self._given)

    def build_dataset(self, img_path: Any, mode: str = "val", batch: int | None = None) -> SplitDataset:
        split = self.args.split
        dataset = _numbered_as(list(self.names.values()), self._opened[split])
        return SplitDataset(dataset, self._opened, self.args, split, batch or 1, self.stride, self.args.rect)

    def init_metrics(self, model: Any) -> None:
        self.data = self._opened | {"path": Path(self.save_dir)}  # a path is needed, though only COCO's is read
        super().init_metrics(model)
        category_ids = self.dataloader.dataset.samples.category_ids
        if category_ids and not self.args.single_cls:
            self.class_map = _completed(category_ids, len(model.names))
            if self.gdict:
                self.gdict["categories"] = [{"id": number} for number in self.class_map]

    def update_metrics(self, preds: Any, batch: dict[str, Any]) -> None:
        self._image_ids = dict(zip(batch["im_file"], batch["image_id"], strict=True))
        super().update_metrics(preds, batch)

    def pred_to_json(self, predn: dict[str, Any], pbatch: dict[str, Any]) -> None:
        """With the annotations' own id for the image, where Ultralytics would go by its name."""
        first = len(self.jdict)
        super().pred_to_json(predn, pbatch)
        if (image_id := self._image_ids[pbatch["im_file"]]) is not None:
            for prediction in self.jdict[first:]:
                prediction["image_id"] = image_id


class SegmentationValidator(DetectionValidator, yolo.segment.SegmentationValidator):
    """For objects with outlines."""

    _task = "segment"


class PoseValidator(DetectionValidator, yolo.pose.PoseValidator):
    """For objects with keypoints."""

    _task = "pose"

    def init_metrics(self, model: Any) -> None:
        """The model says whether it predicts visibility, which a pack always has."""
        count = self._opened["kpt_shape"][0]
        shape = list(getattr(model, "kpt_shape", None) or self._opened["kpt_shape"])
        if shape[0] != count:
            cause = f"The model predicts {shape[0]} keypoints, but the objects of `data` have {count}"
            raise OptionError(f"{cause}. Use a model that was trained on these keypoints.")
        self._opened = self._opened | {"kpt_shape": shape}
        super().init_metrics(model)


def _numbered_as(names: list[str], dataset: Dataset) -> Dataset:
    """A model that knows all the dataset's classes by name may have them in another order."""
    classes = dataset.classes
    moved = [name for number, name in enumerate(classes) if name in names and names[number : number + 1] != [name]]
    if not moved:
        return dataset
    if not set(classes) <= set(names):
        cause = f"classes are matched by number, but the model has another number for {moved[0]!r}"
        warn(f"{view_of(dataset).path}: {cause}. Open it with a class_map that gives the model's names.")
        return dataset
    LOGGER.info("The model has the classes in another order, so they are matched by name")
    return Dataset(view_of(dataset).with_classes(names))


def _completed(category_ids: list[int | None], count: int) -> list[int]:
    """Each of `count` classes that has no id gets an unused one."""
    unused = itertools.count(max((number for number in category_ids if number is not None), default=0) + 1)
    padded = [*category_ids, *[None] * (count - len(category_ids))]
    return [next(unused) if number is None else number for number in padded]
