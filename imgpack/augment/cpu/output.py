"""Writes finished uint8 images into the batch, in its type and layout."""

from typing import Annotated, Any

import numpy as np

from imgpack.augment.pixel_types import as_type
from imgpack.augment.recipe import Recipe, statistics
from imgpack.kernels.arrays import UNSIGNED, Holding, Images
from imgpack.kernels.jit import U, kernel
from imgpack.kernels.making import shaped
from imgpack.kernels.simd import DOUBLE_WORDS, FLOATS, I8, I32, I64, Emitter, instructions

_Words = Annotated[np.ndarray, Holding(UNSIGNED, 2)]
_Floats = Annotated[np.ndarray, Holding(np.float32, 2)]
_LEAST_STREAMED = 64 * 64  # pixels; batches of smaller images may stay in the cache
_RECIPROCAL = np.float32(1 / 255)
_RECIPROCAL_REST = np.float32(1 / 255 - float(_RECIPROCAL))


class Output:
    def __init__(self, recipe: Recipe, dtype: str) -> None:
        mean, std = statistics(recipe)
        self.channels_last = recipe.channels_last
        self._statistics = np.array([mean, std])
        self._table = _value_table(mean, std, dtype)
        self.type_name = dtype
        self.dtype = self._table.dtype
        self.kernel = normalise if dtype == "float32" and not self.channels_last else convert

    def write(self, images: np.ndarray, rows: np.ndarray) -> None:
        """`rows` has one for each image."""
        if self.kernel is normalise and images[0, 0].size >= _LEAST_STREAMED:
            normalise(images, self._statistics, rows)
        else:
            bits = f"u{self.dtype.itemsize}"
            convert(images, self._table.view(bits), self.channels_last, rows.view(bits))


def _value_table(mean: np.ndarray, std: np.ndarray, dtype: str) -> np.ndarray:
    """What each channel's 256 values become."""
    if dtype == "uint8":
        return np.tile(np.arange(256, dtype=np.uint8), (3, 1))
    return as_type((np.arange(256, dtype=np.float32) / 255 - mean[:, None]) / std[:, None], dtype)


@kernel
def convert(images: Images, table: _Words, channels_last: bool, out: _Words) -> None:
    """out = table[channel, pixel], which serves any type and any normalisation."""
    count = images.shape[2] * images.shape[3]
    planes = shaped(images, (len(images), 3, count))
    for i in range(len(images)):
        if channels_last:
            for k in range(count):
                for channel in range(3):
                    out[i, U(3 * k + channel)] = table[channel, planes[i, channel, k]]
        else:
            for channel in range(3):
                for k in range(count):
                    out[i, U(channel * count + k)] = table[channel, planes[i, channel, k]]


@kernel
def normalise(images: Images, statistics: _Floats, out: _Floats) -> None:
    """What `convert` gives for planes of float32, in half the time."""
    count = images.shape[2] * images.shape[3]
    for plane in range(3 * len(images)):
        _normalise_plane(images, plane * count, count, statistics, plane % 3, out)


@instructions
def _normalise_plane(e: Emitter, images: Any, start: Any, count: Any, statistics: Any, channel: Any, out: Any) -> None:
    b = e.builder
    mean, std = (e.load(statistics, b.add(channel, I64(at)), FLOATS.element, 1) for at in (0, 3))
    mean, std = (e.shuffle(statistic, statistic, [0] * 8) for statistic in (mean, std))

    def normalised(at: Any) -> Any:
        values = b.sitofp(b.zext(e.load(images, at, I8, 8), DOUBLE_WORDS), FLOATS)
        if e.has_avx2:  # for bytes this is the division below to the last bit, and much quicker
            rest = b.fmul(values, FLOATS(float(_RECIPROCAL_REST)))
            fractions = e.call("llvm.fma.v8f32", FLOATS, values, FLOATS(float(_RECIPROCAL)), rest)
        else:
            fractions = b.fdiv(values, FLOATS(255.0))
        return b.fdiv(b.fsub(fractions, mean), std)

    for at in (start, b.add(start, b.sub(count, I64(8)))):
        e.store(out, at, normalised(at))
    # Between those two, stores go past the cache, which a batch would leave anyway before it is read.
    address = b.ptrtoint(e.pointer(out, start, I32, 1), I64)
    skipped = b.and_(b.neg(b.lshr(address, I64(2))), I64(7))
    with e.loop(b.lshr(b.sub(count, skipped), I64(3))) as loop:
        at = e.offset(b.add(start, skipped), loop.index, 8)
        store = b.store(normalised(at), e.pointer(out, at, FLOATS, 8), align=32)
        store.set_metadata("nontemporal", b.module.add_metadata([I32(1)]))
    b.fence("seq_cst")
