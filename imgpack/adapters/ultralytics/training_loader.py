"""Training batches from imgpack's Loader and `augment.yolo`, in the form that Ultralytics' trainer takes."""

import dataclasses
import inspect
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from imgpack import augment
from imgpack.adapters.ultralytics.dataset import SplitDataset, is_usable
from imgpack.augment.planner import Planner, Step
from imgpack.cpus import cpus_per_rank
from imgpack.dataset import view_of
from imgpack.errors import warn
from imgpack.fields import OUTLINES
from imgpack.loader.batch import Batch
from imgpack.loader.loader import Loader
from imgpack.loader.ranks import resolve_rank
from imgpack.loader.schedule import Schedule
from imgpack.parallel import ordered_map

_FIELDS = {"detect": [], "segment": [OUTLINES], "pose": ["keypoints"]}  # beside boxes and labels
_MIXING = ("mosaic", "mixup", "copy_paste")
_WORKERS_FOR_EACH_CONVERTER = 3  # shrinking a batch's masks takes about a third as long as making the batch


@dataclasses.dataclass(frozen=True)
class OnWantedObjects(Step):
    """Drops unusable objects and unwanted classes before a recipe's first step, so that it does not paste them."""

    step: Step
    classes: tuple[int, ...] | None
    for_pose: bool
    changes_size = True

    @property
    def picks(self) -> tuple[int, ...]:
        return self.step.picks

    def _plan(self, planner: Planner) -> None:
        if planner.has_objects:
            objects = planner.objects_so_far()
            is_wanted = is_usable(objects, self.for_pose)
            if self.classes is not None:
                is_wanted &= np.isin(objects.columns["labels"], self.classes)
            planner.keep(objects, is_wanted)
        self.step._plan(planner)


class RankShare:
    """What the trainer asks of a DataLoader's sampler."""

    def __init__(self, loader: Loader, count: int) -> None:
        self.set_epoch = loader.set_epoch
        self._count = count

    def __len__(self) -> int:
        return self._count


class TrainingLoader:
    """It has the attributes of a DataLoader that the trainer reads. `loader` is imgpack's own."""

    def __init__(self, dataset: SplitDataset, args: Any, batch_size: int, is_shared: bool) -> None:
        """If it `is_shared`, the ranks of the process group divide each epoch."""
        self.dataset = dataset
        self.batch_size = batch_size
        self.num_workers = min(max(args.workers, 1), cpus_per_rank())
        self._args = args
        self._hyperparameters = _hyperparameters(args, dataset)
        rank, world_size = resolve_rank(None, None) if is_shared else (0, 1)
        count = len(dataset)
        self.drop_last = bool(args.compile) and count >= batch_size * world_size  # a compiled model wants one shape
        schedule = Schedule(count, batch_size, world_size, self.drop_last)
        self.loader = Loader(
            dataset.samples,
            batch_size,
            self._recipe(),
            fields=["boxes", "labels", *_FIELDS[args.task]],
            shuffle=True,
            seed=args.seed,
            drop_last=self.drop_last,
            pad=not schedule.is_even,
            rank=rank,
            world_size=world_size,
            threads=self.num_workers,
        )
        self.sampler = RankShare(self.loader, max(schedule.total // world_size, 1))

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """A generator, since the trainer may close the mosaic between `iter` and the first batch."""
        if self._args.task == "segment":  # shrinking the masks would hold up the trainer
            threads = math.ceil(self.num_workers / _WORKERS_FOR_EACH_CONVERTER)
            yield from ordered_map(self._converted, self.loader, threads, _bytes_of_masks)
        else:
            yield from map(self._converted, self.loader)

    def close_mosaic(self) -> None:
        self._hyperparameters |= dict.fromkeys(_MIXING, 0.0)
        self.loader.close()
        self.loader.recipe = self._recipe()

    def reset(self) -> None:
        """The trainer calls this to discard batches that were made ahead. None is made before its epoch starts."""

    def close(self) -> None:
        self.loader.close()

    def _recipe(self) -> augment.Recipe:
        first, *rest = augment.yolo(self._args.imgsz, dtype="uint8", **self._hyperparameters).steps
        classes = None if self._args.classes is None else tuple(np.ravel(self._args.classes).tolist())
        first = OnWantedObjects(first, classes, for_pose=self._args.task == "pose")
        return augment.Recipe([first, *rest], dtype="uint8")

    def _converted(self, batch: Batch) -> dict[str, Any]:
        args = self._args
        converted = batch.targets("ultralytics", mask_ratio=args.mask_ratio, overlap_mask=args.overlap_mask)
        if args.single_cls:
            converted |= {name: converted[name] * 0 for name in ("cls", "sem_masks") if name in converted}
        return converted | {"im_file": batch.keys}


def _hyperparameters(args: Any, dataset: SplitDataset) -> dict[str, Any]:
    """The arguments for `augment.yolo`, whose parameters have Ultralytics' names."""
    values = {name: value for name, value in vars(args).items() if name in inspect.signature(augment.yolo).parameters}
    view = view_of(dataset.samples)
    assert view.fields.objects
    if args.task == "pose" and view.fields.objects.mirrored is None and (args.fliplr or args.flipud):
        cause = "it is not known which of its keypoints swap in a mirror, so fliplr and flipud are off"
        warn(f"{view.path}: {cause}. Say which, with flip_idx in data.yaml or `left` and `right` in COCO's names.")
        values |= {"fliplr": 0.0, "flipud": 0.0}
    return values


def _bytes_of_masks(batch: Batch) -> int:
    return sum(masks.numel() for masks in batch.fields[OUTLINES])
