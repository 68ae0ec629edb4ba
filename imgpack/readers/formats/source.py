"""Data files without a manifest, read in place: another tool's, or some of a pack's."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.dataset import Reading, Rejection, View
from imgpack.dataset.index import labels_in
from imgpack.dataset.spill import taken_table
from imgpack.errors import DamagedError, ImgpackError, counted, listed, warn
from imgpack.fields import ClassLabels, parse_fields
from imgpack.images.rasters import Bands
from imgpack.options import OpenOptions, most_bytes
from imgpack.readers.folders.listing import SNIFFED_FROM, outsize_problem
from imgpack.readers.formats.datafile import DataFile, Spool
from imgpack.readers.formats.raw_pixels import LaidOutSource
from imgpack.readers.formats.records import Classes
from imgpack.readers.formats.registry import READERS
from imgpack.readers.formats.scan import Scanned, scan
from imgpack.readers.formats.sidecars import named_labels, pack_classes, sidecar_classes
from imgpack.readers.formats.values import NO_LABEL
from imgpack.readers.labels.meanings import from_signs
from imgpack.readers.saved import UNPACKED, Saved, Slot, stamp
from imgpack.storage import Files

_FOR_ANY_COLUMN = ("index_dir", "cache_dir", "cache_size", "max_pixels", "pixels")
_LARGE_SPOOL = 1 << 30  # unpacking more at each open is worth a warning


def scanning_options(options: OpenOptions) -> OpenOptions:
    """Scanners look for no label if the user wants none, or if the files' own boxes have the classes."""
    has_objects = any(place in options.inner_columns for place in options.annotation_paths)
    if options.no_labels or (has_objects and options.label_key is None):
        return dataclasses.replace(options, no_labels=False, label_key="")
    return options


def options_for_column(column: str, as_array: bool) -> OpenOptions:
    """Returns the options with which a scanner yields this column in place of the images."""
    return OpenOptions(image_key=column, label_key="", arrays={"array": column} if as_array else None)


def features_in(file: DataFile, format: str) -> str:
    """Hugging Face's JSON about the file's columns, if it has any."""
    read = getattr(READERS[format].module, "features_in", None)
    return read(file) if read else ""


