"""Writes a dataset's samples out as files, under their keys or in a layout, and never outside the target."""

import contextlib
import dataclasses
import errno
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

from imgpack.dataset import Rejection, Sample, View, around_damage, name_some
from imgpack.dataset.manifest import WHOLE
from imgpack.dataset.view import unreadable
from imgpack.errors import DamagedError, ImageError, ImgpackError, OptionError, counted, explained, warn
from imgpack.images import extension
from imgpack.options import OpenOptions, PathLike
from imgpack.packers.publish import check_apart
from imgpack.progress import progress_bar
from imgpack.readers.api import open_splits
from imgpack.readers.steps import Openable
from imgpack.storage import create_file, is_url, join
from imgpack.tools.coco_file import has_lost_category_ids
from imgpack.tools.exports import EXPORTS, Export
from imgpack.tools.unpack_fields import FOLDER, FieldFiles

RENAMED = "imgpack-renamed"
_DEEPEST = 200  # folders in folders; Python recurses to make them, and to remove them
_BAD_NAME = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ)


@dataclasses.dataclass
class Unpacked:
    """What `imgpack.unpack` returns."""

    count: int = 0
    renamed: list[tuple[str, str]] = dataclasses.field(default_factory=list)  # key, and the name it got instead
    notes: list[str] = dataclasses.field(default_factory=list)  # what the files lack or change, in words
    source: str = ""  # `imgpack.open(source, **options)` reads the files again
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    damaged: list[Rejection] = dataclasses.field(default_factory=list)

    def raise_if_damaged(self) -> None:
        if self.damaged:
            raise DamagedError(f"{counted(len(self.damaged), 'image')} could not be read. {self.damaged[0].cause}")


def unpack(
    source: Openable, destination: PathLike, layout: Literal["yolo", "coco", "voc"] | None = None, **options: Any
) -> Unpacked:
    """Write a dataset's images and fields out as files, into a new or empty folder. It takes `open`'s options.

    layout: Write the images and their objects as that format's tools read them. Without it, the images get back their
        own names and bytes.

    What the files cannot hold is named in a warning. DamagedError is raised after all sound samples are written.
    """
    result = write_out(source, os.fspath(destination), layout, OpenOptions(**options))
    for note in result.notes:
        warn(f"{destination}: {note}")
    result.raise_if_damaged()
    return result


def write_out(source: Openable, target: str, layout: str | None, options: OpenOptions) -> Unpacked:
    if layout is not None and layout not in EXPORTS:
        raise OptionError(f"layout is {layout!r}; expected one of {', '.join(EXPORTS)}.")
    if is_url(target):
        raise OptionError(f"{target}: only a local folder can be unpacked into. Choose one, and upload it.")
    root = Path(target).expanduser()
    result = Unpacked(source=target)
    splits = open_splits(source, options)
    named = [os.fspath(source)] if isinstance(source, str | os.PathLike) else []
    check_apart([str(root)], [*named, *(path for view in splits.values() for path in view.roots)])
    # With nothing there, no link can lead outside and no file can be lost.
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise ImgpackError(f"{target}: the target is not an empty folder. Choose a new one.")
    for view in splits.values() if layout else ():
        view.check_is_rgb(f"the layout {layout}")
    export = EXPORTS[layout](splits, target) if layout else None
    total = sum(map(len, splits.values()))
    remedy = "Check its space and permissions, empty it, and unpack again."
    with explained(target, remedy), progress_bar("Unpacking", total, None) as advance:
        root.mkdir(parents=True, exist_ok=True)
        if export:
            _write_layout(export, splits, result, advance)
        else:
            _restore(root, splits, named[0] if named else "PACK", result, advance)
    result.notes += _notes_on_source(list(splits.values()), writes_category_ids=layout in (None, "coco"))
    return result


def _write_layout(export: Export, splits: dict[str, View], result: Unpacked, advance: Callable[[int], None]) -> None:
    for folder, (split, view) in zip(splits, export.views.items(), strict=True):
        for index, sample in _samples(view, folder, result):
            try:
                export.add(split, index, sample)
                result.count += 1
            except ImageError as error:
                result.damaged.append(Rejection(join(folder, sample.key), str(unreadable(sample.key, error))))
            advance(1)
    result.source, result.options = export.finish()
    result.renamed = export.renamed
    result.notes += export.notes()


