"""Word- and vector-wide operations that Numba does not find by itself, written as portable LLVM IR.

Callers keep every access in bounds. Under NUMBA_BOUNDSCHECK=1 each one is checked, as array indexing is.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

WEIGHT_BITS = 14
I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


class _Emitter:
    """The arguments of one intrinsic, and the instructions that several share."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.arguments = [
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else context.cast(builder, value, kind, types.int64)
            for kind, value in zip(signature.args, values, strict=True)
        ]

    def pointer(self, array: Any, index: Any, kind: Any, items: int) -> Any:
        if self.context.enable_boundscheck:
            for edge in (index, self.builder.add(index, I64(items - 1))):
                cgutils.do_boundscheck(self.context, self.builder, edge, array.nitems)
        return self.builder.bitcast(self.builder.gep(array.data, [index]), kind.as_pointer())

    def load(self, array: Any, index: Any, element: Any, items: int) -> Any:
        return self.builder.load(self.pointer(array, index, ir.VectorType(element, items), items), align=1)

    def store(self, array: Any, index: Any, vector: Any) -> None:
        self.builder.store(vector, self.pointer(array, index, vector.type, vector.type.count), align=1)

    def offset(self, base: Any, index: Any, scale: int, extra: int = 0) -> Any:
        return self.builder.add(self.builder.add(base, self.builder.mul(index, I64(scale))), I64(extra))

    def shuffle(self, first: Any, second: Any, picks: Any) -> Any:
        picks = list(picks)
        return self.builder.shuffle_vector(first, second, ir.VectorType(I32, len(picks))(picks))

    def join(self, first: Any, second: Any) -> Any:
        return self.shuffle(first, second, range(2 * first.type.count))

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), values)

    @property
    def has_avx2(self) -> bool:
        return "+avx2" in self.context.codegen().magic_tuple()[2].split(",")

    def sums(self, count: int) -> list[Any]:
        return [cgutils.alloca_once_value(self.builder, _splat(8, 1 << (WEIGHT_BITS - 1))) for _ in range(count)]

    def accumulate(self, total: Any, pixels: Any, weights: Any) -> None:
        """Add the products of neighbouring pairs of 16 int16s to 8 int32s."""
        b = self.builder
        if self.has_avx2:
            pairs = self.call("llvm.x86.avx2.pmadd.wd", ir.VectorType(I32, 8), pixels, weights)
        else:
            wide = b.mul(b.sext(pixels, ir.VectorType(I32, 16)), b.sext(weights, ir.VectorType(I32, 16)))
            pairs = b.add(self.shuffle(wide, wide, range(0, 16, 2)), self.shuffle(wide, wide, range(1, 16, 2)))
        b.store(b.add(b.load(total), pairs), total)

    def narrow(self, sums: list[Any]) -> Any:
        """Four fixed-point sums as 32 clamped bytes: their low halves in order, then their high halves."""
        b = self.builder
        whole = [b.ashr(b.load(total), _splat(8, WEIGHT_BITS)) for total in sums]
        if self.has_avx2:
            words = [self.call("llvm.x86.avx2.packssdw", ir.VectorType(I16, 16), *whole[i : i + 2]) for i in (0, 2)]
            return self.call("llvm.x86.avx2.packuswb", ir.VectorType(I8, 32), *words)
        order = [8 * part + 4 * half + i for half in (0, 1) for part in range(4) for i in range(4)]
        values = self.shuffle(self.join(*whole[:2]), self.join(*whole[2:]), order)
        values = self.call("llvm.smax.v32i32", values.type, values, _splat(32, 0))
        return b.trunc(self.call("llvm.smin.v32i32", values.type, values, _splat(32, 255)), ir.VectorType(I8, 32))


def _splat(count: int, value: int) -> Any:
    return ir.VectorType(I32, count)([value] * count)


@intrinsic
def load_big_endian(_: Any, data: Any, at: Any) -> Any:
    """data[at : at + 8] as one uint64."""

    def emit(*call: Any) -> Any:
        e = _Emitter(*call)
        array, index = e.arguments
        return e.builder.bswap(e.builder.load(e.pointer(array, index, I64, 8), align=1))

    return types.uint64(data, at), emit


@intrinsic
def store_big_endian(_: Any, data: Any, at: Any, value: Any) -> Any:
    def emit(*call: Any) -> None:
        e = _Emitter(*call)
        array, index, word = e.arguments
        e.builder.store(e.builder.bswap(word), e.pointer(array, index, I64, 8), align=1)

    return types.void(data, at, value), emit


