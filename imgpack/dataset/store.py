"""A dataset's fields and their contents, by the rows of its source."""

import dataclasses
import functools
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from imgpack.dataset.index import field_column
from imgpack.dataset.source import Source
from imgpack.dataset.spill import in_one_piece
from imgpack.errors import ImageError, OptionError, listed
from imgpack.fields import OBJECTS, OUTLINES, ClassLabels, Field, Mask, ObjectRows, Objects, Pair, ValueField
from imgpack.images import Frame, frame_of
from imgpack.images.rasters import RGB, Bands, native_pixels

Contents = dict[str, Any]  # one sample's, by field


class Blobs(NamedTuple):
    """One field's blobs. They are a source of their own, and so are checked, cached and fetched as images are."""

    source: Source
    chosen: np.ndarray | None = None  # for each row of the images' source, the row of this one
    is_proven: bool = False  # packing has decoded and checked every one

    def rows(self, image_rows: np.ndarray) -> np.ndarray:
        return image_rows if self.chosen is None else self.chosen[image_rows]


@dataclasses.dataclass(frozen=True, eq=False)
class FieldStore:
    fields: Sequence[Field] = ()
    values: Mapping[str, pa.Array] = dataclasses.field(default_factory=dict)
    blobs: Mapping[str, Blobs] = dataclasses.field(default_factory=dict)
    origin: weakref.ref[Source] | None = None  # its index may hold some fields. Weak, since it keeps this store

    @classmethod
    def of(cls, source: Source) -> "FieldStore":
        """The fields that the source's own index has."""
        return source.remembered("fields", lambda: cls._read_from(source))

    @classmethod
    def _read_from(cls, source: Source) -> "FieldStore":
        values = {}
        blobs = {}
        for field in source.fields:
            if isinstance(field, ValueField):
                values[field.name] = in_one_piece(source.index[field_column(field.name)])
            else:
                blobs[field.name] = Blobs(source.blob_source(field.name), is_proven=source.manifest is not None)
        return cls(source.fields, values, blobs, weakref.ref(source) if source.fields else None)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out what can be read from the origin's index again, which keeps the pickle small."""
        origin = self.origin() if self.origin else None
        own = FieldStore.of(origin) if origin else FieldStore()
        values = {name: None if each is own.values.get(name) else each for name, each in self.values.items()}
        blobs = {name: None if each is own.blobs.get(name) else each for name, each in self.blobs.items()}
        return {**vars(self), "values": values, "blobs": blobs, "origin": origin}

    def __setstate__(self, state: dict[str, Any]) -> None:
        origin = state.get("origin")
        own = FieldStore.of(origin) if origin else FieldStore()
        values = {name: own.values[name] if each is None else each for name, each in state["values"].items()}
        blobs = {name: own.blobs[name] if each is None else each for name, each in state["blobs"].items()}
        vars(self).update(state, values=values, blobs=blobs, origin=origin and weakref.ref(origin))

    def __bool__(self) -> bool:
        return bool(self.fields)

    def __or__(self, other: "FieldStore") -> "FieldStore":
        """The other's fields take the places of those with their names."""
        new = {field.name for field in other.fields} | ({OUTLINES} if other.objects else set())
        kept = self._with([field for field in self.fields if field.name not in new])
        values = {**kept.values, **other.values}
        blobs = {**kept.blobs, **other.blobs}
        return FieldStore([*kept.fields, *other.fields], values, blobs, self.origin)

    @property
    def parts(self) -> list[str]:
        """The names that users know them by."""
        return [part for field in self.fields for part in field.parts]

    @property
    def objects(self) -> Objects | None:
        return next((field for field in self.fields if isinstance(field, Objects)), None)

    @property
    def masks(self) -> list[Mask]:
        return [field for field in self.fields if isinstance(field, Mask)]

    @property
    def classes(self) -> list[str]:
        """The classes of the objects, or else of the first mask that names any."""
        if self.objects:
            return self.objects.classes
        return next((mask.classes for mask in self.masks if mask.classes), [])

    @property
    def roots(self) -> list[str]:
        return [root for blobs in self.blobs.values() for root in blobs.source.roots]

    def chosen_parts(self, wanted: Collection[str] | None, path: str) -> list[str]:
        """The parts that a user's `fields` selects. Instance masks are costly to draw, and so must be asked for."""
        if wanted is None:
            return [part for part in self.parts if part != OUTLINES]
        wanted = [wanted] if isinstance(wanted, str) else list(dict.fromkeys(wanted))
        if unknown := [part for part in wanted if part not in self.parts]:
            has = f"It has {listed(map(repr, self.parts), 20)}" if self else "Open it with annotations or masks"
            raise OptionError(f"{path} has no field {unknown[0]!r}. {has}.")
        return wanted

    def needed_for(self, parts: Collection[str]) -> "FieldStore":
        wanted = {*parts, "boxes"} if OUTLINES in parts else set(parts)
        return self._with([field for field in self.fields if wanted.intersection(field.parts)])

    def without(self, parts: Collection[str]) -> "FieldStore":
        """Leaves out these parts. Leaving out "boxes" removes the objects and their outlines too."""
        gone = {*parts, OBJECTS, OUTLINES} if "boxes" in parts else set(parts)
        store = self._with([field for field in self.fields if field.name not in gone])
        if not store.objects or gone.isdisjoint(store.objects.parts):
            return store
        objects = store.objects.without(gone)
        stored = store.objects.stored_in(store.values[OBJECTS])
        column = objects.column_of(stored.columns, np.diff(stored.ends))
        return dataclasses.replace(store.with_field(objects), values={**store.values, OBJECTS: column})

    def contents(self, rows: np.ndarray) -> list[Contents]:
        columns = {field.name: self.contents_of(field, rows) for field in self.fields}
        return [{name: column[at] for name, column in columns.items()} for at in range(len(rows))]

    def contents_of(self, field: Field, rows: np.ndarray) -> list[Any]:
        if isinstance(field, ValueField):
            return field.from_arrow(self.values[field.name].take(rows))
        blobs = self.blobs[field.name]
        return blobs.source.encoded(blobs.rows(rows))

    def sizes(self, rows: np.ndarray) -> np.ndarray | int:
        """The bytes of each row's blobs."""
        return sum(blobs.source.values("size", blobs.rows(rows)) for blobs in self.blobs.values())

    def object_rows(self, rows: np.ndarray) -> ObjectRows | None:
        return self.objects.rows_in(self.values[OBJECTS].take(rows)) if self.objects else None

    def with_object_labels(self, labels: ClassLabels) -> "FieldStore":
        """Replaces all objects' labels. `labels` has the order that `Objects.labels_in` gives for the whole column."""
        assert self.objects
        objects = self.objects.with_classes(labels.classes)
        old = self.objects.rows_in(self.values[OBJECTS])
        counts = np.bincount(old.owners, minlength=len(self.values[OBJECTS]))
        column = objects.column_of(old.columns | {"labels": labels.values}, counts)
        return dataclasses.replace(self.with_field(objects), values={**self.values, OBJECTS: column})

    def with_field(self, changed: Field) -> "FieldStore":
        return self._with([changed if field.name == changed.name else field for field in self.fields])

    def in_order_of(self, others: Sequence[Field]) -> "FieldStore":
        """Sorts the fields into the order of `others`, since an index's columns follow that order."""
        names = [field.name for field in others]
        return self._with(sorted(self.fields, key=lambda field: names.index(field.name)))

    def as_fields(self, shared: Sequence[Field]) -> "FieldStore":
        """Keeps only the `shared` fields, as a join describes them.

        The objects' labels must already follow its classes.
        """
        store = self._with(list(shared))
        if not (self.objects and store.objects) or store.objects == self.objects:
            return store
        stored = self.objects.stored_in(self.values[OBJECTS])
        column = store.objects.column_of(stored.columns, np.diff(stored.ends))
        return dataclasses.replace(store, values={**store.values, OBJECTS: column})

    def _with(self, fields: list[Field]) -> "FieldStore":
        names = {field.name for field in fields}
        values = {name: column for name, column in self.values.items() if name in names}
        blobs = {name: each for name, each in self.blobs.items() if name in names}
        return FieldStore(fields, values, blobs, self.origin)


