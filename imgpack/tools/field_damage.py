"""Finds damaged fields in a pack's data files, when the index that had their checksums is lost."""

import numpy as np

from imgpack.dataset import Rejection, Sample, View, contents_of
from imgpack.dataset.index import FIELDS_CRC
from imgpack.errors import ImageError
from imgpack.fields import PaintedField
from imgpack.images import UPRIGHT, frame_of
from imgpack.packers.compare import field_checksums
from imgpack.parallel import ordered_map


def undecodable_fields(view: View, indices: np.ndarray) -> list[Rejection]:
    """Masks and outlines are decoded, as they were when they were packed."""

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


def changed_fields(view: View, orientations: np.ndarray) -> list[str]:
    """The keys of samples whose fields fail the checksum that their JSON has of the source's.

    Fields that packing rewrote fail it too. So samples that were shrunk or turned are not judged, and where most of
    the others fail, an option such as --mask-colours is taken to be the cause.
    """
    judged = np.flatnonzero((view.values("source_size") == 0) & (orientations == UPRIGHT))
    if not view.fields or len(judged) == 0:
        return []
    failed = judged[field_checksums(view, judged) != view.values(FIELDS_CRC, judged)]
    return view.keys(failed) if 2 * len(failed) <= len(judged) else []