@intrinsic
def copy_until_ff(_: Any, source: Any, at: Any, target: Any, to: Any) -> Any:
    """Copy 32 bytes, and return how many of them come before the first 0xFF."""

    def emit(*call: Any) -> Any:
        e = _Emitter(*call)
        b, (source, at, target, to) = e.builder, e.arguments
        block = e.load(source, at, I8, 32)
        e.store(target, to, block)
        found = b.bitcast(b.icmp_unsigned("==", block, ir.VectorType(I8, 32)([-1] * 32)), I32)
        return b.zext(b.cttz(found, ir.IntType(1)(0)), I64)

    return types.int64(source, at, target, to), emit


@intrinsic
def filter_8_across(
    _: Any, row: Any, at: Any, starts: Any, x: Any, weights: Any, groups: Any, planes: Any, to: Any, pitch: Any
) -> Any:
    """Output pixels x to x + 7 of one RGB row, stored as three planes `pitch` apart.

    Each pixel takes `groups` groups of four taps from row[at + starts[x]:], and reads 4 bytes past the last.
    `weights` is laid out [x // 8][group][x % 4][taps 01 or 23][x // 4 % 2][8], the tap pair repeated per channel.
    """

    def emit(*call: Any) -> None:
        e = _Emitter(*call)
        b, (row, at, starts, x, weights, groups, planes, to, pitch) = e.builder, e.arguments
        firsts = [b.add(at, b.load(e.pointer(starts, b.add(x, I64(i)), I64, 1))) for i in range(8)]
        sums, zeros = e.sums(4), ir.VectorType(I8, 32)([0] * 32)
        with cgutils.for_range(b, groups) as loop:
            block = e.offset(b.mul(b.mul(x, groups), I64(16)), loop.index, 128)
            for i in range(4):
                pixels = e.join(*(e.load(row, e.offset(firsts[j], loop.index, 12), I8, 16) for j in (i, i + 4)))
                for pair in (0, 1):
                    taps = [16 * half + 6 * pair + k for half in (0, 1) for k in (0, 3, 1, 4, 2, 5, 0, 3)]
                    spread = e.shuffle(pixels, zeros, [pick for tap in taps for pick in (tap, 32)])
                    factors = e.load(weights, b.add(block, I64(32 * i + 16 * pair)), I16, 16)
                    e.accumulate(sums[i], b.bitcast(spread, factors.type), factors)
        rgbx = e.narrow(sums)
        planar = e.shuffle(rgbx, rgbx, [4 * i + channel for channel in range(4) for i in range(8)])
        for channel in range(3):
            plane = e.shuffle(planar, planar, range(8 * channel, 8 * channel + 8))
            e.store(planes, e.offset(b.add(to, x), pitch, channel), plane)

    return types.void(row, at, starts, x, weights, groups, planes, to, pitch), emit


@intrinsic
def filter_32_down(_: Any, lines: Any, at: Any, offsets: Any, weights: Any, pairs: Any, out: Any, to: Any) -> Any:
    """out[to : to + 32] = the sum over 2 * pairs taps of weights[tap] * lines[at + offsets[tap] :][:32]."""

    def emit(*call: Any) -> None:
        e = _Emitter(*call)
        b, (lines, at, offsets, weights, pairs, out, to) = e.builder, e.arguments
        sums, zeros = e.sums(4), ir.VectorType(I8, 32)([0] * 32)
        with cgutils.for_range(b, pairs) as loop:
            taps = [e.offset(I64(0), loop.index, 2, extra) for extra in (0, 1)]
            upper, lower = (e.load(lines, b.add(at, b.load(e.pointer(offsets, t, I64, 1))), I8, 32) for t in taps)
            pair = b.bitcast(e.load(weights, taps[0], I16, 2), ir.VectorType(I32, 1))
            factors = b.bitcast(e.shuffle(pair, pair, [0] * 8), ir.VectorType(I16, 16))
            for part in (0, 1):
                woven = _unpack(e, upper, lower, part)
                for half in (0, 1):
                    words = b.bitcast(_unpack(e, woven, zeros, half), factors.type)
                    e.accumulate(sums[2 * part + half], words, factors)
        e.store(out, to, e.narrow(sums))

    return types.void(lines, at, offsets, weights, pairs, out, to), emit


def _unpack(e: _Emitter, first: Any, second: Any, half: int) -> Any:
    """Interleave the low or high 8 bytes of each 16-byte lane."""
    return e.shuffle(first, second, [lane + 8 * half + i + s for lane in (0, 16) for i in range(8) for s in (0, 32)])
