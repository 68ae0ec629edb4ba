"""Draws a labelled grid of what the model will get."""

import fnmatch
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from imgpack.augment import ValueRange, presets
from imgpack.augment.recipe import IGNORED, Recipe
from imgpack.dataset import Dataset, FieldStore, view_of
from imgpack.dataset.frames import picture_sizes
from imgpack.errors import ImgpackError, listed
from imgpack.fields import Captions, Mask, Pair, array_fields, grid_of
from imgpack.loader.loader import Loader
from imgpack.tools import overlays

_GAP = 8  # pixels between cells
_LINE = 15  # pixels for a line of text
_LEAST_SIDE = 128  # pixels; smaller pictures are enlarged, to leave room for their captions
_SWATCH = 11  # pixels, of a colour in the legend
_STRETCH = 1, 99  # the percentiles of each band that become black and white
_LOOKED_AT = 16  # pictures
_CAPTION_LINES = 3  # for each caption
_LETTER = 5  # a letter's usual width, in pixels


def recipe_for(dataset: Dataset, name: str | None, size: int) -> Recipe:
    """By default, the preset that suits its fields."""
    view = view_of(dataset)
    store = view.fields
    usual = presets.suiting(store.fields)
    if store.objects and store.objects.keypoints and store.objects.mirrored is None:
        usual = "letterbox"  # which does not flip
    size += -size % grid_of(store.fields)
    steps = presets.named(name or usual, size, dtype="uint8").steps
    return Recipe([*steps, ValueRange(*_STRETCH, percentiles=True)]) if view.bands else Recipe(steps, dtype="uint8")


def in_tiles_if_huge(dataset: Dataset, size: int) -> Dataset:
    """Swaps huge pictures, such as microscope slides, for the tiles of a few, since they cannot be decoded whole."""
    view = view_of(dataset)
    sizes = picture_sizes(view.source, view.rows(some := view.spread(_LOOKED_AT)), view.max_pixels)
    is_huge = sizes.prod(axis=1) > view.max_pixels
    if not is_huge.any():
        return dataset
    return dataset.subset(some[is_huge]).tiles(size + -size % grid_of(view.fields.fields))


def _shown(planes: np.ndarray) -> np.ndarray:
    """Converts planes to height x width x 3 bytes. Native pixels show their first three bands, or the first as grey."""
    if planes.dtype != np.uint8:
        planes = np.rint(255 * planes[[0, 1, 2] if len(planes) >= 3 else [0, 0, 0]]).astype(np.uint8)
    return planes.transpose(1, 2, 0)


def narrowed(dataset: Dataset, classes: Sequence[str], keys: Sequence[str]) -> Dataset:
    """Keeps only these classes (names or numbers) and these keys (or patterns). An empty list filters nothing."""
    view = view_of(dataset)
    if classes and not view.classified.has_classes:
        cause = "--class chooses by the classes of images or of objects, and it has neither"
        raise ImgpackError(f"{view.path}: {cause}. Choose images with --key.")
    if classes:
        names = dataset.classes
        names_or_numbers = [int(name) if name.isdecimal() and name not in names else name for name in classes]
        dataset = dataset.filter(classes=names_or_numbers)
    if not keys:
        return dataset
    own = view_of(dataset).keys()
    found = {key: [key] if key in own else fnmatch.filter(own, key) for key in keys}
    if unknown := [key for key in keys if not found[key]]:
        raise ImgpackError(f"{view.path} has no key {unknown[0]!r}. Its keys are like {listed(own, 3)}.")
    wanted = set().union(*found.values())
    return dataset.subset([at for at, key in enumerate(own) if key in wanted])


