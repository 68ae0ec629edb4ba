"""Lays a random sample of the source out as an ImageFolder tree."""

import dataclasses
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from rich.filesize import decimal

from imgpack import hashing
from imgpack.bench.loaders import FOLDER
from imgpack.bench.measuring.machine import file_system
from imgpack.bench.options import BenchOptions
from imgpack.cpus import usable_cpus
from imgpack.dataset import View
from imgpack.errors import DamagedError, ImageError, ImgpackError, explained
from imgpack.images import Decoder, extension
from imgpack.images.examine import examine
from imgpack.storage import sync
from imgpack.tools import unpack_fields

# Either amount takes ImageFolder a second or two.
_BYTES_PER_CPU = 40e6
_IMAGES_PER_CPU = 2048

_MOST_BYTES = 2e9  # which is packed six times over
_OTHER_COPIES = 5  # loose files, Ultralytics' copy of them, a pack that is being timed, and remedies
_FRAMING = 8192  # the most that a format or a file system adds to an image
_SHOWN = 10  # names of unreadable files


@dataclasses.dataclass(frozen=True)
class Corpus:
    scratch: Path
    labels: np.ndarray  # in ImageFolder's order
    facts: dict[str, Any]  # as results.json has them
    opening: dict[str, Any]  # options that open its folder with its labels and fields
    short_sides: np.ndarray  # of the distinct images

    def files(self, storage: str) -> list[Path]:
        folders = (storage, unpack_fields.FOLDER) if storage == FOLDER else (storage,)
        return [path for folder in folders for path in (self.scratch / folder).rglob("*") if path.is_file()]


def _count(view: View, options: BenchOptions) -> int:
    """The sample's size: enough that an epoch outlasts any prefetch queue, and few enough to be quick."""
    if options.samples:
        return options.samples
    scale = max(usable_cpus(), 2) * (4 if options.full else 1)
    mean = max(view.values("size").mean(), 1)
    count = min(min(_BYTES_PER_CPU * scale, _MOST_BYTES) / mean, _IMAGES_PER_CPU * min(scale, 16))
    return max(int(count) // options.batch_size, 4) * options.batch_size


def check_space(scratch: Path, needed: float) -> None:
    if (free := shutil.disk_usage(scratch).free) < needed:
        cause = f"the scratch packs need about {decimal(int(needed))}, but {decimal(free)} is free"
        raise ImgpackError(f"{scratch.parent}: {cause}. Name another place with --scratch, or lower --samples.")


def draw(view: View, scratch: Path, options: BenchOptions) -> Corpus:
    """Links to the source's own files where it can, so that the baseline reads the source's storage.

    A small source is repeated, and as copies: a second link to a file would not be cold.
    """
    count = _count(view, options)
    source = Path(view.path)
    is_folder = view.source.format == "folder" and source.is_dir()
    linked = is_folder and count <= len(view)
    mean = float(view.sizes().mean())
    check_space(scratch, count * (1.1 * mean + _FRAMING) * (len(options.formats) + _OTHER_COPIES))
    all_parts = view.fields.parts
    parts = list(options.fields)
    view = view.changed(new_fields=view.fields.needed_for(parts))
    given = None if view.fields.objects else view.labels.class_numbers
    labels = np.zeros(len(view), int) if given is None else given
    order = hashing.permutation(hashing.derive(0, len(view)), len(view))[:count]
    sound = {}
    unreadable = []
    sides = []
    unusual = 0
    decoded = 0
    slow = Counter[str]()
    for index in order.tolist():
        try:
            (sample,) = view.read(np.array([index]))
            data = sample.data
            dict(sample.fields)  # which decodes them
            facts, _, ordinary, damage, _, slow_kind = examine(data, view.max_pixels)
            if damage:
                raise ImageError(damage)
        except (ImageError, DamagedError):
            unreadable += view.keys([index])
            continue
        sound[index] = extension(data)
        unusual += not ordinary
        slow.update(filter(None, [slow_kind]))
        sides.append(min(facts.width, facts.height))
        decoded += 0 if facts.decoder == Decoder.JPEG else 3 * facts.width * facts.height
    if not sound:
        raise ImgpackError(f"{source}: no sampled image can be read, such as {unreadable[0]}. Check the files.")
    chosen = np.array(list(sound)) if linked else np.resize(list(sound), count)
    if "beton" in options.formats:  # it stores all but JPEGs as pixels
        check_space(scratch, (decoded / len(sound) + mean * (len(options.formats) + _OTHER_COPIES)) * len(chosen))
    present, numbers = np.unique(labels[chosen], return_inverse=True)
    field_files = unpack_fields.FieldFiles([view.subset(chosen)], str(scratch))
    for place, (index, number) in enumerate(zip(chosen.tolist(), numbers.tolist(), strict=True)):
        path = scratch / FOLDER / f"c{number:07d}" / f"{place:09d}.{sound[index]}"
        path.parent.mkdir(parents=True, exist_ok=True)
        _place(view, index, path, linked)
        if parts:
            field_files.add(view.read(np.array([index]))[0], f"{path.parent.name}/{path.name}")
    described = {
        "count": len(chosen),
        "distinct": len(sound),
        "bytes": int(view.values("size")[chosen].sum()),
        "classes": len(present),
        "has_classes": labels is given,
        "short_side": int(np.median(sides)),
        "linked": linked,
        "unusual": unusual,
        "slow": dict(slow.most_common()),
        "unreadable": len(unreadable),
        "unreadable_names": sorted(unreadable)[:_SHOWN],
        "source_file_system": file_system(source) if source.exists() else {"type": "URL", "networked": True},
        "scratch_file_system": file_system(scratch),
        "same_device": source.exists() and source.stat().st_dev == scratch.stat().st_dev,
    }
    if left_out := [part for part in all_parts if part not in parts]:
        described["fields_left_out"] = left_out
    if parts:
        described["fields"] = parts
    labelling = {"no_labels": True} if view.fields.objects else {"class_depth": 1}
    return Corpus(scratch, np.sort(numbers), described, labelling | field_files.finish(), np.array(sides))


def _place(view: View, index: int, path: Path, linked: bool) -> None:
    if linked:
        (key,) = view.keys([index])
        with explained(path, "Give --scratch a place that allows links."):
            path.symlink_to(Path(view.path, key))
    else:
        path.write_bytes(view.encoded([index])[0])
        sync(path)  # unwritten pages cannot be evicted
