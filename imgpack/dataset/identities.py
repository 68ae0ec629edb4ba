"""What names each sample in a cache: a row of numbers that changes if the sample's bytes do."""

from collections.abc import Callable

import numpy as np

from imgpack import hashing


class PlaceIdentities:
    """A pack's, worked out for the rows at hand. It is used as the array of all of them would be."""

    def __init__(self, values: Callable[[str, np.ndarray], np.ndarray], files: np.ndarray, salt: int = 0) -> None:
        """`values` is its source's. `files` has a number for the content of each shard."""
        self._values = values
        self._files = files
        self._salt = np.uint64(salt)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        places = hashing.mix(self._values("offset", rows).astype(np.uint64)) ^ self._values("crc", rows)
        return np.stack([self._files[self._values("shard", rows)], places], axis=1) ^ self._salt

    def __xor__(self, salt: np.uint64) -> "PlaceIdentities":
        return PlaceIdentities(self._values, self._files, int(self._salt ^ salt))


Identities = np.ndarray | PlaceIdentities
