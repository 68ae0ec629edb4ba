"""The interface between the loader and a back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from imgpack.augment.plan import Plan
from imgpack.errors import DamagedError, ImageError
from imgpack.images import Buffer, Decoder, Facts, decode_image
from imgpack.images.examine import examine
from imgpack.images.png.picture import decode_png
from imgpack.images.rasters import RGB, Bands, Opener, Raster
from imgpack.images.regions import Box
from imgpack.images.resize.filters import Patch
from imgpack.kernels.ragged import Ragged

Allocate = Callable[[int], np.ndarray]  # bytes that nobody else holds


class BackendOptions(NamedTuple):
    threads: int
    batch_size: int
    cut: bool
    dct_scaling: bool
    max_pixels: int
    gpu: int | None  # the CUDA device that batches go to
    is_proven: bool  # packing has decoded all of every image
    reads_records: bool  # to cut with, or as proof that indexing has decoded all of an image
    bands: Bands = RGB


class Chunk(NamedTuple):
    """One track's bytes for some images of a batch. `files` and `records` have a row for every source."""

    images: slice
    sources: np.ndarray  # that those are made from. All others are empty, and so is one that could not be read
    files: Ragged
    records: Ragged
    raster: Callable[[int, Opener], Raster]  # a source's, also if it is read in parts and so has no bytes here


class Renderer(ABC):
    """Makes one track's arrays for one batch: one for each of the loader's recipes."""

    failures: dict[int, ImageError | DamagedError]  # of the sources that cannot be decoded
    is_divisible = True  # whether a slice of its arrays equals what those images would get in a batch of their own

    @abstractmethod
    def render(self, chunk: Chunk) -> None:
        """Called from many threads."""

    @abstractmethod
    def finish(self) -> list[Any]:
        """The arrays, once all chunks are rendered."""


class LibraryDecoder:
    """Decodes those of a batch's pictures that a back end cannot, one at a time, and notes which fail."""

    def __init__(self, facts: np.ndarray, options: BackendOptions) -> None:
        self.facts = facts
        self.options = options
        self.failures: dict[int, ImageError | DamagedError] = {}

    def facts_of(self, source: int) -> Facts:
        return Facts(*self.facts[source].tolist())

    def of_png(self, source: int, data: Buffer, box: Box) -> tuple[np.ndarray, Patch] | None:
        """Decodes a box of a PNG, as `decode_png` does."""
        return decode_png(data, box, self.facts_of(source)[:2], self.options.is_proven)

    def upright(self, source: int, data: Buffer) -> np.ndarray | None:
        """The whole picture by the slow and tolerant way, for what the fast ways cannot take."""
        facts = self.facts_of(source)
        try:
            if facts.decoder == Decoder.JPEG and (damage := examine(data, self.options.max_pixels).damage):
                raise ImageError(damage)  # which Pillow would paint over
            pixels = np.array(decode_image(data, self.options.max_pixels))
            if pixels.shape[:2] != (facts.height, facts.width):
                raise ImageError("its size is not the one that its header or the index gives")
        except ImageError as error:
            self.failures[source] = error
            return None
        return pixels


class Backend(Protocol):
    """Runs recipes on pictures. Its arrays are N x C x H x W."""

    def start(self, plans: list[Plan], facts: np.ndarray, allocate: Allocate) -> Renderer: ...


def batch_array(
    allocate: Allocate, plan: Plan, dtype: Any, channels_last: bool, channels: int = 3
) -> tuple[np.ndarray, np.ndarray]:
    """Room for the plan's batch: as N x C x H x W, and as it lies in memory."""
    count = len(plan.sizes)
    width, height = plan.sizes[0].tolist()
    memory = allocate(count * channels * height * width * np.dtype(dtype).itemsize).view(dtype)
    memory = memory.reshape((count, height, width, channels) if channels_last else (count, channels, height, width))
    return memory.transpose(0, 3, 1, 2) if channels_last else memory, memory
