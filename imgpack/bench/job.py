"""What a loader under test is asked to do."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from imgpack.augment import Recipe
from imgpack.augment.yolo_geometry import YoloGeometry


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

    @property
    def transform(self) -> Callable[[Any], Any]:
        from imgpack.bench.loaders.transforms import to_torchvision

        return to_torchvision(self.recipe)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Assignment(Job):
    """A job with the further settings that only the built-in loaders use."""

    stage: str
    storage: str
    labels: np.ndarray
    remedies: dict[str, str] = dataclasses.field(default_factory=dict)  # paths of packs made with other options
    url: str = ""  # where the scratch folder is served, in the remote scenario
    seed: int = 0  # differs by round, or the same few large files would be timed, or missed, in every round
    rank: int = 0
    ranks: int = 1
    fields: Sequence[str] = ()  # that every loader is to load too
    opening: dict[str, Any] = dataclasses.field(default_factory=dict)  # options that open `folder` with them
    classes: int = 0  # if not 0, only labels below it are wanted
    library: str = "torchvision"  # that decodes and augments in a DataLoader's workers
    is_cold: bool = False

    @property
    def file_fields(self) -> dict[str, str]:
        """The folders of the masks and pairs among `fields`, by name."""
        folders = self.opening.get("masks", {}) | self.opening.get("pairs", {})
        return {name: folder for name, folder in folders.items() if name in self.fields}

    @property
    def path(self) -> str:
        return self.packs.get(self.storage) or self.remedies.get(self.storage, self.folder)

    @property
    def buffer(self) -> int:
        """The size of a streaming reader's shuffle buffer. A large one would read everything before timing began."""
        return max(len(self.labels) // 16, 2)

    def share(self, labels: Any) -> np.ndarray:
        """This rank's samples among the wanted classes, given a reader's labels in its own order."""
        return np.flatnonzero(np.ravel(labels) < (self.classes or np.inf))[self.rank :: self.ranks]


def is_yolo(recipe: Recipe) -> bool:
    return any(isinstance(step, YoloGeometry) for step in recipe.steps)
