"""The inner loops of the resize, in fixed point."""

import contextlib
from typing import Any

from imgpack.kernels.simd import BYTES, DOUBLE_WORDS, I8, I16, I32, I64, WORDS, Emitter, instructions, vector

WEIGHT_BITS = 14  # the most bits with which an int16 can still hold a cubic filter's weights above 1


def _sums(e: Emitter) -> list[Any]:
    return [e.variable(DOUBLE_WORDS(1 << (WEIGHT_BITS - 1))) for _ in range(4)]


def _accumulate(e: Emitter, total: Any, pixels: Any, weights: Any) -> None:
    e.builder.store(e.builder.add(e.builder.load(total), e.pair_products(pixels, weights)), total)


def _bytes(e: Emitter, sums: list[Any]) -> Any:
    return e.narrow([e.builder.ashr(e.builder.load(total), DOUBLE_WORDS(WEIGHT_BITS)) for total in sums])


@instructions
def repeat_pair(e: Emitter, source: Any, at: Any, target: Any, to: Any) -> None:
    """Copies a pair of int16s to `target`, repeated four times."""
    pair = e.load(source, at, I16, 2)
    e.store(target, to, e.shuffle(pair, pair, [0, 1] * 4))


def _filter_across(known_pairs: int | None) -> Any:
    """Makes a horizontal filter. If the number of pairs of taps is known, the filter needs no loop."""

    def emit(
        e: Emitter, row: Any, at: Any, starts: Any, x: Any, weights: Any, groups: Any, planes: Any, to: Any, pitch: Any
    ) -> None:
        """Computes the output pixels x to x + 15 of one RGB row, and stores them in three planes `pitch` apart.

        Each pixel takes `groups` groups of four taps from row[at + starts[x]:], and reads 4 bytes past the last.
        `weights` is laid out [x // 16][group][taps 01 or 23][x % 8][x // 8 % 2][8], the tap pair repeated per channel.
        """
        b = e.builder
        halves = []
        for first in (0, 4):  # a vector holds two pixels that are 8 apart
            sums = _sums(e)
            with contextlib.nullcontext() if known_pairs else e.loop(groups) as loop:
                group = loop.index if loop else I64(0)
                block = e.offset(b.mul(b.mul(x, groups), I64(16)), group, 256)
                for i, total in enumerate(sums, first):
                    offsets = (b.load(e.pointer(starts, b.add(x, I64(j)), I64, 1)) for j in (i, i + 8))
                    loads = (e.load(row, b.add(e.offset(at, group, 12), offset), I8, 16) for offset in offsets)
                    pixels = e.join(*loads)
                    for pair in range(known_pairs or 2):
                        factors = e.load(weights, b.add(block, I64(128 * pair + 16 * i)), I16, 16)
                        _accumulate(e, total, _pair_of_taps(e, pixels, pair), factors)
            halves.append(_bytes(e, sums))
        places = [32 * (pixel // 4 % 2) + 16 * (pixel // 8) + 4 * (pixel % 4) for pixel in range(16)]
        low, high = halves
        red_green = e.shuffle(low, high, [place + channel for channel in (0, 1) for place in places])
        blue = e.shuffle(low, high, [place + 2 for place in places])
        red, green = (e.shuffle(red_green, red_green, range(start, start + 16)) for start in (0, 16))
        for channel, plane in enumerate((red, green, blue)):
            e.store(planes, e.offset(b.add(to, x), pitch, channel), plane)

    return instructions(emit)


def _pair_of_taps(e: Emitter, pixels: Any, pair: int) -> Any:
    """Picks two of the four RGB pixels in each half of a vector, as int16s interleaved channel by channel."""
    taps = [16 * half + 6 * pair + k for half in (0, 1) for k in (0, 3, 1, 4, 2, 5, 0, 3)]
    return e.builder.bitcast(e.shuffle(pixels, BYTES(0), [pick for tap in taps for pick in (tap, 32)]), WORDS)


filter_2_taps_across, filter_4_taps_across, filter_any_taps_across = map(_filter_across, (1, 2, None))


@instructions
def filter_32_down(e: Emitter, lines: Any, at: Any, offsets: Any, weights: Any, pairs: Any, out: Any, to: Any) -> None:
    """out[to : to + 32] = the sum over 2 * pairs taps of weights[tap] * lines[at + offsets[tap] :][:32]."""
    b = e.builder
    sums = _sums(e)
    with e.loop(pairs) as loop:
        taps = [e.offset(I64(0), loop.index, 2, extra) for extra in (0, 1)]
        upper, lower = (e.load(lines, b.add(at, b.load(e.pointer(offsets, t, I64, 1))), I8, 32) for t in taps)
        pair = b.bitcast(e.load(weights, taps[0], I16, 2), vector(I32, 1))
        factors = b.bitcast(e.shuffle(pair, pair, [0] * 8), WORDS)
        for part in (0, 1):
            woven = _unpack(e, upper, lower, part)
            for half in (0, 1):
                words = b.bitcast(_unpack(e, woven, BYTES(0), half), WORDS)
                _accumulate(e, sums[2 * part + half], words, factors)
    e.store(out, to, _bytes(e, sums))


def _unpack(e: Emitter, first: Any, second: Any, half: int) -> Any:
    """Interleaves the low or high 8 bytes of each 16-byte lane of two vectors."""
    of_first = [lane + 8 * half + i for lane in (0, 16) for i in range(8)]
    # A shuffle numbers the second vector's bytes from 32.
    return e.shuffle(first, second, [index for byte in of_first for index in (byte, byte + 32)])
