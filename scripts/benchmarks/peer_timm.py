"""timm's standard training transform in torch's own DataLoader: as it is over ImageFolder, and converted."""

from typing import Any

from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import imgpack
from imgpack.bench import Job
from peer_loaders import in_workers


def _transform() -> Any:
    """With the defaults of timm's train.py."""
    from timm.data import create_transform

    erasing = {"re_prob": 0.25, "re_mode": "pixel"}
    return create_transform(224, True, auto_augment="rand-m9-mstd0.5-inc1", interpolation="random", **erasing)


def recipe() -> imgpack.augment.Recipe:
    return imgpack.augment.from_transform(_transform())


def original(job: Job) -> DataLoader:
    return in_workers(ImageFolder(job.folder, _transform()), job)


def converted(job: Job) -> DataLoader:
    return in_workers(imgpack.open(job.packs["webdataset"]).to_torch(recipe()), job)


def plain(job: Job) -> DataLoader:
    """The headline's recipe."""
    return in_workers(imgpack.open(job.packs["webdataset"]).to_torch(job.recipe), job)


LOADERS = {"timm, ImageFolder": original, "timm, converted": converted, "to_torch": plain}
