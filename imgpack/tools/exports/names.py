"""File names for a layout, whose readers pair an image with its annotations by the name less its extension."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator

from imgpack.images import extension
from imgpack.readers.folders.names import IMAGE_SUFFIXES, is_hidden, suffix

_LONGEST_PART = 200  # bytes
_LONGEST_STEM = 800  # bytes
_KEPT_CHARACTERS = 45  # of a name that is made anew; each may take 4 bytes
_SUFFIXES_WRITTEN = IMAGE_SUFFIXES | {"txt", "xml"}  # a folder with one could be in a file's way
_CLASS_LISTS = ("classes", "labels")  # a text file with this stem is not taken for an image's


class Stems:
    """Chooses file stems. A key keeps its own stem if that is safe and free, and otherwise gets an unused one."""

    def __init__(self, keys: dict[str, list[str]], unfit: str, shares_one_folder: bool) -> None:
        self._stems = {split: list(map(_stem_of, own)) for split, own in keys.items()}
        taken: dict[str, set[str]] = defaultdict(set)
        waiting = []
        for split, stems in self._stems.items():
            folder = "" if shares_one_folder else split
            for index, stem in enumerate(stems):
                if _is_safe(stem) and not re.search(unfit, stem) and _folded(stem) not in taken[folder]:
                    taken[folder].add(_folded(stem))
                else:
                    waiting.append((folder, stems, index))
        candidates: dict[tuple[str, str], Iterator[str]] = {}  # kept, since many keys may be the same
        for folder, stems, index in waiting:
            plain = re.sub(r"\W+", "_", stems[index])[-_KEPT_CHARACTERS:].strip("_") or "image"
            tried = candidates.setdefault((folder, plain), _numbered(plain))
            stems[index] = next(each for each in tried if _folded(each) not in taken[folder])
            taken[folder].add(_folded(stems[index]))

    def of(self, split: str, index: int) -> str:
        return self._stems[split][index]


def suffix_for(key: str, data: bytes) -> str:
    """The key's own extension if it matches the content, and otherwise the content's usual one."""
    kind = extension(data)
    return key.rpartition(".")[2] if suffix(key).replace("jpeg", "jpg") == kind else kind


def _stem_of(key: str) -> str:
    return key.rpartition(".")[0] if suffix(key) in IMAGE_SUFFIXES else key


def _numbered(stem: str) -> Iterator[str]:
    return (f"{stem}-{number}" for number in itertools.count(1))


def _folded(stem: str) -> str:
    """Ignores case and Unicode form, as some file systems do when they compare names."""
    return unicodedata.normalize("NFC", stem).casefold()


def _is_safe(stem: str) -> bool:
    if not stem.isprintable() or "\\" in stem or is_hidden(stem) or len(stem.encode()) > _LONGEST_STEM:
        return False
    *folders, name = parts = stem.split("/")
    if any(not part or part[0] == "." or part != part.strip() or len(part.encode()) > _LONGEST_PART for part in parts):
        return False
    return name not in _CLASS_LISTS and not any(suffix(folder) in _SUFFIXES_WRITTEN for folder in folders)
