"""Captions, wherever they were found, as a field."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from imgpack.dataset import FieldStore
from imgpack.dataset.spill import Spill, taken
from imgpack.errors import DamagedError, ImgpackError, warn
from imgpack.fields import Captions
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.companions import Companions
from imgpack.readers.folders.names import suffix
from imgpack.readers.labels.cells import written_list
from imgpack.readers.labels.numbers import is_blank
from imgpack.readers.labels.text import decoded_text

CAPTION_SUFFIXES = ("txt", "caption")


def read_caption_files(files: Companions, catalogue: ImageCatalogue, encoding: str | None) -> dict[int, list]:
    """Each line of a file is a caption. Where both kinds of file lie together, the commoner is read."""
    counts = Counter(suffix(entry.key) for entry in files.files)
    if not counts:
        raise ImgpackError(
            f"{files.where}: no caption files (.txt or .caption) found. Check the path, or name a table."
        )
    kind = max(CAPTION_SUFFIXES, key=counts.__getitem__)
    other = next(each for each in CAPTION_SUFFIXES if each != kind)
    if 2 * counts[other] > counts[kind]:  # a few may be notes, such as a README
        cause = f"it has .{other} files too, and only its .{kind} files are read"
        warn(f"{files.where}: {cause}. Choose with a pattern, such as '{files.tree.path}/**/*.{other}'.")
    captions = {}
    for image, entry in files.matched(catalogue, "caption", kind).items():
        try:
            captions[image] = decoded_text(files.tree.read_file(entry.key), encoding).split("\n")
        except (ValueError, DamagedError) as error:
            catalogue.reject(image, f"{entry.key} cannot be read: {error}".rstrip("."))
    catalogue.note(f"captions in the .{kind} files of {files.where}", list(captions))
    return captions


def caption_stores(
    name: str, where: str, captions: Iterable[tuple[int, list]], catalogue: ImageCatalogue
) -> dict[str, FieldStore]:
    """Returns each part's field store. `captions` pairs images with cells, which may hold blanks and nested lists."""
    field = Captions(name)
    contents = Spill(field.to_arrow([]).type)
    contents.append([""])  # for every image that has none
    places = np.zeros(len(catalogue), np.int64)
    for image, cell in captions:
        texts = list(_texts(cell))
        places[image] = len(contents) if texts else 0
        contents.append(texts)
    for image in np.flatnonzero(places == 0).tolist():
        catalogue.reject(image, f"it has no {name} in {where}")
    column = contents.finish()
    columns = {part: taken(column, places[own.start : own.stop]).chunk(0) for part, own in catalogue.numbers.items()}
    return {part: FieldStore([field], {name: column}) for part, column in columns.items()}


def _texts(cell: Any) -> Iterator[str]:
    if (cells := written_list(cell)) is not None and all(isinstance(each, str) for each in cells):
        cell = cells  # as pandas saves a list
    if isinstance(cell, list):
        for each in cell:
            yield from _texts(each)
    elif isinstance(cell, str | int | float) and not is_blank(cell) and (text := str(cell).strip()):
        yield text.encode("utf-8", "backslashreplace").decode()  # JSON can spell half a character
