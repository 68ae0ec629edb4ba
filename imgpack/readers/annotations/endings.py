"""Pairs files whose names differ from their images' in how they end, as `1_mask.png` does from `1_photo.jpg`."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from imgpack.readers.folders.names import endings_of, split_in

_NUMBER = re.compile(r"(?<![^\W_])[0-9]+(?![^\W_])")  # as a word of its own


def shared_ending(keys: Sequence[str]) -> str:
    """The words that all these images' names end in. A number among them would be a part of the image's own name."""
    stems = [posixpath.splitext(key)[0] for key in keys]
    endings = [ending for ending in endings_of(stems[0]) if not _NUMBER.search(ending)] if stems else []
    return next((ending for ending in reversed(endings) if all(stem.endswith(ending) for stem in stems)), "")


def without_ending(key: str, ending: str) -> str:
    stem, extension = posixpath.splitext(key)
    return stem.removesuffix(ending) + extension


def file_endings(names: Iterable[str], keys: Iterable[str], of_images: Collection[str]) -> Counter[str]:
    """Counts, for each ending, the names that are an image's stem plus that ending.

    `of_images` are the endings already removed from the images' keys.
    """
    stems = {posixpath.splitext(posixpath.basename(key))[0] for key in keys}
    splits = set(filter(None, map(split_in, of_images)))
    found: Counter[str] = Counter()
    for name in map(posixpath.basename, names):
        ending = next((each for each in ("", *endings_of(name)) if name.removesuffix(each) in stems), None)
        if ending is not None:
            found[ending] += 1
    # 1_val.png is not the mask of 1_train.jpg.
    return Counter({ending: n for ending, n in found.items() if not splits or split_in(ending) in {None, *splits}})


def around_numbers(keys: Sequence[str]) -> str:
    """A pattern for these names less their extensions, with the words that they all start and end with."""
    stems = [posixpath.splitext(posixpath.basename(key))[0] for key in keys]
    start = re.split("[0-9]", posixpath.commonprefix(stems))[0]
    return f"{start}*{shared_ending([key[key.rfind('/') + 1 + len(start) :] for key in keys])}"