def unfit(key: str, field: str, cause: Exception) -> ImageError:
    remedy = "Mend it, or pack the data, which leaves such samples out."
    return ImageError(f"{key}: its {field} cannot be used: {cause}. {remedy}")


class SampleFields(Mapping[str, Any]):
    """One sample's fields. Each is decoded or drawn when it is asked for."""

    _bands = RGB  # in an earlier release's pickles

    def __init__(
        self, key: str, image: bytes, fields: Sequence[Field], contents: Contents, max_pixels: int, bands: Bands = RGB
    ) -> None:
        self.contents = contents
        self._bands = bands
        self._key = key
        self._image = image
        self._max_pixels = max_pixels
        self._owners = {part: field for field in fields for part in field.parts}

    def __getitem__(self, name: str) -> Any:
        field = self._owners[name]
        try:
            if self._bands and isinstance(field, Pair):
                pixels = native_pixels(self.contents[name], self._bands, self._max_pixels)
                field.check_size((pixels.shape[1], pixels.shape[0]), self._frame.size)
                return pixels
            return field.part(name, self.contents[field.name], self._frame, self._max_pixels)
        except ImageError as error:
            raise unfit(self._key, field.name, error) from error

    @functools.cached_property
    def _frame(self) -> Frame:
        return frame_of(self._image, self._max_pixels)

    def __contains__(self, name: object) -> bool:
        return name in self._owners

    def __iter__(self) -> Iterator[str]:
        return iter(self._owners)

    def __len__(self) -> int:
        return len(self._owners)

    def __repr__(self) -> str:
        return f"<Fields: {', '.join(self)}>"


NO_FIELDS = SampleFields("", b"", (), {}, 0)
