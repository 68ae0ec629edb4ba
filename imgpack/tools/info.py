"""Describes a dataset: counts, sizes, class balance and duplicates."""

import contextlib
from collections import Counter
from typing import Any

import numpy as np

from imgpack.dataset import View
from imgpack.dataset.frames import frames_of
from imgpack.dataset.manifest import WHOLE
from imgpack.dataset.mask_survey import mask_values_in, warn_of_mask_values
from imgpack.errors import ImgpackError
from imgpack.images import Decoder, Frame, extension, holds_pixels, sizes_of
from imgpack.images.decode import decode_with_alpha
from imgpack.images.doubts import Doubts, Look
from imgpack.images.slowness import slow_kind
from imgpack.options import OF_TONES
from imgpack.tools.band_stats import band_stats
from imgpack.tools.colour_stats import colour_stats
from imgpack.tools.repeats import identical_files, is_quick_to_decode, near_duplicates

INFO_VERSION = 1
_HEADERS_READ = 500  # where no index has the sizes
_IMAGES_DECODED = 32
_MASKS_DECODED = 200
_MOST_BYTES_READ = 128 << 20  # of one file


def describe(
    path: str, splits: dict[str, View], with_stats: bool = False, with_near_duplicates: bool | None = None
) -> dict[str, Any]:
    """What `imgpack info --json` prints. By default, near-duplicates are sought where that is quick."""
    parts = {name: _describe_one(view) for name, view in splits.items()}
    for name, view in splits.items() if with_stats else ():
        parts[name]["stats"] = band_stats(view) if view.bands else colour_stats(view)
    first = next(iter(parts.values()))
    whole = parts.get(WHOLE) or {
        "format": first["format"],
        "count": sum(part["count"] for part in parts.values()),
        "bytes": sum(part["bytes"] for part in parts.values()),
        "classes": max((part["classes"] for part in parts.values()), key=len),
        "splits": parts,
    }
    if with_near_duplicates is None:
        with_near_duplicates = is_quick_to_decode(splits)
    return {
        "version": INFO_VERSION,
        "path": path,
        **whole,
        "duplicates": identical_files(splits),
        "near_duplicates": near_duplicates(splits) if with_near_duplicates else None,
    }


def _describe_one(view: View) -> dict[str, Any]:
    source = view.source
    (kind, counts) = view.labels.summary()
    described: dict[str, Any] = {
        "format": source.format,
        "count": len(view),
        "bytes": int(view.values("size").sum()),
        "reading": view.how_read(),
        "labels": kind,
        "classes": view.classes,
        "class_counts": counts,
        "image_sizes": _image_sizes(view),
        "seek_index_bytes": int(view.values("seek_size").sum()) if source.seek_files else 0,
        "slow_to_load": _slow_to_load(view),
        "rejected": [{"key": key, "cause": cause} for key, cause in view.rejected],
        "skipped": dict(view.skipped),
    }
    if view.fields:
        described |= {"fields": view.fields.parts, "objects": _objects(view)}
    if held := mask_values_in(view, _MASKS_DECODED):
        described["mask_values"] = {"values": held, "measured": min(len(view), _MASKS_DECODED)}
        warn_of_mask_values(view, held)
    _warn_of_doubts(view)
    if manifest := source.manifest:
        size = sum(entry["size"] for entry in manifest.files.values())
        described["pack"] = {"shards": len(manifest.shards), "bytes": size, "options": manifest.options}
        described["pack"] |= manifest.counts
    return described


def _objects(view: View) -> dict[str, Any] | None:
    if (objects := view.fields.object_rows(view.rows())) is None:
        return None
    labels = objects.columns["labels"]
    classes = len(view.classes)
    in_images = np.unique(objects.owners * classes + labels) % max(classes, 1)
    return {
        "count": len(labels),
        "most_in_an_image": int(np.bincount(objects.owners).max(initial=0)),
        "images_with_none": len(view) - len(np.unique(objects.owners)),
        "class_counts": np.bincount(labels, minlength=classes).tolist(),
        "class_images": np.bincount(in_images, minlength=classes).tolist(),
    }


def _image_sizes(view: View) -> dict[str, Any] | None:
    facts = view.source.facts(view.rows())
    sizes = np.array(_header_sizes(view)) if facts is None else sizes_of(facts)
    if len(sizes) == 0:
        return None
    spread = np.percentile(sizes, (0, 50, 100), axis=0, method="nearest").T.tolist()
    width, height = (dict(zip(("min", "median", "max"), side, strict=True)) for side in spread)
    return {"width": width, "height": height, "measured": len(sizes)}


def _header_sizes(view: View) -> list[tuple[int, int]]:
    """Reads some images' sizes from their headers. It skips unreadable files, which `pack --dry-run` names."""
    frames = frames_of(view.source, view.rows(view.spread(_HEADERS_READ)), view.max_pixels)
    return [frame.size for frame in frames if isinstance(frame, Frame)]


def _are_huge(view: View) -> np.ndarray:
    """Which files are too large to read whole here, such as microscope slides."""
    return view.values("size") > _MOST_BYTES_READ


def _slow_to_load(view: View) -> dict[str, Any]:
    """Counts the images that load slowly, by kind. If many would have to be read, it estimates from a few."""
    is_fast = (view.values("seek_size") > 0) | holds_pixels(view.values("decoder"))
    is_fast |= _are_huge(view) | bool(view.bands)  # the advice is for 8-bit RGB
    others = view.subset(np.flatnonzero(~is_fast))
    indices = others.spread(_HEADERS_READ)
    kinds = Counter[str]()
    for index in indices:
        with contextlib.suppress(ImgpackError):
            kinds[slow_kind(others.encoded([index])[0])] += 1
    counts = {kind: round(count * len(others) / len(indices)) for kind, count in kinds.most_common() if kind}
    return {"counts": counts, "is_estimate": len(indices) < len(others)}


def _warn_of_doubts(view: View) -> None:
    """Decodes a few images, and warns if 8-bit RGB loses something of them. Only Pillow's formats can."""
    if view.bands or (view.source.manifest and view.source.manifest.options.keys() & OF_TONES):
        return  # nothing is lost, or whoever packed it has settled them
    doubts = Doubts()
    indices = view.spread(_IMAGES_DECODED)
    for index in indices[(view.values("decoder", indices) == Decoder.PILLOW) & ~_are_huge(view)[indices]]:
        with contextlib.suppress(ImgpackError):
            (sample,) = view.read(np.array([index]))
            if extension(sample.data) != "jpg":
                doubts.add(sample.key, Look.of(decode_with_alpha(sample.data, view.max_pixels)))
    doubts.warn(view.path, f"the {len(indices)} images looked at")
