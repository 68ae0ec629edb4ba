"""What the loader's pool and a back end know of each other."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from imgpack.augment.plan import Plan
from imgpack.errors import ImageError
from imgpack.images import Buffer, Decoder, Facts, decode_image
from imgpack.images.examine import examine
from imgpack.images.png.picture import decode_png
from imgpack.images.regions import Box
from imgpack.images.resize.filters import Patch

Allocate = Callable[[int], np.ndarray]  # bytes that nobody else holds


class Settings(NamedTuple):
    threads: int
    batch_size: int
    cut: bool
    dct_scaling: bool
    max_pixels: int
    gpu: int | None  # the CUDA device that batches go to
    is_proven: bool  # packing has decoded all of every image
    reads_records: bool  # to cut with, or as proof that indexing has decoded all of an image


class Rendering(ABC):
    """All views of one batch, on their way from bytes to arrays."""

    failures: dict[int, ImageError]  # of the samples that cannot be decoded
    combines = False  # whether `combine` must be called

    @abstractmethod
    def add(self, start: int, items: list[Any], records: list[Buffer]) -> None:
        """Take the samples from `start` on; an item is None if it could not be read. Called from many threads."""

    def combine(self, part: slice) -> None:  # noqa: B027
        """Once all samples are added, make these from several of them. Called from many threads."""

    @abstractmethod
    def finish(self) -> list[Any]:
        """Each view's images, N x 3 x H x W, once all samples are added."""


class Pictures:
    """The ways to a batch's pixels that both back ends have."""

    def __init__(self, facts: np.ndarray, settings: Settings) -> None:
        self.facts, self.settings = facts, settings
        self.failures: dict[int, ImageError] = {}

    def facts_of(self, sample: int) -> Facts:
        return Facts(*self.facts[sample].tolist())

    def of_png(self, sample: int, data: Buffer, box: Box) -> tuple[np.ndarray, Patch] | None:
        """As `decode_png`."""
        return decode_png(data, box, self.facts_of(sample)[:2], self.settings.is_proven)

    def upright(self, sample: int, data: Buffer | None) -> np.ndarray | None:
        """The whole picture by the slow and tolerant way, for what the fast ways cannot take."""
        if data is None:
            return None
        facts = self.facts_of(sample)
        try:
            if facts.decoder == Decoder.JPEG and (damage := examine(data, self.settings.max_pixels).damage):
                raise ImageError(damage)  # which Pillow would paint over
            pixels = np.array(decode_image(data, self.settings.max_pixels))
            if pixels.shape[:2] != (facts.height, facts.width):
                raise ImageError("its size is not the one that its header or the index gives")
        except ImageError as error:
            self.failures[sample] = error
            return None
        return pixels


class Backend(Protocol):
    """Runs a recipe for each view."""

    def start(self, plans: list[Plan], facts: np.ndarray, allocate: Allocate) -> Rendering: ...


def batch_array(allocate: Allocate, plan: Plan, dtype: Any, channels_last: bool) -> tuple[np.ndarray, np.ndarray]:
    """Room for the plan's batch: as N x 3 x H x W, and as it lies in memory."""
    count, (width, height) = len(plan.sizes), plan.sizes[0].tolist()
    memory = allocate(count * 3 * height * width * np.dtype(dtype).itemsize).view(dtype)
    memory = memory.reshape((count, height, width, 3) if channels_last else (count, 3, height, width))
    return memory.transpose(0, 3, 1, 2) if channels_last else memory, memory
