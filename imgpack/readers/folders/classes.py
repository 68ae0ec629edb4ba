"""Tells which of a tree's folders are its classes, and numbers them."""

import posixpath
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from imgpack.dataset import View
from imgpack.errors import ImgpackError, warn
from imgpack.fields import MAX_NUMBERED_CLASSES, is_number
from imgpack.options import INNERMOST, OpenOptions
from imgpack.readers.folders import misfits
from imgpack.readers.folders.hints import Hints
from imgpack.readers.folders.listing import Listing, to_view
from imgpack.readers.folders.names import SPLITS, is_a_store, suggests_a_container
from imgpack.readers.remedies import Trials


class _ClassFolders(NamedTuple):
    layout: str
    class_of: dict[str, str]  # for each folder that holds images of a class
    empty: Collection[str] = ()  # folders that take a number all the same, as in torchvision


def label_by_folder(
    listings: dict[str, Listing], options: OpenOptions, known: Collection[str], trials: Trials
) -> dict[str, View]:
    """Labels the splits of one tree by their folders, with one class list.

    The `known` names are certain to be classes.
    """
    first = next(iter(listings.values()))
    path = first.tree.path if len(listings) > 1 else first.path
    hints = None
    if options.class_depth:
        found = {name: _at_depth(listing, options.class_depth) for name, listing in listings.items()}
    elif options.numeric_classes:
        found = {name: _top_folders(*_inside_wrappers(listing)) for name, listing in listings.items()}
    else:
        in_splits = [listing.filled_folders() for listing in listings.values()]
        settled = {*known, *(name for folders in in_splits if len(folders) > 1 for name in folders)}
        hints = None if options.has_fields else Hints(first, trials, options.encoding)
        found = {name: _guessed(listing, known, settled, hints) for name, listing in listings.items()}
    classes = _numbered(path, list(found.values()), options)
    stores = (name for name in classes if is_a_store(name) and name not in known)
    if options.class_depth == INNERMOST and (store := next(stores, None)) is not None:
        cause = f"{store!r} becomes a class, but is named as a place for pictures"
        warn(f"{path}: {cause}. Give the folder that holds only the classes; --classes confirms them.")
    are_confirmed = classes and options.classes is not None
    if hints and not are_confirmed and (hint := hints.annotations):
        if not classes:
            warn(f"{path}: it gets no labels. {hint.text} Or give --labels, or --no-labels to confirm.")
        elif hint.is_sure:
            warn(f"{path}: only its folders give labels. {hint.text} Or give --class-depth to confirm the folders.")
    return {name: to_view(listings[name], folders.layout, folders.class_of, classes) for name, folders in found.items()}


def seems_labelled(listing: Listing) -> bool:
    """Whether its top folders could only be taken for classes."""
    folders = listing.filled_folders()
    are_words = not any(len(name) < 2 or is_number(name) or suggests_a_container(name) for name in folders)
    return len(folders) > 1 and are_words and not misfits.doubt_about(listing)


def _at_depth(listing: Listing, depth: int) -> _ClassFolders:
    folders = [folder for folder in listing.by_folder if folder]
    if depth == INNERMOST:
        class_of = {folder: posixpath.basename(folder) for folder in folders}
        return _ClassFolders("the innermost folders are classes", class_of)
    inner, within = _inside_wrappers(listing, depth - 1)
    if (wrappers := within.count("/")) == depth - 1:
        return _top_folders(inner, within)
    class_of = {folder: name for folder in folders if (name := "/".join(folder.split("/")[wrappers:depth]))}
    return _ClassFolders(f"the first {depth} folders of a path are its class", class_of)


def _inside_wrappers(listing: Listing, most: int | None = None) -> tuple[Listing, str]:
    """Descends through lone wrapper folders. Returns the listing inside them, and the path to it."""
    within = ""
    while within.count("/") != most and len(tops := listing.filled_folders()) == 1:
        inner = listing.under(tops[0])
        if "" in inner.by_folder and not suggests_a_container(tops[0]):
            break
        listing = inner
        within = f"{within}{tops[0]}/"
    return listing, within


def _top_folders(listing: Listing, within: str = "") -> _ClassFolders:
    """Takes the listing's top folders as classes. `within` is the listing's path inside its split."""
    class_of = {within + folder: folder.partition("/")[0] for folder in listing.by_folder if folder}
    if not class_of:
        return _ClassFolders("images" + (f" in {within}, which is no class" if within else " with no folders"), {})
    layout = "a folder for each class" + (f", in {within}" if within else "")
    return _ClassFolders(layout, class_of, set(listing.top_folders()) - set(class_of.values()))