class ForeignSource(LaidOutSource):
    def __init__(self, path: str, format: str, paths: list[str], options: OpenOptions, warns: bool = True) -> None:
        self.paths = paths
        self.options = scanning_options(options)
        self.spool = Spool()
        self.reached = paths
        found, files, seek_files = self._found(path, format)
        if len(found.index) == 0:
            raise ImgpackError(f"{path}: it holds no samples. Check the path, and that the files are whole.")
        # What a saved index keeps: nothing in these depends on sidecars or on --label-base.
        self.stored_labels = found.index["label"]
        self.notes = {name: value for name, value in vars(found).items() if name != "index"}
        if not found.fields:  # so that the saved index is of version 1
            del self.notes["fields"]
        if not found.bands:
            del self.notes["bands"]
        super().__init__(path, format, *self._labelled(path, found), files)
        self.seek_files = seek_files
        self.fields = parse_fields(list(found.fields))
        self.bands = Bands.from_notes(found.bands or {})
        if warns:
            self._warn_of_gaps(found)

    def _found(self, path: str, format: str) -> tuple[Scanned, Files, Files | None]:
        """Loads the saved index, or else scans. Also returns the shards' files, and the files of any seek records."""
        paths = self.paths
        options = self.options
        name = paths[0] if len(paths) == 1 else path  # a folder, a pattern and a file's name may all mean one file
        is_converted = options.is_native and format in ("hdf5", "tfrecord")
        later = filter(None, [options.label_type, is_converted and options.pixels])  # other slots keep their names
        reading = options.image_key, options.label_key, *later
        self.slot = Slot(name, options.index_dir, *reading, *options.inner_columns)
        self.scanned_stamp = self.stamp()
        if saved := self.slot.load(lambda: self.scanned_stamp) or self._saved_without_field_options(name, reading):
            unpacked = saved.folder / UNPACKED
            paths = [*paths, str(unpacked)] if unpacked.exists() else paths
            return Scanned(saved.index, **saved.notes), Files(paths), saved.seek_files(len(paths))
        found = _in_source_order(scan([DataFile.local(path) for path in paths], format, options, self.spool))
        return found, Files([*paths, self.spool.path] if self.spool.size else paths), None

    def _saved_without_field_options(self, name: str, reading: tuple[Any, ...]) -> Saved | None:
        """Loads an index saved without the field options. It is usable unless they name its image or label column."""
        columns = self.options.inner_columns
        saved = Slot(name, self.options.index_dir, *reading).load(lambda: self.scanned_stamp) if columns else None
        if saved is None or {saved.notes.get("image_field"), saved.notes.get("label_field")} & set(columns):
            return None
        left_out = [column for column in saved.notes.get("left_out", ()) if column not in columns]
        return saved._replace(notes=saved.notes | {"left_out": left_out})

    def _with_sidecars(self) -> contextlib.AbstractContextManager[Path]:
        """Gives the first data file's path, in a folder that also has any files that name the classes."""
        return contextlib.nullcontext(Path(self.paths[0]))

    def _with_options(self, options: OpenOptions) -> "ForeignSource":
        return ForeignSource(self.path, self.format, self.paths, options, warns=False)

    def described_features(self) -> Mapping[str, str]:
        return {path: features_in(DataFile.local(path), self.format) for path in self.paths}

    def other_column(self, column: str, as_array: bool = False) -> "ForeignSource":
        kept = {name: getattr(self.options, name) for name in _FOR_ANY_COLUMN}
        other = self._with_options(dataclasses.replace(options_for_column(column, as_array), **kept))
        if len(other.index) != len(self.index) or self.notes["is_own"]:
            raise ImgpackError(f"{self.path}: {column!r} does not have a row for each image. Name another column.")
        return other

    def stamp(self) -> str:
        return stamp(self.paths)

    def view(self) -> View:
        """Returns a view of all the samples. Those that are too large to read are rejected."""
        image, label, left_out = (self.notes[name] for name in ("image_field", "label_field", "left_out"))
        layout = counted(len(self.paths), f"{self.format} file")
        if image:
            layout += f", images in {image!r}"
        if label:
            layout += f", labels in {label!r}"
        lost = (f"the columns {listed(map(repr, left_out), 8)}",) if left_out else ()
        view = View(self, reading=Reading(layout, left_out=lost))
        sizes = view.values("size")
        most = most_bytes(self.options.max_pixels)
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

    def where(self, row: int) -> str:
        shard = self.values("shard", np.array([row]))[0]
        return self.paths[shard] if shard < len(self.paths) else self.path

    def _labelled(self, path: str, found: Scanned) -> tuple[pa.Table, list[str]]:
        labels = labels_in(found.index["label"], [])
        classes = Classes(found.classes, found.origin)
        if found.is_own:
            classes = pack_classes(Path(self.paths[0])) or classes
        elif not classes.names and labels.has_classes:
            with self._with_sidecars() as first:
                classes = sidecar_classes(first, found.label_field, self.options) or classes
        if labels.class_numbers is not None and not (found.is_own or found.unlabelled):
            labels = ClassLabels(from_signs(path, labels.class_numbers, self.options.label_type), [])
        labels = named_labels(path, labels, classes, self.options)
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
            cause = f"the columns {listed(map(repr, found.left_out), 8)} are left out"
            remedy = "Name them with --masks, --pairs or --arrays, and keep these files for the rest"
            warn(f"{self.path}: {cause}. {remedy}. --image-key {found.image_field} confirms it.")
        if self.spool.size > _LARGE_SPOOL:
            warn(f"{self.path}: its images must be unpacked at each open. `imgpack index` does that once.")


def _in_source_order(found: Scanned) -> Scanned:
    """Restores the source's order, since a pack's files are shuffled."""
    if not found.is_own:
        return found
    order = np.argsort(found.index["position"].to_numpy(), kind="stable")
    return dataclasses.replace(found, index=taken_table(found.index, order).drop_columns(["source_size", "source_crc"]))
