"""Data files without a manifest, read in place: another tool's, or some of a pack's."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.dataset import RangeSource, Reading, Rejection, View
from imgpack.dataset.index import labels_in
from imgpack.dataset.spill import taken_table
from imgpack.errors import DamagedError, ImgpackError, counted, listed, warn
from imgpack.fields import ClassLabels, parse_fields
from imgpack.images import Buffer
from imgpack.kernels.ragged import Ragged
from imgpack.kernels.ranges import fixed
from imgpack.options import OpenOptions, most_bytes
from imgpack.readers.folders.listing import SNIFFED_FROM, outsize_problem
from imgpack.readers.formats.datafile import DataFile, Spool
from imgpack.readers.formats.records import BGR, PLANAR, Classes
from imgpack.readers.formats.scan import Scanned, scan
from imgpack.readers.formats.sidecars import column_names, pack_classes, rebased, sidecar_classes
from imgpack.readers.formats.values import NO_LABEL
from imgpack.readers.labels.meanings import from_signs
from imgpack.readers.saved import UNPACKED, Slot, stamp
from imgpack.storage import Files, RowReader
from imgpack.storage.chunks import if_matching

_LARGE_SPOOL = 1 << 30  # unpacking more at each open is worth a warning
_RGB = 3  # the layout that the loader takes as it is


class ForeignSource(RangeSource):
    def __init__(self, path: str, format: str, paths: list[str], options: OpenOptions, warns: bool = True) -> None:
        has_objects = any(place in options.inner_fields for place in options.annotation_paths)
        if options.no_labels or (has_objects and options.label_key is None):
            options = dataclasses.replace(options, no_labels=False, label_key="")
        self.paths, self.options, self.spool = paths, options, Spool()
        self.reached = paths
        name = paths[0] if len(paths) == 1 else path  # a folder, a pattern and a file's name may all mean one file
        label_type = [options.label_type] if options.label_type else []  # so that other slots keep their names
        self.slot = Slot(
            name, options.index_dir, options.image_key, options.label_key, *label_type, *options.inner_fields
        )
        self.scanned_stamp = self.stamp()
        if saved := self.slot.load(lambda: self.scanned_stamp):
            found, unpacked = Scanned(saved.index, **saved.notes), saved.folder / UNPACKED
            files = [*paths, str(unpacked)] if unpacked.exists() else paths
        else:
            found = _in_source_order(scan([DataFile.local(path) for path in paths], format, options, self.spool))
            files = [*paths, self.spool.path] if self.spool.size else paths
        if len(found.index) == 0:
            raise ImgpackError(f"{path}: it holds no samples. Check the path, and that the files are whole.")
        # What a saved index keeps: nothing in these depends on sidecars or on --label-base.
        self.stored_labels = found.index["label"]
        self.notes = {name: value for name, value in vars(found).items() if name != "index"}
        if not found.fields:  # so that the saved index is of version 1
            del self.notes["fields"]
        super().__init__(path, format, *self._labelled(path, found), Files(files))
        self.seek_files = saved.seek_files(len(files)) if saved else None
        self.fields = parse_fields(list(found.fields))
        if warns:
            self._warn_of_gaps(found)

    def other_field(self, field: str) -> "ForeignSource":
        """The same samples, row for row, with this field for their images."""
        kept = {name: getattr(self.options, name) for name in ("index_dir", "cache_dir", "cache_size", "max_pixels")}
        other = ForeignSource(
            self.path, self.format, self.paths, OpenOptions(image_key=field, label_key="", **kept), False
        )
        if len(other.index) != len(self.index) or self.notes["is_own"]:
            raise ImgpackError(f"{self.path}: {field!r} does not have a row for each image. Name another field.")
        return other

    def stamp(self) -> str:
        return stamp(self.paths)

    def view(self) -> View:
        """Of all its samples but those that are too large to read."""
        image, label, left_out = (self.notes[name] for name in ("image_field", "label_field", "left_out"))
        fields = (f", images in {image!r}" if image else "") + (f", labels in {label!r}" if label else "")
        lost = (f"the fields {listed(map(repr, left_out), 8)}",) if left_out else ()
        view = View(self, reading=Reading(counted(len(self.paths), f"{self.format} file") + fields, left_out=lost))
        sizes, most = view.values("size"), most_bytes(self.options.max_pixels)
        problems = {
            row: problem
            for row in np.flatnonzero((sizes >= SNIFFED_FROM) & (view.values("layout") == 0)).tolist()
            if (problem := outsize_problem(sizes[row], most, functools.partial(self._start_of, row)))
        }
        if not problems:
            return view
        rejected = [Rejection(view.keys([row])[0], problem) for row, problem in problems.items()]
        return view.subset(np.setdiff1d(view.rows(), list(problems))).changed(rejected=rejected)

    def _start_of(self, row: int, size: int) -> bytes:
        rows = np.array([row])
        return self.files.read(self.values("shard", rows), self.values("offset", rows), np.array([size]))[0]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if was_lost := self.spool.is_lost:
            if self.stamp() != self.scanned_stamp:
                raise DamagedError(f"{self.path}: it has changed since it was opened. Open it again.")
            self.spool = Spool()
            scan([DataFile.local(path) for path in self.paths], self.format, self.options, self.spool)
        if self.spool.size:
            self.files = Files([*self.paths, self.spool.path]) if was_lost else self.files.with_last(self.spool.path)

    def fetch(self, rows: np.ndarray) -> list[Buffer]:
        items, layouts = super().fetch(rows), self.values("layout", rows)
        for at in np.flatnonzero(_needs_converting(layouts)).tolist():
            items[at] = _as_rgb(np.frombuffer(items[at], np.uint8)[None], int(layouts[at])).tobytes()
        return items

    def new_reader(self, checksums: np.ndarray | None) -> RowReader | None:
        layouts = self.column("layout")
        if layouts is None or not _needs_converting(layouts).any():
            return super().new_reader(checksums)
        stored = self.files.row_reader(self.ranges("offset", "size", None), checks_versions=checksums is None)
        return _RgbReader(stored, layouts, checksums)

    def where(self, row: int) -> str:
        shard = self.values("shard", np.array([row]))[0]
        return self.paths[shard] if shard < len(self.paths) else self.path

    def _labelled(self, path: str, found: Scanned) -> tuple[pa.Table, list[str]]:
        labels, first = labels_in(found.index["label"], []), Path(self.paths[0])
        classes = Classes(found.classes, found.origin)
        if found.is_own:
            classes = pack_classes(first) or classes
        if not classes.names and not found.is_own and labels.has_classes:
            classes = sidecar_classes(first, found.label_field, self.options) or classes
        if labels.class_numbers is not None:
            numbers = labels.class_numbers
            if not (found.is_own or found.unlabelled):
                numbers = from_signs(path, numbers, self.options.label_type)
            labels = ClassLabels(*rebased(path, numbers, classes, self.options))
        elif labels.width:
            labels = column_names(path, labels, classes, self.options)
        place = found.index.column_names.index("label")
        return found.index.set_column(place, "label", labels.to_arrow()), labels.classes

    def _warn_of_gaps(self, found: Scanned) -> None:
        empty = np.flatnonzero(found.index["size"].to_numpy() == 0)
        if len(empty) == len(found.index):
            raise ImgpackError(f"{self.path}: its samples hold no image bytes. Check --image-key, or pack the images.")
        if len(empty):
            cause = f"{len(empty)} of its samples have no image, such as {self.keys(empty[:1])[0]!r}"
            warn(f"{self.path}: {cause}. They keep their places and fail to decode; `imgpack pack` leaves them out.")
        if count := found.unlabelled:
            warn(f"{self.path}: {count} of its samples have no label, and get {NO_LABEL}. Check --label-key.")
        if found.left_out and self.options.image_key is None:
            cause = f"the fields {listed(map(repr, found.left_out), 8)} are left out"
            remedy = "Name those that are pictures with --masks or --pairs, and keep these files for the rest"
            warn(f"{self.path}: {cause}. {remedy}. --image-key {found.image_field} confirms it.")
        if self.spool.size > _LARGE_SPOOL:
            warn(f"{self.path}: its images are compressed, so each open unpacks them. `imgpack index` does that once.")


def _in_source_order(found: Scanned) -> Scanned:
    """A pack's files are shuffled."""
    if not found.is_own:
        return found
    order = np.argsort(found.index["position"].to_numpy(), kind="stable")
    return dataclasses.replace(found, index=taken_table(found.index, order).drop_columns(["source_size", "source_crc"]))


