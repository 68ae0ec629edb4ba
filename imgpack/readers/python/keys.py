"""Keys for the items that have none: a path's end, or a number."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from imgpack.dataset.index import each_key
from imgpack.errors import counted, warn
from imgpack.readers.python.earlier_pack import EarlierPack

_NUMBERED = re.compile(r"([0-9]{9,})\.[a-z0-9]+")
_TRIED = 16  # of the first items, to find where in a pack they may be


def numbered_key(number: int, extension: str) -> str:
    return f"{number:09d}.{extension}"


def keys_of_paths(paths: list[str], marks: np.ndarray, packs: Sequence[EarlierPack]) -> list[str]:
    """Returns each path relative to the folder that holds them all.

    An append may have another common folder, so a file that is already in one of these packs keeps its key from there.
    """
    paths = [path if "://" in path else os.path.abspath(os.path.expanduser(path)) for path in paths]
    paths = [os.path.normpath("/" + path.lstrip("/")) for path in paths]
    known = _packed_keys(paths, marks, packs)
    earlier_folders = {paths[at].removesuffix(key) for at, key in known.items()}
    folder = os.path.commonpath({*map(os.path.dirname, paths), *earlier_folders})
    return [known.get(at) or path[len(folder) :].lstrip("/") for at, path in enumerate(paths)]


def _packed_keys(paths: list[str], marks: np.ndarray, packs: Sequence[EarlierPack]) -> dict[int, str]:
    """Finds the paths that end in a packed sample's key and have the same bytes.

    Returns those keys by position, using each at most once.
    """
    unused = defaultdict(set)  # keys, by mark
    for key, mark in _keys_and_marks(packs):
        unused[mark].add(key)
    known = {}
    for at, (path, mark) in enumerate(zip(paths, marks.tolist(), strict=True)):
        if keys := unused.get(mark):
            ends = (path[slash + 1 :] for slash, letter in enumerate(path) if letter == "/")
            if end := next(filter(keys.__contains__, ends), None):
                known[at] = end
                keys.remove(end)
    return known


def _keys_and_marks(packs: Sequence[EarlierPack]) -> Iterator[tuple[str, int]]:
    for pack in packs:
        index = pack.index
        marks = mark_of(index["source_size"].to_numpy(), index["source_crc"].to_numpy())
        yield from zip(each_key(index["key"]), marks.tolist(), strict=True)


def first_number(places: np.ndarray, marks: np.ndarray, packs: Sequence[EarlierPack], path: str) -> int:
    """The number of the item at place 0, in an append to these packs.

    Items that are in the pack already, in their order, get the numbers that they have there: so a source that has
    grown, or an append that is run twice, repeats no sample. Any others come after the pack's own. A mark is an
    image's size and checksum.
    """
    packed = {int(match[1]): mark for key, mark in _keys_and_marks(packs) if (match := _NUMBERED.fullmatch(key))}
    firsts = dict(zip(marks[:_TRIED].tolist(), places.tolist(), strict=False))
    starts = Counter(number - firsts[mark] for number, mark in packed.items() if mark in firsts)
    for start, _ in starts.most_common(_TRIED):
        agree = [
            packed[at] == mark
            for at, mark in zip((places + start).tolist(), marks.tolist(), strict=True)
            if at in packed
        ]
        if start >= 0 and 2 * sum(agree) > len(agree):
            return start
    if known := int(np.isin(marks, list(packed.values())).sum()):
        cause = f"{counted(known, 'item')} of those appended seem to be images that the pack has already"
        warn(f"{path}: {cause}. Give each item a key, so that an append can tell which are new.")
    dropped = [int(match[1]) for pack in packs for key in pack.dropped if (match := _NUMBERED.fullmatch(key))]
    return max([*packed, *dropped], default=-1) + 1


def mark_of(sizes: np.ndarray, checksums: np.ndarray) -> np.ndarray:
    return sizes.astype(np.int64) << 32 | checksums
