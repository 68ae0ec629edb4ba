"""Arrays: a .npy file for each image, or a column of another tool's files."""

import functools
from collections.abc import Iterator

import numpy as np

from imgpack.dataset import Blobs, FieldStore, Source
from imgpack.dataset.converted import ConvertedBlobs
from imgpack.errors import DamagedError, ImageError, ImgpackError
from imgpack.fields import Array
from imgpack.fields.arrays import read_npy
from imgpack.readers.annotations.catalogue import ImageCatalogue

ARRAY_SUFFIXES = ("npy",)
_LOOKED_AT = 9  # files sampled to find the field's type; all are checked when they are packed or loaded


class NpyBlobs(ConvertedBlobs):
    """The numbers of .npy files."""

    def __init__(self, array: Array, files: Blobs) -> None:
        super().__init__(array.name, files)
        self._array = array

    def _converted(self, data: bytes, row: int, for_the_loader: bool) -> bytes:
        found = read_npy(data)
        own = found.field(self.field)
        if self._array.widened(own) != self._array:
            raise ImageError(f"it is {own.form}, but the others are {self._array.form}")
        return found.to_bytes()


def array_stores(name: str, where: str, files: dict[str, Blobs], catalogue: ImageCatalogue) -> dict[str, FieldStore]:
    """Returns each part's field store.

    The field has the commonest type and shape, and a sample with another fails when it is read.
    """
    catalogue.used_extras.add(where)
    arrays = []
    causes = []
    for source, rows in _some(files, catalogue):
        try:
            arrays.append(read_npy(source.encoded(rows)[0]).field(name))
        except (ImageError, DamagedError) as error:
            causes.append(f"That of {source.keys(rows)[0]!r} cannot be used: {error}".rstrip("."))
    if not arrays:
        raise ImgpackError(f"{where}: it holds no arrays. {causes[0] if causes else 'Name a column that does'}.")
    alike = max(([each for each in arrays if not each.conflict_with(array)] for array in arrays), key=len)
    array = functools.reduce(Array.widened, alike)
    return {part: FieldStore([array], blobs={name: Blobs(NpyBlobs(array, own))}) for part, own in files.items()}


def _some(files: dict[str, Blobs], catalogue: ImageCatalogue) -> Iterator[tuple[Source, np.ndarray]]:
    """A few files, from the smallest to the largest, so that a length that varies shows."""
    sound = np.array(catalogue.sound(), np.int64)
    for part, numbers in catalogue.numbers.items():
        source = files[part].source
        rows = files[part].rows(sound[(sound >= numbers.start) & (sound < numbers.stop)] - numbers.start)
        by_size = rows[np.argsort(source.values("size", rows), kind="stable")]
        for place in np.linspace(0, len(rows) - 1, min(len(rows), _LOOKED_AT)).astype(np.int64):
            yield source, by_size[place : place + 1]
