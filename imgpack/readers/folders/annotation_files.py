"""Finds the annotations among the files that a listing skips, and the folder of images that they are for."""

import contextlib
import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from imgpack.errors import DamagedError
from imgpack.readers import kinds
from imgpack.readers.folders import names
from imgpack.readers.folders.listing import NOT_FILES, Listing
from imgpack.readers.labels.text import text_start
from imgpack.readers.remedies import spread

_MOST_LOOKS = 256  # files that are opened to find their kind; an eighth as many at a URL
_FEW_FILES = 12  # up to this many files of one extension in a folder are all tried, since their kinds may differ
_FILES_TRIED = 4  # of a larger group, only this many are tried
_STEMS_TRIED = 256
_COCO_NAME = re.compile(r'"(?:file_name|coco_url)"\s*:\s*"([^"]+)"')
_CELL = re.compile(r'[^\n\t,;|"]+')
# COCO keeps these in separate files, for the same images.
_COCO_CONTENTS = {
    "keypoints": r'"keypoints"\s*:\s*\[\s*[0-9]',
    "objects": '"(bbox|segmentation)"',
    "captions": '"caption"',
}
_NEVER_TEXT = ("zip", "tar", "gz", "mat", "npy", "npz", "mp4", "pt", "pth", "pdf", "py", "md", "ipynb", "html")


class AnnotationFiles(NamedTuple):
    kind: kinds.AnnotationKind
    place: str  # the key of one file, or of the folder with a file for each image
    stems: set[str]  # the stems of the images that it annotates
    images: str | None  # the key of their folder, if they were found
    content: str = ""  # one of _COCO_CONTENTS


def stem_of(path: str) -> str:
    """Returns the stem that an image shares with files named after it: `a` for `a.jpg`, `a.txt` and `a.jpg.json`."""
    stem = posixpath.splitext(path.replace("\\", "/").rpartition("/")[2])[0]
    return posixpath.splitext(stem)[0] if names.suffix(stem) in names.PICTURE_SUFFIXES else stem


def common_folder(keys: Iterable[str]) -> str:
    return posixpath.commonpath(list(keys))


