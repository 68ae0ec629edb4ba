"""The loaders compared. Each is a function from an Assignment to an iterable of epochs, imported when it runs."""

import os
import pkgutil
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from imgpack.bench.job import Assignment, is_yolo
from imgpack.options import FORMATS

FOLDER = "folder"
TORCHVISION = "torchvision"
ALBUMENTATIONS = "albumentations"
ULTRALYTICS = "ultralytics"
BASELINES = (TORCHVISION, ALBUMENTATIONS, ULTRALYTICS)
CEILING = "replayed-batch"
OURS = "imgpack-cpu"
OURS_DALI = "imgpack-dali"
UNINDEXED = "imgpack-cpu-no-seek"
PACKER = "imgpack-pack"  # in the place of a loader's name
Build = Callable[[Assignment], Iterable[Any]]


class Contender(NamedTuple):
    function: str  # module:name, in this package
    storages: tuple[str, ...]
    in_workers: bool = False  # it runs in a DataLoader's processes
    needs: str = ""  # a module
    takes_fields: bool = True
    runs_yolo: bool = False
    start_s: float = 0  # that it compiles for, in every process


LOADERS = {
    TORCHVISION: Contender("dataloaders:torchvision_loader", (FOLDER,), in_workers=True),
    ALBUMENTATIONS: Contender("dataloaders:albumentations_loader", (FOLDER,), in_workers=True, needs="albumentations"),
    ULTRALYTICS: Contender("ultralytics:loader", (FOLDER,), in_workers=True, needs="ultralytics", runs_yolo=True),
    "py-lmdb": Contender("dataloaders:lmdb_loader", ("lmdb",), in_workers=True),
    "h5py": Contender("dataloaders:hdf5_loader", ("hdf5",), in_workers=True),
    "pyarrow": Contender("dataloaders:parquet_loader", ("parquet",), in_workers=True),
    "webdataset": Contender("dataloaders:webdataset_loader", ("webdataset",), in_workers=True, needs="webdataset"),
    "ffcv": Contender("ffcv:loader", ("beton",), needs="ffcv", takes_fields=False, start_s=10),
    "dali": Contender(
        "dali:Epochs", (FOLDER, "tfrecord", "webdataset", "lmdb"), needs="nvidia.dali", takes_fields=False
    ),
    OURS: Contender("ours:cpu", (FOLDER, *FORMATS), runs_yolo=True),
    UNINDEXED: Contender("ours:cpu_unindexed", FORMATS, runs_yolo=True),
    OURS_DALI: Contender("ours:dali", (FOLDER, *FORMATS), needs="nvidia.dali", runs_yolo=True),
    CEILING: Contender("ours:Replay", ("memory",), runs_yolo=True),
}
OWN_READERS = {
    "webdataset": "webdataset",
    "lmdb": "py-lmdb",
    "hdf5": "h5py",
    "tfrecord": "dali",
    "beton": "ffcv",
    "parquet": "pyarrow",
}
DIFFERENCES = {  # from a full shuffle and the recipe's augmentation
    ALBUMENTATIONS: "Resizes with OpenCV, which does not antialias.",
    ULTRALYTICS: "Takes a mosaic's partners from the last photos that it decoded; does not antialias; reads copies.",
    "pyarrow": "Shuffles row groups, then the rows of each.",
    "webdataset": "Shuffles shards, then within a buffer.",
    "ffcv": "Resizes with OpenCV's area filter; jitters in a fixed order.",
    "dali": "Shuffles packs only within a buffer; jitters in one step, around mid-grey.",
    CEILING: "The model alone, on one batch.",
}
INSTALLING = {
    "albumentations": "pip install albumentations",
    "ultralytics": "pip install ultralytics",
    "webdataset": "pip install webdataset",
    "ffcv": "install OpenCV's and libturbojpeg's headers, then pip install ffcv opencv-python-headless",
    "nvidia.dali": "pip install nvidia-dali-cuda120, or nvidia-dali-cuda130 for CUDA 13",
}


def refusal(name: str, job: Assignment) -> str:
    """Why that loader cannot do the job, where that is known without importing it."""
    if name == ULTRALYTICS and not is_yolo(job.recipe):
        return "It runs only YOLO's augmentation: give --recipe yolo."
    if job.stage not in ("load", "train"):
        return ""
    if is_yolo(job.recipe) and not LOADERS[name].runs_yolo:
        return "It has no counterpart of YOLO's augmentation."
    if job.fields and not LOADERS[name].takes_fields:
        return f"It is not set up to load {', '.join(job.fields)}."
    return ""


def keep_offline(scratch: str) -> None:
    """Call this before importing peers. They would look for updates, report their use, and write to the home folder."""
    os.environ.update(NO_ALBUMENTATIONS_UPDATE="1", YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=scratch)


def built_in(name: str) -> Build:
    return pkgutil.resolve_name(f"{__name__}.{LOADERS[name].function}")
