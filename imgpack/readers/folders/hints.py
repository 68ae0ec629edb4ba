"""Says what annotations and masks a tree holds, and the commands that read them. Each command is tried first."""

import functools
import posixpath
from collections import Counter
from typing import NamedTuple

from imgpack.errors import counted, listed
from imgpack.readers import kinds
from imgpack.readers.folders import names
from imgpack.readers.folders.annotation_files import AnnotationFiles, SkippedFiles, common_folder, stem_of
from imgpack.readers.folders.listing import Listing
from imgpack.readers.folders.patterns import pattern_under
from imgpack.readers.remedies import Command, Trials, Tried, spread

# The richest format first.
_READ = (kinds.YOLO_CONFIG, kinds.COCO, kinds.VOC, kinds.LABELME, kinds.YOLO, kinds.BOX_TABLE)
_MOST_COMMANDS = 6
_NAMES_TRIED = 512
_LEAST_MASKS = 0.2  # the share of a folder's images that must be named as masks


class Hint(NamedTuple):
    text: str
    is_sure: bool  # whether the files certainly annotate these images


class Hints:
    def __init__(self, listing: Listing, trials: Trials, encoding: str | None) -> None:
        """Hints cover the whole tree, even if the listing is only a part of it."""
        self._whole = listing.whole
        self._trials = trials
        self._encoding = encoding

    @functools.cached_property
    def annotations(self) -> Hint | None:
        found = self._skipped.annotations()
        failures = []
        for kind in _READ:
            if own := [files for files in found if files.kind == kind and _is_likely(files)]:
                trials = self._tried(own)
                holds = f"{self._holder(own)} annotations, as in {kind.name}"
                if any(not trial.failure for trial in trials):
                    opening = "In the place of --annotations" if kind == kinds.YOLO_CONFIG else "With --annotations"
                    return Hint(f"{holds}. {self._ways(trials, opening)}{self._by_split(trials)}", True)
                is_sure = kind not in kinds.VAGUE and any(files.images is not None for files in own)
                failures.append(
                    Hint(f"{holds}, but --annotations cannot read them as they are: {trials[0].failure}", is_sure)
                )
        for files in found:
            if files.kind.way and _is_likely(files):
                failures.append(Hint(f"{self._holder([files])} {files.kind.refusal}", files.images is not None))
        return max(failures, key=lambda hint: hint.is_sure) if failures else self._named_as_annotations()

    def pictures(self, option: str, pairs: list[tuple[Listing, Listing]]) -> str:
        """Says how `option` ("masks" or "pairs") can read each pair's second listing, or why it cannot."""
        folders = list({ours.path: None for ours, _ in pairs})
        trials = self._trials_of_all(option, pairs) if len(folders) > 1 and not _would_mix_splits(folders) else []
        if not trials or trials[0].failure:
            trials = []
            for ours, theirs in pairs[:_MOST_COMMANDS]:
                stems = {stem_of(image.key) for image in theirs.images}
                trials += self._narrowed_if_need_be(Command(ours.path, {option: theirs.path}), stems)
        if all(trial.failure for trial in trials):
            return f"--{option} cannot read them as they are: {trials[0].failure}"
        return self._ways(trials, f"As {option}", {theirs.path for _, theirs in pairs})

    def masks_among_the_images(self) -> str | None:
        """Describes any masks that lie in their images' folder and differ from them by the ending of their names."""
        keys = self._whole.keys()
        for pattern in mask_patterns(self._whole.path, keys):
            cause = f"the files named {posixpath.basename(pattern)} become samples, but seem to be the others' masks"
            tried = self._trials.of(Command(self._whole.path, {"masks": pattern}))[0]
            if not tried.failure:
                return f"{cause}. As masks, {tried.command.quoted()} reads them."
            if _lie_beside_their_images(keys):
                return f"{cause}. --masks cannot read them as they are: {tried.failure}"
        return None

    def _tried(self, found: list[AnnotationFiles]) -> list[Tried]:
        if self._whole.tree.format in ("zip", "tar"):
            return self._tried_in_archive(found)
        if found[0].kind == kinds.YOLO_CONFIG:
            commands = [Command(self._path(files.place), {}) for files in found[:_MOST_COMMANDS]]
            return [trial for command in commands for trial in self._trials.of(command)]
        bundles = _bundles(found)
        folders = [bundle[0].images or "" for bundle in bundles]
        if _are_splits(folders):
            places = [files.place for files in found]
            together = [common_folder(places)] if found[0].kind.is_per_image else places
            trials = self._trials.of(self._command(common_folder(folders), together))
            if not trials[0].failure:
                return trials
        trials = []
        for folder, bundle in list(zip(folders, bundles, strict=True))[:_MOST_COMMANDS]:
            command = self._command(folder, [files.place for files in bundle])
            trials += self._narrowed_if_need_be(command, set().union(*(files.stems for files in bundle)))
        return trials

    def _tried_in_archive(self, found: list[AnnotationFiles]) -> list[Tried]:
        archive = self._whole.path
        for where in (archive, found[0].place, posixpath.basename(found[0].place)):
            if not (trials := self._trials.of(Command(archive, {"annotations": where})))[0].failure:
                return trials
        return [trials[0]._replace(failure="they lie in an archive. Unpack it first.")]

    def _trials_of_all(self, option: str, pairs: list[tuple[Listing, Listing]]) -> list[Tried]:
        """Tries one command with patterns for all the pairs, such as the `images` and `masks` of each split."""
        patterns = []
        for side in zip(*pairs, strict=True):
            if len(called := {posixpath.basename(listing.path) for listing in side}) > 1:
                return []
            keys = [image.key for listing in side for image in listing.images]
            patterns.append(pattern_under(f"{self._whole.path}/**/{called.pop()}", keys, "*"))
        return self._trials.of(Command(patterns[0], {option: patterns[1]}))

    def _narrowed_if_need_be(self, command: Command, stems: set[str]) -> list[Tried]:
        """Tries the command. If it fails, tries it with a list of only the annotated images, such as VOC has."""
        trials = self._trials.of(command)
        if trials[0].failure and (lists := [key for key, own in self._lists.items() if own == stems]):
            narrowed = self._trials.of(Command(command.source, command.options | {"labels": self._path(lists[0])}))
            return trials if narrowed[0].failure else narrowed
        return trials

    def _by_split(self, trials: list[Tried]) -> str:
        """If the splits are lists of names, as in VOC, returns a sentence on how to read just one split."""
        (source, options), *others = (trial.command for trial in trials)
        lists = [self._path(key) for key in self._lists if names.split_in(posixpath.basename(key))]
        if others or not lists or "annotations" not in options:
            return ""
        is_working = not self._trials.of(Command(source, options | {"labels": lists[0]}))[0].failure
        return f" For one split, give its list as --labels, such as {lists[0]}." if is_working else ""

    @functools.cached_property
    def _skipped(self) -> SkippedFiles:
        return SkippedFiles(self._whole, self._encoding)

    @functools.cached_property
    def _lists(self) -> dict[str, set[str]]:
        return self._skipped.name_lists()

    def _ways(self, trials: list[Tried], opening: str, masks: set[str] | None = None) -> str:
        """Describes the commands that work, and the images that they leave out."""
        working = [trial for trial in trials if not trial.failure]
        sources = list(dict.fromkeys(trial.command.source for trial in working))
        ways = []
        for source, destination in zip(sources, _destinations(sources), strict=True):
            commands = [trial.command for trial in working if trial.command.source == source]
            ways.append(" or ".join(command.quoted(destination) for command in commands))
        said = [f"{opening}, {' and '.join(ways)} {'reads' if len(ways) == 1 else 'read'} them."]
        said += [f"Others cannot be read as they are: {trial.failure}" for trial in trials if trial.failure][:1]
        if left := self._images_left(working, masks or set()):
            said.append(f"That leaves out {counted(len(left), 'image')} ({listed(left, 2)}).")
        return " ".join(said)

    def _images_left(self, working: list[Tried], masks: set[str]) -> list[str]:
        covered = frozenset().union(*(trial.images for trial in working))
        of_masks = tuple(f"{folder}/" for folder in masks)
        left = []
        for folder, images in sorted(self._whole.by_folder.items()):
            is_named_as_masks = any(map(names.suggests_annotations, folder.split("/")))
            if not (is_named_as_masks or f"{self._path(folder)}/".startswith(of_masks)):
                left += sorted(image.key for image in images if self._path(image.key) not in covered)
        return left

    def _named_as_annotations(self) -> Hint | None:
        keys = (key for key, _ in self._whole.skipped if names.suffix(key) in ("json", "xml", "txt"))
        key = next((key for key in keys if _suggests_annotations(key) and not names.is_hidden(key)), None)
        cause = f"{key!r} is named as annotations are, but imgpack finds no objects in it"
        known = "COCO, Pascal VOC, YOLO, LabelMe and tables of boxes"
        return Hint(f"{cause}. --annotations reads {known}.", False) if key else None

    def _holder(self, found: list[AnnotationFiles]) -> str:
        places = [repr(files.place or posixpath.basename(self._whole.path)) for files in found]
        return f"{listed(places, 2)} {'holds' if len(places) == 1 else 'hold'}"

    def _command(self, folder: str, places: list[str]) -> Command:
        return Command(self._path(folder), {"annotations": list(map(self._path, places))})

    def _path(self, key: str) -> str:
        return f"{self._whole.path}/{key}".rstrip("/")


