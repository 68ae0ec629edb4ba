"""Implements `Dataset.tiles`, which lays a grid over each image and makes a sample of each cell."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from imgpack.dataset.frames import frames_of, picture_sizes
from imgpack.dataset.index import extras_column, key_column
from imgpack.dataset.store import Blobs, FieldStore, unfit
from imgpack.dataset.tile_sources import TileMasks, TileOutlines, TileSource, cutting
from imgpack.dataset.view import TILE_OF, View, unreadable
from imgpack.errors import DamagedError, ImageError, OptionError, check_at_least, warn
from imgpack.fields import OBJECTS, Field, Mask, ObjectRows, Outlines, Pair, ValueField, class_masks, grid_of
from imgpack.images.rasters.base import known_values
from imgpack.images.rasters.opening import exceeds_rgb
from imgpack.kernels.ragged import ranges
from imgpack.parallel import ordered_map
from imgpack.progress import progress_bar

_BLANK_DEVIATION = 4  # in 8-bit levels; a slide's background has a lower standard deviation than this
_CELLS_AT_ONCE = 32
_HEADERS_CHECKED = 5  # how many images are checked for having more than 8-bit RGB


class _Grid(NamedTuple):
    """The cells of all images, listed image by image and row by row. Each pair of numbers is x and y."""

    counts: np.ndarray  # each image's number of columns and rows
    steps: np.ndarray  # the distance from one cell to the next
    size: np.ndarray  # a cell's size, unless its image is smaller
    owners: np.ndarray  # each cell's image
    regions: np.ndarray  # each cell's left, top, right and bottom

    @classmethod
    def over(cls, pictures: np.ndarray, size: np.ndarray, overlap: int) -> "_Grid":
        """Lays a grid over images of these sizes. The last column and row move inwards to stay inside the image."""
        steps = size - overlap
        counts = np.maximum(-(-(pictures - size) // steps), 0) + 1
        owners = np.arange(len(pictures)).repeat(counts.prod(axis=1))
        rows, columns = np.divmod(ranges(0, counts.prod(axis=1)), counts[owners, 0])
        sizes = np.minimum(size, pictures[owners])
        corners = np.minimum(np.column_stack([columns, rows]) * steps, pictures[owners] - sizes)
        return cls(counts, steps, size, owners, np.hstack([corners, corners + sizes]))

    def near(self, boxes: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs each bounding box with the cells that it may overlap. Returns cell and box indices, sorted by cell."""
        last = self.counts[owners] - 1
        firsts = ((boxes[:, :2] - self.size) // self.steps + 1).astype(np.int64).clip(0, last)
        spans = (boxes[:, 2:] // self.steps + 1).astype(np.int64).clip(firsts, last) - firsts + 1
        box_indices = np.arange(len(boxes)).repeat(spans.prod(axis=1))
        down, across = np.divmod(ranges(0, spans.prod(axis=1)), spans[box_indices, 0])
        starts = self.owners.searchsorted(owners[box_indices])
        rows = firsts[box_indices, 1] + down
        columns = firsts[box_indices, 0] + across
        cells = starts + rows * self.counts[owners[box_indices], 0] + columns
        order = np.argsort(cells, kind="stable")
        return cells[order], box_indices[order]


def tiles_of(view: View, size: Any, overlap: int, drop_blank: bool | float, drop_empty: bool) -> View:
    """Returns a view of the tiles. `size` is the side of a square tile, or a height and a width."""
    cell_size = _checked_size(view, size, overlap)
    if drop_empty and not (view.fields.objects or class_masks(view.fields.fields)):
        raise OptionError(f"{view.path} has no objects and no mask of classes for drop_empty to go by. Leave it out.")
    if not (isinstance(drop_blank, int | float) and drop_blank >= 0):
        raise OptionError(f"drop_blank is {drop_blank!r}; expected True, or the deviation of a blank cell's values.")
    pictures = _sizes(view)
    if not view.bands:
        _warn_of_lost_values(view)
    grid = _Grid.over(pictures, cell_size, overlap)
    tiles = _all_tiles(view, grid, pictures[grid.owners])
    if drop_empty:
        tiles = tiles.subset(_with_objects(tiles))
    if drop_blank is not False:
        tiles = tiles.subset(_chosen(tiles, lambda row: not _is_blank(tiles, row, drop_blank)))
    return tiles


def _checked_size(view: View, size: Any, overlap: int) -> np.ndarray:
    sides = list(size) if isinstance(size, tuple | list) and len(size) == 2 else [size, size]
    for side in sides:
        check_at_least("size", side, 1)
    check_at_least("overlap", overlap, 0)
    if overlap >= min(sides):
        raise OptionError(f"overlap is {overlap}; expected fewer pixels than a cell's side, which is {min(sides)}.")
    grid = grid_of(view.fields.fields)
    if any(length % grid for length in (*sides, overlap)):
        raise OptionError(f"The pair is 1/{grid} of the image's size. Give a size and an overlap that {grid} divides.")
    return np.array(sides[::-1], np.int64)


def _sizes(view: View) -> np.ndarray:
    rows = view.rows()
    sizes = picture_sizes(view.source, rows, view.max_pixels, unreadable=0).reshape(-1, 2).astype(np.int64)
    failed = np.flatnonzero(sizes[:, 0] == 0)
    if len(failed):
        index = failed[0]
        (cause,) = frames_of(view.source, rows[[index]], view.max_pixels)
        raise unreadable(view.keys([index])[0], ImageError(cause))
    return sizes


def _warn_of_lost_values(view: View) -> None:
    """Warns if the images have more than 8-bit RGB. Packing cannot warn, because it sees only the converted tiles."""
    for index in view.spread(_HEADERS_CHECKED).tolist():
        with contextlib.suppress(ImageError, DamagedError):  # reading the image's tiles will raise the error
            if exceeds_rgb(view.source.file(int(view.rows([index])[0])), view.max_pixels):
                cause = f"{view.keys([index])[0]!r} has more bits or bands than 8-bit RGB, which its tiles will lose"
                remedy = "Keep them with pixels='native', or take the tiles of a pack made with --value-range"
                warn(f"{view.path}: {cause}. {remedy}.")
                return


def _all_tiles(view: View, grid: _Grid, sizes: np.ndarray) -> View:
    """Returns a view with a sample for every cell. `sizes` has the size of each cell's whole image."""
    names = view.keys()
    extras = view.extras(np.arange(len(view)))
    cells = list(zip(grid.owners.tolist(), grid.regions[:, :2].tolist(), strict=True))
    ending = "tif" if view.bands else "png"
    keys = pa.chunked_array([key_column(f"{names[owner]}_{x}_{y}.{ending}" for owner, (x, y) in cells)])
    rows = view.rows(grid.owners)
    tiles = View(
        TileSource(Blobs(view.source), rows, grid.regions, keys, view),
        max_pixels=view.max_pixels,
        new_labels=view.labels_at(grid.owners),
        reading=view.reading._replace(layout="tiles of {} x {}".format(*grid.size)),
        new_fields=_cut_fields(view, grid, keys, sizes),
    )
    return tiles.with_extras(extras_column(_extras(extras[owner], names[owner], *corner) for owner, corner in cells))


def _extras(image_extras: dict[str, Any], key: str, x: int, y: int) -> dict[str, Any]:
    """Returns a tile's extras. A tile of a tile still refers to the original image.

    `image_id` is dropped, because it identifies the whole image.
    """
    place = {
        TILE_OF: image_extras.get(TILE_OF, key),
        "tile_x": image_extras.get("tile_x", 0) + x,
        "tile_y": image_extras.get("tile_y", 0) + y,
    }
    return {name: value for name, value in image_extras.items() if name != "image_id"} | place


def _cut_fields(view: View, grid: _Grid, keys: pa.ChunkedArray, sizes: np.ndarray) -> FieldStore:
    """Cuts objects, masks, outlines and pairs to the cells. Each tile keeps the whole image's captions and arrays."""
    store = view.fields
    rows = view.rows(grid.owners)
    fields: list[Field] = []
    values = {}
    blobs = {}
    objects = _cut_objects(view, grid, sizes)
    for field in store.fields:
        name = field.name
        cells = (view, rows, grid.regions, keys, sizes)
        if store.objects and objects and name == OBJECTS:
            values[name] = store.objects.column_of(objects.columns, np.bincount(objects.owners, minlength=len(rows)))
        elif isinstance(field, ValueField):
            values[name] = store.values[name].take(rows)
        elif isinstance(field, Mask):
            blobs[name] = Blobs(TileMasks(field, *cells))
            field = dataclasses.replace(field, colours=[])
        elif isinstance(field, Outlines) and objects:
            blobs[name] = Blobs(TileOutlines(field, *cells, (objects.owners, objects.places)))
        elif isinstance(field, Pair):
            blobs[name] = Blobs(TileSource(store.blobs[name], rows, field.scaled(grid.regions), keys, view))
        else:
            blobs[name] = store.blobs[name]._replace(chosen=store.blobs[name].rows(rows))
        fields.append(field)
    return FieldStore(fields, values, blobs)


def _cut_objects(view: View, grid: _Grid, sizes: np.ndarray) -> ObjectRows | None:
    """Clips the objects to the cells. In the result, each object's owner is a cell."""
    if (objects := view.fields.object_rows(view.rows())) is None:
        return None
    cells, object_rows = grid.near(objects.columns["boxes"], objects.owners)
    cut = dataclasses.replace(objects[object_rows], owners=cells, routes=cells).following(cutting(grid.regions, sizes))
    if "area" in cut.columns and cut.visible_shares is not None:
        cut.columns["area"] = (cut.columns["area"] * cut.visible_shares).astype(np.float32)
    return cut


def _with_objects(tiles: View) -> np.ndarray:
    """Returns the indices of the tiles that have an object. In a mask, any value but 0 counts as an object."""
    if objects := tiles.fields.object_rows(tiles.rows()):
        return np.unique(objects.owners)
    name = class_masks(tiles.fields.fields)[0].name
    masks: Any = tiles.fields.blobs[name].source

    def has_object(row: int) -> bool:
        try:
            return masks.numbers(row).any()
        except ImageError as error:
            raise unfit(masks.keys(np.array([row]))[0], name, error) from error

    return _chosen(tiles, has_object)


def _is_blank(tiles: View, row: int, deviation: bool | float) -> bool:
    """Whether no band's standard deviation exceeds `deviation`. Pixels with no data are ignored."""
    try:
        raster = tiles.raster(row)
        values = raster.whole()
    except ImageError as error:
        raise unreadable(tiles.source.keys(np.array([row]))[0], error) from error
    if deviation is True:
        deviation = _BLANK_DEVIATION if values.dtype == np.uint8 else 0
    for plane in values:
        known = known_values(plane, raster.nodata)
        # Rounding can give equal values a deviation above 0, so their range is tested too.
        if len(known) and np.ptp(known.astype(float)) and known.std(dtype=float) > deviation:
            return False
    return True


def _chosen(tiles: View, is_wanted: Callable[[int], bool]) -> np.ndarray:
    """Returns the indices of the tiles for which `is_wanted(row)` is true."""
    tasks = np.array_split(tiles.rows(), len(tiles) // _CELLS_AT_ONCE + 1)
    flags: list[bool] = []
    with progress_bar("Looking at tiles", len(tiles), None) as advance:
        for answers in ordered_map(lambda rows: list(map(is_wanted, rows.tolist())), tasks):
            flags += answers
            advance(len(answers))
    return np.flatnonzero(flags)
