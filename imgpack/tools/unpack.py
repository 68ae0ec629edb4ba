"""Writes a dataset's samples out as files, under their keys and never outside the target."""

import contextlib
import dataclasses
import errno
from collections.abc import Iterator
from pathlib import Path

from imgpack.dataset import Rejection, Sample, View, around_damage
from imgpack.dataset.manifest import WHOLE
from imgpack.errors import DamagedError, ImgpackError, explained
from imgpack.images import extension
from imgpack.options import OpenOptions, as_flags
from imgpack.packers.publish import check_apart
from imgpack.progress import progress_bar
from imgpack.readers.api import open_splits
from imgpack.storage import create_file, join
from imgpack.tools.unpack_fields import FOLDER, FieldFiles

RENAMED = "imgpack-renamed"
_DEEPEST = 200  # folders in folders; Python recurses to make them, and to remove them
_BAD_NAME = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ)


@dataclasses.dataclass
class Unpacked:
    count: int = 0
    rewritten: int = 0  # when they were packed, so they differ from the source's files
    renamed: list[tuple[str, str]] = dataclasses.field(default_factory=list)  # key, and the name it got instead
    damaged: list[Rejection] = dataclasses.field(default_factory=list)
    labels_in_folders: bool = True
    classes_are_sorted: bool = True  # as their folders will be when they are read
    renumbers_categories: bool = False
    field_options: list[str] = dataclasses.field(default_factory=list)  # that read the fields with the images again


def unpack(path: str, target: str, options: OpenOptions) -> Unpacked:
    root, result = Path(target).expanduser(), Unpacked()
    check_apart([str(root)], [path])
    splits = open_splits(path, options)
    # With nothing there, no link can lead outside and no file can be lost.
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise ImgpackError(f"{target}: the target is not an empty folder. Choose a new one.")
    total, remedy = sum(map(len, splits.values())), "Check its space and permissions, empty it, and unpack again."
    with explained(target, remedy), progress_bar("Unpacking", total, None) as advance:
        root.mkdir(parents=True, exist_ok=True)
        fields = FieldFiles(list(splits.values()), target)
        for split, view in splits.items():
            folder, labels = _folder_of(split, view), view.labels
            for number, sample in _samples(view, folder, result):
                fields.add(sample, _place(root, folder, sample, f"{split or 'sample'}-{number:09d}", result))
                result.labels_in_folders &= _label_is_folder(sample, labels.class_name(sample.label))
                advance(1)
            result.classes_are_sorted &= labels.classes == sorted(labels.classes)
            result.rewritten += _rewritten(view)
        result.field_options = as_flags(fields.finish())
        result.renumbers_categories = fields.renumbers_categories
    if result.labels_in_folders:
        _restore_empty_classes(root, splits)
    return result


def _folder_of(split: str, view: View) -> str:
    manifest = view.source.manifest
    return WHOLE if manifest and manifest.options.get("split") else split  # --split divided what was one tree


def _samples(view: View, folder: str, result: Unpacked) -> Iterator[tuple[int, Sample]]:
    """All that are sound, in the order in which they are stored."""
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
    """Returns the name that it got."""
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
