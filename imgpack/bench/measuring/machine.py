"""The hardware, versions and file systems that a result depends on. Nothing here names a host or a path."""

import contextlib
import importlib
import importlib.metadata
import platform
import re
from pathlib import Path
from typing import Any

import PIL
import psutil

import imgpack
from imgpack.bench.loaders import keep_offline
from imgpack.cpus import cgroup_settings, system_file, usable_cpus

_PACKAGES = """
    torch torchvision nvidia-dali-cuda120 nvidia-dali-cuda130 ffcv webdataset lmdb h5py pyarrow simplejpeg numba numpy
    albumentations ultralytics
"""
_NETWORKED = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "gluster", "weka", "fuse.", "9p", "virtiofs")
_PRELOADED = """
    torch._dynamo webdataset fsspec.implementations.http imgpack.readers.api imgpack.loader.loader
    imgpack.augment.cpu.backend imgpack.augment.dali.backend imgpack.bench.measuring.steps
    imgpack.bench.measuring.trial imgpack.bench.loaders.dataloaders imgpack.bench.loaders.transforms
    imgpack.bench.loaders.dali imgpack.bench.loaders.albumentations
"""


def _memory() -> int:
    """The machine's memory, or a container's limit if that is less."""
    limits = cgroup_settings("memory.max", ["memory/memory.limit_in_bytes"])
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def describe(wait_for_ranks: Any = None) -> dict[str, Any]:
    """Run in a fork, since asking about GPUs starts CUDA."""
    import torch
    import torchvision

    # Pillow-SIMD has Pillow's import name, and marks its versions with ".post".
    pillow = {"Pillow-SIMD" if ".post" in PIL.__version__ else "Pillow": PIL.__version__}
    versions = {"imgpack": imgpack.__version__, "Python": platform.python_version(), **pillow}
    for name in _PACKAGES.split():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    names = re.findall(r"^model name\s*: (.*\S)", system_file("/proc/cpuinfo"), re.MULTILINE)
    return {
        "cpu": names[0] if names else platform.machine(),
        "cores": usable_cpus(),
        "memory": _memory(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "system": f"{platform.system()} {platform.machine()}",
        "versions": versions,
        "models": torchvision.models.list_models(torchvision.models),
    }


def file_system(path: Path) -> dict[str, Any]:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(mount.mountpoint)]
    kind = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else "unknown"
    return {"type": kind, "networked": kind.startswith(_NETWORKED)}


def preload(scratch: Path) -> None:
    """Import what cases need.

    Two are left to their own cases. FFCV starts threads, which no fork survives, and Ultralytics patches Pillow.
    """
    keep_offline(str(scratch))
    for name in _PRELOADED.split():
        with contextlib.suppress(Exception):  # the rows that need it will say what is wrong
            importlib.import_module(name)


def load_kernels(paths: list[str], recipes: list[Any], wanted: list[str]) -> None:
    """Use the kernels once, so that no case pays for loading them."""
    for path in paths:
        for recipe in recipes:
            with contextlib.suppress(Exception):  # as above
                dataset = imgpack.open(path)
                few = dataset.subset(range(min(len(dataset), 8)))
                fields = [name for name in dataset.fields if name in wanted]
                loader = imgpack.Loader(few, 8, recipe, fields=fields, output="numpy", rank=0, world_size=1)
                with contextlib.closing(loader):
                    list(loader)
