"""Finds the image that a label table's id stands for."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from imgpack.readers.folders.names import PICTURE_SUFFIXES, suffix

_CAPTION_NUMBER = re.compile(r"(?<=[A-Za-z0-9])#[0-9]{1,3}$")  # Flickr's a.jpg#0
_NUMBER = re.compile(r"0*([0-9]+?)(\.0|\.[A-Za-z][A-Za-z0-9]*)?")  # as an id, or as a file's name


class Match(NamedTuple):
    images: list[int]  # more than one if the id is ambiguous
    depth: int  # how many parts of the path agree


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().replace("\\", "/"))


class Matcher:
    """An id may be the key, its tail (such as the bare name), or a longer path that ends in it; the extension
    may be left off. `keys` pairs each image's key with the folder that it is relative to.

    With `by_number`, an id that names no image may also be the number in a file's name: 12 or 12.0 for 0012.jpg.
    """

    def __init__(self, keys: Sequence[tuple[str, str]], by_number: bool = False) -> None:
        self._keys = keys
        self._by_number: dict[str, list[int]] = {}
        self._by_tail: dict[str, list[int]] = {}
        for image, (_, key) in enumerate(keys):
            parts = _normal(key).split("/")
            if by_number and (number := _NUMBER.fullmatch(parts[-1])):
                self._by_number.setdefault(number[1], []).append(image)
            for start in range(len(parts)):
                tail = "/".join(parts[start:])
                self._by_tail.setdefault(tail, []).append(image)
                if suffix(tail) in PICTURE_SUFFIXES:
                    self._by_tail.setdefault("\0" + tail.rpartition(".")[0], []).append(image)

    def find(self, cell: Any) -> Match:
        if not isinstance(cell, str | int | float) or isinstance(cell, bool):
            return Match([], 0)
        text = _normal(str(cell))
        match = Match([], 0) if isinstance(cell, float) else self._by_path(text)
        if not match.images and "#" in text and suffix(name := _CAPTION_NUMBER.sub("", text)) in PICTURE_SUFFIXES:
            return self._by_path(name)
        if not match.images and self._by_number and (number := _NUMBER.fullmatch(text)):
            return Match(self._by_number.get(number[1], []), 0)
        return match

    def _by_path(self, text: str) -> Match:
        parts = [part for part in text.split("/") if part not in ("", ".")]
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            found = self._by_tail.get(tail) or self._by_tail.get("\0" + tail, [])
            whole = [image for image in found if self._keys[image][1].count("/") == tail.count("/")]
            if images := whole or (found if start == 0 else []):
                depths = [self._agreeing(parts[:start], self._keys[image][0]) for image in images]
                best = [image for image, depth in zip(images, depths, strict=True) if depth == max(depths)]
                return Match(best, len(parts) - start + max(depths))
        return Match([], 0)

    def find_all(self, cells: Sequence[Any], folder: str = "") -> list[Match]:
        """Matches each cell. If several ids match one image, only those with the closest paths keep it.

        An id that fits several images is taken as a path from `folder`, where its table lies.
        """
        matches = list(map(self.find, cells))
        for at, (images, depth) in enumerate(matches):
            if folder and len(images) > 1:
                path = f"{folder}/{_normal(str(cells[at]))}"
                beside = [image for image in self.find(path).images if "/".join(self._keys[image]).startswith(path)]
                matches[at] = Match(beside or images, depth)
        deepest: dict[int, int] = {}
        for found, depth in matches:
            if len(found) == 1:
                deepest[found[0]] = max(depth, deepest.get(found[0], 0))
        return [
            Match([], 0) if len(match.images) == 1 and match.depth < deepest[match.images[0]] else match
            for match in matches
        ]

    @staticmethod
    def _agreeing(parts: list[str], folder: str) -> int:
        pairs = zip(reversed(parts), reversed(folder.split("/")), strict=False)
        return next((i for i, (ours, theirs) in enumerate([*pairs, ("", "/")]) if ours != theirs), 0)