class _RgbReader(RowReader):
    """For raw pixels that are grey, planar or BGR. An index's checksums are of the pixels as RGB."""

    def __init__(self, stored: RowReader, layouts: np.ndarray, checksums: np.ndarray | None) -> None:
        self._stored = stored
        self._layouts = layouts
        self._checksums = fixed(checksums, np.uint32)

    def read(self, rows: np.ndarray) -> Ragged | None:
        """It takes only images of one size and layout, as those of such files nearly always are."""
        layouts = self._layouts[rows]
        if len(rows) == 0 or not _needs_converting(layouts[0]) or (layouts != layouts[0]).any():
            return None
        chunk = self._stored.read(rows)
        if chunk is None or (chunk.ends - chunk.starts != chunk.ends[0]).any():
            return None
        pixels = _as_rgb(chunk.data.reshape(len(rows), -1), int(layouts[0]))
        edges = np.arange(len(rows) + 1) * pixels[0].size
        return if_matching(Ragged(fixed(pixels.reshape(-1), np.uint8), edges[:-1], edges[1:]), self._checksums, rows)

    def read_ahead(self, rows: np.ndarray) -> None:
        self._stored.read_ahead(rows)


def _needs_converting(layouts: np.ndarray) -> np.ndarray:
    return (layouts != 0) & (layouts != _RGB)


def _as_rgb(images: np.ndarray, layout: int) -> np.ndarray:
    """From a row of bytes for each image."""
    count, channels = len(images), layout % PLANAR
    if layout & PLANAR:
        planes = images.reshape(count, channels, -1)
    else:
        planes = images.reshape(count, -1, channels).swapaxes(1, 2)
    colours = (2, 1, 0) if layout & BGR else (0, 1, 2)
    order = (0, 0, 0) if channels == 1 else colours
    return np.stack([planes[:, channel] for channel in order], axis=2)
