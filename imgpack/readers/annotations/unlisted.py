"""Warns of images that get no objects because they have no row in a table, or no YOLO file."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from imgpack.errors import ImgpackError, MisreadWarning, held_warnings, listed, warn
from imgpack.options import OpenOptions
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.drawings import Drawings
from imgpack.readers.annotations.tables import rows_by_image
from imgpack.readers.folders.names import split_in

_LEAST_FOR_DOUBT = 5  # images
_NOTABLE = 0.05  # of the images; a split is seldom smaller
_MOST_NEIGHBOURS = 8
_FOR_TABLES = (
    "Give each split's table as --annotations, or give this one as --labels too, to take only its images."
    " If they have no objects, give each a row with a blank box"
)
_FOR_YOLO = "Give each split's folder of files as --annotations. If they have no objects, give each an empty file"


def warn_of_unlisted(found: list[Drawings], catalogue: ImageCatalogue, options: OpenOptions) -> None:
    """Images with no objects are common, so this speaks only where something shows that annotations are missing."""
    listed_images = {image for each in found for image in each.objects.keys() - each.unlisted}
    unlisted = set().union(*(each.unlisted for each in found)) - listed_images
    for part, view in catalogue.views.items():
        images = catalogue.wanted_in([part])
        lacking = [image for image in images if image in unlisted]
        if _warn_of_lost_objects(found, part, listed_images, catalogue) or not lacking:
            continue
        drawings = next(each for each in found if lacking[0] in each.unlisted)
        if len(lacking) == len(images):
            evidence: str | None = "Those are all of them"
        elif options.labels:  # the label table has chosen the images
            evidence = None
        elif drawings.path:
            evidence = _evidence_for_table(drawings, part, lacking, catalogue, options)
        else:
            evidence = _evidence_for_yolo([each.folder for each in found if each.folder], part, lacking, catalogue)
        if evidence:
            keys = listed((catalogue.keys[image] for image in lacking), 3)
            missing = f"row in {drawings.name}" if drawings.path else "YOLO file"
            cause = f"{len(lacking):,} of its images ({keys}) have no {missing}, and so no objects"
            warn(f"{view.path}: {cause}. {evidence}. {_FOR_TABLES if drawings.path else _FOR_YOLO}.", MisreadWarning)


def _warn_of_lost_objects(found: list[Drawings], part: str, listed_images: set[int], catalogue: ImageCatalogue) -> bool:
    """Annotations replace all of a pack's objects, and whoever gives a few corrections does not expect that."""
    view = catalogue.views[part]
    first = catalogue.numbers[part].start
    objects = view.fields.object_rows(view.rows())
    had_objects = (np.unique(view.rows()[objects.owners]) + first).tolist() if objects else []
    if losing := [catalogue.keys[image] for image in had_objects if image not in listed_images]:
        names = listed((drawings.name for drawings in found), 3)
        cause = f"the annotations in {names} replace all of its own, but cover only some of its images"
        loss = f"{len(losing):,} of {len(view):,} ({listed(losing, 3)}) lose their objects"
        remedy = "To replace only those of the images that they name, use `imgpack edit --annotations`"
        warn(f"{view.path}: {cause}, so {loss}. {remedy}.", MisreadWarning)
    return bool(losing)


def _evidence_for_yolo(folders: list[str], part: str, lacking: list[int], catalogue: ImageCatalogue) -> str | None:
    """`folders` are those that the user named. A data.yaml's images with no file are backgrounds, however many."""
    images = catalogue.wanted_in([part])
    with_files = {os.path.dirname(catalogue.keys[image]) for image in set(images) - set(lacking)}
    bare = {os.path.dirname(catalogue.keys[image]) for image in lacking} - with_files
    if split_folders := sorted(filter(split_in, bare)):
        return f"No image in {split_folders[0]!r} has one"
    source = catalogue.views[part].path
    split = split_in(os.path.relpath(folders[0], source)) if len(folders) == 1 else None
    if split and split != split_in(os.path.relpath(source, folders[0])):
        return f"The files' path says that they are for the split {split!r} alone"
    are_most = len(lacking) >= _LEAST_FOR_DOUBT and 2 * len(lacking) > len(images)
    return "Those are most of them" if folders and are_most else None


def _evidence_for_table(
    table: Drawings, part: str, lacking: list[int], catalogue: ImageCatalogue, options: OpenOptions
) -> str | None:
    for neighbour in _tables_like(table.path):
        with contextlib.suppress(ImgpackError), held_warnings():
            _, rows = rows_by_image(neighbour, catalogue, [part], options)
            # One with all the images, or with the same ones, is another version of this table.
            if rows and 2 * len(rows.keys() & set(lacking)) > len(rows):
                return f"{os.path.basename(neighbour)} has rows for them"
    if len(lacking) < _LEAST_FOR_DOUBT:
        return None
    share = len(lacking) / len(catalogue.wanted_in([part]))
    split = split_in(table.name)
    source = Path(catalogue.views[part].path)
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
