"""Lists a tree, and tells whether its folders are splits."""

import os
from collections.abc import Collection

from imgpack.dataset.manifest import SPLIT_NAMES, WHOLE
from imgpack.errors import ImgpackError, warn
from imgpack.options import OpenOptions
from imgpack.readers.folders import misfits
from imgpack.readers.folders.hints import Hints, mask_patterns
from imgpack.readers.folders.leftovers import check_leftovers
from imgpack.readers.folders.listing import Listing, list_tree
from imgpack.readers.folders.names import IMAGE_SUFFIXES, SPLITS, suffix
from imgpack.readers.folders.tree import Tree
from imgpack.readers.remedies import Alternative, Trials, WrongPlaceError


def list_splits(
    tree: Tree, options: OpenOptions, known: Collection[str], claimed: Collection[str], trials: Trials
) -> dict[str, Listing]:
    """Lists the tree by split, or all of it under WHOLE. The `known` names are certain to be classes."""
    whole = list_tree(tree, options, claimed)
    if not whole.images and any(path.startswith(tree.path) and suffix(path) in IMAGE_SUFFIXES for path in claimed):
        raise _all_taken(tree, options, claimed)
    check_leftovers(whole)
    hints = Hints(whole, trials, options.encoding)
    is_settled = options.labels or options.no_labels or options.class_depth or options.numeric_classes or claimed
    are_classes_known = set(whole.filled_folders()) <= set(known)  # also true if there are no folders
    if not (is_settled or are_classes_known):
        misfits.check_for_masks(whole, hints)
    if not is_settled and (among := hints.masks_among_the_images()):
        warn(f"{whole.path}: {among} Or give --no-labels or --class-depth to confirm that they are samples.")
    if are_classes_known:
        return {WHOLE: whole}
    inner = whole  # a label table matches by key, so with a table the keys keep any wrapper folder's name
    while not options.labels and len(folders := inner.filled_folders()) == 1 and folders[0].lower() not in SPLITS:
        if "" in inner.by_folder or folders[0] in known:
            break
        inner = inner.unwrapped(folders[0])
    return _find_splits(inner, None if is_settled else hints) or {WHOLE: whole}


def _all_taken(tree: Tree, options: OpenOptions, claimed: Collection[str]) -> ImgpackError:
    keys = [path[len(tree.path) + 1 :] for path in claimed if path.startswith(tree.path + "/")]
    patterns = mask_patterns(tree.path, [key for key in keys if suffix(key) in IMAGE_SUFFIXES])
    places = (place for place in options.field_places if os.path.abspath(os.path.expanduser(place)) == tree.path)
    where = next(places, tree.path)
    remedy = "Tell them apart with patterns, such as 'data/*.jpg' and 'data/*_mask.png'."
    return WrongPlaceError(where, "all its images are taken as masks or pairs", remedy, map(Alternative, patterns))


def _find_splits(listing: Listing, hints: Hints | None) -> dict[str, Listing]:
    """The train, val and test folders, if that is what the tree holds. A class may be called "train", too."""
    filled = listing.filled_folders()
    named = [folder for folder in filled if folder.lower() in SPLITS]
    others = [folder for folder in filled if folder not in named]
    is_one_of_the_classes = others and len(named) == 1 and not listing.under(named[0]).filled_folders()
    if not named or is_one_of_the_classes:
        return {}
    splits = {SPLITS[folder.lower()]: listing.under(folder) for folder in named}
    if others and len(named) == 1 and all(listing.under(folder).filled_folders() for folder in others):
        return {}  # every class has subfolders, and one is called "train"
    if others or len(splits) < len(named):
        annotations = f"{hints.annotations.text} " if hints and hints.annotations else ""
        raise ImgpackError(
            f"{listing.path}: its folders ({', '.join(filled[:8])}) could be splits or classes. {annotations}"
            "Use each split's folder by itself, with --classes to share one class map; or, if they are classes, "
            "list them in --classes."
        )
    first = next(iter(splits.values()))
    first.count_skipped_of(listing, named)
    first.skipped += [(image.key, "images outside the splits") for image in listing.images if "/" not in image.key]
    return {name: splits[name] for name in SPLIT_NAMES if name in splits}
