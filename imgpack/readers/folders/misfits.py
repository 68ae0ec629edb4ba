"""Detects folders that are not classes. A clear case is an error, and a doubtful one gets a warning."""

import itertools
import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterator

from imgpack.errors import ImgpackError, listed, warn
from imgpack.readers.folders import names
from imgpack.readers.folders.hints import Hints
from imgpack.readers.folders.listing import Listing

_NO_LABELS = "Give --labels with a table, or --no-labels."
_COUNTED = re.compile(r"\D*?([0-9]{1,9})\D*?(?: \([0-9]+\))?|.")  # a copy may be called "1 (2)"
_MOST_SIDES = 3  # folders of one sample's pictures, such as before, after and mask; four are likely classes
_MOST_PARALLEL = 8  # folders that are compared pair by pair; more are not views of the same pictures


def check_for_masks(listing: Listing, hints: Hints) -> None:
    """A folder of masks beside its pictures, at any depth, would be read as more samples."""
    if not (pairs := list(_pictures_and_masks(listing))):
        return
    ours, theirs = (posixpath.basename(each.path) for each in pairs[0])
    cause = f"{theirs!r} lies beside {ours!r}, so it seems to hold their masks or other annotations, and is no class."
    said = [cause, hints.pictures("masks", pairs), hints.annotations and hints.annotations.text, _confirm(0)]
    raise ImgpackError(f"{posixpath.dirname(pairs[0][0].path)}: {' '.join(filter(None, said))}")


def _pictures_and_masks(listing: Listing) -> Iterator[tuple[Listing, Listing]]:
    children: dict[str, set[str]] = {}
    for folder in listing.by_folder:
        while folder:
            folder, name = posixpath.split(folder)
            children.setdefault(folder, set()).add(name)
    for parent, siblings in sorted(children.items()):
        masks = sorted(filter(names.suggests_annotations, siblings))
        others = [name for name in sorted(siblings - set(masks)) if not names.says_no_label(name)] if masks else []
        pictures = list(filter(names.suggests_a_container, others))
        if not pictures or 2 * (len(masks) + len(pictures)) < len(siblings):
            continue
        ours, theirs = (listing.under(posixpath.join(parent, found[0])) for found in (pictures, masks))
        if not (names.is_a_store(pictures[0]) or _overlap(_ids_in(ours), _ids_in(theirs))):
            continue
        for name in masks:
            # `valannot` is for `val`, and `masks_train` for `images_train`.
            split = names.split_in(name) or ""
            own = [folder for folder in pictures if folder in name or names.split_in(folder) == split] or pictures
            yield listing.under(posixpath.join(parent, own[0])), listing.under(posixpath.join(parent, name))


def could_be_classes(listing: Listing) -> bool:
    """Whether its top folders would become classes with no doubt."""
    folders = listing.filled_folders()
    return len(folders) > 1 and not _are_splits_or_parts(folders) and not doubt_about(listing)


def check_classes(listing: Listing, wrappers: int, hints: Hints | None) -> None:
    """Checks top folders, two or more, that are about to become classes. `wrappers` counts the folders around them."""
    folders = listing.filled_folders()
    if _are_splits_or_parts(folders):
        cause = f"its folders ({listed(folders, 5)}) are named as splits or numbered shards are, not as classes"
        remedy = f"Give one of them, such as {listing.path}/{folders[0]}; or for all, --labels with a table"
        has_classes_within = _depth(listing) > 1 and not any(map(_is_a_store, listing.by_folder))
        deeper = ", --class-depth -1 for the folders in them," if has_classes_within else ""
        annotations = hints.annotations.text if hints and hints.annotations else None
        said = [f"{listing.path}: {cause}.", annotations, f"{remedy}{deeper} or --no-labels.", _confirm(wrappers)]
        raise ImgpackError(" ".join(filter(None, said)))
    if doubt := doubt_about(listing, wrappers, hints):
        warn(f"{listing.path}: {doubt} {_confirm(wrappers)}")


def doubt_about(listing: Listing, wrappers: int = 0, hints: Hints | None = None) -> str | None:
    """Why its top folders may not be the classes, and what to do then."""
    return _shards(listing) or _parallel(listing, hints) or _nested(listing, wrappers) or _store(listing)


def _are_splits_or_parts(folders: list[str]) -> bool:
    splits = list(filter(None, map(names.split_in, folders)))
    are_splits = len(set(splits)) > 1 and 2 * len(splits) > len(folders)
    return are_splits or all(names.is_only_a_container(name) or names.is_a_numbered_part(name) for name in folders)


def _is_a_store(folder: str) -> bool:
    return names.is_a_store(posixpath.basename(folder))


def _store(listing: Listing) -> str | None:
    for name in filter(names.is_a_store, listing.filled_folders()):
        cause = f"{name!r} becomes a class, but is named as a place for pictures"
        return f"{cause}. For those alone, give {listing.path}/{name}."
    return None


