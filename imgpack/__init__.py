"""Pack image folders into training formats, read them back fast, and measure which one pays.

The names in `__all__`, `imgpack.augment` and `imgpack.bench` are the public surface. The rest may change.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from imgpack.errors import DamagedError, ImageError, ImgpackError, ImgpackWarning
from imgpack.former_homes import FormerHomes

sys.meta_path.append(FormerHomes())

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "DamagedError",
    "Dataset",
    "ImageError",
    "ImgpackError",
    "ImgpackWarning",
    "Loader",
    "Sample",
    "augment",
    "open",
    "pack",
]

if TYPE_CHECKING:
    from imgpack import augment
    from imgpack.dataset import Dataset, Sample
    from imgpack.loader import Batch, Loader
    from imgpack.packers import pack
    from imgpack.readers import open

# Imported on first use, so that `imgpack --help` and programs that only read start quickly.
_HOMES = {
    "Batch": "loader",
    "Loader": "loader",
    "Dataset": "dataset",
    "Sample": "dataset",
    "open": "readers",
    "pack": "packers",
}


def __getattr__(name: str) -> Any:
    if name == "augment":
        return importlib.import_module("imgpack.augment")
    if name in _HOMES:
        return getattr(importlib.import_module(f"imgpack.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'imgpack' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
