"""Tells a JPEG whose picture is damaged from one that is only padded or oddly marked."""

import re

import simplejpeg

from imgpack.images.jpeg.segments import ADOBE, FIRST_RESTART, IMAGE_END, NOTES, SCAN, has_four_inks

_SEGMENT = re.compile(rb"\xff([^\x00\xff])(..)", re.DOTALL)  # a marker, and a length that counts itself
_END_OF_CODED_BITS = (*range(FIRST_RESTART, FIRST_RESTART + 8), IMAGE_END)


def jpeg_damage(data: bytes | memoryview) -> str:
    """libjpeg-turbo's complaint about the coded picture, if it has one."""
    data = _with_bare_header(bytes(data))  # it tells only its first complaint
    try:
        simplejpeg.decode_jpeg(data, "CMYK" if has_four_inks(data) else "RGB", min_width=1, min_height=1)
    except ValueError as error:
        _, is_corrupt, complaint = str(error).partition("Corrupt JPEG data: ")
        if is_corrupt and not _is_padding(data, complaint):
            return f"the JPEG is damaged ({complaint}). Get a sound copy, or save it again if it looks right"
    return ""


def _with_bare_header(data: bytes) -> bytes:
    """Without the notes and stray bytes that come before the first scan."""
    kept = [data[:2]]
    at = 2
    while (segment := _SEGMENT.search(data, at)) and segment[1][0] != SCAN:
        at = segment.start(2) + int.from_bytes(segment[2], "big")
        if segment[1][0] not in NOTES or segment[1][0] == ADOBE:
            kept.append(data[segment.start() : at])
    return b"".join([*kept, data[segment.start() :]]) if segment else data


def _is_padding(data: bytes, complaint: str) -> bool:
    """Some cameras write zeros after the coded bits, which change no pixel."""
    if not (stray := re.match(r"(\d+) extraneous bytes before marker 0x(..)", complaint)):
        return False
    count = int(stray[1])
    marker = int(stray[2], 16)
    return marker not in _END_OF_CODED_BITS or bytes(count) + bytes([0xFF, marker]) in data
