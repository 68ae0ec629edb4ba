"""A dataset as the package itself uses it. `indices` count a view's samples, and `rows` its source's."""

import dataclasses
import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from imgpack.dataset.index import ORIGINAL_SIZE, binary_parts, cells_at
from imgpack.dataset.source import Rejection, Source
from imgpack.dataset.spill import in_pieces, spilled, taken
from imgpack.dataset.store import NO_FIELDS, Contents, FieldStore, SampleFields
from imgpack.errors import ImageError, ImgpackError, OptionError
from imgpack.fields import OBJECTS, ClassLabels, Labels, are_numbered, class_masks
from imgpack.fields.class_map import ClassLists
from imgpack.images import decode_image
from imgpack.images.rasters import RGB, Bands, Raster, native_pixels, native_raster, rgb_raster
from imgpack.options import MAX_PIXELS

Indices = Sequence[int] | np.ndarray
TILE_OF = "tile_of"  # among a tile's extras: its picture's key
# A task is worth handing to a thread, yet small enough that many fit in memory.
_TASK_BYTES = 2 << 20
_TASK_SAMPLES = 64


@dataclasses.dataclass(frozen=True)
class Sample:
    """One image, still encoded. `key` is its path in the source, with "/" between the parts."""

    key: str
    data: bytes = dataclasses.field(repr=False)
    label: Any
    extras: dict[str, Any]
    _max_pixels: int = dataclasses.field(default=MAX_PIXELS, repr=False, compare=False)
    _fields: SampleFields | None = dataclasses.field(default=None, repr=False, compare=False)
    _bands: Bands = dataclasses.field(default=RGB, repr=False, compare=False)

    @property
    def fields(self) -> Mapping[str, Any]:
        """Its boxes, masks, captions and the like, by name. They fit the picture that `decode` gives."""
        return self._fields or NO_FIELDS

    def decode(self) -> np.ndarray:
        """Upright pixels, height x width x 3 of uint8; or with pixels="native", its own bands in the file's type."""
        if not self._bands:
            return np.array(self._image())
        try:
            return native_pixels(self.data, self._bands, self._max_pixels)
        except ImageError as error:
            raise unreadable(self.key, error) from error

    def _image(self) -> Image.Image:
        try:
            return decode_image(self.data, self._max_pixels)
        except ImageError as error:
            raise unreadable(self.key, error) from error


def contents_of(sample: Sample) -> Contents:
    """Its fields as they are stored."""
    return (sample._fields or NO_FIELDS).contents


def unreadable(key: str, cause: Exception) -> ImageError:
    return ImageError(f"{key}: {cause}. Replace the file, or pack the data, which leaves such files out.")


