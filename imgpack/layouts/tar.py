"""Writes ustar members with no time or owner, so that equal input gives equal bytes. Reads ustar, GNU and pax."""

from collections.abc import Iterator
from typing import NamedTuple

from imgpack.layouts import Read

BLOCK = 512
END = bytes(2 * BLOCK)

_MODE_AND_OWNER = b"0000644\x000000000\x000000000\x00"
_AFTER_CHECKSUM = (b"0" + bytes(100) + b"ustar\x0000").ljust(BLOCK - 156, b"\0")
_FIXED_SUM = sum(_MODE_AND_OWNER) + sum(b" " * 8) + sum(_AFTER_CHECKSUM)


def header(name: str, size: int) -> bytes:
    # Much cheaper than tarfile.TarInfo, which matters with three members for each small image.
    encoded = name.encode("ascii")
    size_and_time = b"%011o\x0000000000000\x00" % size
    checksum = b"%06o\0 " % (_FIXED_SUM + sum(encoded) + sum(size_and_time))
    return encoded.ljust(100, b"\0") + _MODE_AND_OWNER + size_and_time + checksum + _AFTER_CHECKSUM


def padding(size: int) -> bytes:
    return bytes(-size % BLOCK)


FILE = b"0"
FOLDER = b"5"
HARD_LINK = b"1"
SYMBOLIC_LINK = b"2"
SPARSE = b"S"
_LONG_NAMES = {b"L": b"path", b"K": b"linkpath"}
_MOST_EXTENDED = 1 << 20


class Member(NamedTuple):
    name: str
    kind: bytes
    offset: int
    size: int
    link: str


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's form for 8 GiB and more
        return int.from_bytes(field[1:], "big")
    digits = field.partition(b"\0")[0].strip() or b"0"
    return -1 if digits.strip(b"01234567") else int(digits, 8)


def is_header(block: bytes) -> bool:
    total = sum(block[:BLOCK].translate(None, b"\0"))  # most bytes are zeros, and are quicker removed than added
    return len(block) >= BLOCK and _number(block[148:156]) == total - sum(block[148:156]) + 256


def _pax_fields(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while at < len(data):
        digits = data[at : at + 20].partition(b" ")[0]
        if not digits.isdigit() or not len(digits) + 2 < int(digits) <= len(data) - at:
            raise ValueError("a pax header is malformed")
        name, _, value = data[at + len(digits) + 1 : at + int(digits) - 1].partition(b"=")
        yield name, value
        at += int(digits)


def members(read: Read, file_size: int) -> Iterator[Member]:
    """Yields every member. Unlike tarfile, it never mistakes truncation or a damaged header for the archive's end.

    Where the size is not known, `file_size` may be too great, if `read` gives fewer bytes at the end.
    """
    at = 0
    extended = dict[bytes, bytes]()
    while True:
        if at + BLOCK > file_size:
            raise ValueError("it is truncated")
        block = read(at, BLOCK)
        if block == END[:BLOCK]:
            # More may follow: archives get joined with cat, and a zeroed header must not hide the rest.
            rest = read(at, min(file_size - at, 64 * BLOCK))
            zeros = len(rest) - len(rest.lstrip(b"\0"))
            at += zeros // BLOCK * BLOCK
            if at + BLOCK > file_size or (zeros == len(rest) and len(read(at, BLOCK)) < BLOCK):
                return
            continue
        kind = block[156:157]
        size = _number(block[124:136])
        if not is_header(block) or size < 0 or not extended.get(b"size", b"0").isdigit():
            raise ValueError(f"there is no valid header at byte {at}")
        is_extension = kind in b"xgLK"
        if kind in b"123456":  # links, devices and folders have no content
            size = 0
        elif not is_extension:
            size = int(extended.get(b"size", size))
        at += BLOCK
        if at + size > file_size or (is_extension and size > _MOST_EXTENDED):
            raise ValueError(f"it is truncated, or the header at byte {at - BLOCK} gives a false size")
        if kind == b"x":
            extended.update(_pax_fields(read(at, size)))
        elif kind in _LONG_NAMES:
            extended[_LONG_NAMES[kind]] = read(at, size).partition(b"\0")[0]
        elif not is_extension:
            yield _member(block, extended, at, size)
            extended = {}
        at += size + -size % BLOCK


def _member(block: bytes, extended: dict[bytes, bytes], offset: int, size: int) -> Member:
    name, link, prefix = (field.partition(b"\0")[0] for field in (block[:100], block[157:257], block[345:500]))
    if prefix and block[257:263] == b"ustar\0":
        name = prefix + b"/" + name
    name = extended.get(b"GNU.sparse.name", extended.get(b"path", name))
    link = extended.get(b"linkpath", link)
    kind = SPARSE if extended and any(field.startswith(b"GNU.sparse") for field in extended) else block[156:157]
    if kind in b"\x0007":
        kind = FOLDER if name.endswith(b"/") else FILE
    return Member(name.decode("utf-8", "surrogateescape"), kind, offset, size, link.decode("utf-8", "surrogateescape"))
