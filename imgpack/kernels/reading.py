"""Reads a chunk of samples and checks them, letting go of the interpreter lock once for them all.

A kernel here returns whether all went well, and then the parts of a `Ragged`. It gives no cause: its caller reads the
same rows again in Python, which names the sample.
"""

from typing import Any

import numpy as np

from imgpack.kernels.arrays import Integers, Room
from imgpack.kernels.checksums import LONGEST, crc32, crc32c
from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import kernel
from imgpack.kernels.making import empty, zeros
from imgpack.kernels.ragged import Ragged
from imgpack.kernels.ranges import Checksums, Column, FileTable, Paths, Ranges
from imgpack.kernels.simd import load_u16
from imgpack.kernels.syscalls import advise, close, copy_bytes, open_file, read_into, touch, version_of

_CHECKSUM_SIZE = 4  # a cache entry ends with the CRC32C of its name and its bytes
_ZIP_HEADER = 0x04034B50
_ZIP_HEADER_SIZE = 30  # the header comes before a member's name, extra fields and bytes
_ZIP_NAME_SIZE_AT = 26
_ZIP_EXTRA_SIZE_AT = 28


@inline
def _load_u32(data: np.ndarray, at: int) -> int:
    return load_u16(data, at) | load_u16(data, at + 2) << 16


@helper
def _laid_out(sizes: np.ndarray, rows: np.ndarray, spare: int) -> Any:
    """Room for the rows, with `spare` bytes after each. False if a row or its size is out of range."""
    starts = zeros(np.int64, (len(rows),))
    ends = zeros(np.int64, (len(rows),))
    total = 0
    for at in range(len(rows)):
        if not (0 <= rows[at] < len(sizes) and 0 <= sizes[rows[at]] < LONGEST):
            return False, empty(np.uint8, (0,)), starts, ends
        starts[at] = total
        ends[at] = total + sizes[rows[at]]
        total = ends[at] + spare
    return True, empty(np.uint8, (total,)), starts, ends


@inline
def _matches(data: np.ndarray, start: int, end: int, checksums: np.ndarray, row: int) -> bool:
    return len(checksums) == 0 or (row < len(checksums) and crc32c(data[start:end], 0) == checksums[row])


@inline
def _has_row(files: FileTable, ranges: Ranges, row: int) -> bool:
    is_known = 0 <= row < min(len(ranges.numbers), len(ranges.offsets), len(ranges.sizes))
    return is_known and 0 <= ranges.numbers[row] < len(files.descriptors)


@helper
def _is_unchanged(descriptor: int, versions: np.ndarray, number: int) -> bool:
    size, modified = version_of(descriptor)
    is_known = size >= 0 and 2 * number + 1 < len(versions)
    return is_known and size == versions[2 * number] and modified == versions[2 * number + 1]


@kernel
def read_ranges(files: FileTable, ranges: Ranges, rows: Integers) -> Any:
    is_sound, data, starts, ends = _laid_out(ranges.sizes, rows, 0)
    return is_sound and _read_ranges(files, ranges, rows, data, starts, ends), data, starts, ends


@kernel
def read_ranges_into(files: FileTable, ranges: Ranges, rows: Integers, data: Room, edges: Integers) -> bool:
    """Each row's bytes must fill its room, from one of the edges to the next."""
    return len(edges) == len(rows) + 1 and _read_ranges(files, ranges, rows, data, edges[:-1], edges[1:])


