"""Reads steps' arguments in the forms that torchvision takes them."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from imgpack.errors import OptionError, check_at_least, check_choice

Size = int | Sequence[int]
Range = float | Sequence[float]
Colour = float | Sequence[float]


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, Real | str) or value is None else list(value)


def width_and_height(size: Size) -> tuple[int, int]:
    """Reads a size that is one number, or torchvision's (height, width)."""
    sides = _listed(size)
    for side in sides if len(sides) in (1, 2) else [size]:
        check_at_least("size", side, 1)
    return int(sides[-1]), int(sides[0])


def margins(padding: Size) -> list[int]:
    """Left, top, right and bottom."""
    sides = _listed(padding)
    for side in sides if len(sides) in (1, 2, 4) else [padding]:
        check_at_least("padding", side, 0)
    return sides * (4 // len(sides))


def bounds(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> tuple[float, float]:
    """Reads a range that is (min, max), or one number for both ends."""
    ends = _listed(value)
    if not (len(ends) in (1, 2) and all(isinstance(x, Real) for x in ends) and least <= ends[0] <= ends[-1] <= most):
        raise OptionError(f"{name} is {value!r}; expected a number, or (min, max), from {least:g} to {most:g}.")
    return float(ends[0]), float(ends[-1])


def number(name: str, value: float, least: float, most: float = math.inf) -> float:
    if not (isinstance(value, Real) and least <= value <= most):
        raise OptionError(f"{name} is {value!r}; expected a number from {least:g} to {most:g}.")
    return float(value)


def channels(name: str, value: Colour, least: float = -math.inf, most: float = math.inf) -> tuple[float, ...]:
    """One number becomes three. Only a loader knows how many bands there are, and what values they hold."""
    values = _listed(value.tolist() if hasattr(value, "tolist") else value)
    if not values:
        raise OptionError(f"{name} is {value!r}; expected one number, or one for each channel.")
    if len(values) == 1:
        values = values * 3
    return tuple(number(name, entry, least, most) for entry in values)


def filter_name(interpolation: Any, *choices: str) -> str:
    """Reads an interpolation that is a name, or torchvision's InterpolationMode."""
    name = getattr(interpolation, "value", interpolation)
    check_choice("interpolation", name, choices)
    return name
