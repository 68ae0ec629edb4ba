"""Finds damaged fields in a pack's data files, when the index that had their checksums is lost."""

from collections.abc import Sequence

import numpy as np

from imgpack.dataset import Rejection, Sample, View, contents_of
from imgpack.dataset.index import FIELDS_CRC
from imgpack.errors import ImageError
from imgpack.fields import PaintedField
from imgpack.images import UPRIGHT, frame_of
from imgpack.packers.compare import field_checksums
from imgpack.parallel import ordered_map


def undecodable_fields(view: View, indices: np.ndarray) -> list[Rejection]:
    """The samples whose masks or outlines fail to decode. Packing made the same check."""

    def of_task(task: np.ndarray) -> list[Rejection]:
        return [Rejection(sample.key, cause) for sample in view.read(task) if (cause := _cause(sample, view))]

    if not any(isinstance(field, PaintedField) for field in view.fields.fields):
        return []
    return [each for found in ordered_map(of_task, view.in_tasks(indices), bytes_of=view.bytes_of) for each in found]


def _cause(sample: Sample, view: View) -> str | None:
    frame = frame_of(sample.data, view.max_pixels)
    for field in view.fields.fields:
        try:
            field.packed(contents_of(sample)[field.name], frame, frame.size, view.max_pixels)
        except ImageError as error:
            return f"its {field.name} cannot be used: {error}"
    return None


def changed_fields(view: View, stored_crcs: Sequence[int | None], orientations: np.ndarray) -> list[str]:
    """The keys of samples whose fields fail the checksum in their JSON.

    Earlier releases noted only that of the source's fields, which fields that packing rewrote fail too. So without a
    stored checksum, samples that were shrunk or turned are not judged, and where most of the others fail, an option
    such as --mask-colours is taken to be the cause.
    """
    if not view.fields:
        return []
    found = field_checksums(view, np.arange(len(view)))
    has_stored_crc = np.array([crc is not None for crc in stored_crcs])
    is_damaged = has_stored_crc & (found != np.array(stored_crcs))
    seems_kept = ~has_stored_crc & (view.values("source_size") == 0) & (orientations == UPRIGHT)
    differs_from_source = seems_kept & (found != view.values(FIELDS_CRC))
    if 2 * differs_from_source.sum() <= seems_kept.sum():
        is_damaged |= differs_from_source
    return view.keys(np.flatnonzero(is_damaged))
