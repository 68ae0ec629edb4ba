"""The rules that turn a tree of files into samples, and the source that reads them."""

import dataclasses
from collections import Counter

import numpy as np
import pyarrow as pa

from imgpack.dataset import Rejection, Source, View
from imgpack.dataset.index import decode_key, key_column, make_index
from imgpack.errors import DamagedError
from imgpack.fields import ClassLabels, Labels, NoLabels
from imgpack.images import Buffer, extension
from imgpack.options import PathLike
from imgpack.readers.folders.tree import LOOP, Entry, Tree
from imgpack.readers.saved import Slot, stamp

SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
HEIF_SUFFIXES = ("heic", "heif", "hif")
_USUAL_SUFFIXES = "jpg jpeg jpe jfif mpo png apng webp bmp gif tif tiff ppm pgm pbm pnm jp2 j2k avif"
IMAGE_SUFFIXES = frozenset((*HEIF_SUFFIXES, *_USUAL_SUFFIXES.split()))
NEVER_IMAGES = frozenset(("txt", "csv", "tsv", "json", "jsonl", "xml", "md", "yaml", "yml", "py", "cls", "mat", "npy"))
_SYSTEM_FILES = frozenset((".ds_store", "thumbs.db", "desktop.ini"))
_SYSTEM_FOLDERS = frozenset(("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found"))


class TreeSource(Source):
    remedy = "If the file was edited, run `imgpack index` on its folder again."

    def __init__(self, tree: Tree, prefix: str, index: pa.Table, classes: list[str]) -> None:
        super().__init__(f"{tree.path}/{prefix}".rstrip("/"), tree.format, index, classes)
        self.tree, self.prefix, self.is_remote = tree, prefix, tree.is_remote
        self.slot: Slot | None = None

    def stamp(self) -> str:
        """A digest of which files the rows are, and of their sizes and times."""
        keys = [self.prefix + decode_key(key) for key in self.index["key"].to_pylist()]
        return stamp(self.tree.files_behind(keys), len(keys))

    def use_saved_index(self, index_dir: PathLike | None) -> None:
        self.slot = Slot(self.path, index_dir)
        if saved := self.slot.load(self.stamp):
            for name in saved.index.column_names:
                if name not in self.index.column_names:
                    self.index = self.index.append_column(name, saved.index[name])
            self.seek_files = saved.seek_files(1)

    def fetch(self, rows: np.ndarray, bulk: bool) -> list[Buffer]:
        return [*self.tree.read([self.prefix + key for key in self.keys(rows)])]

    def read_ahead(self, rows: np.ndarray) -> None:
        self.tree.read_ahead([self.prefix + key for key in self.keys(rows)])
        super().read_ahead(rows)


@dataclasses.dataclass(eq=False)
class Listing:
    """The images under `prefix` in a tree, with keys relative to it, and an account of everything else."""

    tree: Tree
    prefix: str = ""
    images: list[Entry] = dataclasses.field(default_factory=list)
    folders: set[str] = dataclasses.field(default_factory=set)
    skipped: list[tuple[str, str]] = dataclasses.field(default_factory=list)  # key and kind

    @property
    def path(self) -> str:
        return f"{self.tree.path}/{self.prefix}".rstrip("/")

    def top_folders(self) -> list[str]:
        return sorted(folder for folder in self.folders if "/" not in folder)

    def filled_folders(self) -> list[str]:
        return sorted({image.key.partition("/")[0] for image in self.images if "/" in image.key})

    def under(self, folder: str) -> "Listing":
        start = folder + "/"
        return Listing(
            self.tree,
            self.prefix + start,
            [image._replace(key=image.key[len(start) :]) for image in self.images if image.key.startswith(start)],
            {name[len(start) :] for name in self.folders if name.startswith(start)},
            [(key[len(start) :], kind) for key, kind in self.skipped if key.startswith(start)],
        )

    def count_skipped_of(self, whole: "Listing", parts: list[str]) -> None:
        """Also account for what `whole` skipped outside these folders of it."""
        self.skipped += [(key, kind) for key, kind in whole.skipped if key.partition("/")[0] not in parts]


