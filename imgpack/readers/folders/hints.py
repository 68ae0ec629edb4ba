"""Says what annotations a tree seems to hold, and the command that reads them."""

import posixpath
import shlex
from collections import Counter

from imgpack.readers.folders import names
from imgpack.readers.folders.listing import Listing

_KINDS = {"json": "COCO", "xml": "Pascal VOC", "txt": "YOLO"}


def command(source: str, *options: str) -> str:
    return f"`{shlex.join(['imgpack', 'pack', source, 'packed', *options])}`"


def annotations_in(whole: Listing) -> str | None:
    """A sentence about annotation files that are named as such, or lie in a folder that is, if any do."""
    keys = [key for key, _ in whole.skipped if not names.is_hidden(key)]
    found = [(place, key) for key in keys if names.suffix(key) in _KINDS and (place := _annotation_place(key))]
    if not found:
        return None
    (place, kind), _ = Counter((place, names.suffix(key)) for place, key in found).most_common(1)[0]
    files = sorted(key for each, key in found if each == place and names.suffix(key) == kind)
    configs = sorted(key for key in keys if names.is_yaml(key) and "/" not in key.removeprefix("../"))
    if kind == "txt" and configs:
        reading = command(_path(whole, configs[0]))
    else:
        given = next((key for key in files if "instances" in key), files[0]) if kind == "json" else place
        reading = command(_pictures(whole, given), "--annotations", _path(whole, given))
    return f"{posixpath.basename(place)!r} holds .{kind} annotations, as in {_KINDS[kind]}, which {reading} reads."


def _annotation_place(key: str) -> str | None:
    """The first folder on its path that speaks of annotations; or a JSON file itself, if it does."""
    parts = key.split("/")
    for depth, name in enumerate(parts[:-1], 1):
        if names.speaks_of_annotations(name):
            return "/".join(parts[:depth])
    return key if names.suffix(key) == "json" and "annot" in parts[-1].lower() else None


def _pictures(whole: Listing, annotations: str) -> str:
    """The folder that the annotations are named for, or else the one that is named as a place for pictures."""
    named = [folder for folder in sorted(whole.by_folder) if folder and posixpath.basename(folder) in annotations]
    likely = named or list(filter(names.is_a_store, whole.filled_folders()))
    return _path(whole, likely[0]) if likely else whole.path


def _path(whole: Listing, key: str) -> str:
    return posixpath.normpath(f"{whole.path}/{key}") if "://" not in whole.path else f"{whole.path}/{key}"
