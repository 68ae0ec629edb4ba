"""The inverse DCT and colour conversion of JPEG, with libjpeg's integer arithmetic and so its exact pixels."""

from typing import Any

import numpy as np

from imgpack.kernels.simd import DOUBLE_WORDS, I8, I16, I32, I64, WORDS, Emitter, instructions, vector

# The transform multiplies pairs of frequencies, so a block is stored with those side by side: one vector for each
# pair of rows, and in it the columns in this order too. PLACES has the place of each coefficient in zigzag order.
_ORDER = (0, 4, 2, 6, 1, 3, 5, 7)
_ZIGZAG = sorted(np.ndindex(8, 8), key=lambda at: (sum(at), at[0] if sum(at) % 2 else at[1]))
PLACES = np.array([_ORDER.index(v) // 2 * 16 + _ORDER.index(u) * 2 + _ORDER.index(v) % 2 for v, u in _ZIGZAG])

# libjpeg's accurate transform, multiplied out, in 8,192ths: the weights of frequencies 2 and 6 in samples 0 and 1,
# and of frequencies 1, 3, 5 and 7 in samples 0 to 3. The other samples follow by symmetry.
_EVEN = ((10703, 4433), (4433, -10704))
_ODD = (
    (11363, 9633, 6437, 2260),
    (9633, -2259, -11362, -6436),
    (6437, -11362, 2261, 9633),
    (2260, -6436, 9633, -11363),
)

# Its transforms to 4 and to 2 samples, likewise.
_EVEN_OF_4 = (15137, -6270)
_ODD_OF_4 = ((20995, 7373, -4926, -4176), (8697, -17799, 11893, -1730))
_ODD_OF_2 = ((29692, -10426, 6967, -5906),)

# A shuffle lists the elements to pick from two vectors, numbered end to end. The next one along is it plus a constant.
_PAIRS_0_AND_2 = np.array([0, 2, 8, 10, 4, 6, 12, 14])  # of four packed rows: each row's pair 0, then each one's pair 2
_LOW_HALVES = np.array([0, 1, 2, 3, 8, 9, 10, 11])
_BY_ROW = np.arange(32).reshape(2, 4, 4).transpose(0, 2, 1).ravel()  # transposes the 4 x 4 bytes in each half
_ROWS_0_1_4_5 = np.array([0, 8, 1, 9, 4, 12, 5, 13])  # each row's left four bytes, then its right four
_CB_CR_PAIRS = np.array([0, 16, 1, 17, 2, 18, 3, 19, 8, 24, 9, 25, 10, 26, 11, 27])  # in the order that packing undoes
_AS_RGB = np.array([start + min(pixel, 7) for pixel in range(11) for start in (0, 8, 32)])  # 8 pixels, then filler


def _weigh(e: Emitter, pairs: Any, first: int, second: int) -> Any:
    return e.pair_products(e.builder.bitcast(pairs, WORDS), WORDS([first, second] * 8))


def _transform(e: Emitter, pairs: list[Any], side: int, shift: int, offset: int) -> list[Any]:
    """Eight 8-point transforms, from the four pairs of frequencies to a vector of int32s for each of `side` samples."""
    shift += {8: 0, 4: 1, 2: 2}[side]
    b = e.builder
    rounding = DOUBLE_WORDS((offset << shift) + (1 << (shift - 1)))
    if side == 8:
        plus, minus = (b.add(_weigh(e, pairs[0], 8192, sign), rounding) for sign in (8192, -8192))
        wide, narrow = (_weigh(e, pairs[1], *weights) for weights in _EVEN)
        even = [b.add(plus, wide), b.add(minus, narrow), b.sub(minus, narrow), b.sub(plus, wide)]
    elif side == 4:
        flat = b.add(_weigh(e, pairs[0], 16384, 0), rounding)
        curve = _weigh(e, pairs[1], *_EVEN_OF_4)
        even = [b.add(flat, curve), b.sub(flat, curve)]
    else:
        even = [b.sub(rounding, _weigh(e, pairs[0], -32768, 0))]  # an int16 cannot be +32768
    rows = {8: _ODD, 4: _ODD_OF_4, 2: _ODD_OF_2}[side]
    odd = [b.add(_weigh(e, pairs[2], *row[:2]), _weigh(e, pairs[3], *row[2:])) for row in rows]
    samples = [*map(b.add, even, odd), *map(b.sub, even[::-1], odd[::-1])]
    return [b.ashr(sample, DOUBLE_WORDS(shift)) for sample in samples]


def _turned(e: Emitter, rows: list[Any]) -> list[Any]:
    """From a vector per row to a vector per pair of columns."""
    packed = [e.builder.bitcast(e.pack(*rows[i : i + 2]), DOUBLE_WORDS) for i in range(0, 8, 2)]
    upper = [e.shuffle(packed[0], packed[1], _PAIRS_0_AND_2 + odd) for odd in (0, 1)]
    lower = [e.shuffle(packed[2], packed[3], _PAIRS_0_AND_2 + odd) for odd in (0, 1)]
    return [e.shuffle(upper[odd], lower[odd], _LOW_HALVES + half) for half in (0, 4) for odd in (0, 1)]


def _inverse_dct(side: int) -> Any:
    def emit(e: Emitter, work: Any, at: Any, dc: Any, factors: Any, out: Any, to: Any, pitch: Any) -> None:
        """Turn the 64 int16 coefficients at work[at] into `side` x `side` bytes from out[to].

        `dc` is added to the first, and the first 64 `factors` multiply them.
        """
        b = e.builder
        unused = [DOUBLE_WORDS(0)] * (8 - side)
        pairs = [b.bitcast(e.load(work, b.add(at, I64(32 * i)), I8, 32), WORDS) for i in range(4)]
        pairs[0] = b.add(pairs[0], b.insert_element(WORDS(0), b.trunc(dc, I16), I32(0)))
        pairs = [b.mul(pair, e.load(factors, I64(16 * i), I16, 16)) for i, pair in enumerate(pairs)]
        rows = _transform(e, pairs, side, shift=11, offset=0)  # 2 of the weights' 13 fractional bits stay for now
        columns = _transform(e, _turned(e, rows + unused), side, shift=18, offset=128) + unused
        left, right = (e.narrow(columns[x : x + 4]) for x in (0, 4))
        left, right = (b.bitcast(e.shuffle(half, half, _BY_ROW), DOUBLE_WORDS) for half in (left, right))
        kind = {8: I64, 4: I32, 2: I16}[side]
        for y in (0, 2):
            four = b.bitcast(e.shuffle(left, right, _ROWS_0_1_4_5 + y), vector(kind, 32 // side))
            for i, line in enumerate((y, y + 1, y + 4, y + 5)):
                if line < side:
                    target = e.pointer(out, e.offset(to, pitch, line), kind, side)
                    b.store(b.extract_element(four, I32(8 // side * i)), target, align=1)

    return instructions(emit)


inverse_dct_8, inverse_dct_4, inverse_dct_2 = map(_inverse_dct, (8, 4, 2))


@instructions
def convert_16(e: Emitter, planes: Any, luma: Any, blue: Any, red: Any, out: Any, to: Any) -> None:
    """16 pixels from Y, Cb and Cr at three offsets into `planes`, as RGB from out[to]."""
    b = e.builder
    y, cb, cr = (b.zext(e.load(planes, at, I8, 16), WORDS) for at in (luma, blue, red))
    cb, cr = (b.sub(chroma, WORDS(128)) for chroma in (cb, cr))
    woven = [e.shuffle(cb, cr, _CB_CR_PAIRS + first) for first in (0, 4)]

    def channel(whole: Any, *weights: int) -> Any:  # libjpeg's factors, less their whole part, in 65,536ths
        rounded = (b.add(_weigh(e, pairs, *weights), DOUBLE_WORDS(32768)) for pairs in woven)
        return b.add(whole, e.pack(*(b.ashr(half, DOUBLE_WORDS(16)) for half in rounded)))

    reds = channel(b.add(y, cr), 0, 26345)  # Y + 1.402 Cr
    greens = channel(b.sub(y, cr), -22554, 18734)  # Y - 0.344 Cb - 0.714 Cr
    blues = channel(b.add(b.add(y, cb), cb), -14942, 0)  # Y + 1.772 Cb
    red_green = e.pack(reds, greens)
    blues = e.pack(blues, blues)
    for first, count in ((0, 16), (16, 8)):  # each half of a vector makes 24 bytes
        picks = _AS_RGB[first : first + 16]
        both = e.shuffle(red_green, blues, [*picks, *(picks + 16)])
        for half in (0, 1):
            e.store(out, b.add(to, I64(24 * half + first)), e.shuffle(both, both, range(16 * half, 16 * half + count)))
