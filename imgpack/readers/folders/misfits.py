"""Tells when folders are not classes. What cannot be classes stops the reading; what may not be gets a warning."""

import itertools
import posixpath
import re
from collections import Counter

from imgpack.errors import ImgpackError, listed, warn
from imgpack.readers.folders import names
from imgpack.readers.folders.listing import Listing

_NO_LABELS = "Give --labels with a table, or --no-labels."
_ANNOTATION_KINDS = {"json": "COCO", "xml": "Pascal VOC", "txt": "YOLO"}
_MOST_PARALLEL = 8  # folders that are compared pair by pair; more are not views of the same pictures


def check_for_masks(listing: Listing) -> None:
    """A folder of masks beside its pictures, at any depth, would be read as more samples."""
    children: dict[str, set[str]] = {}
    for folder in listing.by_folder:
        while folder:
            folder, name = posixpath.split(folder)
            children.setdefault(folder, set()).add(name)
    for parent, siblings in sorted(children.items()):
        masks = sorted(filter(names.speaks_of_annotations, siblings))
        pictures = sorted(filter(names.speaks_of_a_container, siblings - set(masks))) if masks else []
        if not pictures or 2 * (len(masks) + len(pictures)) < len(siblings):
            continue
        ours, theirs = (listing.under(posixpath.join(parent, found[0])) for found in (pictures, masks))
        if names.is_only_a_container(pictures[0]) or _overlap(_numbers_in(ours), _numbers_in(theirs)):
            cause = f"{masks[0]!r} lies beside {pictures[0]!r}, so it seems to hold their masks or other annotations"
            remedy = f"imgpack reads no masks. For the pictures alone, give {ours.path}."
            raise ImgpackError(f"{posixpath.dirname(ours.path)}: {cause}, and is no class. {remedy} {_confirm(0)}")


def annotations_in(whole: Listing) -> str | None:
    """A sentence about annotation files that lie in a folder of their own, if any do."""
    kinds = Counter(
        (folder, names.suffix(key))
        for key, _ in whole.skipped
        if names.suffix(key) in _ANNOTATION_KINDS and not names.is_hidden(key)
        for folder in key.split("/")[:-1]
        if names.speaks_of_annotations(folder)
    )
    if not kinds:
        return None
    (folder, kind), _ = kinds.most_common(1)[0]
    return f"{folder!r} holds .{kind} annotations, as in {_ANNOTATION_KINDS[kind]}; their boxes and masks are not read."


def check_classes(listing: Listing, wrappers: int, annotations: str | None) -> None:
    """For a listing whose top folders, two or more, are about to become classes. It lies in `wrappers` folders."""
    folders = listing.filled_folders()
    splits = set(map(names.split_in, folders))
    if all(map(names.is_only_a_container, folders)) or (len(splits) > 1 and None not in splits):
        cause = f"its folders ({listed(folders, 5)}) are named as splits or numbered shards are, not as classes"
        remedy = f"Give one of them, such as {listing.path}/{folders[0]}; or for all, --labels with a table"
        deeper = ", --class-depth -1 for the folders in them," if _depth(listing) > 1 else ""
        said = [f"{listing.path}: {cause}.", annotations, f"{remedy}{deeper} or --no-labels.", _confirm(wrappers)]
        raise ImgpackError(" ".join(filter(None, said)))
    if doubt := doubt_about(listing, wrappers):
        warn(f"{listing.path}: {doubt} {_confirm(wrappers)}")


def doubt_about(listing: Listing, wrappers: int = 0) -> str | None:
    """Why its top folders may not be the classes, and what to do then."""
    return _shards(listing) or _parallel(listing) or _nested(listing, wrappers)


def _confirm(wrappers: int) -> str:
    return f"If they are the classes, --class-depth {wrappers + 1} confirms it."


def _shards(listing: Listing) -> str | None:
    folders = listing.filled_folders()
    are_padded = all(re.fullmatch("[0-9]{3,}", name) for name in folders) and folders[0].startswith("0")
    are_hashed = all(re.fullmatch("[0-9a-f]{1,3}", name) for name in folders)
    if not (are_padded or are_hashed) or len(set(map(len, folders))) > 1:
        return None
    # A file's name goes on from its shard's, where after a class's name there would be a separator.
    are_prefixes = all(re.match(r"(\w+)/(.*/)?\1[0-9a-f]{2}", image.key) for image in listing.images)
    counts = Counter(image.key.partition("/")[0] for image in listing.images)
    are_filled_alike = len({counts[name] for name in folders[:-1]}) == 1 and counts[folders[-1]] <= counts[folders[0]]
    if are_prefixes or (are_padded and are_filled_alike):
        return f"its folders ({listed(folders, 3)}) become classes, but look like numbered shards. {_NO_LABELS}"
    return None


def _parallel(listing: Listing) -> str | None:
    folders = listing.filled_folders()
    if len(folders) > _MOST_PARALLEL:
        return None
    files = {name: [posixpath.splitext(image.key) for image in listing.under(name).images] for name in folders}
    stems = {name: {stem for stem, _ in files[name]} for name in folders}
    for first, second in itertools.combinations(folders, 2):
        if not _overlap(stems[first], stems[second]) or min(len(stems[first]), len(stems[second])) < 2:
            continue
        are_named_so = names.speaks_of_a_pair(first) and names.speaks_of_a_pair(second)
        are_unlike = not {kind for _, kind in files[first]} & {kind for _, kind in files[second]}
        if are_named_so or are_unlike or not _are_counted(stems[first] & stems[second]):
            cause = f"{first!r} and {second!r} hold files of the same names, as pairs or masks do, but become classes"
            return f"{cause}. For one side alone, give {listing.path}/{first}."
    return None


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


def _numbers_in(listing: Listing) -> set[tuple[str, ...]]:
    """What a picture's name and its mask's share."""
    stems = (posixpath.splitext(posixpath.basename(image.key))[0] for image in listing.images)
    return {tuple(re.findall("[0-9]{2,}", stem) or [stem]) for stem in stems}


def _are_counted(stems: set[str]) -> bool:
    """Whether the names only count the files, as they may in every class."""
    matches = [re.fullmatch(r"(?:\D*?([0-9]{1,9})\D*|.)", posixpath.basename(stem)) for stem in stems]
    return all(match and int(match[1] or 0) <= 10 * len(stems) for match in matches)
