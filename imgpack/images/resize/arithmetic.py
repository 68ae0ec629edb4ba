"""The inner loops of the resize, in fixed point."""

from typing import Any

from imgpack.kernels.simd import BYTES, DOUBLE_WORDS, I8, I16, I32, I64, WORDS, Emitter, instructions, vector

WEIGHT_BITS = 14  # the most that leaves an int16 room for a cubic filter's weights above 1


def _sums(e: Emitter) -> list[Any]:
    return [e.variable(DOUBLE_WORDS(1 << (WEIGHT_BITS - 1))) for _ in range(4)]


def _accumulate(e: Emitter, total: Any, pixels: Any, weights: Any) -> None:
    e.builder.store(e.builder.add(e.builder.load(total), e.pair_products(pixels, weights)), total)


def _bytes(e: Emitter, sums: list[Any]) -> Any:
    return e.narrow([e.builder.ashr(e.builder.load(total), DOUBLE_WORDS(WEIGHT_BITS)) for total in sums])


@instructions
def repeat_pair(e: Emitter, source: Any, at: Any, target: Any, to: Any) -> None:
    """Two int16s, four times over."""
    pair = e.load(source, at, I16, 2)
    e.store(target, to, e.shuffle(pair, pair, [0, 1] * 4))


@instructions
def filter_8_across(
    e: Emitter, row: Any, at: Any, starts: Any, x: Any, weights: Any, groups: Any, planes: Any, to: Any, pitch: Any
) -> None:
    """Output pixels x to x + 7 of one RGB row, stored as three planes `pitch` apart.

    Each pixel takes `groups` groups of four taps from row[at + starts[x]:], and reads 4 bytes past the last.
    `weights` is laid out [x // 8][group][x % 4][taps 01 or 23][x // 4 % 2][8], the tap pair repeated per channel.
    """
    b, sums = e.builder, _sums(e)
    firsts = [b.add(at, b.load(e.pointer(starts, b.add(x, I64(i)), I64, 1))) for i in range(8)]
    with e.loop(groups) as loop:
        block = e.offset(b.mul(b.mul(x, groups), I64(16)), loop.index, 128)
        for i in range(4):
            pixels = e.join(*(e.load(row, e.offset(firsts[j], loop.index, 12), I8, 16) for j in (i, i + 4)))
            for pair in (0, 1):
                taps = [16 * half + 6 * pair + k for half in (0, 1) for k in (0, 3, 1, 4, 2, 5, 0, 3)]
                spread = e.shuffle(pixels, BYTES(0), [pick for tap in taps for pick in (tap, 32)])
                factors = e.load(weights, b.add(block, I64(32 * i + 16 * pair)), I16, 16)
                _accumulate(e, sums[i], b.bitcast(spread, WORDS), factors)
    rgbx = _bytes(e, sums)
    planar = e.shuffle(rgbx, rgbx, [4 * i + channel for channel in range(4) for i in range(8)])
    for channel in range(3):
        plane = e.shuffle(planar, planar, range(8 * channel, 8 * channel + 8))
        e.store(planes, e.offset(b.add(to, x), pitch, channel), plane)


@instructions
def filter_32_down(e: Emitter, lines: Any, at: Any, offsets: Any, weights: Any, pairs: Any, out: Any, to: Any) -> None:
    """out[to : to + 32] = the sum over 2 * pairs taps of weights[tap] * lines[at + offsets[tap] :][:32]."""
    b, sums = e.builder, _sums(e)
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
    """Interleave the low or high 8 bytes of each 16-byte lane."""
    return e.shuffle(first, second, [lane + 8 * half + i + s for lane in (0, 16) for i in range(8) for s in (0, 32)])
