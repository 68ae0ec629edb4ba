"""The inverse DCT and colour conversion of JPEG, with libjpeg's integer arithmetic and so its exact pixels."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from imgpack.kernels.simd import I8, I16, I32, I64, Emitter, splat

_WORDS, _DOUBLES = ir.VectorType(I16, 16), ir.VectorType(I32, 8)

# The transform multiplies pairs of frequencies, so a block is stored with those side by side: one vector for each
# pair of rows, and in it the columns in this order too. PLACES has the place of each coefficient in zigzag order.
_ORDER = (0, 4, 2, 6, 1, 3, 5, 7)
_ZIGZAG = sorted(np.ndindex(8, 8), key=lambda at: (sum(at), at[0] if sum(at) % 2 else at[1]))
PLACES = np.array([_ORDER.index(v) // 2 * 16 + _ORDER.index(u) * 2 + _ORDER.index(v) % 2 for v, u in _ZIGZAG])

# libjpeg's accurate transform, multiplied out: the weights of frequencies 1, 3, 5 and 7 in the first four samples.
_ODD = (
    (11363, 9633, 6437, 2260),
    (9633, -2259, -11362, -6436),
    (6437, -11362, 2261, 9633),
    (2260, -6436, 9633, -11363),
)


def _weigh(e: Emitter, pairs: Any, first: int, second: int) -> Any:
    return e.pair_products(e.builder.bitcast(pairs, _WORDS), _WORDS([first, second] * 8))


def _transform(e: Emitter, pairs: list[Any], shift: int, offset: int) -> list[Any]:
    """Eight 8-point transforms, from the four pairs of frequencies to a vector of int32s per sample."""
    b, rounding = e.builder, splat(8, (offset << shift) + (1 << (shift - 1)))
    plus, minus = (b.add(_weigh(e, pairs[0], 8192, sign), rounding) for sign in (8192, -8192))
    wide, narrow = _weigh(e, pairs[1], 10703, 4433), _weigh(e, pairs[1], 4433, -10704)
    even = [b.add(plus, wide), b.add(minus, narrow), b.sub(minus, narrow), b.sub(plus, wide)]
    odd = [b.add(_weigh(e, pairs[2], *row[:2]), _weigh(e, pairs[3], *row[2:])) for row in _ODD]
    samples = [b.add(even[i], odd[i]) for i in range(4)] + [b.sub(even[i], odd[i]) for i in (3, 2, 1, 0)]
    return [b.ashr(sample, splat(8, shift)) for sample in samples]


def _turned(e: Emitter, rows: list[Any]) -> list[Any]:
    """From a vector per row to a vector per pair of columns."""
    packed = [e.builder.bitcast(e.pack(*rows[i : i + 2]), _DOUBLES) for i in range(0, 8, 2)]
    picks = (0, 2, 8, 10, 4, 6, 12, 14)
    upper, lower = ([e.shuffle(packed[i], packed[i + 1], [pick + k for pick in picks]) for k in (0, 1)] for i in (0, 2))
    halves = [[half + i + side for side in (0, 8) for i in range(4)] for half in (0, 4)]
    return [e.shuffle(upper[k], lower[k], half) for half in halves for k in (0, 1)]


@intrinsic
def inverse_dct(_: Any, work: Any, at: Any, predictor: Any, steps: Any, row: Any, out: Any, to: Any, pitch: Any) -> Any:
    """Turn the 64 int16 coefficients at work[at] into 8 x 8 bytes from out[to].

    `predictor` is added to the first, and steps[row : row + 64] multiply them.
    """

    def emit(*call: Any) -> None:
        e = Emitter(*call)
        b, (work, at, predictor, steps, row, out, to, pitch) = e.builder, e.arguments
        pairs = [b.bitcast(e.load(work, b.add(at, I64(32 * i)), I8, 32), _WORDS) for i in range(4)]
        pairs[0] = b.add(pairs[0], b.insert_element(_WORDS([0] * 16), b.trunc(predictor, I16), I32(0)))
        pairs = [b.mul(pair, e.load(steps, b.add(row, I64(16 * i)), I16, 16)) for i, pair in enumerate(pairs)]
        columns = _transform(e, _turned(e, _transform(e, pairs, 11, 0)), 18, 128)
        by_row = [half + 4 * x + y for half in (0, 16) for y in range(4) for x in range(4)]
        left, right = (e.narrow(columns[x : x + 4]) for x in (0, 4))
        left, right = (b.bitcast(e.shuffle(side, side, by_row), _DOUBLES) for side in (left, right))
        for y in (0, 2):
            four = e.shuffle(left, right, [y + half + i + side for half in (0, 4) for i in (0, 1) for side in (0, 8)])
            four = b.bitcast(four, ir.VectorType(I64, 4))
            for i, line in enumerate((y, y + 1, y + 4, y + 5)):
                b.store(b.extract_element(four, I32(i)), e.pointer(out, e.offset(to, pitch, line), I64, 8), align=1)

    return types.void(work, at, predictor, steps, row, out, to, pitch), emit


@intrinsic
def convert_16(_: Any, planes: Any, luma: Any, blue: Any, red: Any, out: Any, to: Any) -> Any:
    """16 pixels from Y, Cb and Cr at three offsets into `planes`, as RGB from out[to]."""

    def emit(*call: Any) -> None:
        e = Emitter(*call)
        b, (planes, *starts, out, to) = e.builder, e.arguments
        y, cb, cr = (b.zext(e.load(planes, at, I8, 16), _WORDS) for at in starts)
        cb, cr = (b.sub(chroma, _WORDS([128] * 16)) for chroma in (cb, cr))
        woven = [
            e.shuffle(cb, cr, [h + 4 * k + i + s for h in (0, 8) for i in range(4) for s in (0, 16)]) for k in (0, 1)
        ]

        def channel(whole: Any, *weights: int) -> Any:  # libjpeg's factors, less their whole part, in 65,536ths
            return b.add(
                whole, e.pack(*(b.ashr(b.add(_weigh(e, w, *weights), splat(8, 32768)), splat(8, 16)) for w in woven))
            )

        red_green = e.pack(channel(b.add(y, cr), 0, 26345), channel(b.sub(y, cr), -22554, 18734))
        blues = channel(b.add(b.add(y, cb), cb), -14942, 0)
        blues = e.pack(blues, blues)
        for first, count in ((0, 16), (16, 8)):  # each half of a vector makes 24 bytes
            picks = [h + (0, 8, 32)[i % 3] + min(i // 3, 7) for h in (0, 16) for i in range(first, first + 16)]
            both = e.shuffle(red_green, blues, picks)
            for half in (0, 1):
                part = e.shuffle(both, both, range(16 * half, 16 * half + count))
                e.store(out, b.add(to, I64(24 * half + first)), part)

    return types.void(planes, luma, blue, red, out, to), emit
