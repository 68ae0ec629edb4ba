"""Describes a dataset: counts, sizes, class balance and exact duplicates."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from imgpack.dataset import Dataset
from imgpack.errors import ImgpackError
from imgpack.images.decode import opened, orientation
from imgpack.readers.api import WHOLE

INFO_VERSION = 1
_HEADERS_READ = 500
_DUPLICATES_LISTED = 100


def describe(path: str, splits: dict[str, Dataset]) -> dict[str, Any]:
    """What `imgpack info --json` prints."""
    parts = {name: _describe_one(dataset) for name, dataset in splits.items()}
    first = next(iter(parts.values()))
    whole = parts.get(WHOLE) or {
        "format": first["format"],
        "count": sum(part["count"] for part in parts.values()),
        "bytes": sum(part["bytes"] for part in parts.values()),
        "classes": max((part["classes"] for part in parts.values()), key=len),
        "splits": parts,
    }
    return {"version": INFO_VERSION, "path": path, **whole, "duplicates": _duplicates(splits)}


def _describe_one(dataset: Dataset) -> dict[str, Any]:
    source, labels, rows = dataset._source, dataset.labels, dataset._rows(np.arange(len(dataset)))
    counts = None
    if labels is not None and labels.dtype.kind == "i" and dataset.classes:
        counts = np.bincount(labels[labels >= 0], minlength=len(dataset.classes)).tolist()
    elif labels is not None and labels.ndim == 2 and np.isin(labels, (0, 1)).all():
        counts = labels.sum(axis=0, dtype=np.int64).tolist()
    described = {
        "format": source.format,
        "count": len(dataset),
        "bytes": int(source.values("size", rows).sum()),
        "labels": "none"
        if labels is None
        else "targets"
        if counts is None
        else ("class", "multi-label")[labels.ndim - 1],
        "classes": dataset.classes,
        "class_counts": counts,
        "image_sizes": _image_sizes(dataset, rows),
        "seek_index_bytes": int(source.values("seek_size", rows).sum()) if source.seek_files else 0,
        "rejected": [{"key": key, "cause": cause} for key, cause in dataset._rejected],
        "skipped": dict(dataset._skipped),
    }
    if manifest := getattr(source, "manifest", None):
        size = sum(entry["size"] for entry in manifest.files.values())
        described["pack"] = {
            "shards": len(manifest.shards),
            "bytes": size,
            "options": manifest.options,
            **manifest.counts,
        }
    return described


def _image_sizes(dataset: Dataset, rows: np.ndarray) -> dict[str, Any] | None:
    facts = dataset._source.facts(rows)
    if facts is None:
        facts = np.array(list(_header_sizes(dataset)))
    if len(facts) == 0:
        return None
    spread = np.percentile(facts[:, :2], (0, 50, 100), axis=0, method="nearest").T.tolist()
    width, height = (dict(zip(("min", "median", "max"), side, strict=True)) for side in spread)
    return {"width": width, "height": height, "measured": len(facts)}


def _header_sizes(dataset: Dataset) -> Iterator[tuple[int, int]]:
    for index in np.linspace(0, len(dataset) - 1, min(len(dataset), _HEADERS_READ)).round().astype(int):
        try:
            with opened(dataset[index].data, dataset._max_pixels) as image:
                yield (image.height, image.width) if orientation(image) > 4 else image.size
        except ImgpackError:
            continue  # `imgpack pack --dry-run` is what names unreadable files


def _duplicates(splits: dict[str, Dataset]) -> dict[str, Any]:
    """Only samples that agree in size, and in checksum where the index has one, are read and compared."""
    datasets = list(splits.items())
    owners = np.repeat(np.arange(len(datasets)), [len(dataset) for _, dataset in datasets])
    indices = np.concatenate([np.arange(len(dataset)) for _, dataset in datasets])
    has_checksums = all(dataset._source.column("crc") is not None for _, dataset in datasets)
    sizes, checksums = (
        np.concatenate([ds._source.values(name, ds._rows(np.arange(len(ds)))) for _, ds in datasets]).astype(np.int64)
        for name in ("size", "crc")
    )
    _, groups, counts = np.unique(sizes << 32 | checksums * has_checksums, return_inverse=True, return_counts=True)
    by_content: dict[bytes, list[tuple[str, str, Any]]] = {}
    for at in np.flatnonzero(counts[groups] > 1):
        name, dataset = datasets[owners[at]]
        try:
            sample = dataset[indices[at]]
        except ImgpackError:
            continue
        key = f"{name}/{sample.key}".lstrip("/")
        by_content.setdefault(hashlib.sha256(sample.data).digest(), []).append((name, key, str(sample.label)))
    same = [group for group in by_content.values() if len(group) > 1]
    same.sort(key=lambda group: -len({name for name, _, _ in group}))
    return {
        "copies": sum(len(group) - 1 for group in same),
        "across_splits": sum(len({name for name, _, _ in group}) > 1 for group in same),
        "with_different_labels": sum(len({label for _, _, label in group} - {"None"}) > 1 for group in same),
        "groups": [[key for _, key, _ in group] for group in same[:_DUPLICATES_LISTED]],
    }