class SkippedFiles:
    def __init__(self, whole: Listing, encoding: str | None) -> None:
        self._whole = whole
        self._encoding = encoding
        self._groups: dict[tuple[str, str], list[str]] = defaultdict(list)  # by folder and extension
        for key, kind in whole.skipped:
            if kind not in NOT_FILES and (extension := names.suffix(key)) not in _NEVER_TEXT:
                self._groups[posixpath.dirname(key), extension].append(key)

    def annotations(self) -> list[AnnotationFiles]:
        found: list[AnnotationFiles] = []
        per_image = defaultdict(list)  # the files, by kind and split
        for key, kind in self._kinds():
            folder = posixpath.dirname(key)
            extension = names.suffix(key)
            group = (folder, extension)
            if not kind.is_per_image:
                found += filter(None, [self._one_file(key, kind)])
            elif self._is_an_images(key) or not any(map(self._is_an_images, self._groups[group])):
                per_image[kind, extension, names.split_in(folder)].append(group)
        for (kind, extension, split), groups in per_image.items():
            # With many class folders, the limit on opened files may be reached before the last folder.
            are_many = len(self._groups) > self._looks // _FILES_TRIED
            if are_many:
                alike = [group for group in self._groups if group[1] == extension and names.split_in(group[0]) == split]
            else:
                alike = list(set(groups))
            keys = [key for group in alike for key in self._groups[group]]
            place = common_folder(map(posixpath.dirname, keys))
            stems = set(map(stem_of, keys))
            found.append(AnnotationFiles(kind, place, stems, self._folder_of(stems, place)))
        return found

    def name_lists(self) -> dict[str, set[str]]:
        """The text files that name an image on each line, as VOC's ImageSets do, with the stems in each."""
        lists = {}
        groups = [keys for (_, extension), keys in self._groups.items() if extension == "txt"]
        keys = (key for own in groups for key in sorted(own) if not self._is_an_images(key))
        for key in sorted(keys, key=len)[: self._looks]:
            first_line = kinds.start_of_file(self._whole.tree, key, self._encoding).strip().partition("\n")[0]
            if self._stem_named(first_line) in self._folders_by_stem:
                lists[key] = set(map(self._stem_named, self._text(key).strip().split("\n")))
        return lists

    @property
    def _looks(self) -> int:
        return _MOST_LOOKS // 8 if self._whole.tree.is_remote else _MOST_LOOKS

    def _kinds(self) -> Iterator[tuple[str, kinds.AnnotationKind]]:
        """Yields the keys and kinds of a few files from each group, starting with the shallowest folders."""
        outermost_first = sorted(self._groups, key=lambda group: (group[0].count("/"), group))
        groups = [sorted(self._groups[group]) for group in outermost_first]
        tried = [key for keys in groups for key in self._to_try(keys)]
        half = self._looks // 2
        for key in tried[:half] + spread(tried[half:], half):
            if kind := kinds.kind_of(kinds.start_of_file(self._whole.tree, key, self._encoding)):
                yield key, kind

    def _to_try(self, keys: list[str]) -> list[str]:
        """Picks the files to open.

        A few that are not named after an image are all tried, since their kinds may differ.
        """
        if len(keys) <= _FEW_FILES:
            return keys
        others = [key for key in keys if not self._is_an_images(key)]
        return [*spread(keys, _FILES_TRIED), *(others if len(others) <= _FEW_FILES else [])]

    def _one_file(self, key: str, kind: kinds.AnnotationKind) -> AnnotationFiles | None:
        content = ""
        if kind == kinds.COCO:
            text = self._text(key)
            content = next((name for name, pattern in _COCO_CONTENTS.items() if re.search(pattern, text)), "")
            if not content:  # it labels whole images
                return None
            named = _COCO_NAME.findall(text)
        else:
            start = kinds.start_of_file(self._whole.tree, key, self._encoding)
            named = [*_CELL.findall(start), *start.split()]
        stems = set(map(self._stem_named, named)) & self._folders_by_stem.keys()
        return AnnotationFiles(kind, key, stems, self._folder_of(stems, key), content)

    def _is_an_images(self, key: str) -> bool:
        return stem_of(key) in self._folders_by_stem

    def _text(self, key: str) -> str:
        with contextlib.suppress(DamagedError):
            return text_start(self._whole.tree.read_file(key), self._encoding)
        return ""

    @staticmethod
    def _stem_named(cell: str) -> str:
        cell = cell.strip()
        return stem_of(cell if names.suffix(cell) in names.PICTURE_SUFFIXES else cell + ".")

    @functools.cached_property
    def _folders_by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for folder, images in self._whole.by_folder.items():
            for image in images:
                found[stem_of(image.key)].append(folder)
        return dict(found)

    def _folder_of(self, stems: set[str], place: str) -> str | None:
        """Finds the folder with these images.

        If several have a name, as splits and masks may, the likeliest is taken.
        """

        @functools.cache
        def likeness(folder: str) -> tuple[bool, bool, int]:
            is_of_masks = any(map(names.suggests_annotations, folder.split("/")))
            shared_depth = len(common_folder([folder, place]))
            return not is_of_masks, names.split_in(folder) == names.split_in(place), shared_depth

        chosen = set()
        for stem in spread(sorted(stems), _STEMS_TRIED):
            cores = (stem.removesuffix(ending) for ending in ("", *names.endings_of(stem)))
            if folders := next(filter(None, map(self._folders_by_stem.get, cores)), None):
                best = max(map(likeness, folders))
                chosen |= {folder for folder in folders if likeness(folder) == best}
        return common_folder(chosen) if chosen else None
