"""The primitive operations that steps reduce to. Each back end has one table that says how it runs them.

An array has one entry for each sample of the batch. All else is the same for every batch of a recipe.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
Fill = tuple[float, ...]  # red, green and blue


class Op:
    sizes: np.ndarray  # width and height afterwards; the planner sets both of these
    active: np.ndarray | None  # whether it applies; None if it always does

    def applies(self, part: slice | np.ndarray) -> np.ndarray:
        return np.ones(len(self.sizes), bool)[part] if self.active is None else self.active[part]


@dataclass
class Window(Op):
    windows: np.ndarray  # see images/resize/windows.py
    cubic: bool


@dataclass
class Canvas(Op):
    """A crop that may reach outside the image."""

    corners: np.ndarray
    mode: str
    fill: Fill


@dataclass
class Affine(Op):
    matrices: np.ndarray  # 2 x 3, from an output position to its source
    bilinear: bool
    fill: Fill


@dataclass
class Adjustment(Op):
    """A change of colour, by an amount that means what it does in torchvision's function of that name."""

    amounts: np.ndarray


class Brightness(Adjustment): ...


class Contrast(Adjustment): ...


class Saturation(Adjustment): ...


class Hue(Adjustment): ...


class Sharpness(Adjustment): ...


class Posterize(Adjustment): ...


class Solarize(Adjustment): ...


class Autocontrast(Op): ...


class Equalize(Op): ...


@dataclass
class Blur(Op):
    sigmas: np.ndarray
    across: int
    down: int


@dataclass
class Noise(Op):
    seeds: np.ndarray
    mean: float  # out of 255
    sigma: float


@dataclass
class Call(Op):
    seeds: np.ndarray
    function: Callable[..., Any]
    takes_generator: bool


@dataclass
class Erase(Op):
    corners: np.ndarray
    extents: np.ndarray
    seeds: np.ndarray
    fill: Fill | None  # None for noise


@dataclass
class Blend(Op):
    """Each image and label keeps `share` of itself, and takes the rest from the one before it in the batch."""

    share: np.float64
    classes: int | None


@dataclass
class Paste(Blend):
    """The rest is a box of the other image."""

    rows: slice
    columns: slice
