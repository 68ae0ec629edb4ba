"""Dataset: the public face of a View."""

import contextlib
import functools
import json
import operator
import pkgutil
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from imgpack.dataset.columns import key_texts, sides_of
from imgpack.dataset.map_style import MapDataset
from imgpack.dataset.view import Indices, Sample, View
from imgpack.errors import OptionError, listed
from imgpack.fields import Labels, labels_of

if TYPE_CHECKING:
    import pyarrow.compute as pc


class Dataset:
    """What `imgpack.open` returns. Immutable, picklable, and safe across threads and forks."""

    def __init__(self, view: View) -> None:
        self._view = view

    def __len__(self) -> int:
        return len(self._view)

    def __repr__(self) -> str:
        view = self._view
        return f"<Dataset {view.path!r}: {view.source.format}, {len(view)} samples, {len(view.classes)} classes>"

    def __getstate__(self) -> dict[str, Any]:
        return {"_view": self._view}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_view" not in state:  # in an earlier release's pickles, a Dataset holds a view's parts itself
            labels = None if state["_labels"] is None else labels_of(state["_labels"], state["_classes"])
            parts = (state[name] for name in ("_source", "_rejected", "_skipped", "_max_pixels", "_chosen"))
            state["_view"] = View(*parts).changed(new_labels=labels, new_extras=state["_extras"])
        self._view = state["_view"]

    @property
    def classes(self) -> list[str]:
        """`classes[label]` is the label's name. For labels with several columns, these name the columns."""
        return list(self._view.classes)

    @property
    def fields(self) -> list[str]:
        """The names in each `sample.fields`."""
        return self._view.fields.parts

    @property
    def category_ids(self) -> list[int | None] | None:
        """For each class of objects, the id that the annotations gave it, if they gave any."""
        objects = self._view.fields.objects
        return list(objects.category_ids) if objects and objects.category_ids else None

    @property
    def labels(self) -> np.ndarray | None:
        """Class numbers (N), float targets (N or N x K), or None. Read-only."""
        labels = self._dense_labels
        values = labels.values.view()
        values.flags.writeable = False
        return values if labels.exist else None

    @property
    def table(self) -> pa.Table:
        """`key`, `label`, `size`, `extras`, `width` and `height` of every sample.

        Without an index the last two come from the files' headers, once; or are null, if the files are remote.
        """
        view = self._view
        keys = key_texts(view.column("key"))
        extras = view.column("extras")
        if extras.null_count == len(self):
            extras = pa.nulls(len(self))
        else:
            # They stay JSON if a column's type varies, or it has bytes that are no text.
            with contextlib.suppress(pa.ArrowException, OverflowError, UnicodeError):
                extras = pa.array([json.loads(text) if text else None for text in extras.to_pylist()])
        labels = view.labels.dense().to_arrow()
        return pa.table({"key": keys, "label": labels, "size": view.column("size"), "extras": extras, **self._sides})

    def __getitem__(self, index: int) -> Sample:
        return self.read([operator.index(index)])[0]

    def __iter__(self) -> Iterator[Sample]:
        step = 64 if self._view.source.is_remote else 8  # remote reads are made side by side
        for start in range(0, len(self), step):
            yield from self.read(range(start, min(start + step, len(self))))

    def read(self, indices: Indices) -> list[Sample]:
        """Several samples at once, in the order asked for."""
        return self._view.read(self._view.checked(indices))

    def subset(self, indices: Indices) -> "Dataset":
        """These samples, in this order. A boolean mask selects where it is true."""
        given = np.asarray(indices)
        is_mask = given.dtype == bool and given.shape == (len(self),)
        return Dataset(self._view.alone().subset(np.flatnonzero(given) if is_mask else self._view.checked(given)))

    def filter(
        self, *, classes: Iterable[str | int] | None = None, relabel: bool = False, where: "pc.Expression | None" = None
    ) -> "Dataset":
        """The samples that meet all that is given.

        classes: By name or number. With objects: the samples that have one of these classes, with all their objects.
        relabel: Number those classes from 0, in the order given.
        where: An Arrow expression, such as `pc.field("similarity") > 0.3`, over the extras, "key", "label", "size",
            "width", "height" and captions. Null counts as false. It sees the labels as they are before `relabel`.
        """
        if classes is None and (relabel or where is None):
            raise OptionError("relabel goes with classes." if relabel else "Give classes, where or both to filter by.")
        part = self
        if where is not None:
            from imgpack.dataset.where import matching  # Arrow's expressions are slow to import

            part = Dataset(self._view.alone().subset(matching(self._view, where)))
        return part if classes is None else part._of_classes(classes, relabel)

    def _of_classes(self, classes: Iterable[str | int], relabel: bool) -> "Dataset":
        labels = self._view.classified
        if not labels.has_classes:
            raise OptionError(f"{self._view.path} has no classes to filter by. Give where=, or use subset().")
        wanted = list(dict.fromkeys(map(self._class_number, [classes] if isinstance(classes, str) else classes)))
        if objects := self._view.fields.object_rows(self._view.rows()):
            if relabel:
                raise OptionError("Samples keep their objects of other classes, so relabel has no numbers for those.")
            return self.subset(np.unique(objects.owners[np.isin(objects.columns["labels"], wanted)]))
        part = self._view.alone().subset(np.flatnonzero(labels.are_in(wanted)))
        if relabel:
            new_numbers = np.full(len(labels.classes), -1)
            new_numbers[wanted] = range(len(wanted))
            part = part.changed(new_labels=part.labels.renumbered(new_numbers, [labels.classes[n] for n in wanted]))
        return Dataset(part)

    def tiles(
        self,
        size: int | tuple[int, int],
        overlap: int = 0,
        *,
        drop_blank: bool | float = False,
        drop_empty: bool = False,
    ) -> "Dataset":
        """A sample for each cell of a grid over the pictures. The last column and row move inwards, to be whole.

        Boxes, masks and pairs are cut to each cell. Its extras have its corner, `tile_x` and `tile_y`, and its
        picture's key, `tile_of`, by which `pack` splits.

        size, overlap: In pixels: a cell's side, or its height and width; and what it shares with its neighbour.
        drop_blank: Leave out the cells in which no band's standard deviation is above this number. True is 4 for
            8-bit values, and 0 for others. It decodes every cell.
        drop_empty: Leave out the cells that have no object; or if there are no boxes, those whose mask is all 0.
        """
        from imgpack.dataset.tiles import tiles_of

        return Dataset(tiles_of(self._view, size, overlap, drop_blank, drop_empty))

    def to_torch(
        self, transform: Any = None, fields: Sequence[str] | None = None, *, as_dict: bool | Sequence[str] = False
    ) -> MapDataset:
        """A map-style dataset of (image, label), like ImageFolder. Without labels, just the image.

        transform: A recipe or a list of them, for the fast path, a batch at a time; a function of a PIL image; or an
            Albumentations transform.
        fields: By default all but instance masks. An item is then the image and a dict of them. A function is given
            both, with the fields as `tv_tensors`. Under a recipe, "image_id", "orig_size", "size", "bounds" and
            "matrix" can be looked up in the dict too. Name them here to have them among its keys, and so in a batch.
        as_dict: Items are dicts of "pixel_values", "labels" and any fields; or give other names for those two.
        """
        names = ("pixel_values", "labels") if as_dict is True else as_dict or None
        if names and (isinstance(names, str) or len(names) != 2):
            raise OptionError(f"as_dict is {as_dict!r}; expected True, or names for the image and the label.")
        if transform is not None and not callable(transform):
            return pkgutil.resolve_name("imgpack.loader.recipe_dataset:RecipeDataset")(self, transform, fields, names)
        return MapDataset(self, transform, fields, names)

    @functools.cached_property
    def _dense_labels(self) -> Labels:
        """Kept, so that `dataset.labels[i]` in a loop does not spread them out each time."""
        return self._view.labels.dense()

    @functools.cached_property
    def _sides(self) -> dict[str, pa.Array]:
        return sides_of(self._view, self._view.rows())

    def _class_number(self, name: str | int) -> int:
        classes = self._view.classes
        if isinstance(name, str) and name in classes:
            return classes.index(name)
        if not isinstance(name, str) and 0 <= name < len(classes):
            return int(name)
        raise OptionError(f"{self._view.path} has no class {name!r}. Its classes are {listed(map(repr, classes), 10)}.")


def view_of(dataset: Dataset) -> View:
    return dataset._view
