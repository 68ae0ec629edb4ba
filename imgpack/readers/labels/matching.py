"""Finds the image that a label table's id stands for."""

import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from imgpack.readers.folders.names import IMAGE_SUFFIXES, suffix


class Match(NamedTuple):
    images: list[int]  # more than one if the id is ambiguous
    depth: int  # how many parts of the path agree


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().replace("\\", "/"))


class Matcher:
    """An id may be the key, its tail (such as the bare name), or a longer path that ends in it; the extension
    may be left off. `keys` pairs each image's key with the folder that it is relative to."""

    def __init__(self, keys: Sequence[tuple[str, str]]) -> None:
        self._keys = keys
        self._by_tail: dict[str, list[int]] = {}
        for image, (_, key) in enumerate(keys):
            parts = _normal(key).split("/")
            for start in range(len(parts)):
                tail = "/".join(parts[start:])
                self._by_tail.setdefault(tail, []).append(image)
                if suffix(tail) in IMAGE_SUFFIXES:
                    self._by_tail.setdefault("\0" + tail.rpartition(".")[0], []).append(image)

    def find(self, cell: Any) -> Match:
        if not isinstance(cell, str | int) or isinstance(cell, bool):
            return Match([], 0)
        parts = [part for part in _normal(str(cell)).split("/") if part not in ("", ".")]
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            found = self._by_tail.get(tail) or self._by_tail.get("\0" + tail, [])
            whole = [image for image in found if self._keys[image][1].count("/") == tail.count("/")]
            if images := whole or (found if start == 0 else []):
                depths = [self._agreeing(parts[:start], self._keys[image][0]) for image in images]
                best = [image for image, depth in zip(images, depths, strict=True) if depth == max(depths)]
                return Match(best, len(parts) - start + max(depths))
        return Match([], 0)

    def find_all(self, cells: Sequence[Any]) -> list[Match]:
        """Where several name one image, those whose paths agree less with its own are for other images."""
        matches, deepest = list(map(self.find, cells)), dict[int, int]()
        for found, depth in matches:
            if len(found) == 1:
                deepest[found[0]] = max(depth, deepest.get(found[0], 0))
        return [Match([], 0) if len(x.images) == 1 and x.depth < deepest[x.images[0]] else x for x in matches]

    @staticmethod
    def _agreeing(parts: list[str], folder: str) -> int:
        pairs = zip(reversed(parts), reversed(folder.split("/")), strict=False)
        return next((i for i, (ours, theirs) in enumerate([*pairs, ("", "/")]) if ours != theirs), 0)
