"""Opens folders, label tables, packs and other tools' files as Datasets."""

from imgpack.readers.api import open

__all__ = ["open"]