class Reading(NamedTuple):
    """How a source was read, in words."""

    layout: str = ""
    table: str = ""  # its name and columns
    left_out: tuple[str, ...] = ()  # what the source holds that the samples lack
    annotations: tuple[str, ...] = ()  # where the fields came from


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    source: Source
    rejected: Sequence[Rejection] = ()
    skipped: Counter[str] = dataclasses.field(default_factory=Counter)  # files that are no samples, by kind
    max_pixels: int = MAX_PIXELS
    # Each of these three, when set, has one entry per sample and stands in for the source's own.
    chosen: np.ndarray | None = None
    new_labels: Labels | None = None
    new_extras: pa.ChunkedArray | None = None
    reading: Reading = Reading()  # noqa: RUF009
    new_fields: FieldStore | None = None  # by the source's rows, so that a subset has the same
    fields_before_edits: tuple[FieldStore, ...] = ()  # set if it follows the class maps of a pack's edits
    unmapped_classes: ClassLists | None = None  # from before its class map, for a new pack to record
    new_bands: Bands | None = None

    def __len__(self) -> int:
        return len(self.source.index if self.chosen is None else self.chosen)

    @property
    def path(self) -> str:
        return self.source.path

    @property
    def classes(self) -> list[str]:
        if self.fields and not self.labels_at(slice(0)).exist:
            return self.fields.classes
        return (self.new_labels or self.source).classes

    @property
    def roots(self) -> list[str]:
        """The paths or URLs that it reads from."""
        return [*self.source.roots, *self.fields.roots]

    @property
    def fields(self) -> FieldStore:
        return FieldStore.of(self.source) if self.new_fields is None else self.new_fields

    @property
    def bands(self) -> Bands:
        return self.source.bands if self.new_bands is None else self.new_bands

    def check_is_rgb(self, user: str) -> None:
        if self.bands:
            raise OptionError(
                f"{self.path}: {user} takes only 8-bit RGB, and its pixels are native. Give --pixels rgb."
            )

    def raster(self, row: int) -> Raster:
        """The picture in that row of the source, as `Sample.decode` gives it."""
        if not self.bands:
            return self.source.raster(row, rgb_raster, self.max_pixels)
        return self.bands.of(self.source.raster(row, native_raster, self.max_pixels))

    @property
    def classified(self) -> Labels:
        """What `classes` names: the labels of the objects, if it has those, and else of the samples."""
        return self.fields.objects.labels_in(self.fields.values[OBJECTS]) if self.fields.objects else self.labels

    def memberships(self) -> tuple[np.ndarray, np.ndarray] | None:
        """For objects and multi-label rows: a sample's index once for each class that it has, and those classes."""
        objects = self.fields.object_rows(self.rows())
        if objects is None:
            return self.labels.memberships()
        width = objects.columns["labels"].max(initial=0) + 1
        pairs = np.sort(objects.owners * width + objects.columns["labels"])
        return np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], width)

    def reclassified(self, labels: Labels) -> "View":
        if self.fields.objects and isinstance(labels, ClassLabels):
            return self.changed(new_fields=self.fields.with_object_labels(labels))
        return self.changed(new_labels=labels)

    @property
    def labels(self) -> Labels:
        return self.labels_at(slice(None))

    def labels_at(self, indices: np.ndarray | slice) -> Labels:
        if self.new_labels:
            return self.new_labels[indices]
        return self.source.labels[indices if self.chosen is None else self.chosen[indices]]

    def how_read(self) -> dict[str, str]:
        """The lines that `pack` and `info` print about how the source was read."""
        layout, table, left_out, annotations = self.reading
        lines = {"layout": layout, "table": table, "annotations": "; ".join(annotations)}
        lines["pixels"] = self.bands.in_words() if self.bands else ""
        lines["fields"] = ", ".join(field.in_words() for field in self.fields.fields)
        if self.labels_at(slice(0)).exist or not self.fields:
            lines["labels"] = self.labels.in_words()
        lines["left_out"] = "; ".join(left_out)
        return {name: text for name, text in lines.items() if text}

    def rows(self, indices: Indices | None = None) -> np.ndarray:
        """The source's rows for these samples. Here and in the methods below, `indices=None` means all samples."""
        indices = np.arange(len(self)) if indices is None else np.asarray(indices)
        return indices if self.chosen is None else self.chosen[indices]

    def spread(self, most: int) -> np.ndarray:
        """Up to `most` indices, evenly spaced from the first to the last."""
        return np.linspace(0, len(self) - 1, min(len(self), most)).round().astype(int)

    def keys(self, indices: Indices | None = None) -> list[str]:
        return self.source.keys(self.rows(indices))

    def values(self, name: str, indices: Indices | None = None) -> np.ndarray:
        return self.source.values(name, self.rows(indices))

    def column(self, name: str) -> pa.ChunkedArray:
        if name == "extras" and self.new_extras is not None:
            return self.new_extras
        if name == "extras" and name not in self.source.index.column_names:
            texts = (pa.array(self.extras_texts(indices), pa.large_string()) for indices in self.pieces())
            return pa.chunked_array([spilled(texts, pa.large_string())])
        return self.source.index[name] if self.chosen is None else taken(self.source.index[name], self.chosen)

    def pieces(self) -> Iterator[np.ndarray]:
        """All its indices, in runs whose metadata takes little memory."""
        return (np.arange(piece.start, piece.stop) for piece in in_pieces(len(self)))

    def extras_texts(self, indices: np.ndarray) -> list[str | None]:
        if self.new_extras is None:
            return self.source.extras_texts(self.rows(indices))
        return cells_at(self.new_extras, indices)

    def extras(self, indices: np.ndarray) -> list[dict[str, Any]]:
        return [json.loads(text) if text else {} for text in self.extras_texts(indices)]

    def original_sizes(self, indices: Indices | None = None) -> list[tuple[int, int] | None]:
        """Each picture's upright width and height before a pack first shrank it, if one did."""
        widths, heights = (self.values(name, indices).tolist() for name in ORIGINAL_SIZE)
        return [(width, height) if width else None for width, height in zip(widths, heights, strict=True)]

    def encoded(self, indices: Indices) -> list[bytes]:
        return self.source.encoded(self.rows(indices))

    def read(self, indices: np.ndarray) -> list[Sample]:
        keys = self.keys(indices)
        images = self.encoded(indices)
        parts = keys, images, self.labels_at(indices).each(), self.extras(indices)
        samples = [Sample(*values, self.max_pixels, None, self.bands) for values in zip(*parts, strict=True)]
        if not self.fields:
            return samples
        return list(map(self._with_fields, samples, self.fields.contents(self.rows(indices))))

    def _with_fields(self, sample: Sample, contents: Contents) -> Sample:
        fields = SampleFields(sample.key, sample.data, self.fields.fields, contents, self.max_pixels, self.bands)
        return dataclasses.replace(sample, _fields=fields)

    def checked(self, indices: Indices) -> np.ndarray:
        """A user's sample numbers, which may count from the end."""
        values = np.asarray(indices)
        if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
            raise OptionError(f"Expected a list of sample numbers, not {values.dtype} of shape {values.shape}.")
        values = values.astype(np.int64)
        count = len(self)
        outside = values[(values < -count) | (values >= count)]
        if outside.size:
            raise IndexError(f"index {outside[0]} is out of range for {count} samples")
        return values % max(count, 1)

    def changed(self, **changes: Any) -> "View":
        return dataclasses.replace(self, **changes)

    def subset(self, indices: np.ndarray) -> "View":
        extras = None if self.new_extras is None else taken(self.new_extras, indices)
        labels = self.new_labels and self.new_labels[indices]
        return self.changed(chosen=self.rows(indices), new_labels=labels, new_extras=extras)

    def with_extras(self, extras: pa.Array) -> "View":
        return self.changed(new_extras=pa.chunked_array([extras]))

    def alone(self) -> "View":
        """The view without its lists of rejected and skipped files, which do not apply to a subset."""
        return self.changed(rejected=(), skipped=Counter())

    def with_classes(self, classes: list[str]) -> "View":
        """Renumbered by name, to follow a class list that a user gave or a pack has."""
        if classes == self.classes:
            return self
        masks = self.fields.masks
        if self.classified.exist or not masks:
            return self.reclassified(self.classified.under(classes, self.path))
        mask = (class_masks(masks) or masks)[0]
        if not are_numbered(mask.classes) and classes[: len(mask.classes)] != mask.classes:
            cause = f"its {mask.name} numbers the classes in another order"
            raise ImgpackError(f"{self.path}: {cause}. Renumber them with --classes.")
        return self.changed(new_fields=self.fields.with_field(dataclasses.replace(mask, classes=classes)))

    def disk_order(self) -> np.ndarray:
        return self.source.disk_order(self.rows())

    def in_tasks(self, indices: np.ndarray, growth: float = 1.0) -> list[np.ndarray]:
        """`indices` in runs of a handy size. `growth` is the ratio of the bytes made to the bytes read."""
        sizes = np.maximum(self.sizes(indices) * max(growth, 1.0), _TASK_BYTES / _TASK_SAMPLES)
        return np.split(indices, np.flatnonzero(np.diff(sizes.cumsum() // _TASK_BYTES)) + 1)

    def sizes(self, indices: Indices | None = None) -> np.ndarray:
        """The bytes of each sample's image and blobs."""
        return self.values("size", indices) + self.fields.sizes(self.rows(indices))

    def bytes_of(self, indices: np.ndarray) -> int:
        return int(self.sizes(indices).sum())

    def fingerprint(self) -> str:
        """A digest of keys and labels, in order. It survives moving, repacking and converting."""
        digest = hashlib.sha256()
        keys = self.column("key")
        parts = [binary_parts(keys[piece]) for piece in in_pieces(len(keys))]
        for _, edges in parts:
            digest.update(np.diff(edges).astype("<i8").data)
        for text, edges in parts:
            digest.update(text[edges[0] : edges[-1]].data)
        for rows in in_pieces(len(self)):
            for piece in self.labels_at(rows).pieces():
                digest.update(piece.values.astype("<f8").tobytes())
        return digest.hexdigest()[:32]
