"""What `imgpack info` says of duplicates: identical files, and copies of a picture in files that differ."""

import contextlib
import functools
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from imgpack.dataset import View, around_damage
from imgpack.errors import DamagedError, ImgpackError
from imgpack.parallel import ordered_map

_LISTED = 100  # groups of identical files; all are counted

# The most that is decoded by default, which takes one core about 20 s.
_MOST_IMAGES = 100_000
_MOST_BYTES = 2 * 10**9


def identical_files(splits: dict[str, View]) -> dict[str, Any]:
    """Only samples that agree in size, and in checksum where the index has one, are read and compared."""
    views = list(splits.values())
    has_checksums = all(view.source.column("crc") is not None for view in views)
    sizes, checksums = (np.concatenate([view.values(name) for view in views]) for name in ("size", "crc"))
    signatures = sizes << 32 | checksums if has_checksums else sizes
    _, kinds, counts = np.unique(signatures, return_inverse=True, return_counts=True)
    firsts = np.arange(len(sizes))
    first_with = dict[bytes, int]()
    for _, view, samples, indices in _by_split(splits, np.flatnonzero(counts[kinds] > 1)):
        results = ordered_map(functools.partial(_digests, view), view.in_tasks(indices), bytes_of=view.bytes_of)
        for sample, digest in zip(samples.tolist(), (each for task in results for each in task), strict=True):
            if digest:
                firsts[sample] = first_with.setdefault(digest, sample)
    found = _summary(splits, firsts, np.arange(len(firsts)))
    return found | {"groups": found["groups"][:_LISTED]}


def is_quick_to_decode(splits: dict[str, View]) -> bool:
    views = splits.values()
    is_small = sum(map(len, views)) <= _MOST_IMAGES and sum(view.values("size").sum() for view in views) <= _MOST_BYTES
    return is_small and not any(view.source.is_remote for view in views)


def near_duplicates(splits: dict[str, View]) -> dict[str, Any]:
    """Identical files count as one here, so that no copy is counted twice."""
    from imgpack.duplicates import find_copies

    copies = find_copies(list(splits.values()))
    return _summary(splits, copies.groups, copies.files) | {"not_decoded": int((~copies.is_decoded).sum())}


def _digests(view: View, indices: np.ndarray) -> list[bytes | None]:
    with contextlib.suppress(ImgpackError):  # `verify` names what cannot be read
        files = around_damage(view.encoded, indices)
        return [None if isinstance(data, DamagedError) else hashlib.sha256(data).digest() for data in files]
    return [None] * len(indices)


def _by_split(splits: dict[str, View], samples: np.ndarray) -> Iterator[tuple[str, View, np.ndarray, np.ndarray]]:
    """`samples` count through all splits. Yields each split that has some, with those and their indices in it."""
    start = 0
    for name, view in splits.items():
        if (own := samples[(start <= samples) & (samples < start + len(view))]).size:
            yield name, view, own, own - start
        start += len(view)


def _summary(splits: dict[str, View], firsts: np.ndarray, counted_as: np.ndarray) -> dict[str, Any]:
    """Counts and lists the groups of duplicates.

    `firsts` has the first sample of each sample's group. Samples with the same `counted_as` count as one.
    """
    copies = np.bincount(firsts[np.unique(counted_as)], minlength=len(firsts)) - 1
    members: dict[int, list[tuple[str, str, str]]] = {}
    for name, view, samples, indices in _by_split(splits, np.flatnonzero(copies[firsts] > 0)):
        labels = view.labels_at(indices).each()
        for first, key, label in zip(firsts[samples].tolist(), view.keys(indices), labels, strict=True):
            members.setdefault(first, []).append((name, f"{name}/{key}".lstrip("/"), str(label)))
    groups = sorted(members.values(), key=lambda group: -len({name for name, _, _ in group}))
    return {
        "copies": int(copies.clip(0).sum()),
        "across_splits": sum(len({name for name, _, _ in group}) > 1 for group in groups),
        "with_different_labels": sum(len({label for _, _, label in group} - {"None"}) > 1 for group in groups),
        "groups": [[key for _, key, _ in group] for group in groups],
    }
