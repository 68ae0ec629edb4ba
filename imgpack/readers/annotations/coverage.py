"""Doubts about images that get no objects because no YOLO file speaks of them. They may be another split's."""

import os
import posixpath

from imgpack.errors import MisreadWarning, listed, warn
from imgpack.readers.annotations.drawings import Drawings
from imgpack.readers.annotations.gallery import Gallery
from imgpack.readers.folders.names import split_in


def warn_of_uncovered(found: list[Drawings], gallery: Gallery) -> None:
    folders = [drawings.folder for drawings in found if drawings.folder]
    covered = {image for drawings in found for image in drawings.objects.keys() - drawings.without_file}
    without_file = set().union(*(drawings.without_file for drawings in found)) - covered
    for part, view in gallery.views.items():
        images = gallery.wanted_in([part])
        if not (lacking := [gallery.keys[image] for image in images if image in without_file]):
            continue
        if len(lacking) == len(images):
            cause = "no image has a YOLO file, so none has objects"
            warn(f"{view.path}: {cause}. Check where those are.", MisreadWarning)
            continue
        with_files = {posixpath.dirname(gallery.keys[image]) for image in images if image in covered}
        is_a_split_bare = any(map(split_in, set(map(posixpath.dirname, lacking)) - with_files))
        are_for_a_split = len(folders) == 1 and _names_another_split(folders[0], view.path)
        are_most_bare = bool(folders) and 2 * len(lacking) > len(images)
        if is_a_split_bare or are_for_a_split or are_most_bare:
            cause = f"{len(lacking):,} of its {len(images):,} images ({listed(lacking, 3)}) have no YOLO file"
            remedy = "If they are another split's, give its files as --annotations too; if not, give them empty files"
            warn(f"{view.path}: {cause}, and so no objects. {remedy}.", MisreadWarning)


def _names_another_split(files: str, images: str) -> bool:
    """Whether the path of the files speaks of a split, where it differs from that of the images, and that does not."""
    return split_in(os.path.relpath(files, images)) not in (None, split_in(os.path.relpath(images, files)))
