"""Reads every image once, and groups those that show the same picture."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgpack.dataset import View
from imgpack.duplicates.search import group_alike
from imgpack.duplicates.thumbnails import UNREAD, Thumbnails, Tones, shrink
from imgpack.images import UPRIGHT
from imgpack.parallel import ordered_map
from imgpack.progress import progress_bar


class Copies(NamedTuple):
    """Each array has an entry for every sample. The samples of several views are numbered end to end."""

    groups: np.ndarray  # the first sample that shows the same picture
    files: np.ndarray  # the first that has the same bytes
    is_decoded: np.ndarray


def find_copies(
    views: Sequence[View],
    tones: Tones = Tones(),  # noqa: B008
    threads: int | None = None,
    progress: bool | None = None,
) -> Copies:
    count = sum(map(len, views))
    thumbnails = Thumbnails.blank(2 * count)  # rows that are never written take no memory
    orientations, checksums = _shrink_all(views, thumbnails, tones, threads, progress)
    samples = np.arange(count)
    _, firsts, kinds = np.unique(checksums, return_index=True, return_inverse=True)
    files = np.where(checksums == UNREAD, samples, firsts[kinds])
    # Many programs drop the EXIF orientation when they save. So a turned picture is also sought as it is stored.
    turned = firsts[orientations[firsts] != UPRIGHT]
    spare_rows = count + np.arange(len(turned))
    for orientation in np.unique(orientations[turned]).tolist():
        has_it = orientations[turned] == orientation
        thumbnails.put(spare_rows[has_it], thumbnails.take(turned[has_it]).as_stored(orientation))
    groups = group_alike(thumbnails, np.concatenate([files, turned]), np.concatenate([firsts, spare_rows]), threads)
    return Copies(groups[:count], files, thumbnails.short_sides[:count] > 0)


def _shrink_all(
    views: Sequence[View], thumbnails: Thumbnails, tones: Tones, threads: int | None, progress: bool | None
) -> tuple[np.ndarray, np.ndarray]:
    """Fills the thumbnails, and returns the orientations and checksums."""
    count = sum(map(len, views))
    start = 0
    orientations, checksums = np.empty((2, count), np.int64)
    with progress_bar("Seeking copies", count, progress) as advance:
        for view in filter(len, views):
            tasks = view.in_tasks(view.disk_order())
            results = ordered_map(functools.partial(shrink, view, tones=tones), tasks, threads, view.bytes_of)
            for indices, shrunk in zip(tasks, results, strict=True):
                thumbnails.put(start + indices, shrunk.thumbnails)
                orientations[start + indices] = shrunk.orientations
                checksums[start + indices] = shrunk.checksums
                advance(len(indices))
            start += len(view)
    return orientations, checksums