def _restore(root: Path, splits: dict[str, View], path: str, result: Unpacked, advance: Callable[[int], None]) -> None:
    fields = FieldFiles(list(splits.values()), result.source)
    labels_in_folders = True
    for split, view in splits.items():
        folder = _folder_of(split, view)
        labels = view.labels
        for number, sample in _samples(view, folder, result):
            fields.add(sample, _place(root, folder, sample, f"{split or 'sample'}-{number:09d}", result))
            labels_in_folders &= _label_is_folder(sample, labels.class_name(sample.label))
            advance(1)
    bands = next(iter(splits.values())).bands
    noted = bands.noted()
    result.options = fields.finish() | {name: noted[name] for name in ("pixels", "nodata") if name in noted}
    if bands.chosen:
        result.options["bands"] = chosen = ",".join(map(str, bands.chosen))
        remedy = f"Read them with --bands {chosen}, or unpack a pack that was made with that"
        result.notes.append(f"The files keep their own bytes, and so all their bands. {remedy}.")
    if not labels_in_folders:
        result.notes.append("The folder names do not give the labels and extras, so keep the pack or its label table.")
        return
    _restore_empty_classes(root, splits)
    if any(view.labels.classes != sorted(view.labels.classes) for view in splits.values()):
        remedy = f"To keep their numbers, give --classes {path}"
        result.notes.append(f"The folders sort in another order than the classes. {remedy}")


def _notes_on_source(views: list[View], writes_category_ids: bool) -> list[str]:
    notes = []
    objects = [view.fields.objects for view in views if view.fields.objects]
    if writes_category_ids and any(map(has_lost_category_ids, objects)):
        cause = "Its sources gave the classes different ids, so the categories are numbered anew"
        notes.append(f"{cause}. Match them by name.")
    if rewritten := sum(map(_rewritten, views)):
        notes.append(f"Rewritten when packed, so not the source's bytes: {counted(rewritten, 'image')}")
    if rejected := [each for view in views for each in view.rejected]:
        notes.append(f"Rejected when the source was read, and left out: {len(rejected):,} ({name_some(rejected)})")
    return notes


def _folder_of(split: str, view: View) -> str:
    manifest = view.source.manifest
    return WHOLE if manifest and manifest.options.get("split") else split  # --split divided what was one tree


def _samples(view: View, folder: str, result: Unpacked) -> Iterator[tuple[int, Sample]]:
    """Yields the undamaged samples in their stored order, and lists the damaged ones in `result`."""
    for task in view.in_tasks(view.disk_order()):
        for index, sample in zip(task.tolist(), around_damage(view.read, task), strict=True):
            if isinstance(sample, DamagedError):
                result.damaged.append(Rejection(join(folder, view.keys([index])[0]), str(sample)))
            else:
                yield index, sample


def _is_plain(key: str) -> bool:
    parts = key.split("/")
    return "\0" not in key and len(parts) <= _DEEPEST and not {"", ".", "..", RENAMED, FOLDER} & set(parts)


def _place(root: Path, folder: str, sample: Sample, stand_in: str, result: Unpacked) -> str:
    """Writes the image under its key, or under `stand_in` if the key is no usable path. Returns the name used."""
    result.count += 1
    try:
        if _is_plain(sample.key):
            create_file(f"{root}/{join(folder, sample.key)}", sample.data)
            return join(folder, sample.key)
    except OSError as error:
        if error.errno not in _BAD_NAME:
            raise
    name = f"{RENAMED}/{stand_in}.{extension(sample.data)}"
    create_file(f"{root}/{name}", sample.data)
    result.renamed.append((sample.key, name))
    return name


def _label_is_folder(sample: Sample, class_name: str | None) -> bool:
    is_in_its_folder = class_name is not None and sample.key.startswith(class_name + "/")
    extras = sample.extras.keys() - ({"image_id"} if "boxes" in sample.fields else set())  # which COCO's JSON keeps
    return not extras and (sample.label is None or is_in_its_folder)


def _rewritten(view: View) -> int:
    if view.source.column("source_crc") is None:
        return 0
    resized, changed = (view.values(name) != view.values(f"source_{name}") for name in ("size", "crc"))
    return int((resized | changed).sum())


def _restore_empty_classes(root: Path, splits: dict[str, View]) -> None:
    """An empty class folder holds a class number, so without it the tree would get other labels."""
    labelled = {split: view for split, view in splits.items() if view.labels.exist}
    used = {label for view in labelled.values() for label in view.labels.used_classes()}
    for split, view in list(labelled.items())[:1]:
        for label, name in enumerate(view.classes):
            if label not in used and _is_plain(name) and "/" not in name:
                with contextlib.suppress(OSError):
                    (root / _folder_of(split, view) / name).mkdir()