@helper
def _read_ranges(
    files: FileTable, ranges: Ranges, rows: np.ndarray, data: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> bool:
    is_sound = True
    for at in range(len(rows)):
        row = rows[at]
        size = ends[at] - starts[at]
        is_sound = is_sound and _has_row(files, ranges, row) and size == ranges.sizes[row] < LONGEST
        if is_sound and size:
            number = ranges.numbers[row]
            kept = files.descriptors[number]
            descriptor = kept if kept >= 0 else open_file(files.paths, number)
            is_sound = read_into(descriptor, ranges.offsets[row], size, data, starts[at]) == size
            if is_sound and len(files.versions):
                is_sound = _is_unchanged(descriptor, files.versions, number)
            if descriptor != kept:
                close(descriptor)
        is_sound = is_sound and _matches(data, starts[at], ends[at], ranges.checksums, row)
    return is_sound


@kernel
def advise_ranges(files: FileTable, ranges: Ranges, rows: Integers) -> None:
    for row in rows:
        if _has_row(files, ranges, row) and ranges.sizes[row] > 0:
            kept = files.descriptors[ranges.numbers[row]]
            descriptor = kept if kept >= 0 else open_file(files.paths, ranges.numbers[row])
            advise(descriptor, ranges.offsets[row], ranges.sizes[row])
            if descriptor != kept:
                close(descriptor)


@kernel
def read_files(paths: Paths, sizes: Column, checksums: Checksums, rows: Integers) -> Any:
    """Whole files. It asks for a byte more than each should have, to notice one that has grown."""
    is_sound, data, starts, ends = _laid_out(sizes, rows, 1)
    for at in range(len(rows)):
        descriptor = open_file(paths, rows[at]) if is_sound else -1
        if descriptor < 0:
            return False, data, starts, ends
        size = ends[at] - starts[at]
        is_whole = read_into(descriptor, 0, size + 1, data, starts[at]) == size
        close(descriptor)
        is_sound = is_whole and _matches(data, starts[at], ends[at], checksums, rows[at])
    return is_sound, data, starts, ends


@kernel
def advise_files(paths: Paths, rows: Integers) -> None:
    for row in rows:
        descriptor = open_file(paths, row)
        if descriptor >= 0:
            advise(descriptor, 0, 0)
            close(descriptor)


@kernel
def read_entries(paths: Paths, sizes: Column, rows: Integers, opened: int) -> Any:
    """Reads entries of the disk cache. An absent one is left empty; one last used before `opened` is touched."""
    is_sound, data, starts, ends = _laid_out(sizes, rows, _CHECKSUM_SIZE + 1)
    for at in range(len(rows)):
        start, end = starts[at], ends[at]
        descriptor = open_file(paths, rows[at]) if is_sound and start < end else -1
        if descriptor < 0:
            ends[at] = start
            continue
        size = end - start + _CHECKSUM_SIZE
        of_name = crc32c(paths.names[paths.edges[rows[at]] : paths.edges[rows[at] + 1]], 0)
        is_sound = read_into(descriptor, 0, size + 1, data, start) == size
        is_sound = is_sound and crc32c(data[start:end], of_name) == _load_u32(data, end)
        if is_sound and version_of(descriptor)[1] < opened:
            touch(descriptor)
        close(descriptor)
    return is_sound, data, starts, ends


@leaf
def _member_start(data: np.ndarray, start: int, end: int, size: int, name_sum: int, checksum: int) -> int:
    """Where a zip member's bytes start, or -1."""
    name = start + _ZIP_HEADER_SIZE
    if not 0 <= start < name <= end <= data.size or _load_u32(data, start) != _ZIP_HEADER:
        return -1
    extra = name + load_u16(data, start + _ZIP_NAME_SIZE_AT)
    first = extra + load_u16(data, start + _ZIP_EXTRA_SIZE_AT)
    if not 0 <= size <= end - first:
        return -1
    return first if crc32(data[name:extra]) == name_sum and crc32(data[first : first + size]) == checksum else -1


@kernel
def strip_zip_headers(chunk: Ragged, sizes: Column, name_sums: Checksums, sums: Checksums, rows: Integers) -> bool:
    """Narrow each string, which starts at a stored member's header, to the member. The sums are zip's own CRC-32s."""
    if not len(chunk.starts) == len(chunk.ends) == len(rows):
        return False
    for at in range(len(rows)):
        row = rows[at]
        if not 0 <= row < min(len(sizes), len(name_sums), len(sums)):
            return False
        first = _member_start(chunk.data, chunk.starts[at], chunk.ends[at], sizes[row], name_sums[row], sums[row])
        if first < 0:
            return False
        chunk.starts[at] = first
        chunk.ends[at] = first + sizes[row]
    return True


@kernel
def copy_strings(chunk: Ragged, target: Room, starts: Integers) -> None:
    for at in range(min(len(chunk.starts), len(chunk.ends), len(starts))):
        start, end = chunk.starts[at], chunk.ends[at]
        if not (0 <= start <= end <= chunk.data.size and 0 <= starts[at] <= target.size - (end - start)):
            raise IndexError("a string lies outside its buffer")
        copy_bytes(chunk.data, start, end, target, starts[at])
