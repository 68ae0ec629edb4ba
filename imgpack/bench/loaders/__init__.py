"""The loaders that are compared. Each is a function from a Job to an iterable of epochs, imported when it runs."""

import importlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from imgpack.bench.job import Job
from imgpack.options import FORMATS

FOLDER = "folder"
BASELINE, CEILING, OURS, UNINDEXED = "torchvision", "replayed-batch", "imgpack-cpu", "imgpack-cpu-no-seek"
_DALI = "pip install nvidia-dali-cuda120"


class Entry(NamedTuple):
    function: str  # module:name, in this package
    storages: tuple[str, ...]
    in_workers: bool = False  # it runs in a DataLoader's processes
    needs: str = ""  # a module
    install: str = ""
    differs: str = ""  # from the baseline's full shuffle and augmentation


LOADERS = {
    BASELINE: Entry("dataloaders:image_folder", (FOLDER,), True),
    "py-lmdb": Entry("dataloaders:lmdb_loader", ("lmdb",), True),
    "h5py": Entry("dataloaders:hdf5_loader", ("hdf5",), True),
    "pyarrow": Entry(
        "dataloaders:parquet_loader", ("parquet",), True, differs="Shuffles row groups, then the rows of each."
    ),
    "webdataset": Entry(
        "dataloaders:webdataset_loader",
        ("webdataset",),
        True,
        "webdataset",
        "pip install webdataset",
        "Shuffles shards, then within a buffer.",
    ),
    "ffcv": Entry(
        "ffcv:loader",
        ("beton",),
        needs="ffcv",
        install="install OpenCV's and libturbojpeg's headers, then pip install ffcv opencv-python-headless",
        differs="Resizes with OpenCV's area filter; jitters in a fixed order.",
    ),
    "dali": Entry(
        "dali:Epochs",
        (FOLDER, "tfrecord", "webdataset", "lmdb"),
        needs="nvidia.dali",
        install=_DALI,
        differs="Shuffles packs only within a buffer; jitters in one step, around mid-grey.",
    ),
    OURS: Entry("ours:cpu", (FOLDER, *FORMATS)),
    UNINDEXED: Entry("ours:cpu_unindexed", FORMATS),
    "imgpack-dali": Entry("ours:dali", (FOLDER, *FORMATS), needs="nvidia.dali", install=_DALI),
    CEILING: Entry("ours:Replay", ("memory",), differs="The model alone, on one batch."),
}


def built_in(name: str) -> Callable[[Job], Iterable[Any]]:
    module, function = LOADERS[name].function.split(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), function)