def preview(dataset: Dataset, recipe: Recipe, count: int, seed: int, backend: str) -> Image.Image:
    """The first batch of a shuffled epoch. `recipe` must give uint8, or for native pixels values from 0 to 1."""
    options = {"shuffle": True, "seed": seed, "backend": backend, "output": "numpy", "rank": 0, "world_size": 1}
    arrays = [field.name for field in array_fields(view_of(dataset).fields.fields)]
    shown = [name for name in dataset.fields if name not in arrays]
    batch: Any = next(iter(Loader(dataset, count, recipe, fields=shown, **options)))  # type: ignore[arg-type]
    view = view_of(dataset)
    cells = []
    labels = view.labels_at(batch.indices)
    for at, (pixels, key) in enumerate(zip(batch.images, batch.keys, strict=True)):
        fields = {name: values[at] for name, values in batch.fields.items()}
        texts = [labels.text(at)] if labels.exist or not view.fields else []
        captions = [fields[field.name] for field in view.fields.fields if isinstance(field, Captions)]
        cells.append(_cell(_panels(_shown(pixels), view.fields, fields), texts, captions, key))
    across, down = cells[0].width + _GAP, cells[0].height + _GAP
    panels = round(cells[0].width / max(batch.images.shape[3], _LEAST_SIDE))
    columns = math.ceil(math.sqrt(1.5 * len(cells) / max(panels, 1)))
    grid = Image.new("RGB", (columns * across + _GAP, -(-len(cells) // columns) * down + _GAP), "white")
    for at, cell in enumerate(cells):
        grid.paste(cell, (_GAP + at % columns * across, _GAP + at // columns * down))
    for mask in view.fields.masks:
        if mask.classes:
            grid = _with_legend(grid, mask, np.unique(batch.fields[mask.name]).tolist())
    return grid


def _with_legend(grid: Image.Image, mask: Mask, values: list[int]) -> Image.Image:
    """Adds lines under the grid, with the colour and the name of each class that the mask shows."""
    font = ImageFont.load_default()
    names = dict(enumerate(mask.classes))
    texts = {value: overlays.drawable(f"{value} {names[value]}") for value in values if value in names}
    if IGNORED in values:
        texts.setdefault(IGNORED, f"{IGNORED} (ignored)")
    places = []
    x, y = _GAP, grid.height
    for text in texts.values():
        width = _LINE + round(font.getlength(text)) + 2 * _GAP
        if x > _GAP and x + width > grid.width:
            x, y = _GAP, y + _LINE
        places.append((x, y))
        x += width
    taller = ImageOps.expand(grid, (0, 0, 0, y + _LINE + _GAP - grid.height), "white")
    draw = ImageDraw.Draw(taller)
    for (value, text), (x, y) in zip(texts.items(), places, strict=True):
        draw.rectangle((x, y, x + _SWATCH, y + _SWATCH), overlays.mask_colour(value), "dimgray")
        draw.text((x + _LINE, y), text, "black", font)
    return taller


def _panels(pixels: np.ndarray, store: FieldStore, fields: dict[str, Any]) -> list[Image.Image]:
    """The picture with its objects; and beside it, each mask and each pair."""
    height, width, _ = pixels.shape
    zoom = -(-_LEAST_SIDE // width)
    arrays = [overlays.with_outlines(pixels, fields)]
    arrays += [overlays.with_mask(pixels, fields[field.name]) for field in store.fields if isinstance(field, Mask)]
    arrays += [_shown(fields[field.name]) for field in store.fields if isinstance(field, Pair)]
    panels = [Image.fromarray(each).resize((width * zoom, height * zoom), Image.Resampling.NEAREST) for each in arrays]
    if store.objects:
        overlays.draw_objects(panels[0], store.objects, fields, zoom)
    return panels


def _cell(panels: list[Image.Image], texts: list[str], captions: list[str], key: str) -> Image.Image:
    width = panels[0].width * len(panels)
    height = panels[0].height
    for caption in captions:
        lines = textwrap.wrap(overlays.drawable(caption), width // _LETTER, max_lines=_CAPTION_LINES, placeholder="...")
        texts = [*texts, *lines, *[""] * (_CAPTION_LINES - len(lines))]
    cell = Image.new("RGB", (width, height + (len(texts) + 1) * _LINE), "white")
    font = ImageFont.load_default()
    for at, panel in enumerate(panels):
        cell.paste(panel, (at * panel.width, 0))
    draw = ImageDraw.Draw(cell)
    for line, text in enumerate(map(overlays.drawable, [*texts, key])):
        is_key = line == len(texts)
        while draw.textlength(text, font) > width:
            text = "..." + text[4:] if is_key else text[:-4] + "..."
        draw.text((0, height + 2 + line * _LINE), text, "dimgray" if is_key else "black", font)
    return cell
