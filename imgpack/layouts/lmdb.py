"""Walks an LMDB file's main tree (file format 1, 64-bit), to learn where each value lies.

With those offsets a plain read serves a sample: no environment to share across forks, no lock file, no SIGBUS.
"""

import struct
from collections.abc import Iterator

from imgpack.layouts import Read, UnreadFeature

_MAGIC = 0xBEEFC0DE
_FORMAT = 1
_PAGE_HEADER = 16
_BRANCH = 1
_LEAF = 2
_ON_OVERFLOW_PAGES = 1
_SUB_DATABASE = 2
_DUPLICATES = 4
_NO_PAGE = 2**64 - 1
# After the page header: magic, format, page size, then the main tree's entries and root, last page, transaction.
_META = struct.Struct("<16xII16xI44x32xQQQQ")


def is_lmdb(head: bytes) -> bool:
    return struct.pack("<I", _MAGIC) in (head[16:20], head[24:28])


def entries(read: Read, file_size: int, checks_order: bool = False) -> Iterator[tuple[bytes, int, int]]:
    """Key, offset and size of every value, in key order. `read(offset, size)` gives the file's bytes.

    `checks_order` is for keys that sort as bytes. It proves that a search through the branches finds each of them.
    """
    try:
        magic, version, page_size = _META.unpack(read(0, _META.size))[:3]
        if magic != _MAGIC or version != _FORMAT or not 512 <= page_size <= 65536:
            raise UnreadFeature("it is not a 64-bit LMDB file of format 1")
        metas = [_META.unpack(read(at, _META.size)) for at in (0, page_size)]
        if any(meta[:2] != (_MAGIC, _FORMAT) for meta in metas):  # LMDB itself would refuse the file
            raise ValueError("its second header is damaged")
        expected, root = max(metas, key=lambda meta: meta[-1])[3:5]
        pending = [(root, b"")] * (root != _NO_PAGE)  # pages, each with the least key that leads to it
        visited = set()
        found = 0
        last_key = b""
        while pending:
            number, least_key = pending.pop()
            start = number * page_size
            if start + page_size > file_size or start in visited:
                raise ValueError("it is truncated, or its tree is damaged")
            visited.add(start)
            page = read(start, page_size)
            kind, used = struct.unpack_from("<HH", page, 10)
            starts = struct.unpack_from(f"<{max(used - _PAGE_HEADER, 0) // 2}H", page, _PAGE_HEADER)
            nodes = [(at + 8, *struct.unpack_from("<IHH", page, at)) for at in starts]
            if len(set(starts)) < len(starts):
                raise ValueError("a page lists an entry twice")
            keys = [page[at : at + key_size] for at, _, _, key_size in nodes]
            if kind & _BRANCH:
                children = [low | high << 32 for _, low, high, _ in nodes]
                pending += reversed(list(zip(children, [least_key, *keys[1:]], strict=False)))
                continue
            if checks_order and keys:
                if (found and not last_key < least_key <= keys[0]) or keys != sorted(set(keys)):
                    raise ValueError("its keys are out of order")
                last_key = keys[-1]
            for at, size, flags, key_size in nodes if kind & _LEAF else ():
                offset = start + at + key_size
                found = found + 1
                if flags & _ON_OVERFLOW_PAGES:
                    offset = struct.unpack_from("<Q", page, at + key_size)[0] * page_size + _PAGE_HEADER
                elif at + key_size + size > page_size:
                    raise ValueError("an entry runs past its page")
                if offset + size > file_size:
                    raise ValueError("it is truncated")
                if flags & (_SUB_DATABASE | _DUPLICATES):
                    raise UnreadFeature("it has named databases or duplicate keys")
                yield page[at : at + key_size], offset, size
        if found != expected:
            raise ValueError(f"its tree holds {found} entries where its header says {expected}")
    except struct.error as error:
        raise ValueError("it is truncated, or a page is damaged") from error
