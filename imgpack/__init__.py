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
__all__ = ["Batch", "Dataset", "Loader", "Sample", "augment", "edit", "open", "pack", "unpack"]
__all__ += ["DamagedError", "ImageError", "ImgpackError", "ImgpackWarning"]

if TYPE_CHECKING:
    from imgpack import augment
    from imgpack.dataset import Dataset, Sample
    from imgpack.loader.batch import Batch
    from imgpack.loader.loader import Loader
    from imgpack.packers.api import pack
    from imgpack.packers.edit import edit
    from imgpack.readers.api import open
    from imgpack.tools.unpack import unpack

# Imported on first use, so that `imgpack --help` and programs that only read start quickly.
_HOMES = {"Dataset": "dataset", "Sample": "dataset", "Batch": "loader.batch", "Loader": "loader.loader"}
_HOMES |= {"open": "readers.api", "pack": "packers.api", "edit": "packers.edit", "unpack": "tools.unpack"}


def __getattr__(name: str) -> Any:
    if name == "augment":
        return importlib.import_module("imgpack.augment")
    if name in _HOMES:
        return getattr(importlib.import_module(f"imgpack.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'imgpack' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