def _is_system_folder(name: str) -> bool:
    return (name.startswith(".") and name != "..") or name in _SYSTEM_FOLDERS


def suffix(key: str) -> str:
    name = key.rpartition("/")[2]
    return name.rpartition(".")[2].lower() if "." in name else ""


def _has_image_content(tree: Tree, entry: Entry) -> bool:
    if entry.problem or entry.size == 0 or suffix(entry.key) in NEVER_IMAGES:
        return False
    try:
        return extension(tree.head(entry.key)) in ("jpg", "png", "gif", "heic", "avif")  # the rest have weak signatures
    except DamagedError:
        return False


def is_image_file(tree: Tree, entry: Entry) -> bool:
    return suffix(entry.key) in IMAGE_SUFFIXES or _has_image_content(tree, entry)


def is_hidden(key: str) -> bool:
    *folders, name = key.split("/")
    return any(map(_is_system_folder, folders)) or name.startswith("._") or name.lower() in _SYSTEM_FILES


def list_tree(tree: Tree) -> Listing:
    listing, in_system_folder = Listing(tree), {"": False}
    for entry in tree.walk():
        folder, _, name = (entry.key, "", "") if entry.is_folder else entry.key.rpartition("/")
        if folder not in in_system_folder:
            parts = folder.split("/")
            in_system_folder[folder] = any(map(_is_system_folder, parts))
            while parts and not in_system_folder[folder]:
                listing.folders.add("/".join(parts))
                parts.pop()
        if entry.is_folder:
            continue
        if in_system_folder[folder] or name.startswith("._") or name.lower() in _SYSTEM_FILES:
            listing.skipped.append((entry.key, "hidden or system files"))
        elif entry.problem == LOOP:
            listing.skipped.append((entry.key, "link loops"))
        elif is_image_file(tree, entry) or (entry.problem and not suffix(name)):
            listing.images.append(entry)
        else:
            listing.skipped.append((entry.key, f".{suffix(name)} files" if suffix(name) else "files with no extension"))
    return _unwrapped(listing) if tree.format in ("zip", "tar") else listing


def _unwrapped(listing: Listing) -> Listing:
    """An archive of a folder usually holds that folder, not just its contents."""
    while len(tops := listing.top_folders()) == 1 and all("/" in image.key for image in listing.images):
        if tops[0].lower() in SPLITS:
            break
        whole, listing = listing, listing.under(tops[0])
        listing.count_skipped_of(whole, tops)
    return listing


def to_view(listing: Listing, classes: list[str] | None) -> View:
    """The images in ImageFolder's order, labelled by their top folder unless `classes` is None."""
    numbers = {name: number for number, name in enumerate(classes or ())}
    rejected, by_folder = [], dict[str, list[Entry]]()
    for image in listing.images:
        if image.problem:
            rejected.append(Rejection(image.key, image.problem))
        elif classes is not None and "/" not in image.key:
            rejected.append(Rejection(image.key, "it lies outside every class folder"))
        else:
            by_folder.setdefault(image.key.rpartition("/")[0], []).append(image)
    folders = sorted(by_folder, key=lambda folder: (folder.partition("/")[0], folder))
    images = [image for folder in folders for image in sorted(by_folder[folder])]
    labels: Labels = NoLabels.of(len(images))
    if classes is not None:
        each = np.array([numbers[folder.partition("/")[0]] for folder in folders], np.int64)
        labels = ClassLabels(each.repeat([len(by_folder[folder]) for folder in folders]), classes)
    index = make_index(key_column(image.key for image in images), labels, size=[image.size for image in images])
    source = TreeSource(listing.tree, listing.prefix, index, classes or [])
    if not listing.tree.is_remote:
        source.use_saved_index(listing.tree.index_dir)
    return View(source, rejected, Counter(kind for _, kind in listing.skipped))
