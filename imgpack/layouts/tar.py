"""Ustar members with short names and no time or owner, so that equal input gives equal bytes."""

BLOCK = 512
END = bytes(2 * BLOCK)

_MODE_AND_OWNER = b"0000644\x000000000\x000000000\x00"
_AFTER_CHECKSUM = (b"0" + bytes(100) + b"ustar\x0000").ljust(BLOCK - 156, b"\0")
_FIXED_SUM = sum(_MODE_AND_OWNER) + sum(b" " * 8) + sum(_AFTER_CHECKSUM)


def header(name: str, size: int) -> bytes:
    # Much cheaper than tarfile.TarInfo, which matters with three members for each small image.
    encoded, size_and_time = name.encode("ascii"), b"%011o\x0000000000000\x00" % size
    checksum = b"%06o\0 " % (_FIXED_SUM + sum(encoded) + sum(size_and_time))
    return encoded.ljust(100, b"\0") + _MODE_AND_OWNER + size_and_time + checksum + _AFTER_CHECKSUM


def padding(size: int) -> bytes:
    return bytes(-size % BLOCK)
