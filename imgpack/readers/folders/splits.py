"""Tells which of a tree's folders are splits and which are classes."""

from pathlib import Path

from imgpack.dataset import View
from imgpack.dataset.manifest import SPLIT_NAMES, WHOLE
from imgpack.errors import ImgpackError, warn
from imgpack.fields import MAX_NUMBERED_CLASSES, check_listed, is_number
from imgpack.options import OpenOptions
from imgpack.readers.folders.listing import SPLITS, Listing, list_tree, to_view
from imgpack.readers.folders.tree import Tree


def open_tree(tree: Tree, options: OpenOptions, classes: list[str] | None) -> dict[str, View]:
    """Its splits, or all of it under WHOLE. `classes` are the user's."""
    whole = list_tree(tree)
    if not whole.images:
        raise ImgpackError(f"{tree.path}: no images found among {len(whole.skipped)} files. Check the path.")
    are_classes = classes is not None and set(whole.filled_folders()) <= set(classes)
    listings = ({} if are_classes else _find_splits(whole)) or {WHOLE: whole}
    # A table replaces the folders' meaning, except in the splits that it leaves alone.
    by_folder = [] if options.labels and WHOLE in listings else [x for x in listings.values() if x.filled_folders()]
    if classes is not None and options.labels is None:
        check_listed(tree.path, [name for x in by_folder for name in x.filled_folders()], classes)
        names = classes
    elif options.numeric_classes:
        names = _by_value(tree.path, _class_folders(by_folder))
    else:
        names = _class_folders(by_folder)
        _warn_if_numeric(tree.path, names)
        _warn_if_train_differs(tree.path, names)
    return {name: to_view(x, names if x in by_folder else None) for name, x in listings.items()}


def _warn_if_train_differs(path: str, names: list[str]) -> None:
    train = Path(path).with_name("train") if Path(path).name.lower() in SPLITS else None
    if names and train and train.is_dir():
        theirs = sorted(entry.name for entry in train.iterdir() if entry.is_dir() and entry.name[0] not in "._")
        if theirs and theirs != [name for name in names if name[0] != "_"]:
            warn(f"{path}: its classes differ from those of {train}, and so do its labels. Give both --classes.")


def _find_splits(listing: Listing) -> dict[str, Listing]:
    """The train, val and test folders, if that is what the tree holds. A class may be called "train", too."""
    filled = listing.filled_folders()
    named = [folder for folder in filled if folder.lower() in SPLITS]
    others = [folder for folder in filled if folder not in named]
    if not named or (others and not any(listing.under(folder).filled_folders() for folder in named) and len(named) < 2):
        return {}
    splits = {SPLITS[folder.lower()]: listing.under(folder) for folder in named}
    if others and len(named) == 1 and all(listing.under(folder).filled_folders() for folder in others):
        return {}  # every class has subfolders, and one is called "train"
    if others or len(splits) < len(named):
        raise ImgpackError(
            f"{listing.path}: its folders ({', '.join(filled[:8])}) could be splits or classes. "
            "Use each split's folder by itself, with --classes to share one class map; or, if they are classes, "
            "list them in --classes."
        )
    first = next(iter(splits.values()))
    first.count_skipped_of(listing, named)
    first.skipped += [(image.key, "images outside the splits") for image in listing.images if "/" not in image.key]
    return {name: splits[name] for name in SPLIT_NAMES if name in splits}


def _class_folders(listings: list[Listing]) -> list[str]:
    """As torchvision numbers them: sorted as text, empty ones included."""
    labelled = [listing for listing in listings if listing.filled_folders()]
    classes = sorted({folder for listing in labelled for folder in listing.top_folders()})
    if empty := sorted(set(classes).difference(*(listing.filled_folders() for listing in labelled))):
        remedy = "Such a folder keeps its class number; to drop it, remove it or give --classes."
        warn(f"{labelled[0].path}: no images in {', '.join(empty[:5])}. {remedy}")
    return classes


def _by_value(path: str, names: list[str]) -> list[str]:
    """The class list in which a folder called 10 is class 10."""
    values = {int(name): name for name in names if is_number(name) and int(name) < MAX_NUMBERED_CLASSES}
    if len(values) < len(names):
        odd = next(name for name in names if name not in values.values())
        cause = f"folder {odd!r} is no class number of its own"
        raise ImgpackError(f"{path}: {cause}. Rename it, or drop --numeric-classes.")
    return [values.get(number, str(number)) for number in range(max(values, default=-1) + 1)]


def _warn_if_numeric(path: str, names: list[str]) -> None:
    if all(map(is_number, names)) and (moved := [(n, name) for n, name in enumerate(names) if int(name) != n]):
        cause = f"folder names sort as text, as in torchvision, so folder {moved[0][1]!r} gets label {moved[0][0]}"
        warn(f"{path}: {cause}. To use their values, give --numeric-classes.")
