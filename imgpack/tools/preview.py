"""Draws a labelled grid of what the model will get."""

import math
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from imgpack.augment.recipe import Recipe
from imgpack.dataset import Dataset, view_of
from imgpack.errors import printable
from imgpack.loader.loader import Loader

_GAP, _LINE, _LEAST_SIDE = 8, 15, 128  # pixels; smaller pictures are enlarged, to leave room for their captions


def preview(dataset: Dataset, recipe: Recipe, count: int, seed: int, backend: str) -> Image.Image:
    """The first batch of a shuffled epoch. `recipe` must give uint8."""
    options = {"shuffle": True, "seed": seed, "backend": backend, "output": "numpy", "rank": 0, "world_size": 1}
    batch: Any = next(iter(Loader(dataset, count, recipe, **options)))  # type: ignore[arg-type]
    labels = view_of(dataset).labels_at(batch.indices)
    count, _, height, width = batch.images.shape
    zoom, columns = -(-_LEAST_SIDE // width), math.ceil(math.sqrt(1.5 * count))
    width, height, font = width * zoom, height * zoom, ImageFont.load_default()
    across, down = width + _GAP, height + 2 * _LINE + _GAP
    grid = Image.new("RGB", (columns * across + _GAP, -(-count // columns) * down + _GAP), "white")
    draw = ImageDraw.Draw(grid)
    for at, (pixels, key) in enumerate(zip(batch.images, batch.keys, strict=True)):
        left, top = _GAP + at % columns * across, _GAP + at // columns * down
        image = Image.fromarray(pixels.transpose(1, 2, 0)).resize((width, height), Image.Resampling.NEAREST)
        grid.paste(image, (left, top))
        for line, (text, colour) in enumerate(((labels.text(at), "black"), (key, "dimgray"))):
            # The built-in font has few letters beyond ASCII, and boxes would hide which name it is.
            text = printable(text).encode("ascii", "backslashreplace").decode()
            while draw.textlength(text, font) > width:
                text = "..." + text[4:] if line else text[:-4] + "..."
            draw.text((left, top + height + 2 + line * _LINE), text, colour, font)
    return grid
