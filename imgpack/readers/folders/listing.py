"""The rules that turn a tree of files into samples, and the source that reads them."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Collection

import numpy as np
import pyarrow as pa

from imgpack.dataset import Reading, Rejection, Source, View
from imgpack.dataset.index import decode_key, key_column, make_index
from imgpack.errors import DamagedError, warn
from imgpack.fields import ClassLabels, Labels, NoLabels
from imgpack.images import Buffer, extension, not_an_image
from imgpack.options import OpenOptions, PathLike, most_bytes
from imgpack.readers.folders.names import (
    IMAGE_SUFFIXES,
    NEVER_IMAGES,
    PICTURE_SUFFIXES,
    SPLITS,
    is_system_file,
    is_system_folder,
    suffix,
)
from imgpack.readers.folders.tree import LOOP, REPEAT, Entry, Tree
from imgpack.readers.saved import Slot, stamp
from imgpack.signatures import TELLING_BYTES
from imgpack.storage import RowReader
from imgpack.storage.parts import FilePlace

SNIFFED_FROM = 16 << 20  # a larger file must look like an image before it is read whole
_TIFF_SUFFIXES = ("tif", "tiff", "svs")
_OUTSIDE = "../"  # starts the key of a skipped file that lies beside a listing's folder
_HIDDEN = "hidden or system files"
_UNREADABLE = "other entries that cannot be read"
_LINKS = {LOOP: "link loops", REPEAT: "links to folders that are read already"}
NOT_FILES = (_HIDDEN, _UNREADABLE, *_LINKS.values())  # kinds of skipped entry that are not to be opened


class TreeSource(Source):
    remedy = "If the file was edited, run `imgpack index` on its folder again."

    def __init__(self, tree: Tree, prefix: str, index: pa.Table, classes: list[str]) -> None:
        super().__init__(f"{tree.path}/{prefix}".rstrip("/"), tree.format, index, classes)
        self.tree = tree
        self.prefix = prefix
        self.is_remote = tree.is_remote
        self.makes_files = tree.makes_files
        self.slot: Slot | None = None

    def stamp(self) -> str:
        """A digest of which files the rows are, and of their sizes and times."""
        keys = [self.prefix + decode_key(key) for key in self.index["key"].to_pylist()]
        return stamp(self.tree.files_behind(keys), len(keys))

    def use_saved_index(self, index_dir: PathLike | None) -> None:
        self.slot = Slot(self.path, index_dir, *filter(None, [self.tree.selection]))
        if saved := self.slot.load(self.stamp):
            for name in saved.index.column_names:
                if name not in self.index.column_names:
                    self.index = self.index.append_column(name, saved.index[name])
            self.seek_files = saved.seek_files(1)

    def fetch(self, rows: np.ndarray) -> list[Buffer]:
        return [*self.tree.read([self.prefix + key for key in self.keys(rows)])]

    def start_of(self, row: int, size: int) -> bytes:
        return self.tree.read_file(self.prefix + self.keys(np.array([row]))[0], size)

    def place_of(self, row: int) -> FilePlace | None:
        rows = np.array([row])
        (key,) = self.keys(rows)
        file = self.tree.file(self.prefix + key) if suffix(key) in _TIFF_SUFFIXES else None
        return FilePlace(file, 0, 0, int(self.values("size", rows)[0])) if file else None

    def new_reader(self, checksums: np.ndarray | None) -> RowReader | None:
        return self.tree.row_reader(self.prefix, self.index.select(["key", "size"]), checksums)


@dataclasses.dataclass(eq=False)
class Listing:
    """The images under `prefix` in a tree, with keys relative to it, and an account of everything else."""

    tree: Tree
    prefix: str = ""
    images: list[Entry] = dataclasses.field(default_factory=list)
    folders: set[str] = dataclasses.field(default_factory=set)
    skipped: list[tuple[str, str]] = dataclasses.field(default_factory=list)  # key and kind
    links: list[str] = dataclasses.field(default_factory=list)  # the paths of the tree's links to folders
    outer: "Listing | None" = None  # the listing that this one is a part of

    @property
    def whole(self) -> "Listing":
        return self.outer.whole if self.outer else self

    @property
    def path(self) -> str:
        return f"{self.tree.path}/{self.prefix}".rstrip("/")

    def top_folders(self) -> list[str]:
        return sorted(folder for folder in self.folders if "/" not in folder)

    @functools.cached_property
    def by_folder(self) -> dict[str, list[Entry]]:
        """The images that lie directly in each folder."""
        found: dict[str, list[Entry]] = {}
        for image in self.images:
            found.setdefault(image.key.rpartition("/")[0], []).append(image)
        return found

    def filled_folders(self) -> list[str]:
        return sorted({folder.partition("/")[0] for folder in self.by_folder} - {""})

    def keys(self) -> list[str]:
        return [image.key for image in self.images if not image.problem]

    def under(self, folder: str) -> "Listing":
        start = folder + "/"
        return Listing(
            self.tree,
            self.prefix + start,
            [image._replace(key=image.key[len(start) :]) for image in self.images if image.key.startswith(start)],
            {name[len(start) :] for name in self.folders if name.startswith(start)},
            [(key[len(start) :], kind) for key, kind in self.skipped if key.startswith(start)],
            self.links,
            self,
        )

    def unwrapped(self, folder: str) -> "Listing":
        """Returns the listing of the folder that holds all the images.

        Files skipped outside that folder still count.
        """
        inner = self.under(folder)
        inner.count_skipped_of(self, [folder])
        return inner

    def count_skipped_of(self, whole: "Listing", parts: list[str]) -> None:
        """Also account for what `whole` skipped outside these folders of it."""
        self.skipped += [(_OUTSIDE + key, kind) for key, kind in whole.skipped if key.partition("/")[0] not in parts]


def _has_image_content(tree: Tree, entry: Entry, is_native: bool) -> bool:
    if entry.problem or entry.size == 0 or suffix(entry.key) in NEVER_IMAGES:
        return False
    try:
        kind = extension(tree.head(entry.key))
    except DamagedError:
        return False
    if kind == "dcm":
        return is_native and entry.key.rpartition("/")[2] != "DICOMDIR"
    return kind in ("jpg", "png", "gif", "heic", "avif")  # the rest have weak signatures


def is_image_file(tree: Tree, entry: Entry, is_native: bool = False) -> bool:
    suffixes = PICTURE_SUFFIXES if is_native else IMAGE_SUFFIXES
    return suffix(entry.key) in suffixes or _has_image_content(tree, entry, is_native)


def outsize_problem(size: int, most: int, read_start: Callable[[int], bytes]) -> str:
    """Why a sample of this many bytes is not to be read, if there is a reason."""
    if size < SNIFFED_FROM:
        return ""
    if extension(head := read_start(TELLING_BYTES)) == "bin":
        return not_an_image(head)
    return too_many_bytes(size, most) if size > most and extension(head) != "tiff" else ""  # a TIFF is read in parts


def too_many_bytes(size: int, most: int) -> str:
    return f"its {size:,} bytes exceed the limit of {most:,} (raise --max-pixels)"


def list_tree(tree: Tree, options: OpenOptions, claimed: Collection[str] = ()) -> Listing:
    """`claimed` are the paths of files that are read as something else, such as masks."""
    listing = Listing(tree)
    in_system_folder = {"": False}
    emptied: set[str] = set()
    for entry in tree.walk():
        if claimed and f"{tree.path}/{entry.key}" in claimed and not entry.is_folder:
            emptied.add(entry.key.partition("/")[0])
            continue
        folder, _, name = (entry.key, "", "") if entry.is_folder else entry.key.rpartition("/")
        if folder not in in_system_folder:
            parts = folder.split("/")
            in_system_folder[folder] = any(map(is_system_folder, parts))
            while parts and not in_system_folder[folder]:
                listing.folders.add("/".join(parts))
                parts.pop()
        if entry.is_folder:
            if entry.is_link and not in_system_folder[folder]:
                listing.links.append(f"{tree.path}/{entry.key}")
        elif in_system_folder[folder] or is_system_file(name):
            listing.skipped.append((entry.key, _HIDDEN))
        elif entry.problem in _LINKS:
            listing.skipped.append((entry.key, _LINKS[entry.problem]))
        elif is_image_file(tree, entry, options.is_native) or (entry.problem and not suffix(name)):
            is_sniffed = entry.size >= SNIFFED_FROM and not tree.makes_files
            listing.images.append(_sniffed(tree, entry, most_bytes(options.max_pixels)) if is_sniffed else entry)
        elif entry.problem:
            listing.skipped.append((entry.key, _UNREADABLE))
        else:
            listing.skipped.append((entry.key, f".{suffix(name)} files" if suffix(name) else "files with no extension"))
    listing.folders -= emptied - {image.key.partition("/")[0] for image in listing.images if emptied}
    if repeats := [key for key, kind in listing.skipped if kind == _LINKS[REPEAT]]:
        cause = f"{len(repeats)} links, such as {min(repeats)!r}, lead to folders that are read already"
        warn(f"{tree.path}: {cause}, and are skipped. To repeat samples, give the loader weights.")
    return _unwrapped(listing) if tree.format in ("zip", "tar") else listing


def _sniffed(tree: Tree, entry: Entry, most: int) -> Entry:
    try:
        problem = entry.problem or outsize_problem(entry.size, most, lambda size: tree.read_file(entry.key, size))
    except DamagedError as error:
        problem = str(error).rstrip(".")
    return entry._replace(problem=problem)


def _unwrapped(listing: Listing) -> Listing:
    """An archive of a folder usually holds that folder, not just its contents."""
    while len(tops := listing.top_folders()) == 1 and all("/" in image.key for image in listing.images):
        if tops[0].lower() in SPLITS:
            break
        listing = listing.unwrapped(tops[0])
    return listing


def to_view(listing: Listing, layout: str, class_of: dict[str, str], classes: list[str]) -> View:
    """The images in ImageFolder's order. `class_of` has the class of each folder; if it is empty, none has one."""
    rejected = [Rejection(image.key, image.problem) for image in listing.images if image.problem]
    sound = {
        folder: [image for image in sorted(images) if not image.problem] for folder, images in listing.by_folder.items()
    }
    for folder in sorted(sound.keys() - class_of.keys()) if class_of else ():
        rejected += [Rejection(image.key, "it lies outside every class folder") for image in sound.pop(folder)]
    folders = sorted(sound, key=lambda folder: (folder.partition("/")[0], folder))
    images = [image for folder in folders for image in sound[folder]]
    labels: Labels = NoLabels.of(len(images))
    if class_of:
        numbers = {name: number for number, name in enumerate(classes)}
        each = np.array([numbers[class_of[folder]] for folder in folders], np.int64)
        labels = ClassLabels(each.repeat([len(sound[folder]) for folder in folders]), classes)
    index = make_index(key_column(image.key for image in images), labels, size=[image.size for image in images])
    source = TreeSource(listing.tree, listing.prefix, index, labels.classes)
    source.reached = listing.links or listing.tree.reached
    if not listing.tree.is_remote:
        source.use_saved_index(listing.tree.index_dir)
    return View(source, rejected, Counter(kind for _, kind in listing.skipped), reading=Reading(layout))
