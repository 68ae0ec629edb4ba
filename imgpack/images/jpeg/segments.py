"""Splits a JPEG into its segments, in plain Python. `header.py` does the part of this that loading needs."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# The byte after 0xFF that says what a segment is.
BASELINE_FRAME = 0xC0
EXTENDED_FRAME = 0xC1
PROGRESSIVE_FRAME = 0xC2
HUFFMAN_TABLES = 0xC4
FIRST_RESTART = 0xD0
IMAGE_START = 0xD8
IMAGE_END = 0xD9
SCAN = 0xDA
QUANT_TABLES = 0xDB
RESTART_INTERVAL = 0xDD
JFIF = 0xE0
EXIF = 0xE1
ADOBE = 0xEE
LAST_APPLICATION = 0xEF
COMMENT = 0xFE
NOTES = (*range(JFIF, LAST_APPLICATION + 1), COMMENT)
_NO_FRAMES = (HUFFMAN_TABLES, 0xC8, 0xCC)  # among the frames' numbers
_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd7\xff])")  # but not a restart, which belongs to the coded bits


class Segment(NamedTuple):
    marker: int
    payload: bytes
    after: bytes = b""  # up to the next marker: a scan's coded bits, or all that follows the image's end

    def to_bytes(self) -> bytes:
        length = b"" if self.marker == IMAGE_END else (len(self.payload) + 2).to_bytes(2, "big")
        return b"".join((bytes((0xFF, self.marker)), length, self.payload, self.after))


def segments_of(data: bytes) -> Iterator[Segment]:
    """Yields the segments after the start-of-image marker. Stray bytes between them are dropped."""
    match = _MARKER.search(data, 2)
    while match and (marker := match[1][0]) != IMAGE_END:
        start = match.end()
        end = start + max(int.from_bytes(data[start : start + 2], "big"), 2)
        match = _MARKER.search(data, end)
        next_marker_at = match.start() if match else len(data)
        after = data[end:next_marker_at] if marker == SCAN else b""
        yield Segment(marker, data[start + 2 : end], after)
    if match:
        yield Segment(IMAGE_END, b"", data[match.end() :])


def frame_in(data: bytes) -> Segment:
    """The frame segment, of any kind, even one that is not Huffman-coded. Its payload is empty if there is none."""
    for segment in segments_of(data):
        if segment.marker & 0xF0 == BASELINE_FRAME and segment.marker not in _NO_FRAMES:
            return segment
    return Segment(0, b"")


def has_four_inks(data: bytes) -> bool:
    return frame_in(data).payload[5:6] == b"\4"


def has_several_scans(data: bytes) -> bool:
    """Whether it is Huffman-coded, and progressive or with a scan for each component."""
    marker, frame, _ = frame_in(data)
    if marker not in (BASELINE_FRAME, EXTENDED_FRAME):
        return marker == PROGRESSIVE_FRAME
    for segment in segments_of(data):
        if segment.marker == SCAN:
            return segment.payload[:1] < frame[5:6]  # the first scan has fewer components than the frame
    return False