def _guessed(split: Listing, known: Collection[str], settled: set[str], hints: Hints | None) -> _ClassFolders:
    """Guesses the class folders. `settled` includes the other splits' classes, since this split may hold only one."""
    listing = split
    within = ""
    while len(folders := listing.filled_folders()) == 1 and folders[0] not in settled:
        name = folders[0]
        inner = listing.under(folders[0])
        if not is_a_store(name) and _has_fellow_classes(listing, name):
            break
        if not suggests_a_container(name):
            as_class = f"--class-depth {within.count('/') + 1}"
            if "" in inner.by_folder or len(inner.filled_folders()) < 2:
                cause = f"its only folder of images, {name!r}, becomes a class"
                warn(f"{listing.path}: {cause}. If it is just a wrapper, give --no-labels; {as_class} confirms it.")
                break
            cause = f"it holds only {name!r}, so the folders in that become the classes"
            warn(f"{listing.path}: {cause}. Give {inner.path} to confirm it, or {as_class} for one class.")
        listing = inner
        within = f"{within}{name}/"
    if len(folders) > 1 and not set(folders) <= set(known):
        misfits.check_classes(listing, within.count("/"), hints)
    return _top_folders(listing, within)


def _has_fellow_classes(listing: Listing, name: str) -> bool:
    """Whether a lone folder is a class of the train folder beside this one, or has empty folders beside it."""
    with_files = {key.partition("/")[0] for key, _ in listing.skipped}
    train = _train_beside(listing.path)
    trained = [entry.name for entry in train.iterdir() if entry.is_dir()] if train else []
    is_trained = name in trained and (len(trained) > 1 or not suggests_a_container(name))
    return is_trained or bool(set(listing.top_folders()) - with_files - {name})


def _numbered(path: str, found: list[_ClassFolders], options: OpenOptions) -> list[str]:
    """Returns the classes in torchvision's order: sorted as text, with empty folders included."""
    filled = {name for each in found for name in each.class_of.values()}
    if options.classes is not None:  # the user's list gives the numbers later
        return sorted(filled)
    empty = sorted({name for each in found for name in each.empty} - filled)
    if empty:
        remedy = "Such a folder keeps its class number; to drop it, remove it or give --classes."
        warn(f"{path}: no images in {', '.join(empty[:5])}. {remedy}")
    names = sorted((*filled, *empty))
    if options.numeric_classes:
        return _by_value(path, names)
    _warn_if_numeric(path, names)
    if options.class_depth in (None, 1):
        _warn_if_train_differs(path, names)
    return names


def _train_beside(path: str) -> Path | None:
    """If `path` is a val or test folder, returns the train folder beside it."""
    is_other_split = SPLITS.get(Path(path).name.lower(), "train") != "train"
    return train if is_other_split and (train := Path(path).with_name("train")).is_dir() else None


def _warn_if_train_differs(path: str, names: list[str]) -> None:
    if names and (train := _train_beside(path)):
        theirs = sorted(entry.name for entry in train.iterdir() if entry.is_dir() and entry.name[0] not in "._")
        if theirs and theirs != [name for name in names if name[0] != "_"]:
            warn(
                f"{path}: its classes differ from those of {train}, and so do its labels. Give both the same --classes."
            )


def _by_value(path: str, names: list[str]) -> list[str]:
    """The class list in which a folder called 10 is class 10."""
    values = {int(name): name for name in names if is_number(name) and int(name) < MAX_NUMBERED_CLASSES}
    if len(values) < len(names):
        odd = next(name for name in names if name not in values.values())
        cause = f"folder {odd!r} is no class number of its own"
        raise ImgpackError(f"{path}: {cause}. Rename it, or drop --numeric-classes.")
    return [values.get(number, str(number)) for number in range(max(values, default=-1) + 1)]


def _warn_if_numeric(path: str, names: list[str]) -> None:
    if not all(map(is_number, names)):
        return
    if moved := [(label, name) for label, name in enumerate(names) if int(name) != label]:
        label, name = moved[0]
        cause = f"folder names sort as text, as in torchvision, so folder {name!r} gets label {label}"
        warn(f"{path}: {cause}. To use their values, give --numeric-classes.")
