"""Draws a sample's masks, boxes and keypoints over its picture."""

import colorsys
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from imgpack.augment.recipe import IGNORED
from imgpack.errors import printable
from imgpack.fields import OUTLINES, Objects

_LEFT = "lime"  # the first of a pair of keypoints that a flip swaps
_RIGHT = "red"  # the second of such a pair
_MIDDLE = "yellow"  # any other keypoint
_TURN = 0.618  # of the colour wheel from one class to the next, so that neighbours differ
_PLAIN = {0: (0, 0, 0), IGNORED: (255, 255, 255)}
_RADIUS = 2


def drawable(text: object) -> str:
    """Escapes non-ASCII text, since the built-in font would draw most such letters as empty boxes."""
    return printable(text).encode("ascii", "backslashreplace").decode()


def colour_of(number: int) -> tuple[int, ...]:
    return tuple(round(255 * share) for share in colorsys.hsv_to_rgb(number * _TURN % 1, 0.85, 1 - number % 3 / 6))


def mask_colour(value: int) -> tuple[int, ...]:
    return _PLAIN.get(value) or colour_of(value)


def _readable_on(colour: tuple[int, ...]) -> str:
    brightness = colorsys.rgb_to_yiq(*colour)[0]
    return "black" if brightness > 110 else "white"


def with_mask(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Tints the picture by class: 0 is black, and the ignored value white. A depth map replaces the picture."""
    numbers, places = np.unique(mask, return_inverse=True)
    if mask.dtype != np.uint8 and (mask.dtype.kind == "f" or len(numbers) > IGNORED):
        values = np.nan_to_num(mask, posinf=0, neginf=0)
        return np.dstack([np.interp(values, np.percentile(values, (1, 99)), (0, 255))] * 3).astype(np.uint8)
    colours = np.array(list(map(mask_colour, numbers.tolist())))
    return ((pixels + colours[places.reshape(mask.shape)]) // 2).astype(np.uint8)


def with_outlines(pixels: np.ndarray, fields: dict[str, Any]) -> np.ndarray:
    pixels = pixels.copy()
    for mask, label in zip(fields.get(OUTLINES, ()), fields.get("labels", ()), strict=False):
        pixels[mask > 0] = (pixels[mask > 0] + np.array(colour_of(label))) // 2
    return pixels


def draw_objects(image: Image.Image, objects: Objects, fields: dict[str, Any], zoom: int) -> None:
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default()
    for box, label in zip((fields["boxes"] * zoom).tolist(), fields["labels"].tolist(), strict=True):
        left, top, right, bottom = box
        draw.rectangle((left, top, max(right - 1, left), max(bottom - 1, top)), outline=colour_of(label), width=2)
        name = drawable(objects.classes[label])
        if 2 * (right - left) > draw.textlength(name, font):  # a smaller box would be lost under its name
            draw.rectangle(draw.textbbox((left + 1, top), name, font), colour_of(label))
            draw.text((left + 1, top), name, _readable_on(colour_of(label)), font)
    for points in fields.get("keypoints", ()):
        places = [(x * zoom, y * zoom) if visibility else None for x, y, visibility in points.tolist()]
        for ends in ([places[end] for end in bone] for bone in objects.skeleton):
            if all(ends):
                draw.line(ends, "white")  # type: ignore[arg-type]
        for number, place in enumerate(places):
            other = objects.mirrored[number] if objects.mirrored else number
            if place:
                around = [middle + side * _RADIUS for side in (-1, 1) for middle in place]
                side_colour = _LEFT if number < other else _RIGHT
                draw.ellipse(around, _MIDDLE if number == other else side_colour)
