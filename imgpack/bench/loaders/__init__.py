"""The loaders compared. Each is a function from an Assignment to an iterable of epochs, imported when it runs."""

import pkgutil
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from imgpack.bench.job import Assignment
from imgpack.options import FORMATS

FOLDER = "folder"
BASELINE, CEILING, OURS, UNINDEXED = "torchvision", "replayed-batch", "imgpack-cpu", "imgpack-cpu-no-seek"
PACKER = "imgpack-pack"  # in the place of a loader's name
Build = Callable[[Assignment], Iterable[Any]]


class Contender(NamedTuple):
    function: str  # module:name, in this package
    storages: tuple[str, ...]
    in_workers: bool = False  # it runs in a DataLoader's processes
    needs: str = ""  # a module
    takes_fields: bool = False
    start_s: float = 0  # that it compiles for, in every process


LOADERS = {
    BASELINE: Contender("dataloaders:image_folder", (FOLDER,), in_workers=True, takes_fields=True),
    "py-lmdb": Contender("dataloaders:lmdb_loader", ("lmdb",), in_workers=True),
    "h5py": Contender("dataloaders:hdf5_loader", ("hdf5",), in_workers=True),
    "pyarrow": Contender("dataloaders:parquet_loader", ("parquet",), in_workers=True),
    "webdataset": Contender("dataloaders:webdataset_loader", ("webdataset",), in_workers=True, needs="webdataset"),
    "ffcv": Contender("ffcv:loader", ("beton",), needs="ffcv", start_s=10),
    "dali": Contender("dali:Epochs", (FOLDER, "tfrecord", "webdataset", "lmdb"), needs="nvidia.dali"),
    OURS: Contender("ours:cpu", (FOLDER, *FORMATS), takes_fields=True),
    UNINDEXED: Contender("ours:cpu_unindexed", FORMATS, takes_fields=True),
    "imgpack-dali": Contender("ours:dali", (FOLDER, *FORMATS), needs="nvidia.dali", takes_fields=True),
    CEILING: Contender("ours:Replay", ("memory",), takes_fields=True),
}
DIFFERENCES = {  # from the baseline's full shuffle and augmentation
    "pyarrow": "Shuffles row groups, then the rows of each.",
    "webdataset": "Shuffles shards, then within a buffer.",
    "ffcv": "Resizes with OpenCV's area filter; jitters in a fixed order.",
    "dali": "Shuffles packs only within a buffer; jitters in one step, around mid-grey.",
    CEILING: "The model alone, on one batch.",
}
INSTALLING = {
    "webdataset": "pip install webdataset",
    "ffcv": "install OpenCV's and libturbojpeg's headers, then pip install ffcv opencv-python-headless",
    "nvidia.dali": "pip install nvidia-dali-cuda120, or nvidia-dali-cuda130 for CUDA 13",
}


def built_in(name: str) -> Build:
    return pkgutil.resolve_name(f"{__name__}.{LOADERS[name].function}")
