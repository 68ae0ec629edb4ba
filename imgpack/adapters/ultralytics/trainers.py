"""Ultralytics' trainers, with imgpack in the place of their datasets and loaders."""

import copy
from typing import Any

from ultralytics.models import yolo
from ultralytics.utils import DEFAULT_CFG, LOGGER
from ultralytics.utils.torch_utils import unwrap_model

from imgpack.adapters.ultralytics import arguments, validators
from imgpack.adapters.ultralytics.dataset import SplitDataset
from imgpack.adapters.ultralytics.training_loader import TrainingLoader
from imgpack.dataset import Dataset

_LEAST_STRIDE = 32


class DetectionTrainer(yolo.detect.DetectionTrainer):
    """For `YOLO.train(trainer=..., data=...)`. `data` is a source with splits, or a dict with a source for each."""

    _task = "detect"
    _validator_class = validators.DetectionValidator

    def __init__(self, cfg: Any = DEFAULT_CFG, overrides: dict[str, Any] | None = None, _callbacks: Any = None) -> None:
        overrides = dict(overrides or {})
        arguments.check_task(overrides, self._task, "Trainer")
        self._given = overrides.get("data")
        if self._given is not None:
            overrides["data"] = arguments.recorded(self._given)
        super().__init__(cfg, overrides, _callbacks)

    def get_dataset(self) -> arguments.Data:
        arguments.check_training(self.args)
        if self._given is None:  # a resumed run has it from its checkpoint
            self._given = self.args.data
        data = arguments.open_data(self._given, self.args, ("train", self.args.split))
        return data | {"names": {0: "item"}, "nc": 1} if self.args.single_cls else data

    def train(self) -> None:
        """For several GPUs, Ultralytics starts new processes that make their own trainers from `args`."""
        recorded = self.args.data
        if self.ddp:
            self.args.data = self._given
        try:
            super().train()
        finally:
            self.args.data = recorded

    def build_dataset(self, img_path: Dataset, mode: str = "train", batch: int | None = None) -> SplitDataset:
        stride = max(int(unwrap_model(self.model).stride.max()), _LEAST_STRIDE)
        split = "train" if mode == "train" else self.args.split
        return SplitDataset(img_path, self.data, self.args, split, batch or 1, stride, rect=mode == "val")

    def get_dataloader(self, dataset_path: Dataset, batch_size: int = 16, rank: int = 0, mode: str = "train") -> Any:
        if mode != "train":
            return super().get_dataloader(dataset_path, batch_size, rank, mode)
        loader = TrainingLoader(self.build_dataset(dataset_path), self.args, batch_size, is_shared=rank != -1)
        loader.sampler.set_epoch(self.start_epoch)
        return loader

    def resume_training(self, ckpt: dict[str, Any] | None) -> None:
        super().resume_training(ckpt)
        self.train_loader.sampler.set_epoch(self.start_epoch)

    def get_validator(self) -> validators.DetectionValidator:
        return self._validator_class(self.test_loader, self.save_dir, copy.copy(self.args), self.callbacks)

    def _close_dataloader_mosaic(self) -> None:
        LOGGER.info("No more mosaic, mixup or copy_paste from this epoch on")
        self.train_loader.close_mosaic()


class SegmentationTrainer(DetectionTrainer, yolo.segment.SegmentationTrainer):
    """For objects with outlines."""

    _task = "segment"
    _validator_class = validators.SegmentationValidator


class PoseTrainer(DetectionTrainer, yolo.pose.PoseTrainer):
    """For objects with keypoints."""

    _task = "pose"
    _validator_class = validators.PoseValidator
