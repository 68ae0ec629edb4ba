"""A batch's encoded images, boxes and labels, in the forms that DALI's own readers give."""

from collections.abc import Sequence

import numpy as np

from imgpack.adapters.dali.options import BoxOptions, ReaderOptions
from imgpack.augment.dali.backend import as_ppm
from imgpack.dataset import View, unreadable
from imgpack.errors import ImageError, OptionError
from imgpack.fields import OBJECTS, ObjectRows, boxes_as
from imgpack.images import Buffer, Decoder, as_array, decode_image, sizes_of
from imgpack.images.examine import examine, probe_chunk
from imgpack.kernels.ragged import Ragged

Output = Sequence[np.ndarray] | np.ndarray  # with an entry for each sample
_PLAIN_PNGS = (b"\x08\x00", b"\x08\x02")  # bit depth and colour type: 8-bit grey and RGB


def _samples_to_read(view: View, options: BoxOptions) -> np.ndarray:
    """With `skip_empty`, only those that keep an object."""
    objects = view.fields.object_rows(view.rows()) if options.skip_empty else None
    if objects is None:
        return np.arange(len(view))
    kept = np.unique(_kept(objects, options).owners)
    if len(kept) == 0:
        raise OptionError(f"{view.path}: skip_empty leaves no image. Check the annotations, and size_threshold.")
    return kept


def _kept(objects: ObjectRows, options: BoxOptions) -> ObjectRows:
    sides = boxes_as("XYWH", objects.columns["boxes"])[:, 2:]
    is_kept = (sides >= options.size_threshold).all(axis=1)
    if not options.include_iscrowd and "iscrowd" in objects.columns:
        is_kept &= objects.columns["iscrowd"] == 0
    return objects[np.flatnonzero(is_kept)]


class ReaderOutputs:
    """Makes the reader's outputs for each batch. Several threads share one instance."""

    def __init__(self, whole: View, options: ReaderOptions) -> None:
        self._places = _samples_to_read(whole, options.boxes)  # in the user's dataset
        self.view = view = whole.subset(self._places) if len(self._places) < len(whole) else whole
        is_by_sample = np.shape(options.weights) == (len(whole),)
        self.weights = np.asarray(options.weights)[self._places] if is_by_sample else options.weights
        self._options = options
        self._is_sound = np.full(len(view), view.source.manifest is not None)  # packing has examined every image
        objects = view.fields.objects
        self._objects = objects.stored_in(view.fields.values[OBJECTS]) if objects else None
        self._label_numbers = self._numbers_of_classes()
        self._image_ids = self._read_image_ids() if options.image_ids else None
        given = [name for name, default in BoxOptions()._asdict().items() if getattr(options.boxes, name) != default]
        if given and not objects:
            raise OptionError(f"{view.path} has no objects, so {given[0]} has no use. Open it with its annotations.")

    @property
    def count(self) -> int:
        return 2 + (self._objects is not None) + bool(self._options.image_ids) + bool(self._options.indices)

    def of(self, indices: np.ndarray, real: int) -> list[Output]:
        """The first `real` of `indices` are the batch's own, and the others fill it."""
        source = self.view.source
        rows = self.view.rows(indices)
        source.read_ahead(rows)
        files = source.read_chunk(rows, as_files=True)
        facts = self._facts(files, indices)
        each = enumerate(zip(indices.tolist(), facts["decoder"].tolist(), strict=True))
        outputs: list[Output] = [[self._encoded(files.item(at), index, decoder) for at, (index, decoder) in each]]
        if self._objects is None:
            outputs.append(self._labels(indices))
        else:
            outputs += self._boxes_and_labels(self._objects.take(rows), sizes_of(facts))
        if self._image_ids is not None:
            outputs.append(self._image_ids[indices, None])
        if self._options.indices:
            outputs.append(np.where(np.arange(len(indices)) < real, self._places[indices], -1)[:, None])
        return outputs

    def _facts(self, files: Ragged, indices: np.ndarray) -> np.ndarray:
        facts = self.view.source.facts(self.view.rows(indices))
        if facts is None:
            facts, errors = probe_chunk(files, self.view.max_pixels)
            for at, error in errors.items():
                raise unreadable(self.view.keys([indices[at]])[0], error)
        return facts

    def _encoded(self, data: Buffer, index: int, decoder: int) -> np.ndarray:
        """What DALI cannot decode, or would decode differently, is decoded here and given to it as a PPM."""
        max_pixels = self.view.max_pixels
        try:
            # DALI paints over damage, or fails without naming the image.
            if not self._is_sound[index] and (damage := examine(data, max_pixels).damage):
                raise ImageError(damage)
            self._is_sound[index] = True
            if decoder != Decoder.PILLOW or _is_plain_png(data):
                return as_array(data)
            return as_ppm(np.asarray(decode_image(data, max_pixels)))
        except ImageError as error:
            raise unreadable(self.view.keys([index])[0], error) from error

    def _labels(self, indices: np.ndarray) -> np.ndarray:
        values = self.view.labels_at(indices).collate()
        if values is None:
            return np.full((len(indices), 1), -1, np.int32)
        return values.astype(np.int32 if values.dtype.kind == "i" else np.float32).reshape(len(indices), -1)

    def _boxes_and_labels(self, objects: ObjectRows, sizes: np.ndarray) -> list[Output]:
        options = self._options.boxes
        objects = _kept(objects, options)
        corners = objects.columns["boxes"]
        if options.ratio:  # DALI's operators refuse a box that reaches outside
            corners = (corners / np.tile(sizes, 2)[objects.owners]).clip(0, 1).astype(np.float32)
        boxes = boxes_as("XYXY" if options.ltrb else "XYWH", corners)
        cuts = objects.ends(len(sizes))[1:-1]
        return [np.split(boxes, cuts), np.split(self._label_numbers[objects.columns["labels"]], cuts)]

    def _numbers_of_classes(self) -> np.ndarray:
        """The label that each class of objects gets. DALI's box encoder keeps 0 for the background."""
        objects = self.view.fields.objects
        if objects is None or not self._options.boxes.avoid_class_remapping:
            return np.arange(len(self.view.fields.classes), dtype=np.int32) + 1
        if not objects.category_ids or None in objects.category_ids:
            raise OptionError(f"{self.view.path}: not every class has a category id. Leave out avoid_class_remapping.")
        return np.array(objects.category_ids, np.int32)

    def _read_image_ids(self) -> np.ndarray:
        ids = [extras.get("image_id") for extras in self.view.extras(np.arange(len(self.view)))]
        if not all(isinstance(each, int) for each in ids):
            cause = "not every image has a whole number as its image_id"
            raise OptionError(f"{self.view.path}: {cause}. Give indices=True in the place of image_ids.")
        numbers = np.array(ids, np.int64)
        narrow = numbers.astype(np.int32)  # as DALI's reader has them
        return narrow if np.array_equal(narrow, numbers) else numbers


def _is_plain_png(data: Buffer) -> bool:
    """Whether this is an 8-bit grey or RGB PNG with no transparency, rotation or animation."""
    if data[:4] != b"\x89PNG" or data[24:26] not in _PLAIN_PNGS:
        return False
    whole = bytes(data)
    return not any(chunk in whole for chunk in (b"tRNS", b"eXIf", b"acTL"))