def mask_patterns(folder: str, keys: list[str]) -> list[str]:
    """Returns a pattern for each mask-like name ending, such as `_mask`, that enough of the folder's images have."""
    tried = spread(keys, _NAMES_TRIED)
    endings = Counter(filter(None, map(_mask_ending, tried)))
    common = [ending for ending, count in endings.most_common() if _LEAST_MASKS <= count / len(tried) < 1]
    return [pattern_under(folder, [key for key in keys if stem_of(key).endswith(each)], "*" + each) for each in common]


def _destinations(sources: list[str]) -> list[str]:
    if len(sources) == 1:
        return ["packed"]
    splits = list(map(names.split_in, sources))
    are_splits = None not in splits and len(set(splits)) == len(splits)
    return [f"packed-{split if are_splits else number}" for number, split in enumerate(splits, 1)]


def _mask_ending(key: str) -> str | None:
    return next(filter(names.suggests_annotations, names.endings_of(stem_of(key))), None)


def _lie_beside_their_images(keys: list[str]) -> bool:
    """Whether most files like `a_mask.png` have an image like `a.jpg` in the same folder."""
    stems = {posixpath.splitext(key)[0] for key in keys}
    endings = {posixpath.splitext(key)[0]: _mask_ending(key) for key in spread(keys, _NAMES_TRIED)}
    cores = [stem.removesuffix(ending) for stem, ending in endings.items() if ending]
    return 2 * sum(core in stems for core in cores) > len(cores)


