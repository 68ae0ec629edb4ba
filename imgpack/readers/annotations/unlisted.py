"""Doubts about images that get no objects because a table of boxes has no row for them."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from imgpack.errors import ImgpackError, MisreadWarning, held_warnings, listed, warn
from imgpack.options import OpenOptions
from imgpack.readers.annotations.drawings import Drawings
from imgpack.readers.annotations.gallery import Gallery
from imgpack.readers.annotations.tables import rows_by_image
from imgpack.readers.folders.names import split_in

_LEAST_FOR_DOUBT = 5  # images
_NOTABLE = 0.05  # of the images; a split is seldom smaller
_MOST_NEIGHBOURS = 8


def warn_of_unlisted(found: list[Drawings], gallery: Gallery, options: OpenOptions) -> None:
    """Images with no objects are common, so this speaks only where something shows that rows are missing."""
    tables = [drawings for drawings in found if drawings.without_row]
    listed_images = {image for each in found for image in each.objects.keys() - each.without_row - each.without_file}
    unlisted = set().union(*(table.without_row for table in tables)) - listed_images
    for part, view in gallery.views.items():
        images = gallery.wanted_in([part])
        lacking = [image for image in images if image in unlisted]
        if not lacking:
            continue
        table = next(each for each in tables if lacking[0] in each.without_row)
        if len(lacking) == len(images):
            evidence: str | None = "Those are all of them"
        elif options.labels:  # which has chosen the images
            evidence = None
        else:
            evidence = _evidence(table, part, lacking, gallery, options)
        if evidence:
            keys = listed((gallery.keys[image] for image in lacking), 3)
            cause = f"{len(lacking):,} of its images ({keys}) have no row in {table.name}, and so no objects"
            remedy = (
                "Give each split's table as --annotations, or give this one as --labels too, to take only its images."
                " If they have no objects, give each a row with a blank box"
            )
            warn(f"{view.path}: {cause}. {evidence}. {remedy}.", MisreadWarning)


def _evidence(table: Drawings, part: str, lacking: list[int], gallery: Gallery, options: OpenOptions) -> str | None:
    for neighbour in _tables_like(table.path):
        with contextlib.suppress(ImgpackError), held_warnings():
            _, rows = rows_by_image(neighbour, gallery, [part], options)
            # One with all the images, or with the same ones, is another version of this table.
            if rows and 2 * len(rows.keys() & set(lacking)) > len(rows):
                return f"{os.path.basename(neighbour)} has rows for them"
    if len(lacking) < _LEAST_FOR_DOUBT:
        return None
    share = len(lacking) / len(gallery.wanted_in([part]))
    split = split_in(table.name)
    source = Path(gallery.views[part].path)
    shared = Path(os.path.abspath(table.path)).parents
    own_folders = [source, *(folder for folder in source.parents if folder not in shared)]
    is_source_a_split = any(split_in(folder.name) for folder in own_folders)
    if share >= _NOTABLE and split and not is_source_a_split:
        return f"Its name says that it is for the split {split!r} alone"
    return "Those are most of them" if share > 0.5 else None


def _tables_like(path: str) -> Iterator[str]:
    """Files beside this one that have the same extension and the same header."""
    own = Path(path)
    with contextlib.suppress(OSError):
        neighbours = sorted(file for file in own.parent.iterdir() if file.suffix == own.suffix and file != own)
        yield from (str(file) for file in neighbours[:_MOST_NEIGHBOURS] if _first_line(file) == _first_line(own))


def _first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(1 << 12).strip()