def _confirm(wrappers: int) -> str:
    return f"If they are the classes, --class-depth {wrappers + 1} confirms it."


def _shards(listing: Listing) -> str | None:
    folders = listing.filled_folders()
    are_padded = all(re.fullmatch("[0-9]{3,}", name) for name in folders) and folders[0].startswith("0")
    are_hashed = all(re.fullmatch("[0-9a-f]{1,3}", name) for name in folders)
    if not (are_padded or are_hashed) or len(set(map(len, folders))) > 1:
        return None
    # In a shard, a file's name continues the folder's name directly. After a class name there would be a separator.
    are_prefixes = all(re.match(r"(\w+)/(.*/)?\1[0-9a-f]{2}", image.key) for image in listing.images)
    counts = Counter(image.key.partition("/")[0] for image in listing.images)
    are_filled_alike = len({counts[name] for name in folders[:-1]}) == 1 and counts[folders[-1]] <= counts[folders[0]]
    are_named_for_them = all(re.match(r"(\w+)/\1_", image.key) for image in listing.images)
    if are_prefixes or (are_padded and are_filled_alike and not are_named_for_them):
        return f"its folders ({listed(folders, 3)}) become classes, but look like numbered shards. {_NO_LABELS}"
    return None


def _parallel(listing: Listing, hints: Hints | None) -> str | None:
    folders = listing.filled_folders()
    if len(folders) > _MOST_PARALLEL:
        return None
    inner = {name: listing.under(name) for name in folders if not names.says_no_label(name)}
    for first, second in itertools.combinations(inner, 2):
        if _are_named_as_a_pair(first, second, len(folders)):
            are_parallel = _overlap(_ids_in(inner[first]), _ids_in(inner[second]))
        else:
            are_parallel = _hold_the_same_names(inner[first], inner[second])
        if are_parallel:
            cause = f"{first!r} and {second!r} hold files of the same names, as pairs or masks do, but become classes"
            ours, theirs = sorted((first, second), key=names.suggests_annotations)
            option = "masks" if names.suggests_annotations(theirs) else "pairs"
            return f"{cause}. {hints.pictures(option, [(inner[ours], inner[theirs])])}" if hints else f"{cause}."
    return None


def _are_named_as_a_pair(first: str, second: str, folders: int) -> bool:
    is_one_masks = names.suggests_annotations(first) != names.suggests_annotations(second)
    are_sides = names.suggests_a_pair(first) and names.suggests_a_pair(second)
    return folders <= _MOST_SIDES and (is_one_masks or are_sides)


def _hold_the_same_names(first: Listing, second: Listing) -> bool:
    """Whether two folders hold the same names.

    Names like 1.jpg recur in classes too, so they count only if extensions differ.
    """
    ours, theirs = (dict(posixpath.splitext(image.key) for image in each.images) for each in (first, second))
    if min(len(ours), len(theirs)) < 2 or not _overlap(set(ours), set(theirs)):
        return False
    return set(ours.values()).isdisjoint(theirs.values()) or not _are_counted(ours.keys() & theirs.keys())


def _nested(listing: Listing, wrappers: int) -> str | None:
    paths = [folder.split("/") for folder in listing.by_folder if folder]
    if min(map(len, paths)) < 2:
        return None
    are_initials = all(len(top) == 1 and name.lower().startswith(top.lower()) for top, name, *_ in paths)
    if not are_initials and len(paths) == len(listing.filled_folders()):
        return None
    cause = f"its top folders become classes, but all images lie in nested subfolders, such as {'/'.join(min(paths))!r}"
    depth = wrappers + _depth(listing)
    return f"{cause}. For those, give --class-depth {depth}, or -1 for the innermost folder's name alone."


def _depth(listing: Listing) -> int:
    return max(folder.count("/") for folder in listing.by_folder) + 1


def _overlap(first: set, second: set) -> bool:
    return len(first & second) >= 0.9 * min(len(first), len(second)) > 0


def _ids_in(listing: Listing) -> set[int | str]:
    return {_id_in(posixpath.basename(image.key)) for image in listing.images}


def _id_in(name: str) -> int | str:
    """What a picture's name and its mask's share: the first number, or else the first word."""
    if number := re.search("[0-9]{1,18}", name):
        return int(number[0])
    return re.split(r"[\W_]", name)[0]


def _are_counted(stems: set[str]) -> bool:
    """Whether the names only count the files, in steps of one or more."""
    matches = [_COUNTED.fullmatch(posixpath.basename(stem)) for stem in stems]
    numbers = [int(match[1] or 0) for match in matches if match]
    if len(numbers) < len(stems):
        return False
    least = min(numbers)
    step = math.gcd(*(number - least for number in numbers)) if len(numbers) > 2 else 1
    return max(numbers) - least <= 10 * len(stems) * max(step, 1)