def _suggests_annotations(key: str) -> bool:
    *folders, name = key.split("/")
    return any(map(names.suggests_annotations, folders)) or (names.suffix(key) == "json" and "annot" in name.lower())


def _is_likely(files: AnnotationFiles) -> bool:
    """Lines of numbers may be anything, unless they are named after the images or as annotations."""
    return files.kind not in kinds.VAGUE or files.images is not None or _suggests_annotations(files.place + "/")


def _bundles(found: list[AnnotationFiles]) -> list[list[AnnotationFiles]]:
    """Groups the files that go in one command.

    Two with the same kind of content for one image may be versions, so they stay apart.
    """
    bundles: list[list[AnnotationFiles]] = []
    for files in sorted(found, key=lambda files: (files.content != "objects", files.place)):
        for bundle in bundles:
            rivals = [other for other in bundle if other.content == files.content and other.stems & files.stems]
            if bundle[0].images == files.images and not rivals:
                bundle.append(files)
                break
        else:
            bundles.append([files])
    return bundles


def _would_mix_splits(folders: list[str]) -> bool:
    """Whether one source would make one set of these, though they are named as several splits."""
    top = common_folder(folders)
    splits = {names.split_in(folder[len(top) :]) for folder in folders}
    return len(splits) > 1 and not _are_splits(folders)


def _are_splits(folders: list[str]) -> bool:
    """Whether one source would give each of these as a split."""
    top = common_folder(folders)
    tops = [folder[len(top) :].lstrip("/").partition("/")[0].lower() for folder in folders]
    return len(set(tops)) == len(tops) > 1 and all(name in names.SPLITS for name in tops)
