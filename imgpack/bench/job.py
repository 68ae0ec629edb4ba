"""What a loader under test is asked to do."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from imgpack.augment import Recipe


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """Given to a loader of your own, which returns something that yields one shuffled epoch of (images, labels)
    each time it is iterated.

    `folder` is the sample as an ImageFolder tree, and `packs[format]` the same images packed. `transform` is
    `recipe` in torchvision's terms, for a PIL image.
    """

    folder: str
    packs: dict[str, str]
    recipe: Recipe
    batch_size: int
    workers: int
    device: str
    # The rest serves the built-in loaders.
    _stage: str
    _storage: str
    _labels: np.ndarray
    _url: str = ""  # where the scratch folder is served, in the remote scenario
    _rank: int = 0
    _ranks: int = 1
    _classes: int = 0  # if not 0, only labels below it are wanted

    @property
    def transform(self) -> Callable[[Any], Any]:
        from imgpack.bench.loaders.transforms import to_torchvision

        return to_torchvision(self.recipe)

    @property
    def _path(self) -> str:
        return self.packs.get(self._storage, self.folder)

    @property
    def _buffer(self) -> int:
        """A streaming reader's shuffle buffer. One that held the sample would do its reading before the clock ran."""
        return max(len(self._labels) // 16, 2)

    def _share(self, labels: Any) -> np.ndarray:
        """This rank's samples among the wanted classes, given a reader's labels in its own order."""
        return np.flatnonzero(np.ravel(labels) < (self._classes or np.inf))[self._rank :: self._ranks]
